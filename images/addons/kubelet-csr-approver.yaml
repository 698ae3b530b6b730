# Approves the kubelets' serving certificates. The metrics-server preset adds this one, unless the
# project has talos-ccm, which approves them too.
release:
  chart: kubelet-csr-approver
  repo: https://postfinance.github.io/kubelet-csr-approver
  version: 1.2.14
  namespace: kube-system
  # Skip the DNS check, because nodes are seldom in DNS. The approver still requires that a
  # certificate names the node that requests it.
  values: {providerRegex: "^[a-z0-9.-]+$", bypassDnsResolution: true}
