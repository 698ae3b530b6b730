release:
  chart: oci://ghcr.io/sergelogvinov/charts/proxmox-csi-plugin
  version: 0.5.9
  namespace: csi-proxmox
  privileged: true
  secret: proxmox-csi
  values:
    existingConfigSecret: proxmox-csi
    node: {tolerations: [{operator: Exists}]}
