# etcd would lose its quorum during the reboot.
project: three-and-two.yaml
command: upgrade
observed:
  bootstrap: done
  nodes:
    cp-1: {talos: v1.12.5}
    cp-3: {etcd: empty}
refuses: etcd has two members
