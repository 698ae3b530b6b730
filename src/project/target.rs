//! The keys of a target. Doc comments here become the JSON Schema's descriptions.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::MachineSpec;
use super::one_or_many::OneOrMany;
use crate::model::{CertificatePin, Name, Platform};

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(tag = "type", deny_unknown_fields)]
pub enum TargetSpec {
    /// A Hetzner Cloud project.
    Hetzner(HetznerSpec),
    /// A Proxmox VE host or cluster, 8.4 or later.
    Proxmox(ProxmoxSpec),
    /// An OpenStack project.
    OpenStack(OpenStackSpec),
    /// Machines that are already booted into maintenance mode, anywhere.
    Existing(ExistingSpec),
    /// Machines on the LAN that boot from talosimg's server.
    Pxe(PxeSpec),
}

impl TargetSpec {
    /// One of each type that takes images, with nothing set.
    pub fn bare() -> [Self; 3] {
        [
            Self::Hetzner(Default::default()),
            Self::Proxmox(Default::default()),
            Self::OpenStack(Default::default()),
        ]
    }

    pub fn takes_images(&self) -> bool {
        !matches!(self, Self::Existing(_) | Self::Pxe(_))
    }

    pub fn makes_machines(&self) -> bool {
        matches!(self, Self::Hetzner(_) | Self::Proxmox(_))
    }

    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Hetzner(_) => "hetzner",
            Self::Proxmox(_) => "proxmox",
            Self::OpenStack(_) => "openstack",
            Self::Existing(_) => "existing",
            Self::Pxe(_) => "pxe",
        }
    }
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct HetznerSpec {
    /// The variable that holds the API token. Default: HCLOUD_TOKEN.
    pub token_env: Option<String>,
    /// The hcloud CLI context to take the token from instead.
    pub context: Option<String>,
    /// Limits the choice of the temporary server that writes an image.
    pub builder: BuilderSpec,
    /// How to reach the rescue system.
    pub rescue: RescueSpec,
    /// Who may reach the nodes' Talos and Kubernetes APIs: addresses, subnets, or `current`, which asks a public service for yours. A cluster needs it.
    pub allow_from: OneOrMany<String>,
    /// What else the nodes' firewall lets in.
    pub rules: Vec<RuleSpec>,
    /// Give new servers a public IPv6 address too.
    pub ipv6: bool,
    /// The defaults of its pools.
    pub machine: MachineSpec,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RuleSpec {
    /// Default: tcp.
    #[serde(default)]
    pub protocol: Protocol,
    /// Such as 443 or 30000-32767.
    #[schemars(extend("type" = ["string", "integer", "null"]))]
    pub port: Option<String>,
    pub from: OneOrMany<String>,
    pub description: Option<String>,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    #[default]
    Tcp,
    Udp,
    Icmp,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct BuilderSpec {
    /// Default: all.
    pub locations: Vec<String>,
    /// Server types. Default: all.
    pub types: Vec<String>,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RescueSpec {
    /// The SSH port. Default: 22.
    pub port: u16,
    /// The disk that is wiped and written. Default: /dev/sda.
    pub disk: String,
}

impl Default for RescueSpec {
    fn default() -> Self {
        Self { port: 22, disk: "/dev/sda".into() }
    }
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ProxmoxSpec {
    /// Such as https://pve1.lan:8006. Default: PROXMOX_VE_ENDPOINT.
    pub url: Option<String>,
    /// The variable that holds the API token. Default: PROXMOX_VE_API_TOKEN.
    pub token_env: Option<String>,
    /// The cluster's CA: a copy of /etc/pve/pve-root-ca.pem.
    pub ca: Option<PathBuf>,
    /// The SHA-256 fingerprint of the host's certificate, instead of `ca`.
    pub fingerprint: Option<CertificatePin>,
    /// Accept any certificate, and so give the token to whoever answers.
    pub insecure: bool,
    /// The storage for VM disks. Default: the only one that takes disk images.
    pub storage: Option<Name>,
    /// The storage that holds images. Default: local.
    pub import_storage: Option<Name>,
    /// What differs on single hosts.
    pub hosts: BTreeMap<Name, HostSpec>,
    /// Also make a VM template of each image.
    pub template: bool,
    /// The defaults of its pools. Templates take its `nics`.
    pub machine: MachineSpec,
    /// The nodes' region label. Default: the Proxmox cluster's name.
    pub region: Option<Name>,
    /// The only hosts to work on. Empty for all.
    #[serde(skip)]
    pub only_hosts: Vec<Name>,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct HostSpec {
    pub storage: Option<Name>,
    pub import_storage: Option<Name>,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct OpenStackSpec {
    /// The cloud's name in clouds.yaml. Default: OS_CLOUD, then the OS_* variables.
    pub cloud: Option<String>,
    /// Default: the cloud's own region.
    pub regions: Vec<String>,
    /// Default: qcow2, which is far smaller to send. Ceph prefers raw.
    pub format: GlanceFormat,
    /// Of new images. Default: private.
    pub visibility: Visibility,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum GlanceFormat {
    #[default]
    Qcow2,
    Raw,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Visibility {
    #[default]
    Private,
    Shared,
    Community,
    Public,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ExistingSpec {
    /// The platform of the image that they booted. Default: metal.
    pub platform: Option<Platform>,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PxeSpec {}
