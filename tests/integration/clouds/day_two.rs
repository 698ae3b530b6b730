//! Upgrading, pruning and replacing the machines that `up` made.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use super::World;
use super::every_call::{of_hetzner, of_proxmox};
use crate::lab::hetzner::Hetzner;
use crate::lab::proxmox::Proxmox;
use crate::lab::server::Server;
use crate::lab::talos::Node;
use crate::namespace::is_isolated;
use crate::strikes::{Calls, EachStep};
use crate::up::{PRUNE, replace};

const UPGRADE: &str = "upgrade --yes --parallel 2 --timeout 60s";
const VM_WORKER: &str = "web: {nodes: {web-1: {host: pve2, ip: NET.11}}}";
const SERVER_WORKER: &str = "web: {machine: {type: cax11}, count: {fsn1: 1}}";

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
    world.run(&replace("lab-cp-pve1-1")).succeeds();
    let successor = world.guest("lab-cp-pve1-1");
    assert!(!Arc::ptr_eq(&dead, &successor) && successor.machine().is_in_service());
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

    world.run(&replace("lab-cp-fsn1-1")).succeeds();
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
    world.run(&replace("net-1")).succeeds();
    assert!(world.guest("net-1").machine().is_in_service());
    world.assert_settled();
}

fn two_vms() -> World<Proxmox> {
    let world = super::every_call::on_proxmox();
    world.edit("cp: {", &format!("{VM_WORKER}\n    cp: {{"));
    world.up();
    world
}

fn two_servers() -> World<Hetzner> {
    let world = World::on_hetzner(&format!("{}\n  {SERVER_WORKER}", super::hetzner::ONE));
    let mut state = world.cloud.state();
    (state.page_size, state.action_time) = (50, Duration::from_millis(100));
    drop(state);
    world.up();
    world
}

impl<C: Deref<Target = Server>> World<C> {
    fn edited(self, from: &str, to: &str) -> Self {
        self.edit(from, to);
        self
    }

    /// One cluster, with this many Nodes, all of them open to pods.
    #[track_caller]
    fn assert_has_nodes(&self, count: usize) {
        assert_eq!((self.lan.cluster().registered().len(), self.lan.bootstraps()), (count, 1));
        assert_eq!(self.lan.cluster().cordoned(), [""; 0]);
    }
}

/// The steps that the nodes take. An upgrade has no others.
fn strike_the_nodes<C: Deref<Target = Server>>(
    prepare: fn() -> World<C>,
    (worker, its_lines): (&str, &str),
    guest: fn(&World<C>, &str) -> Arc<Node>,
) {
    EachStep { command: UPGRADE, methods: &["EtcdSnapshot", "Upgrade"], threads: 4 }.strike(
        || prepare().edited("v1.12.6", "v1.12.10"),
        |world| {
            assert_eq!(guest(world, worker).machine().version, "v1.12.10");
            assert_eq!(world.run("plan --json").json()["pending"], json!([]));
            world.assert_has_nodes(2);
        },
    );
    EachStep { command: PRUNE, methods: &["Reset"], threads: 3 }
        .strike(|| prepare().edited(its_lines, ""), |world| world.assert_has_nodes(1));
    let (command, methods) = (&replace(worker), &["Reset", "ApplyConfiguration"]);
    EachStep { command, methods, threads: 3 }.strike(prepare, |world| {
        assert!(guest(world, worker).machine().is_in_service());
        world.assert_has_nodes(2);
    });
}

#[test]
fn each_step_of_a_vm_is_struck() {
    strike_the_nodes(two_vms, ("web-1", VM_WORKER), World::<Proxmox>::guest);
}

#[test]
fn each_step_of_a_server_is_struck() {
    strike_the_nodes(two_servers, ("lab-web-fsn1-1", SERVER_WORKER), World::<Hetzner>::guest);
}

#[test]
fn a_prune_on_proxmox_is_struck_at_every_call() {
    let shrunk = || two_vms().edited(VM_WORKER, "");
    of_proxmox(PRUNE, Calls::All).strike(shrunk, World::api, |world| {
        assert_eq!(world.vms(), ["cp-1 pve2"]);
        world.assert_has_nodes(1);
    });
}

#[test]
fn a_prune_on_hetzner_is_struck_at_every_call() {
    let shrunk = || two_servers().edited(SERVER_WORKER, "");
    of_hetzner(PRUNE, Calls::All).strike(shrunk, World::api, |world| {
        assert_eq!(world.servers().len(), 1);
        world.assert_has_nodes(1);
    });
}

#[test]
fn a_replacement_on_proxmox_is_struck_at_every_write() {
    of_proxmox(&replace("web-1"), Calls::Writes).strike(two_vms, World::api, |world| {
        assert_eq!(world.vms(), ["cp-1 pve2", "web-1 pve2"]);
        assert_eq!(world.cloud.state().volumes.len(), 7, "the image, and three disks for each");
        assert!(world.guest("web-1").machine().is_in_service());
        world.assert_has_nodes(2);
    });
}

#[test]
fn a_replacement_on_hetzner_is_struck_at_every_write() {
    of_hetzner(&replace("lab-web-fsn1-1"), Calls::Writes).strike(
        two_servers,
        World::api,
        |world| {
            assert_eq!(world.servers(), ["lab-cp-fsn1-1 10.0.1.128", "lab-web-fsn1-1 10.0.1.129"]);
            assert!(world.guest("lab-web-fsn1-1").machine().is_in_service());
            world.assert_has_nodes(2);
        },
    );
}

#[test]
fn a_node_on_an_offline_host_is_neither_replaced_nor_pruned() {
    let world = two_vms();
    world.cloud.state().hosts.insert(0, ("pve1", "online"));
    world.edit(
        "web-1: {host: pve2, ip: NET.11}",
        "web-1: {host: pve2, ip: NET.11}, web-2: {host: pve1, ip: NET.12}",
    );
    world.up();
    world.cloud.state().hosts[0].1 = "offline";
    world.lan.take_calls();
    world.run(&replace("web-2")).exits(1).says("bring that host back");
    world.edit(", web-2: {host: pve1, ip: NET.12}", "");
    world.run(PRUNE).exits(1).says("bring that host back");
    assert!(!world.lan.take_calls().iter().any(|call| call.changes_something()));
    world.assert_has_nodes(3);
}

#[test]
fn a_protected_network_stops_down_before_any_server_is_deleted() {
    let world = two_servers();
    let mut state = world.cloud.state();
    let (_, network) = state.shared.iter_mut().find(|(kind, _)| *kind == "networks").unwrap();
    network["protection"] = json!({"delete": true});
    drop(state);
    world.writes();
    world.run("down --yes").exits(2).says("the network lab is protected");
    assert_eq!(world.writes(), [""; 0]);
}
