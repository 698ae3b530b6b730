//! One node as the project file and its target describe it.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;

use super::node_ref::NodeRef;
use crate::model::{Address, Host, MachineIds, Name, NodeName};
use crate::project::{InstallDisk, NodeSpec, PoolSpec, Role};
use crate::provider::Machine;
use crate::provider::{Boot, MachineKeys, NodeFacts, NodeProvider, PrivateNetwork, Target};

/// A pool, and the image that some of its nodes have in place of the pool's.
pub type ImageKey = (Name, Option<Name>);

pub struct NodeEntry<'a> {
    pub pool_name: &'a Name,
    pub pool: &'a PoolSpec,
    pub name: NodeName,
    pub node: &'a NodeSpec,
    /// None if the pool's `target` is wrong. The load stage reports that with the pool's image.
    pub target: Option<Target>,
    /// The node's `host` or `location`, or its key in the pool's `count`.
    pub place: Option<&'a Name>,
    pub machine: MachineKeys,
    pub facts: NodeFacts,
    /// The private network that the node's target creates.
    pub private_network: Option<PrivateNetwork>,
    /// The machine that the target already has for the node.
    pub existing: Option<Machine>,
    /// The address that the project gives the node, or that talosimg has assigned to it.
    pub ip: Option<IpAddr>,
    /// `ip`, if the project gives it.
    pub own_ip: Option<IpAddr>,
    /// The node's address in the second subnet of `network.nodes`.
    pub second_ip: Option<IpAddr>,
    /// The addresses that further links have got from a range, by the links' numbers.
    pub link_addresses: BTreeMap<usize, IpNet>,
}

impl NodeEntry<'_> {
    pub fn is_on(&self, target: &Name) -> bool {
        self.target.as_ref().is_some_and(|own| own.name == *target)
    }

    pub fn provider(&self) -> Option<&dyn NodeProvider> {
        self.target.as_ref()?.provider.nodes()
    }

    /// Whether `up` creates the node's machine.
    pub fn has_managed_machine(&self) -> bool {
        self.target.as_ref().is_some_and(|target| target.provider.machines().is_some())
    }

    pub fn is_control_plane(&self) -> bool {
        self.pool.role == Role::ControlPlane
    }

    pub fn boot(&self) -> Boot {
        self.facts.boot
    }

    pub fn ids(&self) -> MachineIds {
        MachineIds {
            macs: self.facts.mac.map_or(self.node.mac.0.clone(), |mac| vec![mac]),
            uuid: self.node.uuid,
        }
    }

    pub fn is_dialled_where_target_says(&self) -> bool {
        self.private_network.is_some() || self.facts.address_extension.is_some()
    }

    /// The node's `ip`, or else the host of its `address`. Unlike a lease, that can go into a config.
    pub fn fixed_host(&self) -> Option<Host> {
        self.ip.map(Host::from).or(self.node.address.clone().map(|address| address.host))
    }

    /// Where the node's Talos API is dialled.
    pub fn address(&self) -> Option<Address> {
        let own = match self.is_dialled_where_target_says() {
            true => self.existing.as_ref().and_then(|machine| machine.public),
            false => self.ip,
        };
        self.node.address.clone().or(own.map(|ip| Host::from(ip).into()))
    }

    pub fn node_ref(&self) -> NodeRef {
        NodeRef {
            name: self.name.clone(),
            role: self.pool.role,
            address: self.address(),
            maintenance_address: self.node.maintenance_address.clone(),
            ids: self.ids(),
            boot: self.boot(),
        }
    }

    pub fn image_key(&self) -> ImageKey {
        (self.pool_name.clone(), self.node.image.clone())
    }

    pub fn install_disk(&self) -> Option<&InstallDisk> {
        self.node.install_disk.as_ref().or(self.pool.install_disk.as_ref())
    }

    /// The keys that lead from `cluster` to this node.
    pub fn path(&self) -> [&str; 4] {
        ["pools", self.pool_name.as_ref(), "nodes", self.name.as_ref()]
    }
}
