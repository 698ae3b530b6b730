//! Upgrading one node: the drain, the call, the reboot, and Talos's confirmation.

use super::health::API_TROUBLE;
use super::watch::Obstacle;
use super::{Member, Run};
use crate::cluster::blueprint::Wanted;
use crate::cluster::kubernetes::{Absence, Cordon, Drain};
use crate::cluster::observe::{Machine, Sight};
use crate::cluster::plan;
use crate::error::{Error, Result};
use crate::interrupt::{self, Hold};
use crate::model::Minor;
use crate::progress;
use crate::talos::api::Fault;
use crate::talos::diff;

const BUDGET_TROUBLE: &str = "a disruption budget cannot be met; give the pod a second replica or \
                              somewhere to go, or add --override-budgets";

const UNCONFIRMED: &str = "Talos has not confirmed the upgrade, and will roll back at the next \
                           fatal error; it confirms once the node is Ready, which takes a network \
                           plug-in";

#[derive(Clone, Copy)]
pub struct Manner {
    pub parallel: usize,
    pub expects_ready: bool,
    pub drains: bool,
}

impl Run<'_> {
    pub(super) async fn upgrade_node(&self, member: &Member<'_>, manner: Manner) -> Result<()> {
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

    pub(super) async fn await_reboot(&self, member: &Member<'_>, old_boot: &[u8]) -> Result<()> {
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
