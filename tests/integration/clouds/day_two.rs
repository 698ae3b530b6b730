//! Upgrading, pruning and replacing the machines that `up` made.

use std::time::Duration;

use super::World;
use super::every_call::strike_every_call;
use crate::lab::{hetzner, proxmox};
use crate::namespace::is_isolated;

const PRUNE: &str = "up --yes --prune --timeout 60s";
const UPGRADE: &str = "upgrade --yes --parallel 2 --timeout 60s";

#[test]
fn on_proxmox() {
    let world = World::on_proxmox(super::proxmox::THREE_AND_TWO);
    world.up();
    world.edit("v1.12.6", "v1.12.10");
    world.writes();
    world.run(UPGRADE).succeeds();
    assert_eq!(world.writes(), [""; 0]);
    assert_eq!(world.guest("lab-web-pve2-1").machine().version, "v1.12.10");
    world.assert_settled();

    world.edit("{pve1: 1, pve2: 1}", "{pve1: 1}");
    world.up().says("--prune");
    assert_eq!(world.vms().len(), 5);
    world.run(PRUNE).succeeds();
    assert_eq!(world.vms().last().unwrap(), "lab-web-pve1-1 pve1");

    let dead = world.guest("lab-cp-pve1-1");
    dead.power_off();
    world.run("up --yes --replace lab-cp-pve1-1 --timeout 60s").succeeds();
    let successor = world.guest("lab-cp-pve1-1");
    assert!(!std::sync::Arc::ptr_eq(&dead, &successor) && successor.machine().is_in_service());
    assert_eq!(
        (world.vms().len(), world.lan.cluster().members().len(), world.lan.bootstraps()),
        (4, 3, 1)
    );
    assert!(!world.lan.has_lost_quorum());
    world.assert_settled();
}

#[test]
fn on_hetzner() {
    let world = World::on_hetzner(super::hetzner::SPREAD);
    world.up();
    world.edit("v1.12.6", "v1.12.10");
    world.writes();
    world.run(UPGRADE).succeeds();
    assert_eq!(world.writes(), [""; 0]);
    assert_eq!(world.guest("lab-web-hel1-1").machine().version, "v1.12.10");

    world.edit("{fsn1: 1, hel1: 1}", "{fsn1: 1}");
    let mut state = world.cloud.state();
    let mut labels = state.servers[0].labels.clone();
    labels.retain(|key, _| key.contains("cluster"));
    state.add_server("scaled", 1).labels = labels;
    state.add_snapshot("v1.12.10", crate::sandbox::EMPTY_ID, "arm64");
    drop(state);
    world.run(PRUNE).succeeds();
    let before = world.servers();
    assert!(before.len() == 5 && before.contains(&"scaled -".into()), "{before:?}");

    world.run("up --yes --replace lab-cp-fsn1-1 --timeout 60s").succeeds();
    assert_eq!((world.servers(), world.lan.bootstraps()), (before, 1));
    assert!(!world.lan.has_lost_quorum());
    world.assert_settled();
    assert!(world.run("down --yes").succeeds().stdout.contains("server scaled"));
}

#[test]
fn a_network_booted_node_is_upgraded_and_installed_anew() {
    if !is_isolated() {
        return;
    }
    let world = World::on_proxmox(&format!(
        "{}\nnet: {{machine: {{boot: pxe}}, nodes: {{net-1: {{host: pve1, ip: NET.12}}}}}}",
        super::proxmox::ONE
    ));
    world.edit("targets:", "serve: {interface: lo, ipxeDir: ipxe}\ntargets:");
    world.up();
    world.edit("v1.12.6", "v1.12.10");
    world.run(UPGRADE).succeeds();
    assert_eq!(world.guest("net-1").machine().version, "v1.12.10");
    world.run("up --yes --replace net-1 --timeout 60s").succeeds();
    assert!(world.guest("net-1").machine().is_in_service());
    world.assert_settled();
}

#[test]
fn a_prune_on_proxmox_is_struck_at_every_call() {
    let shrunk = || {
        let world = super::every_call::on_proxmox();
        let worker = "web: {nodes: {web-1: {host: pve2, ip: NET.11}}}\n    ";
        world.edit("cp: {", &format!("{worker}cp: {{"));
        world.up();
        world.edit(worker, "");
        world
    };
    strike_every_call((PRUNE, proxmox::refusal(500, "no quorum"), 6), shrunk, |world| {
        assert_eq!(world.vms(), ["cp-1 pve2"]);
        assert_eq!(world.lan.cluster().nodes.lock().unwrap().len(), 1);
    });
}

#[test]
fn a_prune_on_hetzner_is_struck_at_every_call() {
    let shrunk = || {
        let workers = "\n  web: {machine: {type: cax11}, count: {fsn1: 1}}";
        let world = World::on_hetzner(&format!("{}{workers}", super::hetzner::ONE));
        let mut state = world.cloud.state();
        (state.page_size, state.action_time) = (50, Duration::from_millis(100));
        drop(state);
        world.up();
        world.edit("web: {machine: {type: cax11}, count: {fsn1: 1}}", "");
        world
    };
    strike_every_call((PRUNE, hetzner::refusal(403, "forbidden"), 6), shrunk, |world| {
        assert_eq!(world.servers().len(), 1);
        assert_eq!(world.lan.cluster().nodes.lock().unwrap().len(), 1);
    });
}
