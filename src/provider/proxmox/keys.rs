//! The keys and flags of a Proxmox target. Doc comments here become the JSON Schema's descriptions.

use std::collections::BTreeMap;
use std::path::PathBuf;

use clap::Args;
use schemars::JsonSchema;
use serde::Deserialize;

use super::machine_keys::VmSpec;
use crate::error::{Error, Result};
use crate::model::{CertificatePin, Name};
use crate::provider::machines::MachineKeys;

/// A Proxmox VE host or cluster, 8.4 or later.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ProxmoxSpec {
    /// The URL of the API, such as https://pve1.lan:8006. Default: PROXMOX_VE_ENDPOINT.
    pub url: Option<String>,
    /// The environment variable that holds the API token. Default: PROXMOX_VE_API_TOKEN.
    pub token_env: Option<String>,
    /// The path of the Proxmox cluster's CA certificate, a copy of /etc/pve/pve-root-ca.pem.
    pub ca: Option<PathBuf>,
    /// The SHA-256 fingerprint of the host's certificate, instead of `ca`.
    pub fingerprint: Option<CertificatePin>,
    /// Accept any certificate. Whoever answers at the URL then gets the token.
    pub insecure: bool,
    /// The storage for VM disks. Default: the only storage that accepts disk images.
    pub storage: Option<Name>,
    /// The storage that images are uploaded to. Default: local.
    pub import_storage: Option<Name>,
    /// The storages of individual hosts, where they differ from the target's.
    pub hosts: BTreeMap<Name, HostSpec>,
    /// Also make a VM template of each image.
    pub template: bool,
    /// The default `machine` keys for the pools on this target. Templates also use its `nics`.
    pub machine: VmSpec,
    /// The value of the nodes' region label. Default: the Proxmox cluster's name.
    pub region: Option<Name>,
    /// Limits the run to these hosts. An empty list means all hosts.
    #[serde(skip)]
    pub only_hosts: Vec<Name>,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct HostSpec {
    pub storage: Option<Name>,
    pub import_storage: Option<Name>,
}

#[derive(Args, Default)]
pub struct TargetFlags {
    /// Trust this CA: a copy of /etc/pve/pve-root-ca.pem
    #[arg(long, value_name = "FILE", conflicts_with = "proxmox_fingerprint")]
    proxmox_ca: Option<PathBuf>,
    /// Trust the certificate with this SHA-256 fingerprint
    #[arg(long, value_name = "SHA256")]
    proxmox_fingerprint: Option<CertificatePin>,
    /// Work on this host only; repeatable [default: all]
    #[arg(long, value_name = "HOST", value_delimiter = ',')]
    proxmox_host: Vec<Name>,
    /// The storage that holds images [default: local]
    #[arg(long, value_name = "STORAGE")]
    proxmox_import_storage: Option<Name>,
}

#[derive(Args, Default)]
pub struct PublishFlags {
    /// On Proxmox, also make a VM template
    #[arg(long)]
    template: bool,
    /// The storage for a template's disks [default: the only one that takes disks]
    #[arg(long, value_name = "STORAGE")]
    proxmox_storage: Option<Name>,
}

impl ProxmoxSpec {
    /// Overrides the target's keys with the command-line flags.
    pub fn with_flags(mut self, target: TargetFlags, publish: PublishFlags) -> Result<Self> {
        if target.proxmox_ca.is_some() || target.proxmox_fingerprint.is_some() {
            // A path in a flag is relative to the current folder, and not to the project's.
            self.ca =
                target.proxmox_ca.map(std::path::absolute).transpose().map_err(Error::input)?;
            (self.fingerprint, self.insecure) = (target.proxmox_fingerprint, false);
        }
        self.storage = publish.proxmox_storage.or(self.storage);
        self.import_storage = target.proxmox_import_storage.or(self.import_storage);
        self.only_hosts = target.proxmox_host;
        self.template |= publish.template;
        Ok(self)
    }

    /// Merges the `machine` keys for one VM. A node's keys override its pool's, and a pool's
    /// override the target's.
    pub fn vm(&self, keys: &MachineKeys) -> Result<VmSpec> {
        let [pool, node]: [VmSpec; 2] = keys.decode()?;
        Ok(VmSpec { has_own_vmid: node.vmid.is_some(), ..node.over(&pool.over(&self.machine)) })
    }
}
