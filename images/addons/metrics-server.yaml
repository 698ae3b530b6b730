# It verifies kubelets, so they need certificates from the cluster's CA, and those an approver.
releases:
  - name: metrics-server
    chart: metrics-server
    repo: https://kubernetes-sigs.github.io/metrics-server
    version: 3.13.1
    namespace: kube-system
  - name: kubelet-csr-approver
    chart: kubelet-csr-approver
    repo: https://postfinance.github.io/kubelet-csr-approver
    version: 1.2.14
    namespace: kube-system
    unless: talos-ccm
    # It still demands that a certificate names the node that asks. Nodes are seldom in DNS.
    values: {providerRegex: "^[a-z0-9.-]+$", bypassDnsResolution: true}
patch:
  machine: {kubelet: {extraArgs: {rotate-server-certificates: "true"}}}
