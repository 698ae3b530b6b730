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

#[test]
fn a_running_preset_keeps_its_chart_and_moves_by_one_minor() {
    if !installed(&["helm", "etcd", "kube-apiserver", "kubectl"]) {
        return;
    }
    let mut fixture = CloudFixture::on_proxmox_with(Kubernetes::Real, ONE);
    fixture.sandbox.substitute_test_chart();
    let values = "values: {cluster: {name: '${cluster.name}', id: '${ID}'}}";
    fixture.edit(
        "  pools:",
        &format!(
            "  vars: {{ID: 7}}\n  addons: {{cilium: {{version: 1.18.5, {values}}}}}\n  pools:"
        ),
    );
    fixture.up().says("Kubernetes v1.30 to v1.33");
    assert_eq!(
        fixture.values("kube-system", "cilium")["cluster"],
        serde_json::json!({"name": "lab", "id": 7})
    );

    fixture.edit("version: 1.18.5, ", "");
    fixture.assert_converged();
    fixture.edit("{cilium: {", "{cilium: {version: 1.20.2, ");
    fixture.run("plan").exits(2).says("cannot go from 1.18.5 to 1.20.2").says("1.19");
    for (from, to) in [("1.20.2", "1.19.4"), ("1.19.4", "1.20.2")] {
        fixture.edit(from, to);
        fixture.up();
        assert!(fixture.text("helm.log").contains(&format!("--version={to}")));
        assert!(fixture.text("talosimg.lock").contains(to));
    }
}
