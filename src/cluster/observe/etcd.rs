//! Reads etcd's membership from the control planes.

use super::observer::{Connections, Observation, Observer};
use crate::cluster::desired::NodeRef;
use crate::cluster::observed::{Membership, NodeState, Removal};
use crate::concurrent;
use crate::talos::bootstrap::Etcd;

impl Observer {
    /// Also returns the connections to the healthy control planes.
    pub async fn membership(&self, control_planes: &[NodeRef]) -> (Membership, Connections) {
        let observations =
            concurrent::join(control_planes.iter().map(|node| self.observe_for_removal(node)))
                .await;
        let mut membership =
            Membership { control_planes: control_planes.into(), ..Membership::default() };
        let mut connections = Connections::new();
        for (node, observation) in control_planes.iter().zip(observations) {
            if let (NodeState::Configured(_, running), Some(connection)) = observation
                && running.has_healthy_etcd()
                && let Ok(members) = connection.etcd_members().await
            {
                membership.members = members;
                membership.healthy.push(node.clone());
                connections.insert(node.name.clone(), connection);
            }
        }
        (membership, connections)
    }

    /// Whether any of these control planes is in an etcd that works.
    pub async fn has_quorum(&self, observations: &[Observation]) -> bool {
        let answers = observations.iter().map(async |observation| match observation {
            (NodeState::Configured(_, running), Some(connection))
                if running.etcd == Etcd::HasData =>
            {
                running.has_healthy_etcd()
                    || connection.etcd_status().await.is_ok_and(|status| status.leader.is_some())
            }
            _ => false,
        });
        concurrent::join(answers).await.contains(&true)
    }

    /// What the planner needs to tell whether etcd can lose these nodes. If all of them are
    /// workers, it needs nothing.
    pub async fn membership_for(
        &self,
        control_planes: &[NodeRef],
        removals: &[&Removal],
    ) -> Membership {
        let leaving = removals.iter().map(|removal| &removal.node_ref);
        let leaving: Vec<&NodeRef> = leaving.filter(|node| node.is_control_plane()).collect();
        if leaving.is_empty() {
            return Membership::default();
        }
        let (mut membership, _) = self.membership(control_planes).await;
        for node in leaving {
            if membership.member(node).is_none()
                && let (NodeState::Maintenance(_), _) = self.observe_for_removal(node).await
            {
                membership.unconfigured.push(node.name.clone());
            }
        }
        membership
    }
}
