//! Checks of links, addresses, name servers and the host firewall.

use serde_json::{Value, json};

use super::Expected::{Refused, Silent, Warned};
use super::{Edit, ON_PROXMOX, RenderFixture, STATIC_IPV4, STATIC_IPV6, document};

fn interfaces(entries: &str) -> String {
    format!("machine: {{network: {{interfaces: [{entries}]}}}}\n")
}

/// The names of the links that have the control plane's address.
fn links_with_address(config: &Value) -> Vec<&str> {
    let entries = config[0]["machine"]["network"]["interfaces"].as_array().unwrap().iter();
    let holding = entries.filter(|entry| entry["addresses"][0] == "192.0.2.11/24");
    holding.map(|entry| entry["interface"].as_str().unwrap_or("selected")).collect()
}

#[test]
fn a_nodes_address_follows_its_link_into_a_bond_or_bridge() {
    let Some(fixture) = RenderFixture::new() else { return };
    let bond = |ports| {
        interfaces(&format!("{{interface: bond0, bond: {{mode: active-backup, {ports}}}}}"))
    };
    let by_name = bond("interfaces: [eno1, eno2]");
    let by_mac = bond("deviceSelectors: [{permanentAddr: '02:00:00:00:0A:*'}]");
    let bond_document = |links| {
        document("BondConfig", &format!("name: bond0, bondMode: active-backup, links: [{links}]"))
    };
    let alias = document(
        "LinkAliasConfig",
        "name: net0, selector: {match: 'mac(link.permanent_addr) == \"02:00:00:00:0a:01\"'}",
    );
    let (named, mac) = ("interface: eno1,", "mac: '02:00:00:00:0a:01',");
    let maybe_port = Warned("cp.yaml:1", "may be a port of the bond bond0");
    for (keys, patch, holder, expected) in [
        (named, by_name.clone(), "bond0", Silent),
        (named, bond_document("eno1, eno2"), "bond0", Silent),
        (named, interfaces("{interface: br0, bridge: {interfaces: [eno1]}}"), "br0", Silent),
        (
            named,
            interfaces(
                "{interface: br0, bridge: {}}, {interface: eno1, bridgePort: {master: br0}}",
            ),
            "br0",
            Silent,
        ),
        (
            named,
            bond_document("eno1") + &document("BridgeConfig", "name: br0, links: [bond0]"),
            "br0",
            Silent,
        ),
        (mac, by_mac.clone(), "bond0", Silent),
        (mac, alias + &bond_document("net0"), "bond0", Silent),
        ("", bond("deviceSelectors: [{physical: true}]"), "bond0", Silent),
        ("", by_name.clone(), "selected", Warned("cp.yaml:1", "set its `interface` to bond0")),
        (
            "",
            interfaces("{interface: br0, bridge: {interfaces: [eno2]}}"),
            "selected",
            Warned("cp.yaml:1", "or to a link that is not a port"),
        ),
        (&format!("{mac} interface: bond0,"), by_name.clone(), "bond0", Silent),
        ("interface: bond0,", by_name.clone(), "bond0", Silent),
        ("interface: eno3,", by_name.clone(), "eno3", Silent),
        ("mac: '02:00:00:00:0b:01',", by_mac.clone(), "selected", Silent),
        (mac, by_name.clone(), "selected", maybe_port),
        (named, by_mac.clone(), "eno1", maybe_port),
        ("", by_mac, "selected", maybe_port),
    ] {
        fixture.0.write("cp.yaml", &patch);
        let keys = format!("cp-1: {{{keys} ");
        let config = fixture
            .check(&[STATIC_IPV4[0], STATIC_IPV4[1], ("cp-1: {", &keys)], "", expected)
            .config();
        assert_eq!(links_with_address(&config), [holder], "{keys}\n{patch}");
    }
    fixture.0.write("cp.yaml", interfaces("{interface: br0, bridge: {interfaces: [eth0]}}"));
    assert_eq!(links_with_address(&fixture.check(&ON_PROXMOX, "", Silent).config()), ["br0"]);
}

#[test]
fn a_patchs_own_address_on_a_port_is_named() {
    let Some(fixture) = RenderFixture::new() else { return };
    let port = "{interface: eno2, addresses: [198.51.100.5/24]}";
    let old = interfaces(&format!("{{interface: br0, bridge: {{interfaces: [eno2]}}}},\n  {port}"));
    fixture.check(&[], &old, Refused("p.yaml:2", "put the address on br0"));
    let new = interfaces(port) + &document("BridgeConfig", "name: br0, links: [eno2]");
    fixture.check(
        &STATIC_IPV4.into_iter().chain([("{ip:", "{interface: eno1, ip:")]).collect::<Vec<_>>(),
        &new,
        Warned("p.yaml:1", "a port of the bridge br0"),
    );
}

#[test]
fn a_gateway_outside_the_subnet_gets_a_route_of_its_own() {
    let Some(fixture) = RenderFixture::new() else { return };
    for (base, from, to, host_route, default) in [
        (&STATIC_IPV4[..], "192.0.2.1", "192.0.2.1", None, "0.0.0.0/0"),
        (&STATIC_IPV4, "192.0.2.1", "203.0.113.1", Some("203.0.113.1/32"), "0.0.0.0/0"),
        (&STATIC_IPV6, "fe80::1", "fe80::1", None, "::/0"),
        (&STATIC_IPV6, "fe80::1", "2001:db8:ff::1", Some("2001:db8:ff::1/128"), "::/0"),
    ] {
        let (old, new) = (base[0].1, base[0].1.replace(from, to));
        let config = fixture.check(&[base, &[(old, &new)]].concat(), "", Silent).config();
        let mut routes = Vec::from_iter(host_route.map(|network| json!({"network": network})));
        routes.push(json!({"network": default, "gateway": to}));
        assert_eq!(config[0]["machine"]["network"]["interfaces"][0]["routes"], json!(routes));
    }
    let with =
        |base: &[Edit<'static>], gateway| [base, &[("gateway: 192.0.2.1", gateway)]].concat();
    fixture.check(
        &with(&STATIC_IPV4, "gateway: 'fe80::1'"),
        "",
        Refused("talosimg.yaml:7", "another IP family"),
    );
    fixture.check(
        &with(&ON_PROXMOX, "gateway: 203.0.113.1"),
        "",
        Warned("talosimg.yaml:7", "until it has its config"),
    );
}

#[test]
fn an_ip_at_the_edge_of_its_subnet_is_named() {
    let Some(fixture) = RenderFixture::new() else { return };
    for (subnet, ip, expected) in [
        ("198.51.100.0/24", "198.51.100.0", Refused("talosimg.yaml:15", "the network address")),
        ("198.51.100.0/30", "198.51.100.3", Refused("talosimg.yaml:15", "the broadcast address")),
        ("198.51.100.0/23", "198.51.100.255", Silent),
        ("198.51.100.0/31", "198.51.100.0", Silent),
        ("198.51.100.7/32", "198.51.100.7", Silent),
        ("2001:db8::/64", "2001:db8::", Warned("talosimg.yaml:15", "routers answer to")),
        ("2001:db8::/120", "2001:db8::ff", Silent),
        ("2001:db8::/127", "2001:db8::", Silent),
    ] {
        let (network, ip) = (
            format!("network: {{nodes: '{subnet}', dns: '2001:db8:1::53'}}"),
            format!("ip: '{ip}'"),
        );
        fixture.check(&[("network: {}", &network), ("address: 192.0.2.11", &ip)], "", expected);
    }
}

#[test]
fn name_servers_join_a_resolver_document() {
    let Some(fixture) = RenderFixture::new() else { return };
    let dns = [("network: {}", "network: {dns: [192.0.2.53, '2001:db8::53']}")];
    for (fields, servers) in [
        ("nameservers: [{address: 192.0.2.54}]", &["192.0.2.53", "2001:db8::53", "192.0.2.54"][..]),
        ("nameservers: [{address: 192.0.2.53}]", &["2001:db8::53", "192.0.2.53"]),
        ("searchDomains: {disableDefault: true}", &["192.0.2.53", "2001:db8::53"]),
    ] {
        let config = fixture.check(&dns, &document("ResolverConfig", fields), Silent).config();
        let servers: Value = servers.iter().map(|ip| json!({"address": ip})).collect();
        assert_eq!(config[2]["nameservers"], servers);
    }
    for (old, kind, fields) in [
        ("network: {searchDomains: [a.example]}", "ResolverConfig", "nameservers: []"),
        ("time: {servers: [a.example]}", "TimeSyncConfig", "enabled: true"),
    ] {
        let patch = format!("machine: {{{old}}}\n{}", document(kind, fields));
        fixture.check(&[], &patch, Refused("p.yaml:1", &format!("beside the {kind}")));
    }
}

#[test]
fn an_ipv6_node_needs_an_ipv6_name_server() {
    let Some(fixture) = RenderFixture::new() else { return };
    for (dns, patch, expected) in [
        ("", String::new(), Warned("talosimg.yaml:7", "fallback name servers are IPv4")),
        (
            ", dns: 192.0.2.53",
            String::new(),
            Warned("talosimg.yaml:7", "its name servers are IPv4"),
        ),
        ("", "machine: {network: {nameservers: ['2001:db8::53']}}".into(), Silent),
        ("", document("ResolverConfig", "nameservers: [{address: '2001:db8::53'}]"), Silent),
        ("", interfaces("{interface: eno2, dhcp: true}"), Silent),
    ] {
        fixture.check(
            &[&STATIC_IPV6[..], &[(", dns: '2001:db8::53'", dns)]].concat(),
            &patch,
            expected,
        );
    }
}

#[test]
fn a_link_document_that_stops_dhcp_is_warned_of() {
    let Some(fixture) = RenderFixture::new() else { return };
    let vlan = document("VLANConfig", "name: eno1.7, parent: eno1, vlanID: 7");
    let dhcp = |link| document("DHCPv4Config", &format!("name: {link}"));
    let stops = Warned("p.yaml:2", "add a `DHCPv4Config`");
    for (edits, patch, expected) in [
        (&[][..], vlan.clone(), stops),
        (&[], document("LinkConfig", "name: eno1, mtu: 9000"), stops),
        (&[], document("DHCPv6Config", "name: eno1"), stops),
        (&[], vlan.clone() + &dhcp("eno1.7"), stops),
        (&[], vlan.clone() + &dhcp("eno1"), Silent),
        (&[], interfaces("{deviceSelector: {physical: true}, dhcp: true}") + &vlan, Silent),
        (&[], document("LinkAliasConfig", "name: net0, selector: {match: 'true'}"), Silent),
        (&STATIC_IPV4, vlan, Silent),
    ] {
        fixture.check(edits, &patch, expected);
    }
    fixture.0.write(
        "cp.yaml",
        document("LinkConfig", "name: eno1, addresses: [{address: 192.0.2.11/24}]"),
    );
    fixture.check(&[], "", Silent);
}

#[test]
fn a_firewall_that_closes_the_talos_ports_is_warned_of() {
    let Some(fixture) = RenderFixture::new() else { return };
    let block = document("NetworkDefaultActionConfig", "ingress: block");
    let rule = |ports: &str, protocol: &str, subnet: &str| {
        let fields = format!(
            "portSelector: {{ports: [{ports}], protocol: {protocol}}}, ingress: [{{subnet: '{subnet}'}}]"
        );
        document("NetworkRuleConfig", &format!("name: {protocol}, {fields}"))
    };
    let tcp = |ports| block.clone() + &rule(ports, "tcp", "192.0.2.0/24");
    let no_workers = [("        web-1: {address: 192.0.2.21}\n", "")];
    let closed = Warned("p.yaml:2", "TCP 50000");
    for (edits, patch, expected) in [
        (&[][..], tcp("50001"), closed),
        (
            &[],
            tcp("50000"),
            Warned(
                "p.yaml:2",
                ": cp-1: the firewall blocks by default and no rule opens TCP 50001",
            ),
        ),
        (&[], tcp("50001") + &rule("50000", "udp", "0.0.0.0/0"), closed),
        (&no_workers, block.clone() + &rule("50000", "tcp", "::/0"), closed),
        (&[], tcp("6443, 49000-51000"), Silent),
        (&no_workers, tcp("50000"), Silent),
        (
            &[],
            format!("machine: {{network: {{kubespan: {{enabled: true}}}}}}\n{}", tcp("50000")),
            Silent,
        ),
        (&[], block.replace("block", "accept"), Silent),
    ] {
        fixture.check(edits, &patch, expected);
    }
}

#[test]
fn a_documents_dhcp_or_vip_on_a_port_is_warned_of() {
    let Some(fixture) = RenderFixture::new() else { return };
    let bond = |more: &str| {
        document(
            "BondConfig",
            &format!("name: bond0, bondMode: active-backup, links: [eno1]{more}"),
        )
    };
    let dhcp = |link| document("DHCPv4Config", &format!("name: {link}"));
    let vip = |link| document("Layer2VIPConfig", &format!("name: 192.0.2.5, link: {link}"));
    let on_port = Warned("cp.yaml:4", "a port of the bond bond0");
    for (patch, expected) in [
        (bond("") + &dhcp("eno1") + &dhcp("eno3"), on_port),
        (
            bond(", addresses: [{address: 198.51.100.5/24}]") + &dhcp("eno1"),
            Warned("cp.yaml:2", "turns the default DHCP off"),
        ),
        (bond("") + &vip("eno1") + &dhcp("bond0"), on_port),
        (bond("") + &dhcp("eno1") + &dhcp("bond0"), Silent),
        (bond("") + &vip("bond0") + &dhcp("bond0"), Silent),
        (vip("eno1"), Silent),
    ] {
        fixture.0.write("cp.yaml", patch);
        fixture.check(&[], "", expected);
    }
}

#[test]
fn the_vip_is_not_put_on_a_bond_whose_vlan_has_its_subnet() {
    let Some(fixture) = RenderFixture::new() else { return };
    let bond = "interface: bond0, bond: {mode: active-backup, interfaces: [eno1, eno2]}";
    let (refused, tagged) = (Refused("cp.yaml:1", "`interface` to bond0.10"), "192.0.2.11/24");
    for (keys, address, expected, holder) in [
        ("", tagged, refused, None),
        ("interface: eno1,", tagged, refused, None),
        ("interface: bond0,", tagged, Warned("cp.yaml:1", "on the VLAN bond0.10"), Some("bond0")),
        ("interface: bond0.10,", tagged, Silent, Some("bond0.10")),
        ("mac: '02:00:00:00:0a:01', interface: bond0.10,", tagged, Silent, Some("bond0.10")),
        ("interface: eno1,", "198.51.100.5/24", Silent, Some("bond0")),
    ] {
        let vlans = format!("vlans: [{{vlanId: 10, addresses: [{address}]}}]");
        fixture.0.write("cp.yaml", interfaces(&format!("{{{bond}, {vlans}}}")));
        let keys = format!("cp-1: {{{keys} ");
        let edits = [("network: {}", "endpoint: {vip: 192.0.2.5}"), ("cp-1: {", &keys)];
        fixture.check(&edits, "", expected);
        if let Some(holder) = holder {
            let entry = &fixture.config()[0]["machine"]["network"]["interfaces"][0];
            assert_eq!([&entry["interface"], &entry["vip"]["ip"]], [holder, "192.0.2.5"]);
        }
    }
}
