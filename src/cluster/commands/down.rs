//! `down`: destroying what `up` made. It works without the Factory, and with broken patches.

use std::time::Duration;

use serde::Serialize;

use super::forget;
use crate::cluster::apply::removal::{self, AfterReset, Reset, shared_etcd, wipe_of};
use crate::cluster::desired::nodes::{Allocations, NodeEntry, NodeList, NodeRef};
use crate::cluster::load::patches::Patches;
use crate::cluster::load::secrets_file::SecretsFile;
use crate::cluster::observe::targets::Targets;
use crate::cluster::observe::{NodeState, Observer};
use crate::cluster::plan::{Action, Plan};
use crate::cluster::state;
use crate::concurrent;
use crate::error::{self, Error, Problems, Result};
use crate::model::NodeName;
use crate::progress::Task;
use crate::project::{Project, Role};
use crate::talos::bootstrap::Etcd;
use crate::talos::patch;

pub struct DownOptions {
    /// Whether to wipe the nodes that `up` did not make.
    pub resets: bool,
    pub skips_unreachable: bool,
    /// For each wait of a reset.
    pub timeout: Duration,
}

#[derive(Serialize)]
pub struct Teardown {
    #[serde(flatten)]
    pub plan: Plan,
    /// What controllers in the cluster may have made, and is left.
    pub leftovers: Vec<String>,
}

/// `approve` is told the cluster's name. The inner result is that of the work itself.
pub async fn down(
    project: &Project,
    options: &DownOptions,
    approve: impl AsyncFnOnce(&str, &Plan) -> Result<()>,
) -> Result<(Teardown, Result<()>)> {
    let _sole_run = state::exclude_other_runs(project)?;
    let resets = options.resets;
    NodeList::new(project)?;
    let lock = project.lock_file().read()?;
    let secrets_file = SecretsFile::open(project, lock.cluster.as_ref()).await?;
    let mut known = Allocations::new(secrets_file.secrets.cluster_id(), lock.cluster.as_ref());
    let targets = Targets::observe(project, &secrets_file, &mut known).await?;
    let node_list = NodeList::knowing(project, known)?;
    let machines = &node_list.known.machines;
    let mut observer = Observer::new(project, &secrets_file.secrets, node_list.front()?)?;
    if resets && patches_rename(project, &node_list).await {
        observer.cluster_name = None;
    }
    let mut plan = Plan::default();
    if let Some((other, found)) =
        node_list.known.sharing_secrets.first().filter(|_| machines.is_empty())
    {
        // A cluster that was bootstrapped, and has machines only under another name, was renamed.
        if observer.state.bootstrap()?.is_some()
            && node_list.control_planes().all(NodeEntry::has_managed_machine)
        {
            return Err(secrets_file.used_by(
                project,
                other,
                format!("{} on {}", found.name, found.place),
            ));
        }
        let message =
            format!("the machines of cluster {other} have its secrets, and are left alone");
        plan.note(&node_list.spec.name, message);
    }
    let shared =
        error::all(targets.0.iter().map(|(_, inventory)| inventory.check_destroy_shared()));
    error::both(targets.check_destroy(machines).await, shared)?;

    let mut others: Vec<NodeRef> = node_list
        .entries
        .iter()
        .filter(|entry| !entry.has_managed_machine())
        .map(|entry| entry.node_ref())
        .collect();
    if resets {
        others.extend(orphans(&node_list, &observer, &mut plan).await?);
    }
    if resets && !options.skips_unreachable {
        refuse_unreachable(&observer, &others).await?;
    }
    for node_ref in &others {
        match resets {
            true => {
                plan.step(Action::Reset, &node_ref.name, wipe_of(node_ref).to_string(), Vec::new())
            }
            false => {
                plan.note(&node_ref.name, "talosimg did not make it, so only --reset touches it")
            }
        }
    }
    for (target, found) in machines {
        plan.step(
            Action::Destroy,
            &found.name,
            format!("{} on {} ({target}), with its disks", found.id, found.place),
            Vec::new(),
        );
    }
    for (target, inventory) in &targets.0 {
        for (kind, name) in inventory.shared() {
            plan.step(Action::Destroy, &name, format!("{kind} ({target})"), Vec::new());
        }
    }
    let made = machines.iter().map(|(_, found)| {
        removal::node_ref(found.name.clone(), found.role, found.dialled_at().map(Into::into))
    });
    let doomed: Vec<NodeRef> = (others.iter().filter(|_| resets).cloned().chain(made))
        .filter(NodeRef::is_control_plane)
        .collect();
    let staying = shared_etcd::other_members(&node_list, &observer, &doomed).await?;
    if !staying.is_empty() {
        let message = format!(
            "its control planes first leave the etcd that they share with {}",
            staying.join(", ")
        );
        plan.note(&node_list.spec.name, message);
    }
    approve(node_list.spec.name.as_ref(), &plan).await?;
    if !staying.is_empty() {
        shared_etcd::leave(&observer, &doomed).await?;
    }

    let mut problems = Problems::default();
    let outcomes = match resets {
        true => reset_all(&observer, &others, options.timeout).await,
        false => Ok(Vec::new()),
    };
    let wiped = match outcomes {
        Ok(wiped) => wiped,
        Err(error) => {
            return Ok((Teardown { plan, leftovers: Vec::new() }, Err(error.after_changes())));
        }
    };
    let mut leftovers = Vec::new();
    if problems.keep(targets.destroy(machines).await).is_some() {
        let provided = node_list
            .entries
            .iter()
            .filter(|entry| entry.has_managed_machine())
            .map(|entry| &entry.name);
        problems.keep(error::all(
            provided
                .chain(machines.iter().map(|(_, found)| &found.name))
                .map(|name| observer.state.forget(name)),
        ));
        // A control plane that is left still has the cluster.
        if others
            .iter()
            .all(|node_ref| wiped.contains(&node_ref.name) || !node_ref.is_control_plane())
        {
            problems.keep(observer.state.clear_bootstrap());
        }
        problems.keep(forget::client_configs(project, &node_list));
        for (target, inventory) in &targets.0 {
            problems.keep(forget::endpoint(project, target));
            if let Some(left) = problems.keep(inventory.destroy_shared().await) {
                leftovers.extend(left);
                problems.keep(forget::target(project, &node_list, target));
            }
        }
    }
    Ok((Teardown { plan, leftovers }, problems.finish().map_err(Error::after_changes)))
}

/// Whether the nodes' configs may name the cluster otherwise than the project does. A patch that
/// cannot be read does not stop `down`.
async fn patches_rename(project: &Project, node_list: &NodeList<'_>) -> bool {
    let mut reader = Patches::default();
    for entry in &node_list.entries {
        for depth in [0, 2, 4] {
            let patches = reader.at(project, &entry.path()[..depth]).await;
            if patches.is_ok_and(|patches| patch::sets_cluster_name(&patches)) {
                return true;
            }
        }
    }
    false
}

/// Those that have left the project hold the cluster's keys too. Only Kubernetes knows them all.
async fn orphans(
    node_list: &NodeList<'_>,
    observer: &Observer,
    plan: &mut Plan,
) -> Result<Vec<NodeRef>> {
    let control_planes: Vec<NodeRef> =
        node_list.control_planes().map(|entry| entry.node_ref()).collect();
    let node_states = concurrent::join(
        control_planes.iter().map(|node_ref| observer.observe_at_address(node_ref)),
    )
    .await;
    let exists = node_states.iter().any(|node_state| node_state.etcd() == Etcd::HasData)
        || observer.state.bootstrap()?.is_some();
    match observer.kubernetes.nodes().await {
        Ok(registered) => {
            let removals = removal::orphans(node_list, &registered, observer).await?.into_iter();
            Ok(removals
                .filter(|removal| removal.machine.is_none())
                .map(|removal| removal.node_ref)
                .collect())
        }
        Err(error) => {
            if exists {
                let message = format!(
                    "Kubernetes does not list its Nodes ({error}), so a node that has left the \
                     project is reset only if .talosimg/ knows it; any other keeps the cluster's keys"
                );
                plan.note(&node_list.spec.name, message);
            }
            removal::recorded_orphans(node_list, &observer.state)
        }
    }
}

/// Returns the nodes that took the reset. Workers go first, because a worker whose reset fails
/// starts its API again only if a control plane is there to give it a certificate.
async fn reset_all(
    observer: &Observer,
    node_refs: &[NodeRef],
    timeout: Duration,
) -> Result<Vec<NodeName>> {
    let mut wiped = Vec::new();
    for role in [Role::Worker, Role::ControlPlane] {
        let resets =
            node_refs.iter().filter(|node_ref| node_ref.role == role).map(async |node_ref| {
                let task = Task::new(&node_ref.name);
                let outcome =
                    removal::reset(observer, node_ref, AfterReset::Released, timeout, &task)
                        .await?;
                outcome.report(node_ref)?;
                if outcome == Reset::Unreached {
                    return Ok(None);
                }
                observer.state.forget_reach(&node_ref.name).map(|()| Some(node_ref.name.clone()))
            });
        wiped.extend(concurrent::all(resets).await?.into_iter().flatten());
    }
    Ok(wiped)
}

/// A node that was never configured, or is wiped already, may be silent.
async fn refuse_unreachable(observer: &Observer, node_refs: &[NodeRef]) -> Result<()> {
    let checks = node_refs.iter().map(async |node_ref| {
        let node_state = observer.observe_at_address(node_ref).await;
        if let Some(other) =
            node_state.running().and_then(|running| observer.other_cluster(running))
        {
            return Err(Error::input(format!(
                "{node_ref} is a node of cluster {other}; nothing was changed"
            ))
            .hint("take it out of this project, or correct the cluster's name"));
        }
        let Some(installed) = observer.state.installed(&node_ref.name, node_ref.mac)? else {
            return Ok(());
        };
        match removal::identify(observer, node_ref, node_state) {
            NodeState::Configured(..) | NodeState::Busy(_) => Ok(()),
            NodeState::Maintenance(there) if there.hardware.fingerprint() == installed.machine => {
                Ok(())
            }
            _ => Err(Error::failed(format!(
                "{node_ref} does not answer, and is not reset; nothing was changed"
            ))
            .hint("switch it on, or add --skip-unreachable to go on without it")),
        }
    });
    concurrent::all(checks).await.map(drop)
}
