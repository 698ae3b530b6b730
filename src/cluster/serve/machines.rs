//! The machines that are served: the project's nodes, and any that the command line adds.

use std::net::{IpAddr, Ipv4Addr};
use std::rc::Rc;
use std::str::FromStr;
use std::sync::Arc;

use ipnet::IpNet;

use crate::cluster::desired::{DesiredNode, Image, NodeEntry, NodeList};
use crate::error::{self, Error, Problems, Result};
use crate::image::{self, Definition, Fetcher, LockEntries, Overrides};
use crate::model::{Digest, Mac, MachineIds, NodeName};
use crate::netboot::{
    BootConfig, BootImage, BootImageRequest, Endpoint, Loaders, Machine, MachineId, Ports,
    StaticNetwork,
};
use crate::progress;
use crate::project::{DhcpMode, Project, ServeSpec};
use crate::provider::Boot;
use crate::provider::pick;
use crate::secret::Secret;

pub struct ServeOptions {
    pub spec: ServeSpec,
    pub extras: ExtraMachines,
    pub serve_configs: bool,
}

/// A machine that is served although it is no node of the project, given as `MAC` or `MAC=IP`.
#[derive(Clone)]
pub struct ExtraMachine {
    mac: Mac,
    ip: Option<Ipv4Addr>,
}

#[derive(Default)]
pub struct ExtraMachines {
    pub any: bool,
    /// If any are listed, no other machine is served.
    pub listed: Vec<ExtraMachine>,
    pub image_names: Vec<String>,
    pub image_flags: Overrides,
}

pub struct ServedMachines<'a> {
    pub nodes: Vec<&'a DesiredNode>,
    /// False inside `up`, which watches the nodes itself.
    pub is_standalone: bool,
    extras: Vec<&'a ExtraMachine>,
    extra_image: Option<Definition>,
    pub options: &'a ServeOptions,
}

impl FromStr for ExtraMachine {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (mac, ip) = text.split_once('=').map_or((text, None), |(mac, ip)| (mac, Some(ip)));
        let ip = ip.map(|ip| ip.parse().map_err(|_| format!("`{ip}` is not an IPv4 address")));
        Ok(Self { mac: mac.parse()?, ip: ip.transpose()? })
    }
}

/// The nodes that our server boots or seeds. It refuses a pool whose target is misspelt, because
/// that pool's installed nodes would otherwise be booted like unknown machines.
pub fn served_entries(project: &Project) -> Result<Vec<NodeEntry<'_>>> {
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

/// The node's name, and a digest of everything that the server gives it.
pub fn entry(
    DesiredNode { node_ref, image, network, config, .. }: &DesiredNode,
    with_config: bool,
) -> (NodeName, String) {
    let address = network.as_ref().map(|own| (own.address, own.gateway, &own.dns));
    let facts = serde_json::json!([
        node_ref.ids.to_string(),
        image.installer,
        image.definition.arches,
        format!("{address:?}")
    ]);
    let config = with_config.then(|| config.text());
    let facts = format!("{facts}{}", config.as_ref().map_or("", Secret::expose));
    (node_ref.name.clone(), Digest::of(facts).short(16))
}

impl<'a> ServedMachines<'a> {
    pub fn new(
        project: Option<&Project>,
        all: &'a [DesiredNode],
        options: &'a ServeOptions,
    ) -> Result<Self> {
        let ExtraMachines { any, listed, image_names, image_flags } = &options.extras;
        let is_listed = |node: &DesiredNode| {
            listed.iter().any(|extra| node.node_ref.ids.macs.contains(&extra.mac))
        };
        let served = all.iter().filter(|node| node.node_ref.boot != Boot::Elsewhere);
        let nodes: Vec<&DesiredNode> =
            served.filter(|node| listed.is_empty() || is_listed(node)).collect();
        let is_node = |extra: &&ExtraMachine| {
            nodes.iter().any(|node| node.node_ref.ids.macs.contains(&extra.mac))
        };
        let (named, extras): (Vec<&ExtraMachine>, Vec<&ExtraMachine>) =
            listed.iter().partition(is_node);
        let has_extras = !extras.is_empty() || *any && listed.is_empty();
        let (refusal, hint) = match () {
            () if nodes.is_empty() && !has_extras => (
                "there is no machine to serve",
                "add --any or --mac, or list nodes under a target of `type: pxe` (`talosimg init \
                 --for metal`)",
            ),
            () if !extras.is_empty()
                && all.iter().any(|node| node.node_ref.ids.has_only_uuid()) =>
            {
                (
                    "--mac may name a node that the project knows only by its `uuid`",
                    "give each such node its `mac`, or use --any",
                )
            }
            () if nodes.is_empty() && options.serve_configs => {
                ("--serve-configs needs a project's nodes", "see `talosimg init --for metal`")
            }
            () if named.iter().any(|extra| extra.ip.is_some()) => {
                ("--mac gives an address to one of the project's nodes", "set its `ip` instead")
            }
            () if !has_extras && (!image_names.is_empty() || !image_flags.is_empty()) => (
                "the project's nodes get their pool's image, whatever the command line says",
                "change that image in the project, or add --any to give this one to other machines",
            ),
            () => {
                let image = has_extras.then(|| sole_image(project, image_names, image_flags));
                let extra_image = image.transpose()?;
                return Ok(Self { nodes, is_standalone: true, extras, extra_image, options });
            }
        };
        Err(Error::input(refusal).hint(hint))
    }

    /// Drops the network-boot nodes unless one is awaited, because serving only seeds needs no
    /// privilege and no download.
    pub fn keep_for_up(&mut self, awaited: &[&DesiredNode]) {
        let boots = awaited.iter().any(|node| node.node_ref.boot == Boot::Network);
        self.nodes.retain(|node| boots || node.node_ref.boot == Boot::Seed);
        self.is_standalone = false;
    }

    fn booted_nodes(&self) -> impl Iterator<Item = &'a DesiredNode> {
        self.nodes.iter().copied().filter(|node| node.node_ref.boot == Boot::Network)
    }

    fn serves_anyone(&self) -> bool {
        self.extra_image.is_some() && self.extras.is_empty()
    }

    pub fn boots_machines(&self) -> bool {
        self.extra_image.is_some() || self.booted_nodes().next().is_some()
    }

    pub fn bind(&self, endpoint: Endpoint) -> Result<Ports> {
        let ((), ports) = error::both(
            self.check_addresses(&endpoint),
            Ports::bind(endpoint, self.boots_machines()),
        )?;
        Ok(ports)
    }

    pub fn check_addresses(&self, endpoint: &Endpoint) -> Result<()> {
        let (mut problems, is_static) = (Problems::default(), endpoint.dhcp == DhcpMode::Static);
        let mut refuse =
            |message: String, hint: &str| problems.add(Error::input(message).hint(hint));
        let lacks = |machine_id: &dyn std::fmt::Display| {
            format!("static DHCP has no IPv4 address for {machine_id}")
        };
        if is_static && self.serves_anyone() {
            refuse(lacks(&"--any"), "list each machine as --mac MAC=IP");
        }
        for node in self.booted_nodes().filter(|_| is_static) {
            if !node.network.as_ref().is_some_and(|own| own.address.addr().is_ipv4()) {
                refuse(lacks(node.name()), "give it an `ip`");
            }
        }
        for (at, ExtraMachine { mac, ip }) in self.extras.iter().enumerate() {
            let is_taken = |ip: Ipv4Addr| {
                let mut nodes = self.nodes.iter().filter_map(|node| node.network.as_ref());
                ip == endpoint.subnet.addr()
                    || self.extras[..at].iter().any(|other| other.ip == Some(ip))
                    || nodes.any(|own| own.address.addr() == ip)
            };
            match *ip {
                None if is_static => refuse(lacks(mac), "write it as --mac MAC=IP"),
                Some(ip) if !is_static => refuse(
                    format!("{mac} would have {ip} and no gateway"),
                    "leave its address to the router, or use `--dhcp static`",
                ),
                Some(ip) if !endpoint.subnet.contains(&ip) => refuse(
                    format!(
                        "{ip} is outside {}, the subnet of {}",
                        endpoint.subnet.trunc(),
                        endpoint.interface
                    ),
                    "choose one inside it",
                ),
                Some(ip) if is_taken(ip) => {
                    refuse(format!("{ip} is taken, and cannot go to {mac}"), "choose another")
                }
                _ => {}
            }
        }
        problems.finish()
    }

    /// Downloads every file that the server will offer.
    pub async fn fetch(
        &self,
        endpoint: &Endpoint,
        fetcher: &Arc<Fetcher>,
        lock_entries: &mut LockEntries,
    ) -> Result<BootConfig> {
        let mut pools: Vec<&Rc<Image>> = self.booted_nodes().map(|node| &node.image).collect();
        pools.dedup_by(|one, other| Rc::ptr_eq(one, other));
        let mut requests: Vec<BootImageRequest> =
            pools.iter().map(|image| image.boot_image_request()).collect();
        if let Some(definition) = &self.extra_image {
            requests
                .push(BootImageRequest::resolve(fetcher, definition.clone(), lock_entries).await?);
        }
        let firmwares = requests.iter().flat_map(BootImageRequest::firmwares);
        let loaders =
            Loaders::find(firmwares, self.options.spec.ipxe_dir.as_deref(), fetcher).await?;
        let mut images = Vec::new();
        for request in &requests {
            images.push(request.fetch(fetcher, &loaders, lock_entries).await?);
        }
        let extra_image = images.get(pools.len());
        let nodes = self.nodes.iter().map(|node| {
            let pool = pools.iter().position(|image| Rc::ptr_eq(image, &node.image));
            self.machine(node, pool.and_then(|at| images.get(at)), endpoint)
        });
        let extras = self.extras.iter().map(|extra| Machine {
            machine_id: MachineId { node: None, mac: Some(extra.mac) },
            ids: MachineIds { macs: vec![extra.mac], uuid: None },
            image: extra_image.cloned(),
            network: extra.ip.map(|ip| StaticNetwork {
                address: IpNet::new_assert(IpAddr::V4(ip), endpoint.subnet.prefix_len()),
                gateway: None,
                dns: Vec::new(),
                link: None,
            }),
            ..Machine::default()
        });
        Ok(BootConfig {
            machines: nodes.chain(extras).collect(),
            anyone: extra_image.filter(|_| self.serves_anyone()).cloned(),
            loaders,
            is_installed: Box::new(|_, _| false),
            withholds_config: Box::new(|_| false),
            hears_of_arrivals: self.is_standalone,
        })
    }

    fn machine(
        &self,
        node: &DesiredNode,
        image: Option<&Arc<BootImage>>,
        endpoint: &Endpoint,
    ) -> Machine {
        let (name, serves_config) = (node.name(), self.options.serve_configs);
        let is_uki = image.is_some_and(|image| image.arches_booted_as_uki().next().is_some());
        let hears_no_lease = image.is_some() && endpoint.dhcp == DhcpMode::Off;
        let waiting = match () {
            () if image.is_some() && node.image.variant.secureboot => {
                Some("a UKI's command line is fixed")
            }
            () if hears_no_lease => Some("only our own DHCP can name its secret URL"),
            () => None,
        };
        if let Some(why) = waiting.filter(|_| serves_config) {
            progress::warn(format_args!(
                "{name} gets no config, since {why}; it waits for `talosimg up`"
            ));
        } else if serves_config && is_uki {
            progress::warn(format_args!("{name} gets its config only if it boots by iPXE"));
        }
        if hears_no_lease
            && (node.node_ref.address.is_none() || is_uki && node.network.is_some())
            && node.node_ref.maintenance_address.is_none()
        {
            let key =
                if node.node_ref.address.is_none() { "address" } else { "maintenanceAddress" };
            progress::warn(format_args!(
                "with DHCP off, the lease of {name} is not heard; give it as `{key}`"
            ));
        }
        Machine {
            machine_id: node.node_ref.machine_id(),
            ids: node.node_ref.ids.clone(),
            image: image.cloned(),
            network: node.network.clone(),
            token: None,
            config: (serves_config && waiting.is_none()).then(|| node.config.text()),
        }
    }
}

fn sole_image(
    project: Option<&Project>,
    names: &[String],
    flags: &Overrides,
) -> Result<Definition> {
    let mut images = image::select(project, names, flags)?;
    let named: Vec<String> =
        images.iter().filter_map(|image| Some(image.name.as_ref()?.to_string())).collect();
    images.pop().filter(|_| images.is_empty()).ok_or_else(|| {
        Error::input("machines that are not the project's nodes get one image")
            .hint(format!("name one of: {}", named.join(", ")))
    })
}
