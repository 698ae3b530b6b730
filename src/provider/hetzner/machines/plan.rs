//! Compares the inventory with the desired target. The result is the changes with their prices, or
//! the reasons why they are impossible. It does no I/O.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::Servers;
use super::resources::{Firewall, Group, IP, POOL, Resource, Server};
use crate::error::{self, Error, Problems, Result};
use crate::model::{Arch, Name, is_word};
use crate::project::{BalancerSpec, Role};
use crate::provider::hetzner::account::ROLE;
use crate::provider::hetzner::catalogue::{BalancerType, ServerType, monthly};
use crate::provider::hetzner::keys::ServerSpec;
use crate::provider::hetzner::nodes;
use crate::provider::{DesiredMachine, DesiredTarget, ImageId, ResourceAction, ResourceChange};
use crate::suggest;

/// The most servers that Hetzner allows in a placement group.
const GROUP_SIZE: usize = 10;
/// The most servers and load balancers that Hetzner allows in a network.
const NETWORK_SIZE: usize = 100;

fn fixed(what: impl std::fmt::Display) -> Error {
    Error::input(format!("{what} cannot change")).hint("put it back, or make a new cluster")
}

impl Servers {
    pub(super) fn jobs(&self, order: &DesiredTarget<ServerSpec>) -> Result<Vec<ResourceChange>> {
        if order.machines.is_empty() {
            return Ok(Vec::new());
        }
        let servers = order
            .machines
            .iter()
            .map(|machine| self.server_job(machine).map_err(|error| error.context(&machine.name)));
        let zone = self.zone(order);
        let (shared, servers) =
            error::both(zone.and_then(|zone| self.shared_jobs(order, zone)), error::all(servers))?;
        Ok(shared.into_iter().chain(servers.into_iter().flatten()).collect())
    }

    /// Returns the network zone of the servers and the endpoint. Fails if one of their locations is
    /// unknown, or if they are in different zones.
    pub(super) fn zone(&self, order: &DesiredTarget<ServerSpec>) -> Result<&str> {
        let endpoint = &order.network.endpoint;
        let others = [
            endpoint.load_balancer.as_ref().and_then(|spec| spec.location.as_ref()),
            endpoint.floating_ip.as_ref().and_then(|spec| spec.location.as_ref()),
        ];
        let places: BTreeSet<&Name> = order
            .machines
            .iter()
            .map(|machine| &machine.place)
            .chain(others.into_iter().flatten())
            .collect();
        let known = error::all(places.into_iter().map(|place| {
            self.locations.iter().find(|known| known.name == place.as_ref()).ok_or_else(|| {
                Error::input(format!("Hetzner has no location `{place}`")).hint(suggest::choice(
                    place.as_ref(),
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
                    .map(|place| format!("{} is in {}", place.name, place.network_zone))
                    .collect();
                Err(Error::input(format!(
                    "a private network cannot span network zones: {}",
                    zones.join(", ")
                ))
                .hint("keep to the locations of one zone"))
            }
        }
    }

    /// Adds the monthly price to a change and to its description.
    fn priced(&self, job: ResourceChange, amount: Option<f64>) -> ResourceChange {
        let currency = self.pricing["currency"].as_str().unwrap_or("EUR");
        let detail = amount.map_or(job.detail.clone(), |amount| {
            format!("{}, {amount:.2} {currency} a month", job.detail)
        });
        ResourceChange { detail, monthly: amount.map(|amount| (amount, currency.into())), ..job }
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
    fn creation<T>(
        &self,
        all: &[Resource<T>],
        kind: &str,
        name: &str,
        detail: String,
    ) -> Result<ResourceChange> {
        match all.iter().any(|other| other.name == name && !other.is_of(&self.owner)) {
            true => Err(Error::input(format!(
                "the project has a {kind} `{name}` that is not this cluster's"
            ))
            .hint("rename one of them")),
            false => Ok(ResourceChange::for_shared(
                ResourceAction::Create,
                name,
                format!("{kind}{detail}"),
            )),
        }
    }

    fn shared_jobs(
        &self,
        order: &DesiredTarget<ServerSpec>,
        zone: &str,
    ) -> Result<Vec<ResourceChange>> {
        let (name, network) = (self.owner.name.as_ref(), &order.network);
        let range = nodes::range(network.range);
        let mut jobs = vec![self.firewall_job(), self.balancer_job(order)];
        jobs.push(match self.in_use(&self.networks) {
            None => self
                .creation(&self.networks, "network", name, format!(" {range} in {zone}"))
                .map(Some),
            Some(found) if found.details.ip_range != range => Err(fixed("the network's `range`")),
            Some(found) => {
                let is_there =
                    found.details.subnets.iter().any(|subnet| {
                        subnet.ip_range == network.nodes && subnet.network_zone == zone
                    });
                is_there
                    .then_some(None)
                    .ok_or_else(|| fixed("the subnet `nodes`, and its network zone,"))
            }
        });
        let floating = network.endpoint.floating_ip.as_ref();
        jobs.push(match (self.sole(&self.floating_ips), floating) {
            (Some(_), None) => Err(fixed("the kind of endpoint")),
            (None, Some(spec)) if self.borrowed(&self.floating_ips).is_none() => {
                let home = home(order, spec.location.as_ref());
                let job =
                    self.creation(&self.floating_ips, "floating IP", name, format!(" in {home}"));
                job.map(|job| Some(self.priced(job, self.address_price("floating_ips", home))))
            }
            _ => Ok(None),
        });
        let placements = self.placements(order);
        if self.sole(&self.keys).is_none() && !placements.is_empty() {
            jobs.push(
                self.creation(
                    &self.keys,
                    "SSH key",
                    name,
                    ", unusable, so that no root password is mailed".into(),
                )
                .map(Some),
            );
        }
        for group in BTreeSet::from_iter(placements.values())
            .into_iter()
            .filter(|group| self.group(group).is_none())
        {
            jobs.push(
                self.creation(&self.groups, "placement group", group, String::new()).map(Some),
            );
        }
        if order.machines.len() + usize::from(network.endpoint.load_balancer.is_some())
            > NETWORK_SIZE
        {
            jobs.push(Err(Error::input(format!(
                "a Hetzner network takes {NETWORK_SIZE} servers and balancers"
            ))
            .hint("use fewer, larger servers")));
        }
        Ok(error::all(jobs)?.into_iter().flatten().collect())
    }

    pub(super) fn group(&self, name: &str) -> Option<&Resource<Group>> {
        self.ours(&self.groups).find(|group| group.name == name)
    }

    /// Maps each node that has no server yet to the name of its placement group. A server goes into
    /// the first group of its pool that has room.
    pub(super) fn placements<'a>(
        &self,
        order: &'a DesiredTarget<ServerSpec>,
    ) -> BTreeMap<&'a str, String> {
        let mut sizes: BTreeMap<String, usize> = self
            .ours(&self.groups)
            .map(|group| (group.name.clone(), group.details.servers.len()))
            .collect();
        let mut placements = BTreeMap::new();
        for machine in order.machines.iter().filter(|machine| self.server(&machine.name).is_none())
        {
            let mut names =
                (1..).map(|number: u32| format!("{}-{}-{number}", self.owner.name, machine.pool));
            let group = names
                .find(|name| sizes.get(name).is_none_or(|size| *size < GROUP_SIZE))
                .unwrap_or_default();
            *sizes.entry(group.clone()).or_default() += 1;
            placements.insert(machine.name.as_ref(), group);
        }
        placements
    }

    /// The servers of our nodes that are not behind the firewall. With no firewall, that is all of
    /// them.
    pub(super) fn outside(&self, firewall: Option<&Resource<Firewall>>) -> Vec<&Resource<Server>> {
        let nodes = self.ours(&self.servers).filter(|server| server.labels.contains_key(POOL));
        nodes
            .filter(|server| !firewall.is_some_and(|firewall| server.is_behind(firewall)))
            .collect()
    }

    fn firewall_job(&self) -> Result<Option<ResourceChange>> {
        let (desired, name) = (self.rules.clone()?, self.owner.name.as_ref());
        let found = self.firewall().map(|firewall| &firewall.details.rules[..]);
        let old = found.unwrap_or_default();
        let gone = old
            .iter()
            .filter(|rule| !desired.contains(rule))
            .map(|rule| ("rule".into(), Some(rule.to_string()), None));
        let new = desired
            .iter()
            .filter(|rule| !old.contains(rule))
            .map(|rule| ("rule".into(), None, Some(rule.to_string())));
        let applied = self
            .outside(self.firewall())
            .into_iter()
            .map(|server| ("server".into(), None, Some(server.name.clone())));
        let differences: Vec<_> = gone.chain(new).chain(applied).collect();
        let job = match found {
            None => self.creation(&self.firewalls, "firewall", name, String::new())?,
            Some(_) if differences.is_empty() => return Ok(None),
            Some(_) => ResourceChange::for_shared(ResourceAction::Change, name, "firewall"),
        };
        Ok(Some(ResourceChange {
            differences,
            // The old rules may shut us out of the servers that exist, for example if our address
            // has changed.
            precedes_connections: self.sole(&self.servers).is_some(),
            ..job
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
            .filter(|kind| !kind.is_retired())
            .filter_map(|kind| Some((kind, monthly(&kind.prices, location)?)));
        let suited = offered
            .clone()
            .filter(|(kind, _)| spec.kind.as_ref().is_none_or(|name| kind.name == name.as_ref()));
        let best = suited.min_by(|(one, price), (other, other_price)| {
            one.is_deprecated().cmp(&other.is_deprecated()).then(price.total_cmp(other_price))
        });
        best.map(|(kind, _)| kind).ok_or_else(|| {
            let typed = spec.kind.as_ref().map_or("", AsRef::as_ref);
            let is_retired = |kind: &BalancerType| kind.name == typed && kind.is_retired();
            let message = match self.balancer_types.iter().any(is_retired) {
                true => format!("Hetzner has retired the load balancer type `{typed}`"),
                false => format!("{location} has no load balancer type `{typed}`"),
            };
            Error::input(message).hint(suggest::choice(typed, offered.map(|(kind, _)| &kind.name)))
        })
    }

    fn balancer_job(&self, order: &DesiredTarget<ServerSpec>) -> Result<Option<ResourceChange>> {
        let (name, found) = (
            self.owner.name.as_ref(),
            self.sole(&self.balancers).map(|balancer| &balancer.details),
        );
        let Some(spec) = &order.network.endpoint.load_balancer else {
            return found.map_or(Ok(None), |_| Err(fixed("the kind of endpoint")));
        };
        let reach = if spec.public { "public" } else { "private" };
        let Some(found) = found else {
            if self.borrowed(&self.balancers).is_some() {
                return Ok(None);
            }
            // An alias IP on a server is the only sign that the endpoint was an `aliasIp`. The load
            // balancer would need that same address.
            let mut links = self.ours(&self.servers).flat_map(|server| &server.details.private_net);
            if links.any(|link| !link.alias_ips.is_empty()) {
                return Err(fixed("the kind of endpoint"));
            }
            let location = home(order, spec.location.as_ref());
            let kind = self.balancer_type(spec, location)?;
            let job = self.creation(
                &self.balancers,
                "load balancer",
                name,
                format!(", {reach}, {} in {location}", kind.name),
            )?;
            return Ok(Some(self.priced(job, monthly(&kind.prices, location))));
        };
        let differs = |written: &Option<Name>, found: &str| {
            written.as_ref().is_some_and(|written| written.as_ref() != found)
        };
        if differs(&spec.kind, &found.load_balancer_type.name)
            || differs(&spec.location, &found.location.name)
        {
            return Err(fixed("the load balancer's type and location"));
        }
        let is_done = found.public_net.enabled == Some(spec.public)
            && ![found.private_net.len(), found.services.len(), found.targets.len()].contains(&0);
        Ok((!is_done).then(|| {
            ResourceChange::for_shared(
                ResourceAction::Change,
                name,
                format!("load balancer, {reach}"),
            )
        }))
    }

    /// The error for a server type that is not available in a location. It lists the alternatives.
    pub(super) fn sold_out(&self, kind: &ServerType, place: &str) -> Error {
        let mut others: Vec<&ServerType> = self
            .types
            .iter()
            .filter(|other| {
                other.name != kind.name
                    && other.architecture == kind.architecture
                    && other.is_available(place)
            })
            .collect();
        others.sort_by(|one, other| {
            monthly(&one.prices, place)
                .unwrap_or_default()
                .total_cmp(&monthly(&other.prices, place).unwrap_or_default())
        });
        let list =
            |names: Vec<&str>| if names.is_empty() { "none".into() } else { names.join(", ") };
        let places =
            kind.location_names().filter(|other| *other != place && kind.is_available(other));
        Error::input(format!("{} is not to be had in {place}", kind.name)).hint(format!(
            "other {} types there: {}. Other locations with it: {}",
            kind.architecture,
            list(others.iter().map(|other| other.name.as_str()).collect()),
            list(places.collect())
        ))
    }

    /// Returns the machine's server type, and the image for that type's architecture.
    pub(super) fn design<'a>(
        &self,
        machine: &'a DesiredMachine<ServerSpec>,
    ) -> Result<(&ServerType, &'a ImageId)> {
        let typed = machine.spec.server_type.as_ref().map_or("", AsRef::as_ref);
        let kind = self.types.iter().find(|kind| kind.name == typed).ok_or_else(|| {
            Error::input(format!("Hetzner has no server type `{typed}`"))
                .hint(suggest::choice(typed, self.types.iter().map(|kind| &kind.name)))
        })?;
        let arch = if kind.architecture == "arm" { Arch::Arm64 } else { Arch::Amd64 };
        let image =
            machine.images.iter().find(|image| image.identity.arch == arch).ok_or_else(|| {
                Error::input(format!("{typed} is {arch}, and its image is not"))
                    .hint(format!("add {arch} to the image's `arch`"))
            })?;
        Ok((kind, &image.identity))
    }

    fn server_job(&self, machine: &DesiredMachine<ServerSpec>) -> Result<Option<ResourceChange>> {
        let (name, place) = (machine.name.as_ref(), machine.place.as_ref());
        let ip = machine.address.map(|address| address.addr().to_string()).unwrap_or_default();
        if let Some(found) = self.server(&machine.name).filter(|_| !machine.is_replaced) {
            self.refuse_changes(machine, found, &ip)?;
            let is_done =
                found.details.status == "running" && !found.details.private_net.is_empty();
            return Ok((!is_done).then(|| {
                ResourceChange::for_machine(
                    ResourceAction::Start,
                    &machine.name,
                    format!("server {} in {place}", found.id),
                )
            }));
        }
        let (kind, identity) = self.design(machine)?;
        if !is_word(name, 63) {
            return Err(
                Error::input("its name is too long for a label").hint("keep to 63 characters")
            );
        }
        // An unknown location is not reported here, because `zone` reports it once for all servers.
        if !kind.is_available(place) && self.locations.iter().any(|known| known.name == place) {
            return Err(self.sold_out(kind, place));
        }
        let job = self.creation(
            &self.servers,
            "server",
            name,
            format!(" {} in {place} at {ip}", kind.name),
        )?;
        let price = monthly(&kind.prices, place)
            .map(|price| price + self.address_price("primary_ips", place).unwrap_or_default());
        Ok(Some(ResourceChange {
            subject: (&machine.name).into(),
            image: Some((identity.clone(), place.into())),
            ..self.priced(job, price)
        }))
    }

    /// Fails if the project changes a setting that an existing server cannot change.
    fn refuse_changes(
        &self,
        machine: &DesiredMachine<ServerSpec>,
        found: &Resource<Server>,
        ip: &str,
    ) -> Result<()> {
        let label = |key| found.labels.get(key).map_or("", String::as_str);
        let pairs = [
            (
                "type",
                &*found.details.server_type.name,
                machine.spec.server_type.as_ref().map_or("", AsRef::as_ref),
            ),
            ("location", &found.details.location.name, machine.place.as_ref()),
            ("role", label(ROLE), machine.role.word()),
            ("address", label(IP), ip),
        ];
        let mut problems = Problems::default();
        for (what, from, to) in pairs.into_iter().filter(|(_, from, to)| from != to) {
            let hint = format!(
                "put it back, or rebuild the node with `talosimg up --replace {}`",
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
pub fn home<'a>(order: &'a DesiredTarget<ServerSpec>, written: Option<&'a Name>) -> &'a str {
    let first = order.machines.iter().find(|machine| machine.role == Role::ControlPlane);
    written.or(first.map(|machine| &machine.place)).map_or("", AsRef::as_ref)
}
