//! VMs: their settings, their addresses, drift and `down`.

use super::{UP, World};
use crate::lab::proxmox::Storage;
use crate::sandbox::{api_description, wait_until};

pub const THREE_AND_TWO: &str = "cp: {role: controlplane, count: {pve1: 2, pve2: 1}, ipRange: NET.10-NET.19}\n\
                                 web: {count: {pve1: 1, pve2: 1}, ipRange: NET.20-NET.23}";
pub const ONE: &str = "cp: {role: controlplane, nodes: {cp-1: {host: pve2, ip: NET.10}}}";

#[test]
fn up_makes_a_cluster_and_down_takes_it_away() {
    let world = World::on_proxmox(THREE_AND_TWO);
    insta::assert_snapshot!(world.masked("plan -q"));
    assert_eq!(world.writes(), [""; 0]);
    world.up();
    let vms = [
        "lab-cp-pve1-1 pve1",
        "lab-cp-pve1-2 pve1",
        "lab-cp-pve2-1 pve2",
        "lab-web-pve1-1 pve1",
        "lab-web-pve2-1 pve2",
    ];
    assert_eq!(
        (world.vms(), world.lan.bootstraps(), world.cloud.imports().len()),
        (vms.map(String::from).into(), 1, 2)
    );
    let labels = world.guest("lab-web-pve2-1").machine().saved.clone().unwrap().main["machine"]["nodeLabels"].clone();
    assert_eq!(
        [&labels["topology.kubernetes.io/region"], &labels["topology.kubernetes.io/zone"]],
        ["homelab", "pve2"]
    );
    world.assert_settled();
    world.run("render").succeeds().never_says("warning");
    assert_eq!(
        world.text("out/lab-web-pve2-1.yaml"),
        world.guest("lab-web-pve2-1").machine().saved.clone().unwrap().text
    );

    // As the CSI driver attaches one.
    let (vmid, before) = world.vm("lab-web-pve1-1");
    let claim = "local-lvm:vm-9999-pvc-1";
    world.cloud.state().put_volume("pve1", claim.into(), Default::default());
    world
        .cloud
        .state()
        .vms
        .get_mut(&vmid)
        .unwrap()
        .config
        .insert("scsi1".into(), format!("{claim},size=1G"));
    world.run("down").exits(2).says("add --yes").says(&format!("{vmid} on pve1"));
    assert!(world.run("down --yes").succeeds().stdout.contains(claim));
    let left: Vec<String> = world
        .cloud
        .state()
        .volumes
        .iter()
        .map(|volume| volume.id.clone())
        .filter(|id| !id.contains(":import/"))
        .collect();
    assert_eq!((world.vms().len(), left, world.cloud.imports().len()), (0, vec![claim.into()], 2));
    world.run("down").succeeds().says("nothing to change");

    world.up();
    let (_, after) = world.vm("lab-web-pve1-1");
    assert_eq!(
        ["net0", "smbios1", "ipconfig0"].map(|key| &before.config[key]),
        ["net0", "smbios1", "ipconfig0"].map(|key| &after.config[key])
    );
    assert_eq!(world.lan.bootstraps(), 2);
}

#[test]
fn every_setting_reaches_the_vm() {
    let machine = "cores: 3, sockets: 2, cpu: host, memory: 6GiB, disk: 33GiB, storage: tank, pool: k8s, tags: [Prod], vmid: 500, onBoot: false, \
        extraDisks: [{size: 50GiB}, {size: 1.5GiB, storage: local-lvm}], pci: [{mapping: igpu}]";
    let nics = "[{vlan: 12, mtu: 9000}, {bridge: vmbr1, model: e1000, ip: 192.0.2.5/24}]";
    let world = World::on_proxmox(&format!(
        "cp: {{role: controlplane, image: safe, machine: {{{machine}}}, nodes: {{cp-1: {{host: pve2, ip: NET.10, machine: {{nics: {nics}}}}}}}}}\n\
         old: {{image: plain, machine: {{firmware: bios}}, nodes: {{old-1: {{host: pve1, ip: NET.11, machine: {{vmid: 500}}}}}}}}"
    ));
    world.edit(
        "targets:",
        "images: {plain: {}, safe: {secureboot: true, extensions: [qemu-guest-agent]}}\ntargets:",
    );
    world.edit("gateway:", "dns: [NET.2, NET.3], gateway:");
    let mut state = world.cloud.state();
    state.storages.push(Storage { name: "tank", content: "images", is_shared: false });
    (state.pools, state.mappings) = (vec!["k8s"], vec![("igpu", "pve2")]);
    drop(state);
    world.run(UP).exits(1).says("its image is for Secure Boot, which is off").says("--format iso");
    assert!(world.guest("cp-1").machine().saved.is_none());
    world.guest("cp-1").machine().has_secure_boot = true;
    world.up();
    let id = &world.cluster_id();
    let shown = |name: &str| {
        let (vmid, vm) = world.vm(name);
        let mut lines: Vec<String> = vm
            .config
            .iter()
            .map(|(key, value)| format!("{key}: {}", value.replace('\n', " ")))
            .collect();
        for line in
            lines.iter_mut().filter(|line| line.starts_with("net") || line.starts_with("smbios"))
        {
            let derived = line.split([',', '=']).nth(1).unwrap().to_owned();
            *line = line.replace(&derived, "DERIVED");
        }
        let mut tags: Vec<String> =
            vm.config["tags"].replace(id, "ID").split(';').map(String::from).collect();
        tags.sort();
        lines.retain(|line| !line.starts_with("tags"));
        format!("{vmid} in {:?}, {tags:?}\n{}\n", vm.pool, lines.join("\n"))
    };
    insta::assert_snapshot!(
        (shown("cp-1") + "\n" + &shown("old-1")).replace(id, "ID").replace(&world.net, "NET")
    );
    let config = world.guest("cp-1").machine().saved.clone().unwrap();
    assert_eq!(config.main["machine"]["network"]["interfaces"][1]["addresses"][0], "192.0.2.5/24");
    world.assert_settled();
    world.edit("cores: 3", "cores: 4");
    world.up();
    world.run("down --yes").succeeds();
    if let Some(schema) = api_description("pve-api-2").filter(|_| world.has_python_module("json")) {
        assert!(
            world
                .check_exchanges("proxmox_schema.py", &schema, &world.cloud)
                .contains("status/shutdown")
        );
    }
}

#[test]
fn no_change_of_a_count_moves_a_node() {
    let world = World::on_proxmox(&format!(
        "{ONE}\nweb: {{count: {{pve1: 1, pve2: 1}}, ipRange: NET.20-NET.23}}"
    ));
    let address = |name: &str| {
        world.vm(&format!("lab-web-{name}")).1.config["ipconfig0"]
            .split("ip=")
            .nth(1)
            .unwrap()
            .replace(&world.net, "")
    };
    world.up();
    world.edit("pve1: 1,", "pve1: 2,");
    assert_eq!(world.steps(), ["create lab-web-pve1-2"]);
    world.up();
    assert_eq!(["pve1-1", "pve2-1", "pve1-2"].map(address), [".20/24", ".21/24", ".22/24"]);

    // The machines know their addresses even where a wrong guess has reached the lock.
    std::fs::remove_file(world.path("talosimg.lock")).unwrap();
    assert!(world.run("status").succeeds().stdout.matches("running").count() == 4);
    world.run("render").succeeds().says("the configs lack the Proxmox cluster's name");
    world.assert_settled();
    world.edit("pve1: 2, pve2: 1", "pve1: 1, pve2: 2");
    world.up();
    assert_eq!(["pve1-2", "pve2-2"].map(address), [".22/24", ".23/24"]);
    world.edit("pve2: 2", "pve2: 3");
    world.run(UP).exits(2).says("has no address left for lab-web-pve2-3");
}

#[test]
fn drift_is_applied_one_node_at_a_time() {
    let world = World::on_proxmox(THREE_AND_TWO);
    world.up();
    world.edit("role: controlplane,", "role: controlplane, machine: {cores: 4, disk: 30GiB},");
    world.edit("web: {", "web: {machine: {tags: [blue], extraDisks: [{size: 5GiB}]}, ");
    let plan = world.run("plan").succeeds().stdout;
    assert!(
        [
            "restart  lab-cp-pve1-1",
            "- cores: 2\n    + cores: 4",
            "- scsi0: 20GiB\n    + scsi0: 30GiB",
            "change   lab-web-pve1-1"
        ]
        .iter()
        .all(|line| plan.contains(line)),
        "{plan}"
    );
    drop(world.writes());
    world.up();
    let power: Vec<String> = world
        .writes()
        .iter()
        .filter_map(|line| Some(line.split_once("/status/")?.1.into()))
        .collect();
    assert_eq!(power, ["shutdown", "start"].repeat(3));
    assert!(!world.lan.has_lost_quorum());
    assert!(world.vm("lab-cp-pve2-1").1.config["scsi0"].ends_with("size=30G"));
    assert_eq!(world.guest("lab-web-pve1-1").machine().boots, 1);
    world.assert_settled();

    // Someone set it already, and rebooted the guest.
    let (vmid, _) = world.vm("lab-web-pve2-1");
    world.cloud.state().vms.get_mut(&vmid).unwrap().pending.insert("memory".into(), "8192".into());
    let guest = world.guest("lab-web-pve2-1");
    guest.power_off();
    guest.switch_on();
    wait_until("it is back", || guest.machine().is_in_service());
    world.edit("tags: [blue]", "tags: [blue], memory: 8GiB");
    assert_eq!(world.steps(), ["restart lab-web-pve1-1", "restart lab-web-pve2-1"]);
    world.up();
    assert_eq!(world.vm("lab-web-pve2-1").1.config["memory"], "8192");

    world.cloud.state().stop_guest(vmid);
    assert_eq!(world.steps(), ["start lab-web-pve2-1"]);
    world.cloud.state().vms.get_mut(&vmid).unwrap().host = "pve1".into();
    world.up().says("its VM is on pve1 now");
    assert_eq!(world.vms().len(), 5);
    assert!(guest.machine().saved.as_ref().unwrap().text.contains("zone: pve1"));
}

#[test]
fn what_cannot_change_in_place_is_refused() {
    let world = World::on_proxmox(ONE);
    world.edit("role: controlplane,", "role: controlplane, machine: {extraDisks: [{size: 5GiB}]},");
    world.up();
    drop(world.writes());
    world
        .edit("extraDisks: [{size: 5GiB}]", "disk: 10GiB, firmware: bios, tpm: true, storage: nas");
    world.edit("ip: NET.10", "ip: NET.11, machine: {vmid: 300}");
    let run = world
        .run(UP)
        .exits(2)
        .says("scsi0 cannot shrink from 20GiB to 10GiB")
        .says("is not on nas")
        .says("virtio1 is not in the project");
    ["firmware", "TPM", "address", "VMID"]
        .iter()
        .fold(run, |run, what| run.says(&format!("its {what} cannot change in place")));
    assert_eq!(world.writes(), [""; 0]);
}

#[test]
fn down_resets_other_nodes_only_when_told_to() {
    let world = World::on_proxmox(ONE);
    let node = world.lan.machine();
    node.power_on();
    world.edit("targets:", "targets:\n  booted: {type: existing}");
    world.edit("cp: {role", &format!("edge: {{target: booted, installDisk: /dev/sda, nodes: {{pi: {{address: {}}}}}}}\n    cp: {{target: pve, role", node.lease()));
    world.up();
    world.run("down --yes").succeeds().says("pi: talosimg did not make it");
    assert!(node.machine().saved.is_some());
    world.run("down --yes --reset").succeeds();
    wait_until("it waits for a config", || node.machine().now.stage == "maintenance");
    assert_eq!(node.machine().system_disk, Some("sda"));
    world.up();
}

/// fakepve runs no guests and neither imports nor grows a disk, so `up` gets as far as waiting for them.
#[test]
fn fakepve_agrees_on_the_life_of_a_vm() {
    let mut world = World::on_proxmox(ONE);
    let Some(mut server) = world.sandbox.with_fakepve() else { return };
    world.edit("ca.pem", "fakepve.crt");
    world.edit("pve2", "pve1");
    let steps = || {
        crate::sandbox::columns(
            world.run("plan --json").json()["steps"].as_array().unwrap(),
            "action name",
        )
    };
    assert_eq!(steps(), ["create cp-1", "bootstrap cp-1"]);
    world.run("up --yes --timeout 1s").exits(1).says("waiting for its Talos API");
    assert_eq!(steps(), ["wait cp-1", "bootstrap lab"], "{}", world.transcript("plan"));
    world.edit("role: controlplane,", "role: controlplane, machine: {memory: 8GiB},");
    assert_eq!(steps(), ["restart cp-1", "wait cp-1", "bootstrap lab"]);
    world.run("down --yes").succeeds().says("destroying VM");
    assert_eq!(steps(), ["create cp-1", "bootstrap cp-1"]);
    drop(server.stdin.take());
    assert!(server.wait().unwrap().success());
}
