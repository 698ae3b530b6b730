# It verifies kubelets, so they need certificates from the cluster's CA, and those an approver.
release:
  chart: metrics-server
  repo: https://kubernetes-sigs.github.io/metrics-server
  version: 3.13.1
  namespace: kube-system
patch:
  machine: {kubelet: {extraArgs: {rotate-server-certificates: "true"}}}
