release:
  chart: oci://ghcr.io/sergelogvinov/charts/proxmox-cloud-controller-manager
  version: 0.2.27
  namespace: kube-system
  secret: proxmox-ccm
  values: {existingConfigSecret: proxmox-ccm}
patch:
  machine: {kubelet: {extraArgs: {cloud-provider: external}}}
documentsShape:
  patch:
    apiVersion: v1alpha1
    kind: KubeletConfig
    extraArgs: {cloud-provider: external}
