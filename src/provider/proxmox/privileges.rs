//! Checks the token's privileges before the first change, and reports all that are missing.

use serde_json::{Value, json};

use super::api::{self, Api};
use super::machine_keys::NicSpec;
use crate::error::{Error, Problems, Result};

pub const VM_PRIVILEGES: [&str; 8] = [
    "VM.Allocate",
    "VM.Audit",
    "VM.Config.CPU",
    "VM.Config.Disk",
    "VM.Config.HWType",
    "VM.Config.Memory",
    "VM.Config.Network",
    "VM.Config.Options",
];

/// The ACL path of a NIC's bridge. Returns None for an SDN network, because its path contains a
/// zone that we do not know. Proxmox's own error names that path if the privilege is missing.
pub fn bridge_acl_path(nic: &NicSpec) -> Option<String> {
    let vlan = nic.vlan.map(|vlan| format!("/{vlan}")).unwrap_or_default();
    nic.bridge()
        .starts_with("vmbr")
        .then(|| format!("/sdn/zones/localnetwork/{}{vlan}", nic.bridge()))
}

/// Each of the `requirements` is an ACL path with the privileges that the token needs on it.
pub async fn check(api: &Api, requirements: &[(String, &[&str])]) -> Result<()> {
    let mut problems = Problems::default();
    for (path, required) in requirements {
        let granted: Value = api.read("/access/permissions", json!({"path": path})).await?;
        // Each privilege's value says whether it propagates to the paths below.
        let is_granted = |name: &str| match granted.get(path) {
            Some(on_path) => on_path.get(name).is_some(),
            None => api::number(&granted["/"][name]) == Some(1),
        };
        let missing: Vec<&str> =
            required.iter().copied().filter(|&name| !is_granted(name)).collect();
        if !missing.is_empty() {
            problems.add(
                Error::input(format!("the token lacks {} on {path}", missing.join(", "))).hint(
                    format!(
                        "give both the token and its user a role with these privileges: pveum \
                         acl modify {path} --roles ROLE --tokens 'USER@REALM!NAME' --users \
                         USER@REALM"
                    ),
                ),
            );
        }
    }
    problems.finish()
}
