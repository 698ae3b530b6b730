//! Mistakes in patches that can only be found by asking the node.

use super::ExistingFixture;
use crate::lab::talos::Config;

fn bond(fields: &str) -> String {
    format!(
        "machine:\n  network:\n    interfaces:\n      - {{interface: bond0, dhcp: true, bond: {{{fields}}}}}\n"
    )
}

#[test]
fn a_bond_whose_selectors_match_nothing_is_warned_of() {
    let fixture = ExistingFixture::booted(1, 2);
    fixture.edit_project("    web:\n", "    web:\n      patches: [bond.yaml]\n");
    fixture.write("bond.yaml", bond("deviceSelectors: [{driver: absent}, {hardwareAddr: '*'}]"));
    fixture.run("plan").succeeds().never_says("warning");

    fixture.write("bond.yaml", bond("deviceSelectors: [{driver: absent}]"));
    let (link, mac) = fixture.nodes[1].machine().links[0].clone();
    let warning = format!(
        "warning: web-1: bond.yaml:4:21: no link matches the `deviceSelectors` of bond0, so Talos \
         makes no bond. The node has: {link} ({mac}"
    );
    let planned = fixture.run("plan").succeeds();
    assert!(format!("{}{}", planned.stderr, planned.stdout).contains(&warning), "{planned:?}");
    fixture.up().succeeds().says(&warning);
}

#[test]
fn an_address_on_a_link_that_turns_out_to_be_a_port_is_warned_of() {
    let fixture = ExistingFixture::booted(1, 0);
    let (link, mac) = fixture.nodes[0].machine().links[0].clone();
    fixture.add_to_node("cp-1", &format!("mac: '{mac}', patches: [bond.yaml]"));
    fixture.write("bond.yaml", bond(&format!("interfaces: [{link}]")));
    let plan = fixture.run("plan --json").succeeds().json();
    let expected = format!("{link} gets an address, and is a port of the bond bond0");
    assert!(plan["notes"][0]["message"].as_str().unwrap().contains(&expected), "{plan}");
}

#[test]
fn a_config_that_several_nodes_refuse_is_reported_once() {
    for (fixture, command) in
        [(ExistingFixture::booted(1, 2), super::UP), (ExistingFixture::running(1, 2), "plan")]
    {
        fixture.add_to_cluster(
            "allowUnknownKeys: true\n  patches: [{machine: {kubelet: {imagee: a}}}]",
        );
        let run =
            fixture.run(command).exits(2).says("cp-1 (").says("), web-1 (").says("), web-2 (");
        assert_eq!(run.stderr.matches("it refuses the config").count(), 1, "{}", run.stderr);
    }
}

#[test]
fn subnets_that_kubernetes_cannot_start_with_may_be_changed() {
    let fixture = ExistingFixture::running(1, 0);
    let original = fixture.nodes[0].machine().saved.clone().unwrap().text;
    let run_with = |pods: &str| {
        let mut machine = fixture.nodes[0].machine();
        machine.saved = Some(Config::parse(original.replace("10.244.0.0/16", pods), 12).unwrap());
        machine.boot.active = machine.saved.clone();
    };
    run_with("10.245.0.0/16");
    fixture.run("plan").exits(2).says("pod subnets cannot change");
    run_with("10.244.0.0/16\n            - 10.245.0.0/16");
    fixture.up().succeeds().says("cluster.network.podSubnets");
    fixture.run("plan --check").succeeds();
}
