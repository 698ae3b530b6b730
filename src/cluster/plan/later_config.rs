//! A node of ours: what would a changed config do to it?

use super::{Action, ClusterPhase, Plan, Step, check_hostname, first_config, guards, upgrades};
use crate::cluster::desired::{DesiredCluster, DesiredNode};
use crate::cluster::observe::{NodeInfo, ON_TRIAL, Running};
use crate::error::{Error, Problems, Result};
use crate::talos::api::ApiError;
use crate::talos::bootstrap::BootstrapDecision;
use crate::talos::diff::{self, Change};
use crate::talos::fit::links;

/// Edits that the node accepts, and that by themselves do nothing.
const INERT: [(&str, &str); 6] = [
    ("cluster.etcd.", "etcd takes its new settings at the node's next reboot"),
    ("machine.install.", "`install` takes effect at the next upgrade"),
    (
        "machine.kubelet.extraConfig.registerWithTaints",
        "a worker's taints apply only when it registers; change them now with `kubectl taint`",
    ),
    ("cluster.network.cni", "Talos does not remove a network plug-in that it has installed"),
    ("cluster.proxy.", "Talos does not update or remove kube-proxy once it has installed it"),
    ("cluster.coreDNS.", "Talos does not update or remove CoreDNS once it has installed it"),
];

/// What is read only at boot. From 1.14 Talos accepts a change to it without a reboot.
const READ_AT_BOOT: [&str; 3] = ["machine.disks", "machine.env", "machine.files"];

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
    let touches = |prefix: &str| changes.iter().any(|change| change.path.starts_with(prefix));
    let mut problems = Problems::default();
    problems.keep(upgrades::keep_unknown_kernel_args(node, &changes));
    if touches("machine.type") {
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
    let is_document = |change: &Change| change.path.starts_with(char::is_uppercase);
    if touches("machine.network.interfaces") || changes.iter().any(is_document) {
        problems.keep(links::check(new, &machine.hardware.links));
        first_config::add_link_notes(plan, node, machine);
    }
    let dry_run = dry_run.as_ref().map_err(|error| refusal(desired, node, error));
    let reboots = problems.keep(dry_run).is_some_and(|applied| applied.reboots);
    problems.finish()?;

    for (_, message) in INERT.iter().filter(|(prefix, _)| touches(prefix)) {
        plan.note(name, *message);
    }
    for key in READ_AT_BOOT.into_iter().filter(|key| !reboots && touches(key)) {
        plan.note(name, format!("`{key}` takes effect at the node's next reboot"));
    }
    if changes
        .iter()
        .any(|change| change.path.starts_with("cluster.inlineManifests") && change.from.is_some())
    {
        plan.note(
            name,
            "Talos only creates what is in inline manifests; update or delete it with kubectl",
        );
    }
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
