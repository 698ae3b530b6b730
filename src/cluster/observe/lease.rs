//! Finds a node that has booted from the network and has only a DHCP lease.

use super::Observer;
use super::observer::Observation;
use crate::cluster::desired::nodes::NodeRef;
use crate::cluster::observed::NodeState;
use crate::concurrent;
use crate::error::Result;
use crate::kubernetes::is_same_host;
use crate::model::{Address, Host};
use crate::provider::Boot;

impl Observer {
    /// Where the node is dialled once it is configured.
    pub fn address_of(&self, node_ref: &NodeRef) -> Option<Address> {
        node_ref.address.clone().or_else(|| self.lease_of(node_ref))
    }

    pub(super) fn lease_of(&self, node_ref: &NodeRef) -> Option<Address> {
        let ids = Some(&node_ref.ids).filter(|_| node_ref.boot == Boot::Network)?;
        let discovered = || {
            let own = self
                .sightings
                .iter()
                .filter(|seen| seen.booted && ids.matches(seen.mac, seen.uuid));
            own.max_by_key(|seen| seen.last_seen)?.address
        };
        self.state.lease(ids).or_else(discovered).map(|ip| Host::from(ip).into())
    }

    /// Another machine may have been given the lease since. The node then counts as unreachable.
    pub(super) async fn observe_at_lease(
        &self,
        node_ref: &NodeRef,
        lease: &Address,
    ) -> Observation {
        let (state, connection) = self.observe_at(node_ref, lease).await;
        let is_other = state.info().is_some_and(|info| !info.hardware.fits(&node_ref.ids));
        if is_other || matches!(state, NodeState::Foreign) {
            let why = format!("another machine answers at its last lease, {lease}");
            return (NodeState::unreachable(why), None);
        }
        (state, connection)
    }

    /// Asks Kubernetes for the addresses of the unreachable nodes, because a running node can get
    /// a new lease while our server is not listening. Returns whether it found any.
    pub async fn refresh_leases(
        &self,
        nodes: &[NodeRef],
        observations: &[Observation],
    ) -> Result<bool> {
        let unreachable = (nodes.iter().zip(observations))
            .filter(|(_, (state, _))| matches!(state, NodeState::Unreachable(_)));
        Ok(concurrent::try_join(unreachable.map(|(node, _)| self.refresh_lease(node)))
            .await?
            .contains(&true))
    }

    pub async fn refresh_lease(&self, node_ref: &NodeRef) -> Result<bool> {
        let ids = &node_ref.ids;
        if ids.is_empty() || node_ref.address.is_some() || node_ref.boot != Boot::Network {
            return Ok(false);
        }
        // Several Nodes may have similar names. `observe_at_lease` picks the right one by its hardware.
        let mut nodes = self.kubernetes.nodes().await.unwrap_or_default();
        nodes.retain(|node| is_same_host(&node.name, node_ref.name.as_ref()));
        for ip in nodes.into_iter().flat_map(|node| node.addresses) {
            if Some(ip) != self.state.lease(ids)
                && self
                    .observe_at_lease(node_ref, &Host::from(ip).into())
                    .await
                    .0
                    .running()
                    .is_some()
            {
                return self.state.record_lease(ids, ip).map(|()| true);
            }
        }
        Ok(false)
    }
}
