//! Decides whether etcd may be restored from a snapshot, and lists the steps.

use super::steps::{Action, Note, Plan, Step};
use crate::cluster::desired::{DesiredCluster, DesiredNode};
use crate::cluster::observed::{NodeState, Observed, ObservedNodes, Running};
use crate::cluster::snapshot::SnapshotFile;
use crate::cluster::state::{RestoreStage, Restoring};
use crate::error::{Error, Problems, Result};
use crate::project::Role;
use crate::provider::ResourceAction;
use crate::talos::api::Wipe;
use crate::talos::bootstrap::Etcd;
use crate::talos::releases;

fn command(restoring: Option<&Restoring>) -> String {
    let file = restoring.map_or("SNAPSHOT".into(), |own| own.file.display().to_string());
    format!("`talosimg etcd restore {file}`")
}

/// In the middle of a restore, the control planes look just like those of a new cluster.
pub fn refuse_unfinished(observed: &ObservedNodes) -> Result<()> {
    let restoring = observed.restoring.as_ref().filter(|own| own.stage != RestoreStage::Restored);
    let is_under_way =
        restoring.is_some() || observed.running().any(|own| own.config.has_restore_label());
    if !is_under_way || observed.running().any(Running::has_healthy_etcd) {
        return Ok(());
    }
    Err(Error::input("a restore of etcd has begun and has not finished").hint(format!(
        "finish it with {}; to give the data up instead, run `talosimg down --reset`",
        command(restoring)
    )))
}

pub fn unfinished_note(desired: &DesiredCluster, observed: &ObservedNodes) -> Option<Note> {
    let restoring = observed.restoring.as_ref();
    let has_label = observed.running().any(|own| own.config.has_restore_label());
    restoring.map_or(has_label, |own| own.stage != RestoreStage::Wiping).then_some(())?;
    let message = format!(
        "etcd is restored, and some kubelets may not know yet; finish with {}",
        command(restoring)
    );
    Some(Note { subject: desired.subject(), message })
}

pub fn quorum_refusal() -> Error {
    Error::input("etcd has a quorum, and a restore would discard all that has happened since the snapshot")
        .hint("replace a broken control plane with `talosimg up --replace NODE`; see `talosimg etcd status`")
}

/// The control plane that gets the snapshot. The choice does not depend on the project's order.
pub fn recovers_on(desired: &DesiredCluster) -> Result<&DesiredNode> {
    desired
        .control_planes()
        .min_by_key(|node| node.name())
        .ok_or_else(|| Error::input("the cluster has no control plane"))
}

/// Refuses a snapshot that is known to be of another cluster, or for other versions.
pub fn check_snapshot(desired: &DesiredCluster, snapshot: &SnapshotFile) -> Result<()> {
    let (path, ours) = (snapshot.path.display(), desired.secrets.cluster_id());
    let hint =
        "restore it in the project that has its secrets, because no others can read its Secrets";
    match &snapshot.name {
        Some(name) if name.cluster_id != ours => Err(Error::input(format!(
            "{path} is of the cluster with the id {}, and this one has {ours}",
            name.cluster_id
        ))
        .hint(hint)),
        Some(name) if name.kubernetes.minor() != desired.kubernetes().minor() => {
            Err(Error::input(format!(
                "{path} is of Kubernetes {}, and the project has {}",
                name.kubernetes,
                desired.kubernetes()
            ))
            .hint(format!("set `kubernetes: {}`, and upgrade after the restore", name.kubernetes)))
        }
        None if snapshot.has_other_authority => {
            Err(Error::input(format!("{path} is of another cluster: it has another Kubernetes CA"))
                .hint(hint))
        }
        _ => Ok(()),
    }
}

/// An old member that comes back would bring the old data with it, so each one must be wiped or
/// destroyed. A resumed restore waits for a silent one, which it may have rebooted itself.
fn check_control_planes(
    desired: &DesiredCluster,
    observed: &Observed,
    snapshot: &SnapshotFile,
) -> Result<()> {
    let (mut problems, nodes) = (Problems::default(), &observed.nodes);
    let is_resumed =
        nodes.restoring.as_ref().is_some_and(|own| own.stage != RestoreStage::Restored);
    for (node, state) in nodes.control_planes(desired) {
        let name = node.name();
        let is_new = nodes.absent.contains(name) || nodes.unbooted.contains(name);
        match (state, observed.targets.change_of(name)) {
            (_, Some(change)) if change.action == ResourceAction::Blocked => problems.add(
                Error::input(format!("{name}: {}", change.detail)).hint("bring its host back, or give it up with --dead-host"),
            ),
            (NodeState::Unreachable(_) | NodeState::Busy(_), _) if !is_new && !is_resumed => problems.add(
                Error::input(format!("{node} does not answer, and could come back with the old data of etcd"))
                    .hint(format!("start it, or boot it into maintenance mode; or add `--replace {name}` to give its machine up")),
            ),
            _ => {}
        }
        let talos = state
            .running()
            .and(state.info())
            .and_then(|info| info.talos())
            .unwrap_or_else(|| node.image.release.version.clone());
        if let Some(own) = snapshot
            .name
            .as_ref()
            .filter(|own| releases::etcd_of(talos.minor()) < releases::etcd_of(own.talos.minor()))
            && !node.config.pins_etcd_image()
        {
            problems.add(
                Error::input(format!(
                    "{name}: the etcd of Talos {talos} cannot read a snapshot from Talos {}",
                    own.talos
                ))
                .hint(format!(
                    "set `talos: {}`, and add `--replace {name}` with that node switched off",
                    own.talos
                )),
            );
        }
    }
    for (_, machine) in
        desired.orphan_machines.iter().filter(|(_, machine)| machine.role == Role::ControlPlane)
    {
        problems.add(
            Error::input(format!(
                "{} has left the project, and could come back with the old data of etcd",
                machine.name
            ))
            .hint("list it again until the restore is done, or delete its machine"),
        );
    }
    problems.finish()
}

/// Adds the restore's own steps to `plan`, which is that of `up` for the same cluster.
pub fn restore(
    mut plan: Plan,
    desired: &DesiredCluster,
    observed: &Observed,
    snapshot: &SnapshotFile,
    (saves, reboots): (bool, bool),
) -> Result<Plan> {
    let mut steps = Vec::new();
    if desired.is_for_restore {
        check_control_planes(desired, observed, snapshot)?;
        // A node that does not answer now may turn out to have data.
        let is_new =
            |name| observed.nodes.absent.contains(name) || observed.nodes.unbooted.contains(name);
        let with_data =
            observed.nodes.control_planes(desired).filter(|(node, state)| match state {
                NodeState::Unreachable(_) | NodeState::Busy(_) => !is_new(node.name()),
                _ => state.running().is_some_and(|own| own.etcd != Etcd::Empty),
            });
        for (node, _) in with_data {
            if saves {
                plan.steps.insert(
                    0,
                    Step::new(
                        Action::Snapshot,
                        node.name(),
                        "saves the data of etcd that it has now",
                    ),
                );
            }
            steps.push(Step::new(Action::Reset, node.name(), Wipe::Var.to_string()));
        }
        let detail = format!(
            "starts etcd from {}, and the other control planes join it",
            snapshot.path.display()
        );
        steps.push(Step::new(Action::Restore, recovers_on(desired)?.name(), detail));
        if snapshot.name.is_none() {
            plan.note(desired.subject(), "the snapshot's name does not tell its versions; it must be of the cluster's minor version of Kubernetes");
        }
    } else {
        plan.note(desired.subject(), "etcd has a quorum again and keeps its data; this run only finishes the earlier restore");
    }
    steps.push(Step::new(
        Action::Restart,
        desired.subject(),
        "every kubelet, which would otherwise miss changes",
    ));
    for node in desired.nodes.iter().filter(|node| {
        reboots && !node.is_control_plane() && !observed.nodes.absent.contains(node.name())
    }) {
        steps.push(Step::new(
            Action::Reboot,
            node.name(),
            "after a drain, so that its pods miss no changes either",
        ));
    }
    // The add-ons cannot be seen before etcd is back, so most of these would turn out to be there.
    plan.steps.retain(|step| step.action != Action::Install || !desired.is_for_restore);
    plan.notes.retain(|note| Some(note) != unfinished_note(desired, &observed.nodes).as_ref());
    plan.steps.extend(steps);
    Ok(plan)
}
