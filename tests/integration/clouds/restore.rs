//! `etcd restore` makes lost machines again.

use super::CloudFixture;
use super::suite::{ClusterAdapter, first_node, with_two_nodes};
use crate::lab::hetzner::Hetzner;
use crate::lab::talos::Kubernetes;
use crate::sandbox::installed;

#[test]
fn a_secret_outlives_all_three_control_planes() {
    if !installed(&["etcd", "etcdctl", "kube-apiserver", "kubectl"]) {
        return;
    }
    let pools = "cp: {role: controlplane, count: {pve1: 2, pve2: 1}, ipRange: NET.10-NET.19}\n\
                 web: {count: {pve1: 1}, ipRange: NET.20-NET.23}";
    let fixture = CloudFixture::on_proxmox_with(Kubernetes::Real, pools);
    fixture.up();
    fixture.kubectl("create secret generic kept --from-literal=word=rosebud");
    let named = fixture.run("etcd snapshot --out backups/").succeeds().stdout;
    fixture.kubectl("create secret generic lost");
    // Without its name, only the CA in the data tells whose it is.
    std::fs::rename(fixture.path(named.trim()), fixture.path("etcd.snapshot")).unwrap();
    for name in ["lab-cp-pve1-1", "lab-cp-pve1-2", "lab-cp-pve2-1"] {
        let (vmid, _) = fixture.vm(name);
        fixture.cloud.state().destroy_by_hand(vmid);
    }
    fixture.run("up --yes").exits(2).says("talosimg etcd restore");

    fixture.shell("mkdir other; cp talosimg.yaml ca.pem other; cd other; sed -i 's/name: lab/name: other/' talosimg.yaml; $0 render").succeeds();
    fixture
        .shell("cd other; $0 etcd restore ../etcd.snapshot --yes")
        .exits(2)
        .says("is of another cluster");

    fixture.run("etcd restore etcd.snapshot --yes --timeout 3m").succeeds();
    assert_eq!(fixture.secret("default", "kept", "word"), "rosebud");
    assert_eq!(fixture.kubectl("get secrets -o name"), "secret/kept\n");
    assert_eq!((fixture.lan.bootstraps(), fixture.lan.cluster().members().len()), (1, 3));
    assert_eq!(fixture.lan.stale_kubelets(), [""; 0]);
    fixture.assert_converged();
}

#[test]
fn a_silent_server_is_destroyed_only_if_it_is_named() {
    let (fixture, node) = (with_two_nodes::<Hetzner>(), first_node::<Hetzner>("cp"));
    let snapshot = fixture.run("etcd snapshot").succeeds().stdout;
    let (restore, old) = (
        format!("etcd restore {} --yes --timeout 60s", snapshot.trim()),
        fixture.cloud.guest(&node),
    );
    old.power_off();
    fixture.take_writes();
    fixture.run(&restore).exits(2).says(&format!("--replace {node}"));
    assert_eq!(fixture.take_writes(), [""; 0]);
    fixture.run(&format!("{restore} --replace {node}")).succeeds();
    assert!(
        !std::sync::Arc::ptr_eq(&old, &fixture.cloud.guest(&node))
            && fixture.lan.cluster().is_restored
    );
    fixture.assert_has_nodes(2);
    fixture.assert_converged();
}
