//! `upgrade`: moving nodes to the project's version and schematic, in place.

use std::cell::Cell;
use std::path::PathBuf;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use serde::Serialize;

use super::upgrade_node::Manner;
use super::watch::Line;
use super::{Member, Options, Run};
use crate::cluster::blueprint::{Blueprint, Draft, Wanted};
use crate::cluster::desired::Lookup;
use crate::cluster::fleet::Fleet;
use crate::cluster::observe::{Observer, Sight};
use crate::cluster::plan::{self, Plan};
use crate::cluster::status::{self, NodeStatus};
use crate::cluster::{snapshot, state};
use crate::error::{self, Error, Result};
use crate::image::Supply;
use crate::model::{Name, NodeName};
use crate::project::Project;
use crate::{progress, suggest};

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
    fn check(&self, blueprint: &Blueprint) -> Result<()> {
        let unknown = |kind: &str, typed: &str, known: Vec<&str>| match known.contains(&typed) {
            true => Ok(()),
            false => Err(Error::input(format!("the cluster has no {kind} `{typed}`"))
                .hint(suggest::choice(typed, known))),
        };
        let all = |name: fn(&Wanted) -> &str| blueprint.nodes.iter().map(name).collect();
        let pools = self
            .pools
            .iter()
            .map(|pool| unknown("pool", pool.as_ref(), all(|node| node.pool.as_ref())));
        error::all(
            pools.chain(
                self.nodes.iter().map(|name| {
                    unknown("node", name.as_ref(), all(|node| node.seat.name.as_ref()))
                }),
            ),
        )
        .map(drop)
    }

    fn covers(&self, node: &Wanted) -> bool {
        self.pools.is_empty() && self.nodes.is_empty()
            || self.pools.contains(&node.pool)
            || self.nodes.contains(&node.seat.name)
    }
}

/// The inner result is that of the nodes, of which the first to fail stops the rest.
pub async fn upgrade(
    project: &Project,
    supply: &Supply,
    chosen: &UpgradeOptions,
    approve: impl AsyncFnOnce(&Plan) -> Result<()>,
) -> Result<(Upgraded, Result<()>)> {
    let _sole_run = state::exclude_other_runs(project)?;
    let draft = Draft::new(project, supply, Lookup::Post).await?;
    let mut known = draft.known(supply);
    let fleet = Fleet::observe(project, &draft.credentials, &mut known).await?;
    let (blueprint, _) = draft.complete(known, supply)?;
    chosen.check(&blueprint)?;
    let (observer, options) = (
        Observer::of(project, &blueprint)?,
        Options { timeout: chosen.timeout, ..Options::default() },
    );
    let members = blueprint.nodes.iter().map(|wanted| Member {
        wanted,
        line: Line::new(&wanted.seat.name),
        progress: Default::default(),
    });
    let run = Run {
        blueprint: &blueprint,
        supply,
        options: &options,
        observer: &observer,
        fleet: &fleet,
        releases: &[],
        consent: None,
        members: members.collect(),
    };

    run.await_interrupted().await?;
    let survey =
        progress::while_doing("looking at the cluster", observer.survey(&blueprint)).await?;
    let registered = observer.kubernetes.nodes().await;
    let plan = plan::upgrades(&blueprint, &survey, |node| chosen.covers(node)).map(|mut plan| {
        let nodes = blueprint.nodes.iter().filter(|node| chosen.covers(node));
        plan::add_left_cordoned(&mut plan.steps, nodes, registered.as_deref().unwrap_or_default());
        plan
    });
    let expects_ready = run.expects_ready(&survey.sights).await;
    let healths = run
        .members
        .iter()
        .zip(&survey.sights)
        .map(|(member, sight)| run.check_health(member, sight, expects_ready));
    let healthy = error::all(join_all(healths).await);
    let (plan, _) = match plan {
        // A node that cannot be seen may be the one that is due.
        Ok(plan)
            if plan.steps.is_empty()
                && survey.sights.iter().all(|sight| sight.running().is_some()) =>
        {
            (plan, Vec::new())
        }
        plan => error::both(plan, healthy)?,
    };
    // A sole node's pods have nowhere to go.
    let drains = registered?.len() > 1 && expects_ready && !chosen.overrides_budgets;
    let manner = Manner { parallel: chosen.parallel, expects_ready, drains };
    let is_due = |member: &&Member| {
        plan.steps.iter().any(|step| step.name == member.wanted.seat.name.as_ref())
    };
    let due: Vec<&Member> = run.members.iter().filter(is_due).collect();
    error::all(
        join_all(due.iter().map(|member| member.wanted.image.check_installer(&supply.factory)))
            .await,
    )?;
    approve(&plan).await?;

    let (mut saved, mut outcome) = (None, Ok(()));
    if !due.is_empty() {
        blueprint.save(supply).await?;
        let source = survey
            .sights
            .iter()
            .zip(&blueprint.nodes)
            .find_map(|(sight, node)| sight.machine().filter(|_| node.seat.is_control_plane()));
        let source = source.ok_or_else(|| Error::failed("no control plane answers"))?;
        saved = Some(snapshot::save(&source.connection, &observer.state.dir).await?);
        outcome = run.upgrade_in_turn(due, manner).await.map_err(Error::after_changes);
    }
    let nodes = status::report(&observer, &blueprint.seats()).await?;
    Ok((Upgraded { plan, nodes, snapshot: saved }, outcome))
}

impl Run<'_> {
    /// A node whose upgrade an earlier run began is not ill, only busy.
    async fn await_interrupted(&self) -> Result<()> {
        let state = &self.observer.state;
        let sights = join_all(
            self.control_planes().map(|member| self.observer.look_at_home(&member.wanted.seat)),
        )
        .await;
        for member in &self.members {
            let Some(boot) = state.upgrading(&member.wanted.seat.name)? else { continue };
            // The call may never have arrived, and then there is no reboot to wait for.
            let patience = Duration::from_secs(10).min(self.options.timeout / 20);
            tokio::time::timeout(patience, self.await_reboot(member, &boot)).await.ok();
            let healthy = self.await_health(member, self.expects_ready(&sights).await).await;
            state.end_upgrade(&member.wanted.seat.name)?;
            healthy?;
        }
        Ok(())
    }

    async fn check_health(
        &self,
        member: &Member<'_>,
        sight: &Sight,
        expects_ready: bool,
    ) -> Result<()> {
        let Err(obstacle) = self.judge_sight(member, sight, expects_ready).await else {
            return Ok(());
        };
        let trouble = obstacle.last_error;
        Err(Error::input(format!("{} is not healthy: {trouble}", member.wanted.seat)).hint(
            "an upgrade takes nodes down, so mend it first; `talosimg status` shows them all",
        ))
    }

    async fn upgrade_in_turn(&self, due: Vec<&Member<'_>>, manner: Manner) -> Result<()> {
        let (control_planes, workers): (Vec<&Member>, Vec<&Member>) =
            due.into_iter().partition(|member| member.wanted.seat.is_control_plane());
        for member in control_planes {
            plan::check_etcd_size(Some(&self.await_one_etcd().await?))?;
            self.upgrade_node(member, manner).await?;
        }
        // Those under way are seen through, and no more are begun.
        let has_failed = Cell::new(false);
        let turns = stream::iter(workers).map(async |member| match has_failed.get() {
            true => Ok(()),
            false => self.upgrade_node(member, manner).await.inspect_err(|_| has_failed.set(true)),
        });
        error::all(turns.buffer_unordered(manner.parallel).collect::<Vec<_>>().await).map(drop)
    }
}
