//! Taking a node out of the cluster: drain, leave etcd, reset, delete the Node, delete the machine.
//! Each step looks first, so that a rerun goes on where a run was stopped.

mod departed;
mod membership;
mod reset;
pub mod shared_etcd;

use std::time::Duration;

pub use self::departed::{departed, recorded_as_departed, seat};
use self::membership::Membership;
pub use self::reset::{Fate, Reset, reset, wipe_of};
use super::fleet::Fleet;
use super::kubernetes::{Absence, Drain, NodeReport, is_same_host};
use super::layout::Seat;
use super::observe::{Observer, Sight};
use crate::deadline::Deadline;
use crate::error::{Error, Kind, Result};
use crate::model::{Name, NodeName};
use crate::progress::Task;
use crate::provider::Found;

/// Long enough for a server to reboot.
const RESET_TIMEOUT: Duration = Duration::from_secs(10 * 60);

#[derive(Clone)]
pub struct Removal {
    pub seat: Seat,
    /// With its target, if `up` made it.
    pub machine: Option<(Name, Found)>,
}

async fn look(observer: &Observer, seat: &Seat) -> Sight {
    identify(observer, seat, observer.look_at_home(seat).await)
}

/// What is at its address, unless that is another node, such as an autoscaler's with its old lease.
pub fn identify(observer: &Observer, seat: &Seat, sight: Sight) -> Sight {
    let name =
        sight.running().map(|running| running.config.hostname().or(running.hostname.as_deref()));
    match name {
        Some(name) if !name.is_some_and(|name| is_same_host(name, seat.name.as_ref())) => {
            Sight::Foreign
        }
        _ if sight.running().is_some_and(|own| observer.other_cluster(own).is_some()) => {
            Sight::Foreign
        }
        _ => sight,
    }
}

fn an_answer(seat: &Seat) -> String {
    format!("{seat} to answer on its Talos API, or to go down")
}

pub struct Remover<'a> {
    pub observer: &'a Observer,
    pub fleet: &'a Fleet,
    /// Listed or departed.
    pub control_planes: Vec<Seat>,
    /// All nodes of the project.
    pub listed: Vec<NodeName>,
    pub timeout: Duration,
}

impl Remover<'_> {
    async fn membership(&self) -> Membership {
        Membership::see(self.observer, &self.control_planes).await
    }

    /// Whether it is a member of etcd that is not well, and so keeps others from joining.
    pub async fn is_dead_member(&self, seat: &Seat) -> bool {
        let membership = self.membership().await;
        membership.member(seat).is_some()
            && !membership.healthy.iter().any(|(name, _)| name == seat.short_name())
    }

    /// Whether etcd keeps its quorum while these go, one after the other. A control plane that was
    /// never configured can go whatever the others do.
    pub async fn check(&self, removals: &[Removal]) -> Result<()> {
        let seats =
            removals.iter().map(|removal| &removal.seat).filter(|seat| seat.is_control_plane());
        let seats: Vec<&Seat> = seats.collect();
        if seats.is_empty() {
            return Ok(());
        }
        let mut membership = self.membership().await;
        for seat in seats {
            if membership.member(seat).is_some()
                || !matches!(look(self.observer, seat).await, Sight::Maintenance(_))
            {
                membership.check_quorum_without(seat)?;
            }
            membership.remove(seat);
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
                Ok(Err(obstacle)) => obstacle,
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
            error.context(format_args!("cannot remove {}", removal.seat.name)).after_changes()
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
            self.retire(removal, &Task::new(&removal.seat.name)).await?;
        }
        self.observer.state.forget(&removal.seat.name)?;
        self.observer.state.forget_reach(&removal.seat.name)?;
        self.fleet.destroy(removal.machine.as_slice()).await
    }

    async fn node_of(&self, seat: &Seat) -> Result<Option<NodeReport>> {
        let nodes = self.observer.kubernetes.nodes().await?;
        Ok(NodeReport::find(&nodes, &seat.name, &self.listed).cloned())
    }

    /// While Kubernetes hears from it, a silent machine that we cannot destroy is not dead.
    async fn can_go_unheard(
        &self,
        Removal { seat, machine }: &Removal,
    ) -> Result<Result<(), String>> {
        let is_ready = machine.is_none()
            && self.node_of(seat).await?.is_some_and(|node| node.trouble.is_none());
        Ok(if is_ready { Err("Kubernetes says that it is Ready".into()) } else { Ok(()) })
    }

    async fn await_reach(&self, removal: &Removal) -> Result<()> {
        let in_reach = async || match look(self.observer, &removal.seat).await {
            Sight::Configured(..) | Sight::Busy(_) => Ok(Ok(())),
            // One in maintenance mode may be its successor.
            Sight::Unknown(_) | Sight::Foreign | Sight::Maintenance(_) => {
                self.can_go_unheard(removal).await
            }
        };
        self.persist(&an_answer(&removal.seat), in_reach).await.map_err(|error| {
            error.hint("switch it off, or list it with its `address` for one more `up`")
        })
    }

    async fn retire(
        &self,
        removal @ Removal { seat, machine }: &Removal,
        task: &Task,
    ) -> Result<()> {
        let kubernetes = &self.observer.kubernetes;
        self.check(std::slice::from_ref(removal)).await?;
        let node =
            self.persist("the Kubernetes API", async || self.node_of(seat).await.map(Ok)).await?;
        if let Some(node) = node.as_ref().filter(|node| node.trouble.is_none()) {
            task.step("draining");
            let drain = Drain::new(kubernetes, &node.name, Absence::ForGood);
            self.persist("its pods to leave", async || drain.round().await).await?;
        }
        // Its Node may not tell its role, and etcd does.
        self.persist("it to leave etcd", async || self.leave_etcd(seat, task).await).await?;
        let is_in_doubt = node.is_some() && self.may_be_superseded(seat).await?;
        let fate = match machine {
            Some(_) => Fate::Destroyed,
            None if self.listed.contains(&seat.name) => Fate::Reinstalled,
            None => Fate::Released,
        };
        let timeout = self.timeout.min(RESET_TIMEOUT);
        let end = async || match reset(self.observer, seat, fate, timeout, task).await? {
            Reset::Unreached => Ok(self.can_go_unheard(removal).await?.map(|()| Reset::Unreached)),
            Reset::Done if is_in_doubt => Ok(Ok(Reset::Unreached)),
            outcome => Ok(Ok(outcome)),
        };
        let outcome = self.persist(&an_answer(seat), end).await?;
        if fate != Fate::Destroyed {
            outcome.report(seat)?;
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
    async fn may_be_superseded(&self, seat: &Seat) -> Result<bool> {
        Ok(self.observer.state.installed(&seat.name, None)?.is_none()
            && matches!(look(self.observer, seat).await, Sight::Maintenance(_)))
    }

    async fn leave_etcd(&self, seat: &Seat, task: &Task) -> Result<Result<(), String>> {
        let membership = self.membership().await;
        let member = membership.member(seat);
        let is_other = |name: &str| member.is_none() || name != seat.short_name();
        let Some((_, other)) = membership.healthy.iter().find(|(name, _)| is_other(name)) else {
            return Ok(Err("no other control plane is healthy".into()));
        };
        let Some(member) = member else { return Ok(Ok(())) };
        membership.check_quorum_without(seat)?;
        task.step("leaving etcd");
        match membership.healthy.iter().find(|(name, _)| name == seat.short_name()) {
            Some((_, own)) => own.connection.leave_etcd().await?,
            None => other.connection.remove_etcd_member(member.id).await?,
        }
        Ok(Err("it is still a member".into()))
    }
}
