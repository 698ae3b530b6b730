//! The list of the cluster's nodes, each with its name, place and addresses.

mod addresses;
mod allocations;
mod check;
mod dual_stack;
mod entry;
mod link_addresses;
mod network;
mod node_ref;
mod power;
mod target_keys;

use std::collections::BTreeMap;
use std::sync::LazyLock;

pub use self::allocations::Allocations;
pub use self::entry::{ImageKey, NodeEntry};
pub use self::node_ref::NodeRef;
use crate::error::{self, Error, Location, Result};
use crate::model::{Name, NodeName};
use crate::project::{ClusterSpec, NodeSpec, PoolSpec, Project};
use crate::provider::{self, Flags, MachineKeys, NodeKeys, Owner, Target};

/// The limit of one `count`. Real clusters are far smaller, and a mistyped count is refused quickly.
const MAX_COUNT: u32 = 1000;
/// A node that comes from a `count` has no keys of its own.
static COUNTED: LazyLock<NodeSpec> = LazyLock::new(NodeSpec::default);

pub struct NodeList<'a> {
    pub project: &'a Project,
    pub spec: &'a ClusterSpec,
    pub targets: BTreeMap<Name, Target>,
    pub entries: Vec<NodeEntry<'a>>,
    pub allocations: Allocations,
}

impl<'a> NodeList<'a> {
    /// The addresses and MACs in this list are not the cluster's real ones. Use it only to check
    /// the project.
    pub fn new(project: &'a Project) -> Result<Self> {
        Self::with_allocations(project, Allocations::default())
    }

    pub fn with_allocations(project: &'a Project, allocations: Allocations) -> Result<Self> {
        let spec = project.file.cluster.as_ref().ok_or_else(|| {
            Error::input("the project has no `cluster`")
                .hint("`talosimg init --for existing` writes an example")
        })?;
        let targets = provider::targets_of(project, &Flags::default())?;
        let mut node_list = Self { project, spec, targets, entries: Vec::new(), allocations };
        let pools =
            error::all(spec.pools.iter().map(|(name, pool)| node_list.entries_of(name, pool)))?;
        node_list.entries = pools.into_iter().flatten().collect();
        node_list.assign()?;
        node_list.assign_links()?;
        Ok(node_list)
    }

    fn entries_of(&self, pool_name: &'a Name, pool: &'a PoolSpec) -> Result<Vec<NodeEntry<'a>>> {
        let target = provider::pick("target", pool.target.as_ref(), &self.targets)
            .ok()
            .map(|(_, target)| target);
        let (owner, provider) = (self.owner(), target.and_then(|target| target.provider.nodes()));
        let outputs =
            target.map(|target| self.allocations.outputs_of(&target.name)).unwrap_or_default();
        let entry = |name: NodeName, node: &'a NodeSpec, place| {
            let machine = MachineKeys::of(self.project, pool_name, Some(&name));
            let existing = target.and_then(|target| self.allocations.machine(&target.name, &name));
            let [own_ip, second_ip] = self.spec.network.by_subnet(&node.ip);
            let keys = NodeKeys {
                name: &name,
                spec: node,
                place,
                has_address: own_ip.is_some() || node.address.is_some() || pool.ip_range.is_some(),
                machine: &machine,
                owner: &owner,
                existing,
                outputs: &outputs,
            };
            Ok::<_, Error>(NodeEntry {
                facts: provider
                    .map(|provider| provider.node(&keys))
                    .transpose()?
                    .unwrap_or_default(),
                private_network: provider
                    .and_then(|provider| provider.private_network(&self.spec.network)),
                target: target.cloned(),
                existing: existing.cloned(),
                ip: own_ip,
                own_ip,
                second_ip,
                link_addresses: BTreeMap::new(),
                pool_name,
                pool,
                name,
                node,
                place,
                machine,
            })
        };
        let named = pool.nodes.iter().map(|(name, node)| {
            entry(name.clone(), node, node.host.as_ref().or(node.location.as_ref()))
        });
        let mut entries = error::all(named)?;
        for (place, &count) in &pool.count {
            let at = ["pools", pool_name.as_ref(), "count", place.as_ref()];
            if count > MAX_COUNT {
                return Err(self.refuse(
                    &at,
                    format!("{count} nodes are too many"),
                    format!("the limit is {MAX_COUNT}"),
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
                entries.push(entry(name, &COUNTED, Some(place))?);
            }
        }
        Ok(entries)
    }

    /// Where a key below `cluster` is written. For a key that is not written, it is its nearest parent.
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
        self.entries.iter().filter(|entry| entry.is_control_plane())
    }

    pub fn owner(&self) -> Owner {
        Owner { name: self.spec.name.clone(), id: self.allocations.cluster_id.clone() }
    }

    /// The targets that have nodes.
    pub fn used_targets(&self) -> impl Iterator<Item = &Target> {
        self.targets
            .values()
            .filter(|target| self.entries.iter().any(|entry| entry.is_on(&target.name)))
    }

    /// Whether only a target can tell the address of some node.
    pub fn needs_targets_for_addresses(&self, locked: &Allocations) -> bool {
        // The lock does not keep public addresses. It may also lack an address that talosimg has
        // assigned.
        self.entries.iter().any(|entry| {
            entry.is_dialled_where_target_says()
                || entry.has_managed_machine()
                    && entry.own_ip != entry.ip
                    && !locked.addresses.contains_key(&entry.name)
        })
    }
}
