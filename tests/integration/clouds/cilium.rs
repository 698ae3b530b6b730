//! The values that Cilium's chart gets by its version.

use super::World;
use super::proxmox::ONE;
use crate::lab::talos::Kubernetes;
use crate::sandbox::{columns, installed};

#[test]
fn the_operator_of_two_charts_is_made_to_tolerate_uninitialised_nodes() {
    if !installed(&["helm", "etcd", "kube-apiserver", "kubectl"]) {
        return;
    }
    let world = World::on_proxmox_with(Kubernetes::Real, ONE);
    world
        .shell(concat!("cp -r ", env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/chart ."))
        .succeeds();
    let addons = "{cilium: {chart: chart, version: 1.18.1}, controller: {chart: chart}}";
    world.edit("  pools:", &format!("  addons: {addons}\n  pools:"));
    let tolerations = || {
        world.up();
        world.values("kube-system", "cilium")["operator"]["tolerations"].as_array().cloned()
    };
    assert_eq!(
        columns(&tolerations().unwrap_or_default(), "key operator"),
        [
            "node-role.kubernetes.io/control-plane Exists",
            "node-role.kubernetes.io/master Exists",
            "node.kubernetes.io/not-ready Exists",
            "node.cloudprovider.kubernetes.io/uninitialized Exists",
        ]
    );
    world.edit("1.18.1", "1.18.2");
    assert_eq!(tolerations(), None);
}
