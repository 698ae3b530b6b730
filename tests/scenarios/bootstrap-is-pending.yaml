# A bootstrap whose reply was lost is repeated only on the same node.
project: three-and-two.yaml
observed:
  bootstrap: cp-3
  otherNodes: {etcd: empty}
expect: [bootstrap cp-3]
