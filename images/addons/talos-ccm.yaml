# The Talos cloud controller initialises each Node with what Talos knows about it. It also approves
# the kubelets' serving certificates.
release:
  chart: oci://ghcr.io/siderolabs/charts/talos-cloud-controller-manager
  version: 0.5.4
  namespace: kube-system
patch:
  machine: {kubelet: {extraArgs: {cloud-provider: external, rotate-server-certificates: "true"}}}
controlPlanePatch:
  machine:
    features:
      kubernetesTalosAPIAccess: {enabled: true, allowedRoles: ["os:reader"], allowedKubernetesNamespaces: [kube-system]}
documentsShape:
  patch:
    apiVersion: v1alpha1
    kind: KubeletConfig
    extraArgs: {cloud-provider: external, rotate-server-certificates: "true"}
  controlPlanePatch:
    apiVersion: v1alpha1
    kind: KubeTalosAPIAccessConfig
    allowedRoles: ["os:reader"]
    allowedKubernetesNamespaces: [kube-system]
