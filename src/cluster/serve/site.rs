//! Reads what a standing server serves: at its start, and again at each reload.

use std::fs::File;
use std::sync::Arc;

use super::machines::{self, ServeOptions, ServedMachines};
use super::{arrivals, records, server};
use crate::cluster::desired::{DesiredCluster, DesiredNode};
use crate::cluster::load::{FactoryAccess, Loaded};
use crate::cluster::observe::Observer;
use crate::cluster::state::{self, Served, State};
use crate::error::{Error, Kind, Result};
use crate::image::{Fetcher, LockEntries};
use crate::netboot::{BootConfig, Endpoint, Ports, Server};
use crate::project::Project;
use crate::{concurrent, progress};

/// They are dropped after each reading, because `cache prune` waits while a fetcher exists.
pub struct Inputs {
    pub project: Option<Project>,
    pub fetcher: Arc<Fetcher>,
    pub options: ServeOptions,
}

/// The project's nodes, if the server has any.
pub struct Site(Option<Nodes>);

struct Nodes {
    desired: DesiredCluster,
    observer: Observer,
    served: Served,
}

/// What stays the same from one reading to the next.
#[derive(Default)]
pub struct SiteReader {
    sockets: Option<Sockets>,
    /// The lock that keeps other servers out, and the state folder that it is for.
    sole_server: Option<File>,
    state: Option<State>,
}

struct Sockets {
    requested: Endpoint,
    bound: Endpoint,
    boots_machines: bool,
}

impl Site {
    pub fn state(&self) -> Option<&State> {
        self.0.as_ref().map(|nodes| &nodes.observer.state)
    }

    pub fn record_served(&self) -> Result<()> {
        self.0.iter().try_for_each(|nodes| nodes.observer.state.record_served(&nodes.served))
    }

    pub async fn watch_arrivals(&self, server: &Server) -> Result<()> {
        let Some(Nodes { desired, observer, served }) = &self.0 else { return Ok(()) };
        let nodes = desired.nodes.iter().filter(|node| served.nodes.contains_key(node.name()));
        concurrent::try_join(nodes.map(|node| arrivals::watch(node, observer, server)))
            .await
            .map(drop)
    }
}

impl SiteReader {
    /// The first reading also returns the server's ports.
    pub async fn read(&mut self, inputs: Inputs) -> Result<(Site, BootConfig, Option<Ports>)> {
        let Inputs { project, fetcher, options } = &inputs;
        let entries = project.as_ref().map(machines::served_entries).transpose()?;
        let Some(project) = project.as_ref().filter(|_| entries.is_some_and(|all| !all.is_empty()))
        else {
            let served_machines = ServedMachines::new(project.as_ref(), &[], options)?;
            let (endpoint, ports) = self.listen(&served_machines)?;
            let mut lock_entries = LockEntries::default();
            let config = served_machines.fetch(&endpoint, fetcher, &mut lock_entries).await?;
            fetcher.pins.save(&lock_entries, true)?;
            (self.sole_server, self.state) = (None, None);
            return Ok((Site(None), config, ports));
        };
        if self.sole_server.is_none() {
            let taken = || {
                Error::input("another talosimg is serving this project").hint("stop that one first")
            };
            self.sole_server = Some(state::exclude_other_servers(project)?.ok_or_else(taken)?);
        }
        let loaded = Loaded::read(project, fetcher, FactoryAccess::Post).await?;
        let desired = loaded.desire_from_lock()?;
        loaded.secrets_file.refuse_shared_if_unlocked(project)?;
        let observer = Observer::of(project, &desired)?;
        let served_machines = ServedMachines::new(Some(project), &desired.nodes, options)?;
        let (endpoint, ports) = self.listen(&served_machines)?;
        records::begin_records(&loaded, &desired)?;
        if options.serve_configs {
            check_before_configs(&served_machines.nodes, &observer, &loaded).await?;
        }
        let (served, state) = (server::served(&served_machines, &endpoint), &observer.state);
        self.state = Some(state.clone());
        match ports {
            // The sockets are open, so an `up` that starts during the downloads can rely on them.
            Some(_) => state.record_served(&served)?,
            None => self.mark_reloading(true)?,
        }
        let config =
            server::boot_config(&served_machines, &endpoint, &desired, state, &loaded).await?;
        Ok((Site(Some(Nodes { desired, observer, served })), config, ports))
    }

    /// Tells `up` whether to wait for this server.
    pub fn mark_reloading(&self, reloading: bool) -> Result<()> {
        self.state
            .iter()
            .try_for_each(|state| state.record_served(&Served { reloading, ..state.served()? }))
    }

    fn listen(&mut self, served_machines: &ServedMachines) -> Result<(Endpoint, Option<Ports>)> {
        let (requested, boots_machines) =
            (Endpoint::new(&served_machines.options.spec)?, served_machines.boots_machines());
        let Some(sockets) = &self.sockets else {
            let ports = served_machines.bind(requested.clone())?;
            self.sockets =
                Some(Sockets { requested, bound: ports.endpoint.clone(), boots_machines });
            return Ok((ports.endpoint.clone(), Some(ports)));
        };
        let old = &sockets.requested;
        let changes = [
            (
                "`serve.interface`",
                (&requested.interface, requested.subnet) != (&old.interface, old.subnet),
            ),
            ("`serve.advertise`", requested.address != old.address),
            ("`serve.httpPort`", requested.http_port != old.http_port),
            ("`serve.dhcp`", requested.dhcp != old.dhcp),
            ("`serve.status`", requested.status != old.status),
            ("whether machines boot from the network", boots_machines && !sockets.boots_machines),
        ];
        if let Some((what, _)) = changes.iter().find(|(_, has_changed)| *has_changed) {
            return Err(Error::input(format!(
                "{what} has changed, and a running server keeps its sockets"
            ))
            .hint("restart it"));
        }
        served_machines.check_addresses(&requested).map(|()| (sockets.bound.clone(), None))
    }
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
