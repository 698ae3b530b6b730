//! Starts the boot server for a project, and records what it learns.

use std::fs::File;
use std::time::Duration;

use super::machines::{self, ServedMachines};
use crate::cluster::desired::DesiredCluster;
use crate::cluster::load::Loaded;
use crate::cluster::state::{Served, State};
use crate::error::{self, Result};
use crate::model::MachineIds;
use crate::netboot::{BootConfig, Endpoint, Event, EventKind, Server, SightingsFile};
use crate::provider::Boot;
use crate::{process, progress, watch};

/// Sightings are saved together, so that a flood of requests is not a flood of writes.
const SAVE_PAUSE: Duration = Duration::from_secs(1);

/// The server that `up` runs.
pub struct Serving {
    pub(super) server: Server,
    pub(super) state: State,
    pub(super) _sole_server: File,
}

/// The record by which `up` tells whether a running server serves a node as the project has it.
pub fn served(served_machines: &ServedMachines, endpoint: &Endpoint) -> Served {
    let configs = served_machines.options.serve_configs;
    let nodes = served_machines.nodes.iter().map(|node| machines::entry(node, configs)).collect();
    Served { url: endpoint.url(""), configs, nodes, reloading: false }
}

/// Downloads all that the nodes will be offered.
pub async fn boot_config(
    served_machines: &ServedMachines<'_>,
    endpoint: &Endpoint,
    desired: &DesiredCluster,
    state: &State,
    loaded: &Loaded<'_>,
) -> Result<BootConfig> {
    error::all(
        served_machines.nodes.iter().map(|node| state.installed(node.name(), &node.node_ref.ids)),
    )?;
    let mut lock_entries = loaded.lock_entries.borrow().clone();
    let mut boot_config =
        served_machines.fetch(endpoint, &loaded.fetcher, &mut lock_entries).await?;
    loaded.lock_entries.replace(lock_entries);
    // A seed's URL is derived from the secrets, so they must be on disk first.
    let saves = served_machines.is_standalone
        || served_machines.nodes.iter().any(|node| node.node_ref.boot == Boot::Seed);
    // A lock that changed during the downloads is newer than ours, and starts a reload.
    if saves && !watch::is_outdated(&loaded.sources.project.lock_file().path) {
        loaded.save(desired).await?;
    }
    for machine in &mut boot_config.machines {
        machine.token = machine.machine_id.node.as_ref().map(|name| desired.token(name));
    }
    let records = state.clone();
    // A node whose record cannot be read may be installed, so it counts as installed.
    boot_config.is_installed =
        Box::new(move |node, ids| !matches!(records.installed(node, ids), Ok(None)));
    let records = state.clone();
    boot_config.withholds_config =
        Box::new(move |node| !matches!(records.may_be_installed(node), Ok(false)));
    Ok(boot_config)
}

/// Records leases and boots in `.talosimg/`, and passes each event on. It returns only with a
/// failure.
pub async fn relay(
    server: &Server,
    state: Option<&State>,
    mut tell: impl FnMut(&Event) -> Result<()>,
) -> Result<()> {
    loop {
        let event = server.next_event().await?;
        if let Some((state, node)) = state.zip(event.machine_id.node.as_ref()) {
            match (event.event, event.address) {
                (EventKind::Lease, Some(address)) => {
                    let ids =
                        MachineIds { macs: Vec::from_iter(event.machine_id.mac), uuid: event.uuid };
                    state.record_lease(&ids, address)?
                }
                (EventKind::Kernel | EventKind::Seeded | EventKind::Config, _) => {
                    state.end_rearm(node)?
                }
                _ => {}
            }
        }
        tell(&event)?;
    }
}

/// It never returns. A file that cannot be written is no reason to stop booting machines.
pub async fn save_sightings(server: &Server, file: &SightingsFile) -> Result<()> {
    loop {
        tokio::time::sleep(SAVE_PAUSE).await;
        let (new, file) = (server.take_sightings(), file.clone());
        if !new.is_empty()
            && let Err(error) = process::blocking(move || file.add(new)).await
        {
            progress::warn_once(error.context("cannot remember the machines"));
        }
    }
}

impl Serving {
    /// It returns only with a failure.
    pub async fn relay(&self, tell: impl FnMut(&Event) -> Result<()>) -> Result<()> {
        let (server, file) = (&self.server, SightingsFile::in_folder(&self.state.dir));
        tokio::try_join!(relay(server, Some(&self.state), tell), save_sightings(server, &file))
            .map(drop)
    }
}
