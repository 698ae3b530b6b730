# With --recreate, a cluster that has lost its data starts again.
project: three-and-two.yaml
recreate: true
observed:
  bootstrap: done
  otherNodes: {etcd: empty}
expect: [bootstrap cp-1]
