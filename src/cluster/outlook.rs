//! One round of observing and planning, across the clouds, the nodes and the add-ons.

use std::sync::Arc;
use std::time::Duration;

use super::addons::{self, Release};
use super::blueprint::{Blueprint, Draft, Wanted};
use super::fleet::{self, Circumstances, Fleet};
use super::layout::{Layout, Member, Seat};
use super::observe::{Observer, Survey};
use super::plan::{self, Plan, Standing};
use super::removal::{self, Removal, Remover};
use crate::error::{self, Error, Result};
use crate::image::Supply;
use crate::model::NodeName;
use crate::provider::{Deed, Job};
use crate::talos::api::Fault;
use crate::{progress, suggest};

/// What the user allows beyond making and changing.
#[derive(Default)]
pub struct Intent {
    pub recreate: bool,
    pub prune: bool,
    pub replace: Option<NodeName>,
}

pub struct Outlook {
    pub fleet: Fleet,
    pub blueprint: Blueprint,
    pub observer: Observer,
    pub survey: Survey,
    pub circumstances: Circumstances,
    pub jobs: Vec<Job>,
    pub releases: Vec<Release>,
    pub departed: Vec<Removal>,
    /// To go before anything is made: a node that is replaced, and dead members that keep others
    /// out of etcd.
    pub in_the_way: Vec<Removal>,
    /// To go once all that stay are healthy.
    pub pruned: Vec<Removal>,
    pub plan: Plan,
    pub standing: Standing,
}

impl Outlook {
    /// It changes nothing.
    pub async fn take(draft: &Draft<'_>, supply: &Arc<Supply>, intent: &Intent) -> Result<Self> {
        progress::while_doing("looking at the cluster", Self::look(draft, supply, intent)).await
    }

    async fn look(draft: &Draft<'_>, supply: &Arc<Supply>, intent: &Intent) -> Result<Self> {
        let (project, mut known) = (draft.project, draft.known(supply));
        let fleet = Fleet::observe(project, &draft.credentials, &mut known).await?;
        let (blueprint, layout) = draft.complete(known, supply)?;
        // The lock of a renamed cluster has its id too, so only the targets can tell.
        if let Some((other, found)) = layout.known.sharing_secrets.first()
            && layout.known.machines.is_empty()
            && layout.known.is_whole
            && (supply.pins.cluster().is_none() || layout.control_planes().all(Member::is_provided))
        {
            let place = format!("{} on {}", found.name, found.place);
            return Err(draft.credentials.used_by(project, other, place));
        }
        if layout.has_public_endpoint() && layout.public_endpoint().is_none() {
            supply
                .pins
                .check_may_add("public address for the endpoint, which is yet to be made")?;
        }
        let replaced =
            intent.replace.as_ref().map(|name| replacement(&layout, name)).transpose()?;
        let releases = draft.addons.releases(project, &layout, &blueprint.cluster).await;
        let mut circumstances =
            Circumstances { replaced: intent.replace.clone(), ..Circumstances::default() };
        let (releases, jobs) = error::both(releases, fleet.plan(&blueprint, &circumstances))?;

        refuse_unfindable_servers(&blueprint, &releases)?;

        let observer = Observer::of(project, &blueprint)?;
        let mut survey = match jobs.jobs.iter().any(|job| job.guards_nodes) {
            true if intent.prune || replaced.is_some() => {
                return Err(Error::input("no node can be removed before the firewall is updated")
                    .hint("run `talosimg up` first"));
            }
            true => observer
                .survey_unseen(&blueprint, "it is not dialled before the firewall is updated")?,
            false => observer.survey(&blueprint).await?,
        };
        let has_etcd = survey.has_etcd();
        for (node, sight) in blueprint.nodes.iter().zip(&mut survey.sights) {
            let (seat, is_replaced) =
                (&node.seat, intent.replace.as_ref() == Some(&node.seat.name));
            if is_replaced {
                plan::check_successor(&blueprint, node, sight)?;
                *sight = Fault::Silent("it is replaced".into()).into();
            }
            if is_replaced
                || jobs.jobs.iter().any(|job| job.deed == Deed::Create && job.is_for(&seat.name))
            {
                survey.absent.push(seat.name.clone());
                survey.unbooted.extend(node.is_served.then(|| seat.name.clone()));
            } else if sight.running().is_some()
                || observer.state.installed(&seat.name, seat.mac)?.is_some()
            {
                circumstances.configured.push(seat.name.clone());
            }
        }
        let jobs = fleet.plan(&blueprint, &circumstances)?;
        let (checked, images, changes, registered) = tokio::join!(
            fleet.check(&blueprint, &circumstances),
            fleet::publish_images(project, supply, &blueprint, &jobs.jobs, true),
            addons::survey(&releases, &observer.kubernetes, has_etcd),
            async { if has_etcd { observer.kubernetes.nodes().await } else { Ok(Vec::new()) } },
        );
        let (registered, unlisted) = match registered {
            Ok(registered) => (registered, None),
            Err(error) => {
                let error = error.context("cannot tell which nodes have left the project");
                if intent.prune {
                    return Err(error);
                }
                // `up` must be able to mend a cluster whose API is down.
                (Vec::new(), Some(error))
            }
        };
        let departed = removal::departed(&layout, &registered, &observer).await?;
        let survey = survey.without(&departed);
        let (((), images), (changes, (nodes, standing))) = error::both(
            error::both(checked, images),
            error::both(changes, plan::plan(&blueprint, &survey, intent.recreate)),
        )?;
        if !standing.is_live && survey.record.is_none() {
            draft.credentials.refuse_shared(project)?;
        }
        let mut plan = plan::whole(&images, &jobs, nodes, &changes);
        if let Some(error) = unlisted {
            plan.note(&blueprint.cluster.name, error.to_string());
            plan.lacks_pending = true;
        }
        let staying =
            blueprint.nodes.iter().filter(|node| intent.replace.as_ref() != Some(&node.seat.name));
        plan::add_left_cordoned(&mut plan.pending, staying, &registered);
        let (jobs, in_the_way, pruned) = (jobs.jobs, Vec::new(), Vec::new());
        let mut outlook = Self {
            fleet,
            blueprint,
            observer,
            survey,
            circumstances,
            jobs,
            releases,
            departed,
            in_the_way,
            pruned,
            plan,
            standing,
        };
        outlook.add_removals(replaced, intent.prune).await.map(|()| outlook)
    }

    async fn add_removals(&mut self, replaced: Option<Removal>, prunes: bool) -> Result<()> {
        let (remover, mut in_the_way, mut pruned) =
            (self.remover(Duration::ZERO), Vec::new(), Vec::new());
        for removal in self.departed.iter().filter(|_| prunes).cloned() {
            let is_dead =
                removal.seat.is_control_plane() && remover.is_dead_member(&removal.seat).await;
            if is_dead { &mut in_the_way } else { &mut pruned }.push(removal);
        }
        in_the_way.extend(replaced.clone());
        for Removal { seat, .. } in in_the_way.iter().chain(&pruned) {
            let endpoint = &self.blueprint.cluster.endpoint;
            let is_there = |seat: &Seat| {
                seat.address.as_ref().is_some_and(|address| address.host == *endpoint)
            };
            if is_there(seat) && !self.blueprint.seats().iter().any(is_there) {
                return Err(Error::input(format!(
                    "{} has the cluster's endpoint, {endpoint}",
                    seat.name
                ))
                .hint("keep a control plane at that address"));
            }
        }
        // The pruned ones are checked when their turn comes, by when more may have joined.
        remover.check(&in_the_way).await?;
        let removals = || in_the_way.iter().chain(&pruned);
        // A machine that is not among these may only be unseen, so that takes whole listings too.
        if removals().next().is_some() {
            let machines: Vec<_> =
                removals().filter_map(|removal| removal.machine.clone()).collect();
            self.fleet.check_destroy(&machines).await?;
        }
        self.plan.add_removals(&self.departed, replaced.as_ref(), prunes);
        (self.in_the_way, self.pruned) = (in_the_way, pruned);
        Ok(())
    }

    pub fn remover(&self, timeout: Duration) -> Remover<'_> {
        let listed = self.blueprint.seats().into_iter().filter(Seat::is_control_plane);
        let departed =
            self.departed.iter().map(|removal| removal.seat.clone()).filter(Seat::is_control_plane);
        Remover {
            observer: &self.observer,
            fleet: &self.fleet,
            control_planes: departed.chain(listed).collect(),
            listed: self.blueprint.nodes.iter().map(|node| node.seat.name.clone()).collect(),
            timeout,
        }
    }

    pub fn has_machines_to_provide(&self) -> bool {
        self.jobs.iter().any(|job| matches!(job.deed, Deed::Create | Deed::Start | Deed::Change))
    }
}

/// hcloud-ccm looks for a server with the Node's name.
fn refuse_unfindable_servers(blueprint: &Blueprint, releases: &[Release]) -> Result<()> {
    if releases.iter().all(|release| release.name() != "hcloud-ccm") {
        return Ok(());
    }
    let servers = blueprint.nodes.iter().filter(|node| node.provision.is_some());
    error::all(servers.map(|Wanted { seat, config, .. }| {
        match config.kubernetes_name() {
        Some(registered) if registered != seat.name.as_ref() => Err(Error::input(format!(
            "{} registers in Kubernetes as {registered}, so hcloud-ccm would not find its server",
            seat.name
        ))
        .hint("use a name with no dot, or patch `machine.kubelet.registerWithFQDN: true`")),
        _ => Ok(()),
    }
    }))
    .map(drop)
}

fn replacement(layout: &Layout, name: &NodeName) -> Result<Removal> {
    let member = layout.members.iter().find(|member| member.name == *name).ok_or_else(|| {
        let names = layout.members.iter().map(|member| &member.name);
        Error::input(format!("the cluster has no node `{name}`"))
            .hint(suggest::choice(name.as_ref(), names))
    })?;
    if member.seat().is_control_plane() && layout.control_planes().count() == 1 {
        return Err(Error::input(format!(
            "{name} is the only control plane, so without it etcd would have no quorum and no data"
        ))
        .hint("add another control plane first"));
    }
    let (mut seat, found) = (member.seat(), layout.known.machine(member));
    // The project may have its successor's.
    if let Some(found) = found {
        seat.role = found.role;
        seat.address = found.dialled_at().map(Into::into).or(seat.address);
    }
    Ok(Removal {
        seat,
        machine: member
            .target
            .zip(found)
            .map(|((target, _), found)| (target.clone(), found.clone())),
    })
}
