//! Runs the boot server while `up` waits for nodes to boot.

use super::machines::{self, ExtraMachines, ServeOptions, ServedMachines};
use super::server::{self, Serving};
use crate::cluster::desired::{DesiredCluster, DesiredNode};
use crate::cluster::load::Loaded;
use crate::cluster::observed::{NodeState, ObservedNodes};
use crate::cluster::state::{self, State};
use crate::error::{self, Error, Result};
use crate::netboot::Seed;
use crate::progress;
use crate::provider::Boot;

/// Starts the server if a node is yet to boot. It also starts it for a node that waits at a DHCP
/// lease, because that node may get another lease with its config. A failure to start for only
/// that reason is a warning.
pub async fn serve_for_up(
    loaded: &Loaded<'_>,
    desired: &DesiredCluster,
    observed: &ObservedNodes,
    state: &State,
) -> Result<Option<Serving>> {
    let (mut unbooted, mut leased) = (Vec::new(), Vec::new());
    for (node, node_state) in desired.nodes.iter().zip(&observed.states) {
        let has_only_a_lease =
            node.node_ref.boot == Boot::Network && node.node_ref.address.is_none();
        if observed.unbooted.contains(node.name()) {
            unbooted.push(node);
        } else if has_only_a_lease
            && matches!(node_state, NodeState::Maintenance(_) | NodeState::Busy(_))
        {
            leased.push(node);
        }
    }
    match (unbooted.is_empty(), leased.is_empty()) {
        (true, true) => Ok(None),
        (true, false) => {
            Ok(serve_nodes(loaded, desired, &leased, state).await.unwrap_or_else(|error| {
                progress::warn(error.context("a change of lease would go unheard"));
                None
            }))
        }
        _ => serve_nodes(loaded, desired, &[unbooted, leased].concat(), state).await,
    }
}

/// Returns None if `talosimg serve` is running already, and serves these nodes as they are now.
async fn serve_nodes(
    loaded: &Loaded<'_>,
    desired: &DesiredCluster,
    awaited: &[&DesiredNode],
    state: &State,
) -> Result<Option<Serving>> {
    let project = loaded.sources.project;
    let Some(sole_server) = state::exclude_other_servers(project)? else {
        let served = state.served()?;
        error::all(awaited.iter().map(|node| machines::entry(node, served.configs)).map(
            |(name, digest)| {
                if served.nodes.get(&name) == Some(&digest) {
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
        extras: ExtraMachines::default(),
        serve_configs: false,
    };
    let mut served_machines = ServedMachines::new(Some(project), &desired.nodes, &options)?;
    served_machines.keep_for_up(awaited);
    let ports = served_machines.bind(&options.spec)?;
    let serving =
        server::start(served_machines, ports, desired, state, loaded, sole_server).await?;
    let (endpoint, boot_config) = (serving.server.endpoint(), serving.server.site());
    let are_ours = awaited.iter().all(|node| node.machine.is_some());
    progress::note(format_args!(
        "{endpoint}{}",
        if are_ours { "" } else { "; power the machines on" }
    ));
    let is_hand_made = |seed: &Seed| {
        awaited
            .iter()
            .any(|node| node.machine.is_none() && node.node_ref.machine_id() == seed.machine_id)
    };
    for seed in boot_config
        .machines
        .iter()
        .filter_map(|machine| Seed::of(machine, endpoint))
        .filter(is_hand_made)
    {
        progress::note(format_args!("{}: SMBIOS serial {}", seed.machine_id, seed.serial));
    }
    crate::netboot::router_settings(endpoint, boot_config).lines().for_each(progress::note);
    Ok(Some(serving))
}
