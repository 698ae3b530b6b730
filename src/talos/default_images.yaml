# The container images that Talos pulls without a config naming them. Each row holds what changed in
# that release, as of Talos's `pkg/machinery/constants` and `pkg/images`. An empty text ends an image.

# The newest release of each minor version that the rows were checked against.
checked: [v1.7.7, v1.8.4, v1.9.6, v1.10.9, v1.11.6, v1.12.11, v1.13.9, v1.14.0-rc.1]

since:
  v1.7.0:
    etcd: gcr.io/etcd-development/etcd:v3.5.13
    coredns: registry.k8s.io/coredns/coredns:v1.11.1
    flannel: ghcr.io/siderolabs/flannel:v0.25.1
    flannelPlugins: ghcr.io/siderolabs/install-cni:v1.7.0-1-gbb76755
    pause: registry.k8s.io/pause:3.8
  v1.7.5:
    flannel: ghcr.io/siderolabs/flannel:v0.25.3
    flannelPlugins: ghcr.io/siderolabs/install-cni:v1.7.0-2-g7c627a8
  v1.8.0:
    etcd: gcr.io/etcd-development/etcd:v3.5.16
    coredns: registry.k8s.io/coredns/coredns:v1.11.3
    flannel: ghcr.io/siderolabs/flannel:v0.25.6
    flannelPlugins: ""
    pause: registry.k8s.io/pause:3.9
  v1.8.1:
    flannel: ghcr.io/siderolabs/flannel:v0.25.7
  v1.8.3:
    pause: registry.k8s.io/pause:3.10
  v1.8.4:
    etcd: gcr.io/etcd-development/etcd:v3.5.17
  v1.9.0:
    coredns: registry.k8s.io/coredns/coredns:v1.12.0
    flannel: ghcr.io/siderolabs/flannel:v0.26.1
  v1.9.3:
    etcd: gcr.io/etcd-development/etcd:v3.5.18
  v1.9.4:
    flannel: ghcr.io/siderolabs/flannel:v0.26.4
  v1.9.5:
    etcd: gcr.io/etcd-development/etcd:v3.5.19
    flannel: ghcr.io/siderolabs/flannel:v0.26.5
  v1.9.6:
    etcd: gcr.io/etcd-development/etcd:v3.5.21
  v1.10.0:
    coredns: registry.k8s.io/coredns/coredns:v1.12.1
    flannel: ghcr.io/siderolabs/flannel:v0.26.7
  v1.10.9:
    etcd: gcr.io/etcd-development/etcd:v3.5.26
  v1.11.0:
    etcd: gcr.io/etcd-development/etcd:v3.6.4
    coredns: registry.k8s.io/coredns/coredns:v1.12.2
    flannel: ghcr.io/siderolabs/flannel:v0.27.2
  v1.11.1:
    coredns: registry.k8s.io/coredns/coredns:v1.12.3
  v1.11.3:
    etcd: gcr.io/etcd-development/etcd:v3.6.5
    coredns: registry.k8s.io/coredns/coredns:v1.12.4
    flannel: ghcr.io/siderolabs/flannel:v0.27.4
  v1.12.0:
    etcd: registry.k8s.io/etcd:v3.6.7
    coredns: registry.k8s.io/coredns/coredns:v1.13.2
  v1.12.5:
    etcd: registry.k8s.io/etcd:v3.6.8
  v1.12.7:
    etcd: registry.k8s.io/etcd:v3.6.9
  v1.12.8:
    etcd: registry.k8s.io/etcd:v3.6.11
    coredns: registry.k8s.io/coredns/coredns:v1.14.3
    pause: registry.k8s.io/pause:3.10.1
  v1.12.9:
    coredns: registry.k8s.io/coredns/coredns:v1.14.2
  v1.13.0:
    etcd: registry.k8s.io/etcd:v3.6.9
    flannel: ghcr.io/siderolabs/flannel:v0.28.4
    networkPolicies: registry.k8s.io/networking/kube-network-policies:v1.0.0
  v1.13.1:
    etcd: registry.k8s.io/etcd:v3.6.11
  v1.13.4:
    etcd: registry.k8s.io/etcd:v3.6.12
    flannel: ghcr.io/siderolabs/flannel:v0.28.5
  v1.13.7:
    coredns: registry.k8s.io/coredns/coredns:v1.14.4
    flannel: ghcr.io/siderolabs/flannel:0.28.7
    networkPolicies: registry.k8s.io/networking/kube-network-policies:v1.1.0
  v1.13.8:
    coredns: registry.k8s.io/coredns/coredns:v1.14.6
    flannel: ghcr.io/siderolabs/flannel:0.28.8
  v1.14.0-rc.1:
    etcd: registry.k8s.io/etcd:3.7.1
    flannel: ghcr.io/siderolabs/flannel:0.28.9
    pause: registry.k8s.io/pause:3.10.2
    networkPolicies: registry.k8s.io/networking/kube-network-policies:v1.1.1
