# A cluster of Proxmox VMs, with Cilium. Edit the URL, hosts and addresses, put an API token in
# PROXMOX_VE_API_TOKEN, and run `talosimg up`. It needs helm.
version: 1

talos: v1.14.7

images:
  node: {extensions: [qemu-guest-agent]}

targets:
  pve:
    type: proxmox
    url: https://pve1.example:8006
    ca: pve-ca.pem # a copy of /etc/pve/pve-root-ca.pem
    storage: local-lvm
    machine: {nics: [{bridge: vmbr0}]}

cluster:
  name: lab
  contract: v1.14 # the format of the nodes' configs, which Talos's current guides use
  endpoint: {vip: 192.0.2.10} # a free address, which the control planes share
  network: {nodes: 192.0.2.0/24, gateway: 192.0.2.1}
  addons:
    cilium: {}
  pools:
    cp:
      role: controlplane
      machine: {cores: 2, memory: 4GiB, disk: 20GiB}
      count: {pve1: 3} # the number of VMs on each host
      ipRange: 192.0.2.11-192.0.2.19
    workers:
      machine: {cores: 4, memory: 8GiB, disk: 40GiB}
      count: {pve1: 2}
      ipRange: 192.0.2.20-192.0.2.49
