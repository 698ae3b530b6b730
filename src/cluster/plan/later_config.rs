//! A node of ours: what would a changed config do to it?

use super::{Action, Plan, Standing, Step, check_hostname, first_config, upgrades};
use crate::cluster::blueprint::{Blueprint, Wanted};
use crate::cluster::observe::{Machine, ON_TRIAL, Running};
use crate::error::{Error, Problems, Result};
use crate::talos::bootstrap::Verdict;
use crate::talos::config::{MachineConfig, subnets};
use crate::talos::diff::{self, Change};
use crate::talos::fit::links;

/// What a cluster is founded with, and breaks without.
const FIXED: [(&str, &str); 5] = [
    ("cluster.controlPlane.endpoint", "endpoint"),
    ("cluster.clusterName", "name"),
    ("cluster.network.dnsDomain", "domain"),
    ("cluster.network.podSubnets", "pod subnets"),
    ("cluster.network.serviceSubnets", "service subnets"),
];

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
    blueprint: &Blueprint,
    node: &Wanted,
    machine: &Machine,
    running: &Running,
    standing: &Standing,
) -> Result<()> {
    let (name, old, new) = (&node.seat.name, &running.config, &node.config);
    if running.is_on_trial {
        plan.step(Action::Wait, name, ON_TRIAL.into(), Vec::new());
        return Ok(());
    }
    check_hostname(node, running)?;
    if let Some(difference) = upgrades::due(node, machine, running) {
        let (name, detail) =
            (name.to_string(), format!("{difference}; that is for `talosimg upgrade`"));
        plan.pending.push(Step { action: Action::Upgrade, name, detail, diff: Vec::new() });
    }
    let Some(trial) = &running.trial else { return Ok(()) };
    let changes = diff::changes(old, new, &blueprint.encrypted);
    let touches = |prefix: &str| changes.iter().any(|change| change.path.starts_with(prefix));
    let mut problems = Problems::default();
    problems.keep(upgrades::keep_unknown_kernel_args(node, &changes));
    if touches("machine.type") {
        problems.add(Error::input("its role cannot change").hint("reset the node first"));
    }
    if matches!(standing.verdict, Verdict::Exists | Verdict::Unknown) {
        refuse_fixed(old, &changes, &mut problems);
        problems.keep(refuse_new_kubernetes(old, new));
    }
    let is_document = |change: &Change| change.path.starts_with(char::is_uppercase);
    if touches("machine.network.interfaces") || changes.iter().any(is_document) {
        problems.keep(links::check(new, &machine.hardware.links));
        first_config::add_link_notes(plan, node, machine);
    }
    let trial = trial.as_ref().map_err(|fault| {
        Error::input(format!(
            "it refuses the config: {}",
            diff::redact(&fault.to_string(), new, &blueprint.encrypted)
        ))
    });
    let reboots = problems.keep(trial).is_some_and(|applied| applied.reboots);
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

fn refuse_fixed(old: &MachineConfig, changes: &[Change], problems: &mut Problems) {
    for (path, what) in FIXED {
        if path.ends_with("Subnets") && subnets::cannot_work(old) {
            continue;
        }
        // A worker's config from an older contract does not have them all.
        if let Some(Change { from: Some(from), to: Some(to), .. }) =
            changes.iter().find(|change| change.path == path)
        {
            problems.add(
                Error::input(format!(
                    "a running cluster's {what} cannot change from {from} to {to}"
                ))
                .hint("put it back, or make a new cluster"),
            );
        }
    }
}

/// All components at once would skip Kubernetes's own order of upgrading.
fn refuse_new_kubernetes(old: &MachineConfig, new: &MachineConfig) -> Result<()> {
    for path in [["machine", "kubelet", "image"], ["cluster", "apiServer", "image"]] {
        if let Some((from, to)) =
            old.image_tag(&path).zip(new.image_tag(&path)).filter(|(from, to)| from != to)
        {
            return Err(Error::input(format!(
                "it runs Kubernetes {from}, and the project has {to}"
            ))
            .hint(format!(
                "run `talosctl upgrade-k8s --to {to}` first, or set `kubernetes: {from}`"
            )));
        }
    }
    Ok(())
}
