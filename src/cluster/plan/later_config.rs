//! A node of ours: what would a changed config do to it?

use super::{Action, ClusterPhase, Plan, Step, check_hostname, first_config, guards, upgrades};
use crate::cluster::desired::{DesiredCluster, DesiredNode};
use crate::cluster::observe::{NodeInfo, ON_TRIAL, Running};
use crate::error::{Error, Problems, Result};
use crate::talos::api::ApiError;
use crate::talos::bootstrap::BootstrapDecision;
use crate::talos::diff::{self, Change};
use crate::talos::effect::{self, Effect};
use crate::talos::fit::links;

pub fn add(
    plan: &mut Plan,
    desired: &DesiredCluster,
    node: &DesiredNode,
    machine: &NodeInfo,
    running: &Running,
    phase: &ClusterPhase,
) -> Result<()> {
    let (name, old, new) = (&node.node_ref.name, &running.config, &node.config);
    if running.is_on_trial {
        plan.step(Action::Wait, name, ON_TRIAL.into(), Vec::new());
        return Ok(());
    }
    guards::refuse_newer_shape(old, new)?;
    check_hostname(node, running)?;
    if let Some(difference) = upgrades::due(node, machine, running) {
        let (name, detail) =
            (name.to_string(), format!("{difference}; that is for `talosimg upgrade`"));
        plan.pending.push(Step { action: Action::Upgrade, name, detail, diff: Vec::new() });
    }
    let Some(dry_run) = &running.dry_run else { return Ok(()) };
    let changes = diff::changes(old, new, &desired.encrypted);
    let mut problems = Problems::default();
    problems.keep(upgrades::keep_unknown_kernel_args(node, &changes));
    if changes.iter().any(|change| change.has(Effect::Immutable)) {
        problems.add(Error::input("its role cannot change").hint("reset the node first"));
    } else {
        problems.keep(guards::refuse_new_secrets(old, node));
    }
    if matches!(phase.verdict, BootstrapDecision::Exists | BootstrapDecision::Unknown) {
        problems.keep(guards::refuse_fixed(old, new));
    } else if !node.node_ref.is_control_plane() {
        // No control plane has etcd data, but a worker shows nothing of the cluster that it serves.
        problems.keep(guards::check_cluster_name(old, new));
    }
    if changes.iter().any(Change::may_affect_links) {
        problems.keep(links::check(new, &machine.hardware.links));
        first_config::add_link_notes(plan, node, machine);
    }
    let dry_run = dry_run.as_ref().map_err(|error| refusal(desired, node, error));
    let reboots = problems.keep(dry_run).is_some_and(|applied| applied.reboots);
    problems.finish()?;

    effect::notes(&changes, reboots).into_iter().for_each(|note| plan.note(name, note));
    let (action, detail) = match reboots {
        true => (Action::Reboot, "the change needs a reboot"),
        false => (Action::Update, "with no reboot"),
    };
    plan.step(action, name, detail.into(), changes);
    Ok(())
}

pub fn refusal(desired: &DesiredCluster, node: &DesiredNode, error: &ApiError) -> Error {
    let why = diff::redact(&error.to_string(), &node.config, &desired.encrypted);
    Error::input(format!("it refuses the config: {why}"))
}
