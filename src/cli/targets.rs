//! The flags that choose targets and say how to reach them.

use std::path::PathBuf;

use clap::Args;

use crate::model::{CertificatePin, Name};
use crate::publish::TargetOverrides;

#[derive(Args)]
#[command(next_help_heading = "Targets")]
pub struct TargetFlags {
    /// hetzner, proxmox, openstack or one of the project's targets; repeatable [default: all of the project's]
    #[arg(long, value_name = "TARGET", value_delimiter = ',')]
    pub to: Vec<String>,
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
    /// The cloud in clouds.yaml [env: OS_CLOUD]
    #[arg(long, value_name = "NAME")]
    os_cloud: Option<String>,
    /// An OpenStack region; repeatable [env: OS_REGION_NAME]
    #[arg(long, value_name = "REGION", value_delimiter = ',', alias = "os-region-name")]
    os_region: Vec<String>,
}

impl TargetFlags {
    pub fn overrides(&self) -> TargetOverrides {
        TargetOverrides {
            ca: self.proxmox_ca.clone(),
            fingerprint: self.proxmox_fingerprint,
            hosts: self.proxmox_host.clone(),
            import_storage: self.proxmox_import_storage.clone(),
            cloud: self.os_cloud.clone(),
            regions: self.os_region.clone(),
            ..TargetOverrides::default()
        }
    }
}
