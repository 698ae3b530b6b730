//! Starts the boot server for a project, and records what it learns.

use std::fs::File;

use super::machines::{self, ServedMachines};
use crate::cluster::desired::DesiredCluster;
use crate::cluster::load::Loaded;
use crate::cluster::state::{Served, State};
use crate::error::{self, Result};
use crate::netboot::{Event, EventKind, Ports, Server};
use crate::provider::Boot;

pub struct Serving {
    pub(super) server: Server,
    /// If the project's nodes are served: their state folder, and the lock that keeps other servers out.
    pub(super) state: Option<(State, File)>,
}

pub async fn start(
    served_machines: ServedMachines<'_>,
    ports: Ports,
    desired: &DesiredCluster,
    state: &State,
    loaded: &Loaded<'_>,
    sole_server: File,
) -> Result<Serving> {
    error::all(
        served_machines.nodes.iter().map(|node| state.installed(node.name(), node.node_ref.mac)),
    )?;
    let configs = served_machines.options.serve_configs;
    let nodes = served_machines.nodes.iter().map(|node| machines::entry(node, configs)).collect();
    state.record_served(&Served { url: ports.endpoint.url(""), configs, nodes })?;
    let mut lock_entries = loaded.lock_entries.borrow().clone();
    let mut boot_config =
        served_machines.fetch(&ports.endpoint, &loaded.fetcher, &mut lock_entries).await?;
    loaded.lock_entries.replace(lock_entries);
    // A seed's URL is derived from the secrets, so they must be on disk first.
    if served_machines.is_standalone
        || served_machines.nodes.iter().any(|node| node.node_ref.boot == Boot::Seed)
    {
        loaded.save(desired).await?;
    }
    for machine in &mut boot_config.machines {
        machine.token = machine.machine_id.node.as_ref().map(|name| desired.token(name));
    }
    let records = state.clone();
    // A node whose record cannot be read may be installed, so it counts as installed.
    boot_config.is_installed =
        Box::new(move |node, mac| !matches!(records.installed(node, mac), Ok(None)));
    let records = state.clone();
    boot_config.withholds_config =
        Box::new(move |node| !matches!(records.may_be_installed(node), Ok(false)));
    Ok(Serving {
        server: Server::start(ports, boot_config),
        state: Some((state.clone(), sole_server)),
    })
}

impl Serving {
    /// Records leases and boots in `.talosimg/`, and passes each event on. It returns only with a
    /// failure.
    pub async fn relay(&self, mut tell: impl FnMut(&Event) -> Result<()>) -> Result<()> {
        loop {
            let event = self.server.next_event().await?;
            if let Some(((state, _), node)) =
                self.state.as_ref().zip(event.machine_id.node.as_ref())
            {
                match (event.event, event.machine_id.mac.zip(event.address)) {
                    (EventKind::Lease, Some((mac, address))) => state.record_lease(mac, address)?,
                    (EventKind::Kernel | EventKind::Seeded | EventKind::Config, _) => {
                        state.end_rearm(node)?
                    }
                    _ => {}
                }
            }
            tell(&event)?;
        }
    }
}
