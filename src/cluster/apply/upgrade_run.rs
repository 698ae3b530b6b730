//! `upgrade`: moving nodes to the project's version and schematic, in place.

use std::cell::Cell;
use std::path::PathBuf;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use serde::Serialize;

use super::upgrade::UpgradePolicy;
use super::wait::StatusLine;
use super::{NodeRun, Options, Run, snapshot};
use crate::cluster::commands::status::{self, NodeStatus};
use crate::cluster::desired::{DesiredCluster, DesiredNode, Sources};
use crate::cluster::load::images::FactoryAccess;
use crate::cluster::observe::targets::Targets;
use crate::cluster::observe::{NodeState, Observer};
use crate::cluster::plan::{self, Plan};
use crate::cluster::state;
use crate::error::{self, Error, Result};
use crate::image::Fetcher;
use crate::model::{Name, NodeName};
use crate::project::Project;
use crate::{concurrent, progress, suggest};

pub struct UpgradeOptions {
    /// With none of either, all.
    pub pools: Vec<Name>,
    pub nodes: Vec<NodeName>,
    /// Workers at once.
    pub parallel: usize,
    /// Leaves the drain to Talos, which waits for a disruption budget only so long.
    pub overrides_budgets: bool,
    pub timeout: Duration,
}

#[derive(Serialize)]
pub struct Upgraded {
    #[serde(flatten)]
    pub plan: Plan,
    pub nodes: Vec<NodeStatus>,
    pub snapshot: Option<PathBuf>,
}

impl UpgradeOptions {
    fn check(&self, desired: &DesiredCluster) -> Result<()> {
        let unknown = |kind: &str, typed: &str, known: Vec<&str>| match known.contains(&typed) {
            true => Ok(()),
            false => Err(Error::input(format!("the cluster has no {kind} `{typed}`"))
                .hint(suggest::choice(typed, known))),
        };
        let all = |name: fn(&DesiredNode) -> &str| desired.nodes.iter().map(name).collect();
        let pools = self
            .pools
            .iter()
            .map(|pool| unknown("pool", pool.as_ref(), all(|node| node.pool.as_ref())));
        error::all(pools.chain(
            self.nodes.iter().map(|name| {
                unknown("node", name.as_ref(), all(|node| node.node_ref.name.as_ref()))
            }),
        ))
        .map(drop)
    }

    fn covers(&self, node: &DesiredNode) -> bool {
        self.pools.is_empty() && self.nodes.is_empty()
            || self.pools.contains(&node.pool)
            || self.nodes.contains(&node.node_ref.name)
    }
}

/// The inner result is that of the nodes, of which the first to fail stops the rest.
pub async fn upgrade(
    project: &Project,
    fetcher: &Fetcher,
    chosen: &UpgradeOptions,
    approve: impl AsyncFnOnce(&Plan) -> Result<()>,
) -> Result<(Upgraded, Result<()>)> {
    let _sole_run = state::exclude_other_runs(project)?;
    let sources = Sources::new(project, fetcher, FactoryAccess::Post).await?;
    let mut known = sources.known(fetcher);
    let targets = Targets::observe(project, &sources.secrets_file, &mut known).await?;
    let (desired, _) = sources.complete(known, fetcher)?;
    chosen.check(&desired)?;
    let (observer, options) = (
        Observer::of(project, &desired)?,
        Options { timeout: chosen.timeout, ..Options::default() },
    );
    let members = desired.nodes.iter().map(|wanted| NodeRun {
        wanted,
        line: StatusLine::new(&wanted.node_ref.name),
        progress: Default::default(),
    });
    let run = Run {
        desired: &desired,
        fetcher,
        options: &options,
        observer: &observer,
        targets: &targets,
        releases: &[],
        consent: None,
        members: members.collect(),
    };

    run.await_interrupted().await?;
    let observed =
        progress::while_doing("looking at the cluster", observer.survey(&desired)).await?;
    let registered = observer.kubernetes.nodes().await;
    let plan = plan::upgrades(&desired, &observed, |node| chosen.covers(node)).map(|mut plan| {
        let nodes = desired.nodes.iter().filter(|node| chosen.covers(node));
        plan::add_left_cordoned(&mut plan.steps, nodes, registered.as_deref().unwrap_or_default());
        plan
    });
    let expects_ready = run.expects_ready(&observed.node_states).await;
    let healths = run
        .members
        .iter()
        .zip(&observed.node_states)
        .map(|(member, node_state)| run.check_health(member, node_state, expects_ready));
    let healthy = concurrent::all(healths).await;
    let (plan, _) = match plan {
        // A node that cannot be seen may be the one that is due.
        Ok(plan)
            if plan.steps.is_empty()
                && observed.node_states.iter().all(|node_state| node_state.running().is_some()) =>
        {
            (plan, Vec::new())
        }
        plan => error::both(plan, healthy)?,
    };
    // A sole node's pods have nowhere to go.
    let drains = registered?.len() > 1 && expects_ready && !chosen.overrides_budgets;
    let policy = UpgradePolicy { parallel: chosen.parallel, expects_ready, drains };
    let is_due = |member: &&NodeRun| {
        plan.steps.iter().any(|step| step.name == member.wanted.node_ref.name.as_ref())
    };
    let due: Vec<&NodeRun> = run.members.iter().filter(is_due).collect();
    error::all(
        concurrent::join(
            due.iter().map(|member| member.wanted.image.check_installer(&fetcher.factory)),
        )
        .await,
    )?;
    approve(&plan).await?;

    let (mut saved, mut outcome) = (None, Ok(()));
    if !due.is_empty() {
        desired.save(fetcher).await?;
        let source =
            observed.node_states.iter().zip(&desired.nodes).find_map(|(node_state, node)| {
                node_state.machine().filter(|_| node.node_ref.is_control_plane())
            });
        let source = source.ok_or_else(|| Error::failed("no control plane answers"))?;
        saved = Some(snapshot::save(&source.connection, &observer.state.dir).await?);
        outcome = run.upgrade_in_turn(due, policy).await.map_err(Error::after_changes);
    }
    let nodes = status::report(&observer, &desired.node_refs()).await?;
    Ok((Upgraded { plan, nodes, snapshot: saved }, outcome))
}

impl Run<'_> {
    /// A node whose upgrade an earlier run began is not ill, only busy.
    async fn await_interrupted(&self) -> Result<()> {
        let state = &self.observer.state;
        let node_states = concurrent::join(
            self.control_planes()
                .map(|member| self.observer.observe_at_address(&member.wanted.node_ref)),
        )
        .await;
        for member in &self.members {
            let Some(boot) = state.upgrading(&member.wanted.node_ref.name)? else { continue };
            // The call may never have arrived, and then there is no reboot to wait for.
            let patience = Duration::from_secs(10).min(self.options.timeout / 20);
            tokio::time::timeout(patience, self.await_reboot(member, &boot)).await.ok();
            let healthy = self.await_health(member, self.expects_ready(&node_states).await).await;
            state.end_upgrade(&member.wanted.node_ref.name)?;
            healthy?;
        }
        Ok(())
    }

    async fn check_health(
        &self,
        member: &NodeRun<'_>,
        node_state: &NodeState,
        expects_ready: bool,
    ) -> Result<()> {
        let Err(waiting) = self.judge_sight(member, node_state, expects_ready).await else {
            return Ok(());
        };
        let trouble = waiting.last_error;
        Err(Error::input(format!("{} is not healthy: {trouble}", member.wanted.node_ref)).hint(
            "an upgrade takes nodes down, so mend it first; `talosimg status` shows them all",
        ))
    }

    async fn upgrade_in_turn(&self, due: Vec<&NodeRun<'_>>, policy: UpgradePolicy) -> Result<()> {
        let (control_planes, workers): (Vec<&NodeRun>, Vec<&NodeRun>) =
            due.into_iter().partition(|member| member.wanted.node_ref.is_control_plane());
        for member in control_planes {
            plan::check_etcd_size(Some(&self.await_one_etcd().await?))?;
            self.upgrade_node(member, policy).await?;
        }
        // Those under way are seen through, and no more are begun.
        let has_failed = Cell::new(false);
        let turns = stream::iter(workers).map(async |member| match has_failed.get() {
            true => Ok(()),
            false => self.upgrade_node(member, policy).await.inspect_err(|_| has_failed.set(true)),
        });
        error::all(turns.buffer_unordered(policy.parallel).collect::<Vec<_>>().await).map(drop)
    }
}
