# The silent node may hold etcd, so no node is chosen yet.
project: three-and-two.yaml
observed:
  nodes:
    cp-2: {unreachable: connection refused}
  otherNodes: {etcd: empty}
expect: [wait cp-2, bootstrap lab]
