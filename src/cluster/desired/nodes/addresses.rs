//! The addresses that talosimg assigns. A node keeps its own whatever else changes.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;

use super::{NodeEntry, NodeList};
use crate::error::Result;
use crate::model::{AddressRange, Name, NodeName};
use crate::project::{LockedCluster, TargetSpec};
use crate::provider::{Machine, Owner};

/// What the project file does not say: from the secrets, the lock and the clouds.
#[derive(Clone, Default)]
pub struct Allocations {
    pub cluster_id: String,
    pub addresses: BTreeMap<NodeName, IpAddr>,
    /// By `TARGET/KEY`.
    pub outputs: BTreeMap<String, String>,
    /// The targets that may hold machines of ours.
    pub targets: BTreeSet<Name>,
    /// Each with its target.
    pub machines: Vec<(Name, Machine)>,
    /// Whether those are all that there are.
    pub is_complete: bool,
    /// The machines of clusters with our secrets and another name, each with that name.
    pub sharing_secrets: Vec<(String, Machine)>,
}

impl Allocations {
    pub fn new(cluster_id: String, locked: Option<&LockedCluster>) -> Self {
        let (addresses, outputs, targets) = locked
            .map(|lock| (lock.addresses.clone(), lock.outputs.clone(), lock.targets.clone()))
            .unwrap_or_default();
        Self { cluster_id, addresses, outputs, targets, ..Self::default() }
    }

    pub fn machine(&self, entry: &NodeEntry) -> Option<&Machine> {
        let is_its = |(target, found): &&(Name, Machine)| {
            found.name == entry.name && entry.target.is_some_and(|(own, _)| own == target)
        };
        self.machines.iter().find(is_its).map(|(_, found)| found)
    }
}

impl NodeList<'_> {
    pub fn owner(&self) -> Owner {
        Owner { name: self.spec.name.clone(), id: self.allocations.cluster_id.clone() }
    }

    /// Hetzner hands out the lowest free address to whatever else joins, so ours start halfway up.
    fn upper_half(&self) -> Option<AddressRange> {
        let IpNet::V4(nodes) = self.node_subnet()?.0 else { return None };
        let (first, last) = (nodes.network().to_bits(), nodes.broadcast().to_bits());
        let middle = first + (last - first).div_ceil(2);
        Some(AddressRange(middle.into(), last.saturating_sub(1).into()))
    }

    /// The private address of a Hetzner cluster's balancer or alias IP.
    pub fn shared_address(&self) -> Option<IpAddr> {
        let spec = &self.spec.endpoint;
        let is_wanted =
            spec.load_balancer.is_some() || spec.floating_ip.is_some() || spec.alias_ip.is_some();
        let written = spec.alias_ip.as_ref().and_then(|alias| alias.ip);
        written.or_else(|| Some(self.upper_half().filter(|_| is_wanted)?.0.into()))
    }

    pub fn has_public_endpoint(&self) -> bool {
        let spec = &self.spec.endpoint;
        spec.floating_ip.is_some()
            || spec.load_balancer.as_ref().is_some_and(|balancer| balancer.public)
    }

    /// None until Hetzner has assigned it.
    pub fn public_endpoint(&self) -> Option<IpAddr> {
        let (target, _) = self.entries.iter().find(|entry| entry.is_on_hetzner())?.target?;
        self.allocations
            .outputs
            .get(&format!("{target}/endpoint"))
            .filter(|_| self.has_public_endpoint())?
            .parse()
            .ok()
    }

    /// The region and zone of a Proxmox node. Its zone is where its VM is now.
    pub fn topology(&self, entry: &NodeEntry) -> Option<(String, String)> {
        let (target, TargetSpec::Proxmox(spec)) = entry.target? else { return None };
        let seen = self.allocations.outputs.get(&format!("{target}/region")).cloned();
        let region =
            spec.region.as_ref().map(Name::to_string).or(seen).unwrap_or(target.to_string());
        let zone = self.allocations.machine(entry).map(|found| found.place.clone());
        Some((region, zone.or(entry.place.map(Name::to_string))?))
    }

    pub fn lacks_region(&self, entry: &NodeEntry) -> bool {
        matches!(entry.target, Some((target, TargetSpec::Proxmox(spec)))
            if spec.region.is_none() && !self.allocations.outputs.contains_key(&format!("{target}/region")))
    }

    /// Our machines that no node of the project stands for, each with its target.
    pub fn orphans(&self) -> Vec<(Name, Machine)> {
        let is_listed = |(target, found): &&(Name, Machine)| {
            let mut entries = self.entries.iter();
            entries.any(|entry| {
                entry.name == found.name && entry.target.is_some_and(|(own, _)| own == target)
            })
        };
        self.allocations.machines.iter().filter(|machine| !is_listed(machine)).cloned().collect()
    }

    /// A live machine's address comes first, then the lock's, then the lowest free one. It leaves
    /// in `known` what the lock should keep.
    pub(super) fn assign(&mut self) -> Result<()> {
        let (owner, network) = (self.owner(), &self.spec.network);
        let reserved = [self.spec.endpoint.vip, network.gateway, self.shared_address()];
        let mut taken: BTreeSet<IpAddr> = reserved.into_iter().flatten().collect();
        taken.extend(self.entries.iter().filter_map(|entry| entry.ip));
        taken.extend(self.allocations.machines.iter().filter_map(|(_, found)| found.ip));
        taken.extend(self.allocations.sharing_secrets.iter().filter_map(|(_, found)| found.ip));
        let upper_half = self.upper_half();
        let range_of = |entry: &NodeEntry| {
            let range = entry.pool.ip_range.or(upper_half.filter(|_| entry.is_on_hetzner()));
            range.filter(|_| {
                entry.node.ip.is_none() && (entry.node.address.is_none() || entry.is_on_hetzner())
            })
        };
        for entry in &mut self.entries {
            let found = self.allocations.machine(entry);
            entry.public = found.and_then(|found| found.public);
            if entry.is_on_proxmox() {
                entry.mac = Some(owner.mac(&entry.name, 0));
            }
            if let Some(range) = range_of(entry) {
                let locked = self
                    .allocations
                    .addresses
                    .get(&entry.name)
                    .copied()
                    .filter(|&ip| range.contains(ip));
                entry.ip = found
                    .and_then(|found| found.ip)
                    .or_else(|| locked.filter(|&ip| taken.insert(ip)));
            }
        }
        // A machine that has left the project may still have its address.
        let is_listed = |name: &NodeName| self.entries.iter().any(|entry| entry.name == *name);
        let mut kept = std::mem::take(&mut self.allocations.addresses);
        kept.retain(|name, _| {
            !is_listed(name)
                && (!self.allocations.is_complete
                    || self.allocations.machines.iter().any(|(_, found)| found.name == *name))
        });
        taken.extend(kept.values());
        let edges = self.node_subnet().map(|subnet| [subnet.0.network(), subnet.0.broadcast()]);
        taken.extend(edges.into_iter().flatten());
        for at in 0..self.entries.len() {
            let entry = &self.entries[at];
            let Some(range @ AddressRange(first, last)) = range_of(entry) else { continue };
            let free =
                || (first..=last).map(|ip: Ipv4Addr| IpAddr::from(ip)).find(|&ip| taken.insert(ip));
            let Some(ip) = entry.ip.or_else(free) else {
                let path = ["pools", entry.pool_name.as_ref(), "ipRange"];
                let message = format!("{range} has no address left for {}", entry.name);
                return Err(self.refuse(
                    &path,
                    message,
                    "widen it, or remove nodes that have left with `talosimg up --prune`",
                ));
            };
            kept.insert(entry.name.clone(), ip);
            self.entries[at].ip = Some(ip);
        }
        self.allocations.addresses = kept;
        let used = self
            .entries
            .iter()
            .filter(|entry| entry.has_managed_machine())
            .filter_map(|entry| Some(entry.target?.0));
        let holding = self.allocations.machines.iter().map(|(target, _)| target);
        let targets: Vec<Name> = used.chain(holding).cloned().collect();
        self.allocations.targets.extend(targets);
        Ok(())
    }
}
