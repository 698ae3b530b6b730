release:
  chart: hcloud-cloud-controller-manager
  repo: https://charts.hetzner.cloud
  version: 1.35.0
  namespace: kube-system
  secret: hcloud
  # Without it, nodes would lose their private addresses.
  values: {networking: {enabled: true}}
patch:
  machine: {kubelet: {extraArgs: {cloud-provider: external}}}
