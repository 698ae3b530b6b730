//! Takes nodes out of the cluster.
//!
//! A node is drained, leaves etcd and is reset. Then its Node and its machine are deleted. Each
//! step looks first, so a rerun continues where a run was stopped.

pub mod reset;
pub mod shared_etcd;

use std::time::Duration;

use self::reset::{AfterReset, Reset};
use crate::cluster::desired::NodeRef;
use crate::cluster::observe::Observer;
use crate::cluster::observed::{NodeState, Removal};
use crate::cluster::plan;
use crate::cluster::targets::Targets;
use crate::deadline::Deadline;
use crate::error::{Error, Kind, Result};
use crate::kubernetes::{Drain, DrainReason, NodeReport};
use crate::model::NodeName;
use crate::progress::Task;

/// Long enough for a server to reboot.
const RESET_TIMEOUT: Duration = Duration::from_secs(10 * 60);

fn an_answer(node_ref: &NodeRef) -> String {
    format!("{node_ref} to answer on its Talos API, or to go down")
}

pub struct Remover<'a> {
    pub observer: &'a Observer,
    pub targets: &'a Targets,
    /// Both those that the project lists and those that have left it.
    pub control_planes: Vec<NodeRef>,
    /// All nodes of the project.
    pub listed: Vec<NodeName>,
    pub timeout: Duration,
}

impl Remover<'_> {
    async fn check_quorum(&self, removals: &[Removal]) -> Result<()> {
        let leaving: Vec<&Removal> = removals.iter().collect();
        plan::check_quorum(
            &self.observer.membership_for(&self.control_planes, &leaving).await,
            removals,
        )
    }

    /// Repeats a step until it is done. The step's inner error says why it is not done yet. A failure
    /// is retried too, because the Kubernetes API moves while a control plane leaves.
    async fn retry<T>(
        &self,
        what: &str,
        step: impl AsyncFn() -> Result<Result<T, String>>,
    ) -> Result<T> {
        let mut deadline =
            Deadline::after(self.timeout, what).longest_pause(Duration::from_secs(2));
        loop {
            let last = match step().await {
                Ok(Ok(value)) => return Ok(value),
                Ok(Err(waiting)) => waiting,
                Err(error) if error.kind == Kind::Failed => error.to_string(),
                Err(error) => return Err(error),
            };
            deadline.waiting_for = format!("{what}; last seen: {last}");
            deadline.pause().await?;
        }
    }

    /// Removes the nodes one at a time. It touches none of them until all of them can go.
    pub async fn remove_all(&self, removals: &[Removal], has_cluster: bool) -> Result<()> {
        let failed = |removal: &Removal, error: Error| {
            error.context(format_args!("cannot remove {}", removal.node_ref.name)).after_changes()
        };
        if has_cluster && !removals.is_empty() {
            self.check_quorum(removals).await?;
            // Only etcd tells for sure whether a node is one of its members.
            let has_etcd = async || match self
                .observer
                .membership(&self.control_planes)
                .await
                .0
                .healthy
                .is_empty()
            {
                true => Ok(Err("no control plane is healthy".into())),
                false => Ok(Ok(())),
            };
            self.retry("etcd, before any node is removed", has_etcd).await?;
            for removal in removals {
                self.await_answer(removal).await.map_err(|error| failed(removal, error))?;
            }
        }
        for removal in removals {
            self.remove(removal, has_cluster).await.map_err(|error| failed(removal, error))?;
        }
        Ok(())
    }

    async fn remove(&self, removal: &Removal, has_cluster: bool) -> Result<()> {
        if has_cluster {
            self.take_out_of_cluster(removal, &Task::new(&removal.node_ref.name)).await?;
        }
        self.observer.state.forget(&removal.node_ref.name)?;
        self.observer.state.forget_node_record(&removal.node_ref.name)?;
        self.targets.destroy(removal.machine.as_slice()).await
    }

    async fn node_of(&self, node_ref: &NodeRef) -> Result<Option<NodeReport>> {
        let nodes = self.observer.kubernetes.nodes().await?;
        Ok(NodeReport::find(&nodes, &node_ref.name, &self.listed).cloned())
    }

    /// Whether a node that does not answer may be removed without a reset. It may not if Kubernetes
    /// calls it Ready and we cannot destroy its machine, because it would keep running.
    async fn may_skip_reset(
        &self,
        Removal { node_ref, machine }: &Removal,
    ) -> Result<Result<(), String>> {
        let is_ready = machine.is_none()
            && self.node_of(node_ref).await?.is_some_and(|node| node.trouble.is_none());
        Ok(if is_ready { Err("Kubernetes says that it is Ready".into()) } else { Ok(()) })
    }

    async fn await_answer(&self, removal: &Removal) -> Result<()> {
        let answers = async || match self.observer.observe_for_removal(&removal.node_ref).await.0 {
            NodeState::Configured(..) | NodeState::Busy(_) => Ok(Ok(())),
            // A machine in maintenance mode at that address may be the node's successor.
            NodeState::Unreachable(_) | NodeState::Foreign | NodeState::Maintenance(_) => {
                self.may_skip_reset(removal).await
            }
        };
        self.retry(&an_answer(&removal.node_ref), answers).await.map_err(|error| {
            error.hint("switch it off, or list it with its `address` for one more `up`")
        })
    }

    async fn take_out_of_cluster(
        &self,
        removal @ Removal { node_ref, machine }: &Removal,
        task: &Task,
    ) -> Result<()> {
        let kubernetes = &self.observer.kubernetes;
        self.check_quorum(std::slice::from_ref(removal)).await?;
        let node =
            self.retry("the Kubernetes API", async || self.node_of(node_ref).await.map(Ok)).await?;
        if let Some(node) = node.as_ref().filter(|node| node.trouble.is_none()) {
            task.step("draining");
            let drain = Drain::new(kubernetes, &node.name, DrainReason::Removal);
            self.retry("its pods to leave", async || drain.round().await).await?;
        }
        // This also runs for a worker, because a Node may lack the label that gives its role.
        self.retry("it to leave etcd", async || self.leave_etcd(node_ref, task).await).await?;
        let may_be_successor = node.is_some() && self.has_unknown_machine_waiting(node_ref).await?;
        let after = match machine {
            Some(_) => AfterReset::Destroyed,
            None if self.listed.contains(&node_ref.name) => AfterReset::Reinstalled,
            None => AfterReset::Released,
        };
        let timeout = self.timeout.min(RESET_TIMEOUT);
        let end =
            async || match Box::pin(reset::reset(self.observer, node_ref, after, timeout, task))
                .await?
            {
                Reset::Unreached => {
                    Ok(self.may_skip_reset(removal).await?.map(|()| Reset::Unreached))
                }
                Reset::Done if may_be_successor => Ok(Ok(Reset::Unreached)),
                outcome => Ok(Ok(outcome)),
            };
        let outcome = self.retry(&an_answer(node_ref), end).await?;
        if after != AfterReset::Destroyed {
            outcome.report(node_ref)?;
        }
        if let Some(node) = node {
            self.retry("its Node to be deleted", async || {
                kubernetes.delete(&["api", "v1", "nodes", &node.name]).await.map(Ok)
            })
            .await?;
        }
        Ok(())
    }

    /// Whether a machine waits in maintenance mode at the node's address, and no record tells if it
    /// is the node's own machine after a reset or its successor.
    async fn has_unknown_machine_waiting(&self, node_ref: &NodeRef) -> Result<bool> {
        Ok(self.observer.state.last_installed(&node_ref.name)?.is_none()
            && matches!(
                self.observer.observe_for_removal(node_ref).await.0,
                NodeState::Maintenance(_)
            ))
    }

    async fn leave_etcd(&self, node_ref: &NodeRef, task: &Task) -> Result<Result<(), String>> {
        let (membership, connections) = self.observer.membership(&self.control_planes).await;
        let member = membership.member(node_ref);
        let is_other =
            |other: &&NodeRef| member.is_none() || other.short_name() != node_ref.short_name();
        let connection_to = |node: &NodeRef| connections.get(&node.name);
        let Some(other) = membership.healthy.iter().find(is_other).and_then(connection_to) else {
            return Ok(Err("no other control plane is healthy".into()));
        };
        let Some(member) = member else { return Ok(Ok(())) };
        plan::check_quorum_without(&membership, node_ref)?;
        task.step("leaving etcd");
        match membership.healthy_as(node_ref.short_name()).and_then(connection_to) {
            Some(own) => own.leave_etcd().await?,
            None => other.remove_etcd_member(member.id).await?,
        }
        Ok(Err("it is still a member".into()))
    }
}
