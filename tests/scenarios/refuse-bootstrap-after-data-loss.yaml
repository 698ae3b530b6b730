# A second bootstrap would start an empty cluster.
project: three-and-two.yaml
observed:
  bootstrap: done
  otherNodes: {etcd: empty}
refuses: no control plane has its etcd data
