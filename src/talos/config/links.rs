//! Reads the network links that a finished config sets up, from `machine.network.interfaces` and
//! from link documents.

use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;

use super::{Field, MachineConfig, kind_of, matches};
use crate::yaml::Value;

const INTERFACES: [&str; 3] = ["machine", "network", "interfaces"];
const VIP_DOCUMENT: &str = "Layer2VIPConfig";
const DOCUMENTS: [(&str, Kind); 11] = [
    ("BondConfig", Kind::Bond),
    ("BridgeConfig", Kind::Bridge),
    ("DHCPv4Config", Kind::Plain),
    ("DHCPv6Config", Kind::Plain),
    ("DummyLinkConfig", Kind::Virtual),
    (VIP_DOCUMENT, Kind::Plain),
    ("LinkConfig", Kind::Plain),
    ("VLANConfig", Kind::Vlan),
    ("VRFConfig", Kind::Virtual),
    ("VethConfig", Kind::Virtual),
    ("WireguardConfig", Kind::Virtual),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// The entry configures a link, but does not create it.
    Plain,
    Bond,
    Bridge,
    Vlan,
    Virtual,
}

/// How the config refers to a link: by name, or by a device selector.
#[derive(Clone, PartialEq)]
pub enum LinkRef {
    Named(String),
    Selected(Value),
}

/// One interface entry or link document. Several of them may configure the same link.
pub struct Link<'a> {
    pub reference: LinkRef,
    pub kind: Kind,
    /// None for an entry of the v1alpha1 document.
    pub document: Option<&'a Value>,
    /// The addresses, as the config spells them.
    pub addresses: Vec<String>,
    pub vip: Option<String>,
    pub has_dhcp4: bool,
    pub has_dhcp6: bool,
    pub has_default_route: bool,
    pub ports: Vec<LinkRef>,
    /// The link that a VLAN is on.
    pub parent: Option<String>,
}

pub struct Links<'a> {
    all: Vec<Link<'a>>,
    /// The indices in `all` of the links that have ports.
    masters: Vec<usize>,
    aliases: Vec<&'a Value>,
}

/// The address in `192.0.2.1/24` or `192.0.2.1`.
pub fn ip_of(address: &str) -> Option<IpAddr> {
    address.split('/').next()?.parse().ok()
}

fn items<'a>(value: &'a Value, path: &[&str]) -> impl Iterator<Item = &'a Value> + use<'a> {
    value.at(path).map_or(&[][..], Value::items).iter()
}

fn bool_at(value: &Value, path: &[&str]) -> Option<bool> {
    value.at(path)?.as_bool()
}

fn has_default_route(link: &Value, destination: &str) -> bool {
    items(link, &["routes"])
        .any(|route| route.get(destination).is_none_or(|to| to.text().ends_with("/0")))
}

impl<'a> Link<'a> {
    fn of_entry(entry: &Value, reference: LinkRef, kind: Kind) -> Self {
        let has_dhcp = bool_at(entry, &["dhcp"]) == Some(true);
        let names =
            items(entry, &["bond", "interfaces"]).chain(items(entry, &["bridge", "interfaces"]));
        let selectors = items(entry, &["bond", "deviceSelectors"]).cloned().map(LinkRef::Selected);
        Self {
            addresses: items(entry, &["addresses"])
                .chain(entry.get("cidr"))
                .map(Value::text)
                .collect(),
            vip: entry.at(&["vip", "ip"]).map(Value::text),
            has_dhcp4: has_dhcp && bool_at(entry, &["dhcpOptions", "ipv4"]) != Some(false),
            has_dhcp6: has_dhcp && bool_at(entry, &["dhcpOptions", "ipv6"]) == Some(true),
            has_default_route: has_default_route(entry, "network"),
            ports: names.map(|name| LinkRef::Named(name.text())).chain(selectors).collect(),
            document: None,
            parent: None,
            reference,
            kind,
        }
    }

    fn of_document(document: &'a Value) -> Option<Self> {
        let (name, kind) = *DOCUMENTS.iter().find(|(name, _)| *name == kind_of(document))?;
        let addresses = items(document, &["addresses"]).filter_map(|item| item.get("address"));
        let ports =
            items(document, &["links"]).filter(|_| matches!(kind, Kind::Bond | Kind::Bridge));
        // A VIP's document is named after the address, and any other after the link.
        let is_vip = name == VIP_DOCUMENT;
        Some(Self {
            reference: LinkRef::Named(document.get(if is_vip { "link" } else { "name" })?.text()),
            document: Some(document),
            addresses: addresses.map(Value::text).collect(),
            vip: document.get("name").filter(|_| is_vip).map(Value::text),
            has_dhcp4: name == "DHCPv4Config",
            has_dhcp6: name == "DHCPv6Config",
            has_default_route: has_default_route(document, "destination"),
            ports: ports.map(|name| LinkRef::Named(name.text())).collect(),
            parent: document.get("parent").map(Value::text),
            kind,
        })
    }

    pub fn ips(&self) -> impl Iterator<Item = IpAddr> {
        self.addresses.iter().filter_map(|address| ip_of(address))
    }

    /// Whether `ip` is in the subnet of one of the link's addresses.
    pub fn is_in_subnet_of(&self, ip: IpAddr) -> bool {
        let mut subnets = self.addresses.iter().filter_map(|text| text.parse::<IpNet>().ok());
        subnets.any(|subnet| subnet.contains(&ip))
    }

    /// Whether this is a VIP document. Such a document does not configure the link, and leaves the
    /// default DHCP on.
    pub fn is_vip_document(&self) -> bool {
        self.document.is_some_and(|document| kind_of(document) == VIP_DOCUMENT)
    }

    pub fn has_fixed_address(&self) -> bool {
        !self.addresses.is_empty() || self.vip.is_some()
    }

    pub fn has_address(&self) -> bool {
        self.has_fixed_address() || self.has_dhcp4 || self.has_dhcp6
    }

    /// The config field of the entry or document itself.
    pub fn field(&self) -> Field {
        let [machine, network, interfaces] = INTERFACES;
        match (self.document, self.reference.name()) {
            (Some(document), _) => Field::of(document, &["kind"]),
            (None, Some(name)) => {
                Field::main(&[machine, network, interfaces, "interface"]).with_value(name)
            }
            (None, None) => Field::main(&[machine, network, interfaces, "deviceSelector"]),
        }
    }

    /// The config field of one of the link's addresses.
    pub fn field_of(&self, address: &str) -> Field {
        let key = if self.is_vip_document() { "name" } else { "addresses" };
        let list = self.document.map(|document| Field::of(document, &[key]));
        list.unwrap_or_else(|| Field::main(&INTERFACES)).with_value(address)
    }
}

impl<'a> Links<'a> {
    pub fn of(config: &'a MachineConfig) -> Self {
        let (mut all, mut bridged) = (Vec::new(), Vec::new());
        for entry in config.items(&INTERFACES) {
            let selected = || entry.get("deviceSelector").cloned().map(LinkRef::Selected);
            let named = entry.get("interface").map(|name| LinkRef::Named(name.text()));
            let is_ignored = bool_at(entry, &["ignore"]) == Some(true);
            let Some(reference) = named.or_else(selected).filter(|_| !is_ignored) else { continue };
            let kind = match ["bond", "bridge", "wireguard"].map(|key| entry.get(key).is_some()) {
                [true, ..] => Kind::Bond,
                [_, true, _] => Kind::Bridge,
                [.., true] => Kind::Virtual,
                _ if bool_at(entry, &["dummy"]) == Some(true) => Kind::Virtual,
                _ => Kind::Plain,
            };
            bridged.extend(
                entry.at(&["bridgePort", "master"]).map(|to| (to.text(), reference.clone())),
            );
            all.push(Link::of_entry(entry, reference.clone(), kind));
            for vlan in items(entry, &["vlans"]) {
                let id = vlan.get("vlanId").map(Value::text).unwrap_or_default();
                let link =
                    Link::of_entry(vlan, LinkRef::Named(format!("{reference}.{id}")), Kind::Vlan);
                all.push(Link { parent: reference.name().map(String::from), ..link });
            }
        }
        all.extend(config.documents().iter().filter_map(Link::of_document));
        for (name, port) in bridged {
            let is_bridge = |link: &&mut Link| {
                link.kind == Kind::Bridge && link.reference.name() == Some(&name)
            };
            if let Some(bridge) = all.iter_mut().find(is_bridge) {
                bridge.ports.push(port);
            }
        }
        let masters = (0..all.len()).filter(|&at| !all[at].ports.is_empty()).collect();
        Self { all, masters, aliases: config.documents_of("LinkAliasConfig").collect() }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Link<'a>> {
        self.all.iter()
    }

    /// The bonds and bridges that have ports.
    pub fn masters(&self) -> impl Iterator<Item = &Link<'a>> {
        self.masters.iter().map(|&at| &self.all[at])
    }

    /// The bond or bridge that has this link as a port, as far as the config alone can tell.
    pub fn master_of(&self, link: &LinkRef) -> Option<&Link<'a>> {
        let mut others = self.masters().filter(|master| master.reference != *link);
        others.find(|master| master.ports.iter().any(|port| self.includes(port, link)))
    }

    /// Whether every link that `link` refers to is a port. Unlike with `master_of`, `physical:
    /// true` counts only if a bond or bridge takes every physical link.
    pub fn is_wholly_port(&self, link: &LinkRef) -> bool {
        match link.is_any_physical() {
            true => self.masters().any(|master| master.ports.contains(link)),
            false => self.master_of(link).is_some(),
        }
    }

    /// The link that holds the addresses for `master`. That is the bridge if `master` is a bridge's
    /// port, and otherwise `master` itself.
    pub fn topmost<'s>(&'s self, master: &'s Link<'a>) -> &'s Link<'a> {
        self.master_of(&master.reference).unwrap_or(master)
    }

    /// Whether any entry or document gives the link an address. A VIP's document does not count.
    pub fn is_addressed(&self, link: &LinkRef) -> bool {
        self.iter().any(|other| {
            other.reference == *link && other.has_address() && !other.is_vip_document()
        })
    }

    /// The VLANs on a link.
    pub fn vlans_on(&self, link: &LinkRef) -> impl Iterator<Item = &Link<'a>> {
        self.iter().filter(|vlan| vlan.parent.is_some() && vlan.parent.as_deref() == link.name())
    }

    /// The VLAN on `parent` whose subnet contains the VIP of `link`. None if a subnet of `parent`
    /// contains the VIP too.
    pub fn vlan_for_vip(&self, link: &Link, parent: &LinkRef) -> Option<&Link<'a>> {
        let vip = ip_of(link.vip.as_deref()?)?;
        let has_subnet = |reference: &LinkRef| {
            self.iter().any(|other| other.reference == *reference && other.is_in_subnet_of(vip))
        };
        self.vlans_on(parent).find(|vlan| has_subnet(&vlan.reference) && !has_subnet(parent))
    }

    /// Whether the link is a VLAN, a tunnel or a dummy, which a machine does not boot with.
    pub fn is_secondary(&self, link: &LinkRef) -> bool {
        link.name().is_some_and(|name| name.contains('.'))
            || self
                .iter()
                .any(|own| own.reference == *link && matches!(own.kind, Kind::Vlan | Kind::Virtual))
    }

    /// Whether `port` is certain to match `link`, or one of the links that `link` selects.
    fn includes(&self, port: &LinkRef, link: &LinkRef) -> bool {
        let is_physical = |reference: &LinkRef| {
            let is_made = |own: &Link| own.reference == *reference && own.kind != Kind::Plain;
            !self.is_secondary(reference) && !self.iter().any(is_made)
        };
        match (port, link.mac()) {
            _ if port == link => true,
            _ if port.is_any_physical() => is_physical(link),
            (LinkRef::Named(_), _) if link.is_any_physical() => is_physical(port),
            (LinkRef::Named(name), Some(mac)) => {
                *name == format!("enx{}", mac.replace(':', "")) || self.is_alias_of(name, &mac)
            }
            (LinkRef::Selected(_), Some(mac)) => port.mac().is_some_and(|own| matches(&own, &mac)),
            (_, None) => false,
        }
    }

    /// Whether `name` is an alias for the link with this MAC. An alias selects its link by a CEL
    /// expression, and this understands only an expression that plainly names the MAC.
    fn is_alias_of(&self, name: &str, mac: &str) -> bool {
        self.aliases.iter().any(|alias| {
            let text = |path: &[&str]| alias.at(path).map(Value::text).unwrap_or_default();
            let expression = text(&["selector", "match"]).to_lowercase();
            matches(&text(&["name"]).replace("%d", "*"), name)
                && expression.contains(mac)
                && !expression.contains('!')
        })
    }
}

impl LinkRef {
    /// The selector that takes every physical link.
    pub fn any_physical() -> Self {
        Self::Selected(Value::Map(vec![("physical".into(), Value::Bool(true))]))
    }

    pub fn is_any_physical(&self) -> bool {
        *self == Self::any_physical()
    }

    pub fn name(&self) -> Option<&str> {
        if let Self::Named(name) = self { Some(name) } else { None }
    }

    /// The MAC, or the pattern of MACs, that a selector matches.
    pub fn mac(&self) -> Option<String> {
        let Self::Selected(selector) = self else { return None };
        Some(selector.get("permanentAddr").or(selector.get("hardwareAddr"))?.text().to_lowercase())
    }
}

impl fmt::Display for LinkRef {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Named(name) => f.write_str(name),
            Self::Selected(selector) => write!(f, "`{}`", selector.text().replace('\n', ", ")),
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Bond => "bond",
            Self::Bridge => "bridge",
            Self::Vlan => "VLAN",
            Self::Plain | Self::Virtual => "link",
        })
    }
}
