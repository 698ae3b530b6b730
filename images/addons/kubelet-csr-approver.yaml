# metrics-server brings it along, unless talos-ccm approves the kubelets' certificates.
release:
  chart: kubelet-csr-approver
  repo: https://postfinance.github.io/kubelet-csr-approver
  version: 1.2.14
  namespace: kube-system
  # It still demands that a certificate names the node that asks. Nodes are seldom in DNS.
  values: {providerRegex: "^[a-z0-9.-]+$", bypassDnsResolution: true}
