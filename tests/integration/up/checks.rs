//! The checks that `up` makes on the node itself, both before it applies a config and once the node
//! is running.

use super::ExistingFixture;
use crate::lab::server::{Fault, Response};
use crate::lab::talos::{Disk, EMPTY_ID};

#[test]
fn the_running_schematic_is_checked() {
    let fixture =
        ExistingFixture::booted_with(1, 1, |at, machine| machine.ignores_installer = at == 1);
    let own = fixture.run("schematic --extension iscsi-tools").succeeds().stdout;
    fixture.up().exits(1).says(&format!(
        "it runs schematic {} instead of {}",
        &EMPTY_ID[..8],
        &own[..8]
    ));
    assert_eq!(fixture.status("schematic"), [own.trim(), EMPTY_ID]);
    fixture
        .up()
        .succeeds()
        .says("pending upgrade  web-1  it runs schematic")
        .says("`talosimg upgrade`");
}

#[test]
fn another_platforms_installer_is_refused() {
    let fixture = ExistingFixture::booted_with(1, 0, |_, machine| {
        (machine.platform, machine.system_disk) = ("nocloud", Some("sda"))
    });
    fixture.edit_project("[iscsi-tools]", "[]");
    fixture.up().exits(2).says("set `platform: nocloud`");
    fixture.edit_project("type: existing", "type: existing, platform: nocloud");
    fixture.up().succeeds().never_says("warning");
    assert!(
        fixture.nodes[0].machine().saved.as_ref().unwrap().text.contains("/nocloud-installer/")
    );
}

#[test]
fn the_installer_must_exist_and_a_forgotten_schematic_is_posted_again() {
    let fixture = ExistingFixture::booted(1, 1);
    // Both pools have the same installer. It is looked up before and after the schematic is posted.
    fixture.factory.inject("/v2/", 2, Fault::Reply(Response::new(404, "")));
    fixture.up().exits(2).says("the Factory has no installer").says("/metal-installer/");
    fixture.assert_no_changes();
    fixture.factory.state().schematics.clear();
    fixture.up().succeeds();

    // A change to a running cluster needs no Factory.
    fixture.factory.stop();
    fixture.delete_cache();
    fixture.add_to_cluster("patches: [{machine: {sysctls: {a: b}}}]");
    fixture.up().succeeds().says("cannot connect");
}

#[test]
fn the_install_disk_is_one_disk_or_nothing_is_applied() {
    for version in ["v1.7.7", "v1.12.6"] {
        let fixture = ExistingFixture::booted_with(1, 1, |_, machine| {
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
        fixture.factory.state().versions.push(version);
        fixture.edit_project("v1.12.6", version);
        fixture.add_to_node("cp-1", "installDisk: {type: ssd}");
        fixture.add_to_node("web-1", "installDisk: {size: '< 100GB'}");
        fixture
            .up()
            .exits(2)
            .says("matches several disks: /dev/nvme0n1, /dev/sda, /dev/sdb")
            .says("/dev/nvme0n1 (2.00 TB, nvme, serial DATA)")
            .says("matches only the USB disk /dev/sdb");
        fixture.assert_no_changes();
        fixture.edit_project("{type: ssd}", "{serial: SYSTEM1}");
        fixture.edit_project("{size: '< 100GB'}", "/dev/sda");
        fixture.up().succeeds().says("wipes /dev/sda (250.00 GB");
        assert!(fixture.nodes.iter().all(|node| node.machine().system_disk == Some("sda")));
    }
}

#[test]
fn a_node_that_booted_a_disk_image_is_warned_about() {
    let fixture = ExistingFixture::booted_with(1, 0, |_, machine| {
        machine.disks.push(Disk {
            name: "mmcblk0",
            gigabytes: 32,
            transport: "mmc",
            serial: "CARD",
        });
        machine.system_disk = Some("mmcblk0");
    });
    fixture.edit_project("[iscsi-tools]", "[]");
    fixture.run("up --yes --quiet").succeeds().says(
        "Talos is on /dev/mmcblk0 already and stays there; the install disk /dev/sda is ignored",
    );
}

#[test]
fn links_are_checked_and_chosen_by_mac() {
    let fixture = ExistingFixture::booted_with(1, 0, |_, machine| {
        machine.links.push(("ens19".into(), "02:ff:00:00:00:02".into()))
    });
    let mac = fixture.nodes[0].mac();
    fixture.up().exits(2).says("several links match `physical: true`");
    fixture.add_to_node("cp-1", "interface: eth0");
    fixture
        .up()
        .exits(2)
        .says(&format!("there is no link `eth0`. The node has: ens18 ({mac}), ens19"));
    fixture.edit_project("interface: eth0", "mac: '02:ff:00:00:00:03'");
    fixture.up().exits(2).says("has no link with the MAC 02:ff:00:00:00:03");
    assert!(fixture.lan.take_calls().iter().all(|call| call.method.starts_with("/cosi")));
    fixture.edit_project("02:ff:00:00:00:03", &mac);
    fixture.up().succeeds().never_says("warning");
}

#[test]
fn one_refused_dry_run_stops_every_apply_and_shows_no_secret() {
    let fixture = ExistingFixture::booted(1, 1);
    fixture.add_to_cluster("allowUnknownKeys: true");
    fixture.add_to_node("web-1", "patches: [{machine: {kubelet: {aToken: hunter2-hunter2}}}]");
    fixture.up().exits(2).says("web-1").says("unknown keys").says("aToken").never_says("hunter2");
    fixture.assert_no_changes();
    assert!(!fixture.path("talosimg.lock").exists());
}

#[test]
fn two_names_for_one_machine_are_refused() {
    let fixture = ExistingFixture::booted(1, 1);
    let (uuid, links) = {
        let machine = fixture.nodes[0].machine();
        (machine.uuid.clone(), machine.links.clone())
    };
    let mut twin = fixture.nodes[1].machine();
    (twin.uuid, twin.links) = (uuid, links);
    drop(twin);
    fixture.up().exits(2).says("are the same machine");
}
