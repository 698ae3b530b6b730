//! Taking over a cluster whose project was imported.

use super::ExistingFixture;
use crate::sandbox::{EMPTY_ID, installed, wait_until};

/// talhelper calls the same library as talosctl, so talosctl can write its config with these flags.
#[test]
fn the_first_plan_after_an_import_shows_only_our_labels() {
    if !installed(&["talosctl"]) {
        return;
    }
    let fixture = ExistingFixture::booted(1, 0);
    let (node, address) = (&fixture.nodes[0], fixture.nodes[0].lease());
    let factory = fixture.factory.address();
    let script = format!(
        "rm talosimg.yaml; mv secrets.yaml talsecret.yaml; $0 build --talos v1.12.6 --format pxe
         talosctl gen config home https://{address}:6443 --with-secrets talsecret.yaml --kubernetes-version 1.35.2 \
           --install-image {factory}/metal-installer/{EMPTY_ID}:v1.12.6 --config-patch @all.yaml \
           --config-patch '{{\"apiVersion\": \"v1alpha1\", \"kind\": \"HostnameConfig\", \"auto\": \"off\", \"hostname\": \"one\"}}' \
           --config-patch 'cluster: {{allowSchedulingOnControlPlanes: true}}' -o theirs
         talosctl apply-config --insecure -n {address} -f theirs/controlplane.yaml"
    );
    fixture.write("all.yaml", "machine: {files: [{path: /var/a, op: create, content: b}]}");
    fixture.shell(&script).succeeds();
    wait_until("etcd waits", || node.machine().boot.etcd_state == "Preparing");
    fixture
        .shell(&format!(
            "talosctl --talosconfig theirs/talosconfig -e {address} -n {address} bootstrap"
        ))
        .succeeds();
    wait_until("it is in service", || node.machine().is_in_service());

    fixture.write(
        "talconfig.yaml",
        format!(
            "clusterName: home\ntalosVersion: v1.12.6\nkubernetesVersion: v1.35.2\nendpoint: https://{address}:6443\n\
             allowSchedulingOnControlPlanes: true\npatches: ['@all.yaml']\n\
             nodes: [{{hostname: one, ipAddress: {address}, controlPlane: true, installDisk: /dev/sda}}]\n"
        ),
    );
    fixture.run("import talconfig.yaml").succeeds();
    let plan = fixture.run("plan").succeeds().stdout;
    let changes = plan.lines().map(str::trim).filter(|line| line.starts_with(['+', '-', '~']));
    let keys = Vec::from_iter(changes.filter_map(|line| line.split(':').next()));
    assert_eq!(
        keys,
        ["+ machine.nodeLabels.talosimg/cluster", "+ machine.nodeLabels.talosimg/node"],
        "{plan}"
    );
    assert!(plan.contains("with no reboot"), "{plan}");
}
