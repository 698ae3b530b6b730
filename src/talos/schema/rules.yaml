# What Talos's types say beyond their keys. A path is a kind and then its keys, without list indices.

# The newest Talos that these tables describe.
newest: v1.14

# The kinds and keys that each Talos version brought. Talos 1.7 has all the others.
since:
  v1.8: [KubeSpanEndpointsConfig, TrustedRootsConfig, VolumeConfig, v1alpha1.machine.network.interfaces.bridge.vlan,
    v1alpha1.machine.nodeAnnotations]
  v1.9: [v1alpha1.cluster.apiServer.authorizationConfig, v1alpha1.machine.baseRuntimeSpecOverrides,
    v1alpha1.machine.features.imageCache, v1alpha1.machine.features.nodeAddressSortAlgorithm,
    v1alpha1.machine.network.interfaces.bond.deviceSelectors.permanentAddr,
    v1alpha1.machine.network.interfaces.bridgePort, v1alpha1.machine.network.interfaces.deviceSelector.permanentAddr,
    v1alpha1.machine.network.searchDomains, "v1alpha1.machine.registries.mirrors.*.skipFallback"]
  v1.10: [EthernetConfig, PCIDriverRebindConfig, UserVolumeConfig, SideroLinkConfig.uniqueToken]
  v1.11: [ExistingVolumeConfig, RawVolumeConfig, SwapVolumeConfig, ZswapConfig,
    UserVolumeConfig.encryption.keys.lockToState, UserVolumeConfig.filesystem.projectQuotaSupport,
    VolumeConfig.encryption]
  v1.12: [BondConfig, BridgeConfig, DHCPv4Config, DHCPv6Config, DummyLinkConfig, HCloudVIPConfig, HostnameConfig,
    Layer2VIPConfig, LinkAliasConfig, LinkConfig, OOMConfig, RegistryAuthConfig, RegistryMirrorConfig,
    RegistryTLSConfig, ResolverConfig, StaticHostConfig, TimeSyncConfig, VLANConfig, WireguardConfig,
    EthernetConfig.wakeOnLan, RawVolumeConfig.encryption.keys.tpm.options,
    SwapVolumeConfig.encryption.keys.tpm.options, UserVolumeConfig.encryption.keys.tpm.options,
    UserVolumeConfig.volumeType, VolumeConfig.encryption.keys.tpm.options, v1alpha1.machine.install.grubUseUKICmdline,
    v1alpha1.machine.network.kubespan.filters.excludeAdvertisedNetworks]
  v1.13: [BlackholeRouteConfig, EnvironmentConfig, ExternalVolumeConfig, ImageVerificationConfig, KubeSpanConfig,
    RoutingRuleConfig, TCPProbeConfig, VRFConfig, ExistingVolumeConfig.mount.disableAccessTime,
    ExistingVolumeConfig.mount.secure, UserVolumeConfig.mount, VolumeConfig.mount,
    v1alpha1.cluster.network.cni.flannel.kubeNetworkPoliciesEnabled]
  v1.14: [BGPInstanceConfig, CRIBaseRuntimeSpecConfig, CRICustomizationConfig, ContainerConfig,
    DiscoveryIdentityConfig, DiscoveryServiceConfig, EtcFileConfig, FilesystemScrubConfig, FilesystemTrimConfig,
    HTTPProbeConfig, ImageCacheConfig, KernelModuleConfig, KubeAPIServerCAConfig, KubeAPIServerConfig,
    KubeAdmissionControlConfig, KubeAggregatorCAConfig, KubeAuditPolicyConfig, KubeAuthenticationConfig,
    KubeAuthorizerConfig, KubeClusterConfig, KubeControllerManagerConfig, KubeCoreDNSConfig,
    KubeCredentialProviderConfig, KubeEtcdEncryptionConfig, KubeExternalManifestConfig, KubeFlannelCNIConfig,
    KubeInlineManifestConfig, KubeNetworkConfig, KubeNodeConfig, KubePrismConfig, KubeProxyConfig,
    KubeSchedulerConfig, KubeServiceAccountConfig, KubeStaticPodConfig, KubeTalosAPIAccessConfig, KubeletConfig,
    LVMLogicalVolumeConfig, LVMVolumeGroupConfig, RAIDArrayConfig, SecurityProfileConfig, SysctlConfig, SysfsConfig,
    UdevRulesConfig, UnattendedInstallConfig, VethConfig, BondConfig.primary, DHCPv4Config.ignoreRoutes,
    ExistingVolumeConfig.scrub, ExistingVolumeConfig.trim, RawVolumeConfig.encryption.allowDiscards,
    ResolverConfig.hostDNS, ResolverConfig.nameservers.protocol, ResolverConfig.nameservers.tlsServerName,
    SwapVolumeConfig.encryption.allowDiscards, TimeSyncConfig.ntp.useNTS, UserVolumeConfig.encryption.allowDiscards,
    UserVolumeConfig.filesystem.xfs, UserVolumeConfig.scrub, UserVolumeConfig.trim,
    VolumeConfig.encryption.allowDiscards, VolumeConfig.filesystem, VolumeConfig.mount.disableAccessTime,
    VolumeConfig.scrub, VolumeConfig.trim]

# From this version on, a value in `flags` may be a list, and a patch replaces each flag whole.
flagListsSince: v1.13

# A worker rejects these kinds.
controlPlaneOnly: [KubeAPIServerConfig, KubeAdmissionControlConfig, KubeAggregatorCAConfig, KubeAuditPolicyConfig,
  KubeAuthenticationConfig, KubeAuthorizerConfig, KubeControllerManagerConfig, KubeCoreDNSConfig,
  KubeEtcdEncryptionConfig, KubeFlannelCNIConfig, KubeProxyConfig, KubeSchedulerConfig, KubeServiceAccountConfig,
  KubeTalosAPIAccessConfig]

# A patch replaces these values. It merges other maps, and appends to other lists.
replaced:
  - BGPInstanceConfig.advertise
  - BGPInstanceConfig.importRoutes
  - BGPInstanceConfig.neighbors
  - CRIBaseRuntimeSpecConfig.overrides
  - KubeAuditPolicyConfig.configuration
  - KubeAuthenticationConfig.configuration
  - KubeCredentialProviderConfig.configuration
  - KubeNetworkConfig.podSubnets
  - KubeNetworkConfig.serviceSubnets
  - KubeStaticPodConfig.pod
  - NetworkRuleConfig.ingress
  - NetworkRuleConfig.portSelector.ports
  - v1alpha1.cluster.aggregatorCA
  - v1alpha1.cluster.apiServer.auditPolicy
  - v1alpha1.cluster.ca
  - v1alpha1.cluster.etcd.ca
  - v1alpha1.cluster.network.podSubnets
  - v1alpha1.cluster.network.serviceSubnets
  - v1alpha1.machine.ca

# A patch's item is merged into the item that agrees with it in the first of these keys that it has.
itemKeys:
  ExtensionServiceConfig.configFiles: [mountPath]
  ImageVerificationConfig.rules: [image]
  v1alpha1.cluster.apiServer.admissionControl: [name]
  v1alpha1.machine.network.interfaces: [interface, deviceSelector]
  v1alpha1.machine.network.interfaces.vlans: [vlanId]

# In these lists, the patch's item replaces that item instead.
replacedItems: [ImageVerificationConfig.rules]

# Manifests and the contents of files. Other programs expand the `${NAME}` and `{{ ... }}` in them.
contents:
  - CRICustomizationConfig.content
  - ContainerConfig.args
  - ContainerConfig.entrypoint
  - EtcFileConfig.contents
  - ExtensionServiceConfig.configFiles.content
  - KubeInlineManifestConfig.manifest
  - KubeStaticPodConfig.pod
  - UdevRulesConfig.rules
  - v1alpha1.cluster.inlineManifests.contents
  - v1alpha1.machine.files.content
  - v1alpha1.machine.pods
  - v1alpha1.machine.udev.rules
