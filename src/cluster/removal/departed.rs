//! Finding our nodes that have left the project.

use futures_util::future::join_all;

use super::Removal;
use crate::cluster::kubernetes::NodeReport;
use crate::cluster::layout::{Boot, Layout, Seat};
use crate::cluster::observe::Observer;
use crate::cluster::state::Reach;
use crate::error::{Error, Result};
use crate::model::{self, Address, Host, NodeName};
use crate::project::Role;
use crate::talos::config::{CLUSTER_LABEL, NODE_LABEL};

const CONTROL_PLANE_LABEL: &str = "node-role.kubernetes.io/control-plane";

/// A node that someone made from a copy of one of our configs has the cluster's label too, but not
/// with its own name. A node of a cluster that shares our secrets has both labels, so its machine's
/// mark, its own project file or its config must give it away.
pub async fn departed(
    layout: &Layout<'_>,
    registered: &[NodeReport],
    observer: &Observer,
) -> Result<Vec<Removal>> {
    let (listed, state) = (layout.seats(), &observer.state);
    let mut theirs: Vec<NodeName> =
        layout.known.sharing_secrets.iter().map(|(_, found)| found.name.clone()).collect();
    for (_, other) in layout.project.other_clusters()? {
        if other.lock_file().read()?.cluster.is_some_and(|it| it.id == layout.known.cluster_id) {
            theirs.extend(Layout::new(&other)?.members.into_iter().map(|member| member.name));
        }
    }
    let is_listed = |name: &str| listed.iter().any(|seat| seat.short_name() == name);
    let has_left = |node: &&NodeReport| {
        node.labels.get(CLUSTER_LABEL) == Some(&layout.known.cluster_id)
            && node.labels.get(NODE_LABEL).is_some_and(|label| label == node.short_name())
            && !is_listed(node.short_name())
            && !theirs.iter().any(|name| model::first_label(name.as_ref()) == node.short_name())
    };
    let mut nodes: Vec<&NodeReport> = registered.iter().filter(has_left).collect();
    let mut removals = Vec::new();
    for (target, found) in layout.departed() {
        let address = found.dialled_at().map(Address::from);
        let mut seat = seat(found.name.clone(), found.role, address);
        if is_listed(seat.short_name()) {
            let name = &found.name;
            let message = format!("{name} has a machine on {target}, and is on another target now");
            return Err(Error::input(message).hint("give the new one another name"));
        }
        let node = nodes.extract_if(.., |node| node.short_name() == seat.short_name()).next();
        seat.address = seat.address.or_else(|| address_of(node?));
        removals.push(Removal { seat, machine: Some((target, found)) });
    }
    let mut seats = Vec::new();
    for node in nodes {
        let Ok(name) = node.name.parse() else { continue };
        let is_control_plane = node.labels.contains_key(CONTROL_PLANE_LABEL);
        let role = if is_control_plane { Role::ControlPlane } else { Role::Worker };
        let Reach { address, netboots } = state.reach(&name)?;
        let boot = if netboots { Boot::Network } else { Boot::Elsewhere };
        seats.push(Seat { boot, ..seat(name, role, address.or_else(|| address_of(node))) });
    }
    let sights = join_all(seats.iter().map(|seat| observer.look_at_home(seat))).await;
    for (seat, sight) in seats.into_iter().zip(sights) {
        if sight.running().is_none_or(|running| observer.other_cluster(&seat, running).is_none()) {
            removals.push(Removal { seat, machine: None });
        }
    }
    Ok(removals)
}

fn seat(name: NodeName, role: Role, address: Option<Address>) -> Seat {
    Seat { name, role, address, maintenance_address: None, mac: None, boot: Boot::Elsewhere }
}

fn address_of(node: &NodeReport) -> Option<Address> {
    node.addresses.first().map(|&ip| Host::from(ip).into())
}
