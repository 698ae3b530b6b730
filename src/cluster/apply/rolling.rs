//! The rolling engine: takes a disruptive change through a running cluster, node by node.
//!
//! For each node it waits for the gate, prepares the change, drains if the change asks for that,
//! begins the change, polls until it is done, waits for the node's health, and uncordons it. After a
//! failure it finishes the nodes that are under way, and starts no more.

use std::cell::Cell;

use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::run::{NodeRun, Run};
use super::wait::WaitingFor;
use crate::cluster::observed::NodeInfo;
use crate::cluster::plan;
use crate::error::{Problems, Result};
use crate::kubernetes::DrainReason;

/// What is done to each node. `begin` and `is_done` look at the node first, so a rerun resumes.
#[async_trait(?Send)]
pub(super) trait Change {
    /// Does what may fail and disturbs nothing, so that a failure comes before the drain. Returns
    /// whether there was anything to do, because the gate may have closed meanwhile.
    async fn prepare(&self, _: &NodeRun<'_>) -> Result<bool> {
        Ok(false)
    }

    /// None if the node is not to be drained.
    async fn drain_reason(&self, node: &NodeRun<'_>) -> Option<DrainReason>;

    async fn begin(&self, node: &NodeRun<'_>) -> Result<()>;

    /// `is_last` says that no node follows this one.
    async fn is_done(&self, node: &NodeRun<'_>, is_last: bool) -> Result<(), WaitingFor>;

    /// Checks the outcome, once the node is healthy again.
    async fn verify(&self, node: &NodeRun<'_>, info: &NodeInfo) -> Result<()> {
        node.check_new_image(info)
    }

    /// Called when the engine has finished with the node, after a failure too.
    fn end(&self, _: &NodeRun<'_>) -> Result<()> {
        Ok(())
    }
}

pub(super) struct Policy {
    pub order: Order,
    pub gate: Gate,
    /// Whether to remove our cordon, which a drain in this run or in a stopped one has set.
    pub uncordons: bool,
    /// Whether a node counts as healthy only when Kubernetes calls it Ready.
    pub expects_ready: bool,
}

/// Control planes come before workers, and always go one at a time.
#[derive(Clone, Copy)]
pub(super) enum Order {
    AsListed {
        workers_at_once: usize,
    },
    /// One node at a time. An unhealthy node goes first, because the change may be its repair. A
    /// healthy node waits until the other control planes, or all other nodes, are healthy.
    BrokenFirst {
        waits_for_workers: bool,
    },
}

/// What must hold before a node is disturbed.
#[derive(Clone, Copy)]
pub(super) enum Gate {
    /// etcd is healthy on the other control planes.
    OtherEtcdMembers,
    /// etcd keeps its quorum without the node.
    Quorum,
    /// Every node is healthy, except those under way. Before a control plane, all control planes
    /// must also agree on etcd's members, and etcd must be able to spare one.
    WholeCluster,
}

impl<'a> Run<'a> {
    /// After a failure, `queue` holds the nodes that were not begun.
    pub(super) async fn roll(
        &self,
        change: &dyn Change,
        policy: &Policy,
        queue: &mut Vec<&NodeRun<'a>>,
    ) -> Result<()> {
        queue.sort_by_key(|node| !node.is_control_plane());
        // A node may have failed although its outcome has not been collected yet.
        let has_failed = &Cell::new(false);
        let (mut under_way, mut at_once, mut problems) =
            (FuturesUnordered::new(), 1, Problems::default());
        loop {
            while !has_failed.get() && !queue.is_empty() && under_way.len() < at_once {
                let node = queue.remove(self.await_next(policy, queue).await?);
                if let Order::AsListed { workers_at_once } = policy.order
                    && !node.is_control_plane()
                {
                    at_once = workers_at_once;
                }
                let is_last = queue.is_empty();
                under_way.push(async move {
                    if has_failed.get() {
                        return Ok(Some(node));
                    }
                    let outcome = self.change_node(change, policy, node, is_last).await;
                    outcome.map(|()| None).inspect_err(|_| has_failed.set(true))
                });
            }
            let Some(outcome) = under_way.next().await else { return problems.finish() };
            let not_begun = problems.keep(outcome).flatten();
            queue.splice(..0, not_begun);
        }
    }

    /// Returns the index in `queue` of the node that goes next.
    async fn await_next(&self, policy: &Policy, queue: &[&NodeRun<'_>]) -> Result<usize> {
        let Order::BrokenFirst { waits_for_workers } = policy.order else { return Ok(0) };
        let counts = |node: &NodeRun| waits_for_workers || node.is_control_plane();
        let index_of =
            |node: &NodeRun| queue.iter().position(|queued| queued.name() == node.name());
        let mut wait = self.wait_for(queue[0]);
        loop {
            let mut unhealthy = self.unhealthy(&counts, policy.expects_ready).await;
            // While a control plane is unhealthy, a healthy worker can look broken too.
            if unhealthy.iter().any(|(node, _)| node.is_control_plane()) {
                unhealthy.retain(|(node, _)| node.is_control_plane());
            }
            unhealthy.sort_by_key(|(_, waiting)| waiting.waiting_for != "etcd");
            if let Some(index) = unhealthy.iter().find_map(|(node, _)| index_of(node)) {
                return Ok(index);
            }
            let Some((other, waiting)) = unhealthy.into_iter().next() else { return Ok(0) };
            wait.pause(waiting.of_other(other.name())).await?;
        }
    }

    async fn change_node(
        &self,
        change: &dyn Change,
        policy: &Policy,
        node: &NodeRun<'_>,
        is_last: bool,
    ) -> Result<()> {
        // This part of the gate comes first, so that its failure leaves the node untouched.
        if matches!(policy.gate, Gate::WholeCluster) && node.is_control_plane() {
            plan::check_etcd_size(Some(&self.await_one_etcd().await?))?;
        }
        node.is_changing.set(true);
        let outcome = self.take_steps(change, policy, node, is_last).await;
        node.is_changing.set(false);
        change.end(node)?;
        outcome
    }

    async fn take_steps(
        &self,
        change: &dyn Change,
        policy: &Policy,
        node: &NodeRun<'_>,
        is_last: bool,
    ) -> Result<()> {
        let begin = async {
            self.await_gate(policy, node).await?;
            if change.prepare(node).await? {
                self.await_gate(policy, node).await?;
            }
            if let Some(reason) = change.drain_reason(node).await {
                self.drain(node, reason).await?;
            }
            change.begin(node).await
        };
        if let Err(error) = begin.await {
            if policy.uncordons {
                // If this fails too, `plan` shows that the node was left cordoned.
                self.observer.kubernetes.uncordon(node.kubernetes_name()).await.ok();
            }
            return Err(error);
        }
        let mut wait = self.wait_for(node);
        while let Err(waiting) = change.is_done(node, is_last).await {
            wait.pause(waiting).await?;
        }
        let info = self.await_health(node, policy.expects_ready).await?;
        if policy.uncordons {
            self.uncordon(node).await?;
        }
        change.verify(node, &info).await
    }

    async fn await_gate(&self, policy: &Policy, node: &NodeRun<'_>) -> Result<()> {
        match policy.gate {
            Gate::OtherEtcdMembers => {
                for other in self.control_planes().filter(|other| other.name() != node.name()) {
                    self.await_etcd(other).await?;
                }
            }
            Gate::Quorum if node.is_control_plane() => {
                let control_planes =
                    Vec::from_iter(self.control_planes().map(|own| own.node_ref().clone()));
                let has_spare = async || {
                    let (etcd, _) = self.observer.membership(&control_planes).await;
                    Ok(plan::check_can_reboot(&etcd, node.node_ref()).map_err(|error| {
                        WaitingFor::new("etcd", error, "another control plane is down")
                    }))
                };
                self.until(node, has_spare).await?;
            }
            Gate::Quorum => {}
            Gate::WholeCluster => {
                let (mut wait, counts) =
                    (self.wait_for(node), |other: &NodeRun| !other.is_changing.get());
                while let Some((other, waiting)) =
                    self.unhealthy(&counts, policy.expects_ready).await.pop()
                {
                    wait.pause(waiting.of_other(other.name())).await?;
                }
            }
        }
        Ok(())
    }
}
