# Talos 1.11 has a newer etcd than 1.10.
project: one-with-grub.yaml
command: upgrade
observed:
  bootstrap: done
  nodes:
    cp-1: {talos: v1.11.5}
refuses: cannot read the data
