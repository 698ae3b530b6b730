# The documents that take the place of fields of the v1alpha1 document.
#
#   kind, name   the document
#   with         the key that the document must have for it to clash
#   rejects      Talos rejects the document beside these fields, even if they are empty or false
#   rejectsSet   the same, but only if they hold something or are true
#   same         each field, and the document's key that takes the same value
#   inverted     each boolean field, and the key that takes its opposite
#   reshaped     each field, and the key that holds it in another form; "" is the whole document
#   kept         fields with no successor; a patch that sets one turns the document back into fields
#   advice       what else to tell a user who writes a field or its successor in the wrong shape

- kind: CRIBaseRuntimeSpecConfig
  rejects: [machine.baseRuntimeSpecOverrides]
  same: {machine.baseRuntimeSpecOverrides: overrides}

- kind: DiscoveryIdentityConfig
  rejectsSet: [cluster.id, cluster.secret]
  same: {cluster.id: clusterID, cluster.secret: clusterSecret}

- kind: DiscoveryServiceConfig
  rejects: [cluster.discovery]
  reshaped:
    cluster.discovery.enabled: ""
    cluster.discovery.registries.kubernetes: ""
    cluster.discovery.registries.service.disabled: ""
    cluster.discovery.registries.service.endpoint: endpoint
  advice:
    cluster.discovery.enabled: the document's name is `default`, and deleting it turns discovery off
    cluster.discovery.registries.kubernetes: the Kubernetes registry has no successor

- kind: ImageCacheConfig
  rejects: [machine.features.imageCache]
  same: {machine.features.imageCache.localEnabled: local.enabled}

- kind: KubeAPIServerCAConfig
  rejects: [cluster.ca]
  reshaped: {cluster.ca: issuingCA, cluster.acceptedCAs: acceptedCAs}

- kind: KubeAPIServerConfig
  rejects: [cluster.apiServer]
  rejectsSet: [cluster.controlPlane.localAPIServerPort]
  same:
    cluster.apiServer.certSANs: certExtraSANs
    cluster.apiServer.env: env
    cluster.apiServer.extraArgs: extraArgs
    cluster.apiServer.image: image
    cluster.apiServer.resources: resources
    cluster.controlPlane.localAPIServerPort: apiPort
  kept: [cluster.apiServer.extraVolumes]

- kind: KubeAdmissionControlConfig
  rejectsSet: [cluster.apiServer.admissionControl]
  reshaped: {cluster.apiServer.admissionControl: ""}
  advice: {cluster.apiServer.admissionControl: "each plug-in, such as PodSecurity, is one document with that `name`"}

- kind: KubeAggregatorCAConfig
  rejects: [cluster.aggregatorCA]
  reshaped: {cluster.aggregatorCA: issuingCA}

- kind: KubeAuditPolicyConfig
  rejectsSet: [cluster.apiServer.auditPolicy]
  same: {cluster.apiServer.auditPolicy: configuration}

- kind: KubeAuthorizerConfig
  rejectsSet: [cluster.apiServer.admissionControl]
  reshaped: {cluster.apiServer.authorizationConfig: ""}

- kind: KubeClusterConfig
  rejectsSet: [cluster.clusterName, cluster.controlPlane.endpoint]
  same: {cluster.clusterName: clusterName, cluster.controlPlane.endpoint: endpoint}

- kind: KubeControllerManagerConfig
  rejects: [cluster.controllerManager, machine.controlPlane.controllerManager]
  same:
    cluster.controllerManager.env: env
    cluster.controllerManager.extraArgs: extraArgs
    cluster.controllerManager.image: image
    cluster.controllerManager.resources: resources
  inverted: {machine.controlPlane.controllerManager.disabled: enabled}
  kept: [cluster.controllerManager.extraVolumes]

- kind: KubeCoreDNSConfig
  rejects: [cluster.coreDNS]
  same: {cluster.coreDNS.image: image}
  inverted: {cluster.coreDNS.disabled: enabled}

- kind: KubeCredentialProviderConfig
  rejects: [machine.kubelet]
  same: {machine.kubelet.credentialProviderConfig: configuration}

- kind: KubeEtcdEncryptionConfig
  rejectsSet: [cluster.aescbcEncryptionSecret, cluster.secretboxEncryptionSecret]
  reshaped: {cluster.aescbcEncryptionSecret: config, cluster.secretboxEncryptionSecret: config}

- kind: KubeFlannelCNIConfig
  rejects: [cluster.network]
  same:
    cluster.network.cni.flannel.extraArgs: extraArgs
    cluster.network.cni.flannel.kubeNetworkPoliciesEnabled: kubeNetworkPoliciesEnabled
  reshaped: {cluster.network.cni.name: "", cluster.network.cni.urls: ""}
  advice:
    cluster.network.cni.name: "to turn Flannel off, set the project's `network.cni: none`; the KubeFlannelCNIConfig turns it on"
    cluster.network.cni.urls: "set the project's `network.cni: none`, and give each URL a KubeExternalManifestConfig"

- kind: KubeNetworkConfig
  rejects: [cluster.network]
  same:
    cluster.network.dnsDomain: dnsDomain
    cluster.network.podSubnets: podSubnets
    cluster.network.serviceSubnets: serviceSubnets

- kind: KubeNodeConfig
  rejects: [cluster.allowSchedulingOnControlPlanes, cluster.allowSchedulingOnMasters, machine.kubelet.nodeIP,
    machine.kubelet.registerWithFQDN, machine.kubelet.skipNodeRegistration, machine.nodeAnnotations,
    machine.nodeLabels, machine.nodeTaints]
  same:
    machine.kubelet.nodeIP: nodeIP
    machine.kubelet.registerWithFQDN: registerWithFQDN
    machine.kubelet.skipNodeRegistration: skipNodeRegistration
    machine.nodeAnnotations: annotations
    machine.nodeLabels: labels
    machine.nodeTaints: taints
  reshaped: {cluster.allowSchedulingOnControlPlanes: taints, cluster.allowSchedulingOnMasters: taints}
  advice:
    cluster.allowSchedulingOnControlPlanes: the project's `allowSchedulingOnControlPlanes` works in either shape
    cluster.allowSchedulingOnMasters: the project's `allowSchedulingOnControlPlanes` works in either shape

- kind: KubePrismConfig
  rejects: [machine.features.kubePrism]
  same: {machine.features.kubePrism.port: port}
  reshaped: {machine.features.kubePrism.enabled: ""}
  advice: {machine.features.kubePrism.enabled: KubePrism is on while the document exists}

- kind: KubeProxyConfig
  rejects: [cluster.proxy]
  same: {cluster.proxy.extraArgs: extraArgs, cluster.proxy.image: image, cluster.proxy.mode: mode}
  inverted: {cluster.proxy.disabled: enabled}
  advice: {cluster.proxy.disabled: "the project's `network.kubeProxy: false` turns kube-proxy off in either shape"}

- kind: KubeSchedulerConfig
  rejects: [cluster.scheduler, machine.controlPlane.scheduler]
  same:
    cluster.scheduler.config: config
    cluster.scheduler.env: env
    cluster.scheduler.extraArgs: extraArgs
    cluster.scheduler.image: image
    cluster.scheduler.resources: resources
  inverted: {machine.controlPlane.scheduler.disabled: enabled}
  kept: [cluster.scheduler.extraVolumes]

- kind: KubeServiceAccountConfig
  rejects: [cluster.serviceAccount]
  reshaped: {cluster.serviceAccount: issuer}

- kind: KubeSpanConfig
  rejects: [machine.network.kubespan]
  same: {machine.network.kubespan: ""}

- kind: KubeTalosAPIAccessConfig
  rejects: [machine.features.kubernetesTalosAPIAccess]
  same:
    machine.features.kubernetesTalosAPIAccess.allowedKubernetesNamespaces: allowedKubernetesNamespaces
    machine.features.kubernetesTalosAPIAccess.allowedRoles: allowedRoles
  reshaped: {machine.features.kubernetesTalosAPIAccess.enabled: ""}

- kind: KubeletConfig
  rejects: [machine.kubelet]
  same:
    machine.kubelet.clusterDNS: clusterDNS
    machine.kubelet.defaultRuntimeSeccompProfileEnabled: defaultRuntimeSeccompProfileEnabled
    machine.kubelet.extraArgs: extraArgs
    machine.kubelet.extraConfig: config
    machine.kubelet.image: image
  kept: [machine.kubelet.disableManifestsDirectory, machine.kubelet.extraMounts]

- kind: ResolverConfig
  rejectsSet: [machine.network.disableSearchDomain, machine.network.nameservers, machine.network.searchDomains]
  same:
    machine.network.disableSearchDomain: searchDomains.disableDefault
    machine.network.searchDomains: searchDomains.domains
  reshaped: {machine.network.nameservers: nameservers}
  advice: {machine.network.nameservers: the project's `network.dns` works in either shape}

- kind: ResolverConfig
  with: hostDNS
  rejects: [machine.features.hostDNS]
  same: {machine.features.hostDNS: hostDNS}

- kind: TimeSyncConfig
  rejectsSet: [machine.time.bootTimeout, machine.time.disabled, machine.time.servers]
  same: {machine.time.bootTimeout: bootTimeout, machine.time.servers: ntp.servers}
  inverted: {machine.time.disabled: enabled}

- kind: UnattendedInstallConfig
  rejects: [machine.install]
  same: {machine.install.image: installer.image, machine.install.wipe: provisioning.wipe}
  reshaped:
    machine.install.disk: provisioning.diskSelector
    machine.install.diskSelector: provisioning.diskSelector
  advice:
    machine.install.disk: the node's `installDisk` works in either shape
    machine.install.diskSelector: the node's `installDisk` works in either shape
    machine.install.extraKernelArgs: put kernel arguments in the image's `kernelArgs`
    machine.install.legacyBIOSSupport: to keep it, delete the document and write all of `machine.install`

- kind: VolumeConfig
  name: EPHEMERAL
  with: encryption
  rejects: [machine.systemDiskEncryption.ephemeral]
  reshaped: {machine.systemDiskEncryption.ephemeral: encryption}

- kind: VolumeConfig
  name: STATE
  with: encryption
  rejects: [machine.systemDiskEncryption.state]
  reshaped: {machine.systemDiskEncryption.state: encryption}
