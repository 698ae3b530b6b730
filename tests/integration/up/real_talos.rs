//! What a real Talos node was seen to do.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{PRUNE, Site, UPGRADE};
use crate::lab::talos::Disk;
use crate::sandbox::{columns, installed, wait_until};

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

/// Talos shows the saved config in three ways: as a file, as a resource, and not at all.
#[test]
fn a_config_on_trial_is_noticed_and_left_alone() {
    for (version, has_saved_since_boot) in
        [("v1.9.5", false), ("v1.12.6", true), ("v1.12.6", false)]
    {
        let site = Site::running_on(version);
        if has_saved_since_boot {
            site.add_to_node("cp-1", "labels: {rack: a}");
            site.up().succeeds();
            site.changes();
        }
        let node = &site.nodes[0];
        node.try_config("port: 7445", "port: 7446", Duration::from_secs(600));
        let plan = site.run("plan --check --json").exits(3).json();
        assert_eq!(columns(plan["steps"].as_array().unwrap(), "action name"), ["wait cp-1"]);
        assert!(site.status("detail")[0].contains("on trial"));
        site.run("up --yes --timeout 1s").exits(1).says("its trial to end");
        site.edit_project("[iscsi-tools]", "[qemu-guest-agent]");
        site.run(UPGRADE).exits(2).says("on trial");
        site.edit_project("[qemu-guest-agent]", "[iscsi-tools]");
        site.assert_untouched();

        node.machine().now.trial.as_mut().unwrap().0 = Instant::now();
        wait_until("the trial has ended", || node.machine().now.trial.is_none());
        site.run("plan --check").succeeds();
    }
}

#[test]
fn a_dry_run_does_not_cancel_a_trial_that_began_after_the_look() {
    let site = Site::running(1, 0);
    site.add_to_cluster("patches: [{machine: {udev: {rules: [new-rule]}}}]");
    let node = site.nodes[0].clone();
    site.lan.before_each_call(move |call| {
        if call.method == "DryRun" {
            node.try_config("port: 7445", "port: 7446", Duration::from_secs(600));
        }
        None
    });
    assert!(site.run("plan").succeeds().stdout.starts_with("reboot"));
    assert!(site.nodes[0].machine().now.trial.is_some());
}

#[test]
fn a_reset_that_fails_once_accepted_fails_the_run() {
    let site = Site::running(1, 1);
    site.nodes[1].machine().fails_reset = true;
    site.run("down --yes --reset").exits(1).says("web-1").says("came back with its config");
    assert_eq!(site.changes(), ["Reset 1"]);
    assert!(site.path(".talosimg/installed/web-1.json").exists());
    site.unlist("web-1", 1);
    site.run(PRUNE).exits(1).says("came back with its config");
    assert_eq!(site.registered(), ["cp-1", "web-1"]);
}

#[test]
fn a_reset_whose_end_is_not_seen_says_so() {
    let site = Site::running(1, 0);
    site.nodes[0].machine().firmware = Some(Arc::new(|_| false));
    site.run("down --yes --reset --timeout 2s").succeeds().says("not seen in maintenance mode");
}

#[test]
fn a_config_that_talosctl_tries_or_stages_is_left_alone() {
    if !installed(&["talosctl"]) {
        return;
    }
    for mode in ["try", "staged"] {
        let site = Site::running(1, 0);
        let (address, patch) =
            (site.nodes[0].lease(), "{machine: {sysctls: {vm.swappiness: \"1\"}}}");
        let talosctl = format!("talosctl --talosconfig .talosimg/talosconfig -n {address}");
        site.shell(&format!("{talosctl} patch mc --mode {mode} -p '{patch}'")).succeeds();
        site.changes();
        site.run("up --yes --timeout 1s").exits(1).says("is left alone");
        site.assert_untouched();
    }
}
