//! talosimg still reads everything that an earlier release stored, and plans no change for it.
//! Never edit these fixtures. A release that stores something new adds a folder.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Value, json};

use super::CloudFixture;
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
    /// Starts the machines with today's `up`. Then replaces the files that `up` stored with those
    /// that the release stored.
    pub(super) fn restore_release(&self, dir: &Path) {
        let copy = |from: &Path, to: &str| self.write(to, std::fs::read(from).unwrap());
        copy(&dir.join("talosimg.yaml"), "talosimg.yaml");
        copy(&dir.join("../secrets.yaml"), "secrets.yaml");
        // The release installed this version of Cilium.
        let project = self.text("talosimg.yaml");
        self.write("talosimg.yaml", project.replace("cilium: {}", "cilium: {version: 1.18.5}"));
        self.run("up --yes --timeout 3m").succeeds();

        self.write("talosimg.yaml", project);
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
        (machine.saved, machine.boot.active) = (Some(config.clone()), Some(config));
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

/// The resources that the release left in the cloud, by name.
fn cloud_of(dir: &Path) -> Value {
    read_json(&dir.join("cloud.json"))
}

/// The released projects have fixed addresses, so each of these tests needs its own network
/// namespace.
#[test]
fn a_proxmox_project() {
    if !is_isolated() {
        return;
    }
    for dir in projects("proxmox") {
        let fixture = CloudFixture::on_proxmox("");
        fixture.restore_release(&dir);
        let stored = cloud_of(&dir);
        let mut state = fixture.cloud.state();
        // VMs are created in parallel, so their ids may be in another order than in the release.
        for mut vm in std::mem::take(&mut state.vms).into_values() {
            vm.config = serde_json::from_value(stored[&vm.config["name"]].clone()).unwrap();
            let mut words = vm.config["description"].split(' ');
            let vmid = words.find_map(|word| word.strip_prefix("vmid=")).unwrap().parse().unwrap();
            state.vms.insert(vmid, vm);
        }
        drop(state);
        fixture.assert_plans_nothing(
            &dir,
            &fixture.guest("home-cp-pve1-1"),
            &fixture.guest("web-1"),
        );
        fixture.assert_converged();
        fixture.assert_has_the_lock_of(&dir);
    }
}

#[test]
fn a_hetzner_project() {
    if !is_isolated() {
        return;
    }
    for dir in projects("hetzner") {
        let fixture = CloudFixture::on_hetzner("");
        fixture.restore_release(&dir);
        let stored = cloud_of(&dir);
        let mut state = fixture.cloud.state();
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
        fixture.assert_plans_nothing(
            &dir,
            &fixture.guest("prod-cp-fsn1-1"),
            &fixture.guest("prod-web-hel1-1"),
        );
        fixture.assert_converged();
        fixture.assert_has_the_lock_of(&dir);
    }
}

/// This project has an older config contract, and its state records the address at which each node
/// was dialled.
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
        sandbox.restore_release(&dir);
        sandbox.assert_plans_nothing(&dir, &control_plane, &worker);

        sandbox.edit_project("{web-1: {address: 127.0.6.20}}", "{}");
        lan.cluster().store.nodes.lock().unwrap().get_mut("web-1").unwrap()["status"]["addresses"] =
            json!([{"type": "InternalIP", "address": "127.0.6.99"}]);
        sandbox.run(PRUNE).succeeds();
        assert!(worker.machine().saved.is_none());
        sandbox.assert_has_the_lock_of(&dir);
    }
}

/// The machines that the released bare-metal project lists. They start switched off.
pub(super) fn bare_metal_machines(lan: &Lan) -> [Arc<Node>; 2] {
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

/// The release booted these machines from the network. The boot server must not install them again.
#[test]
fn a_bare_metal_project() {
    if !is_isolated() {
        return;
    }
    for dir in projects("pxe") {
        let (sandbox, lan) = (crate::serve::sandbox(), Lan::new(Kubernetes::StandIn));
        let nodes = bare_metal_machines(&lan);
        nodes.iter().for_each(|node| node.power_on());
        sandbox.restore_release(&dir);
        sandbox.assert_plans_nothing(&dir, &nodes[0], &nodes[1]);
        lan.take_calls();
        sandbox.run(UP).succeeds().says("nothing to change");
        assert!(!lan.take_calls().iter().any(|call| call.changes_something()));
        sandbox.assert_has_the_lock_of(&dir);

        // While a node is off, only the release's record shows that the node is installed.
        sandbox.shell(&format!("cp -R '{}/state/installed' .talosimg", dir.display())).succeeds();
        nodes[1].power_off();
        let steps = sandbox.run("plan --json").json()["steps"].clone();
        assert_eq!(columns(steps.as_array().unwrap(), "action name"), ["wait web-1"]);
    }
}
