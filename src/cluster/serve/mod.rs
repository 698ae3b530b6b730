//! Running the boot server: for `serve`, and for as long as `up` needs it.

mod arrivals;
mod roster;

use std::fs::File;
use std::sync::Arc;

use futures_util::future::try_join_all;

use self::roster::Roster;
pub use self::roster::{Guest, Guests};
use super::blueprint::{Blueprint, Wanted};
use super::desired::{self, Lookup};
use super::layout::{Boot, Layout, Member, pick};
use super::observe::{Observer, Sight, Survey};
use super::state::{self, Served, State};
use crate::error::{self, Error, Kind, Result};
use crate::image::bundle::Manifest;
use crate::image::{self, Findings, Overrides, Supply};
use crate::model::NodeName;
use crate::netboot::{Event, Happening, ImageOrder, Loaders, Ports, Seed, Server};
use crate::project::{Project, ServeSpec};
use crate::{progress, suggest};

pub struct ServeOptions {
    pub spec: ServeSpec,
    pub guests: Guests,
    pub serve_configs: bool,
}

pub struct Serving {
    server: Server,
    /// Where the project's nodes are served, with the sole right to do so.
    state: Option<(State, File)>,
}

/// A pool whose target is misspelt must not pass for one that is not served, or its installed nodes
/// would be booted as guests.
fn served_members(project: &Project) -> Result<Vec<Member<'_>>> {
    if project.file.cluster.is_none() {
        return Ok(Vec::new());
    }
    let layout = Layout::new(project)?;
    error::all(layout.spec.pools.iter().map(|(name, pool)| {
        pick("target", pool.target.as_ref(), &project.file.targets)
            .map_err(|error| error.at(layout.locate(&["pools", name.as_ref()])))
    }))?;
    Ok(layout.members.into_iter().filter(|member| member.boot() != Boot::Elsewhere).collect())
}

/// Returns only with a failure.
pub async fn serve(
    project: Option<&Project>,
    supply: Arc<Supply>,
    options: ServeOptions,
    announce: impl FnOnce(&Server) -> Result<()>,
    tell: impl FnMut(&Event) -> Result<()>,
) -> Result<()> {
    let has_served_nodes =
        project.map(served_members).transpose()?.is_some_and(|all| !all.is_empty());
    let Some(project) = project.filter(|_| has_served_nodes) else {
        let roster = Roster::new(project, &[], &options)?;
        let ports = roster.bind(&options.spec)?;
        let mut findings = Findings::default();
        let site = roster.stock(&ports.endpoint, &supply, &mut findings).await?;
        supply.pins.save(&findings, true)?;
        // Or `cache prune` would wait for the server to end.
        drop(supply);
        let serving = Serving { server: Server::start(ports, site), state: None };
        announce(&serving.server)?;
        return serving.relay(tell).await;
    };
    let sole_server = state::exclude_other_servers(project)?.ok_or_else(|| {
        Error::input("another talosimg is serving this project").hint("stop that one first")
    })?;
    let blueprint = Blueprint::draw(project, &supply, Lookup::Post).await?;
    blueprint.credentials.refuse_shared_if_unlocked(project)?;
    let observer = Observer::of(project, &blueprint)?;
    let roster = Roster::new(Some(project), &blueprint.nodes, &options)?;
    let ports = roster.bind(&options.spec)?;
    let nodes = roster.nodes.clone();
    begin_records(project, &blueprint, &supply)?;
    if options.serve_configs {
        check_before_configs(&nodes, &observer, &supply).await?;
    }
    let serving = start(roster, ports, &blueprint, &observer.state, &supply, sole_server).await?;
    drop(supply);
    announce(&serving.server)?;
    let watches = nodes.iter().map(|node| arrivals::watch(node, &observer, &serving.server));
    tokio::try_join!(serving.relay(tell), try_join_all(watches)).map(drop)
}

/// A node never reports a failed pull, and a lost record must not open an installed node's config.
async fn check_before_configs(
    nodes: &[&Wanted],
    observer: &Observer,
    supply: &Supply,
) -> Result<()> {
    for node in nodes.iter().filter(|node| node.has_own_installer()) {
        match node.image.check_installer(&supply.factory).await {
            Err(error) if error.kind == Kind::Failed => progress::warn_once(error.to_string()),
            checked => checked?,
        }
    }
    let seen = try_join_all(nodes.iter().map(|node| arrivals::look(node, observer, true))).await?;
    for (node, _) in nodes.iter().zip(seen).filter(|(_, seen)| seen.is_none()) {
        let name = &node.seat.name;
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
    blueprint: &Blueprint,
    supply: &Supply,
) -> Result<()> {
    let served = blueprint.nodes.iter().filter(|node| node.seat.boot != Boot::Elsewhere);
    let names: Vec<&NodeName> = served.map(|node| &node.seat.name).collect();
    State::new(project, blueprint.credentials.secrets.cluster_id())
        .begin_records(supply.pins.cluster().is_none(), &names)
}

async fn start(
    roster: Roster<'_>,
    ports: Ports,
    blueprint: &Blueprint,
    state: &State,
    supply: &Arc<Supply>,
    sole_server: File,
) -> Result<Serving> {
    error::all(roster.nodes.iter().map(|node| state.installed(&node.seat.name, node.seat.mac)))?;
    let configs = roster.options.serve_configs;
    let nodes = roster.nodes.iter().map(|node| roster::entry(node, configs)).collect();
    state.record_served(&Served { url: ports.endpoint.url(""), configs, nodes })?;
    let mut findings = blueprint.findings.borrow().clone();
    let mut site = roster.stock(&ports.endpoint, supply, &mut findings).await?;
    blueprint.findings.replace(findings);
    // A seed's URL comes from the secrets.
    if roster.is_standalone || roster.nodes.iter().any(|node| node.seat.boot == Boot::Seed) {
        blueprint.save(supply).await?;
    }
    for machine in &mut site.machines {
        machine.token = machine.who.node.as_ref().map(|name| blueprint.token(name));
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
    blueprint: &Blueprint,
    survey: &Survey,
    state: &State,
    supply: &Arc<Supply>,
) -> Result<Option<Serving>> {
    let (mut unbooted, mut leased) = (Vec::new(), Vec::new());
    for (node, sight) in blueprint.nodes.iter().zip(&survey.sights) {
        let has_only_a_lease = node.seat.boot == Boot::Network && node.seat.address.is_none();
        if survey.unbooted.contains(&node.seat.name) {
            unbooted.push(node);
        } else if has_only_a_lease && matches!(sight, Sight::Maintenance(_) | Sight::Busy(_)) {
            leased.push(node);
        }
    }
    match (unbooted.is_empty(), leased.is_empty()) {
        (true, true) => Ok(None),
        (true, false) => Ok(serve_nodes(project, blueprint, &leased, state, supply)
            .await
            .unwrap_or_else(|error| {
                progress::warn(error.context("a change of lease would go unheard"));
                None
            })),
        _ => serve_nodes(project, blueprint, &[unbooted, leased].concat(), state, supply).await,
    }
}

/// None if this project's server is running already, and serves these nodes as they are now.
async fn serve_nodes(
    project: &Project,
    blueprint: &Blueprint,
    awaited: &[&Wanted],
    state: &State,
    supply: &Arc<Supply>,
) -> Result<Option<Serving>> {
    let Some(sole_server) = state::exclude_other_servers(project)? else {
        let served = state.served()?;
        error::all(awaited.iter().map(|node| roster::entry(node, served.configs)).map(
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
    let options =
        ServeOptions { spec: project.serve(), guests: Guests::default(), serve_configs: false };
    let mut roster = Roster::new(Some(project), &blueprint.nodes, &options)?;
    roster.keep_for_up(awaited);
    let ports = roster.bind(&options.spec)?;
    let serving = start(roster, ports, blueprint, state, supply, sole_server).await?;
    let (endpoint, site) = (serving.server.endpoint(), serving.server.site());
    let are_ours = awaited.iter().all(|node| node.provision.is_some());
    progress::note(format_args!(
        "{endpoint}{}",
        if are_ours { "" } else { "; power the machines on" }
    ));
    let is_hand_made = |seed: &Seed| {
        awaited.iter().any(|node| node.provision.is_none() && node.seat.who() == seed.who)
    };
    for seed in
        site.machines.iter().filter_map(|machine| Seed::of(machine, endpoint)).filter(is_hand_made)
    {
        progress::note(format_args!("{}: SMBIOS serial {}", seed.who, seed.serial));
    }
    crate::netboot::router_settings(endpoint, site).lines().for_each(progress::note);
    Ok(Some(serving))
}

impl Serving {
    /// Keeps what outlasts the server, and passes each event on. Returns only with a failure.
    pub(super) async fn relay(&self, mut tell: impl FnMut(&Event) -> Result<()>) -> Result<()> {
        loop {
            let event = self.server.next_event().await?;
            if let Some(((state, _), node)) = self.state.as_ref().zip(event.who.node.as_ref()) {
                match (event.event, event.who.mac.zip(event.address)) {
                    (Happening::Lease, Some((mac, address))) => state.record_lease(mac, address)?,
                    (Happening::Kernel | Happening::Seeded | Happening::Config, _) => {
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
        served_members(project)?.into_iter().map(|member| member.name).collect();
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
pub async fn bundle(project: &Project, supply: &Arc<Supply>) -> Result<Manifest> {
    let (mut orders, mut findings) = (Vec::new(), Findings::default());
    let members = served_members(project)?;
    let mut booted: Vec<_> =
        members.iter().filter(|member| member.boot() == Boot::Network).collect();
    booted.dedup_by_key(|member| member.pool_name);
    for member in booted {
        let definition = desired::image_of(project, member.pool)?;
        orders.push(ImageOrder::resolve(supply, definition, &mut findings).await?);
    }
    let firmwares = orders.iter().flat_map(ImageOrder::firmwares);
    Loaders::find(firmwares, project.serve().ipxe_dir.as_deref(), supply).await?;
    let images = image::select(Some(project), &[], &Overrides::default())?;
    let assets = orders.iter().flat_map(ImageOrder::assets).collect();
    let mut manifest = Manifest::of_images(supply, &images, assets, findings).await?;
    manifest.downloads.extend(Loaders::in_cache(&supply.cache));
    Ok(manifest)
}
