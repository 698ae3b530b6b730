# Talos does not let pods load kernel modules, so the capabilities below leave out SYS_MODULE. Talos
# mounts the cgroup file system itself, so Cilium must not. The cluster has no kube-proxy, so Cilium
# reaches the Kubernetes API through KubePrism on localhost.
release:
  chart: cilium
  repo: https://helm.cilium.io
  version: 1.20.2
  namespace: kube-system
  values:
    ipam: {mode: kubernetes}
    kubeProxyReplacement: true
    k8sServiceHost: localhost
    k8sServicePort: 7445
    cgroup: {autoMount: {enabled: false}, hostRoot: /sys/fs/cgroup}
    # Talos forwards CoreDNS's queries to the host's resolver. eBPF host routing would bypass that,
    # so use the legacy routing.
    bpf: {hostLegacyRouting: true}
    securityContext:
      capabilities:
        ciliumAgent: [CHOWN, KILL, NET_ADMIN, NET_RAW, IPC_LOCK, SYS_ADMIN, SYS_RESOURCE, DAC_OVERRIDE, FOWNER, SETGID, SETUID]
        cleanCiliumState: [NET_ADMIN, SYS_ADMIN, SYS_RESOURCE]
unrecordedVersion: 1.18.5
movesOneMinor: true
kubernetes:
  v1.16: [v1.27, v1.30]
  v1.17: [v1.29, v1.32]
  v1.18: [v1.30, v1.33]
  v1.19: [v1.31, v1.35]
  v1.20: [v1.33, v1.36]
