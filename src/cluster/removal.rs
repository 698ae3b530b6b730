//! Taking a node out of the cluster: drain, leave etcd, reset, delete the Node, delete the machine.
//! Each step looks first, so that a rerun goes on where a run was stopped.

use std::cell::OnceCell;
use std::time::{Duration, Instant};

use futures_util::future::join_all;

use super::blueprint::Blueprint;
use super::fleet::Fleet;
use super::layout::{Boot, Seat};
use super::observe::{Machine, Observer, Sight};
use crate::deadline::Deadline;
use crate::error::{Error, Kind, Result};
use crate::model::{Host, Name};
use crate::progress::{self, Task};
use crate::project::Role;
use crate::provider::Found;
use crate::talos::api::{EtcdMember, Stage, Wipe};
use crate::talos::config::{CLUSTER_LABEL, NODE_LABEL};

const DOUBT: Duration = Duration::from_secs(60);
const CONTROL_PLANE_LABEL: &str = "node-role.kubernetes.io/control-plane";

#[derive(Clone)]
pub struct Removal {
    pub seat: Seat,
    /// With its target, if `up` made it.
    pub machine: Option<(Name, Found)>,
}

/// One that boots from the network can start from nothing. Any other must keep Talos.
pub fn wipe_of(seat: &Seat) -> Wipe {
    if seat.boot == Boot::Network { Wipe::SystemDisk } else { Wipe::Data }
}

/// Our nodes that have left the project. A node that someone made from a copy of one of our configs
/// has the cluster's label too, but not with its own name.
pub async fn departed(
    blueprint: &Blueprint,
    observer: &Observer,
    has_api: bool,
    must_know: bool,
) -> Result<Vec<Removal>> {
    let (kubernetes, id) = (&observer.kubernetes, blueprint.credentials.secrets.cluster_id());
    let mut nodes = match if has_api { kubernetes.nodes().await } else { Ok(Vec::new()) } {
        Err(error) if must_know => {
            return Err(error.context("cannot tell which nodes have left the project"));
        }
        // `up` must be able to mend a cluster whose API is down.
        listed => listed.unwrap_or_default(),
    };
    let is_listed = |name: &str| blueprint.nodes.iter().any(|node| node.seat.short_name() == name);
    nodes.retain(|node| {
        let own = node.name.split('.').next().unwrap_or_default();
        node.labels.get(CLUSTER_LABEL) == Some(&id)
            && node.labels.get(NODE_LABEL).is_some_and(|label| label == own)
            && !is_listed(own)
    });
    let seat = |name, role, ip: Option<_>| Seat {
        name,
        role,
        address: ip.map(|ip| Host::from(ip).into()),
        maintenance_address: None,
        mac: None,
        boot: Boot::Elsewhere,
    };
    let mut removals = Vec::new();
    for (target, found) in &blueprint.departed {
        let mut own = seat(found.name.clone(), found.role, found.public.or(found.ip));
        if is_listed(own.short_name()) {
            return Err(Error::input(format!(
                "{} has a machine on {target}, and is on another target now",
                found.name
            ))
            .hint("give the new one another name"));
        }
        let node = nodes
            .iter()
            .position(|node| node.labels[NODE_LABEL] == own.short_name())
            .map(|at| nodes.remove(at));
        own.address = own.address.or_else(|| Some(Host::from(*node?.addresses.first()?).into()));
        removals.push(Removal { seat: own, machine: Some((target.clone(), found.clone())) });
    }
    for node in nodes {
        let role = if node.labels.contains_key(CONTROL_PLANE_LABEL) {
            Role::ControlPlane
        } else {
            Role::Worker
        };
        let own =
            node.name.parse().ok().map(|name| seat(name, role, node.addresses.first().copied()));
        removals.extend(own.map(|seat| Removal { seat, machine: None }));
    }
    Ok(removals)
}

/// What is at its address, unless that is another node, such as an autoscaler's with its old lease.
async fn look(observer: &Observer, seat: &Seat) -> Sight {
    let sight = observer.look_at_home(seat).await;
    let name = sight
        .running()
        .map(|running| running.config.short_hostname().or(running.hostname.as_deref()));
    match name {
        Some(name) if name != Some(seat.short_name()) => Sight::Foreign,
        _ => sight,
    }
}

/// Returns once it is no longer a node of ours, or with false if it is silent.
pub async fn reset(observer: &Observer, seat: &Seat, task: &Task) -> Result<bool> {
    let mut deadline = Deadline::minutes(5, format_args!("{seat} to reset"));
    let (mut was_sent, mut in_doubt_since) = (false, None::<Instant>);
    loop {
        match look(observer, seat).await {
            Sight::Configured(machine, _) if !was_sent => {
                task.step("resetting");
                // First, since afterwards a silent node could not be told from one that is off.
                observer.state.forget(&seat.name)?;

                match machine.connection.reset(wipe_of(seat)).await {
                    Ok(()) => was_sent = true,
                    Err(fault) if fault.is_passing() => in_doubt_since = Some(Instant::now()),
                    Err(fault) => {
                        return Err(Error::from(fault).context(format_args!("cannot reset {seat}")));
                    }
                }
            }
            Sight::Busy(stage) => was_sent |= stage == Stage::Resetting,
            Sight::Configured(..) => {}
            // The outage that swallowed the reply may have swallowed the call too.
            Sight::Unknown(_)
                if !was_sent && in_doubt_since.is_some_and(|since| since.elapsed() < DOUBT) => {}
            Sight::Maintenance(_) => return observer.state.forget(&seat.name).map(|()| true),
            Sight::Unknown(_) | Sight::Foreign => return Ok(was_sent),
        }
        deadline.pause().await?;
    }
}

pub struct Remover<'a> {
    pub observer: &'a Observer,
    pub fleet: &'a Fleet,
    /// Listed or departed.
    pub control_planes: Vec<Seat>,
    pub timeout: Duration,
}

/// etcd as its healthy members show it.
struct Membership {
    members: Vec<EtcdMember>,
    /// Each with its name.
    healthy: Vec<(String, Box<Machine>)>,
}

impl Membership {
    /// One that was added and never started has no name, vote or data, and keeps all others out.
    fn member(&self, seat: &Seat) -> Option<&EtcdMember> {
        let is_unstarted = |member: &&EtcdMember| {
            seat.is_control_plane() && member.is_learner && member.hostname.is_empty()
        };
        let named = self.members.iter().find(|member| member.hostname == seat.short_name());
        named.or_else(|| self.members.iter().find(is_unstarted))
    }

    /// The removal needs a quorum of those there are, and must leave one of those that stay.
    fn check_quorum_without(&self, seat: &Seat) -> Result<()> {
        let voters: Vec<&EtcdMember> =
            self.members.iter().filter(|member| !member.is_learner).collect();
        let staying: Vec<_> =
            voters.iter().filter(|member| member.hostname != seat.short_name()).collect();
        let healthy = staying
            .iter()
            .filter(|member| self.healthy.iter().any(|(name, _)| *name == member.hostname))
            .count();
        if healthy > staying.len() / 2 {
            return Ok(());
        }
        Err(Error::input(format!(
            "without {}, etcd would have {healthy} healthy of {} members, which is no quorum",
            seat.name,
            staying.len()
        ))
        .hint("mend or add another control plane first"))
    }
}

impl Remover<'_> {
    async fn membership(&self) -> Membership {
        let sights =
            join_all(self.control_planes.iter().map(|seat| look(self.observer, seat))).await;
        let mut membership = Membership { members: Vec::new(), healthy: Vec::new() };
        for (seat, sight) in self.control_planes.iter().zip(sights) {
            if let Sight::Configured(machine, running) = sight
                && running.service("etcd").is_some_and(|etcd| etcd.is_healthy)
                && let Ok(members) = machine.connection.etcd_members().await
            {
                membership.members = members;
                membership.healthy.push((seat.short_name().into(), machine));
            }
        }
        membership
    }

    /// Whether it is a member of etcd that is not well, and so keeps others from joining.
    pub async fn is_dead_member(&self, seat: &Seat) -> bool {
        let membership = self.membership().await;
        membership.member(seat).is_some()
            && !membership.healthy.iter().any(|(name, _)| name == seat.short_name())
    }

    /// A control plane that was never configured can go whatever the others do.
    pub async fn check(&self, seat: &Seat) -> Result<()> {
        if !seat.is_control_plane() {
            return Ok(());
        }
        let membership = self.membership().await;
        match membership.member(seat).is_none()
            && matches!(look(self.observer, seat).await, Sight::Maintenance(_))
        {
            true => Ok(()),
            false => membership.check_quorum_without(seat),
        }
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

    pub async fn remove(&self, removal: &Removal, has_cluster: bool) -> Result<()> {
        let task = Task::new(&removal.seat.name);
        let steps = async {
            if has_cluster {
                self.retire(removal, &task).await?;
            }
            self.observer.state.forget(&removal.seat.name)?;
            self.fleet.destroy(removal.machine.as_slice()).await
        };
        steps.await.map_err(|error: Error| {
            error.context(format_args!("cannot remove {}", removal.seat.name)).after_changes()
        })
    }

    async fn retire(&self, Removal { seat, machine }: &Removal, task: &Task) -> Result<()> {
        let kubernetes = &self.observer.kubernetes;
        self.check(seat).await?;
        let find = async || {
            let nodes = kubernetes.nodes().await?;
            Ok(nodes
                .into_iter()
                .find(|node| node.name.split('.').next() == Some(seat.short_name())))
        };
        let node = self.persist("the Kubernetes API", async || find().await.map(Ok)).await?;
        // The pods of a dead node would never end.
        if let Some(node) = node.as_ref().filter(|node| node.trouble.is_none()) {
            task.step("draining");
            let first = OnceCell::new();
            self.persist("its pods to leave", async || kubernetes.drain(&node.name, &first).await)
                .await?;
        }
        // Its Node may not tell its role, and etcd does.
        self.persist("it to leave etcd", async || self.leave_etcd(seat, task).await).await?;
        // While Kubernetes hears from it, a silent machine that we cannot destroy is not dead.
        let end = async || {
            let was_reset = reset(self.observer, seat, task).await?;
            let is_over = was_reset
                || machine.is_some()
                || find().await?.is_none_or(|node| node.trouble.is_some());
            Ok(is_over.then_some(was_reset).ok_or("Kubernetes says that it is Ready".into()))
        };
        if !self.persist("it to answer on its Talos API, or to go down", end).await?
            && machine.is_none()
        {
            progress::warn(format_args!(
                "{seat} does not answer, so its disk may still hold the cluster's keys"
            ));
        }
        if let Some(node) = node {
            self.persist("its Node to be deleted", async || {
                kubernetes.delete(&["api", "v1", "nodes", &node.name]).await.map(Ok)
            })
            .await?;
        }
        Ok(())
    }

    async fn leave_etcd(&self, seat: &Seat, task: &Task) -> Result<Result<(), String>> {
        let membership = self.membership().await;
        let Some((_, other)) =
            membership.healthy.iter().find(|(name, _)| name != seat.short_name())
        else {
            return Ok(Err("no other control plane is healthy".into()));
        };
        let Some(member) = membership.member(seat) else { return Ok(Ok(())) };
        membership.check_quorum_without(seat)?;
        task.step("leaving etcd");
        match membership.healthy.iter().find(|(name, _)| name == seat.short_name()) {
            Some((_, own)) => own.connection.leave_etcd().await?,
            None => other.connection.remove_etcd_member(member.id).await?,
        }
        Ok(Err("it is still a member".into()))
    }
}
