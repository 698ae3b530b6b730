//! The three ways to boot a VM (disk, nocloud and PXE), and a cluster of VMs and other machines.

use std::sync::Arc;

use super::CloudFixture;
use crate::lab::proxmox::{self as pve, Proxmox, Storage};
use crate::lab::pxe;
use crate::lab::talos::{Kubernetes, Lan};
use crate::namespace::{is_in_namespace, is_isolated};
use crate::sandbox::{installed, wait_until};
use crate::up::SECRETS;

#[test]
fn disk_nocloud_and_pxe_vms_join_one_cluster() {
    if !is_isolated() {
        return;
    }
    let fixture = CloudFixture::on_proxmox(
        "cp: {role: controlplane, machine: {boot: nocloud}, nodes: {cp-1: {host: pve1, ip: NET.10}}}\n\
         disk: {nodes: {disk-1: {host: pve2, ip: NET.11}}}\n\
         net: {machine: {boot: pxe}, nodes: {net-1: {host: pve1, ip: NET.12}, net-2: {host: pve2}}}",
    );
    fixture.edit("targets:", "serve: {interface: lo, ipxeDir: ipxe}\ntargets:");
    fixture.up();
    assert_eq!(
        ["cp-1", "disk-1", "net-1"].map(|name| fixture.guest(name).machine().address()),
        [10, 11, 12].map(|last| fixture.ip(last))
    );
    assert_eq!(
        ["cp-1", "net-2"].map(|name| fixture.guest(name).machine().platform),
        ["nocloud", "metal"]
    );
    fixture.assert_converged();

    // `up` has ended, so these reboots must work without its boot server.
    for guest in ["cp-1", "net-1"].map(|name| fixture.guest(name)) {
        guest.power_off();
        guest.switch_on();
        wait_until("it has rebooted", || guest.machine().is_in_service());
    }
    fixture.edit("disk: {nodes", "seeded: {machine: {boot: nocloud}, nodes: {seeded-1: {host: pve2, ip: NET.13}}}\n    disk: {nodes");
    fixture.up();
    assert!(!fixture.vm("seeded-1").1.config["smbios1"].contains("serial"));
    fixture.run("down --yes").succeeds();
    fixture.up();
}

/// Brings up `tests/fixtures/mixed.yaml` unedited, in a namespace that has the file's addresses and
/// host name.
#[test]
fn vms_bare_metal_and_existing_nodes_become_one_cluster_with_add_ons() {
    let lan = "ip link set lo up; ip link add eno1 type veth peer name far; ip link set eno1 up; ip link set far up; \
        ip addr add 10.90.12.2/24 dev eno1; ip route add local 10.90.12.0/24 dev lo; \
        hosts=$(mktemp); echo 127.0.0.1 localhost pve1.lan >$hosts; mount --bind $hosts /etc/hosts; rm $hosts; \"$@\"";
    if !installed(&["helm", "etcd", "kube-apiserver"]) || !is_in_namespace(lan) {
        return;
    }
    let (mut sandbox, cloud) =
        (crate::serve::sandbox(), Proxmox::start_at(([127, 0, 0, 1], 8006).into()));
    sandbox.set_env("PROXMOX_VE_API_TOKEN", pve::TOKEN);
    sandbox.substitute_test_chart();
    let fixture = CloudFixture::new(sandbox, cloud, Arc::new(Lan::new(Kubernetes::Real)), "");
    fixture.enable_clusters();
    for (name, text) in [
        ("talosimg.yaml", include_str!("../../fixtures/mixed.yaml")),
        ("secrets.yaml", SECRETS),
        ("pve-ca.pem", &fixture.cloud.ca),
        ("schematics/metal.yaml", "customization: {extraKernelArgs: [console=ttyS1]}"),
        ("cilium.yaml", "hubble: {enabled: false}"),
        ("manifests/rbac.yaml", "{apiVersion: v1, kind: Namespace, metadata: {name: team}}"),
        ("patches/sysctls.yaml", "machine: {sysctls: {vm.max_map_count: '262144'}}"),
    ] {
        fixture.write(name, text);
    }
    let mut state = fixture.cloud.state();
    state.hosts.push(("pve3", "online"));
    state.storages.push(Storage { name: "tank", content: "images", is_shared: false });
    state.map_gpu("igpu", "pve2");
    drop(state);
    let (store, pi) = (fixture.lan.machine(), fixture.lan.machine());
    store.machine().links[0].1 = "3c:ec:ef:00:00:01".into();
    store.machine().disks[0].name = "nvme0n1";
    store.machine().firmware = Some(Arc::new(|node| {
        let is_blank = node.machine().system_disk.is_none();
        let booted = is_blank.then(|| pxe::try_netboot("eno1", "3c:ec:ef:00:00:01"));
        let address = booted.iter().flatten().filter_map(pxe::BootPayload::address);
        address.for_each(|address| node.machine().lease = address);
        booted.is_none_or(|booted| booted.is_some())
    }));
    store.switch_on();
    pi.machine().lease = [10, 90, 12, 77].into();
    pi.machine().disks[0].name = "mmcblk0";
    pi.power_on();

    let nodes = fixture.run("up --yes --timeout 3m --json").succeeds().json()["nodes"].clone();
    let nodes = nodes.as_array().unwrap();
    assert!(nodes.len() == 9 && nodes.iter().all(|node| node["ready"] == true), "{nodes:?}");
    assert!(fixture.vm("cp-3").1.config["scsi0"].starts_with("tank:"));
    let asked = fixture.text("helm.log");
    assert!(
        asked.contains("--repo=https://helm.cilium.io --version=1.18.5 -- cilium cilium"),
        "{asked}"
    );
    assert!(asked.contains("--version=6.9.2 -- podinfo oci://ghcr.io/stefanprodan/charts/podinfo"));
    fixture.assert_converged();
}
