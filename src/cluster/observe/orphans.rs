//! Finds the orphans: our nodes that the project no longer lists.

use super::Observer;
use crate::cluster::desired::nodes::{NodeList, NodeRef};
use crate::cluster::observed::Removal;
use crate::cluster::state::{NodeRecord, State};
use crate::concurrent;
use crate::error::{Error, Result};
use crate::kubernetes::{NodeReport, is_same_host};
use crate::model::{Address, Host, NodeName};
use crate::project::Role;
use crate::provider::Boot;
use crate::talos::config::{CLUSTER_LABEL, NODE_LABEL};

/// A Node is ours if it has the cluster's label, and a node label with its own name. A node that
/// someone made from a copy of our config fails the second test.
///
/// A node of another cluster with our secrets passes both tests. It is recognised by its machine's
/// mark, by its own project file or by its config.
pub async fn find(
    node_list: &NodeList<'_>,
    registered: &[NodeReport],
    observer: &Observer,
) -> Result<Vec<Removal>> {
    let (listed, state) = (node_list.node_refs(), &observer.state);
    let mut theirs: Vec<NodeName> = node_list
        .allocations
        .sharing_secrets
        .iter()
        .map(|(_, machine)| machine.name.clone())
        .collect();
    for (_, other) in
        node_list.project.clusters_sharing_secrets(&node_list.allocations.cluster_id)?
    {
        // A mistake in the other project must not stop this one. Its nodes are then recognised by
        // their configs, below.
        let entries = NodeList::new(&other).map(|node_list| node_list.entries).unwrap_or_default();
        theirs.extend(entries.into_iter().map(|entry| entry.name));
    }
    theirs.retain(|name| listed.iter().all(|node_ref| node_ref.name != *name));
    let names: Vec<NodeName> =
        listed.iter().map(|node_ref| node_ref.name.clone()).chain(theirs).collect();
    let staying: Vec<&str> = names
        .iter()
        .filter_map(|name| Some(NodeReport::find(registered, name, &names)?.name.as_str()))
        .collect();
    let has_left = |node: &&NodeReport| {
        node.labels.get(CLUSTER_LABEL) == Some(&node_list.allocations.cluster_id)
            && node.labels.get(NODE_LABEL).is_some_and(|label| label == node.short_name())
            && !staying.contains(&node.name.as_str())
    };
    let mut nodes: Vec<&NodeReport> = registered.iter().filter(has_left).collect();
    let mut removals = Vec::new();
    for (target, machine) in node_list.orphans() {
        let mut node_ref = NodeRef::of_machine(&machine);
        if listed.iter().any(|other| is_same_host(other.name.as_ref(), machine.name.as_ref())) {
            let name = &machine.name;
            let message = format!("{name} has a machine on {target}, and is on another target now");
            return Err(Error::input(message).hint("give the new one another name"));
        }
        let own = NodeReport::find(registered, &machine.name, &names).map(|node| &node.name);
        let node = nodes.extract_if(.., |node| Some(&node.name) == own).next();
        node_ref.address = node_ref.address.or_else(|| address_of(node?));
        removals.push(Removal { node_ref, machine: Some((target, machine)) });
    }
    let mut node_refs = Vec::new();
    for node in nodes {
        let Ok(name) = node.name.parse() else { continue };
        let role = if node.is_control_plane() { Role::ControlPlane } else { Role::Worker };
        let same_short_name =
            registered.iter().filter(|other| other.short_name() == node.short_name());
        let mut record = state.node_record(&name, same_short_name.count() == 1)?;
        record.address = record.address.or_else(|| address_of(node));
        node_refs.push(recorded_node(name, role, record));
    }
    let node_states =
        concurrent::join(node_refs.iter().map(|node_ref| observer.observe_at_address(node_ref)))
            .await;
    for (node_ref, (node_state, _)) in node_refs.into_iter().zip(node_states) {
        // A node that changes between its short name and its full name leaves its old Node behind.
        // That Node is no orphan, because the project still lists its machine.
        let is_listed = |hostname: &str| {
            is_same_host(hostname, node_ref.name.as_ref())
                && listed.iter().any(|other| other.name.as_ref() == hostname)
        };
        let stays = node_state.running().is_some_and(|running| {
            observer.other_cluster(running).is_some()
                || running.config.hostname().is_some_and(is_listed)
        });
        if !stays {
            removals.push(Removal { node_ref, machine: None });
        }
    }
    Ok(removals)
}

/// The orphans that the state folder knows. Use it when Kubernetes cannot be asked. The folder does
/// not record roles, so each one is returned as a worker.
pub fn recorded(node_list: &NodeList, state: &State) -> Result<Vec<NodeRef>> {
    let is_listed = |name: &NodeName| {
        node_list.entries.iter().any(|entry| is_same_host(entry.name.as_ref(), name.as_ref()))
    };
    let orphans = state.node_records()?.into_iter().filter(|(name, _)| !is_listed(name));
    Ok(orphans.map(|(name, record)| recorded_node(name, Role::Worker, record)).collect())
}

fn recorded_node(
    name: NodeName,
    role: Role,
    NodeRecord { address, netboots }: NodeRecord,
) -> NodeRef {
    let boot = if netboots { Boot::Network } else { Boot::Elsewhere };
    NodeRef { boot, ..NodeRef::unlisted(name, role, address) }
}

fn address_of(node: &NodeReport) -> Option<Address> {
    node.addresses.first().map(|&ip| Host::from(ip).into())
}
