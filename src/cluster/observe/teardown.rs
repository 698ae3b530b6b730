//! Observes what `down` needs.

use super::observer::Observer;
use super::orphans;
use crate::cluster::desired::{Allocations, NodeEntry, NodeList, NodeRef};
use crate::cluster::observed::ObservedTeardown;
use crate::cluster::targets::Targets;
use crate::concurrent;
use crate::error::Result;
use crate::talos::bootstrap::Etcd;

/// With `resets`, it also looks for the nodes that have left the project.
pub async fn teardown(
    observer: &Observer,
    targets: &Targets,
    node_list: &NodeList<'_>,
    resets: bool,
) -> Result<ObservedTeardown> {
    let Allocations { machines, sharing_secrets, .. } = &node_list.allocations;
    let unmanaged = node_list.entries.iter().filter(|entry| !entry.has_managed_machine());
    let mut observed = ObservedTeardown {
        machines: [machines.clone(), targets.stale()].concat(),
        shared: targets.shared(),
        unmanaged: unmanaged.map(NodeEntry::node_ref).collect(),
        node_list_error: None,
        other_cluster: sharing_secrets
            .first()
            .filter(|_| machines.is_empty())
            .map(|(name, _)| name.clone()),
        other_members: Vec::new(),
    };
    if resets {
        add_orphans(observer, node_list, &mut observed).await?;
    }
    observed.other_members =
        other_members(observer, node_list, &observed.control_planes(resets)).await?;
    Ok(observed)
}

/// Nodes that have left the project still hold the cluster's keys. Only Kubernetes knows them all.
async fn add_orphans(
    observer: &Observer,
    node_list: &NodeList<'_>,
    observed: &mut ObservedTeardown,
) -> Result<()> {
    let control_planes: Vec<NodeRef> =
        node_list.control_planes().map(NodeEntry::node_ref).collect();
    let observations =
        concurrent::join(control_planes.iter().map(|node| observer.observe_at_address(node))).await;
    let cluster_exists = observations.iter().any(|(state, _)| state.etcd() == Etcd::HasData)
        || observer.state.bootstrap()?.is_some();
    match observer.kubernetes.nodes().await {
        Ok(registered) => {
            let orphans = orphans::find(node_list, &registered, observer).await?.into_iter();
            let unmanaged = orphans.filter(|orphan| orphan.machine.is_none());
            observed.unmanaged.extend(unmanaged.map(|orphan| orphan.node_ref));
        }
        Err(error) => {
            observed.node_list_error = cluster_exists.then_some(error);
            observed.unmanaged.extend(orphans::recorded(node_list, &observer.state)?);
        }
    }
    Ok(())
}

/// Talos's discovery joins two clusters that have the same secrets into one etcd. Returns the
/// members of our etcd that are none of `ours`, if there is such a cluster.
async fn other_members(
    observer: &Observer,
    node_list: &NodeList<'_>,
    ours: &[NodeRef],
) -> Result<Vec<String>> {
    let Allocations { cluster_id, sharing_secrets, .. } = &node_list.allocations;
    if sharing_secrets.is_empty()
        && node_list.project.clusters_sharing_secrets(cluster_id)?.is_empty()
    {
        return Ok(Vec::new());
    }
    let (membership, _) = observer.membership(ours).await;
    let is_other =
        |name: &String| !name.is_empty() && ours.iter().all(|node| node.short_name() != name);
    Ok(membership.members.into_iter().map(|member| member.hostname).filter(is_other).collect())
}
