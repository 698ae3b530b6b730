//! Helpers for Proxmox's property strings, such as `virtio,bridge=vmbr0`. Both templates and node
//! VMs use them.

use super::machine_keys::NicSpec;
use crate::model::Mac;

/// Returns an enum's value as the project file spells it.
pub fn project_spelling(value: impl serde::Serialize) -> String {
    serde_json::to_value(value)
        .ok()
        .and_then(|value| value.as_str().map(String::from))
        .unwrap_or_default()
}

/// The value of a VM's `netN` setting. If `mac` is None, Proxmox chooses the MAC.
pub fn net(nic: &NicSpec, mac: Option<Mac>) -> String {
    let model = project_spelling(nic.model.unwrap_or_default());
    let parts = [
        Some(mac.map_or(model.clone(), |mac| format!("{model}={mac}"))),
        Some(format!("bridge={}", nic.bridge())),
        nic.vlan.map(|vlan| format!("tag={vlan}")),
        nic.mtu.map(|mtu| format!("mtu={mtu}")),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join(",")
}

pub fn is_vlan(vlan: u16) -> bool {
    (1..=4094).contains(&vlan)
}

pub fn split_tags(tags: &str) -> impl Iterator<Item = &str> {
    tags.split([';', ',', ' '])
}
