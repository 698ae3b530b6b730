//! Assigns addresses from a range to the links after a node's first.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::NodeList;
use crate::error::Result;
use crate::model::LinkAddress;

impl NodeList<'_> {
    /// As with a node's own address, a link keeps its machine's, or else the lock's. Otherwise it
    /// gets the lowest free one.
    pub(super) fn assign_links(&mut self) -> Result<()> {
        let mut locked = std::mem::take(&mut self.allocations.link_addresses);
        let machines = self.allocations.machines.iter().map(|(_, machine)| machine);
        // A node that has left the project keeps its addresses while it may still have a machine.
        let has_owner = |key: &str| {
            let node = key.split('/').next().unwrap_or_default();
            !self.allocations.is_complete
                || self.entries.iter().any(|entry| entry.name.as_ref() == node)
                || machines.clone().any(|machine| machine.name.as_ref() == node)
        };
        locked.retain(|key, _| has_owner(key));
        let mut taken: BTreeSet<IpAddr> = locked.values().copied().collect();
        taken.extend(machines.flat_map(|machine| machine.link_ips.values()));
        taken.extend(self.spec.endpoint.vip.into_iter().chain(self.spec.network.first_gateway()));
        for entry in &self.entries {
            taken
                .extend(entry.facts.more_links.iter().map(|(_, own)| own.0.addr()).chain(entry.ip));
        }
        for at in 0..self.entries.len() {
            for (number, mac, range) in self.entries[at].facts.ranged_links.clone() {
                let entry = &self.entries[at];
                let key = format!("{}/{number}", entry.name);
                let own = entry.existing.as_ref().and_then(|machine| machine.link_ips.get(&number));
                let known = own.or(locked.get(&key).filter(|ip| range.range.contains(**ip)));
                let free = || range.addresses().find(|address| taken.insert(address.addr()));
                let Some(address) = known.and_then(|ip| range.with_prefix(*ip)).or_else(free)
                else {
                    return Err(self.refuse(
                        &[&entry.path()[..2], &["machine", "nics"]].concat(),
                        format!("{range} has no address left for {}", entry.name),
                        "widen that `ipRange`, or remove nodes that have left with `talosimg up --prune`",
                    ));
                };
                locked.insert(key, address.addr());
                self.entries[at].link_addresses.insert(number, address);
                self.entries[at].facts.more_links.push((mac, LinkAddress(address)));
            }
        }
        self.allocations.link_addresses = locked;
        Ok(())
    }
}
