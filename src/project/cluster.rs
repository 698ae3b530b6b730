//! The keys of `cluster`. Doc comments here become the JSON Schema's descriptions.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::one_or_many::OneOrMany;
use super::provider_keys::MachineSection;
use super::text_or::TextOr;
use crate::model::{
    Address, AddressRange, Host, KubernetesVersion, Mac, Name, NodeName, Subnet, Taint,
    VersionRequest,
};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ClusterSpec {
    pub name: Name,
    /// Default: that of the Talos version, which the lock then pins.
    pub kubernetes: Option<KubernetesVersion>,
    /// The secrets file, in talosctl's format, plain or SOPS-encrypted. Default: secrets.yaml.
    pub secrets: Option<PathBuf>,
    /// Where the Kubernetes API is reached. Optional with one control plane.
    #[serde(default)]
    pub endpoint: EndpointSpec,
    /// More names and addresses for the certificates of both APIs.
    #[serde(default)]
    pub sans: Vec<Host>,
    #[serde(default)]
    pub network: NetworkSpec,
    /// Helm releases by name. These names are presets: cilium, talos-ccm, proxmox-ccm, proxmox-csi, hcloud-ccm, hcloud-csi, metrics-server, kubelet-csr-approver, local-path.
    #[serde(default)]
    pub addons: BTreeMap<Name, AddonSpec>,
    /// Files that become inline manifests.
    #[serde(default)]
    pub manifests: Vec<PathBuf>,
    /// Talos patches for every node: each a file's path, or the patch itself.
    #[serde(default, rename = "patches")]
    #[schemars(with = "Vec<serde_json::Value>")]
    _patches: Vec<IgnoredAny>,
    pub pools: BTreeMap<Name, PoolSpec>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct AddonSpec {
    /// A local folder or archive, an oci:// reference, or a name in `repo`.
    pub chart: Option<String>,
    pub repo: Option<String>,
    /// Needed for a chart that is not local.
    pub version: Option<String>,
    /// Default: the preset's, or the add-on's name.
    pub namespace: Option<Name>,
    /// Let the namespace run privileged pods.
    pub privileged: Option<bool>,
    /// A file's path, or the values themselves. They are laid over the preset's.
    #[serde(rename = "values")]
    #[schemars(with = "Option<serde_json::Value>")]
    _values: Option<IgnoredAny>,
    /// The variable with a preset's cloud token. Default: TALOSIMG_PROXMOX_CLUSTER_TOKEN or TALOSIMG_HCLOUD_CLUSTER_TOKEN.
    pub token_env: Option<String>,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct BalancerSpec {
    /// Default: the cheapest.
    #[serde(rename = "type")]
    pub kind: Option<Name>,
    /// Default: the first control plane's.
    pub location: Option<Name>,
    /// Open it to the whole internet: no firewall guards a balancer.
    pub public: bool,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct FloatingIpSpec {
    /// Default: the first control plane's.
    pub location: Option<Name>,
    /// The variable with the token that goes into the control planes' configs. Default: TALOSIMG_HCLOUD_CLUSTER_TOKEN.
    pub token_env: Option<String>,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct AliasIpSpec {
    /// Default: the middle of `network.nodes`.
    pub ip: Option<IpAddr>,
    /// The variable with the token that goes into the control planes' configs. Default: TALOSIMG_HCLOUD_CLUSTER_TOKEN.
    pub token_env: Option<String>,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct EndpointSpec {
    /// On Hetzner: a load balancer in front of the control planes.
    pub load_balancer: Option<BalancerSpec>,
    /// On Hetzner: a public address that the control planes move between them.
    pub floating_ip: Option<FloatingIpSpec>,
    /// On Hetzner: a private address that the control planes move between them.
    pub alias_ip: Option<AliasIpSpec>,
    /// An address that the control planes share on their link.
    pub vip: Option<IpAddr>,
    /// A name or address that leads to the control planes, on port 6443.
    pub host: Option<Host>,
}

impl EndpointSpec {
    /// How many of the kinds of endpoint that a cloud creates are set.
    pub fn created_kinds(&self) -> usize {
        let kinds =
            [self.load_balancer.is_some(), self.floating_ip.is_some(), self.alias_ip.is_some()];
        kinds.into_iter().filter(|is_set| *is_set).count()
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct NetworkSpec {
    /// The subnet that kubelet and etcd use. Static addresses need it.
    pub nodes: Option<Subnet>,
    /// The default route of nodes with a static address.
    pub gateway: Option<IpAddr>,
    pub dns: OneOrMany<IpAddr>,
    /// One subnet, or one of each IP family. Default: 10.244.0.0/16.
    pub pods: OneOrMany<Subnet>,
    /// One subnet, or one of each IP family. Default: 10.96.0.0/12.
    pub services: OneOrMany<Subnet>,
    /// Hetzner's private network. Default: 10.0.0.0/16.
    pub range: Option<Subnet>,
    /// Default: flannel, or none with the add-on cilium.
    pub cni: Option<Cni>,
    /// Default: true, or false with the add-on cilium.
    pub kube_proxy: Option<bool>,
    /// Default: cluster.local.
    pub domain: Option<Host>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Cni {
    #[default]
    Flannel,
    None,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    ControlPlane,
    #[default]
    Worker,
}

impl Role {
    pub fn word(self) -> &'static str {
        if self == Self::ControlPlane { "controlplane" } else { "worker" }
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct PoolSpec {
    /// With no workers in the cluster, control planes take pods.
    pub role: Role,
    /// Default: the project's only image.
    pub image: Option<Name>,
    /// Default: the project's only target.
    pub target: Option<Name>,
    /// Overrides the image's and the project's Talos version.
    pub talos: Option<VersionRequest>,
    /// The default for the pool's nodes.
    pub install_disk: Option<InstallDisk>,
    /// The default for the pool's nodes.
    pub interface: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
    /// Applied after the cluster's.
    #[serde(rename = "patches")]
    #[schemars(with = "Vec<serde_json::Value>")]
    _patches: Vec<IgnoredAny>,
    /// What the machines are made of. The keys depend on the type of the target.
    #[serde(rename = "machine")]
    _machine: MachineSection,
    /// How many nodes to make on each Proxmox host or in each Hetzner location.
    pub count: BTreeMap<Name, u32>,
    /// Addresses for the nodes that have none, such as 192.0.2.50-192.0.2.69.
    pub ip_range: Option<AddressRange>,
    /// By host name.
    pub nodes: BTreeMap<NodeName, NodeSpec>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct NodeSpec {
    /// The Proxmox host that its VM is made on.
    pub host: Option<Name>,
    /// The Hetzner location that its server is made in.
    pub location: Option<Name>,
    /// What the machines are made of. The keys depend on the type of the target.
    #[serde(rename = "machine")]
    _machine: MachineSection,
    /// A static address to give the node.
    pub ip: Option<IpAddr>,
    /// HOST or HOST:PORT, where its Talos API is dialled under DHCP or behind NAT.
    pub address: Option<Address>,
    /// Where it is dialled while it waits for its first config, if that differs.
    pub maintenance_address: Option<Address>,
    /// The MAC of the link that boots from the network, and gets `ip` and the VIP.
    pub mac: Option<Mac>,
    /// That link's name, if its MAC is not known. Default: the physical link.
    pub interface: Option<String>,
    /// The disk that Talos is installed on, and that is wiped: a path or a selector.
    pub install_disk: Option<InstallDisk>,
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
    /// Applied after the pool's.
    #[serde(rename = "patches")]
    #[schemars(with = "Vec<serde_json::Value>")]
    _patches: Vec<IgnoredAny>,
}

pub type InstallDisk = TextOr<DiskSelector>;

/// Talos's `diskSelector`. Every field that is set must match.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct DiskSelector {
    /// Such as `>= 1TB`.
    size: Option<String>,
    model: Option<String>,
    serial: Option<String>,
    modalias: Option<String>,
    uuid: Option<String>,
    wwid: Option<String>,
    #[serde(rename = "type")]
    kind: Option<DiskType>,
    bus_path: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum DiskType {
    Ssd,
    Hdd,
    Nvme,
    Sd,
}
