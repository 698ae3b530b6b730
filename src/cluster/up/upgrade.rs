//! `upgrade`: moving nodes to the project's version and schematic, in place.

use std::cell::Cell;
use std::path::PathBuf;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use serde::Serialize;

use super::health::API_TROUBLE;
use super::watch::{Line, Obstacle};
use super::{Member, Options, Run};
use crate::cluster::blueprint::{Blueprint, Draft, Wanted};
use crate::cluster::desired::Lookup;
use crate::cluster::fleet::Fleet;
use crate::cluster::kubernetes::{Absence, Cordon, Drain};
use crate::cluster::observe::{Machine, Observer, Sight};
use crate::cluster::plan::{self, Plan};
use crate::cluster::status::{self, NodeStatus};
use crate::cluster::{snapshot, state};
use crate::error::{self, Error, Result};
use crate::image::Supply;
use crate::interrupt::{self, Hold};
use crate::model::{Minor, Name, NodeName};
use crate::project::Project;
use crate::talos::api::Fault;
use crate::talos::diff;
use crate::{progress, suggest};

const BUDGET_TROUBLE: &str = "a disruption budget cannot be met; give the pod a second replica or \
                              somewhere to go, or add --override-budgets";

const UNCONFIRMED: &str = "Talos has not confirmed the upgrade, and will roll back at the next \
                           fatal error; it confirms once the node is Ready, which takes a network \
                           plug-in";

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

#[derive(Clone, Copy)]
struct Manner {
    parallel: usize,
    expects_ready: bool,
    drains: bool,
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

    async fn upgrade_node(&self, member: &Member<'_>, manner: Manner) -> Result<()> {
        let wanted @ Wanted { seat, config, .. } = member.wanted;
        let (kubernetes, name) =
            (&self.observer.kubernetes, config.kubernetes_name().unwrap_or_default());
        member.progress.is_upgrading.set(true);
        let order = async {
            self.await_others(member, manner.expects_ready).await?;
            if manner.drains {
                let sight = self.observer.look_at_home(seat).await;
                if sight.machine().is_none_or(|own| wanted.difference(own).is_some()) {
                    self.drain(member, name).await?;
                }
            }
            self.order_upgrade(member).await
        };
        let steps = async {
            match order.await {
                Ok(Some(boot)) => self.await_reboot(member, &boot).await?,
                Ok(None) => {}
                Err(error) => {
                    // Should this fail too, `plan` shows the cordon.
                    kubernetes.uncordon(name).await.ok();
                    return Err(error);
                }
            }
            // Talos may roll back at any time until it is ready.
            let machine = self.await_healthy_machine(member, manner.expects_ready).await?;
            let mut watch = self.watch(member);
            while let Err(error) = kubernetes.uncordon(name).await {
                watch.pause(Obstacle::new("it to be uncordoned", error, API_TROUBLE)).await?;
            }
            check_image(wanted, &machine)?;
            self.await_confirmation(member, manner.expects_ready).await
        };
        let outcome = steps.await;
        member.progress.is_upgrading.set(false);
        self.observer.state.end_upgrade(&seat.name)?;
        outcome
    }

    /// A node may have failed since the run began. Those that are being upgraded do not count.
    async fn await_others(&self, member: &Member<'_>, expects_ready: bool) -> Result<()> {
        let mut watch = self.watch(member);
        let counts = |other: &Member| !other.progress.is_upgrading.get();
        while let Some((other, obstacle)) = self.unhealthy(counts, expects_ready).await.pop() {
            watch.pause(obstacle.of_other(other)).await?;
        }
        Ok(())
    }

    /// Waits until Talos has given up the way back to the old image, and undone its own cordon.
    async fn await_confirmation(&self, member: &Member<'_>, expects_ready: bool) -> Result<()> {
        let (mut watch, wanted) = (self.watch(member), member.wanted);
        let name = wanted.config.kubernetes_name().unwrap_or_default();
        loop {
            let sight = self.observer.look_at_home(&wanted.seat).await;
            let can_roll_back = match sight.machine() {
                Some(machine) => {
                    check_image(wanted, machine)?;
                    machine.connection.can_roll_back().await.ok()
                }
                None => None,
            };
            let cordon = self.observer.kubernetes.node(name).await.map(|node| node?.cordon);
            let obstacle = match (can_roll_back, cordon) {
                (None, _) => Obstacle::new("its Talos API", "no answer", "it has rebooted again"),
                (Some(true), _) if expects_ready => Obstacle::new(
                    "Talos to confirm the upgrade",
                    "it can still roll back",
                    "it does not stay ready; see `talosctl get machinestatus`",
                ),
                (_, Err(error)) => Obstacle::new("the Kubernetes API", error, API_TROUBLE),
                (_, Ok(Some(Cordon::Talos))) => {
                    Obstacle::new("Talos to uncordon it", "it is cordoned", API_TROUBLE)
                }
                (Some(true), _) => {
                    progress::warn(format_args!("{}: {UNCONFIRMED}", wanted.seat.name));
                    return Ok(());
                }
                (Some(false), _) => return Ok(()),
            };
            watch.pause(obstacle).await?;
        }
    }

    /// A signal during the drain must not leave a node cordoned whose upgrade never began.
    async fn drain(&self, member: &Member<'_>, name: &str) -> Result<()> {
        let _hold = Hold::new();
        let drained = interrupt::abortable(self.evict_pods(member, name)).await;
        if interrupt::check().is_err() {
            interrupt::shielded(self.observer.kubernetes.uncordon(name)).await.ok();
            return Err(Error::interrupted());
        }
        drained?
    }

    async fn evict_pods(&self, member: &Member<'_>, name: &str) -> Result<()> {
        let drain = Drain::new(&self.observer.kubernetes, name, Absence::Reboot);
        let mut watch = self.watch(member);
        member.line.show("draining");
        loop {
            let obstacle = match drain.round().await {
                Ok(Ok(())) => return Ok(()),
                Ok(Err(last)) => Obstacle::new("its pods to leave", last, BUDGET_TROUBLE),
                Err(error) => Obstacle::new("the Kubernetes API", error, API_TROUBLE),
            };
            watch.pause(obstacle).await?;
        }
    }

    /// Returns the boot that it will end, or None if it needs no upgrade after all.
    async fn order_upgrade(&self, member: &Member<'_>) -> Result<Option<Vec<u8>>> {
        let (mut watch, wanted, mut begun) = (self.watch(member), member.wanted, None);
        loop {
            let sight = self.observer.compare(wanted).await?;
            let (machine, running) = match (&sight, begun.clone()) {
                (Sight::Configured(_, running), _) if running.is_on_trial => {
                    watch.pause(Obstacle::on_trial()).await?;
                    continue;
                }
                (Sight::Configured(machine, running), _) => (machine, running),
                // The reply was lost, and the call was not.
                (Sight::Busy(_), Some(boot)) => return Ok(Some(boot)),
                // An outage may have swallowed the call too. The boot id tells once it answers.
                _ => {
                    watch
                        .pause(Obstacle::new(
                            "its Talos API",
                            "it is not running",
                            "it is down, or the network to it is; look at its console",
                        ))
                        .await?;
                    continue;
                }
            };
            let attempt = async {
                let boot = machine.connection.boot_id().await?;
                if begun.as_ref().is_some_and(|first| *first != boot)
                    || wanted.difference(machine).is_none()
                {
                    return Ok(Ok(None));
                }
                // Any other change is `up`'s to make.
                let changes = diff::changes(&running.config, &wanted.config, &[]);
                let is_quiet = matches!(&running.dry_run, Some(Ok(applied)) if !applied.reboots);
                if is_quiet && changes.iter().all(plan::comes_with_image) {
                    let applied = machine.connection.apply(&wanted.config.text()).await?;
                    self.report_warnings(member, &applied);
                }
                if let Err(error) = self.observer.state.record_upgrade(&wanted.seat.name, &boot) {
                    return Ok(Err(error));
                }
                begun = Some(boot.clone());
                member.line.show("pulling its installer");
                // From or to Talos 1.7, the data is lost without it. On the newest it skips the
                // check of etcd.
                let preserve = wanted.image.release.version.minor() == Minor(1, 7)
                    || machine.version.as_deref().is_some_and(|from| from.starts_with("v1.7."));
                machine.connection.upgrade(&wanted.image.installer, preserve).await?;
                Ok::<_, Fault>(Ok(Some(boot)))
            };
            match attempt.await {
                Ok(ordered) => return ordered,
                Err(fault) if fault.is_passing() => {
                    watch
                        .pause(Obstacle::new(
                            "it to take the upgrade",
                            fault,
                            "the network to it is unsteady",
                        ))
                        .await?
                }
                Err(fault) => {
                    return Err(Error::from(fault)
                        .context(format_args!("{} refuses the upgrade", wanted.seat)));
                }
            }
        }
    }

    async fn await_reboot(&self, member: &Member<'_>, old_boot: &[u8]) -> Result<()> {
        let mut watch = self.watch(member);
        loop {
            let last = match self.observer.look_at_home(&member.wanted.seat).await {
                Sight::Configured(machine, _)
                    if machine.connection.boot_id().await.is_ok_and(|boot| boot != old_boot) =>
                {
                    return Ok(());
                }
                Sight::Busy(stage) => format!("it is {stage}"),
                Sight::Unknown(silence) => silence.error,
                _ => "it has not rebooted".into(),
            };
            let cause = "the new image does not install or boot; look at its console";
            watch.pause(Obstacle::new("its upgrade and reboot", last, cause)).await?;
        }
    }
}

fn check_image(wanted: &Wanted, machine: &Machine) -> Result<()> {
    wanted.difference(machine).map_or(Ok(()), |difference| {
        Err(Error::failed(format!("{} has rolled back: {difference}", wanted.seat))
            .hint("the new image did not install or boot; see `talosctl dmesg` and its console"))
    })
}
