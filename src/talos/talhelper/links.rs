//! Turns talhelper's `networkInterfaces` into the link documents that it makes of them.

use std::collections::HashSet;
use std::net::IpAddr;

use ipnet::IpNet;

use super::document;
use crate::yaml::Value;

/// The settings of a bond that a BondConfig takes under the same name.
const BOND_KEYS: &str = "xmitHashPolicy lacpRate arpValidate arpAllTargets primaryReselect failOverMac \
    adSelect miimon updelay downdelay arpInterval minLinks lpInterval packetsPerSlave numPeerNotif \
    allSlavesActive useCarrier adActorSysPrio adUserPortKey";
const RENAMED_BOND_KEYS: [(&str, &str); 5] = [
    ("mode", "bondMode"),
    ("arpIPTarget", "arpIpTargets"),
    ("resendIgmp", "resendIGMP"),
    ("tlbDynamicLb", "tlbLogicalLb"),
    ("peerNotifyDelay", "peerNotifDelay"),
];
/// Each key of a device selector, and the field of a link that it matches.
const SELECTOR_FIELDS: [(&str, &str); 5] = [
    ("hardwareAddr", "mac(link.hardware_addr)"),
    ("permanentAddr", "mac(link.permanent_addr)"),
    ("busPath", "link.bus_path"),
    ("driver", "link.driver"),
    ("pciID", "link.pciid"),
];
/// What a link that is known only by its selector is called, by what kind of link it is.
const ALIAS_PREFIXES: [(&str, &str); 3] = [("bond", "bond"), ("bridge", "br"), ("wireguard", "wg")];

type Fields<'a> = Vec<(&'a str, Option<Value>)>;

/// The value at `path`, unless Go would take it for unset.
fn set(value: &Value, path: &[&str]) -> Option<Value> {
    let is_unset = |own: &&Value| {
        matches!(own, Value::Null | Value::Integer(0))
            || own.leaves().iter().all(|it| it.text() == "")
    };
    value.at(path).filter(|own| !is_unset(own)).cloned()
}

fn items<'a>(value: &'a Value, path: &[&str]) -> &'a [Value] {
    value.at(path).map_or(&[], Value::items)
}

fn list(items: impl IntoIterator<Item = Value>) -> Option<Value> {
    Some(Vec::from_iter(items)).filter(|items| !items.is_empty()).map(Value::List)
}

fn named(kind: &str, name: &str, fields: Fields) -> Value {
    document(kind, Value::map([("name", Some(name.into()))].into_iter().chain(fields)))
}

pub fn documents(devices: &[Value]) -> Vec<Value> {
    let mut names: HashSet<String> =
        devices.iter().filter_map(|own| set(own, &["interface"])).map(|own| own.text()).collect();
    let mut documents = Vec::new();
    for device in devices {
        let name = set(device, &["interface"]).map(|name| name.text()).unwrap_or_else(|| {
            let kind = ALIAS_PREFIXES.iter().find(|(key, _)| device.get(key).is_some());
            let mut candidates = (0..=names.len())
                .map(|number| format!("{}{number}", kind.map_or("ethSel", |own| own.1)));
            candidates.find(|name| names.insert(name.clone())).unwrap_or_default()
        });
        documents.extend(device.get("deviceSelector").and_then(|selector| alias(&name, selector)));
        documents.extend(link(&name, device));
        documents.extend(addressing(&name, device));
        for vlan in items(device, &["vlans"]) {
            let Some(id) = set(vlan, &["vlanId"]) else { continue };
            let own = format!("{name}.{}", id.text());
            let fields = vec![("vlanID", Some(id)), ("parent", Some(name.as_str().into()))];
            documents.push(named("VLANConfig", &own, [fields, common(vlan)].concat()));
            documents.extend(addressing(&own, vlan));
        }
    }
    documents
}

fn alias(name: &str, selector: &Value) -> Option<Value> {
    let patterns = SELECTOR_FIELDS.iter().filter_map(|(key, field)| {
        Some(format!("glob({}, {field})", serde_json::json!(set(selector, &[key])?.text())))
    });
    let physical = selector.get("physical").and_then(Value::as_bool);
    let physical = physical
        .map(|is_physical| format!("link.type {} 1", if is_physical { "==" } else { "!=" }));
    let conditions = Vec::from_iter(patterns.chain(physical));
    let selector = Value::String(conditions.join(" && ")).nested_at(&["match"]);
    (!conditions.is_empty())
        .then(|| named("LinkAliasConfig", name, vec![("selector", Some(selector))]))
}

/// The document of the link itself, after the aliases of a bond's ports.
fn link(name: &str, device: &Value) -> Vec<Value> {
    let mut documents = Vec::new();
    let (kind, own): (_, Fields) = if let Some(bond) = device.get("bond") {
        let mut ports = items(bond, &["interfaces"]).to_vec();
        for (number, selector) in items(bond, &["deviceSelectors"]).iter().enumerate() {
            let port = format!("{name}-m{number}");
            documents.extend(alias(&port, selector));
            ports.push(Value::String(port));
        }
        let keys =
            RENAMED_BOND_KEYS.into_iter().chain(BOND_KEYS.split_whitespace().map(|key| (key, key)));
        let settings = keys.map(|(old, new)| (new, set(bond, &[old])));
        ("BondConfig", [("links", list(ports))].into_iter().chain(settings).collect())
    } else if let Some(bridge) = device.get("bridge") {
        let filters = bridge.at(&["vlan", "vlanFiltering"]).and_then(Value::as_bool) == Some(true);
        let vlan = filters.then(|| Value::Bool(true).nested_at(&["filtering"]));
        (
            "BridgeConfig",
            vec![
                ("links", set(bridge, &["interfaces"])),
                ("stp", set(bridge, &["stp"])),
                ("vlan", vlan),
            ],
        )
    } else if let Some(wireguard) = device.get("wireguard") {
        let keys = ["privateKey", "listenPort", "firewallMark", "peers"];
        ("WireguardConfig", keys.map(|key| (key, set(wireguard, &[key]))).into())
    } else if common(device).iter().any(|(_, value)| value.is_some()) {
        ("LinkConfig", Vec::new())
    } else {
        return documents;
    };
    documents.push(named(kind, name, [own, common(device)].concat()));
    documents
}

fn common(link: &Value) -> Fields<'static> {
    let addresses = items(link, &["addresses"]).iter().map(|address| {
        let bare = address.text().parse::<IpAddr>().ok();
        bare.map_or(address.clone(), |ip| Value::String(IpNet::from(ip).to_string()))
            .nested_at(&["address"])
    });
    let routes = items(link, &["routes"]).iter().map(|route| {
        let destination = set(route, &["network"])
            .filter(|to| !["0.0.0.0/0", "::/0"].contains(&to.text().as_str()));
        let others = ["gateway", "source", "metric", "mtu"].map(|key| (key, set(route, &[key])));
        Value::map([("destination", destination)].into_iter().chain(others))
    });
    vec![("mtu", set(link, &["mtu"])), ("addresses", list(addresses)), ("routes", list(routes))]
}

/// The documents for a link's DHCP and its VIP.
fn addressing(name: &str, link: &Value) -> impl Iterator<Item = Value> {
    let is_on = |path: &[&str]| link.at(path).and_then(Value::as_bool);
    let dhcp = [("DHCPv4Config", "ipv4", true), ("DHCPv6Config", "ipv6", false)].map(
        |(kind, key, default)| {
            let is_wanted =
                is_on(&["dhcp"]) == Some(true) && is_on(&["dhcpOptions", key]).unwrap_or(default);
            is_wanted.then(|| {
                named(kind, name, vec![("routeMetric", set(link, &["dhcpOptions", "routeMetric"]))])
            })
        },
    );
    let vip = set(link, &["vip", "ip"])
        .map(|ip| named("Layer2VIPConfig", &ip.text(), vec![("link", Some(name.into()))]));
    dhcp.into_iter().flatten().chain(vip)
}
