//! What a release stored still opens, and plans no change. The fixtures are never edited: a release
//! that stores something new adds a folder.

use std::ops::Deref;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::World;
use crate::lab::server::Server;
use crate::lab::talos::{Config, Node};
use crate::namespace::is_isolated;
use crate::sandbox::names_in;

fn projects(cloud: &str) -> Vec<PathBuf> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/released");
    let releases = names_in(&root);
    assert!(!releases.is_empty());
    releases.iter().map(|release| root.join(release).join(cloud)).collect()
}

impl<C: Deref<Target = Server>> World<C> {
    /// Today's `up` brings the machines to life, and then all that it stored is put back as the
    /// release had it. Returns what that left in the cloud, by name.
    fn revive(&self, dir: &Path) -> Value {
        let copy = |from: &Path, to: &str| self.write(to, std::fs::read(from).unwrap());
        copy(&dir.join("talosimg.yaml"), "talosimg.yaml");
        copy(&dir.join("../secrets.yaml"), "secrets.yaml");
        self.up();

        copy(&dir.join("talosimg.lock"), "talosimg.lock");
        std::fs::remove_dir_all(self.path(".talosimg")).unwrap();
        self.shell(&format!("cp -R '{}/state' .talosimg", dir.display())).succeeds();
        serde_json::from_slice(&std::fs::read(dir.join("cloud.json")).unwrap()).unwrap()
    }

    fn assert_plans_nothing(&self, dir: &Path, node: &Node) {
        let text = std::fs::read_to_string(dir.join("node.yaml")).unwrap();
        let text = text.replace("factory.invalid", &self.factory.address().to_string());
        let config = Config::parse(text, 12).unwrap();
        let mut machine = node.machine();
        (machine.saved, machine.now.active) = (Some(config.clone()), Some(config));
        drop(machine);
        self.run("plan --check").succeeds().never_says("warning");
        self.assert_settled();
        assert_eq!(self.read("talosimg.lock"), std::fs::read(dir.join("talosimg.lock")).unwrap());
    }
}

/// Their addresses are fixed, so these need a network of their own.
#[test]
fn a_proxmox_project() {
    if !is_isolated() {
        return;
    }
    for dir in projects("proxmox") {
        let world = World::on_proxmox("");
        let stored = world.revive(&dir);
        let mut state = world.cloud.state();
        // VMs are made at once, so today's may have each other's ids.
        for mut vm in std::mem::take(&mut state.vms).into_values() {
            vm.config = serde_json::from_value(stored[&vm.config["name"]].clone()).unwrap();
            let mut words = vm.config["description"].split(' ');
            let vmid = words.find_map(|word| word.strip_prefix("vmid=")).unwrap().parse().unwrap();
            state.vms.insert(vmid, vm);
        }
        drop(state);
        world.assert_plans_nothing(&dir, &world.guest("home-cp-pve1-1"));
    }
}

#[test]
fn a_hetzner_project() {
    if !is_isolated() {
        return;
    }
    for dir in projects("hetzner") {
        let world = World::on_hetzner("");
        let stored = world.revive(&dir);
        let mut state = world.cloud.state();
        for server in &mut state.servers {
            server.labels =
                serde_json::from_value(stored["servers"][&server.name].clone()).unwrap();
        }
        for (collection, item) in &mut state.shared {
            item["labels"] = stored[*collection][item["name"].as_str().unwrap()].clone();
            if *collection == "load_balancers" {
                item["public_net"]["ipv4"]["ip"] = stored["endpoint"].clone();
            }
        }
        drop(state);
        world.assert_plans_nothing(&dir, &world.guest("prod-cp-fsn1-1"));
    }
}
