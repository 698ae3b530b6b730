# The kinds of config document, and the keys of each, as of Talos 1.14. `rules.yaml` says which
# version brought each one.
#
# A map is a struct with those keys, and a map with the key "*" takes any keys. `[TYPE]` is a list.
#   text, number, bool, duration   a single value
#   optionalNumber                 a number for which 0 differs from no value
#   flags                          command-line flags, each with a text or a list of texts
#   any                            YAML that Talos passes on unread

shared:
  keyPair: &keyPair {crt: text, key: text}
  deviceSelector: &deviceSelector {busPath: text, hardwareAddr: text, permanentAddr: text, pciID: text, driver: text,
      physical: bool}
  interfaceRoute: &interfaceRoute {network: text, gateway: text, source: text, metric: number, mtu: number}
  vip: &vip {ip: text, equinixMetal: {apiToken: text}, hcloud: {apiToken: text}}
  dhcpOptions: &dhcpOptions {routeMetric: number, ipv4: bool, ipv6: bool, duidv6: text}
  idMapping: &idMapping {containerID: number, hostID: number, size: number}
  hostVolume: &hostVolume {hostPath: text, mountPath: text, readonly: bool}
  resources: &resources {requests: any, limits: any}
  diskEncryption: &diskEncryption {provider: text, keys: [{static: {passphrase: text}, nodeID: {},
      kms: {endpoint: text}, slot: number, tpm: {checkSecurebootStatusOnEnroll: bool}}], cipher: text,
      keySize: number, blockSize: number, options: [text]}
  address: &address {address: text, routePriority: optionalNumber}
  route: &route {destination: text, gateway: text, source: text, metric: number, mtu: number, table: text}
  encryption: &encryption {provider: text, keys: [{slot: number, static: {passphrase: text}, nodeID: {},
      kms: {endpoint: text}, tpm: {options: {pcrs: [number]}, checkSecurebootStatusOnEnroll: bool},
      lockToState: bool}], cipher: text, keySize: number, blockSize: number, options: [text], allowDiscards: bool}
  provisioning: &provisioning {diskSelector: {match: text}, grow: bool, minSize: text, maxSize: text}
  issuer: &issuer {cert: text, key: text}

kinds:
  v1alpha1:
    version: text
    debug: bool
    persist: bool
    machine:
      type: text
      token: text
      ca: *keyPair
      acceptedCAs: [{crt: text}]
      certSANs: [text]
      controlPlane: {controllerManager: {disabled: bool}, scheduler: {disabled: bool}}
      kubelet:
        image: text
        clusterDNS: [text]
        extraArgs: flags
        extraMounts: [{destination: text, type: text, source: text, options: [text], uidMappings: [*idMapping],
            gidMappings: [*idMapping]}]
        extraConfig: any
        credentialProviderConfig: any
        defaultRuntimeSeccompProfileEnabled: bool
        registerWithFQDN: bool
        nodeIP: {validSubnets: [text]}
        skipNodeRegistration: bool
        disableManifestsDirectory: bool
      pods: [any]
      network:
        hostname: text
        interfaces:
          - interface: text
            deviceSelector: *deviceSelector
            addresses: [text]
            cidr: text
            routes: [*interfaceRoute]
            bond:
              interfaces: [text]
              deviceSelectors: [*deviceSelector]
              arpIPTarget: [text]
              mode: text
              xmitHashPolicy: text
              lacpRate: text
              adActorSystem: text
              arpValidate: text
              arpAllTargets: text
              primary: text
              primaryReselect: text
              failOverMac: text
              adSelect: text
              miimon: number
              updelay: number
              downdelay: number
              arpInterval: number
              resendIgmp: number
              minLinks: number
              lpInterval: number
              packetsPerSlave: number
              numPeerNotif: number
              tlbDynamicLb: number
              allSlavesActive: number
              useCarrier: bool
              adActorSysPrio: number
              adUserPortKey: number
              peerNotifyDelay: number
            bridge: {interfaces: [text], stp: {enabled: bool}, vlan: {vlanFiltering: bool}}
            bridgePort: {master: text}
            vlans: [{addresses: [text], cidr: text, routes: [*interfaceRoute], dhcp: bool, vlanId: number,
                mtu: number, vip: *vip, dhcpOptions: *dhcpOptions}]
            mtu: number
            dhcp: bool
            ignore: bool
            dummy: bool
            dhcpOptions: *dhcpOptions
            wireguard: {privateKey: text, listenPort: number, firewallMark: number, peers: [{publicKey: text,
                endpoint: text, persistentKeepaliveInterval: duration, allowedIPs: [text]}]}
            vip: *vip
        nameservers: [text]
        searchDomains: [text]
        extraHostEntries: [{ip: text, aliases: [text]}]
        kubespan: {enabled: bool, advertiseKubernetesNetworks: bool, allowDownPeerBypass: bool,
            harvestExtraEndpoints: bool, mtu: optionalNumber, filters: {endpoints: [text],
            excludeAdvertisedNetworks: [text]}}
        disableSearchDomain: bool
      disks: [{device: text, partitions: [{size: text, mountpoint: text}]}]
      install: {disk: text, diskSelector: {size: text, name: text, model: text, serial: text, modalias: text,
          uuid: text, wwid: text, type: text, busPath: text}, extraKernelArgs: [text], image: text,
          extensions: [{image: text}], bootloader: bool, wipe: bool, legacyBIOSSupport: bool, grubUseUKICmdline: bool}
      files: [{content: text, permissions: number, path: text, op: text}]
      env: {"*": text}
      time: {disabled: bool, servers: [text], bootTimeout: duration}
      sysctls: {"*": text}
      sysfs: {"*": text}
      registries: {mirrors: {"*": {endpoints: [text], overridePath: bool, skipFallback: bool}},
          config: {"*": {tls: {clientIdentity: *keyPair, ca: text, insecureSkipVerify: bool}, auth: {username: text,
          password: text, auth: text, identityToken: text}}}}
      systemDiskEncryption: {state: *diskEncryption, ephemeral: *diskEncryption}
      features:
        rbac: bool
        stableHostname: bool
        kubernetesTalosAPIAccess: {enabled: bool, allowedRoles: [text], allowedKubernetesNamespaces: [text]}
        apidCheckExtKeyUsage: bool
        diskQuotaSupport: bool
        kubePrism: {enabled: bool, port: number}
        hostDNS: {enabled: bool, forwardKubeDNSToHost: bool, resolveMemberNames: bool}
        imageCache: {localEnabled: bool}
        nodeAddressSortAlgorithm: text
      udev: {rules: [text]}
      logging: {destinations: [{endpoint: text, format: text, extraTags: {"*": text}}]}
      kernel: {modules: [{name: text, parameters: [text]}]}
      seccompProfiles: [{name: text, value: any}]
      baseRuntimeSpecOverrides: any
      nodeLabels: {"*": text}
      nodeAnnotations: {"*": text}
      nodeTaints: {"*": text}
    cluster:
      id: text
      secret: text
      controlPlane: {endpoint: text, localAPIServerPort: number}
      clusterName: text
      network: {cni: {name: text, urls: [text], flannel: {extraArgs: [text], kubeNetworkPoliciesEnabled: bool}},
          dnsDomain: text, podSubnets: [text], serviceSubnets: [text]}
      token: text
      aescbcEncryptionSecret: text
      secretboxEncryptionSecret: text
      ca: *keyPair
      acceptedCAs: [{crt: text}]
      aggregatorCA: *keyPair
      serviceAccount: {key: text}
      apiServer: {image: text, extraArgs: flags, extraVolumes: [*hostVolume], env: {"*": text}, certSANs: [text],
          disablePodSecurityPolicy: bool, admissionControl: [{name: text, configuration: any}], auditPolicy: any,
          resources: *resources, authorizationConfig: [{type: text, name: text, webhook: any}]}
      controllerManager: {image: text, extraArgs: flags, extraVolumes: [*hostVolume], env: {"*": text},
          resources: *resources}
      proxy: {disabled: bool, image: text, mode: text, extraArgs: flags}
      scheduler: {image: text, extraArgs: flags, extraVolumes: [*hostVolume], env: {"*": text}, resources: *resources,
          config: any}
      discovery: {enabled: bool, registries: {kubernetes: {disabled: bool}, service: {disabled: bool,
          endpoint: text}}}
      etcd: {image: text, ca: *keyPair, extraArgs: flags, subnet: text, advertisedSubnets: [text],
          listenSubnets: [text]}
      coreDNS: {disabled: bool, image: text}
      externalCloudProvider: {enabled: bool, manifests: [text]}
      extraManifests: [text]
      extraManifestHeaders: {"*": text}
      inlineManifests: [{name: text, contents: text}]
      adminKubeconfig: {certLifetime: duration}
      allowSchedulingOnMasters: bool
      allowSchedulingOnControlPlanes: bool
  BGPInstanceConfig:
    name: text
    vrf: text
    localASN: number
    routerID: text
    routeSource: text
    advertise: [text]
    multipath: bool
    maxPaths: number
    installRoutes: bool
    importRoutes: [{bgpInstance: text, prefixes: [text]}]
    neighbors: [{address: text, link: text, peerASN: number, localASN: number, passive: bool, holdTime: duration,
        bfd: {transmitInterval: duration, receiveInterval: duration, detectMultiplier: number}}]
  BlackholeRouteConfig: {name: text, metric: number}
  BondConfig:
    name: text
    hardwareAddr: text
    links: [text]
    bondMode: text
    miimon: optionalNumber
    updelay: optionalNumber
    downdelay: optionalNumber
    useCarrier: bool
    xmitHashPolicy: text
    arpInterval: optionalNumber
    arpIpTargets: [text]
    nsIp6Targets: [text]
    arpValidate: text
    arpAllTargets: text
    lacpRate: text
    failOverMac: text
    adSelect: text
    adActorSysPrio: optionalNumber
    adUserPortKey: optionalNumber
    adLACPActive: text
    primary: text
    primaryReselect: text
    resendIGMP: optionalNumber
    minLinks: optionalNumber
    lpInterval: optionalNumber
    packetsPerSlave: optionalNumber
    numPeerNotif: optionalNumber
    tlbLogicalLb: optionalNumber
    allSlavesActive: optionalNumber
    peerNotifDelay: optionalNumber
    missedMax: optionalNumber
    up: bool
    mtu: number
    addresses: [*address]
    routes: [*route]
    multicast: bool
  BridgeConfig: {name: text, hardwareAddr: text, links: [text], stp: {enabled: bool}, vlan: {filtering: bool},
      up: bool, mtu: number, addresses: [*address], routes: [*route], multicast: bool}
  CRIBaseRuntimeSpecConfig: {overrides: any}
  CRICustomizationConfig: {name: text, content: text}
  ContainerConfig:
    name: text
    image: text
    entrypoint: [text]
    args: [text]
    workingDir: text
    runAs: {uid: optionalNumber, gid: optionalNumber}
    environment: [text]
    mounts: [{userVolume: {name: text, destination: text, options: [text]}, tmpfs: {destination: text, size: text,
        options: [text]}, hostPath: {source: text, destination: text, options: [text]}}]
    security: {profile: text, capabilities: {add: [text], drop: [text]}}
    network: {mode: text}
    resources: {limits: {cpu: text, memory: text}}
    dependsOn: {paths: [text], networks: [text], time: bool, containers: [text]}
  DHCPv4Config: {name: text, routeMetric: number, ignoreHostname: bool, ignoreRoutes: bool, clientIdentifier: text,
      duidRaw: text}
  DHCPv6Config: {name: text, routeMetric: number, ignoreHostname: bool, clientIdentifier: text, duidRaw: text}
  DiscoveryIdentityConfig: {clusterID: text, clusterSecret: text}
  DiscoveryServiceConfig: {name: text, endpoint: text}
  DummyLinkConfig: {name: text, hardwareAddr: text, up: bool, mtu: number, addresses: [*address], routes: [*route],
      multicast: bool}
  EnvironmentConfig: {variables: {"*": text}}
  EtcFileConfig: {name: text, mode: number, contents: text}
  EthernetConfig:
    name: text
    features: {"*": bool}
    rings: {rx: optionalNumber, tx: optionalNumber, rx-mini: optionalNumber, rx-jumbo: optionalNumber,
        rx-buf-len: optionalNumber, cqe-size: optionalNumber, tx-push: bool, rx-push: bool,
        tx-push-buf-len: optionalNumber, tcp-data-split: bool}
    channels: {rx: optionalNumber, tx: optionalNumber, other: optionalNumber, combined: optionalNumber}
    wakeOnLan: [text]
  EventSinkConfig: {endpoint: text}
  ExistingVolumeConfig: {name: text, discovery: {volumeSelector: {match: text}}, mount: {readOnly: bool,
      disableAccessTime: bool, secure: bool}, trim: {enabled: bool, interval: duration}, scrub: {enabled: bool,
      interval: duration}}
  ExtensionServiceConfig: {name: text, configFiles: [{content: text, mountPath: text}], environment: [text]}
  ExternalVolumeConfig: {name: text, filesystemType: text, mount: {readOnly: bool, disableAccessTime: bool,
      secure: bool, virtiofs: {tag: text}}}
  FilesystemScrubConfig: {interval: duration}
  FilesystemTrimConfig: {interval: duration}
  HCloudVIPConfig: {name: text, link: text, apiToken: text}
  HTTPProbeConfig: {name: text, interval: duration, failureThreshold: number, url: text, timeout: duration}
  HostnameConfig: {auto: text, hostname: text}
  ImageCacheConfig: {local: {enabled: bool}}
  ImageVerificationConfig: {rules: [{image: text, skip: bool, deny: bool, keyless: {issuer: text, subject: text,
      subjectRegex: text}, publicKey: {certificate: text}}]}
  KernelModuleConfig: {name: text, parameters: [text]}
  KmsgLogConfig: {name: text, url: text}
  KubeAPIServerCAConfig: {issuingCA: *issuer, acceptedCAs: [text]}
  KubeAPIServerConfig: {image: text, extraArgs: flags, env: {"*": text}, resources: *resources,
      apiPort: optionalNumber, certExtraSANs: [text], startupProbes: bool}
  KubeAdmissionControlConfig: {name: text, configuration: any}
  KubeAggregatorCAConfig: {issuingCA: *issuer, acceptedCAs: [text]}
  KubeAuditPolicyConfig: {configuration: any}
  KubeAuthenticationConfig: {configuration: any}
  KubeAuthorizerConfig: {name: text, type: text, webhook: any}
  KubeClusterConfig: {clusterName: text, endpoint: text}
  KubeControllerManagerConfig: {enabled: bool, image: text, extraArgs: flags, env: {"*": text}, resources: *resources}
  KubeCoreDNSConfig: {enabled: bool, image: text}
  KubeCredentialProviderConfig: {configuration: any}
  KubeEtcdEncryptionConfig: {config: any}
  KubeExternalManifestConfig: {name: text, headers: {"*": text}, url: text}
  KubeFlannelCNIConfig: {backendType: text, backendPort: number, backendMTU: number, backendExtraConfig: any,
      resources: *resources, extraArgs: [text], kubeNetworkPoliciesEnabled: bool}
  KubeInlineManifestConfig: {name: text, manifest: text}
  KubeNetworkConfig: {dnsDomain: text, podSubnets: [text], serviceSubnets: [text], nodeCIDRMaskSizeIPv4: number,
      nodeCIDRMaskSizeIPv6: number}
  KubeNodeConfig: {skipNodeRegistration: bool, registerWithFQDN: bool, nodeIP: {validSubnets: [text]},
      labels: {"*": text}, annotations: {"*": text}, taints: {"*": text}}
  KubePrismConfig: {port: number, tlsServerName: text}
  KubeProxyConfig: {enabled: bool, image: text, mode: text, config: any, extraArgs: flags, resources: *resources}
  KubeSchedulerConfig: {enabled: bool, image: text, config: any, extraArgs: flags, env: {"*": text},
      resources: *resources}
  KubeServiceAccountConfig: {issuer: {privateKey: text, issuerURL: text}, accepted: {publicKeys: [text],
      issuers: [text], audiences: [text]}}
  KubeSpanConfig: {enabled: bool, advertiseKubernetesNetworks: bool, allowDownPeerBypass: bool,
      harvestExtraEndpoints: bool, mtu: optionalNumber, filters: {endpoints: [text],
      excludeAdvertisedNetworks: [text]}}
  KubeSpanEndpointsConfig: {extraAnnouncedEndpoints: [text]}
  KubeStaticPodConfig: {name: text, pod: any}
  KubeTalosAPIAccessConfig: {allowedRoles: [text], allowedKubernetesNamespaces: [text]}
  KubeletConfig: {image: text, config: any, extraArgs: flags, clusterDNS: [text],
      defaultRuntimeSeccompProfileEnabled: bool}
  LVMLogicalVolumeConfig: {name: text, type: text, mirrors: optionalNumber, stripes: optionalNumber,
      provisioning: {volumeGroup: text, minSize: text, maxSize: text}}
  LVMVolumeGroupConfig: {name: text, provisioning: {volumeSelector: {match: text}}}
  Layer2VIPConfig: {name: text, link: text}
  LinkAliasConfig: {name: text, selector: {match: text}}
  LinkConfig: {name: text, up: bool, mtu: number, addresses: [*address], routes: [*route], multicast: bool}
  NetworkDefaultActionConfig: {ingress: text}
  NetworkRuleConfig: {name: text, portSelector: {ports: [text], protocol: text}, ingress: [{subnet: text,
      except: text}]}
  OOMConfig: {triggerExpression: text, cgroupRankingExpression: text, strictCgroupClassOrdering: bool,
      sampleInterval: duration}
  PCIDriverRebindConfig: {name: text, targetDriver: text}
  RAIDArrayConfig: {name: text, level: text, metadata: text, provisioning: {volumeSelector: {match: text}}}
  RawVolumeConfig: {name: text, provisioning: *provisioning, encryption: *encryption}
  RegistryAuthConfig: {name: text, username: text, password: text, auth: text, identityToken: text}
  RegistryMirrorConfig: {name: text, endpoints: [{url: text, overridePath: bool}], skipFallback: bool}
  RegistryTLSConfig: {name: text, clientIdentity: *issuer, ca: text, insecureSkipVerify: bool}
  ResolverConfig: {nameservers: [{address: text, protocol: text, tlsServerName: text}],
      searchDomains: {domains: [text], disableDefault: bool}, hostDNS: {enabled: bool, forwardKubeDNSToHost: bool,
      resolveMemberNames: bool}}
  RoutingRuleConfig: {name: text, src: text, dst: text, table: text, action: text, iifName: text, oifName: text,
      fwMark: number, fwMask: number}
  SecurityProfileConfig: {workloadIsolation: bool}
  SideroLinkConfig: {apiUrl: text, uniqueToken: text}
  StaticHostConfig: {name: text, hostnames: [text]}
  SwapVolumeConfig: {name: text, provisioning: *provisioning, encryption: *encryption}
  SysctlConfig: {params: {"*": text}}
  SysfsConfig: {params: {"*": text}}
  TCPProbeConfig: {name: text, interval: duration, failureThreshold: number, endpoint: text, timeout: duration}
  TimeSyncConfig: {enabled: bool, bootTimeout: duration, ntp: {servers: [text], useNTS: bool}, ptp: {devices: [text]}}
  TrustedRootsConfig: {name: text, certificates: text}
  UdevRulesConfig: {rules: [text]}
  UnattendedInstallConfig: {reboot: bool, installer: {image: text}, provisioning: {diskSelector: {match: text},
      wipe: bool}}
  UserVolumeConfig: {name: text, volumeType: text, provisioning: *provisioning, filesystem: {type: text,
      projectQuotaSupport: bool, xfs: {minAllocationGroupSize: text}}, encryption: *encryption,
      mount: {disableAccessTime: bool, secure: bool}, trim: {enabled: bool, interval: duration},
      scrub: {enabled: bool, interval: duration}}
  VLANConfig: {name: text, vlanID: number, vlanMode: text, parent: text, up: bool, mtu: number, addresses: [*address],
      routes: [*route], multicast: bool}
  VRFConfig: {name: text, hardwareAddr: text, links: [text], table: text, up: bool, mtu: number,
      addresses: [*address], routes: [*route], multicast: bool}
  VethConfig: {name: text, peer: {name: text, up: bool, mtu: number, addresses: [*address], routes: [*route],
      multicast: bool}, up: bool, mtu: number, addresses: [*address], routes: [*route], multicast: bool}
  VolumeConfig: {name: text, provisioning: *provisioning, filesystem: {xfs: {minAllocationGroupSize: text}},
      encryption: *encryption, mount: {secure: bool, disableAccessTime: bool}, trim: {enabled: bool,
      interval: duration}, scrub: {enabled: bool, interval: duration}}
  WatchdogTimerConfig: {device: text, timeout: duration}
  WireguardConfig: {name: text, privateKey: text, listenPort: number, firewallMark: number, peers: [{publicKey: text,
      presharedKey: text, endpoint: text, persistentKeepaliveInterval: duration, allowedIPs: [text]}], up: bool,
      mtu: number, addresses: [*address], routes: [*route], multicast: bool}
  ZswapConfig: {maxPoolPercent: optionalNumber, shrinkerEnabled: bool}
