//! `up` upgrades an add-on that an earlier talosimg installed only if that talosimg gave it wrong
//! values. In this file, "the release" is that earlier talosimg.

use std::path::Path;

use super::CloudFixture;
use super::released::{projects, read_json};
use crate::lab::cloud::Cloud;
use crate::lab::hetzner::Hetzner;
use crate::lab::proxmox::Proxmox;
use crate::lab::talos::{Kubernetes, Node};
use crate::namespace::is_isolated;
use crate::sandbox::{installed, text};

fn can_run() -> bool {
    installed(&["helm", "etcd", "kube-apiserver", "kubectl"]) && is_isolated()
}

/// Restores the node's config and the add-ons' labels as the release left them, and returns the
/// steps that `plan` then shows. `helm.json` has each Helm release's labels, by `NAMESPACE/NAME`.
fn steps_after_release<C: Cloud>(
    fixture: &CloudFixture<C>,
    dir: &Path,
    node: &Node,
) -> Vec<String> {
    let recorded = read_json(&dir.join("helm.json"));
    let recorded = recorded.as_object().unwrap();
    assert_eq!(
        fixture.kubectl("get secrets -A -l owner=helm -o name").lines().count(),
        recorded.len()
    );
    for (release, labels) in recorded {
        let (namespace, name) = release.split_once('/').unwrap();
        let labels = labels.as_object().unwrap().iter();
        let labels = Vec::from_iter(labels.map(|(key, value)| format!("{key}={}", text(value))));
        fixture.kubectl(&format!(
            "-n {namespace} label --overwrite secret sh.helm.release.v1.{name}.v1 {}",
            labels.join(" ")
        ));
    }
    fixture.restore_config(&dir.join("node.yaml"), node);
    fixture.steps()
}

pub(super) fn hetzner() -> CloudFixture<Hetzner> {
    let mut fixture = CloudFixture::on_hetzner_with(Kubernetes::Real, "");
    fixture.sandbox.substitute_test_chart();
    fixture
}

/// The Proxmox URL is one of the add-ons' values, so the stand-in must listen where it did for the
/// release.
pub(super) fn proxmox() -> CloudFixture<Proxmox> {
    let mut fixture = CloudFixture::on_proxmox_with(Kubernetes::Real, "");
    fixture.sandbox.substitute_test_chart();
    fixture.cloud = Proxmox::start_at(([127, 0, 8, 2], 8006).into());
    fixture.sandbox.set_env("PROXMOX_VE_ENDPOINT", fixture.cloud.url());
    fixture.enable_clusters();
    fixture
}

/// The release had two wrong values. Cilium's operator tolerated every taint, and `local-path` was
/// a second default storage class.
#[test]
fn on_hetzner() {
    if !can_run() {
        return;
    }
    for dir in projects("hetzner-addons") {
        let fixture = hetzner();
        fixture.restore_release(&dir);
        let steps = steps_after_release(&fixture, &dir, &fixture.guest("prod-cp-fsn1-1"));
        assert_eq!(steps, ["install cilium", "install local-path"]);
    }
}

#[test]
fn on_proxmox() {
    if !can_run() {
        return;
    }
    for dir in projects("proxmox-addons") {
        let fixture = proxmox();
        fixture.restore_release(&dir);
        assert_eq!(steps_after_release(&fixture, &dir, &fixture.guest("cp-1")), [""; 0]);
    }
}
