# One of the two members that would stay is unhealthy.
project: three-and-two.yaml
replace: cp-2
observed:
  bootstrap: done
  nodes:
    cp-3: {etcd: unhealthy}
refuses: etcd would have 1 healthy of 2 members
