//! `machines`: lists the machines that the boot server has heard, with their hardware.

use serde::Serialize;

use crate::cluster::desired::NodeList;
use crate::concurrent;
use crate::error::Result;
use crate::model::{Address, Host, NodeName};
use crate::netboot::{Sighting, SightingsFile};
use crate::project::Project;
use crate::talos::api::{self, ApiError};
use crate::talos::inventory::Inventory;

#[derive(Serialize)]
pub struct DiscoveredMachine {
    #[serde(flatten)]
    pub sighting: Sighting,
    /// Set if the project has listed the machine since.
    pub node: Option<NodeName>,
    /// None unless the machine waits in maintenance mode.
    pub hardware: Option<Inventory>,
    /// Why the hardware is not known.
    pub detail: Option<String>,
}

pub async fn machines(
    project: Option<&Project>,
    file: &SightingsFile,
) -> Result<Vec<DiscoveredMachine>> {
    let node_list =
        project.filter(|own| own.file.cluster.is_some()).map(NodeList::new).transpose()?;
    let mut sightings = file.read()?;
    sightings.sort_by_key(|own| (!own.booted, own.first_seen, own.mac));
    let describe = sightings.into_iter().map(async |mut sighting| {
        let (hardware, detail) = match inventory(&sighting).await {
            Ok(inventory) => (Some(inventory), None),
            Err(why) => (None, Some(why)),
        };
        sighting.uuid = hardware.as_ref().and_then(|own| own.uuid).or(sighting.uuid);
        let macs = hardware.iter().flat_map(|own| &own.links).map(|link| link.mac);
        let macs = Vec::from_iter(macs.chain([sighting.mac]));
        let node = node_list
            .iter()
            .flat_map(|list| &list.entries)
            .find(|entry| macs.iter().any(|mac| entry.ids().matches(*mac, sighting.uuid)));
        DiscoveredMachine { sighting, node: node.map(|entry| entry.name.clone()), hardware, detail }
    });
    Ok(concurrent::join(describe).await)
}

async fn inventory(sighting: &Sighting) -> Result<Inventory, String> {
    let ip = sighting
        .address
        .filter(|_| sighting.booted)
        .ok_or("it has not booted Talos from this server")?;
    let read = async {
        let connection = api::in_maintenance(&Address::from(Host::from(ip))).await?;
        let (hardware, capacity) = tokio::try_join!(connection.hardware(), connection.capacity())?;
        Ok::<_, ApiError>((hardware, capacity))
    };
    match read.await {
        // The DHCP server may have given the address to another machine since.
        Ok((hardware, _)) if !hardware.has_mac(sighting.mac) => {
            Err(format!("another machine answers at {ip}"))
        }
        Ok((hardware, capacity)) => Ok(Inventory::new(&hardware, capacity)),
        Err(error) => Err(format!("it is not in maintenance mode at {ip}: {error}")),
    }
}
