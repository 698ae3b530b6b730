//! Two clusters in one folder and one cloud. No command on one changes the other.

use std::ops::Deref;

use super::World;
use crate::lab::hetzner::Hetzner;
use crate::lab::proxmox::Proxmox;
use crate::lab::server::Server;
use crate::lab::talos::Call;
use crate::up::{PRUNE, UP, UPGRADE, replace};

const VMS: &str = "cp: {role: controlplane, count: {pve1: 1}, ipRange: NET.10-NET.14}\n\
                   web: {count: {pve2: 1}, ipRange: NET.15-NET.19}";
const SERVERS: &str = "endpoint: {loadBalancer: {}}\npools:\n  \
    cp: {role: controlplane, machine: {type: cax11}, count: {fsn1: 1}}\n  \
    web: {machine: {type: cax11}, count: {fsn1: 1}}";
const OWN_SECRETS: &str = "name: test\n  secrets: test-secrets.yaml";

trait Cloud: Deref<Target = Server> + Sized {
    const WORKER_PLACE: &str;

    /// All that the cloud holds with that cluster's name in its marks.
    fn holdings(world: &World<Self>, cluster: &str) -> Vec<String>;

    /// Rewrites the cluster's name in the marks of all that `cluster` made.
    fn relabel(world: &World<Self>, cluster: &str, name: &str);
}

impl Cloud for Proxmox {
    const WORKER_PLACE: &str = "pve2";

    fn holdings(world: &World<Self>, cluster: &str) -> Vec<String> {
        let (state, mark) = (world.cloud.state(), format!("cluster={cluster} "));
        let own = state.vms.iter().filter(|(_, vm)| vm.config["description"].contains(&mark));
        own.map(|(vmid, vm)| format!("{vmid} {:?}", vm.config)).collect()
    }

    fn relabel(world: &World<Self>, cluster: &str, name: &str) {
        let mut state = world.cloud.state();
        for vm in state.vms.values_mut().filter(|vm| vm.config["name"].starts_with(cluster)) {
            let words = vm.config["description"].split(' ').map(|word| {
                if word.starts_with("cluster=") { format!("cluster={name}") } else { word.into() }
            });
            vm.config.insert("description".into(), Vec::from_iter(words).join(" "));
        }
    }
}

const NAME_LABEL: &str = "talosimg/cluster-name";

impl Cloud for Hetzner {
    const WORKER_PLACE: &str = "fsn1";

    fn holdings(world: &World<Self>, cluster: &str) -> Vec<String> {
        let state = world.cloud.state();
        let servers = state.servers.iter().filter(|server| server.labels[NAME_LABEL] == cluster);
        let shared = state.shared.iter().filter(|(_, it)| it["labels"][NAME_LABEL] == cluster);
        servers
            .map(|it| format!("{} {:?} {:?}", it.id, it.attachment, it.firewalls))
            .chain(shared.map(|(kind, it)| format!("{kind} {} {}", it["id"], it["rules"])))
            .collect()
    }

    fn relabel(world: &World<Self>, cluster: &str, name: &str) {
        let mut state = world.cloud.state();
        for server in state.servers.iter_mut().filter(|it| it.name.starts_with(cluster)) {
            server.labels.insert(NAME_LABEL.into(), name.into());
        }
        for (_, item) in &mut state.shared {
            if item["name"].as_str().unwrap().starts_with(cluster) {
                item["labels"][NAME_LABEL] = name.into();
            }
        }
    }
}

/// Writes `test.yaml`, a copy of the project with other addresses and these keys for its name.
fn add_project<C: Cloud>(world: &World<C>, keys: &str) {
    let net = &world.net;
    let text = world.text("talosimg.yaml").replace("name: lab", keys);
    let text = text.replace(&format!("{net}.9}}"), &format!("{net}.8}}"));
    let text = text.replace(&format!("{net}.1"), &format!("{net}.2"));
    world.write(
        "test.yaml",
        text.replace(&format!("gateway: {net}.2"), &format!("gateway: {net}.1")),
    );
}

/// Brings `test` up as talosimg 0.1.0 did, which took all that had the id for its own.
fn share_secrets<C: Cloud>(world: &World<C>) {
    world.up();
    add_project(world, "name: test");
    C::relabel(world, "lab", "test");
    world.shell("mv talosimg.lock hidden").succeeds();
    world.run(&format!("{UP} -f test.yaml")).succeeds();
    world.shell("mv hidden talosimg.lock").succeeds();
    C::relabel(world, "lab", "lab");
}

fn every_command_on_test_leaves_lab_alone<C: Cloud>(world: &World<C>) {
    let before = C::holdings(world, "lab");
    let status = world.run("status --json").succeeds().json();
    let nodes = status["nodes"].as_array().unwrap().iter();
    let guests: Vec<_> =
        nodes.map(|node| world.lan.node_at(node["address"].as_str().unwrap())).collect();
    world.run("plan --check").succeeds();
    world.run("plan --check -f test.yaml").succeeds();
    world.run(PRUNE).succeeds().says("nothing to change");
    world.lan.take_calls();

    let on_test = |command: &str| world.run(&format!("{command} -f test.yaml")).succeeds();
    let edit =
        |from: &str, to: &str| world.write("test.yaml", world.text("test.yaml").replace(from, to));
    on_test(PRUNE).says("nothing to change");
    on_test(&replace(&format!("test-web-{}-1", C::WORKER_PLACE)));
    edit("203.0.113.7", "203.0.113.8");
    on_test(UP);
    edit("v1.12.6", "v1.12.10");
    on_test(&format!("{UPGRADE} --pool web"));
    assert!(!C::holdings(world, "test").is_empty());
    on_test("down --yes --reset");

    assert_eq!(C::holdings(world, "test"), [""; 0]);
    assert_eq!(C::holdings(world, "lab"), before);
    assert!(!world.lan.has_lost_quorum());
    let is_on_lab = |call: &&Call| guests.iter().any(|node| node.lease() == call.node);
    let calls = world.lan.take_calls();
    assert!(!calls.iter().filter(is_on_lab).any(Call::changes_something), "{calls:?}");
    assert!(guests.iter().all(|node| node.machine().is_in_service()));
}

fn with_own_secrets<C: Cloud>(world: &World<C>) {
    world.up();
    add_project(world, OWN_SECRETS);
    world.run(&format!("{UP} -f test.yaml")).succeeds();
    every_command_on_test_leaves_lab_alone(world);
}

#[test]
fn on_proxmox_with_their_own_secrets() {
    with_own_secrets(&World::on_proxmox(VMS));
}

#[test]
fn on_hetzner_with_their_own_secrets() {
    with_own_secrets(&World::on_hetzner(SERVERS));
}

#[test]
fn on_proxmox_with_shared_secrets() {
    let world = World::on_proxmox(VMS);
    share_secrets(&world);
    every_command_on_test_leaves_lab_alone(&world);
}

#[test]
fn on_hetzner_with_shared_secrets() {
    let world = World::on_hetzner(SERVERS);
    share_secrets(&world);
    every_command_on_test_leaves_lab_alone(&world);
}

#[test]
fn a_network_that_the_other_cluster_uses_stays_until_that_is_gone() {
    let world = World::on_hetzner(SERVERS);
    share_secrets(&world);
    let before = Hetzner::holdings(&world, "test");
    assert!(world.run("down --yes").succeeds().stdout.contains("cluster test uses too"));
    assert_eq!(Hetzner::holdings(&world, "test"), before);
    assert_eq!(world.run("plan --json -f test.yaml").json()["steps"], serde_json::json!([]));
    world.run("down --yes -f test.yaml").succeeds();
    world.run("down --yes").succeeds();
    assert_eq!((world.servers().len(), world.shared()), (0, 0));
}

fn a_new_cluster_is_refused_used_secrets<C: Cloud>(world: &World<C>) {
    world.up();
    add_project(world, "name: test");
    world.writes();
    for command in [UP, "plan", "render", "down --yes"] {
        let run = world.run(&format!("{command} -f test.yaml")).exits(2);
        run.says("secrets of cluster lab (talosimg.yaml)").says("secrets: test-secrets.yaml");
    }
    world.shell("mkdir far; cp test.yaml secrets.yaml far; cp ca.pem far || true").succeeds();
    world.run(&format!("{UP} -f far/test.yaml")).exits(2).says("secrets of cluster lab");
    world.run("down --yes -f far/test.yaml").succeeds().says("nothing to change");
    world.edit("name: lab", "name: renamed");
    world.run(UP).exits(2).says("name cannot change");
    world.run("down --yes").exits(2).says("name cannot change");
    assert!(world.path(".talosimg/kubeconfig").exists());
    assert_eq!(world.writes(), [""; 0]);
}

#[test]
fn a_new_cluster_on_proxmox_is_refused_used_secrets() {
    a_new_cluster_is_refused_used_secrets(&World::on_proxmox(VMS));
}

#[test]
fn a_new_cluster_on_hetzner_is_refused_used_secrets() {
    a_new_cluster_is_refused_used_secrets(&World::on_hetzner(SERVERS));
}

#[test]
fn a_second_cluster_keeps_its_files_apart_and_out_of_git() {
    let world = World::on_proxmox(VMS);
    world.write(".gitignore", "/out/\n/secrets.yaml");
    add_project(&world, OWN_SECRETS);
    world.run("render").succeeds();
    let first = world.text("out/talosconfig");
    let second = world.run("render --json -f test.yaml").succeeds().json();
    assert_eq!(second["talosconfig"], "out/test/talosconfig");
    assert_eq!(world.text("out/talosconfig"), first);
    assert_eq!(world.text(".gitignore"), "/out/\n/secrets.yaml\n/test-secrets.yaml\n");
}

#[test]
fn a_broken_lock_beside_it_does_not_stop_a_cluster() {
    let world = World::on_proxmox(VMS);
    add_project(&world, OWN_SECRETS);
    world.write("test.lock", "<<<<<<< HEAD\nversion: 1: 2\n");
    world.up();
    world.run("plan --check").succeeds();
}

#[test]
fn a_change_to_a_firewall_that_both_are_behind_is_warned_of() {
    let world = World::on_hetzner(SERVERS);
    share_secrets(&world);
    for (file, warning) in
        [("talosimg.yaml", "cluster test are behind"), ("test.yaml", "also behind")]
    {
        world.write(file, world.text(file).replace("203.0.113.7", "203.0.113.8"));
        assert!(world.run(&format!("plan -f {file}")).succeeds().stdout.contains(warning));
    }
}
