//! `down`: destroying what `up` made. It needs no Factory and no patch.

use futures_util::future::join_all;
use serde::Serialize;

use super::credentials::Credentials;
use super::fleet::Fleet;
use super::layout::{Known, Layout, Seat};
use super::observe::Observer;
use super::plan::{Action, Plan};
use super::removal::{self, wipe_of};
use super::{forget, state};
use crate::error::{self, Error, Problems, Result};
use crate::progress::Task;
use crate::project::Project;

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
    resets: bool,
    approve: impl AsyncFnOnce(&str, &Plan) -> Result<()>,
) -> Result<(Teardown, Result<()>)> {
    let _sole_run = state::exclude_other_runs(project)?;
    let lock = project.lock_file().read()?;
    let credentials =
        Credentials::open(project, Layout::new(project)?.spec, lock.cluster.as_ref()).await?;
    let mut known = Known::new(credentials.secrets.cluster_id(), lock.cluster.as_ref());
    let fleet = Fleet::observe(project, &credentials, &mut known).await?;
    let layout = Layout::knowing(project, known)?;
    let (machines, observer) =
        (&layout.known.machines, Observer::new(project, &credentials.secrets, layout.front()?)?);
    let shared = error::all(fleet.0.iter().map(|(_, estate)| estate.check_dismantle()));
    error::both(fleet.check_destroy(machines).await, shared)?;

    let mut others: Vec<Seat> = layout
        .members
        .iter()
        .filter(|member| !member.is_provided())
        .map(|member| member.seat())
        .collect();
    if resets {
        others.extend(departed(&layout, &observer).await?);
    }
    let mut plan = Plan::default();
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
    approve(layout.spec.name.as_ref(), &plan).await?;

    let mut problems = Problems::default();
    let resets = join_all(others.iter().map(async |seat| match resets {
        true => reset(&observer, seat).await.map(|()| true),
        false => Ok(false),
    }));
    let are_reset: Vec<bool> =
        resets.await.into_iter().map(|reset| problems.keep(reset) == Some(true)).collect();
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
        if others.iter().zip(are_reset).all(|(seat, is_reset)| is_reset || !seat.is_control_plane())
        {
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

/// Those that have left the project hold the cluster's keys too. Only Kubernetes knows them.
async fn departed(layout: &Layout<'_>, observer: &Observer) -> Result<Vec<Seat>> {
    let control_planes: Vec<Seat> = layout.control_planes().map(|member| member.seat()).collect();
    join_all(control_planes.iter().map(|seat| observer.look_at_home(seat))).await;
    let registered = observer.kubernetes.nodes().await.unwrap_or_default();
    let removals = removal::departed(layout, &registered, observer).await?.into_iter();
    Ok(removals.filter(|removal| removal.machine.is_none()).map(|removal| removal.seat).collect())
}

async fn reset(observer: &Observer, seat: &Seat) -> Result<()> {
    if removal::reset(observer, seat, &Task::new(&seat.name)).await? {
        return observer.state.forget_reach(&seat.name);
    }
    // It may never have been configured, or be wiped already.
    if observer.state.installed(&seat.name, seat.mac)?.is_none() {
        removal::warn_of_keys(seat);
        return Ok(());
    }
    Err(Error::failed(format!("{seat} does not answer, and is not reset"))
        .hint("switch it on, and run it again"))
}
