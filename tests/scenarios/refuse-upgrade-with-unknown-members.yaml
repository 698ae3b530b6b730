# No control plane has listed the members.
project: three-and-two.yaml
command: upgrade
observed:
  bootstrap: done
  otherNodes: {talos: v1.12.5, etcd: unhealthy}
refuses: etcd's members are unknown
