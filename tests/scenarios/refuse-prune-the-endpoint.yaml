# The endpoint is the address of the node that has left.
project: one-in-a-cloud.yaml
prune: true
observed:
  bootstrap: done
  orphans: {cp-4: {role: controlplane, address: 192.0.2.14}}
refuses: cp-4 has the cluster's endpoint
