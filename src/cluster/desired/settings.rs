//! Turns a node's keys in the project file into the settings of its base config.

use std::net::IpAddr;

use super::image::Image;
use super::nodes::{NodeEntry, NodeList};
use crate::error::Result;
use crate::model::{DhcpLink, Platform, Vip};
use crate::project::{Role, TargetSpec, TextOr};
use crate::provider;
use crate::talos::config::{Link, Node};

pub fn node(node_list: &NodeList, entry: &NodeEntry, image: &Image) -> Result<Node> {
    let NodeEntry { name, node, pool: defaults, .. } = entry;
    let refuse_disk = |what: &str| {
        node_list.refuse(
            &entry.path(),
            format!("node {name} {what}"),
            "that disk is wiped, so name it: `installDisk: /dev/sda` or `installDisk: {serial: \
             ...}`",
        )
    };
    let install_disk = match entry.install_disk().cloned() {
        Some(TextOr::Text(path)) if !path.starts_with("/dev/") => {
            return Err(refuse_disk("has an `installDisk` outside /dev"));
        }
        Some(TextOr::Map(selector)) if selector == Default::default() => {
            return Err(refuse_disk("has an `installDisk` that matches any disk"));
        }
        Some(disk) => disk,
        None if image.variant.platform == Platform::METAL && !entry.has_managed_machine() => {
            return Err(refuse_disk("has no `installDisk`"));
        }
        // A cloud image is installed already and ignores it, and a VM of ours has no other.
        None => TextOr::Text("/dev/sda".into()),
    };
    let interface = node.interface.clone().or(defaults.interface.clone());
    // A node's taint replaces its pool's of the same key.
    let inherited =
        defaults.taints.iter().filter(|taint| !node.taints.iter().any(|own| own.key == taint.key));
    let topology = node_list.topology(entry).into_iter().flat_map(|(region, zone)| {
        [
            ("topology.kubernetes.io/region".into(), region),
            ("topology.kubernetes.io/zone".into(), zone),
        ]
    });
    let nics = entry.machine.nics.iter().flatten().enumerate().skip(1);
    let link =
        entry.mac.map(Link::Mac).or(interface.clone().map(Link::Named)).unwrap_or(Link::Physical);
    Ok(Node {
        name: name.clone(),
        role: defaults.role,
        installer: image.installer.clone(),
        install_disk,
        link,
        interface,
        has_single_link: entry.is_on_proxmox() && entry.machine.nics().len() == 1,
        ip: entry.ip,
        more_links: nics
            .filter_map(|(at, nic)| Some((node_list.owner().mac(name, at), nic.ip?)))
            .collect(),
        dialled_as: node.address.clone().map(|address| address.host),
        labels: topology.chain(defaults.labels.clone()).chain(node.labels.clone()).collect(),
        taints: inherited.chain(&node.taints).cloned().collect(),
    })
}

/// With a floating IP, nodes still use a private alias, since the firewall keeps them from the other.
pub fn hetzner_links(
    node_list: &NodeList,
    target: &TargetSpec,
    role: Role,
) -> Result<Vec<DhcpLink>> {
    let endpoint = &node_list.spec.endpoint;
    let variables = [
        endpoint.floating_ip.as_ref().map(|spec| &spec.token_env),
        endpoint.alias_ip.as_ref().map(|spec| &spec.token_env),
    ];
    let user = "the endpoint, which Talos moves with an API token in the control planes' configs,";
    let variable = variables.into_iter().flatten().next().filter(|_| role == Role::ControlPlane);
    let token = variable.map(|variable| provider::cluster_token(target, variable.as_deref(), user));
    let token = token.transpose().map_err(|error| error.at(node_list.locate(&["endpoint"])))?;
    let link = |name: &str, ip: Option<IpAddr>| DhcpLink {
        name: name.into(),
        vip: ip.zip(token.clone()).map(|(ip, token)| Vip { ip, hcloud_token: Some(token) }),
    };
    let public = Some(link("eth0", node_list.public_endpoint())).filter(|link| link.vip.is_some());
    Ok(public.into_iter().chain([link("eth1", node_list.shared_address())]).collect())
}
