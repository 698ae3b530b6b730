//! `down`: destroying what `up` made. It works without the Factory, and with broken patches.

use std::time::Duration;

use futures_util::future::join_all;
use serde::Serialize;

use super::credentials::Credentials;
use super::fleet::Fleet;
use super::layout::{Known, Layout, Member, Seat};
use super::observe::{Observer, Sight};
use super::patches::Patches;
use super::plan::{Action, Plan};
use super::removal::{self, Fate, Reset, shared_etcd, wipe_of};
use super::{forget, state};
use crate::error::{self, Error, Problems, Result};
use crate::model::NodeName;
use crate::progress::Task;
use crate::project::{Project, Role};
use crate::talos::bootstrap::Etcd;
use crate::talos::patch::{self, Field};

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
    Layout::new(project)?;
    let lock = project.lock_file().read()?;
    let credentials = Credentials::open(project, lock.cluster.as_ref()).await?;
    let mut known = Known::new(credentials.secrets.cluster_id(), lock.cluster.as_ref());
    let fleet = Fleet::observe(project, &credentials, &mut known).await?;
    let layout = Layout::knowing(project, known)?;
    let machines = &layout.known.machines;
    let mut observer = Observer::new(project, &credentials.secrets, layout.front()?)?;
    if resets && patches_rename(project, &layout).await {
        observer.cluster_name = None;
    }
    let mut plan = Plan::default();
    if let Some((other, found)) =
        layout.known.sharing_secrets.first().filter(|_| machines.is_empty())
    {
        // A cluster that was bootstrapped, and has machines only under another name, was renamed.
        if observer.state.bootstrap()?.is_some() && layout.control_planes().all(Member::is_provided)
        {
            return Err(credentials.used_by(
                project,
                other,
                format!("{} on {}", found.name, found.place),
            ));
        }
        let message =
            format!("the machines of cluster {other} have its secrets, and are left alone");
        plan.note(&layout.spec.name, message);
    }
    let shared = error::all(fleet.0.iter().map(|(_, estate)| estate.check_dismantle()));
    error::both(fleet.check_destroy(machines).await, shared)?;

    let mut others: Vec<Seat> = layout
        .members
        .iter()
        .filter(|member| !member.is_provided())
        .map(|member| member.seat())
        .collect();
    if resets {
        others.extend(departed(&layout, &observer, &mut plan).await?);
    }
    if resets && !options.skips_unreachable {
        refuse_unreachable(&observer, &others).await?;
    }
    for seat in &others {
        match resets {
            true => plan.step(Action::Reset, &seat.name, wipe_of(seat).to_string(), Vec::new()),
            false => plan.note(&seat.name, "talosimg did not make it, so only --reset touches it"),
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
    for (target, estate) in &fleet.0 {
        for (kind, name) in estate.shared() {
            plan.step(Action::Destroy, &name, format!("{kind} ({target})"), Vec::new());
        }
    }
    let made = machines.iter().map(|(_, found)| {
        removal::seat(found.name.clone(), found.role, found.dialled_at().map(Into::into))
    });
    let doomed: Vec<Seat> = (others.iter().filter(|_| resets).cloned().chain(made))
        .filter(Seat::is_control_plane)
        .collect();
    let staying = shared_etcd::other_members(&layout, &observer, &doomed).await?;
    if !staying.is_empty() {
        let message = format!(
            "its control planes first leave the etcd that they share with {}",
            staying.join(", ")
        );
        plan.note(&layout.spec.name, message);
    }
    approve(layout.spec.name.as_ref(), &plan).await?;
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
    if problems.keep(fleet.destroy(machines).await).is_some() {
        let provided =
            layout.members.iter().filter(|member| member.is_provided()).map(|member| &member.name);
        problems.keep(error::all(
            provided
                .chain(machines.iter().map(|(_, found)| &found.name))
                .map(|name| observer.state.forget(name)),
        ));
        // A control plane that is left still has the cluster.
        if others.iter().all(|seat| wiped.contains(&seat.name) || !seat.is_control_plane()) {
            problems.keep(observer.state.clear_bootstrap());
        }
        problems.keep(forget::client_configs(project, &layout));
        for (target, estate) in &fleet.0 {
            problems.keep(forget::endpoint(project, target));
            if let Some(left) = problems.keep(estate.dismantle().await) {
                leftovers.extend(left);
                problems.keep(forget::target(project, &layout, target));
            }
        }
    }
    Ok((Teardown { plan, leftovers }, problems.finish().map_err(Error::after_changes)))
}

/// Whether the nodes' configs may name the cluster otherwise than the project does. A patch that
/// cannot be read does not stop `down`.
async fn patches_rename(project: &Project, layout: &Layout<'_>) -> bool {
    let (mut reader, name) = (Patches::default(), Field::main(&["cluster", "clusterName"]));
    for member in &layout.members {
        for depth in [0, 2, 4] {
            let patches = reader.at(project, &member.path()[..depth]).await;
            if patches.is_ok_and(|patches| patch::locate(&patches, &name).is_some()) {
                return true;
            }
        }
    }
    false
}

/// Those that have left the project hold the cluster's keys too. Only Kubernetes knows them all.
async fn departed(layout: &Layout<'_>, observer: &Observer, plan: &mut Plan) -> Result<Vec<Seat>> {
    let control_planes: Vec<Seat> = layout.control_planes().map(|member| member.seat()).collect();
    let sights = join_all(control_planes.iter().map(|seat| observer.look_at_home(seat))).await;
    let exists = sights.iter().any(|sight| sight.etcd() == Etcd::HasData)
        || observer.state.bootstrap()?.is_some();
    match observer.kubernetes.nodes().await {
        Ok(registered) => {
            let removals = removal::departed(layout, &registered, observer).await?.into_iter();
            Ok(removals
                .filter(|removal| removal.machine.is_none())
                .map(|removal| removal.seat)
                .collect())
        }
        Err(error) => {
            if exists {
                let message = format!(
                    "Kubernetes does not list its Nodes ({error}), so a node that has left the \
                     project is reset only if .talosimg/ knows it; any other keeps the cluster's keys"
                );
                plan.note(&layout.spec.name, message);
            }
            removal::recorded_as_departed(layout, &observer.state)
        }
    }
}

/// Returns the nodes that took the reset. Workers go first, because a worker whose reset fails
/// starts its API again only if a control plane is there to give it a certificate.
async fn reset_all(
    observer: &Observer,
    seats: &[Seat],
    timeout: Duration,
) -> Result<Vec<NodeName>> {
    let mut wiped = Vec::new();
    for role in [Role::Worker, Role::ControlPlane] {
        let resets = seats.iter().filter(|seat| seat.role == role).map(async |seat| {
            let task = Task::new(&seat.name);
            let outcome = removal::reset(observer, seat, Fate::Released, timeout, &task).await?;
            outcome.report(seat)?;
            if outcome == Reset::Unreached {
                return Ok(None);
            }
            observer.state.forget_reach(&seat.name).map(|()| Some(seat.name.clone()))
        });
        wiped.extend(error::all(join_all(resets).await)?.into_iter().flatten());
    }
    Ok(wiped)
}

/// A node that was never configured, or is wiped already, may be silent.
async fn refuse_unreachable(observer: &Observer, seats: &[Seat]) -> Result<()> {
    let checks = seats.iter().map(async |seat| {
        let sight = observer.look_at_home(seat).await;
        if let Some(other) = sight.running().and_then(|running| observer.other_cluster(running)) {
            return Err(Error::input(format!(
                "{seat} is a node of cluster {other}; nothing was changed"
            ))
            .hint("take it out of this project, or correct the cluster's name"));
        }
        let Some(installed) = observer.state.installed(&seat.name, seat.mac)? else {
            return Ok(());
        };
        match removal::identify(observer, seat, sight) {
            Sight::Configured(..) | Sight::Busy(_) => Ok(()),
            Sight::Maintenance(there) if there.hardware.fingerprint() == installed.machine => {
                Ok(())
            }
            _ => Err(Error::failed(format!(
                "{seat} does not answer, and is not reset; nothing was changed"
            ))
            .hint("switch it on, or add --skip-unreachable to go on without it")),
        }
    });
    error::all(join_all(checks).await).map(drop)
}
