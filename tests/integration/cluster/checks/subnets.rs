//! Checks of the pod and service subnets.

use serde_json::{Value, json};

use super::Expected::{Refused, Silent, Warned};
use super::{RenderFixture, STATIC_IPV4, STATIC_IPV6, document};

#[test]
fn an_address_inside_the_pod_or_service_ranges_is_warned_of() {
    let Some(fixture) = RenderFixture::new() else { return };
    let dual = (
        "network: {}",
        "network: {pods: [10.244.0.0/16, 'fd00:1::/56'], services: [10.96.0.0/12, 'fd00:2::/112']}",
    );
    let entry = |fields| {
        format!("machine: {{network: {{interfaces: [{{interface: eno2,\n  {fields}}}]}}}}")
    };
    let dummy = document("DHCPv4Config", "name: eno1")
        + &document("DummyLinkConfig", "name: d, addresses: [{address: 'fd00:1::5/64'}]");
    let inside = ("192.0.2.21", "10.100.0.21");
    for (edits, patch, expected) in [
        (&[inside][..], String::new(), Warned("talosimg.yaml:19", "`services` range 10.96.0.0/12")),
        (
            &[],
            entry("addresses: [10.244.7.1/24]"),
            Warned("p.yaml:2", "`pods` range 10.244.0.0/16"),
        ),
        (
            &[],
            entry("vlans: [{vlanId: 7, addresses: [10.97.0.1/24]}]"),
            Warned("p.yaml:2", "10.97.0.1/24"),
        ),
        (&[dual], dummy, Warned("p.yaml:4", "`pods` range fd00:1::/56")),
        (&[inside], "cluster: {network: {serviceSubnets: [172.20.0.0/16]}}".into(), Silent),
        (&[], entry("addresses: [10.112.0.1/24]"), Silent),
    ] {
        fixture.check(edits, &patch, expected);
    }
}

#[test]
fn a_patchs_subnets_are_checked_instead_of_the_projects() {
    let Some(fixture) = RenderFixture::new() else { return };
    let in_defaults = [STATIC_IPV4[0], STATIC_IPV4[1], ("192.0.2.", "10.100.0.")];
    let replaced =
        "cluster: {network: {podSubnets: [172.21.0.0/16], serviceSubnets: [172.20.0.0/16]}}";
    let network = &fixture.check(&in_defaults, replaced, Silent).config()[0]["cluster"]["network"];
    assert_eq!(
        [&network["podSubnets"], &network["serviceSubnets"]],
        [&json!(["172.21.0.0/16"]), &json!(["172.20.0.0/16"])]
    );
    let append = "[{op: add, path: /cluster/network/podSubnets/-, value: 172.21.0.0/16}]";
    for (patch, expected) in [
        (append, Refused("p.yaml:1", "two subnets of one IP family")),
        ("cluster: {network: {podSubnets: [everything]}}", Refused("p.yaml:1", "not a subnet")),
        (
            "cluster: {network: {podSubnets: [192.0.0.0/16]}}",
            Warned("p.yaml:1", "overlaps the nodes' subnet"),
        ),
        (
            "cluster: {network: {podSubnets: [10.100.0.0/16]}}",
            Warned("p.yaml:1", "overlaps the pods' subnet"),
        ),
    ] {
        fixture.check(&STATIC_IPV4, patch, expected);
    }
    fixture.0.write("cp.yaml", replaced);
    fixture.check(&[], "", Warned("talosimg.yaml:19", "would find no DNS server"));
}

#[test]
fn the_first_service_range_has_the_api_servers_family() {
    let Some(fixture) = RenderFixture::new() else { return };
    let config = fixture.check(&STATIC_IPV6, "", Silent).config();
    assert_eq!(config[0]["cluster"]["network"]["podSubnets"], json!(["fc00:db8:10::/56"]));
    assert_eq!(config[0]["cluster"]["network"]["serviceSubnets"], json!(["fc00:db8:20::/112"]));
    assert_eq!(config[0]["machine"]["kubelet"]["nodeIP"]["validSubnets"], json!(["2001:db8::/64"]));
    let advertised = "cluster: {apiServer: {extraArgs: {advertise-address: 192.0.2.11}}}";
    let config = fixture.check(&STATIC_IPV6, advertised, Silent).config();
    assert_eq!(config[0]["cluster"]["network"]["serviceSubnets"], json!(["10.96.0.0/12"]));

    let ipv4_ranges = (
        "nodes: '2",
        "pods: [10.244.0.0/16, 'fd00:1::/56'], services: [10.96.0.0/12, 'fd00:2::/112'], nodes: '2",
    );
    let ipv6_ranges =
        "pods: ['fd00:1::/56', 10.244.0.0/16], services: ['fd00:2::/112', 10.96.0.0/12], gateway:";
    for (base, edit, patch, expected) in [
        (
            &STATIC_IPV6[..],
            Some(ipv4_ranges),
            "",
            Refused("talosimg.yaml:7", "put IPv6 ranges first"),
        ),
        (
            &STATIC_IPV4,
            Some(("gateway:", ipv6_ranges)),
            "",
            Refused("talosimg.yaml:7", "put IPv4 ranges first"),
        ),
        (
            &STATIC_IPV6,
            None,
            "cluster: {network: {serviceSubnets: [10.96.0.0/16]}}",
            Refused("p.yaml:1", "put IPv6"),
        ),
        (&[], Some(("192.0.2.11", "'2001:db8::11'")), "", Warned("talosimg.yaml:7", "put IPv6")),
        (&STATIC_IPV6, Some(("gateway:", ipv6_ranges)), "", Silent),
    ] {
        fixture.check(&[base, edit.as_slice()].concat(), patch, expected);
    }
}

#[test]
fn pod_ranges_get_a_mask_that_fits_or_a_message() {
    let Some(fixture) = RenderFixture::new() else { return };
    let network = |pods: &str| match pods.contains(':') {
        true => format!(
            "network: {{pods: [10.244.0.0/16, '{pods}'], services: [10.96.0.0/12, 'fd00:2::/112']}}"
        ),
        false => format!("network: {{pods: {pods}}}"),
    };
    for (pods, mask) in
        [("fd00::/40", json!("56")), ("fd00::/112", json!("120")), ("fd00::/48", Value::Null)]
    {
        let config = fixture.check(&[("network: {}", &network(pods))], "", Silent).config();
        assert_eq!(
            config[0]["cluster"]["controllerManager"]["extraArgs"]["node-cidr-mask-size-ipv6"],
            mask
        );
    }
    for (pods, flag, expected) in [
        ("fd00::/64", "v: 1", Warned("talosimg.yaml:7", "only 1 of the 2 nodes")),
        ("10.244.0.0/24", "v: 1", Refused("talosimg.yaml:7", "only 1 of the 2 nodes")),
        ("10.244.0.0/16", "node-cidr-mask-size: 16", Warned("p.yaml:1", "a /16")),
        ("10.244.0.0/25", "v: 1", Refused("talosimg.yaml:7", "from 25 to 32")),
        ("fd00::/124", "v: 1", Refused("talosimg.yaml:7", "from 124 to 128")),
        ("fd00::/56", "node-cidr-mask-size-ipv6: 80", Refused("p.yaml:1", "from 56 to 72")),
        (
            "fd00::/56",
            "node-cidr-mask-size: 24",
            Refused("p.yaml:1", "exits on `node-cidr-mask-size`"),
        ),
        ("10.244.0.0/16", "node-cidr-mask-size-ipv6: 64", Refused("p.yaml:1", "exits on")),
        ("fd00::/64", "node-cidr-mask-size-ipv6: 80", Silent),
        ("fd00::/64", "allocate-node-cidrs: false", Silent),
        ("10.244.0.0/24", "node-cidr-mask-size-ipv4: 26", Silent),
    ] {
        let patch = format!("cluster: {{controllerManager: {{extraArgs: {{{flag}}}}}}}");
        fixture.check(&[("network: {}", &network(pods))], &patch, expected);
    }
}

#[test]
fn a_subnet_patch_does_not_hide_mismatched_families_or_an_overlap() {
    let Some(fixture) = RenderFixture::new() else { return };
    let network = |fields| format!("cluster: {{network: {{{fields}}}}}");
    let family_mismatch = "the same IP families";
    let on_worker = [
        ("network: {}", "network: {pods: 'fd00:1::/56', services: 10.96.0.0/12}"),
        ("web-1: {", "web-1: {patches: [{cluster: {network: {podSubnets: [10.244.0.0/16]}}}], "),
    ];
    fixture.check(&on_worker, "", Refused("talosimg.yaml:7", family_mismatch));
    for (fields, expected) in [
        ("podSubnets: ['fd00:1::/56']", Refused("p.yaml:1", family_mismatch)),
        ("podSubnets: ['fd00:1::/56'], cni: {name: none}", Warned("p.yaml:1", family_mismatch)),
        ("serviceSubnets: [10.96.0.0/12, 'fd00:2::/112']", Warned("p.yaml:1", family_mismatch)),
        (
            "podSubnets: [10.244.0.0/16, 'fd00:1::/56'], serviceSubnets: [10.96.0.0/12, 'fd00:2::/112']",
            Silent,
        ),
    ] {
        fixture.check(&STATIC_IPV4, &network(fields), expected);
    }
    fixture.check(
        &[STATIC_IPV4[0], STATIC_IPV4[1], ("192.0.2.", "10.96.5.")],
        &network("podSubnets: [10.42.0.0/16]"),
        Refused("talosimg.yaml:7", "overlaps the nodes' subnet"),
    );
}

#[test]
fn a_service_range_that_the_api_server_finds_too_wide_is_refused() {
    let Some(fixture) = RenderFixture::new() else { return };
    let (multi, single) = ("MultiCIDRServiceAllocator=true", "DisableAllocatorDualWrite=true");
    let wide = "10.96.0.0/12, 'fd00:2::/64'";
    let refused = Refused("talosimg.yaml:7", "wider than a /108");
    for (version, services, gates, expected) in [
        ("1.32.3", wide, "", refused),
        ("1.32.3", "10.96.0.0/11, 'fd00:2::/108'", "", Refused("talosimg.yaml:7", "than a /12")),
        ("1.32.3", "10.96.0.0/12, 'fd00:2::/108'", "", Silent),
        ("1.32.3", wide, multi, refused),
        ("1.32.3", wide, &format!("{multi},{single}"), Silent),
        ("1.33.1", wide, "", refused),
        ("1.33.1", wide, single, Silent),
        ("1.34.1", wide, "", Silent),
        ("1.34.1", wide, "DisableAllocatorDualWrite=false", refused),
    ] {
        let network = format!(
            "network: {{pods: [10.244.0.0/16, 'fd00:1::/56'], services: [{services}]}}\n  kubernetes: v{version}"
        );
        let patch = format!("cluster: {{apiServer: {{extraArgs: {{feature-gates: '{gates}'}}}}}}");
        fixture.check(&[("network: {}", &network)], &patch, expected);
    }
}
