//! A plain reboot, as the rolling engine applies it.

use async_trait::async_trait;

use super::rolling::{Change, Gate, Order, Policy};
use super::run::{NodeRun, Run};
use super::wait::WaitingFor;
use crate::cluster::observed::NodeState;
use crate::error::Result;
use crate::kubernetes::{Cordon, DrainReason};
use crate::model::NodeName;

struct Reboot<'a>(&'a Run<'a>);

impl Run<'_> {
    /// Reboots one node after another.
    pub async fn reboot(&self, names: &[NodeName], expects_ready: bool) -> Result<()> {
        let policy = Policy {
            order: Order::AsListed { workers_at_once: 1 },
            gate: Gate::Quorum,
            uncordons: true,
            expects_ready,
        };
        Box::pin(self.roll(&Reboot(self), &policy, &mut self.nodes_named(names))).await
    }

    /// Waits for those of the nodes that a stopped run has drained, and may have told to reboot.
    pub async fn await_interrupted_reboots(&self, names: &[NodeName]) -> Result<()> {
        self.relay().await;
        for node in self.nodes_named(names) {
            let registered = self.observer.kubernetes.node(node.kubernetes_name()).await;
            if registered
                .is_ok_and(|own| own.is_some_and(|own| own.cordon == Some(Cordon::OursForReboot)))
            {
                let is_up = async || {
                    Ok(self
                        .observe(node)
                        .await
                        .0
                        .running()
                        .map(drop)
                        .ok_or_else(WaitingFor::not_running))
                };
                self.until(node, is_up).await?;
            }
        }
        Ok(())
    }

    /// Tells the node to reboot, and sets its `ending_boot`. `before` gets that boot's id first.
    pub(super) async fn send_reboot(
        &self,
        node: &NodeRun<'_>,
        before: &dyn Fn(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let refusal = format!("{} refuses to reboot", node.desired);
        let attempt = async || {
            let connection = match self.observer.observe_for_removal(node.node_ref()).await {
                (NodeState::Configured(..), Some(connection)) => connection,
                // The call arrived, and only its reply was lost.
                (NodeState::Busy(_), _) if node.ending_boot.borrow().is_some() => {
                    return Ok(Ok(()));
                }
                _ => return Ok(Err(WaitingFor::not_running())),
            };
            let boot = match connection.boot_id().await {
                Ok(boot) => boot,
                Err(error) => return WaitingFor::after(error, "its boot id", &refusal),
            };
            if *node.ending_boot.borrow_mut().get_or_insert_with(|| boot.clone()) != boot {
                return Ok(Ok(()));
            }
            before(&boot)?;
            node.line.show("rebooting");
            connection
                .reboot()
                .await
                .map(Ok)
                .or_else(|error| WaitingFor::after(error, "it to take the reboot", &refusal))
        };
        node.ending_boot.take();
        self.until(node, attempt).await
    }

    /// Succeeds once the node has ended `old_boot`.
    pub(super) async fn has_rebooted(
        &self,
        node: &NodeRun<'_>,
        old_boot: &[u8],
    ) -> Result<(), String> {
        match self.observe(node).await {
            (NodeState::Configured(..), Some(connection))
                if connection.boot_id().await.is_ok_and(|boot| boot != old_boot) =>
            {
                Ok(())
            }
            (NodeState::Busy(stage), _) => Err(format!("it is {stage}")),
            (NodeState::Unreachable(unreachable), _) => Err(unreachable.error),
            _ => Err("it has not rebooted".into()),
        }
    }
}

#[async_trait(?Send)]
impl Change for Reboot<'_> {
    async fn drain_reason(&self, node: &NodeRun<'_>) -> Option<DrainReason> {
        self.0.can_drain(node).await.then_some(DrainReason::Reboot)
    }

    async fn begin(&self, node: &NodeRun<'_>) -> Result<()> {
        self.0.send_reboot(node, &|_| Ok(())).await
    }

    async fn is_done(&self, node: &NodeRun<'_>, _: bool) -> Result<(), WaitingFor> {
        let boot = node.ending_boot.borrow().clone().unwrap_or_default();
        let cause = "it does not shut down or boot; look at its console";
        self.0
            .has_rebooted(node, &boot)
            .await
            .map_err(|last| WaitingFor::new("its reboot", last, cause))
    }
}
