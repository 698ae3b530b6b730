//! Finding a node that has booted from the network and has only a DHCP lease.

use super::{NodeState, Observer};
use crate::cluster::desired::nodes::{Boot, NodeRef};
use crate::concurrent;
use crate::error::Result;
use crate::kubernetes::is_same_host;
use crate::model::{Address, Host};
use crate::talos::api::ApiError;

impl Observer {
    /// Where it is dialled once it is configured.
    pub fn address_of(&self, node_ref: &NodeRef) -> Option<Address> {
        node_ref.address.clone().or_else(|| self.lease_of(node_ref))
    }

    pub(super) fn lease_of(&self, node_ref: &NodeRef) -> Option<Address> {
        let mac = node_ref.mac.filter(|_| node_ref.boot == Boot::Network)?;
        self.state.lease(mac).map(|ip| Host::from(ip).into())
    }

    /// A lease may have gone to another machine since, which is nobody's mistake.
    pub(super) async fn observe_at_lease(&self, node_ref: &NodeRef, lease: &Address) -> NodeState {
        let node_state = self.observe_at(node_ref, lease).await;
        let machine = node_state.machine().zip(node_ref.mac);
        if matches!(node_state, NodeState::Foreign)
            || machine.is_some_and(|(machine, mac)| !machine.hardware.has_mac(mac))
        {
            return ApiError::NoAnswer(format!(
                "another machine answers at its last lease, {lease}"
            ))
            .into();
        }
        node_state
    }

    /// Asks Kubernetes for leases that were lost or have changed unheard. Returns whether it found any.
    pub async fn recall_leases(
        &self,
        node_refs: &[NodeRef],
        node_states: &[NodeState],
    ) -> Result<bool> {
        let silent = node_refs
            .iter()
            .zip(node_states)
            .filter(|(_, node_state)| matches!(node_state, NodeState::Unreachable(_)));
        Ok(concurrent::try_join(silent.map(|(node_ref, _)| self.recall_lease(node_ref)))
            .await?
            .contains(&true))
    }

    pub async fn recall_lease(&self, node_ref: &NodeRef) -> Result<bool> {
        let Some(mac) =
            node_ref.mac.filter(|_| node_ref.address.is_none() && node_ref.boot == Boot::Network)
        else {
            return Ok(false);
        };
        // The MAC tells apart Nodes whose names are alike.
        let mut nodes = self.kubernetes.nodes().await.unwrap_or_default();
        nodes.retain(|node| is_same_host(&node.name, node_ref.name.as_ref()));
        for ip in nodes.into_iter().flat_map(|node| node.addresses) {
            if Some(ip) != self.state.lease(mac)
                && self.observe_at_lease(node_ref, &Host::from(ip).into()).await.running().is_some()
            {
                return self.state.record_lease(mac, ip).map(|()| true);
            }
        }
        Ok(false)
    }
}
