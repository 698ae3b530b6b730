//! `serve`: runs the boot server until it is stopped.

use std::sync::Arc;

use super::machines::{self, ServeOptions, ServedMachines};
use super::server::{self, Serving};
use super::{arrivals, records};
use crate::cluster::desired::DesiredNode;
use crate::cluster::load::{FactoryAccess, Loaded};
use crate::cluster::observe::Observer;
use crate::cluster::state;
use crate::error::{Error, Kind, Result};
use crate::image::{Fetcher, LockEntries};
use crate::netboot::{Event, Server};
use crate::project::Project;
use crate::{concurrent, progress};

/// It returns only with a failure.
pub async fn serve(
    project: Option<&Project>,
    fetcher: Arc<Fetcher>,
    options: ServeOptions,
    announce: impl FnOnce(&Server) -> Result<()>,
    tell: impl FnMut(&Event) -> Result<()>,
) -> Result<()> {
    let has_served_nodes =
        project.map(machines::served_entries).transpose()?.is_some_and(|all| !all.is_empty());
    let Some(project) = project.filter(|_| has_served_nodes) else {
        let served_machines = ServedMachines::new(project, &[], &options)?;
        let ports = served_machines.bind(&options.spec)?;
        let mut lock_entries = LockEntries::default();
        let boot_config =
            served_machines.fetch(&ports.endpoint, &fetcher, &mut lock_entries).await?;
        fetcher.pins.save(&lock_entries, true)?;
        // Release the cache, or `cache prune` would wait until the server ends.
        drop(fetcher);
        let serving = Serving { server: Server::start(ports, boot_config), state: None };
        announce(&serving.server)?;
        return serving.relay(tell).await;
    };
    let sole_server = state::exclude_other_servers(project)?.ok_or_else(|| {
        Error::input("another talosimg is serving this project").hint("stop that one first")
    })?;
    let loaded = Loaded::read(project, &fetcher, FactoryAccess::Post).await?;
    let desired = loaded.desire_from_lock()?;
    loaded.secrets_file.refuse_shared_if_unlocked(project)?;
    let observer = Observer::of(project, &desired)?;
    let served_machines = ServedMachines::new(Some(project), &desired.nodes, &options)?;
    let ports = served_machines.bind(&options.spec)?;
    let nodes = served_machines.nodes.clone();
    records::begin_records(&loaded, &desired)?;
    if options.serve_configs {
        check_before_configs(&nodes, &observer, &loaded).await?;
    }
    let serving =
        server::start(served_machines, ports, &desired, &observer.state, &loaded, sole_server)
            .await?;
    drop((loaded, fetcher));
    announce(&serving.server)?;
    let watches = nodes.iter().map(|node| arrivals::watch(node, &observer, &serving.server));
    tokio::try_join!(serving.relay(tell), concurrent::try_join(watches)).map(drop)
}

/// Checks the installers, because a node never reports a failed pull. It also polls each node once,
/// so that a lost record does not expose the config of a node that is installed.
async fn check_before_configs(
    nodes: &[&DesiredNode],
    observer: &Observer,
    loaded: &Loaded<'_>,
) -> Result<()> {
    for node in nodes.iter().filter(|node| node.has_own_installer()) {
        match loaded.check_installer(&node.image).await {
            Err(error) if error.kind == Kind::Failed => progress::warn_once(error),
            checked => checked?,
        }
    }
    let seen =
        concurrent::try_join(nodes.iter().map(|node| arrivals::poll(node, observer, true))).await?;
    for (node, _) in nodes.iter().zip(seen).filter(|(_, seen)| seen.is_none()) {
        let name = node.name();
        if observer.state.may_be_installed(name)? {
            progress::warn(format_args!(
                "{name} gets no config, since it does not answer and the record of whether it is \
                 installed is lost; if it is not, run `talosimg serve --rearm {name}`"
            ));
        }
    }
    Ok(())
}
