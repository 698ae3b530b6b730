//! Taking a node out of the cluster: drain, leave etcd, reset, delete the Node, delete the machine.
//! Each step looks first, so that a rerun goes on where a run was stopped.

mod reset;
pub mod shared_etcd;

use std::time::Duration;

pub use self::reset::{AfterReset, Reset, reset, wipe_of};
use crate::cluster::desired::nodes::NodeRef;
use crate::cluster::observe::etcd::Membership;
pub use crate::cluster::observe::orphans::{node_ref, orphans, recorded_orphans};
use crate::cluster::observe::targets::Targets;
use crate::cluster::observe::{NodeState, Observer};
use crate::deadline::Deadline;
use crate::error::{Error, Kind, Result};
use crate::kubernetes::{Drain, DrainReason, NodeReport, is_same_host};
use crate::model::{Name, NodeName};
use crate::progress::Task;
use crate::provider::Machine;

/// Long enough for a server to reboot.
const RESET_TIMEOUT: Duration = Duration::from_secs(10 * 60);

#[derive(Clone)]
pub struct Removal {
    pub node_ref: NodeRef,
    /// With its target, if `up` made it.
    pub machine: Option<(Name, Machine)>,
}

pub async fn look(observer: &Observer, node_ref: &NodeRef) -> NodeState {
    identify(observer, node_ref, observer.observe_at_address(node_ref).await)
}

/// What is at its address, unless that is another node, such as an autoscaler's with its old lease.
pub fn identify(observer: &Observer, node_ref: &NodeRef, node_state: NodeState) -> NodeState {
    let name = node_state
        .running()
        .map(|running| running.config.hostname().or(running.hostname.as_deref()));
    match name {
        Some(name) if !name.is_some_and(|name| is_same_host(name, node_ref.name.as_ref())) => {
            NodeState::Foreign
        }
        _ if node_state.running().is_some_and(|own| observer.other_cluster(own).is_some()) => {
            NodeState::Foreign
        }
        _ => node_state,
    }
}

fn an_answer(node_ref: &NodeRef) -> String {
    format!("{node_ref} to answer on its Talos API, or to go down")
}

pub struct Remover<'a> {
    pub observer: &'a Observer,
    pub targets: &'a Targets,
    /// Listed or departed.
    pub control_planes: Vec<NodeRef>,
    /// All nodes of the project.
    pub listed: Vec<NodeName>,
    pub timeout: Duration,
}

impl Remover<'_> {
    async fn membership(&self) -> Membership {
        Membership::see(self.observer, &self.control_planes).await
    }

    /// Whether it is a member of etcd that is not well, and so keeps others from joining.
    pub async fn is_dead_member(&self, node_ref: &NodeRef) -> bool {
        let membership = self.membership().await;
        membership.member(node_ref).is_some()
            && !membership.healthy.iter().any(|(name, _)| name == node_ref.short_name())
    }

    /// Whether etcd keeps its quorum while these go, one after the other. A control plane that was
    /// never configured can go whatever the others do.
    pub async fn check(&self, removals: &[Removal]) -> Result<()> {
        let node_refs = removals
            .iter()
            .map(|removal| &removal.node_ref)
            .filter(|node_ref| node_ref.is_control_plane());
        let node_refs: Vec<&NodeRef> = node_refs.collect();
        if node_refs.is_empty() {
            return Ok(());
        }
        let mut membership = self.membership().await;
        for node_ref in node_refs {
            if membership.member(node_ref).is_some()
                || !matches!(look(self.observer, node_ref).await, NodeState::Maintenance(_))
            {
                membership.check_quorum_without(node_ref)?;
            }
            membership.remove(node_ref);
        }
        Ok(())
    }

    /// The API moves while a control plane leaves, so a failure is tried again.
    async fn persist<T>(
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

    /// One at a time. Nothing is touched until all of them can go.
    pub async fn remove_all(&self, removals: &[Removal], has_cluster: bool) -> Result<()> {
        let failed = |removal: &Removal, error: Error| {
            error.context(format_args!("cannot remove {}", removal.node_ref.name)).after_changes()
        };
        if has_cluster && !removals.is_empty() {
            self.check(removals).await?;
            // Only etcd tells for sure whether a node is one of its members.
            let has_etcd = async || match self.membership().await.healthy.is_empty() {
                true => Ok(Err("no control plane is healthy".into())),
                false => Ok(Ok(())),
            };
            self.persist("etcd, before any node is removed", has_etcd).await?;
            for removal in removals {
                self.await_reach(removal).await.map_err(|error| failed(removal, error))?;
            }
        }
        for removal in removals {
            self.remove(removal, has_cluster).await.map_err(|error| failed(removal, error))?;
        }
        Ok(())
    }

    async fn remove(&self, removal: &Removal, has_cluster: bool) -> Result<()> {
        if has_cluster {
            self.retire(removal, &Task::new(&removal.node_ref.name)).await?;
        }
        self.observer.state.forget(&removal.node_ref.name)?;
        self.observer.state.forget_reach(&removal.node_ref.name)?;
        self.targets.destroy(removal.machine.as_slice()).await
    }

    async fn node_of(&self, node_ref: &NodeRef) -> Result<Option<NodeReport>> {
        let nodes = self.observer.kubernetes.nodes().await?;
        Ok(NodeReport::find(&nodes, &node_ref.name, &self.listed).cloned())
    }

    /// While Kubernetes hears from it, a silent machine that we cannot destroy is not dead.
    async fn can_go_unheard(
        &self,
        Removal { node_ref, machine }: &Removal,
    ) -> Result<Result<(), String>> {
        let is_ready = machine.is_none()
            && self.node_of(node_ref).await?.is_some_and(|node| node.trouble.is_none());
        Ok(if is_ready { Err("Kubernetes says that it is Ready".into()) } else { Ok(()) })
    }

    async fn await_reach(&self, removal: &Removal) -> Result<()> {
        let in_reach = async || match look(self.observer, &removal.node_ref).await {
            NodeState::Configured(..) | NodeState::Busy(_) => Ok(Ok(())),
            // One in maintenance mode may be its successor.
            NodeState::Unreachable(_) | NodeState::Foreign | NodeState::Maintenance(_) => {
                self.can_go_unheard(removal).await
            }
        };
        self.persist(&an_answer(&removal.node_ref), in_reach).await.map_err(|error| {
            error.hint("switch it off, or list it with its `address` for one more `up`")
        })
    }

    async fn retire(
        &self,
        removal @ Removal { node_ref, machine }: &Removal,
        task: &Task,
    ) -> Result<()> {
        let kubernetes = &self.observer.kubernetes;
        self.check(std::slice::from_ref(removal)).await?;
        let node = self
            .persist("the Kubernetes API", async || self.node_of(node_ref).await.map(Ok))
            .await?;
        if let Some(node) = node.as_ref().filter(|node| node.trouble.is_none()) {
            task.step("draining");
            let drain = Drain::new(kubernetes, &node.name, DrainReason::Removal);
            self.persist("its pods to leave", async || drain.round().await).await?;
        }
        // Its Node may not tell its role, and etcd does.
        self.persist("it to leave etcd", async || self.leave_etcd(node_ref, task).await).await?;
        let is_in_doubt = node.is_some() && self.may_be_superseded(node_ref).await?;
        let after = match machine {
            Some(_) => AfterReset::Destroyed,
            None if self.listed.contains(&node_ref.name) => AfterReset::Reinstalled,
            None => AfterReset::Released,
        };
        let timeout = self.timeout.min(RESET_TIMEOUT);
        let end = async || match reset(self.observer, node_ref, after, timeout, task).await? {
            Reset::Unreached => Ok(self.can_go_unheard(removal).await?.map(|()| Reset::Unreached)),
            Reset::Done if is_in_doubt => Ok(Ok(Reset::Unreached)),
            outcome => Ok(Ok(outcome)),
        };
        let outcome = self.persist(&an_answer(node_ref), end).await?;
        if after != AfterReset::Destroyed {
            outcome.report(node_ref)?;
        }
        if let Some(node) = node {
            self.persist("its Node to be deleted", async || {
                kubernetes.delete(&["api", "v1", "nodes", &node.name]).await.map(Ok)
            })
            .await?;
        }
        Ok(())
    }

    /// Whether what waits at its address could be either the machine, reset, or its successor.
    async fn may_be_superseded(&self, node_ref: &NodeRef) -> Result<bool> {
        Ok(self.observer.state.installed(&node_ref.name, None)?.is_none()
            && matches!(look(self.observer, node_ref).await, NodeState::Maintenance(_)))
    }

    async fn leave_etcd(&self, node_ref: &NodeRef, task: &Task) -> Result<Result<(), String>> {
        let membership = self.membership().await;
        let member = membership.member(node_ref);
        let is_other = |name: &str| member.is_none() || name != node_ref.short_name();
        let Some((_, other)) = membership.healthy.iter().find(|(name, _)| is_other(name)) else {
            return Ok(Err("no other control plane is healthy".into()));
        };
        let Some(member) = member else { return Ok(Ok(())) };
        membership.check_quorum_without(node_ref)?;
        task.step("leaving etcd");
        match membership.healthy.iter().find(|(name, _)| name == node_ref.short_name()) {
            Some((_, own)) => own.connection.leave_etcd().await?,
            None => other.connection.remove_etcd_member(member.id).await?,
        }
        Ok(Err("it is still a member".into()))
    }
}
