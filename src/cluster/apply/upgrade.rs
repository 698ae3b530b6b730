//! A Talos upgrade, as the rolling engine applies it.

use std::time::Duration;

use async_trait::async_trait;

use super::health::API_TROUBLE;
use super::rolling::{Change, Gate, Order, Policy};
use super::run::{NodeRun, Run};
use super::wait::{UNSTEADY, WaitingFor};
use crate::cluster::desired::DesiredNode;
use crate::cluster::observed::{NodeInfo, NodeState, Running};
use crate::cluster::plan::Plan;
use crate::error::{Error, Result};
use crate::kubernetes::Cordon;
use crate::model::Minor;
use crate::talos::api::{ApiError, Connection};
use crate::talos::diff;
use crate::{concurrent, progress};

const UNCONFIRMED: &str = "Talos has not confirmed the upgrade, and will roll back at the next \
                           fatal error; it confirms once the node is Ready, which takes a network \
                           plug-in";

#[derive(Clone, Copy)]
pub struct UpgradePolicy {
    pub workers_at_once: usize,
    pub expects_ready: bool,
    /// If false, the drain is left to Talos.
    pub drains: bool,
}

struct TalosUpgrade<'a> {
    run: &'a Run<'a>,
    policy: UpgradePolicy,
}

impl Run<'_> {
    /// Upgrades the nodes that have a step in `plan`.
    pub async fn upgrade(&self, plan: &Plan, policy: UpgradePolicy) -> Result<()> {
        let mut queue = self.nodes.iter().filter(|node| plan.has_step_for(node.name())).collect();
        let UpgradePolicy { workers_at_once, expects_ready, .. } = policy;
        let rolling = Policy {
            order: Order::AsListed { workers_at_once },
            gate: Gate::WholeCluster,
            uncordons: true,
            expects_ready,
        };
        Box::pin(self.roll(&TalosUpgrade { run: self, policy }, &rolling, &mut queue)).await
    }

    /// Waits for the upgrades that a stopped run began. Those nodes would otherwise count as broken.
    pub async fn await_interrupted_upgrades(&self) -> Result<()> {
        let observations =
            concurrent::join(self.control_planes().map(|node| self.observe(node))).await;
        let states: Vec<NodeState> = observations.into_iter().map(|(state, _)| state).collect();
        for node in &self.nodes {
            let Some(boot) = self.observer.state.upgrading(node.name())? else { continue };
            let reboot = async {
                let mut wait = self.wait_for(node);
                while let Err(waiting) = self.has_rebooted(node, &boot).await {
                    wait.pause(waiting).await?;
                }
                Ok::<_, Error>(())
            };
            // The upgrade call may never have arrived, and then no reboot will come.
            tokio::time::timeout(Duration::from_secs(10).min(self.timeout / 20), reboot).await.ok();
            let healthy = self.await_health(node, self.expects_ready(&states).await).await;
            self.observer.state.end_upgrade(node.name())?;
            healthy?;
        }
        Ok(())
    }

    async fn has_rebooted(&self, node: &NodeRun<'_>, old_boot: &[u8]) -> Result<(), WaitingFor> {
        let last_seen = match self.observe(node).await {
            (NodeState::Configured(..), Some(connection))
                if connection.boot_id().await.is_ok_and(|boot| boot != old_boot) =>
            {
                return Ok(());
            }
            (NodeState::Busy(stage), _) => format!("it is {stage}"),
            (NodeState::Unreachable(unreachable), _) => unreachable.error,
            _ => "it has not rebooted".into(),
        };
        let cause = "the new image does not install or boot; look at its console";
        Err(WaitingFor::new("its upgrade and reboot", last_seen, cause))
    }
}

#[async_trait(?Send)]
impl Change for TalosUpgrade<'_> {
    /// A node that a stopped run has upgraded already needs only to be uncordoned.
    async fn needs_drain(&self, node: &NodeRun<'_>) -> bool {
        self.policy.drains
            && (self.run.observe(node).await.0.info())
                .is_none_or(|info| info.upgrade_needed(node.desired).is_some())
    }

    async fn begin(&self, node: &NodeRun<'_>) -> Result<()> {
        let mut wait = self.run.wait_for(node);
        loop {
            let waiting = match self.run.observer.observe_with_dry_run(node.desired).await? {
                (NodeState::Configured(_, running), _) if running.is_on_trial => {
                    WaitingFor::on_trial()
                }
                (NodeState::Configured(info, running), Some(connection)) => {
                    match self.send(node, &info, &running, &connection).await {
                        Ok(recorded) => return recorded,
                        Err(error) if error.is_transient() => {
                            WaitingFor::new("it to take the upgrade", error, UNSTEADY)
                        }
                        Err(error) => {
                            return Err(Error::from(error)
                                .context(format_args!("{} refuses the upgrade", node.desired)));
                        }
                    }
                }
                // The call arrived, and only its reply was lost.
                (NodeState::Busy(_), _) if node.ending_boot.borrow().is_some() => return Ok(()),
                // An outage may have swallowed the call too. The boot id tells once the node answers.
                _ => WaitingFor::new(
                    "its Talos API",
                    "it is not running",
                    "it is down, or the network to it is; look at its console",
                ),
            };
            wait.pause(waiting).await?;
        }
    }

    async fn is_done(&self, node: &NodeRun<'_>, _: bool) -> Result<(), WaitingFor> {
        let ending = node.ending_boot.borrow().clone();
        match ending {
            Some(boot) => self.run.has_rebooted(node, &boot).await,
            None => Ok(()),
        }
    }

    /// Talos can roll back at any time until the node is healthy, so the image is checked only now.
    /// Then it waits until Talos has dropped the old image, and has removed its own cordon.
    async fn verify(&self, node: &NodeRun<'_>, info: &NodeInfo) -> Result<()> {
        check_image(node.desired, info)?;
        let mut wait = self.run.wait_for(node);
        loop {
            let (state, connection) = self.run.observe(node).await;
            let can_roll_back = match state.info().zip(connection) {
                Some((info, connection)) => {
                    check_image(node.desired, info)?;
                    connection.can_roll_back().await.ok()
                }
                None => None,
            };
            let cordon = self
                .run
                .observer
                .kubernetes
                .node(node.kubernetes_name())
                .await
                .map(|node| node?.cordon);
            let waiting = match (can_roll_back, cordon) {
                (None, _) => WaitingFor::new("its Talos API", "no answer", "it has rebooted again"),
                (Some(true), _) if self.policy.expects_ready => WaitingFor::new(
                    "Talos to confirm the upgrade",
                    "it can still roll back",
                    "it does not stay ready; see `talosctl get machinestatus`",
                ),
                (_, Err(error)) => WaitingFor::new("the Kubernetes API", error, API_TROUBLE),
                (_, Ok(Some(Cordon::Talos))) => {
                    WaitingFor::new("Talos to uncordon it", "it is cordoned", API_TROUBLE)
                }
                (Some(true), _) => {
                    progress::warn(format_args!("{}: {UNCONFIRMED}", node.name()));
                    return Ok(());
                }
                (Some(false), _) => return Ok(()),
            };
            wait.pause(waiting).await?;
        }
    }

    fn end(&self, node: &NodeRun<'_>) -> Result<()> {
        self.run.observer.state.end_upgrade(node.name())
    }
}

impl TalosUpgrade<'_> {
    /// Sends the upgrade call, unless the node has no need of it any more. The outer error is the
    /// node's. The inner one is that of writing the record in `.talosimg/`.
    async fn send(
        &self,
        node: &NodeRun<'_>,
        info: &NodeInfo,
        running: &Running,
        connection: &Connection,
    ) -> Result<Result<()>, ApiError> {
        let (desired, boot) = (node.desired, connection.boot_id().await?);
        let has_rebooted = node.ending_boot.borrow().as_ref().is_some_and(|ending| *ending != boot);
        if has_rebooted || info.upgrade_needed(desired).is_none() {
            node.ending_boot.take();
            return Ok(Ok(()));
        }
        // An upgrade applies only the changes that come with the image. `up` makes all others.
        let changes = diff::changes(&running.config, &desired.config, &[]);
        let needs_no_reboot = matches!(&running.dry_run, Some(Ok(applied)) if !applied.reboots);
        if needs_no_reboot && changes.iter().all(diff::Change::comes_with_image) {
            let applied = connection.apply(&desired.config.text()).await?;
            self.run.report_warnings(node, &applied);
        }
        if let Err(error) = self.run.observer.state.record_upgrade(node.name(), &boot) {
            return Ok(Err(error));
        }
        node.ending_boot.replace(Some(boot));
        node.line.show("pulling its installer");
        // An upgrade from or to Talos 1.7 wipes the node's data unless `preserve` is set. Leave it
        // off otherwise, because on the newest Talos it skips the etcd check.
        let preserve = desired.image.release.version.minor() == Minor(1, 7)
            || info.version.as_deref().is_some_and(|from| from.starts_with("v1.7."));
        connection.upgrade(&desired.image.installer, preserve).await?;
        Ok(Ok(()))
    }
}

fn check_image(node: &DesiredNode, info: &NodeInfo) -> Result<()> {
    info.upgrade_needed(node).map_or(Ok(()), |difference| {
        Err(Error::failed(format!("{node} has rolled back: {difference}"))
            .hint("the new image did not install or boot; see `talosctl dmesg` and its console"))
    })
}
