# Its disk holds the only copy of etcd.
project: one-netbooted.yaml
replace: cp-1
observed:
  bootstrap: done
refuses: is the only control plane
