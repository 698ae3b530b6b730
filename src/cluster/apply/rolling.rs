//! Changes that could take a running cluster down, one node at a time.

use std::time::Duration;

use super::{NodeRun, Run};
use crate::cluster::plan::{Action, ClusterPhase, Plan};
use crate::error::{Error, Result};
use crate::talos::bootstrap::BootstrapDecision;
use crate::talos::effect::Effect;

/// A control plane looks well until the kubelet has replaced its pods, and nothing tells when.
const RESTART_DELAY: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq)]
pub enum Turn {
    Update,
    Reboot,
}

impl Run<'_> {
    /// None if the step in `plan`, which is this node's, can be taken along with the other nodes'.
    pub(super) fn turn_for(&self, member: &NodeRun, plan: &Plan) -> Option<Turn> {
        let step = plan.steps.first()?;
        match step.action {
            Action::Reboot => Some(Turn::Reboot),
            Action::Update
                if member.wanted.node_ref.is_control_plane()
                    && self.control_planes().count() > 1 =>
            {
                step.diff
                    .iter()
                    .any(|change| change.has(Effect::Disruptive))
                    .then_some(Turn::Update)
            }
            _ => None,
        }
    }

    pub(super) async fn roll_out(
        &self,
        turn: Turn,
        others_are_healthy: bool,
        expects_ready: bool,
    ) -> Result<()> {
        let deferred =
            self.members.iter().filter(|member| member.progress.deferred.get() == Some(turn));
        let mut queue: Vec<&NodeRun> = deferred.collect();
        queue.sort_by_key(|member| !member.wanted.node_ref.is_control_plane());
        if !queue.is_empty() && !others_are_healthy {
            return Err(held_back(&queue));
        }
        while !queue.is_empty() {
            let next = self.await_next(turn, &queue, expects_ready).await;
            let member = queue.remove(next.map_err(|error| error.and(held_back(&queue)))?);
            let needs_delay = turn == Turn::Update && !queue.is_empty();
            if let Err(error) = self.take_turn(member, needs_delay, expects_ready).await {
                return Err(if queue.is_empty() { error } else { error.and(held_back(&queue)) });
            }
        }
        Ok(())
    }

    /// The place in `queue` of the node whose turn it is. A broken node goes first, since the change
    /// may be its cure. A healthy one waits until all others are healthy.
    async fn await_next(
        &self,
        turn: Turn,
        queue: &[&NodeRun<'_>],
        expects_ready: bool,
    ) -> Result<usize> {
        // An update is for control planes only, and workers may still be joining.
        let counts =
            |member: &NodeRun| turn == Turn::Reboot || member.wanted.node_ref.is_control_plane();
        let place =
            |member: &NodeRun| queue.iter().position(|due| std::ptr::eq(due.wanted, member.wanted));
        let mut watch = self.watch(queue[0]);
        loop {
            let mut unhealthy = self.unhealthy(counts, expects_ready).await;
            // While a control plane is in trouble, a healthy worker can look broken too.
            if unhealthy.iter().any(|(member, _)| member.wanted.node_ref.is_control_plane()) {
                unhealthy.retain(|(member, _)| member.wanted.node_ref.is_control_plane());
            }
            unhealthy.sort_by_key(|(_, waiting)| waiting.waiting_for != "etcd");
            if let Some(at) = unhealthy.iter().find_map(|(member, _)| place(member)) {
                return Ok(at);
            }
            let Some((other, waiting)) = unhealthy.into_iter().next() else { return Ok(0) };
            watch.pause(waiting.of_other(other)).await?;
        }
    }

    async fn take_turn(
        &self,
        member: &NodeRun<'_>,
        needs_delay: bool,
        expects_ready: bool,
    ) -> Result<()> {
        for other in
            self.control_planes().filter(|other| !std::ptr::eq(other.wanted, member.wanted))
        {
            let mut watch = self.watch(other);
            while let Err(waiting) = self.etcd_of(other).await {
                watch.pause(waiting).await?;
            }
        }
        // It is this node's turn, so nothing is left for its change to wait for.
        self.converge(member, &ClusterPhase { verdict: BootstrapDecision::Exists, is_live: false })
            .await?;
        if needs_delay {
            member.line.show("waiting for the change to take effect");
            tokio::time::sleep(RESTART_DELAY.min(self.options.timeout / 4)).await;
        }
        self.await_health(member, expects_ready).await
    }
}

fn held_back(members: &[&NodeRun]) -> Error {
    let names: Vec<&str> =
        members.iter().map(|member| member.wanted.node_ref.name.as_ref()).collect();
    Error::failed(format!(
        "not changed, since that would disturb them and the cluster is not healthy: {}",
        names.join(", ")
    ))
    .hint("mend the other nodes or take them out of the project, then run it again")
}
