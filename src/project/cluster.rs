//! The keys of `cluster`. Doc comments here become the JSON Schema's descriptions.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::one_or_many::OneOrMany;
use super::text_or::TextOr;
use crate::model::{
    Address, Host, KubernetesVersion, Mac, Name, NodeName, Subnet, Taint, VersionRequest,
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
#[serde(default, deny_unknown_fields)]
pub struct EndpointSpec {
    /// An address that the control planes share on their link.
    pub vip: Option<IpAddr>,
    /// A name or address that leads to the control planes, on port 6443.
    pub host: Option<Host>,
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
    pub cni: Cni,
    /// Default: true.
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
    /// By host name.
    pub nodes: BTreeMap<NodeName, NodeSpec>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct NodeSpec {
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
