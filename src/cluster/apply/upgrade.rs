//! Upgrading one node: the drain, the call, the reboot, and Talos's confirmation.

use super::health::API_TROUBLE;
use super::wait::WaitingFor;
use super::{NodeRun, Run};
use crate::cluster::desired::DesiredNode;
use crate::cluster::observe::{NodeInfo, NodeState};
use crate::error::{Error, Result};
use crate::interrupt::{self, CleanupGuard};
use crate::kubernetes::{Cordon, Drain, DrainReason};
use crate::model::Minor;
use crate::progress;
use crate::talos::api::ApiError;
use crate::talos::diff;

const BUDGET_TROUBLE: &str = "a disruption budget cannot be met; give the pod a second replica or \
                              somewhere to go, or add --override-budgets";

const UNCONFIRMED: &str = "Talos has not confirmed the upgrade, and will roll back at the next \
                           fatal error; it confirms once the node is Ready, which takes a network \
                           plug-in";

#[derive(Clone, Copy)]
pub struct UpgradePolicy {
    pub parallel: usize,
    pub expects_ready: bool,
    pub drains: bool,
}

impl Run<'_> {
    pub(super) async fn upgrade_node(
        &self,
        member: &NodeRun<'_>,
        policy: UpgradePolicy,
    ) -> Result<()> {
        let wanted @ DesiredNode { node_ref, config, .. } = member.wanted;
        let (kubernetes, name) =
            (&self.observer.kubernetes, config.kubernetes_name().unwrap_or_default());
        member.progress.is_upgrading.set(true);
        let order = async {
            self.await_others(member, policy.expects_ready).await?;
            if policy.drains {
                let node_state = self.observer.observe_at_address(node_ref).await;
                if node_state.machine().is_none_or(|own| wanted.difference(own).is_some()) {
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
            let machine = self.await_healthy_machine(member, policy.expects_ready).await?;
            let mut watch = self.watch(member);
            while let Err(error) = kubernetes.uncordon(name).await {
                watch.pause(WaitingFor::new("it to be uncordoned", error, API_TROUBLE)).await?;
            }
            check_image(wanted, &machine)?;
            self.await_confirmation(member, policy.expects_ready).await
        };
        let outcome = steps.await;
        member.progress.is_upgrading.set(false);
        self.observer.state.end_upgrade(&node_ref.name)?;
        outcome
    }

    /// A node may have failed since the run began. Those that are being upgraded do not count.
    async fn await_others(&self, member: &NodeRun<'_>, expects_ready: bool) -> Result<()> {
        let mut watch = self.watch(member);
        let counts = |other: &NodeRun| !other.progress.is_upgrading.get();
        while let Some((other, waiting)) = self.unhealthy(counts, expects_ready).await.pop() {
            watch.pause(waiting.of_other(other)).await?;
        }
        Ok(())
    }

    /// Waits until Talos has given up the way back to the old image, and undone its own cordon.
    async fn await_confirmation(&self, member: &NodeRun<'_>, expects_ready: bool) -> Result<()> {
        let (mut watch, wanted) = (self.watch(member), member.wanted);
        let name = wanted.config.kubernetes_name().unwrap_or_default();
        loop {
            let node_state = self.observer.observe_at_address(&wanted.node_ref).await;
            let can_roll_back = match node_state.machine() {
                Some(machine) => {
                    check_image(wanted, machine)?;
                    machine.connection.can_roll_back().await.ok()
                }
                None => None,
            };
            let cordon = self.observer.kubernetes.node(name).await.map(|node| node?.cordon);
            let waiting = match (can_roll_back, cordon) {
                (None, _) => WaitingFor::new("its Talos API", "no answer", "it has rebooted again"),
                (Some(true), _) if expects_ready => WaitingFor::new(
                    "Talos to confirm the upgrade",
                    "it can still roll back",
                    "it does not stay ready; see `talosctl get machinestatus`",
                ),
                (_, Err(error)) => WaitingFor::new("the Kubernetes API", error, API_TROUBLE),
                (_, Ok(Some(Cordon::Talos))) => {
                    WaitingFor::new("Talos to uncordon it", "it is cordoned", API_TROUBLE)
                }
                (Some(true), _) => {
                    progress::warn(format_args!("{}: {UNCONFIRMED}", wanted.node_ref.name));
                    return Ok(());
                }
                (Some(false), _) => return Ok(()),
            };
            watch.pause(waiting).await?;
        }
    }

    /// A signal during the drain must not leave a node cordoned whose upgrade never began.
    async fn drain(&self, member: &NodeRun<'_>, name: &str) -> Result<()> {
        let _cleanup_guard = CleanupGuard::new();
        let drained = interrupt::abortable(self.evict_pods(member, name)).await;
        if interrupt::check().is_err() {
            interrupt::shielded(self.observer.kubernetes.uncordon(name)).await.ok();
            return Err(Error::interrupted());
        }
        drained?
    }

    async fn evict_pods(&self, member: &NodeRun<'_>, name: &str) -> Result<()> {
        let drain = Drain::new(&self.observer.kubernetes, name, DrainReason::Reboot);
        let mut watch = self.watch(member);
        member.line.show("draining");
        loop {
            let waiting = match drain.round().await {
                Ok(Ok(())) => return Ok(()),
                Ok(Err(last)) => WaitingFor::new("its pods to leave", last, BUDGET_TROUBLE),
                Err(error) => WaitingFor::new("the Kubernetes API", error, API_TROUBLE),
            };
            watch.pause(waiting).await?;
        }
    }

    /// Returns the boot that it will end, or None if it needs no upgrade after all.
    async fn order_upgrade(&self, member: &NodeRun<'_>) -> Result<Option<Vec<u8>>> {
        let (mut watch, wanted, mut begun) = (self.watch(member), member.wanted, None);
        loop {
            let node_state = self.observer.compare(wanted).await?;
            let (machine, running) = match (&node_state, begun.clone()) {
                (NodeState::Configured(_, running), _) if running.is_on_trial => {
                    watch.pause(WaitingFor::on_trial()).await?;
                    continue;
                }
                (NodeState::Configured(machine, running), _) => (machine, running),
                // The reply was lost, and the call was not.
                (NodeState::Busy(_), Some(boot)) => return Ok(Some(boot)),
                // An outage may have swallowed the call too. The boot id tells once it answers.
                _ => {
                    watch
                        .pause(WaitingFor::new(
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
                if is_quiet && changes.iter().all(diff::Change::comes_with_image) {
                    let applied = machine.connection.apply(&wanted.config.text()).await?;
                    self.report_warnings(member, &applied);
                }
                if let Err(error) = self.observer.state.record_upgrade(&wanted.node_ref.name, &boot)
                {
                    return Ok(Err(error));
                }
                begun = Some(boot.clone());
                member.line.show("pulling its installer");
                // From or to Talos 1.7, the data is lost without it. On the newest it skips the
                // check of etcd.
                let preserve = wanted.image.release.version.minor() == Minor(1, 7)
                    || machine.version.as_deref().is_some_and(|from| from.starts_with("v1.7."));
                machine.connection.upgrade(&wanted.image.installer, preserve).await?;
                Ok::<_, ApiError>(Ok(Some(boot)))
            };
            match attempt.await {
                Ok(ordered) => return ordered,
                Err(error) if error.is_transient() => {
                    watch
                        .pause(WaitingFor::new(
                            "it to take the upgrade",
                            error,
                            "the network to it is unsteady",
                        ))
                        .await?
                }
                Err(error) => {
                    return Err(Error::from(error)
                        .context(format_args!("{} refuses the upgrade", wanted.node_ref)));
                }
            }
        }
    }

    pub(super) async fn await_reboot(&self, member: &NodeRun<'_>, old_boot: &[u8]) -> Result<()> {
        let mut watch = self.watch(member);
        loop {
            let last = match self.observer.observe_at_address(&member.wanted.node_ref).await {
                NodeState::Configured(machine, _)
                    if machine.connection.boot_id().await.is_ok_and(|boot| boot != old_boot) =>
                {
                    return Ok(());
                }
                NodeState::Busy(stage) => format!("it is {stage}"),
                NodeState::Unreachable(unreachable) => unreachable.error,
                _ => "it has not rebooted".into(),
            };
            let cause = "the new image does not install or boot; look at its console";
            watch.pause(WaitingFor::new("its upgrade and reboot", last, cause)).await?;
        }
    }
}

fn check_image(wanted: &DesiredNode, machine: &NodeInfo) -> Result<()> {
    wanted.difference(machine).map_or(Ok(()), |difference| {
        Err(Error::failed(format!("{} has rolled back: {difference}", wanted.node_ref))
            .hint("the new image did not install or boot; see `talosctl dmesg` and its console"))
    })
}
