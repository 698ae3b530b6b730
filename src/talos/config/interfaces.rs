//! Generates `machine.network.interfaces`, which both shapes use.

use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::{Value as Json, json};

use super::common::{default_route_network, unless_empty};
use super::{Cluster, Link, Node};
use crate::model::{DhcpLink, Mac, Subnet, Vip};
use crate::project::Role;

pub fn interfaces(cluster: &Cluster, node: &Node) -> Vec<Json> {
    if let Link::Dhcp(links) = &node.link {
        return links.iter().map(dhcp_interface).collect();
    }
    let more = node.more_links.iter().map(|(mac, address)| json!({"deviceSelector": by_mac(*mac), "addresses": [address], "dhcp": false}));
    interface(cluster, node).into_iter().chain(more).collect()
}

/// Selects a link by its MAC. `physical` is needed because a VLAN or bridge on that link has the
/// same MAC.
fn by_mac(mac: Mac) -> Json {
    json!({"hardwareAddr": mac, "physical": true})
}

/// The default route. A gateway outside the subnet needs a route of its own first. A link-local
/// IPv6 gateway does not, because that route always exists.
fn routes(subnet: Subnet, gateway: IpAddr) -> impl Iterator<Item = Json> {
    let is_on_link = subnet.0.contains(&gateway)
        || matches!(gateway, IpAddr::V6(ip) if ip.is_unicast_link_local());
    let to_gateway = (!is_on_link).then(|| json!({"network": IpNet::from(gateway)}));
    to_gateway
        .into_iter()
        .chain([json!({"network": default_route_network(gateway), "gateway": gateway})])
}

/// The node's link as an entry of `machine.network.interfaces`. Unlike a link document, an entry
/// works on every Talos version and leaves DHCP on for the other links.
fn interface(cluster: &Cluster, node: &Node) -> Option<Json> {
    let vip = cluster.vip.filter(|_| node.role == Role::ControlPlane);
    let first = node.ip.zip(cluster.node_subnet.map(|subnet| (subnet, cluster.gateway)));
    let own = Vec::from_iter(first.into_iter().chain(node.second_ip.zip(cluster.second_subnet)));
    let addresses = own.iter().map(|(ip, (subnet, _))| format!("{ip}/{}", subnet.0.prefix_len()));
    let routes = own.iter().filter_map(|(_, (subnet, gateway))| Some(routes(*subnet, (*gateway)?)));
    let (name, selector) = match &node.link {
        Link::Named(name) => (Some(name), None),
        Link::Mac(mac) => (None, Some(by_mac(*mac))),
        Link::Physical | Link::Dhcp(_) => (None, Some(json!({"physical": true}))),
    };
    (vip.is_some() || !own.is_empty()).then(|| {
        json!({
            "interface": name,
            "deviceSelector": selector,
            "addresses": unless_empty(addresses),
            "routes": unless_empty(routes.flatten()),
            "dhcp": first.is_none(),
            "vip": vip.map(|ip| json!({"ip": ip})),
        })
    })
}

fn dhcp_interface(DhcpLink { name, vip }: &DhcpLink) -> Json {
    let vip = vip.as_ref().map(|Vip { ip, hcloud_token }| {
        let hcloud = hcloud_token.as_ref().map(|token| json!({"apiToken": token.expose()}));
        json!({"ip": ip, "hcloud": hcloud})
    });
    json!({"interface": name, "dhcp": true, "vip": vip})
}
