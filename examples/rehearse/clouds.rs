//! The stand-in clouds, set up so that their machines boot as Talos nodes.

use std::sync::Arc;

use crate::lab::hetzner::{self, Hetzner};
use crate::lab::proxmox::{self, Proxmox};
use crate::lab::talos::{EMPTY_ID, Lan};

/// The variables that tell talosimg where a service is, and its token.
pub type Variables = Vec<(&'static str, String)>;

pub fn start_proxmox(lan: &Arc<Lan>) -> (Proxmox, Variables) {
    let cloud = Proxmox::start();
    let mut state = cloud.state();
    state.lan = Some(lan.clone());
    state.privileges.extend(proxmox::CLUSTER_PRIVILEGES.split(' '));
    drop(state);
    let variables =
        vec![("PROXMOX_VE_ENDPOINT", cloud.url()), ("PROXMOX_VE_API_TOKEN", proxmox::TOKEN.into())];
    (cloud, variables)
}

pub fn start_hetzner(lan: &Arc<Lan>) -> (Hetzner, Variables) {
    let cloud = Hetzner::start();
    let mut state = cloud.state();
    (state.lan, state.page_size) = (Some(lan.clone()), 50);
    state.add_real_types();
    drop(state);
    let variables = vec![
        ("HCLOUD_ENDPOINT", format!("{}/v1", cloud.url())),
        ("HCLOUD_TOKEN", hetzner::TOKEN.into()),
    ];
    (cloud, variables)
}

/// Makes it as if this Talos version had been published, with the empty schematic.
pub fn add_snapshots(cloud: &Hetzner, version: &str) {
    for arch in ["amd64", "arm64"] {
        cloud.state().add_snapshot(version, EMPTY_ID, arch);
    }
}
