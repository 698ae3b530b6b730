# The node that may hold the data has left the project.
project: three-and-two.yaml
observed:
  bootstrap: cp-9
  otherNodes: {etcd: empty}
refuses: cp-9 may have been bootstrapped
