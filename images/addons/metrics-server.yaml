# metrics-server verifies each kubelet's certificate, so the patch makes the kubelets request theirs
# from the cluster's CA. Another add-on must approve those requests.
release:
  chart: metrics-server
  repo: https://kubernetes-sigs.github.io/metrics-server
  version: 3.13.1
  namespace: kube-system
patch:
  machine: {kubelet: {extraArgs: {rotate-server-certificates: "true"}}}
documentsShape:
  patch:
    apiVersion: v1alpha1
    kind: KubeletConfig
    extraArgs: {rotate-server-certificates: "true"}
