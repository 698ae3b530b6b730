//! What a real Talos node was seen to do.

use std::time::Duration;

use super::Site;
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
