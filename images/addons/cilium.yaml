# Talos loads no kernel modules for pods, and mounts the cgroup file system itself. With no
# kube-proxy, Cilium reaches the API through KubePrism.
release:
  chart: cilium
  repo: https://helm.cilium.io
  version: 1.18.5
  namespace: kube-system
  values:
    ipam: {mode: kubernetes}
    kubeProxyReplacement: true
    k8sServiceHost: localhost
    k8sServicePort: 7445
    cgroup: {autoMount: {enabled: false}, hostRoot: /sys/fs/cgroup}
    # Talos forwards CoreDNS's queries to the host, which eBPF host routing would bypass.
    bpf: {hostLegacyRouting: true}
    securityContext:
      capabilities:
        ciliumAgent: [CHOWN, KILL, NET_ADMIN, NET_RAW, IPC_LOCK, SYS_ADMIN, SYS_RESOURCE, DAC_OVERRIDE, FOWNER, SETGID, SETUID]
        cleanCiliumState: [NET_ADMIN, SYS_ADMIN, SYS_RESOURCE]
