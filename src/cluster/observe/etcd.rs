//! Who is in etcd, and whether it can spare one of them.

use super::{NodeInfo, NodeState, Observer};
use crate::cluster::apply::removal::look;
use crate::cluster::desired::nodes::NodeRef;
use crate::concurrent;
use crate::error::{Error, Result};
use crate::talos::api::EtcdMember;

/// etcd as its healthy members show it.
pub struct Membership {
    pub members: Vec<EtcdMember>,
    /// Each with its name.
    pub healthy: Vec<(String, Box<NodeInfo>)>,
    control_planes: Vec<NodeRef>,
}

impl Membership {
    pub async fn see(observer: &Observer, control_planes: &[NodeRef]) -> Self {
        let node_states =
            concurrent::join(control_planes.iter().map(|node_ref| look(observer, node_ref))).await;
        let mut membership = Self {
            members: Vec::new(),
            healthy: Vec::new(),
            control_planes: control_planes.into(),
        };
        for (node_ref, node_state) in control_planes.iter().zip(node_states) {
            if let NodeState::Configured(machine, running) = node_state
                && running.service("etcd").is_some_and(|etcd| etcd.is_healthy)
                && let Ok(members) = machine.connection.etcd_members().await
            {
                membership.members = members;
                membership.healthy.push((node_ref.short_name().into(), machine));
            }
        }
        membership
    }

    /// One that was added and never started has no name, vote or data, and keeps all others out.
    pub fn member(&self, node_ref: &NodeRef) -> Option<&EtcdMember> {
        // etcd knows only the first label, which a worker may share with a control plane.
        let is_namesake = |other: &NodeRef| {
            other.short_name() == node_ref.short_name() && other.name != node_ref.name
        };
        if !node_ref.is_control_plane() && self.control_planes.iter().any(is_namesake) {
            return None;
        }
        let is_unstarted = |member: &&EtcdMember| {
            node_ref.is_control_plane() && member.is_learner && member.hostname.is_empty()
        };
        let named = self.members.iter().find(|member| member.hostname == node_ref.short_name());
        named.or_else(|| self.members.iter().find(is_unstarted))
    }

    /// Only from this picture of it.
    pub fn remove(&mut self, node_ref: &NodeRef) {
        self.members.retain(|member| member.hostname != node_ref.short_name());
    }

    /// The removal needs a quorum of those there are, and must leave one of those that stay.
    pub fn check_quorum_without(&self, node_ref: &NodeRef) -> Result<()> {
        let voters: Vec<&EtcdMember> =
            self.members.iter().filter(|member| !member.is_learner).collect();
        let staying: Vec<_> =
            voters.iter().filter(|member| member.hostname != node_ref.short_name()).collect();
        let healthy = staying
            .iter()
            .filter(|member| self.healthy.iter().any(|(name, _)| *name == member.hostname))
            .count();
        if healthy > staying.len() / 2 {
            return Ok(());
        }
        Err(Error::input(format!(
            "without {}, etcd would have {healthy} healthy of {} members, which is no quorum",
            node_ref.name,
            staying.len()
        ))
        .hint("mend or add another control plane first"))
    }
}
