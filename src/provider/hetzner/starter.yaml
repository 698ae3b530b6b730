# A cluster on Hetzner Cloud, across three locations. Put your address in `allowFrom`. Put an API
# token in HCLOUD_TOKEN, and a second token for the cluster itself in TALOSIMG_HCLOUD_CLUSTER_TOKEN.
# Install helm. Then `talosimg plan` shows the monthly price, and `talosimg up` creates the cluster.
version: 1

talos: v1.14.7

images:
  node: {arch: [amd64, arm64]} # each server gets the architecture of its type

targets:
  hcloud:
    type: hetzner
    allowFrom: [203.0.113.7/32] # may reach the Talos and Kubernetes APIs; `current` looks yours up

cluster:
  name: prod
  contract: v1.14 # the format of the nodes' configs, which Talos's current guides use
  endpoint: {loadBalancer: {}} # private by default; the other kinds are floatingIp and aliasIp
  network: {nodes: 10.0.1.0/24, pods: 10.0.128.0/17, services: 10.0.8.0/21}
  addons:
    cilium: {}
    hcloud-ccm: {}
    hcloud-csi: {}
  pools:
    cp:
      role: controlplane
      machine: {type: cax11}
      count: {fsn1: 1, nbg1: 1, hel1: 1}
    workers:
      machine: {type: cax21}
      count: {fsn1: 1, nbg1: 1}
