//! Which control planes are in etcd, and which of them are healthy.

use crate::cluster::desired::NodeRef;
use crate::model::NodeName;
use crate::talos::api::EtcdMember;

/// etcd as the healthy control planes show it.
#[derive(Clone, Default)]
pub struct Membership {
    /// Empty if no control plane is healthy. The quorum check then refuses every removal.
    pub members: Vec<EtcdMember>,
    /// The control planes that were asked.
    pub control_planes: Vec<NodeRef>,
    /// The control planes whose etcd is healthy and has listed its members.
    pub healthy: Vec<NodeRef>,
    /// The nodes to be removed that wait in maintenance mode, and so run no etcd.
    pub unconfigured: Vec<NodeName>,
}

impl Membership {
    /// The node's etcd member.
    ///
    /// A member that was added but never started has no name, and it keeps all others from joining.
    /// It is taken to belong to a control plane that has no named member.
    pub fn member(&self, node: &NodeRef) -> Option<&EtcdMember> {
        // etcd knows only the first label of a name, which a worker may share with a control plane.
        let has_same_label =
            |other: &NodeRef| other.short_name() == node.short_name() && other.name != node.name;
        if !node.is_control_plane() && self.control_planes.iter().any(has_same_label) {
            return None;
        }
        let is_unstarted = |member: &&EtcdMember| {
            node.is_control_plane() && member.is_learner && member.hostname.is_empty()
        };
        let named = self.members.iter().find(|member| member.hostname == node.short_name());
        named.or_else(|| self.members.iter().find(is_unstarted))
    }

    /// The healthy control plane that has this name in etcd.
    pub fn healthy_as(&self, hostname: &str) -> Option<&NodeRef> {
        self.healthy.iter().find(|node| node.short_name() == hostname)
    }

    /// Whether the node is a member that is not healthy. etcd takes no new member while it has one.
    pub fn is_dead_member(&self, node: &NodeRef) -> bool {
        self.member(node).is_some() && self.healthy_as(node.short_name()).is_none()
    }
}
