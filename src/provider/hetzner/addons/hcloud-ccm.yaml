release:
  chart: hcloud-cloud-controller-manager
  repo: https://charts.hetzner.cloud
  version: 1.35.0
  namespace: kube-system
  secret: hcloud
  # Unless networking is enabled, the controller leaves the Nodes without their private addresses.
  values: {networking: {enabled: true}}
patch:
  machine: {kubelet: {extraArgs: {cloud-provider: external}}}
documentsShape:
  patch:
    apiVersion: v1alpha1
    kind: KubeletConfig
    extraArgs: {cloud-provider: external}
kubernetes:
  v1.35: [v1.33, v1.36]
