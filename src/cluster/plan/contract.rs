//! Refuses to change the shape of a node's config where that is not safe.

use crate::cluster::desired::{DesiredCluster, DesiredNode};
use crate::cluster::observed::{NodeInfo, NodeState, ObservedNodes};
use crate::error::{self, Error, Result};
use crate::talos::config::{DOCUMENTS_SINCE, MachineConfig};
use crate::talos::identity;

pub fn is_move(old: &MachineConfig, new: &MachineConfig) -> bool {
    new.has_documents_shape() && !old.has_documents_shape()
}

/// Refuses the shape of contract v1.14 for a node whose Talos cannot read it.
pub fn check_talos(node: &DesiredNode, state: &NodeState, info: &NodeInfo) -> Result<()> {
    let running = info.talos();
    let too_old =
        running.filter(|own| own.minor() < DOCUMENTS_SINCE && node.config.has_documents_shape());
    too_old.map_or(Ok(()), |running| {
        let hint = match state {
            NodeState::Maintenance(_) => "boot it from the project's image",
            _ => "run `talosimg upgrade` first; no node moves to that contract until all run Talos 1.14",
        };
        Err(Error::input(format!("it runs Talos {running}, which cannot read the contract v1.14")).hint(hint))
    })
}

/// A move cannot be undone, so it begins only if every node is known to be able to follow.
pub fn check_all_can_move(desired: &DesiredCluster, observed: &ObservedNodes) -> Result<()> {
    let nodes = || desired.nodes.iter().zip(&observed.states);
    if !nodes()
        .any(|(node, state)| state.running().is_some_and(|old| is_move(&old.config, &node.config)))
    {
        return Ok(());
    }
    let is_new = |node: &DesiredNode| {
        [&observed.absent, &observed.unbooted].iter().any(|list| list.contains(node.name()))
    };
    let checks = nodes().map(|(node, state)| match state {
        NodeState::Unreachable(_) | NodeState::Busy(_) if !is_new(node) => Err(Error::input(
            format!("{node}: its Talos version is unknown, so no node moves to contract v1.14"),
        )
        .hint("run it again once the node answers, or take the node out of the project")),
        _ => Ok(()),
    });
    error::all(checks).map(drop)
}

pub fn check_shape(
    desired: &DesiredCluster,
    old: &MachineConfig,
    new: &MachineConfig,
) -> Result<()> {
    if old.has_documents_shape() && !new.has_documents_shape() {
        return Err(Error::input(format!(
            "its config has the shape of Talos 1.14, and the project has the contract {}",
            desired.cluster.contract
        ))
        .hint("set `contract: v1.14` in the project, and in the lock if that has another; a cluster does not move back"));
    }
    // `render` pins a contract without seeing a node, so the lock alone does not prove a move.
    if desired.cluster.has_moved
        && !identity::reads_plain_secrets(old)
        && identity::reads_plain_secrets(new)
    {
        return Err(Error::input("its cluster began with the shape of Talos 1.14, and the lock says that it had an older one")
            .hint("in the lock, set `contract: v1.14` and remove any `movedFrom`"));
    }
    // Such a config would have the defaults of a new cluster, and not the settings that this one needs.
    if is_move(old, new) && !desired.cluster.has_moved {
        return Err(Error::input("its config has the older shape, and the lock does not say that the cluster had it")
            .hint("take the cluster over with `cluster.contract: v1.12` and `talosimg up`, and then set v1.14"));
    }
    Ok(())
}
