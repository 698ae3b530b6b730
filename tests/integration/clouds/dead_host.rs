//! A Proxmox host that is down: what goes on without it, `--dead-host`, and its return.

use super::proxmox::THREE_AND_TWO;
use super::suite::ClusterAdapter;
use super::{CloudFixture, UP};
use crate::lab::proxmox::{Proxmox, Vm};
use crate::sandbox::columns;
use crate::up::{PRUNE, UPGRADE, replace};

const LOST: [&str; 2] = ["lab-cp-pve2-1", "lab-web-pve2-1"];

fn with_dead_host() -> CloudFixture<Proxmox> {
    let fixture = CloudFixture::on_proxmox(THREE_AND_TWO);
    fixture.up();
    fixture.cloud.state().set_host_online("pve2", false);
    fixture.take_writes();
    fixture
}

fn members(fixture: &CloudFixture<Proxmox>) -> Vec<u64> {
    fixture.lan.cluster().members().iter().map(|member| member.id).collect()
}

#[test]
fn a_host_without_our_vms_blocks_nothing() {
    let fixture = CloudFixture::on_proxmox(
        "cp: {role: controlplane, count: {pve1: 1}, ipRange: NET.10-NET.19}\nweb: {count: {pve1: 1}, ipRange: NET.20-NET.29}",
    );
    fixture.cloud.state().vms.insert(900, Vm::new("pve2", &[("tags", "theirs")]));
    fixture.cloud.state().set_host_online("pve2", false);
    for command in [UP, "plan --check", &replace("lab-web-pve1-1"), "down --yes"] {
        fixture.run(command).succeeds();
    }
    assert_eq!(fixture.cloud.machines(), ["? pve2"]);
}

#[test]
fn work_on_the_other_hosts_goes_on_and_its_nodes_are_never_made_twice() {
    let fixture = with_dead_host();
    fixture.edit("web: {count: {pve1: 1,", "web: {count: {pve1: 2,");
    fixture.run("plan").exits(1).says("--dead-host pve2");
    fixture.run(UP).exits(1).says("lab-cp-pve2-1");
    assert!(fixture.guest("lab-web-pve1-2").machine().is_in_service());
    fixture.run(&replace("lab-web-pve1-1")).exits(1).says("lab-cp-pve2-1");
    assert!(fixture.take_writes().iter().any(|line| line.starts_with("DELETE")));
    assert!(fixture.guest("lab-web-pve1-1").machine().is_in_service());
    assert_eq!(fixture.cloud.machines().len(), 6);
}

#[test]
fn its_nodes_are_replaced_elsewhere_and_its_vms_are_stopped_on_their_return() {
    let fixture = with_dead_host();
    let (stale, old_members) = (LOST.map(|name| fixture.vm(name).0), members(&fixture));
    fixture.run(&format!("{UP} --dead-host pve1")).exits(2).says("pve1 is online");
    fixture.run(&format!("{UP} --dead-host pve3")).exits(2).says("`pve3`");
    insta::assert_snapshot!(
        fixture
            .masked_transcript("plan -q --dead-host pve2")
            .replace(&stale[0].to_string(), "ID")
            .replace(&stale[1].to_string(), "ID")
    );
    assert_eq!(fixture.take_writes(), [""; 0]);

    fixture.run(&format!("{UP} --dead-host pve2")).succeeds();
    let hosts = fixture.cloud.machines();
    assert!(LOST.iter().all(|name| hosts.contains(&format!("{name} pve1"))), "{hosts:?}");
    assert_eq!(members(&fixture).iter().filter(|id| old_members.contains(id)).count(), 2);
    assert!(members(&fixture).len() == 3 && !fixture.lan.has_lost_quorum());
    // The marks remember it, so no later run needs the flag or the state folder.
    std::fs::remove_dir_all(fixture.path(".talosimg")).unwrap();
    fixture.assert_converged();

    fixture.cloud.state().set_host_online("pve2", true);
    let plan = fixture.run("plan --check --json").exits(3).json();
    let pending = columns(plan["pending"].as_array().unwrap(), "action name");
    assert!(
        stale.iter().all(|vmid| pending.contains(&format!("destroy {vmid} on pve2"))),
        "{plan}"
    );
    for command in [UPGRADE, "reboot lab-cp-pve2-1 --yes"] {
        fixture.run(command).exits(2).says("pve2 is back");
    }
    fixture.up();
    for vmid in stale {
        let vm = fixture.cloud.state().vms[&vmid].clone();
        assert_eq!((vm.is_running, &*vm.config["onboot"]), (false, "0"));
    }
    fixture.run(PRUNE).succeeds();
    assert!(fixture.cloud.machines().iter().all(|machine| machine.ends_with(" pve1")));
    fixture.assert_has_nodes(5);
    fixture.run("plan --check").succeeds();
}

#[test]
fn a_host_whose_nodes_still_answer_is_not_dead() {
    let fixture = CloudFixture::on_proxmox(THREE_AND_TWO);
    fixture.up();
    fixture.cloud.state().hosts[1].1 = "offline";
    fixture.take_writes();
    fixture.run(&format!("{UP} --dead-host pve2")).exits(2).says("so its host is not dead");
    assert_eq!(fixture.take_writes(), [""; 0]);
}

#[test]
fn a_host_that_took_the_quorum_with_it_needs_a_restore() {
    let fixture = CloudFixture::on_proxmox(
        "cp: {role: controlplane, count: {pve1: 1, pve2: 2}, ipRange: NET.10-NET.19}",
    );
    fixture.up();
    fixture.run("etcd snapshot --out etcd.snapshot").succeeds();
    fixture.cloud.state().set_host_online("pve2", false);
    fixture.take_writes();
    fixture.run(&format!("{UP} --dead-host pve2")).exits(2).says("talosimg etcd restore");
    fixture.run("etcd restore etcd.snapshot --yes").exits(2).says("--dead-host");
    assert_eq!(fixture.take_writes(), [""; 0]);
    fixture.run("etcd restore etcd.snapshot --yes --dead-host pve2 --timeout 60s").succeeds();
    assert_eq!(members(&fixture).len(), 3);
    fixture.assert_has_nodes(3);

    fixture.cloud.state().set_host_online("pve2", true);
    fixture.run("down --yes").succeeds();
    assert_eq!(fixture.cloud.machines(), [""; 0]);
}

#[test]
fn a_node_that_had_migrated_there_is_replaced_too_and_leaves_its_own_vmid_behind() {
    let fixture = CloudFixture::on_proxmox(
        "cp: {role: controlplane, nodes: {cp-1: {host: pve1, ip: NET.10}}}\n\
         web: {nodes: {a: {host: pve1, ip: NET.11, machine: {vmid: 531}}, b: {host: pve2, ip: NET.12}}}",
    );
    fixture.up();
    for (name, host) in [("a", "pve2"), ("b", "pve1")] {
        let (vmid, _) = fixture.vm(name);
        fixture.cloud.state().vms.get_mut(&vmid).unwrap().host = host.into();
    }
    fixture.cloud.state().hosts[1].1 = "offline";
    fixture.run(&format!("{UP} --dead-host pve2")).exits(2).says("so its host is not dead");
    fixture.cloud.state().set_host_online("pve2", false);
    fixture.run(&format!("{UP} --dead-host pve2")).succeeds();
    assert!(fixture.cloud.state().vms[&532].is_running);
    fixture.assert_converged();
}
