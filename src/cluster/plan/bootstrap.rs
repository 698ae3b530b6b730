//! Decides whether the cluster exists, and which node bootstraps it if it does not.

use super::restore;
use super::steps::{Action, Note, Plan};
use crate::cluster::desired::{DesiredCluster, DesiredNode};
use crate::cluster::observed::{NodeState, ObservedNodes, Running};
use crate::error::Problems;
use crate::talos::api::EtcdMember;
use crate::talos::bootstrap::{self, BootstrapDecision, Etcd, Evidence};

/// How far the cluster has come, which decides what may be done to a node.
#[derive(Clone)]
pub struct ClusterPhase {
    pub bootstrap: BootstrapDecision,
    /// False only if the cluster cannot have workloads yet, so that a reboot disturbs nothing.
    pub is_live: bool,
}

/// A refusal goes into `problems`, and the phase is then unknown, so that the nodes are still checked.
pub fn phase(
    desired: &DesiredCluster,
    observed: &ObservedNodes,
    may_recreate: bool,
    problems: &mut Problems,
) -> ClusterPhase {
    if desired.is_for_restore || problems.keep(restore::refuse_unfinished(observed)).is_none() {
        return ClusterPhase { bootstrap: BootstrapDecision::Unknown, is_live: false };
    }
    let etcd_of =
        |node: &DesiredNode, state: &NodeState| match observed.absent.contains(node.name()) {
            true => Etcd::Unconfigured,
            false => state.etcd(),
        };
    let decision = bootstrap::decide(&Evidence {
        record: observed.record.as_ref(),
        control_planes: observed
            .control_planes(desired)
            .map(|(node, state)| (node.name(), etcd_of(node, state)))
            .collect(),
        answers_elsewhere: observed.endpoint_answers,
        may_recreate,
    });
    let bootstrap = problems.keep(decision).unwrap_or(BootstrapDecision::Unknown);
    let is_live = match bootstrap {
        BootstrapDecision::Exists => true,
        BootstrapDecision::Expected(_) | BootstrapDecision::Due(_) => false,
        BootstrapDecision::Unknown => {
            observed.record.is_some()
                || observed.control_planes(desired).any(|(_, state)| state.info().is_none())
        }
    };
    ClusterPhase { bootstrap, is_live }
}

pub fn add(
    plan: &mut Plan,
    desired: &DesiredCluster,
    observed: &ObservedNodes,
    phase: &ClusterPhase,
    may_recreate: bool,
) {
    if desired.is_for_restore {
        return;
    }
    plan.notes.extend(restore::unfinished_note(desired, observed));
    let mut first = None;
    match &phase.bootstrap {
        BootstrapDecision::Expected(node) | BootstrapDecision::Due(node) => {
            plan.step(Action::Bootstrap, node, "starts the cluster's etcd");
            first = Some(node);
        }
        BootstrapDecision::Unknown if observed.record.is_none() || may_recreate => {
            let detail = "starts the cluster's etcd, if no control plane turns out to have one";
            plan.step(Action::Bootstrap, desired.subject(), detail);
        }
        BootstrapDecision::Unknown | BootstrapDecision::Exists => {}
    }
    for (node, state) in observed.control_planes(desired) {
        if first != Some(node.name()) && state.running().is_some_and(Running::must_reboot_to_join) {
            plan.step(Action::Rejoin, node.name(), REJOIN);
        }
    }
    plan.notes
        .extend(unlisted_members(desired, observed.etcd_members.as_deref().unwrap_or_default()));
}

pub const REJOIN: &str = "its etcd has given up waiting, and joins only after a reboot";

pub fn unlisted_members(desired: &DesiredCluster, members: &[EtcdMember]) -> Vec<Note> {
    let is_listed = |name: &str| {
        let mut nodes = desired.control_planes();
        // A member that is still joining has no name yet.
        name.is_empty() || nodes.any(|node| node.config.short_hostname() == Some(name))
    };
    let note = |EtcdMember { id, hostname, .. }: &EtcdMember| Note {
        subject: desired.subject(),
        message: format!(
            "etcd member {hostname:?} is not in the project. If it is a node of a cluster with the \
             same secrets, leave it. If it is gone, no control plane can join until you run `talosctl etcd remove-member {id:x}`"
        ),
    };
    members.iter().filter(|member| !is_listed(&member.hostname)).map(note).collect()
}
