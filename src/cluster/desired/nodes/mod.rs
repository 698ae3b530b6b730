//! The `cluster` section's nodes, each with its name, place and addresses. No I/O.

mod addresses;
mod check;
mod machines;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::LazyLock;

pub use self::addresses::Allocations;
use crate::error::{self, Error, Location, Result};
use crate::model::{self, Address, Host, Mac, Name, NodeName, Platform, Subnet};
use crate::netboot::MachineId;
use crate::project::{
    BootMode, ClusterSpec, InstallDisk, MachineSpec, NodeSpec, PoolSpec, Project, Role, TargetSpec,
};
use crate::provider::Machine;
use crate::suggest;
use crate::talos::api::Wipe;

/// Far more than Talos is run with, and few enough that a slip of the finger stays harmless.
const MOST_IN_A_PLACE: u32 = 1000;
static COUNTED: LazyLock<NodeSpec> = LazyLock::new(NodeSpec::default);

/// A node with the pool that it is in.
pub struct NodeEntry<'a> {
    pub pool_name: &'a Name,
    pub pool: &'a PoolSpec,
    pub name: NodeName,
    pub node: &'a NodeSpec,
    /// None if the pool does not lead to one, which is reported with its image.
    pub target: Option<(&'a Name, &'a TargetSpec)>,
    /// Its Proxmox host or Hetzner location.
    pub place: Option<&'a Name>,
    pub machine: MachineSpec,
    /// Written or assigned.
    pub ip: Option<IpAddr>,
    /// Written or derived.
    pub mac: Option<Mac>,
    public: Option<IpAddr>,
}

/// What our server has to do with a node's first boot.
#[derive(Clone, Copy, PartialEq)]
pub enum Boot {
    Elsewhere,
    Network,
    /// It may fetch a nocloud seed.
    Seed,
}

/// Who a node is, and where it is dialled.
#[derive(Clone)]
pub struct NodeRef {
    pub name: NodeName,
    pub role: Role,
    pub address: Option<Address>,
    pub maintenance_address: Option<Address>,
    pub mac: Option<Mac>,
    pub boot: Boot,
}

impl NodeRef {
    /// Its name in Kubernetes, unless a patch says otherwise.
    pub fn short_name(&self) -> &str {
        model::first_label(self.name.as_ref())
    }

    /// A node that the project no longer lists, so that only these facts are known.
    pub fn unlisted(name: NodeName, role: Role, address: Option<Address>) -> Self {
        Self { name, role, address, maintenance_address: None, mac: None, boot: Boot::Elsewhere }
    }

    pub fn of_machine(machine: &Machine) -> Self {
        Self::unlisted(machine.name.clone(), machine.role, machine.dialled_at().map(Address::from))
    }

    /// How much a reset wipes. Only a node that boots from the network can start from an empty disk.
    pub fn wipe(&self) -> Wipe {
        if self.boot == Boot::Network { Wipe::SystemDisk } else { Wipe::Data }
    }

    pub fn machine_id(&self) -> MachineId {
        MachineId { node: Some(self.name.clone()), mac: self.mac }
    }

    pub fn is_control_plane(&self) -> bool {
        self.role == Role::ControlPlane
    }
}

impl std::fmt::Display for NodeRef {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match &self.address {
            Some(address) => write!(f, "{} ({address})", self.name),
            None => self.name.fmt(f),
        }
    }
}

pub struct NodeList<'a> {
    pub project: &'a Project,
    pub spec: &'a ClusterSpec,
    pub entries: Vec<NodeEntry<'a>>,
    pub allocations: Allocations,
}

impl NodeEntry<'_> {
    pub fn is_on_proxmox(&self) -> bool {
        matches!(self.target, Some((_, TargetSpec::Proxmox(_))))
    }

    pub fn is_on_hetzner(&self) -> bool {
        matches!(self.target, Some((_, TargetSpec::Hetzner(_))))
    }

    /// Whether `up` makes its machine.
    pub fn has_managed_machine(&self) -> bool {
        self.is_on_proxmox() || self.is_on_hetzner()
    }

    pub fn boot(&self) -> Boot {
        match (self.target.map(|(_, target)| target), self.machine.boot) {
            (Some(TargetSpec::Pxe(_)), _) | (Some(TargetSpec::Proxmox(_)), Some(BootMode::Pxe)) => {
                Boot::Network
            }
            (Some(TargetSpec::Proxmox(_)), Some(BootMode::Nocloud)) => Boot::Seed,
            (Some(TargetSpec::Existing(spec)), _) if spec.platform == Some(Platform::NOCLOUD) => {
                Boot::Seed
            }
            _ => Boot::Elsewhere,
        }
    }

    pub fn address(&self) -> Option<Address> {
        let own = if self.is_on_hetzner() { self.public } else { self.ip };
        self.node.address.clone().or(own.map(|ip| Host::from(ip).into()))
    }

    pub fn node_ref(&self) -> NodeRef {
        NodeRef {
            name: self.name.clone(),
            role: self.pool.role,
            address: self.address(),
            maintenance_address: self.node.maintenance_address.clone(),
            mac: self.mac,
            boot: self.boot(),
        }
    }

    pub fn install_disk(&self) -> Option<&InstallDisk> {
        self.node.install_disk.as_ref().or(self.pool.install_disk.as_ref())
    }

    /// The keys that lead from `cluster` to this node.
    pub fn path(&self) -> [&str; 4] {
        ["pools", self.pool_name.as_ref(), "nodes", self.name.as_ref()]
    }
}

impl<'a> NodeList<'a> {
    /// With addresses and MACs that are good only for checking it.
    pub fn new(project: &'a Project) -> Result<Self> {
        Self::with_allocations(project, Allocations::default())
    }

    pub fn with_allocations(project: &'a Project, allocations: Allocations) -> Result<Self> {
        let spec = project.file.cluster.as_ref().ok_or_else(|| {
            Error::input("the project has no `cluster`")
                .hint("`talosimg init --for proxmox` writes an example")
        })?;
        let mut node_list = Self { project, spec, entries: Vec::new(), allocations };
        let pools =
            error::all(spec.pools.iter().map(|(name, pool)| node_list.entries_of(name, pool)))?;
        node_list.entries = pools.into_iter().flatten().collect();
        node_list.assign()?;
        Ok(node_list)
    }

    fn entries_of(&self, pool_name: &'a Name, pool: &'a PoolSpec) -> Result<Vec<NodeEntry<'a>>> {
        let target = pick("target", pool.target.as_ref(), &self.project.file.targets).ok();
        let entry = |name: NodeName, node: &'a NodeSpec, place| NodeEntry {
            machine: node.machine.over(&pool_machine(pool, target.map(|(_, spec)| spec))),
            ip: node.ip,
            mac: node.mac,
            public: None,
            pool_name,
            pool,
            name,
            node,
            target,
            place,
        };
        let named = pool.nodes.iter().map(|(name, node)| {
            entry(name.clone(), node, node.host.as_ref().or(node.location.as_ref()))
        });
        let mut entries: Vec<NodeEntry> = named.collect();
        for (place, &count) in &pool.count {
            let at = ["pools", pool_name.as_ref(), "count", place.as_ref()];
            if count > MOST_IN_A_PLACE {
                return Err(self.refuse(
                    &at,
                    format!("{count} nodes are too many"),
                    format!("the limit is {MOST_IN_A_PLACE}"),
                ));
            }
            for number in 1..=count {
                let name = format!("{}-{pool_name}-{place}-{number}", self.spec.name)
                    .to_ascii_lowercase()
                    .replace(['_', '.'], "-");
                let name = name.parse().map_err(|_| {
                    self.refuse(
                        &at,
                        format!("{name} is too long for a host name"),
                        "shorten the cluster's or the pool's name",
                    )
                })?;
                entries.push(entry(name, &COUNTED, Some(place)));
            }
        }
        Ok(entries)
    }

    /// The place of a key below `cluster`, or of the nearest one above it that was written.
    pub fn locate(&self, path: &[&str]) -> Option<Location> {
        (0..=path.len()).rev().find_map(|depth| {
            self.project.document.locate_key(&[&["cluster"], &path[..depth]].concat())
        })
    }

    pub fn refuse(
        &self,
        path: &[&str],
        message: impl std::fmt::Display,
        hint: impl std::fmt::Display,
    ) -> Error {
        Error::input(message).at(self.locate(path)).hint(hint)
    }

    pub fn node_refs(&self) -> Vec<NodeRef> {
        self.entries.iter().map(NodeEntry::node_ref).collect()
    }

    pub fn control_planes(&self) -> impl Iterator<Item = &NodeEntry<'a>> {
        self.entries.iter().filter(|entry| entry.pool.role == Role::ControlPlane)
    }

    pub fn is_on_hetzner(&self) -> bool {
        self.entries.iter().any(NodeEntry::is_on_hetzner)
    }

    /// Whether only a target can tell the address of some node.
    pub fn needs_targets_for_addresses(&self, locked: &Allocations) -> bool {
        // The lock has no public addresses, and may have lost one that talosimg chose.
        self.entries.iter().any(|entry| {
            entry.is_on_hetzner()
                || entry.has_managed_machine()
                    && entry.node.ip != entry.ip
                    && !locked.addresses.contains_key(&entry.name)
        })
    }

    pub fn node_subnet(&self) -> Option<Subnet> {
        self.spec.network.nodes.or_else(|| self.is_on_hetzner().then(|| subnet([10, 0, 1, 0], 24)))
    }

    /// Hetzner's network, which encloses the nodes' subnet.
    pub fn range(&self) -> Subnet {
        self.spec.network.range.unwrap_or(subnet([10, 0, 0, 0], 16))
    }

    pub fn pods(&self) -> Vec<Subnet> {
        or_default(&self.spec.network.pods.0, subnet([10, 244, 0, 0], 16))
    }

    pub fn services(&self) -> Vec<Subnet> {
        or_default(&self.spec.network.services.0, subnet([10, 96, 0, 0], 12))
    }

    /// Where the nodes reach the Kubernetes API.
    pub fn endpoint(&self) -> Result<Host> {
        let spec = &self.spec.endpoint;
        // On Hetzner a name leads to a public address, which the firewall closes to the nodes.
        let given = self
            .shared_address()
            .map(Host::from)
            .or(spec.host.clone().filter(|_| !self.is_on_hetzner()))
            .or(spec.vip.map(Host::from));
        match (given, &self.control_planes().collect::<Vec<_>>()[..]) {
            (_, []) => Err(self.refuse(
                &["pools"],
                "the cluster has no control plane",
                "give a pool with nodes `role: controlplane`",
            )),
            (Some(host), _) => Ok(host),
            // Other nodes reach its own address, even where we come in through NAT.
            (None, [only]) => (only.ip.map(Host::from))
                .or(only.address().map(|address| address.host))
                .ok_or_else(|| self.no_address(only)),
            (None, _) => Err(self.refuse(
                &["endpoint"],
                "several control planes need one endpoint",
                match self.is_on_hetzner() {
                    true => "add `endpoint: {loadBalancer: {}}`, or `floatingIp` or `aliasIp`",
                    false => "add `endpoint: {vip: ADDRESS}` or `endpoint: {host: NAME}`",
                },
            )),
        }
    }

    /// Where users reach it. None if that is only at a control plane's public address.
    pub fn front(&self) -> Result<Option<Host>> {
        match self.is_on_hetzner() {
            true => Ok(self.spec.endpoint.host.clone().or(self.public_endpoint().map(Host::from))),
            false => self.endpoint().map(Some),
        }
    }

    fn no_address(&self, entry: &NodeEntry) -> Error {
        self.refuse(
            &entry.path(),
            format!("node {} has no address", entry.name),
            match entry.pool.nodes.contains_key(&entry.name) {
                true => "add `ip` to give it a static one, or `address` for the one it has",
                false => "give its pool an `ipRange`",
            },
        )
    }
}

pub fn pool_machine(pool: &PoolSpec, target: Option<&TargetSpec>) -> MachineSpec {
    match target {
        Some(TargetSpec::Proxmox(spec)) => pool.machine.over(&spec.machine),
        Some(TargetSpec::Hetzner(spec)) => pool.machine.over(&spec.machine),
        _ => pool.machine.clone(),
    }
}

fn subnet(address: [u8; 4], prefix: u8) -> Subnet {
    Subnet(ipnet::IpNet::new_assert(address.into(), prefix))
}

fn or_default(given: &[Subnet], default: Subnet) -> Vec<Subnet> {
    if given.is_empty() { vec![default] } else { given.into() }
}

/// The one that is named, or else the only one.
pub fn pick<'a, T>(
    kind: &str,
    named: Option<&Name>,
    all: &'a BTreeMap<Name, T>,
) -> Result<(&'a Name, &'a T)> {
    match named {
        Some(name) => all.get_key_value(name).ok_or_else(|| {
            Error::input(format!("the project has no {kind} `{name}`"))
                .hint(suggest::choice(name.as_ref(), all.keys()))
        }),
        None => all.first_key_value().filter(|_| all.len() == 1).ok_or_else(|| {
            Error::input(format!("the pool needs its `{kind}`"))
                .hint(suggest::choice("", all.keys()))
        }),
    }
}
