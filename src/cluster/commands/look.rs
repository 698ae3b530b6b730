//! One round of observing and planning, across the clouds, the nodes and the add-ons.

use std::sync::Arc;
use std::time::Duration;

use crate::cluster::apply::removal::{self, Removal, Remover};
use crate::cluster::desired::addons::{self, Release};
use crate::cluster::desired::nodes::{NodeEntry, NodeList, NodeRef};
use crate::cluster::desired::{DesiredCluster, DesiredNode, Sources};
use crate::cluster::observe::targets::{self, Circumstances, Targets};
use crate::cluster::observe::{Observed, Observer};
use crate::cluster::plan::{self, ClusterPhase, Plan};
use crate::error::{self, Error, Result};
use crate::image::Fetcher;
use crate::model::NodeName;
use crate::provider::{ResourceAction, ResourceChange};
use crate::talos::api::ApiError;
use crate::{progress, suggest};

/// What the user allows beyond making and changing.
#[derive(Default)]
pub struct PlanOptions {
    pub recreate: bool,
    pub prune: bool,
    pub replace: Option<NodeName>,
}

pub struct Outlook {
    pub targets: Targets,
    pub desired: DesiredCluster,
    pub observer: Observer,
    pub observed: Observed,
    pub circumstances: Circumstances,
    pub jobs: Vec<ResourceChange>,
    pub releases: Vec<Release>,
    pub orphans: Vec<Removal>,
    /// To go before anything is made: a node that is replaced, and dead members that keep others
    /// out of etcd.
    pub in_the_way: Vec<Removal>,
    /// To go once all that stay are healthy.
    pub pruned: Vec<Removal>,
    pub plan: Plan,
    pub phase: ClusterPhase,
}

impl Outlook {
    /// It changes nothing.
    pub async fn take(
        sources: &Sources<'_>,
        fetcher: &Arc<Fetcher>,
        intent: &PlanOptions,
    ) -> Result<Self> {
        progress::while_doing("looking at the cluster", Self::look(sources, fetcher, intent)).await
    }

    async fn look(
        sources: &Sources<'_>,
        fetcher: &Arc<Fetcher>,
        intent: &PlanOptions,
    ) -> Result<Self> {
        let (project, mut known) = (sources.project, sources.known(fetcher));
        let targets = Targets::observe(project, &sources.secrets_file, &mut known).await?;
        let (desired, node_list) = sources.complete(known, fetcher)?;
        // The lock of a renamed cluster has its id too, so only the targets can tell.
        if let Some((other, found)) = node_list.known.sharing_secrets.first()
            && node_list.known.machines.is_empty()
            && node_list.known.is_complete
            && (fetcher.pins.cluster().is_none()
                || node_list.control_planes().all(NodeEntry::has_managed_machine))
        {
            let place = format!("{} on {}", found.name, found.place);
            return Err(sources.secrets_file.used_by(project, other, place));
        }
        if node_list.has_public_endpoint() && node_list.public_endpoint().is_none() {
            fetcher
                .pins
                .check_may_add("public address for the endpoint, which is yet to be made")?;
        }
        let replaced =
            intent.replace.as_ref().map(|name| replacement(&node_list, name)).transpose()?;
        let releases = sources.addons.releases(project, &node_list, &desired.cluster).await;
        let mut circumstances =
            Circumstances { replaced: intent.replace.clone(), ..Circumstances::default() };
        let (releases, jobs) = error::both(releases, targets.plan(&desired, &circumstances))?;

        refuse_unfindable_servers(&desired, &releases)?;

        let observer = Observer::of(project, &desired)?;
        let mut observed = match jobs.jobs.iter().any(|job| job.guards_nodes) {
            true if intent.prune || replaced.is_some() => {
                return Err(Error::input("no node can be removed before the firewall is updated")
                    .hint("run `talosimg up` first"));
            }
            true => observer
                .survey_unseen(&desired, "it is not dialled before the firewall is updated")?,
            false => observer.survey(&desired).await?,
        };
        let has_etcd = observed.has_etcd();
        for (node, node_state) in desired.nodes.iter().zip(&mut observed.node_states) {
            let (node_ref, is_replaced) =
                (&node.node_ref, intent.replace.as_ref() == Some(&node.node_ref.name));
            if is_replaced {
                plan::check_successor(&desired, node, node_state)?;
                *node_state = ApiError::NoAnswer("it is replaced".into()).into();
            }
            if is_replaced
                || jobs
                    .jobs
                    .iter()
                    .any(|job| job.action == ResourceAction::Create && job.is_for(&node_ref.name))
            {
                observed.absent.push(node_ref.name.clone());
                observed.unbooted.extend(node.is_served.then(|| node_ref.name.clone()));
            } else if node_state.running().is_some()
                || observer.state.installed(&node_ref.name, node_ref.mac)?.is_some()
            {
                circumstances.configured.push(node_ref.name.clone());
            }
        }
        let jobs = targets.plan(&desired, &circumstances)?;
        let (checked, images, changes, registered) = tokio::join!(
            targets.check(&desired, &circumstances),
            targets::publish_images(project, fetcher, &desired, &jobs.jobs, true),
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
        let orphans = removal::orphans(&node_list, &registered, &observer).await?;
        let observed = observed.without(&orphans);
        let (((), images), (changes, (nodes, phase))) = error::both(
            error::both(checked, images),
            error::both(changes, plan::plan(&desired, &observed, intent.recreate)),
        )?;
        if !phase.is_live && observed.record.is_none() {
            sources.secrets_file.refuse_shared(project)?;
        }
        let mut plan = plan::whole(&images, &jobs, nodes, &changes);
        if let Some(error) = unlisted {
            plan.note(&desired.cluster.name, error.to_string());
            plan.lacks_pending = true;
        }
        let staying = desired
            .nodes
            .iter()
            .filter(|node| intent.replace.as_ref() != Some(&node.node_ref.name));
        plan::add_left_cordoned(&mut plan.pending, staying, &registered);
        let (jobs, in_the_way, pruned) = (jobs.jobs, Vec::new(), Vec::new());
        let mut outlook = Self {
            targets,
            desired,
            observer,
            observed,
            circumstances,
            jobs,
            releases,
            orphans,
            in_the_way,
            pruned,
            plan,
            phase,
        };
        outlook.add_removals(replaced, intent.prune).await.map(|()| outlook)
    }

    async fn add_removals(&mut self, replaced: Option<Removal>, prunes: bool) -> Result<()> {
        let (remover, mut in_the_way, mut pruned) =
            (self.remover(Duration::ZERO), Vec::new(), Vec::new());
        for removal in self.orphans.iter().filter(|_| prunes).cloned() {
            let is_dead = removal.node_ref.is_control_plane()
                && remover.is_dead_member(&removal.node_ref).await;
            if is_dead { &mut in_the_way } else { &mut pruned }.push(removal);
        }
        in_the_way.extend(replaced.clone());
        for Removal { node_ref, .. } in in_the_way.iter().chain(&pruned) {
            let endpoint = &self.desired.cluster.endpoint;
            let is_there = |node_ref: &NodeRef| {
                node_ref.address.as_ref().is_some_and(|address| address.host == *endpoint)
            };
            if is_there(node_ref) && !self.desired.node_refs().iter().any(is_there) {
                return Err(Error::input(format!(
                    "{} has the cluster's endpoint, {endpoint}",
                    node_ref.name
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
            self.targets.check_destroy(&machines).await?;
        }
        self.plan.add_removals(&self.orphans, replaced.as_ref(), prunes);
        (self.in_the_way, self.pruned) = (in_the_way, pruned);
        Ok(())
    }

    pub fn remover(&self, timeout: Duration) -> Remover<'_> {
        let listed = self.desired.node_refs().into_iter().filter(NodeRef::is_control_plane);
        let orphans = self
            .orphans
            .iter()
            .map(|removal| removal.node_ref.clone())
            .filter(NodeRef::is_control_plane);
        Remover {
            observer: &self.observer,
            targets: &self.targets,
            control_planes: orphans.chain(listed).collect(),
            listed: self.desired.nodes.iter().map(|node| node.node_ref.name.clone()).collect(),
            timeout,
        }
    }

    pub fn has_machines_to_provide(&self) -> bool {
        self.jobs.iter().any(|job| {
            matches!(
                job.action,
                ResourceAction::Create | ResourceAction::Start | ResourceAction::Change
            )
        })
    }
}

/// hcloud-ccm looks for a server with the Node's name.
fn refuse_unfindable_servers(desired: &DesiredCluster, releases: &[Release]) -> Result<()> {
    if releases.iter().all(|release| release.name() != "hcloud-ccm") {
        return Ok(());
    }
    let servers = desired.nodes.iter().filter(|node| node.provision.is_some());
    error::all(servers.map(|DesiredNode { node_ref, config, .. }| {
        match config.kubernetes_name() {
        Some(registered) if registered != node_ref.name.as_ref() => Err(Error::input(format!(
            "{} registers in Kubernetes as {registered}, so hcloud-ccm would not find its server",
            node_ref.name
        ))
        .hint("use a name with no dot, or patch `machine.kubelet.registerWithFQDN: true`")),
        _ => Ok(()),
    }
    }))
    .map(drop)
}

fn replacement(node_list: &NodeList, name: &NodeName) -> Result<Removal> {
    let entry = node_list.entries.iter().find(|entry| entry.name == *name).ok_or_else(|| {
        let names = node_list.entries.iter().map(|entry| &entry.name);
        Error::input(format!("the cluster has no node `{name}`"))
            .hint(suggest::choice(name.as_ref(), names))
    })?;
    if entry.node_ref().is_control_plane() && node_list.control_planes().count() == 1 {
        return Err(Error::input(format!(
            "{name} is the only control plane, so without it etcd would have no quorum and no data"
        ))
        .hint("add another control plane first"));
    }
    let (mut node_ref, found) = (entry.node_ref(), node_list.known.machine(entry));
    // The project may have its successor's.
    if let Some(found) = found {
        node_ref.role = found.role;
        node_ref.address = found.dialled_at().map(Into::into).or(node_ref.address);
    }
    Ok(Removal {
        node_ref,
        machine: entry
            .target
            .zip(found)
            .map(|((target, _), found)| (target.clone(), found.clone())),
    })
}
