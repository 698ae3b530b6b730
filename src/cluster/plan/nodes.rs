//! Decides each node's step.

use std::collections::HashMap;

use super::bootstrap::{self, ClusterPhase};
use super::steps::{Action, Plan};
use super::{contract, first_config, guards, later_config};
use crate::cluster::desired::{DesiredCluster, DesiredNode};
use crate::cluster::observed::{NodeState, ObservedNodes};
use crate::error::{Error, Problems, Result, by_node};
use crate::talos::bootstrap::BootstrapDecision;
use crate::talos::diff;

/// The part of the plan that concerns the nodes. `up` makes it again once it has waited for them.
pub fn nodes(
    desired: &DesiredCluster,
    observed: &ObservedNodes,
    may_recreate: bool,
) -> Result<(Plan, ClusterPhase)> {
    let mut problems = Problems::default();
    let phase = bootstrap::phase(desired, observed, may_recreate, &mut problems);
    let has_own_control_plane =
        observed.control_planes(desired).any(|(_, state)| state.running().is_some());
    let (mut plan, mut machines) = (Plan::default(), HashMap::new());
    for (node, state) in desired.nodes.iter().zip(&observed.states) {
        match state {
            NodeState::Unreachable(_) if observed.absent.contains(node.name()) => {}
            _ if observed.absent.contains(node.name()) => problems.add(
                Error::input(format!(
                    "{} has no machine yet, and another Talos node answers at its address",
                    node.node_ref
                ))
                .hint("give the node an address that is free"),
            ),
            NodeState::Foreign if desired.has_new_secrets => problems.add(
                Error::input(format!(
                    "{} is configured already, and the project has no secrets",
                    node.node_ref
                ))
                .hint(
                    "restore its cluster's secrets file, or reset the node; new secrets were not \
                     made",
                ),
            ),
            // Without this control plane there can be no bootstrap, so the run starts nothing. It
            // also stops if no control plane accepts our certificate, because our secrets may then
            // be the wrong ones.
            NodeState::Foreign
                if node.is_control_plane()
                    && (phase.bootstrap != BootstrapDecision::Exists || !has_own_control_plane) =>
            {
                problems.add(guards::foreign(node).into_input());
            }
            _ if observed.unbooted.contains(node.name()) => first_config::add_boot(&mut plan, node),
            _ => drop(problems.keep(add_node(&mut plan, desired, node, state, &phase))),
        }
        let hardware = state.info().map(|info| &info.hardware);
        if let Some(hardware) =
            hardware.filter(|hardware| hardware.uuid.contains(|c| !"0-".contains(c)))
            && let Some(other) = machines.insert(hardware.fingerprint(), &node.node_ref)
        {
            let message = format!("{other} and {} are the same machine", node.node_ref);
            problems.add(Error::input(message).hint("remove one of them"));
        }
    }
    problems.keep(contract::check_all_can_move(desired, observed));
    bootstrap::add(&mut plan, desired, observed, &phase, may_recreate);
    problems.finish().map_err(|error| by_node::join(error, &desired.nodes))?;
    Ok((plan, phase))
}

/// Adds the node's step to the plan, if it needs one.
pub fn add_node(
    plan: &mut Plan,
    desired: &DesiredCluster,
    node: &DesiredNode,
    state: &NodeState,
    phase: &ClusterPhase,
) -> Result<()> {
    let name = node.name();
    if let Some(info) = state.info() {
        let checked = guards::check_machine(node, info)
            .and_then(|()| contract::check_talos(node, state, info));
        checked.map_err(|error| error.context(&node.node_ref))?;
    }
    match state {
        NodeState::Unreachable(unreachable) => {
            plan.step(Action::Wait, name, unreachable.error.clone())
        }
        NodeState::Busy(stage) => plan.step(Action::Wait, name, format!("it is {stage}")),
        NodeState::Foreign => {
            plan.note(name, "it is configured with other secrets, and is left alone")
        }
        NodeState::Maintenance(info) => {
            first_config::add(plan, node, info).map_err(|error| error.context(&node.node_ref))?;
        }
        NodeState::Configured(info, running) => {
            later_config::add(plan, desired, node, info, running, phase).map_err(|error| {
                diff::redact_error(error, &desired.encrypted).context(&node.node_ref)
            })?;
        }
    }
    Ok(())
}
