//! Mistakes in patches that show only against a machine.

use super::Site;
use crate::lab::talos::Config;

fn bond(fields: &str) -> String {
    format!(
        "machine:\n  network:\n    interfaces:\n      - {{interface: bond0, dhcp: true, bond: {{{fields}}}}}\n"
    )
}

#[test]
fn a_bond_whose_selectors_match_nothing_is_warned_of() {
    let site = Site::booted(1, 2);
    site.edit_project("    web:\n", "    web:\n      patches: [bond.yaml]\n");
    site.write("bond.yaml", bond("deviceSelectors: [{driver: absent}, {hardwareAddr: '*'}]"));
    site.run("plan").succeeds().never_says("warning");

    site.write("bond.yaml", bond("deviceSelectors: [{driver: absent}]"));
    let (link, mac) = site.nodes[1].machine().links[0].clone();
    let warning = format!(
        "warning: web-1: bond.yaml:4:21: no link matches the `deviceSelectors` of bond0, so Talos \
         makes no bond. The node has: {link} ({mac}"
    );
    let planned = site.run("plan").succeeds();
    assert!(format!("{}{}", planned.stderr, planned.stdout).contains(&warning), "{planned:?}");
    site.up().succeeds().says(&warning);
}

#[test]
fn an_address_on_a_link_that_turns_out_to_be_a_port_is_warned_of() {
    let site = Site::booted(1, 0);
    let (link, mac) = site.nodes[0].machine().links[0].clone();
    site.add_to_node("cp-1", &format!("mac: '{mac}', patches: [bond.yaml]"));
    site.write("bond.yaml", bond(&format!("interfaces: [{link}]")));
    let plan = site.run("plan --json").succeeds().json();
    let expected = format!("{link} gets an address, and is a port of the bond bond0");
    assert!(plan["notes"][0]["message"].as_str().unwrap().contains(&expected), "{plan}");
}

#[test]
fn a_config_that_several_nodes_refuse_is_reported_once() {
    for (site, command) in [(Site::booted(1, 2), super::UP), (Site::running(1, 2), "plan")] {
        site.add_to_cluster("patches: [{machine: {kubelet: {imagee: a}}}]");
        let run = site.run(command).exits(2).says("cp-1 (").says("), web-1 (").says("), web-2 (");
        assert_eq!(run.stderr.matches("it refuses the config").count(), 1, "{}", run.stderr);
    }
}

#[test]
fn subnets_that_kubernetes_cannot_start_with_may_be_changed() {
    let site = Site::running(1, 0);
    let original = site.nodes[0].machine().saved.clone().unwrap().text;
    let run_with = |pods: &str| {
        let mut machine = site.nodes[0].machine();
        machine.saved = Some(Config::parse(original.replace("10.244.0.0/16", pods), 12).unwrap());
        machine.now.active = machine.saved.clone();
    };
    run_with("10.245.0.0/16");
    site.run("plan").exits(2).says("pod subnets cannot change");
    run_with("10.244.0.0/16\n            - 10.245.0.0/16");
    site.up().succeeds().says("cluster.network.podSubnets");
    site.run("plan --check").succeeds();
}
