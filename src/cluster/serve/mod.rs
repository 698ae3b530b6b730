//! Running the boot server: for `serve`, and for as long as `up` needs it.

mod arrivals;
mod machines;

use std::fs::File;
use std::sync::Arc;

use self::machines::ServedMachines;
pub use self::machines::{ExtraMachine, ExtraMachines};
use super::desired::nodes::{Boot, NodeEntry, NodeList, pick};
use super::desired::{DesiredCluster, DesiredNode};
use super::load::images::{self, FactoryAccess};
use super::observe::{NodeState, Observed, Observer};
use super::state::{self, Served, State};
use crate::error::{self, Error, Kind, Result};
use crate::image::bundle::Manifest;
use crate::image::{self, Fetcher, LockEntries, Overrides};
use crate::model::NodeName;
use crate::netboot::{BootImageRequest, Event, EventKind, Loaders, Ports, Seed, Server};
use crate::project::{Project, ServeSpec};
use crate::{concurrent, progress, suggest};

pub struct ServeOptions {
    pub spec: ServeSpec,
    pub guests: ExtraMachines,
    pub serve_configs: bool,
}

pub struct Serving {
    server: Server,
    /// Where the project's nodes are served, with the sole right to do so.
    state: Option<(State, File)>,
}

/// A pool whose target is misspelt must not pass for one that is not served, or its installed nodes
/// would be booted as guests.
fn served_entries(project: &Project) -> Result<Vec<NodeEntry<'_>>> {
    if project.file.cluster.is_none() {
        return Ok(Vec::new());
    }
    let node_list = NodeList::new(project)?;
    error::all(node_list.spec.pools.iter().map(|(name, pool)| {
        pick("target", pool.target.as_ref(), &project.file.targets)
            .map_err(|error| error.at(node_list.locate(&["pools", name.as_ref()])))
    }))?;
    Ok(node_list.entries.into_iter().filter(|entry| entry.boot() != Boot::Elsewhere).collect())
}

/// Returns only with a failure.
pub async fn serve(
    project: Option<&Project>,
    fetcher: Arc<Fetcher>,
    options: ServeOptions,
    announce: impl FnOnce(&Server) -> Result<()>,
    tell: impl FnMut(&Event) -> Result<()>,
) -> Result<()> {
    let has_served_nodes =
        project.map(served_entries).transpose()?.is_some_and(|all| !all.is_empty());
    let Some(project) = project.filter(|_| has_served_nodes) else {
        let roster = ServedMachines::new(project, &[], &options)?;
        let ports = roster.bind(&options.spec)?;
        let mut lock_entries = LockEntries::default();
        let site = roster.stock(&ports.endpoint, &fetcher, &mut lock_entries).await?;
        fetcher.pins.save(&lock_entries, true)?;
        // Or `cache prune` would wait for the server to end.
        drop(fetcher);
        let serving = Serving { server: Server::start(ports, site), state: None };
        announce(&serving.server)?;
        return serving.relay(tell).await;
    };
    let sole_server = state::exclude_other_servers(project)?.ok_or_else(|| {
        Error::input("another talosimg is serving this project").hint("stop that one first")
    })?;
    let desired = DesiredCluster::draw(project, &fetcher, FactoryAccess::Post).await?;
    desired.secrets_file.refuse_shared_if_unlocked(project)?;
    let observer = Observer::of(project, &desired)?;
    let roster = ServedMachines::new(Some(project), &desired.nodes, &options)?;
    let ports = roster.bind(&options.spec)?;
    let nodes = roster.nodes.clone();
    begin_records(project, &desired, &fetcher)?;
    if options.serve_configs {
        check_before_configs(&nodes, &observer, &fetcher).await?;
    }
    let serving = start(roster, ports, &desired, &observer.state, &fetcher, sole_server).await?;
    drop(fetcher);
    announce(&serving.server)?;
    let watches = nodes.iter().map(|node| arrivals::watch(node, &observer, &serving.server));
    tokio::try_join!(serving.relay(tell), concurrent::try_join(watches)).map(drop)
}

/// A node never reports a failed pull, and a lost record must not open an installed node's config.
async fn check_before_configs(
    nodes: &[&DesiredNode],
    observer: &Observer,
    fetcher: &Fetcher,
) -> Result<()> {
    for node in nodes.iter().filter(|node| node.has_own_installer()) {
        match node.image.check_installer(&fetcher.factory).await {
            Err(error) if error.kind == Kind::Failed => progress::warn_once(error.to_string()),
            checked => checked?,
        }
    }
    let seen =
        concurrent::try_join(nodes.iter().map(|node| arrivals::look(node, observer, true))).await?;
    for (node, _) in nodes.iter().zip(seen).filter(|(_, seen)| seen.is_none()) {
        let name = &node.node_ref.name;
        if observer.state.is_in_doubt(name)? {
            progress::warn(format_args!(
                "{name} gets no config, since it does not answer and the record of whether it is \
                 installed is lost; if it is not, run `talosimg serve --rearm {name}`"
            ));
        }
    }
    Ok(())
}

/// Every command that can give the lock its cluster calls this, so that `serve` can later
/// tell a new cluster from one whose state folder was lost.
pub(super) fn begin_records(
    project: &Project,
    desired: &DesiredCluster,
    fetcher: &Fetcher,
) -> Result<()> {
    let served = desired.nodes.iter().filter(|node| node.node_ref.boot != Boot::Elsewhere);
    let names: Vec<&NodeName> = served.map(|node| &node.node_ref.name).collect();
    State::new(project, desired.secrets_file.secrets.cluster_id())
        .begin_records(fetcher.pins.cluster().is_none(), &names)
}

async fn start(
    roster: ServedMachines<'_>,
    ports: Ports,
    desired: &DesiredCluster,
    state: &State,
    fetcher: &Arc<Fetcher>,
    sole_server: File,
) -> Result<Serving> {
    error::all(
        roster.nodes.iter().map(|node| state.installed(&node.node_ref.name, node.node_ref.mac)),
    )?;
    let configs = roster.options.serve_configs;
    let nodes = roster.nodes.iter().map(|node| machines::entry(node, configs)).collect();
    state.record_served(&Served { url: ports.endpoint.url(""), configs, nodes })?;
    let mut lock_entries = desired.lock_entries.borrow().clone();
    let mut site = roster.stock(&ports.endpoint, fetcher, &mut lock_entries).await?;
    desired.lock_entries.replace(lock_entries);
    // A seed's URL comes from the secrets.
    if roster.is_standalone || roster.nodes.iter().any(|node| node.node_ref.boot == Boot::Seed) {
        desired.save(fetcher).await?;
    }
    for machine in &mut site.machines {
        machine.token = machine.machine_id.node.as_ref().map(|name| desired.token(name));
    }
    let records = state.clone();
    // A record that cannot be read may say so.
    site.is_installed =
        Box::new(move |node, mac| !matches!(records.installed(node, mac), Ok(None)));
    let records = state.clone();
    site.withholds_config = Box::new(move |node| !matches!(records.is_in_doubt(node), Ok(false)));
    Ok(Serving { server: Server::start(ports, site), state: Some((state.clone(), sole_server)) })
}

/// The server that `up` needs for the nodes that are yet to boot. One that waits at a lease may be
/// given another with its config, which is worth listening for, but no reason to stop.
pub(super) async fn serve_for_up(
    project: &Project,
    desired: &DesiredCluster,
    observed: &Observed,
    state: &State,
    fetcher: &Arc<Fetcher>,
) -> Result<Option<Serving>> {
    let (mut unbooted, mut leased) = (Vec::new(), Vec::new());
    for (node, node_state) in desired.nodes.iter().zip(&observed.node_states) {
        let has_only_a_lease =
            node.node_ref.boot == Boot::Network && node.node_ref.address.is_none();
        if observed.unbooted.contains(&node.node_ref.name) {
            unbooted.push(node);
        } else if has_only_a_lease
            && matches!(node_state, NodeState::Maintenance(_) | NodeState::Busy(_))
        {
            leased.push(node);
        }
    }
    match (unbooted.is_empty(), leased.is_empty()) {
        (true, true) => Ok(None),
        (true, false) => Ok(serve_nodes(project, desired, &leased, state, fetcher)
            .await
            .unwrap_or_else(|error| {
                progress::warn(error.context("a change of lease would go unheard"));
                None
            })),
        _ => serve_nodes(project, desired, &[unbooted, leased].concat(), state, fetcher).await,
    }
}

/// None if this project's server is running already, and serves these nodes as they are now.
async fn serve_nodes(
    project: &Project,
    desired: &DesiredCluster,
    awaited: &[&DesiredNode],
    state: &State,
    fetcher: &Arc<Fetcher>,
) -> Result<Option<Serving>> {
    let Some(sole_server) = state::exclude_other_servers(project)? else {
        let served = state.served()?;
        error::all(awaited.iter().map(|node| machines::entry(node, served.configs)).map(
            |(name, mark)| {
                if served.nodes.get(&name) == Some(&mark) {
                    return Ok(());
                }
                Err(Error::input(format!(
                    "the running `talosimg serve` does not serve {name} as the project has it now"
                ))
                .hint("restart it, or stop it and let `up` serve"))
            },
        ))?;
        progress::note("using this project's running `talosimg serve`");
        return Ok(None);
    };
    let options = ServeOptions {
        spec: project.serve(),
        guests: ExtraMachines::default(),
        serve_configs: false,
    };
    let mut roster = ServedMachines::new(Some(project), &desired.nodes, &options)?;
    roster.keep_for_up(awaited);
    let ports = roster.bind(&options.spec)?;
    let serving = start(roster, ports, desired, state, fetcher, sole_server).await?;
    let (endpoint, site) = (serving.server.endpoint(), serving.server.site());
    let are_ours = awaited.iter().all(|node| node.provision.is_some());
    progress::note(format_args!(
        "{endpoint}{}",
        if are_ours { "" } else { "; power the machines on" }
    ));
    let is_hand_made = |seed: &Seed| {
        awaited
            .iter()
            .any(|node| node.provision.is_none() && node.node_ref.machine_id() == seed.machine_id)
    };
    for seed in
        site.machines.iter().filter_map(|machine| Seed::of(machine, endpoint)).filter(is_hand_made)
    {
        progress::note(format_args!("{}: SMBIOS serial {}", seed.machine_id, seed.serial));
    }
    crate::netboot::router_settings(endpoint, site).lines().for_each(progress::note);
    Ok(Some(serving))
}

impl Serving {
    /// Keeps what outlasts the server, and passes each event on. Returns only with a failure.
    pub(super) async fn relay(&self, mut tell: impl FnMut(&Event) -> Result<()>) -> Result<()> {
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

pub fn rearm(project: &Project, names: &[NodeName]) -> Result<()> {
    let served: Vec<NodeName> =
        served_entries(project)?.into_iter().map(|entry| entry.name).collect();
    error::all(names.iter().filter(|name| !served.contains(name)).map(|name| {
        Err::<(), _>(
            Error::input(format!("the project has no node `{name}` that is served"))
                .hint(suggest::choice(name.as_ref(), &served)),
        )
    }))?;
    // Without a cluster in the lock, no node can be installed.
    let Some(cluster) = project.lock_file().read()?.cluster else { return Ok(()) };
    names.iter().try_for_each(|name| State::new(project, cluster.id.clone()).rearm(name))
}

/// All that `build` and `serve` need for the project.
pub async fn bundle(project: &Project, fetcher: &Arc<Fetcher>) -> Result<Manifest> {
    let (mut orders, mut lock_entries) = (Vec::new(), LockEntries::default());
    let entries = served_entries(project)?;
    let mut booted: Vec<_> = entries.iter().filter(|entry| entry.boot() == Boot::Network).collect();
    booted.dedup_by_key(|entry| entry.pool_name);
    for entry in booted {
        let definition = images::image_of(project, entry.pool)?;
        orders.push(BootImageRequest::resolve(fetcher, definition, &mut lock_entries).await?);
    }
    let firmwares = orders.iter().flat_map(BootImageRequest::firmwares);
    Loaders::find(firmwares, project.serve().ipxe_dir.as_deref(), fetcher).await?;
    let images = image::select(Some(project), &[], &Overrides::default())?;
    let assets = orders.iter().flat_map(BootImageRequest::assets).collect();
    let mut manifest = Manifest::of_images(fetcher, &images, assets, lock_entries).await?;
    manifest.downloads.extend(Loaders::in_cache(&fetcher.cache));
    Ok(manifest)
}
