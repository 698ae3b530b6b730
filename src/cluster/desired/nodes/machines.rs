//! Checking that the keys of nodes and endpoints suit their targets.

use std::collections::BTreeSet;

use super::{Boot, NodeEntry, NodeList};
use crate::error::Problems;
use crate::project::MachineSpec;

impl NodeList<'_> {
    pub(super) fn check_machines(&self, problems: &mut Problems) {
        for entry in self.entries.iter().filter(|entry| entry.target.is_some()) {
            for (_, key, message, hint) in
                self.faults_of(entry).into_iter().filter(|(applies, ..)| *applies)
            {
                // All of a pool's counted nodes would say the same.
                let (path, subject) = match entry.pool.nodes.contains_key(&entry.name) {
                    true => (&entry.path()[..], format!("node {}", entry.name)),
                    false => (&entry.path()[..2], format!("pool {}", entry.pool_name)),
                };
                problems.add(self.refuse(
                    &[path, &[key]].concat(),
                    format!("{subject} {message}"),
                    hint,
                ));
            }
        }
        self.check_hetzner(problems);
    }

    fn faults_of(
        &self,
        entry: &NodeEntry,
    ) -> [(bool, &'static str, &'static str, &'static str); 11] {
        let NodeEntry { node, machine, .. } = entry;
        let (on_proxmox, on_hetzner) = (entry.is_on_proxmox(), entry.is_on_hetzner());
        let has_vm_keys =
            MachineSpec { server_type: None, ..machine.clone() } != MachineSpec::default();
        let is_placed_elsewhere = entry.place.is_some() && !entry.has_managed_machine();
        [
            (
                is_placed_elsewhere,
                "count",
                "has a place, and its target makes no machines",
                "`count`, `host` and `location` are for Proxmox and Hetzner",
            ),
            (
                on_proxmox && (entry.place.is_none() || node.location.is_some()),
                "location",
                "needs its Proxmox `host`",
                "add `host: NAME`",
            ),
            (
                on_hetzner && (entry.place.is_none() || node.host.is_some()),
                "host",
                "needs its Hetzner `location`",
                "add `location: NAME`",
            ),
            (
                has_vm_keys && !on_proxmox,
                "machine",
                "has a VM's settings, and is not on Proxmox",
                "on Hetzner, `machine` takes only `type`",
            ),
            (
                machine.server_type.is_some() && !on_hetzner,
                "machine",
                "has a server `type`, and is not on Hetzner",
                "remove it",
            ),
            (
                machine.server_type.is_none() && on_hetzner,
                "machine",
                "needs a server type",
                "add `machine: {type: NAME}`",
            ),
            (
                node.machine.boot.is_some(),
                "machine",
                "has a `boot` of its own",
                "set that on a pool, since it decides the image",
            ),
            (
                entry.has_managed_machine() && node.mac.is_some(),
                "mac",
                "has a `mac`, which its target chooses",
                "remove it",
            ),
            (
                entry.has_managed_machine()
                    && node.interface.as_ref().or(entry.pool.interface.as_ref()).is_some(),
                "interface",
                "has an `interface`, which its target chooses",
                "remove it",
            ),
            (
                on_hetzner && node.maintenance_address.is_some(),
                "maintenanceAddress",
                "is dialled at its public address",
                "remove `maintenanceAddress`",
            ),
            (
                entry.boot() == Boot::Network && entry.mac.is_none(),
                "mac",
                "boots from the network, and has no `mac`",
                "add it, or leave the node out until `talosimg serve` has shown its MAC",
            ),
        ]
    }

    fn check_hetzner(&self, problems: &mut Problems) {
        let (endpoint, network) = (&self.spec.endpoint, &self.spec.network);
        let fronts = [
            endpoint.load_balancer.is_some(),
            endpoint.floating_ip.is_some(),
            endpoint.alias_ip.is_some(),
        ];
        let fronts = fronts.into_iter().filter(|is_set| *is_set).count();
        let on_hetzner = self.is_on_hetzner();
        let in_clouds = self
            .entries
            .iter()
            .filter(|entry| entry.has_managed_machine() || entry.boot() == Boot::Network);
        let targets: BTreeSet<_> = in_clouds.filter_map(|entry| Some(entry.target?.0)).collect();
        let (range, nodes) = (self.range().0, self.node_subnet().map(|subnet| subnet.0));
        let is_private = matches!(range, ipnet::IpNet::V4(range) if range.addr().is_private() && range.prefix_len() <= 24);
        let is_inside = |ip| nodes.is_some_and(|nodes| nodes.contains(&ip));
        let faults = [
            (
                fronts > 1,
                "endpoint",
                "`loadBalancer`, `floatingIp` and `aliasIp` exclude each other",
                "keep one",
            ),
            (
                fronts > 0 && !self.control_planes().all(NodeEntry::is_on_hetzner),
                "endpoint",
                "that endpoint is for control planes on Hetzner",
                "use `vip` or `host`",
            ),
            (
                on_hetzner && endpoint.vip.is_some(),
                "endpoint",
                "Hetzner's network cannot carry a `vip`",
                "use `loadBalancer`, `floatingIp` or `aliasIp`",
            ),
            (
                on_hetzner && targets.len() > 1,
                "pools",
                "nodes on Hetzner share a private network that no other target can join",
                "keep to one target, beside any of `type: existing`",
            ),
            (
                on_hetzner && network.gateway.is_some(),
                "network",
                "Hetzner's DHCP sets the gateway",
                "remove `gateway`",
            ),
            (
                on_hetzner && !is_private,
                "network",
                "`range` is not a private IPv4 range of /24 or more",
                "the default is 10.0.0.0/16",
            ),
            (
                on_hetzner && !nodes.is_some_and(|nodes| range.contains(&nodes)),
                "network",
                "`nodes` is outside `range`",
                "widen `range`, whose default is 10.0.0.0/16",
            ),
            (
                !self.shared_address().is_none_or(is_inside) && on_hetzner,
                "endpoint",
                "the alias IP is outside `network.nodes`",
                "leave `ip` out to have one chosen",
            ),
        ];
        for (_, key, message, hint) in faults.into_iter().filter(|(applies, ..)| *applies) {
            problems.add(self.refuse(&[key], message, hint));
        }
    }
}
