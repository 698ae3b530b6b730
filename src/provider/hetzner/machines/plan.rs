//! Compares the inventory with the desired target. The result is the changes with their prices, or
//! the reasons why they are impossible. It does no I/O.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::ProjectInventory;
use super::resources::{Firewall, IP, POOL, PlacementGroup, Resource, Server};
use crate::error::{self, Error, Problems, Result};
use crate::model::{Arch, Name, is_word};
use crate::project::{BalancerSpec, Role};
use crate::provider::hetzner::account::ROLE;
use crate::provider::hetzner::catalogue::{BalancerType, ServerType, monthly_price};
use crate::provider::hetzner::keys::ServerSpec;
use crate::provider::hetzner::nodes;
use crate::provider::{DesiredMachine, DesiredTarget, ImageId, ResourceAction, ResourceChange};
use crate::suggest;

/// The most servers that Hetzner allows in a placement group.
const MAX_GROUP_SIZE: usize = 10;
/// The most servers and load balancers that Hetzner allows in a network.
const MAX_NETWORK_SIZE: usize = 100;

fn immutable_error(what: impl std::fmt::Display) -> Error {
    Error::input(format!("{what} cannot change")).hint("undo the change, or create a new cluster")
}

impl ProjectInventory {
    pub(super) fn changes(
        &self,
        desired: &DesiredTarget<ServerSpec>,
    ) -> Result<Vec<ResourceChange>> {
        if desired.machines.is_empty() {
            return Ok(Vec::new());
        }
        let servers = desired.machines.iter().map(|machine| {
            self.server_change(machine).map_err(|error| error.context(&machine.name))
        });
        let zone = self.zone(desired);
        let (shared, servers) = error::both(
            zone.and_then(|zone| self.shared_changes(desired, zone)),
            error::all(servers),
        )?;
        Ok(shared.into_iter().chain(servers.into_iter().flatten()).collect())
    }

    /// Returns the network zone of the servers and the endpoint. Fails if one of their locations is
    /// unknown, or if they are in different zones.
    pub(super) fn zone(&self, desired: &DesiredTarget<ServerSpec>) -> Result<&str> {
        let endpoint = &desired.network.endpoint;
        let others = [
            endpoint.load_balancer.as_ref().and_then(|spec| spec.location.as_ref()),
            endpoint.floating_ip.as_ref().and_then(|spec| spec.location.as_ref()),
        ];
        let locations: BTreeSet<&Name> = desired
            .machines
            .iter()
            .map(|machine| &machine.place)
            .chain(others.into_iter().flatten())
            .collect();
        let known = error::all(locations.into_iter().map(|location| {
            self.locations.iter().find(|known| known.name == location.as_ref()).ok_or_else(|| {
                Error::input(format!("Hetzner has no location `{location}`")).hint(suggest::choice(
                    location.as_ref(),
                    self.locations.iter().map(|known| &known.name),
                ))
            })
        }))?;
        match &known[..] {
            [first, rest @ ..]
                if rest.iter().all(|other| other.network_zone == first.network_zone) =>
            {
                Ok(&first.network_zone)
            }
            _ => {
                let zones: Vec<String> = known
                    .iter()
                    .map(|location| format!("{} is in {}", location.name, location.network_zone))
                    .collect();
                Err(Error::input(format!(
                    "a private network cannot span network zones: {}",
                    zones.join(", ")
                ))
                .hint("use only locations of one network zone"))
            }
        }
    }

    /// Adds the monthly price to a change and to its description.
    fn with_price(&self, change: ResourceChange, amount: Option<f64>) -> ResourceChange {
        let currency = self.pricing["currency"].as_str().unwrap_or("EUR");
        let detail = amount.map_or(change.detail.clone(), |amount| {
            format!("{}, {amount:.2} {currency} a month", change.detail)
        });
        ResourceChange { detail, monthly: amount.map(|amount| (amount, currency.into())), ..change }
    }

    /// The monthly price of an IPv4 address. `kind` is `primary_ips` or `floating_ips`.
    fn address_price(&self, kind: &str, location: &str) -> Option<f64> {
        let ipv4 = self.pricing[kind].as_array()?.iter().find(|entry| entry["type"] == "ipv4")?;
        let prices: &Vec<Value> = ipv4["prices"].as_array()?;
        prices.iter().find(|price| price["location"] == location)?["price_monthly"]["net"]
            .as_str()?
            .parse()
            .ok()
    }

    /// The change that creates a resource. Fails if a resource in `all` has that name and is not
    /// this cluster's. The change's description is `kind` followed directly by `detail`.
    fn create_change<T>(
        &self,
        all: &[Resource<T>],
        kind: &str,
        name: &str,
        detail: String,
    ) -> Result<ResourceChange> {
        match all.iter().any(|other| other.name == name && !other.belongs_to(&self.owner)) {
            true => Err(Error::input(format!(
                "the Hetzner project has a {kind} `{name}` that is not this cluster's"
            ))
            .hint("rename it in Hetzner's console, or change the name in the project file")),
            false => Ok(ResourceChange::for_shared(
                ResourceAction::Create,
                name,
                format!("{kind}{detail}"),
            )),
        }
    }

    fn shared_changes(
        &self,
        desired: &DesiredTarget<ServerSpec>,
        zone: &str,
    ) -> Result<Vec<ResourceChange>> {
        let (name, network) = (self.owner.name.as_ref(), &desired.network);
        let range = nodes::range(network.range);
        let mut changes = vec![self.firewall_change(), self.balancer_change(desired)];
        changes.push(match self.ours_or_borrowed(&self.networks) {
            None => self
                .create_change(&self.networks, "network", name, format!(" {range} in {zone}"))
                .map(Some),
            Some(existing) if existing.details.ip_range != range => {
                Err(immutable_error("the network's `range`"))
            }
            Some(existing) => {
                let has_subnet =
                    existing.details.subnets.iter().any(|subnet| {
                        subnet.ip_range == network.nodes && subnet.network_zone == zone
                    });
                has_subnet
                    .then_some(None)
                    .ok_or_else(|| immutable_error("the subnet `nodes` and its network zone"))
            }
        });
        let floating = network.endpoint.floating_ip.as_ref();
        changes.push(match (self.our_one(&self.floating_ips), floating) {
            (Some(_), None) => Err(immutable_error("the kind of endpoint")),
            (None, Some(spec)) if self.borrowed(&self.floating_ips).is_none() => {
                let location = endpoint_location(desired, spec.location.as_ref());
                let change = self.create_change(
                    &self.floating_ips,
                    "floating IP",
                    name,
                    format!(" in {location}"),
                );
                change.map(|change| {
                    Some(self.with_price(change, self.address_price("floating_ips", location)))
                })
            }
            _ => Ok(None),
        });
        let group_assignments = self.group_assignments(desired);
        if self.our_one(&self.keys).is_none() && !group_assignments.is_empty() {
            changes.push(
                self.create_change(
                    &self.keys,
                    "SSH key",
                    name,
                    ", unusable, so that no root password is mailed".into(),
                )
                .map(Some),
            );
        }
        for group in BTreeSet::from_iter(group_assignments.values())
            .into_iter()
            .filter(|group| self.group(group).is_none())
        {
            changes.push(
                self.create_change(&self.groups, "placement group", group, String::new()).map(Some),
            );
        }
        if desired.machines.len() + usize::from(network.endpoint.load_balancer.is_some())
            > MAX_NETWORK_SIZE
        {
            changes.push(Err(Error::input(format!(
                "a Hetzner network holds at most {MAX_NETWORK_SIZE} servers and load balancers"
            ))
            .hint("use fewer, larger servers")));
        }
        Ok(error::all(changes)?.into_iter().flatten().collect())
    }

    pub(super) fn group(&self, name: &str) -> Option<&Resource<PlacementGroup>> {
        self.ours(&self.groups).find(|group| group.name == name)
    }

    /// Maps each node that has no server yet to the name of its placement group. A server goes into
    /// the first group of its pool that has room.
    pub(super) fn group_assignments<'a>(
        &self,
        desired: &'a DesiredTarget<ServerSpec>,
    ) -> BTreeMap<&'a str, String> {
        let mut sizes: BTreeMap<String, usize> = self
            .ours(&self.groups)
            .map(|group| (group.name.clone(), group.details.servers.len()))
            .collect();
        let mut group_assignments = BTreeMap::new();
        for machine in
            desired.machines.iter().filter(|machine| self.server(&machine.name).is_none())
        {
            let mut names =
                (1..).map(|number: u32| format!("{}-{}-{number}", self.owner.name, machine.pool));
            let group = names
                .find(|name| sizes.get(name).is_none_or(|size| *size < MAX_GROUP_SIZE))
                .unwrap_or_default();
            *sizes.entry(group.clone()).or_default() += 1;
            group_assignments.insert(machine.name.as_ref(), group);
        }
        group_assignments
    }

    /// The servers of our nodes that are not behind the firewall. With no firewall, that is all of
    /// them.
    pub(super) fn servers_outside(
        &self,
        firewall: Option<&Resource<Firewall>>,
    ) -> Vec<&Resource<Server>> {
        let nodes = self.ours(&self.servers).filter(|server| server.labels.contains_key(POOL));
        nodes
            .filter(|server| !firewall.is_some_and(|firewall| server.is_behind(firewall)))
            .collect()
    }

    fn firewall_change(&self) -> Result<Option<ResourceChange>> {
        let (rules, name) = (self.rules.clone()?, self.owner.name.as_ref());
        let existing = self.firewall().map(|firewall| &firewall.details.rules[..]);
        let old = existing.unwrap_or_default();
        let removed = old
            .iter()
            .filter(|rule| !rules.contains(rule))
            .map(|rule| ("rule".into(), Some(rule.to_string()), None));
        let added = rules
            .iter()
            .filter(|rule| !old.contains(rule))
            .map(|rule| ("rule".into(), None, Some(rule.to_string())));
        let applied = self
            .servers_outside(self.firewall())
            .into_iter()
            .map(|server| ("server".into(), None, Some(server.name.clone())));
        let differences: Vec<_> = removed.chain(added).chain(applied).collect();
        let change = match existing {
            None => self.create_change(&self.firewalls, "firewall", name, String::new())?,
            Some(_) if differences.is_empty() => return Ok(None),
            Some(_) => ResourceChange::for_shared(ResourceAction::Change, name, "firewall"),
        };
        Ok(Some(ResourceChange {
            differences,
            // The old rules may shut us out of the servers that exist, for example if our address
            // has changed.
            precedes_connections: self.ours(&self.servers).next().is_some(),
            ..change
        }))
    }

    /// Returns the load balancer type that the project names. If it names none, this picks the
    /// cheapest type, and avoids those that Hetzner is about to retire.
    pub(super) fn balancer_type(
        &self,
        spec: &BalancerSpec,
        location: &str,
    ) -> Result<&BalancerType> {
        let offered = self
            .balancer_types
            .iter()
            .filter(|offer| !offer.is_retired())
            .filter_map(|offer| Some((offer, monthly_price(&offer.prices, location)?)));
        let candidates = offered
            .clone()
            .filter(|(offer, _)| spec.kind.as_ref().is_none_or(|name| offer.name == name.as_ref()));
        let best = candidates.min_by(|(one, price), (other, other_price)| {
            one.is_deprecated().cmp(&other.is_deprecated()).then(price.total_cmp(other_price))
        });
        best.map(|(offer, _)| offer).ok_or_else(|| {
            let requested = spec.kind.as_ref().map_or("", AsRef::as_ref);
            let is_retired = |offer: &BalancerType| offer.name == requested && offer.is_retired();
            let message = match self.balancer_types.iter().any(is_retired) {
                true => format!("Hetzner has retired the load balancer type `{requested}`"),
                false => format!("{location} has no load balancer type `{requested}`"),
            };
            Error::input(message)
                .hint(suggest::choice(requested, offered.map(|(offer, _)| &offer.name)))
        })
    }

    fn balancer_change(
        &self,
        desired: &DesiredTarget<ServerSpec>,
    ) -> Result<Option<ResourceChange>> {
        let (name, existing) = (
            self.owner.name.as_ref(),
            self.our_one(&self.balancers).map(|balancer| &balancer.details),
        );
        let Some(spec) = &desired.network.endpoint.load_balancer else {
            return existing.map_or(Ok(None), |_| Err(immutable_error("the kind of endpoint")));
        };
        let visibility = if spec.public { "public" } else { "private" };
        let Some(existing) = existing else {
            if self.borrowed(&self.balancers).is_some() {
                return Ok(None);
            }
            // An alias IP on a server is the only sign that the endpoint was an `aliasIp`. The load
            // balancer would need that same address.
            let mut links = self.ours(&self.servers).flat_map(|server| &server.details.private_net);
            if links.any(|link| !link.alias_ips.is_empty()) {
                return Err(immutable_error("the kind of endpoint"));
            }
            let location = endpoint_location(desired, spec.location.as_ref());
            let balancer_type = self.balancer_type(spec, location)?;
            let change = self.create_change(
                &self.balancers,
                "load balancer",
                name,
                format!(", {visibility}, {} in {location}", balancer_type.name),
            )?;
            return Ok(Some(
                self.with_price(change, monthly_price(&balancer_type.prices, location)),
            ));
        };
        let differs = |configured: &Option<Name>, existing: &str| {
            configured.as_ref().is_some_and(|configured| configured.as_ref() != existing)
        };
        if differs(&spec.kind, &existing.load_balancer_type.name)
            || differs(&spec.location, &existing.location.name)
        {
            return Err(immutable_error("the load balancer's type and location"));
        }
        let is_complete = existing.public_net.enabled == Some(spec.public)
            && ![existing.private_net.len(), existing.services.len(), existing.targets.len()]
                .contains(&0);
        Ok((!is_complete).then(|| {
            ResourceChange::for_shared(
                ResourceAction::Change,
                name,
                format!("load balancer, {visibility}"),
            )
        }))
    }

    /// The error for a server type that is not available in a location. It lists the alternatives.
    pub(super) fn unavailable_error(&self, server_type: &ServerType, location: &str) -> Error {
        let mut others: Vec<&ServerType> = self
            .types
            .iter()
            .filter(|other| {
                other.name != server_type.name
                    && other.architecture == server_type.architecture
                    && other.is_available(location)
            })
            .collect();
        others.sort_by(|one, other| {
            monthly_price(&one.prices, location)
                .unwrap_or_default()
                .total_cmp(&monthly_price(&other.prices, location).unwrap_or_default())
        });
        let list =
            |names: Vec<&str>| if names.is_empty() { "none".into() } else { names.join(", ") };
        let locations = server_type
            .location_names()
            .filter(|other| *other != location && server_type.is_available(other));
        Error::input(format!("{} is not available in {location}", server_type.name)).hint(format!(
            "other {} types there: {}. Other locations with it: {}",
            server_type.architecture,
            list(others.iter().map(|other| other.name.as_str()).collect()),
            list(locations.collect())
        ))
    }

    /// Returns the machine's server type, and the image for that type's architecture.
    pub(super) fn type_and_image<'a>(
        &self,
        machine: &'a DesiredMachine<ServerSpec>,
    ) -> Result<(&ServerType, &'a ImageId)> {
        let requested = machine.spec.server_type.as_ref().map_or("", AsRef::as_ref);
        let server_type =
            self.types.iter().find(|known| known.name == requested).ok_or_else(|| {
                Error::input(format!("Hetzner has no server type `{requested}`"))
                    .hint(suggest::choice(requested, self.types.iter().map(|known| &known.name)))
            })?;
        let arch = if server_type.architecture == "arm" { Arch::Arm64 } else { Arch::Amd64 };
        let image =
            machine.images.iter().find(|image| image.identity.arch == arch).ok_or_else(|| {
                Error::input(format!("{requested} is {arch}, and its image is not"))
                    .hint(format!("add {arch} to the image's `arch`"))
            })?;
        Ok((server_type, &image.identity))
    }

    fn server_change(
        &self,
        machine: &DesiredMachine<ServerSpec>,
    ) -> Result<Option<ResourceChange>> {
        let (name, location) = (machine.name.as_ref(), machine.place.as_ref());
        let ip = machine.address.map(|address| address.addr().to_string()).unwrap_or_default();
        if let Some(existing) = self.server(&machine.name).filter(|_| !machine.is_replaced) {
            self.check_immutable_settings(machine, existing, &ip)?;
            let is_complete =
                existing.details.status == "running" && !existing.details.private_net.is_empty();
            return Ok((!is_complete).then(|| {
                ResourceChange::for_machine(
                    ResourceAction::Start,
                    &machine.name,
                    format!("server {} in {location}", existing.id),
                )
            }));
        }
        let (server_type, identity) = self.type_and_image(machine)?;
        if !is_word(name, 63) {
            return Err(Error::input("its name is too long for a Hetzner label")
                .hint("use at most 63 characters"));
        }
        // An unknown location is not reported here, because `zone` reports it once for all servers.
        if !server_type.is_available(location)
            && self.locations.iter().any(|known| known.name == location)
        {
            return Err(self.unavailable_error(server_type, location));
        }
        let change = self.create_change(
            &self.servers,
            "server",
            name,
            format!(" {} in {location} at {ip}", server_type.name),
        )?;
        let price = monthly_price(&server_type.prices, location)
            .map(|price| price + self.address_price("primary_ips", location).unwrap_or_default());
        Ok(Some(ResourceChange {
            subject: (&machine.name).into(),
            image: Some((identity.clone(), location.into())),
            ..self.with_price(change, price)
        }))
    }

    /// Fails if the project changes a setting that an existing server cannot change.
    fn check_immutable_settings(
        &self,
        machine: &DesiredMachine<ServerSpec>,
        existing: &Resource<Server>,
        ip: &str,
    ) -> Result<()> {
        let label = |key| existing.labels.get(key).map_or("", String::as_str);
        let pairs = [
            (
                "type",
                &*existing.details.server_type.name,
                machine.spec.server_type.as_ref().map_or("", AsRef::as_ref),
            ),
            ("location", &existing.details.location.name, machine.place.as_ref()),
            ("role", label(ROLE), machine.role.word()),
            ("address", label(IP), ip),
        ];
        let mut problems = Problems::default();
        for (what, from, to) in pairs.into_iter().filter(|(_, from, to)| from != to) {
            let hint = format!(
                "undo the change, or rebuild the node with `talosimg up --replace {}`",
                machine.name
            );
            problems.add(
                Error::input(format!("its {what} cannot change in place from {from} to {to}"))
                    .hint(hint),
            );
        }
        problems.finish()
    }
}

/// The location of the endpoint: the one in the project file, or else that of the first control
/// plane.
pub fn endpoint_location<'a>(
    desired: &'a DesiredTarget<ServerSpec>,
    configured: Option<&'a Name>,
) -> &'a str {
    let first = desired.machines.iter().find(|machine| machine.role == Role::ControlPlane);
    configured.or(first.map(|machine| &machine.place)).map_or("", AsRef::as_ref)
}
