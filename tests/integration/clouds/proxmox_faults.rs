//! Strangers, namesakes, hosts that are down, and what is refused before any change.

use std::sync::Arc;

use super::proxmox::ONE;
use super::{UP, World};
use crate::lab::proxmox::Vm;
use crate::lab::server::Fault;

#[test]
fn all_that_is_wrong_is_named_before_any_change() {
    let world = World::on_proxmox(ONE);
    let original = world.text("talosimg.yaml");
    world.edit("role: controlplane,", "role: controlplane, machine: {boot: nocloud},");
    world.run(UP).exits(2).says("the server needs its interface");
    world.write("talosimg.yaml", &original);
    let mut text = String::new();
    let mut refuse = |from: &str, to: &str| {
        world.edit(from, to);
        text += &world
            .masked("up -q --yes")
            .replace("--- stdout\n", "")
            .replace("$ talosimg up -q --yes", &format!("# {to}"));
        world.write("talosimg.yaml", &original);
    };
    refuse(
        "ip: NET.10",
        "ip: NET.10, machine: {cpu: kvm64, memory: 512MiB, disk: 4GiB, nics: [{vlan: 5000, ip: 192.0.2.1/24}]}",
    );
    refuse(
        "ip: NET.10",
        "ip: NET.10, machine: {storage: nas, pool: k8s, nics: [{bridge: vmbr7}], pci: [{mapping: igpu}]}",
    );
    refuse("ip: NET.10", "machine: {type: cx23, boot: pxe}, mac: '52:54:00:00:00:01'");
    refuse("host: pve2", "host: pve3");
    refuse("host: pve2,", "");
    refuse("nodes: {cp-1: {host: pve2, ip: NET.10}}", "count: {pve1: 1}");
    refuse("targets:", "images: {pi: {arch: arm64}}\ntargets:");

    world.cloud.state().storages[0].content = "iso";
    world
        .cloud
        .state()
        .privileges
        .retain(|name| !["VM.PowerMgmt", "VM.Config.Cloudinit"].contains(name));
    refuse("name: lab", "name: lab # with no import content, and too few privileges");
    world.cloud.state().privileges.retain(|name| !name.ends_with("Audit"));
    refuse("name: lab", "name: lab # with a token that sees nothing");
    // The width of an address moves the marks under it.
    let lines = text
        .lines()
        .filter(|line| !line.trim_start().starts_with(|c: char| c == '|' || c.is_ascii_digit()));
    let without_places = lines.map(|line| {
        line.split_once("talosimg.yaml:").map_or(line.into(), |(_, rest)| {
            format!("error:{}", rest.splitn(3, ':').last().unwrap())
        })
    });
    insta::assert_snapshot!(without_places.collect::<Vec<String>>().join("\n"));
    assert_eq!(world.writes(), [""; 0]);
}

#[test]
fn strangers_and_clones_are_left_alone() {
    let world = Arc::new(World::on_proxmox(ONE));
    world.cloud.state().vms.insert(100, Vm::new("pve2", &[("name", "cp-1")]));
    let thief = Arc::downgrade(&world);
    let take_the_id = move |_: &mut _| {
        drop(
            thief
                .upgrade()
                .unwrap()
                .cloud
                .state()
                .vms
                .insert(101, Vm::new("pve1", &[("name", "quick")])),
        )
    };
    world.cloud.inject("POST /api2/json/nodes/pve2/qemu", 1, Fault::Before(Arc::new(take_the_id)));
    world.up().says("VM 100 has its name and is not this cluster's");
    let (vmid, ours) = world.vm("cp-1");
    assert_eq!(vmid, 102);
    world.cloud.state().vms.insert(200, Vm { is_running: false, guest: None, ..ours });
    world.assert_settled();
    world.run("down --yes").succeeds();
    assert_eq!(Vec::from_iter(world.cloud.state().vms.keys().copied()), [100, 101, 200]);

    world.edit("ip: NET.10", "ip: NET.10, machine: {vmid: 101}");
    world.run(UP).exits(2).says("VMID 101 is taken");
}

#[test]
fn a_namesake_with_other_secrets_is_not_ours() {
    let world = World::on_proxmox(ONE);
    world.up();
    drop(world.writes());
    world.shell("rm -r secrets.yaml talosimg.lock .talosimg").succeeds();
    world.run(UP).exits(2).says("has machines of a cluster lab, and the project has no secrets");
    assert!(!world.path("secrets.yaml").exists());
    world.run("render").succeeds();
    world.run(UP).exits(2).says("another Talos node answers at its address");
    world.run("down --yes").succeeds().says("nothing to change");
    assert_eq!(world.writes(), [""; 0]);
}

#[test]
fn what_cannot_be_seen_is_not_taken_for_absent() {
    let world = World::on_proxmox(
        "cp: {role: controlplane, nodes: {cp-1: {host: pve1, ip: NET.10}}}\nweb: {count: {pve2: 1}, ipRange: NET.20-NET.29}",
    );
    world.up();
    drop(world.writes());
    world.cloud.state().hosts[1].1 = "offline";
    world.edit("pve2: 1", "pve2: 1, pve1: 1");
    world.edit("role: controlplane,", "role: controlplane, labels: {tier: core},");
    world.run("plan").exits(1).says("pve2: the host is offline");
    world.run(UP).exits(1).says("lab-web-pve1-1 has no machine; its VM may exist unseen");
    assert!(
        world.guest("cp-1").machine().saved.as_ref().unwrap().text.contains("tier: core"),
        "the rest goes on"
    );
    world.run("down --yes").exits(1).says("the host is offline");
    assert_eq!(world.writes(), [""; 0]);

    // It may be one that a killed run asked for.
    world.cloud.state().hosts[1].1 = "online";
    world.cloud.state().vms.insert(300, Vm::new("pve1", &[("lock", "create")]));
    let up = world.start(UP);
    crate::sandbox::wait_until("it has looked several times", || {
        world.cloud.count("GET /api2/json/nodes/pve1/qemu") > 4
    });
    assert_eq!(world.writes(), [""; 0]);
    world.cloud.state().vms.insert(300, Vm::new("pve1", &[("name", "restored")]));
    up.finish().succeeds();
    assert_eq!(
        world.vms(),
        ["cp-1 pve1", "lab-web-pve1-1 pve1", "lab-web-pve2-1 pve2", "restored pve1"]
    );
}

#[test]
fn a_failed_task_is_reported_and_a_rerun_finishes_the_vm() {
    let world = World::on_proxmox(ONE);
    for (task, ending) in [
        ("qmcreate", "no quorum"),
        ("qmconfig", "out of space"),
        ("resize", "out of space"),
        ("qmstart", "QEMU exited with code 1"),
    ] {
        world.cloud.state().task_endings.push((task, ending));
        world.run(UP).exits(1).says(&format!("cp-1: task {task} on pve2 failed: {ending}"));
    }
    world.up();
    assert_eq!(world.vms(), ["cp-1 pve2"]);

    let (vmid, _) = world.vm("cp-1");
    let more = [("protection", "1"), ("scsi1", &*format!("local-lvm:vm-{vmid}-pvc-7,size=1G"))]
        .map(|(key, value)| (key.into(), value.into()));
    world.cloud.state().vms.get_mut(&vmid).unwrap().config.extend(more);
    world
        .run("down --yes")
        .exits(2)
        .says("cp-1 is protected")
        .says("owns the Kubernetes volume at scsi1");
    assert!(world.vm("cp-1").1.is_running);
}

#[test]
fn a_vm_that_got_its_disk_and_no_boot_order_is_mended() {
    let world = World::on_proxmox(ONE);
    world.up();
    let vmid = world.vm("cp-1").0;
    world.guest("cp-1").power_off();
    let mut state = world.cloud.state();
    let vm = state.vms.get_mut(&vmid).unwrap();
    vm.is_running = false;
    vm.config.insert("boot".into(), "order=net0".into());
    drop(state);
    world.up().says("half-made");
    assert_eq!(world.vm("cp-1").1.config["boot"], "order=scsi0");
}

#[test]
fn ha_is_asked_once_and_waited_for() {
    let world = World::on_proxmox(ONE);
    world.up();
    world.cloud.state().vms.values_mut().for_each(|vm| vm.is_under_ha = true);
    world.edit("role: controlplane,", "role: controlplane, machine: {memory: 8GiB},");
    world.writes();
    world.up();
    let writes = world.writes();
    let powers = writes.iter().filter_map(|line| Some(line.split_once("/status/")?.1));
    assert_eq!(Vec::from_iter(powers), ["shutdown", "start"]);
}

#[test]
fn a_vm_that_migrates_during_down_is_not_taken_for_destroyed() {
    let world = Arc::new(World::on_proxmox(ONE));
    world.up();
    let shared = Arc::downgrade(&world);
    let migrate = move |_: &mut _| {
        shared.upgrade().unwrap().cloud.state().vms.get_mut(&100).unwrap().host = "pve1".into()
    };
    world.cloud.inject(
        "POST /api2/json/nodes/pve2/qemu/100/status/stop",
        1,
        Fault::Before(Arc::new(migrate)),
    );
    world.run("down --yes").exits(1).says("has moved to pve1");
    assert!(world.path(".talosimg/bootstrap.json").exists());
    world.run("down --yes").succeeds();
    assert_eq!(world.vms(), [""; 0]);
}
