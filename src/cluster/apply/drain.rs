//! Drains a node before a reboot, and uncordons it afterwards.

use std::time::{Duration, Instant};

use super::health::API_TROUBLE;
use super::run::{Drains, NodeRun, Run};
use super::wait::{LONGEST_PAUSE, WaitingFor};
use crate::cluster::plan::{Action, Plan};
use crate::deadline::Deadline;
use crate::error::{Error, Result};
use crate::interrupt::{self, CleanupGuard};
use crate::kubernetes::{Drain, DrainReason};
use crate::progress;

/// How long a disruption budget holds against `--override-budgets`. Talos's own drain waits as long.
const BUDGET_GRACE: Duration = Duration::from_secs(5 * 60);
/// How long a reboot waits for the Kubernetes API, which it may be meant to repair.
const API_GRACE: Duration = Duration::from_secs(30);
const BUDGET_TROUBLE: &str = "a disruption budget cannot be met; give the pod a second replica or \
                              somewhere to go, or add --override-budgets";

impl Run<'_> {
    /// The pods of a node that is not Ready would never leave, and those of the only node have
    /// nowhere to go.
    pub(super) async fn can_drain(&self, node: &NodeRun<'_>) -> bool {
        if self.drains == Drains::Never {
            return false;
        }
        let mut deadline =
            Deadline::after(API_GRACE.min(self.timeout / 10), "").longest_pause(LONGEST_PAUSE);
        loop {
            match self.observer.kubernetes.nodes().await {
                Ok(all) => {
                    return all.len() > 1
                        && all.iter().any(|own| {
                            own.name == node.kubernetes_name() && own.trouble.is_none()
                        });
                }
                Err(_) if deadline.pause().await.is_ok() => {}
                Err(error) => {
                    progress::warn(format_args!("{} cannot be drained: {error}", node.name()));
                    return false;
                }
            }
        }
    }

    /// A signal during the drain uncordons the node again, because its change has not begun.
    pub(super) async fn drain(&self, node: &NodeRun<'_>, reason: DrainReason) -> Result<()> {
        let _cleanup_guard = CleanupGuard::new();
        let drained = interrupt::abortable(self.evict_pods(node, reason)).await;
        if interrupt::check().is_err() {
            interrupt::shielded(self.observer.kubernetes.uncordon(node.kubernetes_name()))
                .await
                .ok();
            return Err(Error::interrupted());
        }
        drained?
    }

    async fn evict_pods(&self, node: &NodeRun<'_>, reason: DrainReason) -> Result<()> {
        let drain = Drain::new(&self.observer.kubernetes, node.kubernetes_name(), reason);
        let (mut wait, started) = (self.wait_for(node), Instant::now());
        node.line.show("draining");
        loop {
            let waiting = match drain.round().await {
                Ok(Ok(())) => return Ok(()),
                Ok(Err(last_seen))
                    if self.drains == Drains::OverridingBudgets
                        && started.elapsed() >= BUDGET_GRACE.min(self.timeout / 2) =>
                {
                    progress::warn(format_args!(
                        "{}: going on without a full drain: {last_seen}",
                        node.name()
                    ));
                    return Ok(());
                }
                Ok(Err(last_seen)) => {
                    WaitingFor::new("its pods to leave", last_seen, BUDGET_TROUBLE)
                }
                Err(error) => WaitingFor::new("the Kubernetes API", error, API_TROUBLE),
            };
            wait.pause(waiting).await?;
        }
    }

    /// Takes the plan's `uncordon` steps.
    pub async fn remove_left_cordons(&self, plan: &Plan) -> Result<()> {
        for step in plan.steps.iter().filter(|step| step.action == Action::Uncordon) {
            for node in self.nodes.iter().filter(|node| step.subject.is_node(node.name())) {
                self.uncordon(node).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn uncordon(&self, node: &NodeRun<'_>) -> Result<()> {
        let mut wait = self.wait_for(node);
        while let Err(error) = self.observer.kubernetes.uncordon(node.kubernetes_name()).await {
            wait.pause(WaitingFor::new("it to be uncordoned", error, API_TROUBLE)).await?;
        }
        Ok(())
    }
}
