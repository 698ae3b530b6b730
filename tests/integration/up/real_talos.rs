//! Behaviour that was observed on real Talos nodes, and that the stand-in copies.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{ExistingFixture, PRUNE, UPGRADE};
use crate::lab::talos::Disk;
use crate::sandbox::{columns, installed, wait_until};

#[test]
fn a_member_list_that_hangs_does_not_stop_the_bootstrap() {
    let fixture = ExistingFixture::booted_with(1, 0, |_, machine| {
        machine.etcd_timeout = Duration::from_secs(600)
    });
    fixture.up().succeeds();
    assert_eq!(fixture.lan.bootstraps(), 1);
}

#[test]
fn a_virtio_disk_is_rotational_and_has_a_stable_name() {
    let fixture = ExistingFixture::booted_with(1, 0, |_, machine| {
        machine.disks = vec![Disk { name: "vda", gigabytes: 20, transport: "virtio", serial: "A" }];
    });
    fixture.edit_project("/dev/sda", "{type: ssd}");
    fixture.up().exits(2).says("/dev/vda");
    fixture.edit_project("{type: ssd}", "/dev/disk/by-id/virtio-A");
    let alternative_name = format!("enx{}", fixture.nodes[0].mac().replace(':', ""));
    fixture.add_to_node("cp-1", &format!("interface: {alternative_name}"));
    assert!(fixture.run("plan").succeeds().stdout.contains("wipes /dev/vda"));
}

#[test]
fn an_upgrade_ends_only_once_talos_has_confirmed_it_and_uncordoned_the_node() {
    let fixture = ExistingFixture::running(1, 0);
    fixture.nodes[0].machine().uncordon_time = Duration::from_secs(3);
    fixture.edit_project("v1.12.6", "v1.12.10");
    fixture.run(UPGRADE).succeeds().never_says("warning");
    assert_eq!(fixture.lan.cluster().cordoned(), [""; 0]);
    assert!(fixture.nodes[0].machine().fallback.is_none());
}

#[test]
fn an_upgrade_that_talos_cannot_confirm_says_so() {
    let fixture = ExistingFixture::booted(1, 0);
    fixture.add_to_cluster("network: {cni: none}");
    fixture.up().succeeds();
    fixture.edit_project("v1.12.6", "v1.12.10");
    fixture.run(UPGRADE).succeeds().says("warning: cp-1: Talos has not confirmed the upgrade");
    assert!(fixture.nodes[0].machine().fallback.is_some());
}

#[test]
fn the_warnings_of_a_real_apply_are_shown() {
    let fixture = ExistingFixture::running(1, 0);
    fixture.add_to_cluster("patches: [{machine: {install: {extensions: [{image: a.example/b}]}}}]");
    fixture.up().succeeds().says("Talos says: .machine.install.extensions is deprecated");
}

/// The cases cover the three ways in which Talos exposes its saved config: as a file, as a
/// resource, and not at all.
#[test]
fn a_config_in_try_mode_is_noticed_and_left_alone() {
    for (version, has_saved_since_boot) in
        [("v1.9.5", false), ("v1.12.6", true), ("v1.12.6", false)]
    {
        let fixture = ExistingFixture::running_on(version);
        if has_saved_since_boot {
            fixture.add_to_node("cp-1", "labels: {rack: a}");
            fixture.up().succeeds();
            fixture.take_changes();
        }
        let node = &fixture.nodes[0];
        node.try_config("port: 7445", "port: 7446", Duration::from_secs(600));
        let plan = fixture.run("plan --check --json").exits(3).json();
        assert_eq!(columns(plan["steps"].as_array().unwrap(), "action name"), ["wait cp-1"]);
        assert!(fixture.status("detail")[0].contains("on trial"));
        fixture.run("up --yes --timeout 1s").exits(1).says("its trial to end");
        fixture.edit_project("[iscsi-tools]", "[qemu-guest-agent]");
        fixture.run(UPGRADE).exits(2).says("on trial");
        fixture.edit_project("[qemu-guest-agent]", "[iscsi-tools]");
        fixture.assert_no_changes();

        node.machine().boot.try_rollback.as_mut().unwrap().0 = Instant::now();
        wait_until("the trial has ended", || node.machine().boot.try_rollback.is_none());
        fixture.run("plan --check").succeeds();
    }
}

#[test]
fn a_dry_run_does_not_cancel_a_try_mode_that_began_during_the_plan() {
    let fixture = ExistingFixture::running(1, 0);
    fixture.add_to_cluster("patches: [{machine: {udev: {rules: [new-rule]}}}]");
    let node = fixture.nodes[0].clone();
    fixture.lan.before_each_call(move |call| {
        if call.method == "DryRun" {
            node.try_config("port: 7445", "port: 7446", Duration::from_secs(600));
        }
        None
    });
    assert!(fixture.run("plan").succeeds().stdout.starts_with("reboot"));
    assert!(fixture.nodes[0].machine().boot.try_rollback.is_some());
}

#[test]
fn a_reset_that_fails_once_accepted_fails_the_run() {
    let fixture = ExistingFixture::running(1, 1);
    fixture.nodes[1].machine().fails_reset = true;
    fixture.run("down --yes --reset").exits(1).says("web-1").says("came back with its config");
    assert_eq!(fixture.take_changes(), ["Reset 1"]);
    assert!(fixture.path(".talosimg/installed/web-1.json").exists());
    fixture.remove_from_project("web-1", 1);
    fixture.run(PRUNE).exits(1).says("came back with its config");
    assert_eq!(fixture.registered(), ["cp-1", "web-1"]);
}

#[test]
fn a_reset_whose_end_is_not_seen_says_so() {
    let fixture = ExistingFixture::running(1, 0);
    fixture.nodes[0].machine().firmware = Some(Arc::new(|_| false));
    fixture.run("down --yes --reset --timeout 2s").succeeds().says("not seen in maintenance mode");
}

#[test]
fn a_config_that_talosctl_tries_or_stages_is_left_alone() {
    if !installed(&["talosctl"]) {
        return;
    }
    for mode in ["try", "staged"] {
        let fixture = ExistingFixture::running(1, 0);
        let (address, patch) =
            (fixture.nodes[0].lease(), "{machine: {sysctls: {vm.swappiness: \"1\"}}}");
        let talosctl = format!("talosctl --talosconfig .talosimg/talosconfig -n {address}");
        fixture.shell(&format!("{talosctl} patch mc --mode {mode} -p '{patch}'")).succeeds();
        fixture.take_changes();
        fixture.run("up --yes --timeout 1s").exits(1).says("is left alone");
        fixture.assert_no_changes();
    }
}
