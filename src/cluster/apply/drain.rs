//! Drains a node before a reboot, and uncordons it afterwards.

use super::health::API_TROUBLE;
use super::run::{NodeRun, Run};
use super::wait::WaitingFor;
use crate::error::{Error, Result};
use crate::interrupt::{self, CleanupGuard};
use crate::kubernetes::{Drain, DrainReason};

const BUDGET_TROUBLE: &str = "a disruption budget cannot be met; give the pod a second replica or \
                              somewhere to go, or add --override-budgets";

impl Run<'_> {
    /// A signal during the drain uncordons the node again, because its change has not begun.
    pub(super) async fn drain(&self, node: &NodeRun<'_>) -> Result<()> {
        let _cleanup_guard = CleanupGuard::new();
        let drained = interrupt::abortable(self.evict_pods(node)).await;
        if interrupt::check().is_err() {
            interrupt::shielded(self.observer.kubernetes.uncordon(node.kubernetes_name()))
                .await
                .ok();
            return Err(Error::interrupted());
        }
        drained?
    }

    async fn evict_pods(&self, node: &NodeRun<'_>) -> Result<()> {
        let drain =
            Drain::new(&self.observer.kubernetes, node.kubernetes_name(), DrainReason::Reboot);
        let mut wait = self.wait_for(node);
        node.line.show("draining");
        loop {
            let waiting = match drain.round().await {
                Ok(Ok(())) => return Ok(()),
                Ok(Err(last_seen)) => {
                    WaitingFor::new("its pods to leave", last_seen, BUDGET_TROUBLE)
                }
                Err(error) => WaitingFor::new("the Kubernetes API", error, API_TROUBLE),
            };
            wait.pause(waiting).await?;
        }
    }

    pub(super) async fn uncordon(&self, node: &NodeRun<'_>) -> Result<()> {
        let mut wait = self.wait_for(node);
        while let Err(error) = self.observer.kubernetes.uncordon(node.kubernetes_name()).await {
            wait.pause(WaitingFor::new("it to be uncordoned", error, API_TROUBLE)).await?;
        }
        Ok(())
    }
}
