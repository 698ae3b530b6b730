//! Values of the Cilium preset that depend on the chart's version.

use super::CloudFixture;
use super::proxmox::ONE;
use crate::lab::talos::Kubernetes;
use crate::sandbox::{columns, installed};

#[test]
fn the_operator_of_two_charts_is_made_to_tolerate_uninitialised_nodes() {
    if !installed(&["helm", "etcd", "kube-apiserver", "kubectl"]) {
        return;
    }
    let fixture = CloudFixture::on_proxmox_with(Kubernetes::Real, ONE);
    fixture
        .shell(concat!("cp -r ", env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/chart ."))
        .succeeds();
    let addons = "{cilium: {chart: chart, version: 1.18.1}, controller: {chart: chart}}";
    fixture.edit("  pools:", &format!("  addons: {addons}\n  pools:"));
    let tolerations = || {
        fixture.up();
        fixture.values("kube-system", "cilium")["operator"]["tolerations"].as_array().cloned()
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
    fixture.edit("1.18.1", "1.18.2");
    assert_eq!(tolerations(), None);
}
