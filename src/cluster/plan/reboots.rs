//! The plan of `reboot`.

use super::guards;
use super::steps::{Action, Plan};
use crate::cluster::desired::{DesiredCluster, NodeRef};
use crate::cluster::observed::{Membership, NodeState};
use crate::error::{Error, Problems, Result};
use crate::model::NodeName;

/// `states` are those of all desired nodes.
pub fn reboots(
    desired: &DesiredCluster,
    states: &[NodeState],
    etcd: &Membership,
    names: &[NodeName],
    drains: bool,
) -> Result<Plan> {
    let (mut plan, mut problems) = (Plan::default(), Problems::default());
    let mut nodes = Vec::from_iter(
        desired.nodes.iter().zip(states).filter(|(node, _)| names.contains(node.name())),
    );
    nodes.sort_by_key(|(node, _)| !node.is_control_plane());
    for (node, state) in nodes {
        let checked = match state {
            NodeState::Configured(info, running) => guards::check_machine(node, info)
                .and_then(|()| guards::check_hostname(node, running))
                .and_then(|()| guards::check_cluster_name(&running.config, &node.config))
                .and_then(|()| check_can_reboot(etcd, &node.node_ref)),
            _ => Err(Error::input("it is not running in the cluster")
                .hint("`talosimg up` starts a machine that is off; reset one that hangs through its cloud or its BMC")),
        };
        problems.keep(checked.map_err(|error| error.context(node)));
        plan.step(
            Action::Reboot,
            node.name(),
            if drains { "after a drain" } else { "with no drain" },
        );
        if node.is_control_plane() && desired.control_planes().count() == 1 {
            plan.note(
                node.name(),
                "it is the only control plane, so the Kubernetes API is down meanwhile",
            );
        }
    }
    problems.finish().map(|()| plan)
}

/// Checks that etcd keeps its quorum while the node is down. A member that is not healthy gives it
/// nothing, and the only member has no other to wait for.
pub fn check_can_reboot(etcd: &Membership, node: &NodeRef) -> Result<()> {
    let voters = Vec::from_iter(etcd.members.iter().filter(|member| !member.is_learner));
    let staying = voters
        .iter()
        .filter(|own| own.hostname != node.short_name() && etcd.healthy_as(&own.hostname).is_some())
        .count();
    if !node.is_control_plane()
        || etcd.healthy_as(node.short_name()).is_none()
        || voters.len() == 1
        || staying > voters.len() / 2
    {
        return Ok(());
    }
    Err(Error::input(format!(
        "without it, etcd would have {staying} healthy of {} members, which is no quorum",
        voters.len()
    ))
    .hint("first repair a control plane, or add one"))
}
