//! Plans a config change for a node that is already configured.

use super::{Action, ClusterPhase, Plan, Step, contract, first_config, guards, upgrades};
use crate::cluster::desired::{DesiredCluster, DesiredNode};
use crate::cluster::observed::{NodeInfo, ON_TRIAL, Running};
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
    info: &NodeInfo,
    running: &Running,
    phase: &ClusterPhase,
) -> Result<()> {
    let (name, old, new) = (node.name(), &running.config, &node.config);
    if running.is_on_trial {
        plan.step(Action::Wait, name, ON_TRIAL);
        return Ok(());
    }
    contract::check_shape(desired, old, new)?;
    guards::check_hostname(node, running)?;
    if let Some(difference) = upgrades::due(node, info, running) {
        let detail = format!("{difference}; that is for `talosimg upgrade`");
        plan.pending.push(Step::new(Action::Upgrade, name, detail));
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
    if matches!(phase.bootstrap, BootstrapDecision::Exists | BootstrapDecision::Unknown) {
        problems.keep(guards::refuse_fixed_settings(old, new));
    } else if !node.is_control_plane() {
        // No control plane of ours has etcd data. This worker may still belong to a running
        // cluster, and only the name in its config shows that.
        problems.keep(guards::check_cluster_name(old, new));
    }
    if phase.is_live {
        problems.keep(guards::refuse_other_kubernetes(running, new));
    }
    if changes.iter().any(Change::may_affect_links) {
        problems.keep(links::check(new, &info.hardware.links));
        first_config::add_link_notes(plan, node, info);
    }
    let dry_run = dry_run.as_ref().map_err(|error| refusal(desired, node, error));
    let reboots = problems.keep(dry_run).is_some_and(|applied| applied.reboots);
    problems.finish()?;

    effect::notes(&changes, reboots).into_iter().for_each(|note| plan.note(name, note));
    let (action, detail) = match reboots {
        true => (Action::Reboot, "the change needs a reboot"),
        false if contract::is_move(old, new) => {
            (Action::Update, "to contract v1.14, with no reboot")
        }
        false => (Action::Update, "with no reboot"),
    };
    plan.steps.push(Step { diff: changes, ..Step::new(action, name, detail) });
    Ok(())
}

pub fn refusal(desired: &DesiredCluster, node: &DesiredNode, error: &ApiError) -> Error {
    let why = diff::redact(&error.to_string(), &node.config, &desired.encrypted);
    Error::input(format!("it refuses the config: {why}"))
}
