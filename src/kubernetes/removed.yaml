# What each minor version of Kubernetes has removed. A component does not start with a flag, a feature gate or an
# admission plug-in that it lacks. The objects of a removed resource are lost.
v1.26:
  flags: {apiServer: [master-service-namespace]}
  featureGates: [DynamicKubeletConfig]
v1.27:
  flags:
    controllerManager: [enable-taint-manager, pod-eviction-timeout]
    kubelet: [container-runtime, master-service-namespace]
  featureGates: [CSIInlineVolume, CSIMigration, ControllerManagerLeaderMigration, DaemonSetUpdateSurge,
    EphemeralContainers, ExpandCSIVolumes, ExpandInUsePersistentVolumes, ExpandPersistentVolumes, IdentifyPodOS,
    LocalStorageCapacityIsolation, NetworkPolicyEndPort, StatefulSetMinReadySeconds]
v1.28:
  featureGates: [AdvancedAuditing, CSIMigrationGCE, CSIStorageCapacity, DelegateFSGroupToCSIDriver, DevicePlugins,
    DisableAcceleratorUsageMetrics, EndpointSliceTerminatingCondition, KubeletCredentialProviders,
    MixedProtocolLBService, ServiceIPStaticSubrange, ServiceInternalTrafficPolicy, WindowsHostProcessContainers]
v1.29:
  resources: [networking.k8s.io/v1alpha1/clustercidrs]
v1.30:
  admissionPlugins: [SecurityContextDeny]
  featureGates: [ExpandedDNSConfig, ExperimentalHostUserNamespaceDefaulting, IPTablesOwnershipCleanup,
    KubeletPodResources, KubeletPodResourcesGetAllocatable, MinimizeIPTablesRestore, ProxyTerminatingEndpoints,
    RemoveSelfLink]
v1.31:
  flags:
    controllerManager: [horizontal-pod-autoscaler-downscale-delay, horizontal-pod-autoscaler-upscale-delay,
      volume-host-allow-local-loopback, volume-host-cidr-denylist]
    kubelet: [iptables-drop-bit, iptables-masquerade-bit, keep-terminated-pod-volumes]
  featureGates: [APIPriorityAndFairness, CSINodeExpandSecret, ConsistentHTTPGetHandlers,
    DefaultHostNetworkHostPortsInPodTemplates, ServiceNodePortStaticSubrange, SkipReadOnlyValidationGCE]
v1.32:
  featureGates: [AllowServiceLBStatusOnNonLB, CloudDualStackNodeIPs, DRAControlPlaneController, HPAContainerMetrics,
    KMSv2, KMSv2KDF, LegacyServiceAccountTokenCleanUp, MinDomainsInPodTopologySpread, NewVolumeManagerReconstruction,
    NodeOutOfServiceVolumeDetach, ServerSideApply, ServerSideFieldValidation, StableLoadBalancerNodeSet,
    ValidatingAdmissionPolicy, ZeroLimitedNominalConcurrencyShares]
  resources: [resource.k8s.io/v1alpha3/podschedulingcontexts]
v1.33:
  flags: {apiServer: [cloud-config]}
  featureGates: [AppArmor, AppArmorFields, CPUManager, DisableCloudProviders, DisableKubeletCloudCredentialProviders,
    JobPodFailurePolicy, KubeProxyDrainingTerminatingNodes, PDBUnhealthyPodEvictionPolicy,
    PersistentVolumeLastPhaseTransitionTime, VolumeCapacityPriority]
v1.34:
  flags: {kubelet: [cloud-config]}
  featureGates: [DevicePluginCDIDevices, LegacySidecarContainers, PodDisruptionConditions]
v1.35:
  flags: {kubelet: [pod-infra-container-image]}
  featureGates: [SizeMemoryBackedVolumes, UserNamespacesPodSecurityStandards]
v1.36:
  featureGates: [CSIMigrationPortworx, HonorPVReclaimPolicy, InTreePluginPortworxUnregister,
    WatchFromStorageWithoutResourceVersion]
v1.37:
  flags:
    kubelet: [application-metrics-count-limit, boot-id-file, container-hints, containerd, containerd-namespace,
      enable-load-reader, event-storage-age-limit, event-storage-event-limit, global-housekeeping-interval,
      log-cadvisor-usage, machine-id-file, storage-driver-buffer-duration, storage-driver-db, storage-driver-host,
      storage-driver-password, storage-driver-secure, storage-driver-table, storage-driver-user]
  featureGates: [AnyVolumeDataSource, DeclarativeValidationTakeover, GangScheduling, PreventStaticPodAPIReferences,
    WorkloadAwarePreemption]
  resources: [scheduling.k8s.io/v1alpha2/podgroups, scheduling.k8s.io/v1alpha2/workloads]
