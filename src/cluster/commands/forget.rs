//! Dropping from the lock and `.talosimg/` what `down` makes untrue.

use crate::cluster::desired::nodes::NodeList;
use crate::error::{self, Result};
use crate::files;
use crate::model::Name;
use crate::project::Project;

/// It comes before the endpoint is deleted, so that no interruption leaves a released address in
/// the lock. If the endpoint survives, `up` learns its address again.
pub fn endpoint(project: &Project, target: &Name) -> Result<()> {
    let update = project.lock_file().update(|lock| {
        if let Some(cluster) = &mut lock.cluster {
            cluster.outputs.remove(&format!("{target}/endpoint"));
        }
    });
    update.map(drop)
}

/// The target is empty now. One that a pool still uses stays, so that `up --locked` can run again.
pub fn target(project: &Project, node_list: &NodeList, target: &Name) -> Result<()> {
    if node_list.entries.iter().any(|entry| entry.target.is_some_and(|(own, _)| own == target)) {
        return Ok(());
    }
    let update = project.lock_file().update(|lock| {
        if let Some(cluster) = &mut lock.cluster {
            cluster.targets.remove(target);
            cluster.outputs.retain(|key, _| !key.starts_with(&format!("{target}/")));
        }
    });
    update.map(drop)
}

/// They name destroyed control planes, whose addresses a cloud gives to someone else.
pub fn client_configs(project: &Project, node_list: &NodeList) -> Result<()> {
    if !node_list.control_planes().all(|entry| entry.has_managed_machine()) {
        return Ok(());
    }
    let dir = project.state_dir();
    error::all(["kubeconfig", "talosconfig"].map(|name| files::remove(&dir.join(name)))).map(drop)
}
