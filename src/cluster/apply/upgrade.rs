//! A Talos upgrade, as the rolling engine applies it.

use std::time::Duration;

use async_trait::async_trait;

use super::health::API_TROUBLE;
use super::rolling::{Change, Gate, Order, Policy};
use super::run::{Drains, NodeRun, Run};
use super::wait::WaitingFor;
use crate::cluster::desired::DesiredNode;
use crate::cluster::observed::{NodeInfo, NodeState, Running};
use crate::cluster::state::StagedUpgrade;
use crate::error::{Error, Result};
use crate::kubernetes::{Cordon, DrainReason};
use crate::model::{Minor, NodeName};
use crate::talos::api::{ApiError, Connection, ImageUser, LIFECYCLE_SINCE};
use crate::talos::diff;
use crate::{concurrent, progress};

const UNCONFIRMED: &str = "Talos has not confirmed the upgrade, and will roll back at the next \
                           fatal error; it confirms once the node is Ready, which takes a network \
                           plug-in";

#[derive(Clone, Copy)]
pub struct UpgradePolicy {
    pub workers_at_once: usize,
    pub expects_ready: bool,
    /// False if the pods have nowhere to go.
    pub can_drain: bool,
}

struct TalosUpgrade<'a> {
    run: &'a Run<'a>,
    policy: UpgradePolicy,
}

impl Run<'_> {
    pub async fn upgrade_talos(&self, names: &[NodeName], policy: UpgradePolicy) -> Result<()> {
        let mut queue = self.nodes_named(names);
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
                while let Err(waiting) = self.has_upgraded(node, &boot).await {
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

    async fn has_upgraded(&self, node: &NodeRun<'_>, old_boot: &[u8]) -> Result<(), WaitingFor> {
        let cause = "the new image does not install or boot; look at its console";
        self.has_rebooted(node, old_boot)
            .await
            .map_err(|last| WaitingFor::new("its upgrade and reboot", last, cause))
    }
}

/// Whether the node can run its installer while it is in service. An older Talos has one call for
/// the whole upgrade.
fn has_lifecycle_service(info: &NodeInfo) -> bool {
    info.talos().is_some_and(|talos| talos.minor() >= LIFECYCLE_SINCE)
}

#[async_trait(?Send)]
impl Change for TalosUpgrade<'_> {
    async fn prepare(&self, node: &NodeRun<'_>) -> Result<bool> {
        let attempt = async || match self.run.observe(node).await {
            (NodeState::Configured(_, running), _) if running.is_on_trial => {
                Ok(Err(WaitingFor::on_trial()))
            }
            (NodeState::Configured(info, running), Some(connection)) => {
                if !has_lifecycle_service(&info) || info.upgrade_needed(node.desired).is_none() {
                    return Ok(Ok(false));
                }
                match self.stage(node, &running, &connection).await {
                    Ok(recorded) => recorded.map(|()| Ok(true)),
                    Err(error) => WaitingFor::after(
                        error,
                        "its installer",
                        format_args!(
                            "{} cannot install {}",
                            node.desired, node.desired.image.installer
                        ),
                    )
                    .map_err(|error| error.hint("the node was not drained, and keeps its Talos; its config may already name this installer")),
                }
            }
            _ => Ok(Err(WaitingFor::not_running())),
        };
        self.run.until(node, attempt).await
    }

    /// A node that a stopped run has upgraded already needs only to be uncordoned. With the older
    /// call, Talos drains the node too, and overrides the budgets by itself.
    async fn drain_reason(&self, node: &NodeRun<'_>) -> Option<DrainReason> {
        let is_ours = |info: &NodeInfo| {
            info.upgrade_needed(node.desired).is_some()
                && (has_lifecycle_service(info) || self.run.drains == Drains::WithinBudgets)
        };
        (self.policy.can_drain && self.run.observe(node).await.0.info().is_none_or(is_ours))
            .then_some(DrainReason::Upgrade)
    }

    async fn begin(&self, node: &NodeRun<'_>) -> Result<()> {
        let attempt = async || match self.run.observe(node).await {
            (NodeState::Configured(_, running), _) if running.is_on_trial => {
                Ok(Err(WaitingFor::on_trial()))
            }
            (NodeState::Configured(info, _), _) if info.upgrade_needed(node.desired).is_none() => {
                node.ending_boot.take();
                Ok(Ok(()))
            }
            (NodeState::Configured(info, _), _) if has_lifecycle_service(&info) => {
                let record =
                    |boot: &[u8]| self.run.observer.state.record_upgrade(node.name(), boot);
                self.run.send_reboot(node, &record).await.map(Ok)
            }
            (NodeState::Configured(info, running), Some(connection)) => {
                match self.send(node, &info, &running, &connection).await {
                    Ok(recorded) => recorded.map(Ok),
                    Err(error) => WaitingFor::after(
                        error,
                        "it to take the upgrade",
                        format_args!("{} refuses the upgrade", node.desired),
                    ),
                }
            }
            // The call arrived, and only its reply was lost.
            (NodeState::Busy(_), _) if node.ending_boot.borrow().is_some() => Ok(Ok(())),
            // An outage may have swallowed the call too. The boot id tells once the node answers.
            _ => Ok(Err(WaitingFor::not_running())),
        };
        self.run.until(node, attempt).await
    }

    async fn is_done(&self, node: &NodeRun<'_>, _: bool) -> Result<(), WaitingFor> {
        let ending = node.ending_boot.borrow().clone();
        match ending {
            Some(boot) => self.run.has_upgraded(node, &boot).await,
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
    /// An upgrade applies only the changes that come with the image. `up` makes all others.
    async fn update_config(
        &self,
        node: &NodeRun<'_>,
        running: &Running,
        connection: &Connection,
    ) -> Result<(), ApiError> {
        let config = node.desired.config.with_versions_of(&running.config);
        let changes = diff::changes(&running.config, &config, &[]);
        if !changes.is_empty() && changes.iter().all(diff::Change::comes_with_image) {
            match connection.dry_run(&config.text()).await {
                Ok(applied) if !applied.reboots => {
                    self.run.report_warnings(node, &connection.apply(&config.text()).await?)
                }
                Err(error) if error.is_transient() => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    /// Pulls the installer and runs it. The errors are as for [`Self::send`].
    async fn stage(
        &self,
        node: &NodeRun<'_>,
        running: &Running,
        connection: &Connection,
    ) -> Result<Result<()>, ApiError> {
        let (state, installer) = (&self.run.observer.state, &node.desired.image.installer);
        let boot = String::from_utf8_lossy(&connection.boot_id().await?).into();
        let staged = StagedUpgrade { boot, installer: installer.clone() };
        // A second run of the installer would overwrite the system that the node can roll back to.
        match state.staged_upgrade(node.name()) {
            Ok(known) if known.as_ref() != Some(&staged) => {}
            known => return Ok(known.map(drop)),
        }
        node.line.show("pulling its installer");
        connection.pull(installer, ImageUser::Talos, LIFECYCLE_SINCE).await?;
        self.update_config(node, running, connection).await?;
        node.line.show("installing");
        connection.run_installer(installer).await?;
        Ok(state.record_staged_upgrade(node.name(), &staged))
    }

    /// Sends the older upgrade call, unless it has arrived already. The outer error is the node's.
    /// The inner one is that of the record in `.talosimg/`.
    async fn send(
        &self,
        node: &NodeRun<'_>,
        info: &NodeInfo,
        running: &Running,
        connection: &Connection,
    ) -> Result<Result<()>, ApiError> {
        let (desired, boot) = (node.desired, connection.boot_id().await?);
        if node.ending_boot.borrow_mut().take_if(|ending| *ending != boot).is_some() {
            return Ok(Ok(()));
        }
        self.update_config(node, running, connection).await?;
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
