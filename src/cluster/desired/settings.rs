//! Turns a node's keys in the project file into the settings of its base config.

use super::image::Image;
use super::nodes::{NodeEntry, NodeList};
use crate::error::Result;
use crate::model::Platform;
use crate::project::TextOr;
use crate::talos::config::{Link, Node};

/// The result has the link that the project names. A target with DHCP links replaces it later.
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
        // A cloud image is already installed, and ignores this disk. A VM that talosimg creates has
        // its disk at this path.
        None => TextOr::Text("/dev/sda".into()),
    };
    let interface = node.interface.clone().or(defaults.interface.clone());
    // A node's taint replaces its pool's taint with the same key.
    let inherited =
        defaults.taints.iter().filter(|taint| !node.taints.iter().any(|own| own.key == taint.key));
    let link =
        entry.mac().map(Link::Mac).or(interface.clone().map(Link::Named)).unwrap_or(Link::Physical);
    Ok(Node {
        name: name.clone(),
        role: defaults.role,
        installer: image.installer.clone(),
        install_disk,
        link,
        interface,
        has_single_link: entry.facts.has_single_link,
        ip: entry.ip,
        more_links: entry.facts.more_links.clone(),
        dialled_as: node.address.clone().map(|address| address.host),
        labels: entry
            .facts
            .labels
            .clone()
            .into_iter()
            .chain(defaults.labels.clone())
            .chain(node.labels.clone())
            .collect(),
        taints: inherited.chain(&node.taints).cloned().collect(),
    })
}
