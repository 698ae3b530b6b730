//! What a real Talos node was seen to do.

use std::time::Duration;

use super::{Site, UPGRADE};
use crate::lab::talos::Disk;

#[test]
fn a_member_list_that_hangs_does_not_stop_the_bootstrap() {
    let site =
        Site::booted_with(1, 0, |_, machine| machine.etcd_timeout = Duration::from_secs(600));
    site.up().succeeds();
    assert_eq!(site.lan.bootstraps(), 1);
}

#[test]
fn a_virtio_disk_is_rotational_and_has_a_stable_name() {
    let site = Site::booted_with(1, 0, |_, machine| {
        machine.disks = vec![Disk { name: "vda", gigabytes: 20, transport: "virtio", serial: "A" }];
    });
    site.edit_project("/dev/sda", "{type: ssd}");
    site.up().exits(2).says("/dev/vda");
    site.edit_project("{type: ssd}", "/dev/disk/by-id/virtio-A");
    let alternative_name = format!("enx{}", site.nodes[0].mac().replace(':', ""));
    site.add_to_node("cp-1", &format!("interface: {alternative_name}"));
    assert!(site.run("plan").succeeds().stdout.contains("wipes /dev/vda"));
}

#[test]
fn an_upgrade_ends_only_once_talos_has_confirmed_it_and_uncordoned_the_node() {
    let site = Site::running(1, 0);
    site.nodes[0].machine().uncordon_time = Duration::from_secs(3);
    site.edit_project("v1.12.6", "v1.12.10");
    site.run(UPGRADE).succeeds().never_says("warning");
    assert_eq!(site.lan.cluster().cordoned(), [""; 0]);
    assert!(site.nodes[0].machine().fallback.is_none());
}

#[test]
fn an_upgrade_that_talos_cannot_confirm_says_so() {
    let site = Site::booted(1, 0);
    site.add_to_cluster("network: {cni: none}");
    site.up().succeeds();
    site.edit_project("v1.12.6", "v1.12.10");
    site.run(UPGRADE).succeeds().says("warning: cp-1: Talos has not confirmed the upgrade");
    assert!(site.nodes[0].machine().fallback.is_some());
}

#[test]
fn the_warnings_of_a_real_apply_are_shown() {
    let site = Site::running(1, 0);
    site.add_to_cluster("patches: [{machine: {install: {extensions: [{image: a.example/b}]}}}]");
    site.up().succeeds().says("Talos says: .machine.install.extensions is deprecated");
}
