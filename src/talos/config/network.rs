//! A node's links, and the network plug-in.

use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::{Value as Json, json};

use super::{Cluster, Hcloud, Link, Node, unless_empty};
use crate::model::Mac;
use crate::project::{Cni, Role};
use crate::secret::Secret;

pub fn interfaces(cluster: &Cluster, node: &Node) -> Vec<Json> {
    if let (Link::Hcloud, Some(Hcloud { vips, token })) = (&node.link, &cluster.hcloud) {
        let link = |(name, vip): (&str, &Option<IpAddr>)| {
            let vip = vip.filter(|_| node.role == Role::ControlPlane);
            let vip = vip.map(
                |ip| json!({"ip": ip, "hcloud": {"apiToken": token.as_ref().map(Secret::expose)}}),
            );
            (vip.is_some() || name == "eth1")
                .then(|| json!({"interface": name, "dhcp": true, "vip": vip}))
        };
        return ["eth0", "eth1"].into_iter().zip(vips).filter_map(link).collect();
    }
    let more = node.more_links.iter().map(|(mac, address)| json!({"deviceSelector": by_mac(*mac), "addresses": [address], "dhcp": false}));
    interface(cluster, node).into_iter().chain(more).collect()
}

/// A VLAN or bridge on that link has the same MAC.
fn by_mac(mac: Mac) -> Json {
    json!({"hardwareAddr": mac, "physical": true})
}

pub fn cni(cluster: &Cluster) -> Json {
    match (cluster.cni, cluster.node_subnet.filter(|_| cluster.hcloud.is_some())) {
        (Cni::None, _) => json!({"name": "none"}),
        // By itself Flannel takes the link of the default route, which the firewall guards.
        (Cni::Flannel, Some(nodes)) => {
            let reach =
                format!("--iface-can-reach={}", nodes.0.hosts().next().unwrap_or(nodes.0.addr()));
            json!({"name": "flannel", "flannel": {"extraArgs": [reach]}})
        }
        (Cni::Flannel, None) => Json::Null,
    }
}

pub fn everything(family: IpAddr) -> &'static str {
    if family.is_ipv4() { "0.0.0.0/0" } else { "::/0" }
}

/// A gateway outside the subnet needs a route of its own first. IPv6 has one to link-local addresses.
fn routes(cluster: &Cluster, gateway: IpAddr) -> impl Iterator<Item = Json> {
    let is_on_link = cluster.node_subnet.is_some_and(|subnet| subnet.0.contains(&gateway))
        || matches!(gateway, IpAddr::V6(ip) if ip.is_unicast_link_local());
    let to_gateway = (!is_on_link).then(|| json!({"network": IpNet::from(gateway)}));
    to_gateway.into_iter().chain([json!({"network": everything(gateway), "gateway": gateway})])
}

/// In the old form, which works on every version and leaves DHCP on for the other links.
fn interface(cluster: &Cluster, node: &Node) -> Option<Json> {
    let vip = cluster.vip.filter(|_| node.role == Role::ControlPlane);
    let address = node
        .ip
        .zip(cluster.node_subnet)
        .map(|(ip, subnet)| format!("{ip}/{}", subnet.0.prefix_len()));
    let gateway = cluster.gateway.filter(|_| address.is_some());
    let (name, selector) = match &node.link {
        Link::Named(name) => (Some(name), None),
        Link::Mac(mac) => (None, Some(by_mac(*mac))),
        Link::Physical | Link::Hcloud => (None, Some(json!({"physical": true}))),
    };
    (vip.is_some() || address.is_some()).then(|| {
        json!({
            "interface": name,
            "deviceSelector": selector,
            "addresses": unless_empty(&address),
            "routes": unless_empty(gateway.into_iter().flat_map(|gateway| routes(cluster, gateway))),
            "dhcp": address.is_none(),
            "vip": vip.map(|ip| json!({"ip": ip})),
        })
    })
}
