//! What a release stored still opens, and plans no change. The fixtures are never edited: a release
//! that stores something new adds a folder.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Value, json};

use super::World;
use crate::lab::talos::{Config, Kubernetes, Lan, Node};
use crate::namespace::is_isolated;
use crate::sandbox::{Sandbox, columns, names_in};
use crate::up::{PRUNE, UP};

pub fn projects(cloud: &str) -> Vec<PathBuf> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/released");
    let releases = names_in(&root);
    assert!(!releases.is_empty());
    releases.iter().map(|release| root.join(release).join(cloud)).collect()
}

impl Sandbox {
    /// Today's `up` brings the machines to life, and then all that it stored is put back as the
    /// release had it.
    pub(super) fn revive(&self, dir: &Path) {
        let copy = |from: &Path, to: &str| self.write(to, std::fs::read(from).unwrap());
        copy(&dir.join("talosimg.yaml"), "talosimg.yaml");
        copy(&dir.join("../secrets.yaml"), "secrets.yaml");
        self.run("up --yes --timeout 3m").succeeds();

        copy(&dir.join("talosimg.lock"), "talosimg.lock");
        let kubeconfig = self.read(".talosimg/kubeconfig");
        std::fs::remove_dir_all(self.path(".talosimg")).unwrap();
        self.shell(&format!("cp -R '{}/state' .talosimg", dir.display())).succeeds();
        self.write(".talosimg/kubeconfig", kubeconfig);
    }

    /// Gives the node the config that the release gave it.
    pub(super) fn restore_config(&self, file: &Path, node: &Node) {
        let text = std::fs::read_to_string(file).unwrap();
        let text = text.replace("factory.invalid", &self.factory.address().to_string());
        let config = Config::parse(text, 12).unwrap();
        let mut machine = node.machine();
        (machine.saved, machine.now.active) = (Some(config.clone()), Some(config));
    }

    fn assert_plans_nothing(&self, dir: &Path, control_plane: &Node, worker: &Node) {
        self.restore_config(&dir.join("node.yaml"), control_plane);
        self.restore_config(&dir.join("worker.yaml"), worker);
        self.run("plan --check").succeeds().never_says("warning");
    }

    fn assert_has_the_lock_of(&self, dir: &Path) {
        assert_eq!(self.read("talosimg.lock"), std::fs::read(dir.join("talosimg.lock")).unwrap());
    }
}

pub fn read_json(file: &Path) -> Value {
    serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap()
}

/// What the release left in the cloud, by name.
fn cloud_of(dir: &Path) -> Value {
    read_json(&dir.join("cloud.json"))
}

/// Their addresses are fixed, so these need a network of their own.
#[test]
fn a_proxmox_project() {
    if !is_isolated() {
        return;
    }
    for dir in projects("proxmox") {
        let world = World::on_proxmox("");
        world.revive(&dir);
        let stored = cloud_of(&dir);
        let mut state = world.cloud.state();
        // VMs are made at once, so today's may have each other's ids.
        for mut vm in std::mem::take(&mut state.vms).into_values() {
            vm.config = serde_json::from_value(stored[&vm.config["name"]].clone()).unwrap();
            let mut words = vm.config["description"].split(' ');
            let vmid = words.find_map(|word| word.strip_prefix("vmid=")).unwrap().parse().unwrap();
            state.vms.insert(vmid, vm);
        }
        drop(state);
        world.assert_plans_nothing(&dir, &world.guest("home-cp-pve1-1"), &world.guest("web-1"));
        world.assert_settled();
        world.assert_has_the_lock_of(&dir);
    }
}

#[test]
fn a_hetzner_project() {
    if !is_isolated() {
        return;
    }
    for dir in projects("hetzner") {
        let world = World::on_hetzner("");
        world.revive(&dir);
        let stored = cloud_of(&dir);
        let mut state = world.cloud.state();
        for server in &mut state.servers {
            server.labels =
                serde_json::from_value(stored["servers"][&server.name].clone()).unwrap();
        }
        let settings = read_json(&dir.join("settings.json"));
        state.keys[0].labels =
            serde_json::from_value(settings["ssh_keys"]["prod"].clone()).unwrap();
        for (collection, item) in &mut state.shared {
            let recorded = &settings[*collection][item["name"].as_str().unwrap()];
            for (field, value) in recorded.as_object().unwrap() {
                item[field] = value.clone();
            }
            item["labels"] = stored[*collection][item["name"].as_str().unwrap()].clone();
            if *collection == "load_balancers" {
                item["public_net"]["ipv4"]["ip"] = stored["endpoint"].clone();
            }
        }
        drop(state);
        world.assert_plans_nothing(
            &dir,
            &world.guest("prod-cp-fsn1-1"),
            &world.guest("prod-web-hel1-1"),
        );
        world.assert_settled();
        world.assert_has_the_lock_of(&dir);
    }
}

/// It has the older contract, and state that says where its nodes were dialled.
#[test]
fn a_project_of_existing_machines() {
    if !is_isolated() {
        return;
    }
    for dir in projects("existing") {
        let (sandbox, lan) = (Sandbox::new(), Lan::new(Kubernetes::StandIn));
        let [control_plane, worker] = [10, 20].map(|last| {
            let node = lan.machine();
            node.machine().lease = [127, 0, 6, last].into();
            node.power_on();
            node
        });
        sandbox.revive(&dir);
        sandbox.assert_plans_nothing(&dir, &control_plane, &worker);

        sandbox.edit_project("{web-1: {address: 127.0.6.20}}", "{}");
        lan.cluster().nodes.lock().unwrap().get_mut("web-1").unwrap()["status"]["addresses"] =
            json!([{"type": "InternalIP", "address": "127.0.6.99"}]);
        sandbox.run(PRUNE).succeeds();
        assert!(worker.machine().saved.is_none());
        sandbox.assert_has_the_lock_of(&dir);
    }
}

/// The machines that the bare-metal project lists. They are off.
pub(super) fn rack(lan: &Lan) -> [Arc<Node>; 2] {
    [10, 20].map(|last| {
        let node = lan.machine();
        let mut machine = node.machine();
        machine.lease = [127, 0, 7, last].into();
        machine.links[0].1 = format!("52:54:00:00:07:{last}");
        machine.uuid = format!("00000000-0000-4000-8000-0000000007{last}");
        drop(machine);
        node
    })
}

/// The release booted these from the network. The boot server must not install them again.
#[test]
fn a_bare_metal_project() {
    if !is_isolated() {
        return;
    }
    for dir in projects("pxe") {
        let (sandbox, lan) = (crate::serve::sandbox(), Lan::new(Kubernetes::StandIn));
        let nodes = rack(&lan);
        nodes.iter().for_each(|node| node.power_on());
        sandbox.revive(&dir);
        sandbox.assert_plans_nothing(&dir, &nodes[0], &nodes[1]);
        lan.take_calls();
        sandbox.run(UP).succeeds().says("nothing to change");
        assert!(!lan.take_calls().iter().any(|call| call.changes_something()));
        sandbox.assert_has_the_lock_of(&dir);

        // With a node off, only the release's record says that it is installed.
        sandbox.shell(&format!("cp -R '{}/state/installed' .talosimg", dir.display())).succeeds();
        nodes[1].power_off();
        let steps = sandbox.run("plan --json").json()["steps"].clone();
        assert_eq!(columns(steps.as_array().unwrap(), "action name"), ["wait web-1"]);
    }
}
