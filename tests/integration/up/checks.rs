//! What is checked against the real node before anything is applied, and after it runs.

use super::Site;
use crate::lab::server::{Fault, Response};
use crate::lab::talos::{Disk, EMPTY_ID};

#[test]
fn the_running_schematic_is_checked() {
    let site = Site::booted_with(1, 1, |at, machine| machine.ignores_installer = at == 1);
    let own = site.run("schematic --extension iscsi-tools").succeeds().stdout;
    site.up().exits(1).says(&format!(
        "it runs schematic {} instead of {}",
        &EMPTY_ID[..8],
        &own[..8]
    ));
    assert_eq!(site.status("schematic"), [own.trim(), EMPTY_ID]);
    site.up()
        .succeeds()
        .says("pending upgrade  web-1  it runs schematic")
        .says("`talosimg upgrade`");
}

#[test]
fn another_platforms_installer_is_refused() {
    let site = Site::booted_with(1, 0, |_, machine| {
        (machine.platform, machine.system_disk) = ("nocloud", Some("sda"))
    });
    site.edit_project("[iscsi-tools]", "[]");
    site.up().exits(2).says("set `platform: nocloud`");
    site.edit_project("type: existing", "type: existing, platform: nocloud");
    site.up().succeeds().never_says("warning");
    assert!(site.nodes[0].machine().saved.as_ref().unwrap().text.contains("/nocloud-installer/"));
}

#[test]
fn the_installer_must_exist_and_a_forgotten_schematic_is_posted_again() {
    let site = Site::booted(1, 1);
    site.factory.inject("/v2/", 4, Fault::Answer(Response::new(404, "")));
    site.up().exits(2).says("the Factory has no installer").says("/metal-installer/");
    site.assert_untouched();
    site.factory.state().schematics.clear();
    site.up().succeeds();

    // A running cluster does without the Factory.
    site.factory.stop();
    site.forget_cache();
    site.add_to_cluster("patches: [{machine: {sysctls: {a: b}}}]");
    site.up().succeeds().says("cannot connect");
}

#[test]
fn the_install_disk_is_one_disk_or_nothing_is_applied() {
    for version in ["v1.7.7", "v1.12.6"] {
        let site = Site::booted_with(1, 1, |_, machine| {
            machine.version = version.into();
            machine.disks.insert(
                0,
                Disk { name: "nvme0n1", gigabytes: 2000, transport: "nvme", serial: "DATA" },
            );
            machine.disks.push(Disk {
                name: "sdb",
                gigabytes: 16,
                transport: "usb",
                serial: "STICK",
            });
        });
        site.factory.state().versions.push(version);
        site.edit_project("v1.12.6", version);
        site.add_to_node("cp-1", "installDisk: {type: ssd}");
        site.add_to_node("web-1", "installDisk: {size: '< 100GB'}");
        site.up()
            .exits(2)
            .says("matches several disks: /dev/nvme0n1, /dev/sda, /dev/sdb")
            .says("/dev/nvme0n1 (2.00 TB, nvme, serial DATA)")
            .says("matches only the USB disk /dev/sdb");
        site.assert_untouched();
        site.edit_project("{type: ssd}", "{serial: SYSTEM1}");
        site.edit_project("{size: '< 100GB'}", "/dev/sda");
        site.up().succeeds().says("wipes /dev/sda (250.00 GB");
        assert!(site.nodes.iter().all(|node| node.machine().system_disk == Some("sda")));
    }
}

#[test]
fn a_node_that_booted_a_disk_image_is_warned_about() {
    let site = Site::booted_with(1, 0, |_, machine| {
        machine.disks.push(Disk {
            name: "mmcblk0",
            gigabytes: 32,
            transport: "mmc",
            serial: "CARD",
        });
        machine.system_disk = Some("mmcblk0");
    });
    site.edit_project("[iscsi-tools]", "[]");
    site.run("up --yes --quiet").succeeds().says(
        "Talos is on /dev/mmcblk0 already and stays there; the install disk /dev/sda is ignored",
    );
}

#[test]
fn links_are_checked_and_chosen_by_mac() {
    let site = Site::booted_with(1, 0, |_, machine| {
        machine.links.push(("ens19".into(), "02:ff:00:00:00:02".into()))
    });
    let mac = site.nodes[0].mac();
    site.up().exits(2).says("several links match `physical: true`");
    site.add_to_node("cp-1", "interface: eth0");
    site.up()
        .exits(2)
        .says(&format!("there is no link `eth0`. The node has: ens18 ({mac}), ens19"));
    site.edit_project("interface: eth0", "mac: '02:ff:00:00:00:03'");
    site.up().exits(2).says("has no link with the MAC 02:ff:00:00:00:03");
    assert!(site.lan.take_calls().iter().all(|call| call.method.starts_with("/cosi")));
    site.edit_project("02:ff:00:00:00:03", &mac);
    site.up().succeeds().never_says("warning");
}

#[test]
fn one_refused_dry_run_stops_every_apply_and_shows_no_secret() {
    let site = Site::booted(1, 1);
    site.add_to_node("web-1", "patches: [{machine: {kubelet: {aToken: hunter2-hunter2}}}]");
    site.up().exits(2).says("web-1").says("unknown keys").says("aToken").never_says("hunter2");
    site.assert_untouched();
    assert!(!site.path("talosimg.lock").exists());
}

#[test]
fn two_names_for_one_machine_are_refused() {
    let site = Site::booted(1, 1);
    let (uuid, links) = {
        let machine = site.nodes[0].machine();
        (machine.uuid.clone(), machine.links.clone())
    };
    let mut twin = site.nodes[1].machine();
    (twin.uuid, twin.links) = (uuid, links);
    drop(twin);
    site.up().exits(2).says("are the same machine");
}
