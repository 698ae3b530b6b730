release:
  chart: hcloud-csi
  repo: https://charts.hetzner.cloud
  version: 2.22.1
  namespace: kube-system
  secret: hcloud-csi
  values: {controller: {hcloudToken: {existingSecret: {name: hcloud-csi}}}}
