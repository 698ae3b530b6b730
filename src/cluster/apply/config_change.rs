//! A disruptive change of config, as the rolling engine applies it.

use std::cell::Cell;
use std::time::{Duration, Instant};

use async_trait::async_trait;

use super::rolling::{Change, Gate, Order, Policy};
use super::run::{Disruption, NodeRun, Run};
use super::wait::WaitingFor;
use crate::cluster::plan::ClusterPhase;
use crate::error::{Error, Result};
use crate::kubernetes::DrainReason;
use crate::talos::bootstrap::BootstrapDecision;

/// A control plane looks healthy until the kubelet has replaced its static pods, and Talos does
/// not report when that happens. The next control plane therefore waits this long.
const RESTART_DELAY: Duration = Duration::from_secs(30);

struct ConfigChange<'a> {
    run: &'a Run<'a>,
    disruption: Disruption,
    /// When the current node got its config.
    applied_at: Cell<Instant>,
}

impl Run<'_> {
    /// Applies the changes that were deferred because they cause this disruption.
    pub(super) async fn roll_out_configs(
        &self,
        disruption: Disruption,
        others_are_healthy: bool,
        expects_ready: bool,
    ) -> Result<()> {
        let mut queue: Vec<&NodeRun> =
            self.nodes.iter().filter(|node| node.deferred.get() == Some(disruption)).collect();
        if !queue.is_empty() && !others_are_healthy {
            queue.sort_by_key(|node| !node.is_control_plane());
            return Err(held_back(&queue));
        }
        // Control planes restart their services while the workers may still be joining.
        let order = Order::BrokenFirst { waits_for_workers: disruption == Disruption::Reboot };
        let policy = Policy {
            order,
            gate: Gate::OtherEtcdMembers,
            uncordons: disruption == Disruption::Reboot,
            expects_ready,
        };
        let change = ConfigChange { run: self, disruption, applied_at: Instant::now().into() };
        let outcome = Box::pin(self.roll(&change, &policy, &mut queue)).await;
        outcome.map_err(|error| if queue.is_empty() { error } else { error.and(held_back(&queue)) })
    }
}

#[async_trait(?Send)]
impl Change for ConfigChange<'_> {
    async fn drain_reason(&self, node: &NodeRun<'_>) -> Option<DrainReason> {
        (self.disruption == Disruption::Reboot && self.run.can_drain(node).await)
            .then_some(DrainReason::Reboot)
    }

    async fn begin(&self, node: &NodeRun<'_>) -> Result<()> {
        // With `is_live` off, `converge` does not defer the change a second time.
        let phase = ClusterPhase { bootstrap: BootstrapDecision::Exists, is_live: false };
        self.run.converge(node, &phase).await?;
        self.applied_at.set(Instant::now());
        Ok(())
    }

    async fn is_done(&self, _: &NodeRun<'_>, is_last: bool) -> Result<(), WaitingFor> {
        let delay = RESTART_DELAY.min(self.run.timeout / 4);
        if self.disruption == Disruption::Services
            && !is_last
            && self.applied_at.get().elapsed() < delay
        {
            return Err(WaitingFor::new(
                "the change to take effect",
                "it has accepted the config",
                "its pods are restarting",
            ));
        }
        Ok(())
    }
}

fn held_back(nodes: &[&NodeRun]) -> Error {
    let names: Vec<&str> = nodes.iter().map(|node| node.name().as_ref()).collect();
    Error::failed(format!(
        "not changed, since that would disturb them and the cluster is not healthy: {}",
        names.join(", ")
    ))
    .hint("mend the other nodes or take them out of the project, then run it again")
}
