# etcd data on a control plane proves that the cluster exists.
project: three-and-two.yaml
observed:
  nodes:
    cp-1: {etcd: empty}
expect: []
