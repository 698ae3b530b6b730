//! Decides when nodes are removed, and refuses a removal that would break the cluster.

use super::steps::{Action, Plan, Step};
use crate::cluster::desired::{DesiredCluster, NodeRef};
use crate::cluster::observed::{Membership, Observed, Removal};
use crate::error::{Error, Result};
use crate::model::Subject;
use crate::provider::Machine;
use crate::talos::api::EtcdMember;

pub struct Removals {
    /// The nodes to remove before any machine is created: the node of `--replace`, and dead etcd
    /// members, which keep new members from joining.
    pub first: Vec<Removal>,
    /// The nodes to remove once all the nodes that stay are healthy.
    pub last: Vec<Removal>,
}

impl Removals {
    pub fn iter(&self) -> impl Iterator<Item = &Removal> {
        self.first.iter().chain(&self.last)
    }
}

pub fn add(
    plan: &mut Plan,
    desired: &DesiredCluster,
    observed: &Observed,
    prunes: bool,
) -> Result<Removals> {
    let replaced = observed.replaced.iter().map(|replaced| &replaced.removal);
    let pruned = observed.orphans.iter().filter(|_| prunes).cloned();
    let (mut first, last): (Vec<Removal>, _) = pruned.partition(|Removal { node_ref, .. }| {
        node_ref.is_control_plane() && observed.etcd.is_dead_member(node_ref)
    });
    first.extend(replaced.cloned());
    let removals = Removals { first, last };
    removals.iter().try_for_each(|removal| check_endpoint_stays(desired, &removal.node_ref))?;
    // The quorum for `last` is checked when their turn comes, because more members may join before
    // then.
    if !desired.is_for_restore {
        check_quorum(&observed.etcd, &removals.first)?;
    }

    let replacements = observed.replaced.iter().map(|replaced| match replaced.is_lost {
        true => Step::new(
            Action::Remove,
            &replaced.removal.node_ref.name,
            "to be made again; its machine is given up with the dead host",
        ),
        false => step(&replaced.removal, "to be made again"),
    });
    plan.steps.splice(..0, replacements);
    let (list, why) = match prunes {
        true => (&mut plan.steps, "it has left the project"),
        false => (&mut plan.pending, "it has left the project, which is for `talosimg up --prune`"),
    };
    list.extend(observed.orphans.iter().map(|removal| step(removal, why)));
    for (_, Machine { id, name, place, .. }) in &observed.stale {
        let command = if prunes { "" } else { "; that is for `talosimg up --prune`" };
        let detail = format!(
            "it was {name} until {place} was given up, and still has the cluster's keys{command}"
        );
        list.push(Step::new(
            Action::Destroy,
            Subject::Resource(format!("{id} on {place}")),
            detail,
        ));
    }
    Ok(removals)
}

fn step(Removal { node_ref, machine }: &Removal, why: &str) -> Step {
    let end = match machine {
        Some((_, machine)) => format!("destroys {} on {}", machine.id, machine.place),
        None => node_ref.wipe().to_string(),
    };
    Step::new(Action::Remove, &node_ref.name, format!("{why}; {end}"))
}

/// The endpoint of a cluster that began with one control plane is that node's own address.
fn check_endpoint_stays(desired: &DesiredCluster, leaving: &NodeRef) -> Result<()> {
    let endpoint = &desired.cluster.endpoint;
    let is_there =
        |node: &NodeRef| node.address.as_ref().is_some_and(|address| address.host == *endpoint);
    if is_there(leaving) && !desired.nodes.iter().any(|node| is_there(&node.node_ref)) {
        return Err(Error::input(format!(
            "{} has the cluster's endpoint, {endpoint}",
            leaving.name
        ))
        .hint("keep a control plane at that address"));
    }
    Ok(())
}

/// Checks that etcd keeps its quorum while these nodes leave, one after the other. A control plane
/// that was never configured can leave whatever the health of the others.
pub fn check_quorum(etcd: &Membership, removals: &[Removal]) -> Result<()> {
    let mut etcd = etcd.clone();
    for node in
        removals.iter().map(|removal| &removal.node_ref).filter(|node| node.is_control_plane())
    {
        if !etcd.unconfigured.contains(&node.name) {
            check_quorum_without(&etcd, node)?;
        }
        etcd.members.retain(|member| member.hostname != node.short_name());
    }
    Ok(())
}

/// More than half of the voting members that stay must be healthy.
pub fn check_quorum_without(etcd: &Membership, node: &NodeRef) -> Result<()> {
    let voters = etcd.members.iter().filter(|member| !member.is_learner);
    let staying: Vec<&EtcdMember> =
        voters.filter(|member| member.hostname != node.short_name()).collect();
    let healthy =
        staying.iter().filter(|member| etcd.healthy_as(&member.hostname).is_some()).count();
    if healthy > staying.len() / 2 {
        return Ok(());
    }
    Err(Error::input(format!(
        "without {}, etcd would have {healthy} healthy of {} members, which is no quorum",
        node.name,
        staying.len()
    ))
    .hint("first repair a control plane, or add one; if the quorum is lost for good, use `talosimg etcd restore`"))
}
