//! Finding a node that has booted from the network and has only a DHCP lease.

use futures_util::future::try_join_all;

use super::{Observer, Sight};
use crate::cluster::kubernetes::is_same_host;
use crate::cluster::layout::{Boot, Seat};
use crate::error::Result;
use crate::model::{Address, Host};
use crate::talos::api::Fault;

impl Observer {
    /// Where it is dialled once it is configured.
    pub fn address_of(&self, seat: &Seat) -> Option<Address> {
        seat.address.clone().or_else(|| self.lease_of(seat))
    }

    pub(super) fn lease_of(&self, seat: &Seat) -> Option<Address> {
        let mac = seat.mac.filter(|_| seat.boot == Boot::Network)?;
        self.state.lease(mac).map(|ip| Host::from(ip).into())
    }

    /// A lease may have gone to another machine since, which is nobody's mistake.
    pub(super) async fn look_at_lease(&self, seat: &Seat, lease: &Address) -> Sight {
        let sight = self.look_at(seat, lease).await;
        let machine = sight.machine().zip(seat.mac);
        if matches!(sight, Sight::Foreign)
            || machine.is_some_and(|(machine, mac)| !machine.hardware.has_mac(mac))
        {
            return Fault::Silent(format!("another machine answers at its last lease, {lease}"))
                .into();
        }
        sight
    }

    /// Asks Kubernetes for leases that were lost or have changed unheard. Returns whether it found any.
    pub async fn recall_leases(&self, seats: &[Seat], sights: &[Sight]) -> Result<bool> {
        let silent =
            seats.iter().zip(sights).filter(|(_, sight)| matches!(sight, Sight::Unknown(_)));
        Ok(try_join_all(silent.map(|(seat, _)| self.recall_lease(seat))).await?.contains(&true))
    }

    pub async fn recall_lease(&self, seat: &Seat) -> Result<bool> {
        let Some(mac) = seat.mac.filter(|_| seat.address.is_none() && seat.boot == Boot::Network)
        else {
            return Ok(false);
        };
        // The MAC tells apart Nodes whose names are alike.
        let mut nodes = self.kubernetes.nodes().await.unwrap_or_default();
        nodes.retain(|node| is_same_host(&node.name, seat.name.as_ref()));
        for ip in nodes.into_iter().flat_map(|node| node.addresses) {
            if Some(ip) != self.state.lease(mac)
                && self.look_at_lease(seat, &Host::from(ip).into()).await.running().is_some()
            {
                return self.state.record_lease(mac, ip).map(|()| true);
            }
        }
        Ok(false)
    }
}
