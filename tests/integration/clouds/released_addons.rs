//! The add-ons that a release installed are upgraded only where their values were wrong.

use std::ops::Deref;
use std::path::Path;

use super::World;
use super::released::{projects, read_json};
use crate::lab::hetzner::Hetzner;
use crate::lab::proxmox::Proxmox;
use crate::lab::server::Server;
use crate::lab::talos::{Kubernetes, Node};
use crate::namespace::is_isolated;
use crate::sandbox::{installed, text};

fn can_run() -> bool {
    installed(&["helm", "etcd", "kube-apiserver", "kubectl"]) && is_isolated()
}

/// `helm.json` has the labels that the release left on each Helm release, by `NAMESPACE/NAME`.
fn steps_after_release<C: Deref<Target = Server>>(
    world: &World<C>,
    dir: &Path,
    node: &Node,
) -> Vec<String> {
    let recorded = read_json(&dir.join("helm.json"));
    let recorded = recorded.as_object().unwrap();
    assert_eq!(
        world.kubectl("get secrets -A -l owner=helm -o name").lines().count(),
        recorded.len()
    );
    for (release, labels) in recorded {
        let (namespace, name) = release.split_once('/').unwrap();
        let labels = labels.as_object().unwrap().iter();
        let labels = Vec::from_iter(labels.map(|(key, value)| format!("{key}={}", text(value))));
        world.kubectl(&format!(
            "-n {namespace} label --overwrite secret sh.helm.release.v1.{name}.v1 {}",
            labels.join(" ")
        ));
    }
    world.restore_config(&dir.join("node.yaml"), node);
    world.steps()
}

pub(super) fn hetzner() -> World<Hetzner> {
    let mut world = World::on_hetzner_with(Kubernetes::Real, "");
    world.sandbox.use_our_chart_for_all();
    world
}

/// The API's address is among the add-ons' inputs, so it is fixed.
pub(super) fn proxmox() -> World<Proxmox> {
    let mut world = World::on_proxmox_with(Kubernetes::Real, "");
    world.sandbox.use_our_chart_for_all();
    world.cloud = Proxmox::start_at(([127, 0, 8, 2], 8006).into());
    world.sandbox.set_env("PROXMOX_VE_ENDPOINT", world.cloud.url());
    world.equip();
    world
}

/// Cilium's operator tolerated every taint, and `local-path` was a second default class.
#[test]
fn on_hetzner() {
    if !can_run() {
        return;
    }
    for dir in projects("hetzner-addons") {
        let world = hetzner();
        world.revive(&dir);
        let steps = steps_after_release(&world, &dir, &world.guest("prod-cp-fsn1-1"));
        assert_eq!(steps, ["install cilium", "install local-path"]);
    }
}

#[test]
fn on_proxmox() {
    if !can_run() {
        return;
    }
    for dir in projects("proxmox-addons") {
        let world = proxmox();
        world.revive(&dir);
        assert_eq!(steps_after_release(&world, &dir, &world.guest("cp-1")), [""; 0]);
    }
}
