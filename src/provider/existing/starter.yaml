# A cluster of machines that are already booted into Talos's maintenance mode.
# Edit the addresses and disks; `talosimg up` then makes the cluster.
version: 1

talos: v1.14.7

images:
  node: {extensions: []} # `talosimg factory extensions` lists them

targets:
  booted: {type: existing, platform: metal} # or nocloud, openstack, aws, ...

cluster:
  name: lab
  contract: v1.14 # the format of the nodes' configs, which Talos's current guides use
  # With three control planes, they need one address between them:
  # endpoint: {vip: 192.0.2.10}
  # patches: [patches/sysctls.yaml]
  pools:
    cp:
      role: controlplane
      nodes:
        cp-1: {address: 192.0.2.11, installDisk: /dev/sda} # that disk is wiped
    workers:
      nodes:
        worker-1: {address: 192.0.2.21, installDisk: /dev/sda}
