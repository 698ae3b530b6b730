//! From what is wanted and what was seen to steps, or to a refusal. No I/O, clock or randomness.

mod around;
mod first_config;
mod guards;
mod later_config;
mod successor;
mod upgrades;

use std::collections::HashMap;

use serde::Serialize;

pub use self::around::whole;
pub use self::later_config::refusal;
pub use self::successor::check as check_successor;
pub use self::upgrades::{add_left_cordoned, check_etcd_size, upgrades};
use super::desired::{DesiredCluster, DesiredNode};
use super::observe::{NodeInfo, NodeState, Observed, Running};
use crate::error::{Error, Problems, Result, by_node};
use crate::talos::api::EtcdMember;
use crate::talos::bootstrap::{self, BootstrapDecision, Etcd, Evidence};
use crate::talos::diff::Change;
use crate::talos::fit::links;

pub const REJOIN: &str = "its etcd has given up waiting, and joins only after a reboot";

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Publish,
    /// A machine, or something that machines share.
    Create,
    Start,
    /// Of a machine or a shared resource, with no restart.
    Change,
    /// Of a machine through its cloud, for new settings.
    Restart,
    /// An add-on.
    Install,
    Upgrade,
    /// Of a node, from the cluster and then from its cloud.
    Remove,
    Reset,
    Destroy,
    /// For a node that cannot be judged yet.
    Wait,
    /// From our server, after which it is checked and configured.
    Boot,
    Configure,
    Update,
    /// An update that needs one.
    Reboot,
    Bootstrap,
    /// A reboot of a control plane that has stopped trying to join etcd.
    Rejoin,
}

#[derive(Clone, Serialize)]
pub struct Step {
    pub action: Action,
    pub name: String,
    pub detail: String,
    pub diff: Vec<Change>,
}

#[derive(Clone, PartialEq, Serialize)]
pub struct Note {
    pub name: String,
    pub message: String,
}

impl Note {
    pub fn warn(&self) {
        crate::progress::warn_once(format!("{}: {}", self.name, self.message));
    }
}

#[derive(Clone, Default, Serialize)]
pub struct Plan {
    pub steps: Vec<Step>,
    /// What is due, and left to `upgrade` or `up --prune`.
    pub pending: Vec<Step>,
    pub notes: Vec<Note>,
    /// Of what is to be created, where the cloud tells it.
    pub monthly: Option<Price>,
    /// Whether there may be removals to come that `pending` lacks.
    #[serde(skip)]
    pub lacks_pending: bool,
}

#[derive(Clone, Serialize)]
pub struct Price {
    pub net: f64,
    pub currency: String,
}

/// How far the cluster has come, which decides what may be done to a node.
#[derive(Clone)]
pub struct ClusterPhase {
    pub verdict: BootstrapDecision,
    /// False only if there can be no workloads for a reboot to disturb.
    pub is_live: bool,
}

impl Plan {
    pub fn step(&mut self, action: Action, name: impl ToString, detail: String, diff: Vec<Change>) {
        self.steps.push(Step { action, name: name.to_string(), detail, diff });
    }

    pub fn note(&mut self, name: impl ToString, message: impl Into<String>) {
        self.notes.push(Note { name: name.to_string(), message: message.into() });
    }

    pub fn has(&self, action: Action) -> bool {
        self.steps.iter().any(|step| step.action == action)
    }
}

fn evidence<'a>(
    desired: &'a DesiredCluster,
    observed: &'a Observed,
    may_recreate: bool,
) -> Evidence<'a> {
    let control_planes = control_planes(desired, observed);
    Evidence {
        record: observed.record.as_ref(),
        control_planes: control_planes
            .map(|(node, node_state)| {
                (
                    &node.node_ref.name,
                    if observed.absent.contains(&node.node_ref.name) {
                        Etcd::Unconfigured
                    } else {
                        node_state.etcd()
                    },
                )
            })
            .collect(),
        answers_elsewhere: observed.endpoint_answers,
        may_recreate,
    }
}

fn control_planes<'a>(
    desired: &'a DesiredCluster,
    observed: &'a Observed,
) -> impl Iterator<Item = (&'a DesiredNode, &'a NodeState)> {
    desired
        .nodes
        .iter()
        .zip(&observed.node_states)
        .filter(|(node, _)| node.node_ref.is_control_plane())
}

pub fn foreign(node: &DesiredNode) -> Error {
    Error::failed(format!("{} is configured with other secrets, and is left alone", node.node_ref))
        .hint("check its address, and that `certs.os` in the secrets file has not changed; to take it \
               into this cluster, reset it with its own talosconfig")
}

pub fn plan(
    desired: &DesiredCluster,
    observed: &Observed,
    may_recreate: bool,
) -> Result<(Plan, ClusterPhase)> {
    let mut problems = Problems::default();
    let verdict = bootstrap::decide(&evidence(desired, observed, may_recreate));
    let verdict = problems.keep(verdict).unwrap_or(BootstrapDecision::Unknown);
    let is_live = match verdict {
        BootstrapDecision::Exists => true,
        BootstrapDecision::Expected(_) | BootstrapDecision::Due(_) => false,
        BootstrapDecision::Unknown => {
            observed.record.is_some()
                || control_planes(desired, observed)
                    .any(|(_, node_state)| node_state.machine().is_none())
        }
    };
    let phase = ClusterPhase { verdict, is_live };
    let has_own_control_plane =
        control_planes(desired, observed).any(|(_, node_state)| node_state.running().is_some());
    let (mut plan, mut machines) = (Plan::default(), HashMap::new());
    for (node, node_state) in desired.nodes.iter().zip(&observed.node_states) {
        match node_state {
            NodeState::Unreachable(_) if observed.absent.contains(&node.node_ref.name) => {}
            _ if observed.absent.contains(&node.node_ref.name) => problems.add(
                Error::input(format!(
                    "{} has no machine yet, and another Talos node answers at its address",
                    node.node_ref
                ))
                .hint("give it a free one"),
            ),
            NodeState::Foreign if desired.secrets_file.is_new() => problems.add(
                Error::input(format!(
                    "{} is configured already, and the project has no secrets",
                    node.node_ref
                ))
                .hint(
                    "restore its cluster's secrets file, or reset the node; new secrets were not \
                     made",
                ),
            ),
            // Without it there can be no bootstrap, so nothing else is worth starting. If no control
            // plane takes our certificate, our authority may be the one that is wrong.
            NodeState::Foreign
                if node.node_ref.is_control_plane()
                    && (phase.verdict != BootstrapDecision::Exists || !has_own_control_plane) =>
            {
                problems.add(foreign(node).into_input());
            }
            _ if observed.unbooted.contains(&node.node_ref.name) => {
                first_config::add_boot(&mut plan, node)
            }
            _ => drop(problems.keep(add_node(&mut plan, desired, node, node_state, &phase))),
        }
        let hardware = node_state.machine().map(|machine| &machine.hardware);
        if let Some(hardware) =
            hardware.filter(|hardware| hardware.uuid.contains(|c| !"0-".contains(c)))
            && let Some(twin) = machines.insert(hardware.fingerprint(), &node.node_ref)
        {
            let message = format!("{twin} and {} are the same machine", node.node_ref);
            problems.add(Error::input(message).hint("remove one of them"));
        }
    }
    match &phase.verdict {
        BootstrapDecision::Expected(node) | BootstrapDecision::Due(node) => {
            plan.step(Action::Bootstrap, node, "starts the cluster's etcd".into(), Vec::new());
        }
        BootstrapDecision::Unknown if observed.record.is_none() || may_recreate => {
            let detail = "starts the cluster's etcd, if no control plane turns out to have one";
            plan.step(Action::Bootstrap, &desired.cluster.name, detail.into(), Vec::new());
        }
        BootstrapDecision::Unknown | BootstrapDecision::Exists => {}
    }
    add_etcd_repairs(&mut plan, desired, observed, &phase.verdict);
    problems.finish().map_err(|error| by_node::join(error, desired.node_refs()))?;
    Ok((plan, phase))
}

fn add_etcd_repairs(
    plan: &mut Plan,
    desired: &DesiredCluster,
    observed: &Observed,
    verdict: &BootstrapDecision,
) {
    for (node, node_state) in control_planes(desired, observed) {
        let name = &node.node_ref.name;
        let founds = matches!(verdict, BootstrapDecision::Expected(first) | BootstrapDecision::Due(first) if first == name);
        if !founds && node_state.running().is_some_and(Running::must_reboot_to_join) {
            plan.step(Action::Rejoin, name, REJOIN.into(), Vec::new());
        }
    }
    plan.notes
        .extend(unlisted_members(desired, observed.etcd_members.as_deref().unwrap_or_default()));
}

pub fn unlisted_members(desired: &DesiredCluster, members: &[EtcdMember]) -> Vec<Note> {
    let is_listed = |name: &str| {
        let mut nodes = desired.nodes.iter().filter(|node| node.node_ref.is_control_plane());
        // One that is still joining has no name yet.
        name.is_empty() || nodes.any(|node| node.config.short_hostname() == Some(name))
    };
    let note = |EtcdMember { id, hostname, .. }: &EtcdMember| Note {
        name: desired.cluster.name.to_string(),
        message: format!(
            "etcd member {hostname:?} is not in the project. If it is a node of a cluster with the \
             same secrets, leave it. If it is gone, no control plane can join until you run `talosctl etcd remove-member {id:x}`"
        ),
    };
    members.iter().filter(|member| !is_listed(&member.hostname)).map(note).collect()
}

fn check_mac(node: &DesiredNode, machine: &NodeInfo) -> Result<()> {
    let Some(mac) = node.node_ref.mac.filter(|mac| !machine.hardware.has_mac(*mac)) else {
        return Ok(());
    };
    let (address, has) = (&machine.connection.address, links::describe(&machine.hardware.links));
    Err(Error::input(format!(
        "the machine at {address} has no link with the MAC {mac}. It has: {has}"
    ))
    .hint("correct the node's address or its `mac`"))
}

fn check_hostname(node: &DesiredNode, running: &Running) -> Result<()> {
    let other = match running.config.hostname() {
        Some(configured) => Some(configured).filter(|name| Some(*name) != node.config.hostname()),
        None => {
            running.hostname.as_deref().filter(|name| Some(*name) != node.config.short_hostname())
        }
    };
    other.map_or(Ok(()), |other| {
        Err(Error::input(format!("the node that answers there is {other}"))
            .hint("correct the address; to rename a node, reset it first"))
    })
}

/// Adds at most one step.
pub fn add_node(
    plan: &mut Plan,
    desired: &DesiredCluster,
    node: &DesiredNode,
    node_state: &NodeState,
    phase: &ClusterPhase,
) -> Result<()> {
    let name = &node.node_ref.name;
    if let Some(machine) = node_state.machine() {
        check_mac(node, machine).map_err(|error| error.context(&node.node_ref))?;
    }
    match node_state {
        NodeState::Unreachable(unreachable) => {
            plan.step(Action::Wait, name, unreachable.error.clone(), Vec::new())
        }
        NodeState::Busy(stage) => {
            plan.step(Action::Wait, name, format!("it is {stage}"), Vec::new())
        }
        NodeState::Foreign => {
            plan.note(name, "it is configured with other secrets, and is left alone")
        }
        NodeState::Maintenance(machine) => {
            first_config::add(plan, node, machine)
                .map_err(|error| error.context(&node.node_ref))?;
        }
        NodeState::Configured(machine, running) => {
            later_config::add(plan, desired, node, machine, running, phase)
                .map_err(|error| error.context(&node.node_ref))?;
        }
    }
    Ok(())
}
