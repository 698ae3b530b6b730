//! `upgrade`: its order, its checks, and what stops it.

use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, Instant};

use serde_json::json;

use super::{ExistingFixture, UP, UPGRADE};
use crate::fault_injection::{EachStep, Fixture};
use crate::lab::talos::Fault;
use crate::sandbox::{columns, text, wait_until};

impl ExistingFixture {
    fn with_pending_upgrade(control_planes: usize, workers: usize) -> Self {
        let fixture = Self::running(control_planes, workers);
        fixture.edit_project("v1.12.6", "v1.12.10");
        fixture
    }

    pub(super) fn running_on(version: &'static str) -> Self {
        let fixture = Self::booted_with(1, 0, |_, machine| machine.version = version.into());
        fixture.factory.state().versions.push(version);
        fixture.edit_project("v1.12.6", version);
        fixture.up().succeeds();
        fixture.take_changes();
        fixture
    }

    pub(super) fn versions(&self) -> Vec<String> {
        self.nodes.iter().map(|node| node.machine().version.clone()).collect()
    }

    fn assert_upgraded(&self) {
        assert_eq!(self.versions(), vec!["v1.12.10"; self.nodes.len()]);
        assert!(self.nodes.iter().all(|node| node.machine().is_in_service()));
        assert_eq!(self.lan.cluster().cordoned(), [""; 0]);
        assert!(!self.lan.has_lost_quorum());
    }

    fn upgrades(&self) -> Vec<String> {
        self.take_changes().into_iter().filter(|call| call.starts_with("Upgrade")).collect()
    }
}

#[test]
fn control_planes_go_one_at_a_time_and_then_the_workers() {
    let fixture = ExistingFixture::with_pending_upgrade(3, 2);
    let plan = fixture.run("plan --json").succeeds().json();
    assert_eq!(plan["pending"].as_array().unwrap().len(), 5, "{plan}");
    let run = fixture.run(&format!("{UPGRADE} --json")).succeeds().json();
    assert_eq!(fixture.upgrades(), [0, 1, 2, 3, 4].map(|at| format!("Upgrade {at}")));
    assert_eq!(fixture.versions(), ["v1.12.10"; 5]);
    assert!(!fixture.lan.has_lost_quorum());
    let snapshot = fixture.path(text(&run["snapshot"])).metadata().unwrap();
    assert_eq!((snapshot.len() % 4096, snapshot.permissions().mode() & 0o777), (32, 0o600));
    fixture.run("plan --check").succeeds();
    assert!(fixture.run(&format!("{UPGRADE} --json")).succeeds().json()["snapshot"].is_null());
    fixture.assert_no_changes();
}

#[test]
fn up_never_upgrades() {
    let fixture = ExistingFixture::with_pending_upgrade(1, 1);
    fixture.up().succeeds().says("upgrade");
    assert_eq!(fixture.upgrades(), [""; 0]);
    assert_eq!(fixture.versions(), ["v1.12.6"; 2]);
}

#[test]
fn a_new_extension_is_an_upgrade_that_a_pool_or_node_narrows() {
    let fixture = ExistingFixture::running(1, 2);
    let before = fixture.nodes[0].machine().schematic.clone();
    fixture.edit_project("[iscsi-tools]", "[iscsi-tools, qemu-guest-agent]");
    fixture.run(&format!("{UPGRADE} --pool webb")).exits(2).says("`web`");
    fixture.run(&format!("{UPGRADE} --node web-2")).succeeds();
    assert_eq!(fixture.upgrades(), ["Upgrade 2"]);
    fixture.run(&format!("{UPGRADE} --pool web --parallel 2")).succeeds();
    assert_eq!(fixture.upgrades(), ["Upgrade 1"]);
    let is_old = fixture.nodes.iter().map(|node| node.machine().schematic == before);
    assert_eq!(Vec::from_iter(is_old), [true, false, false]);
}

#[test]
fn what_would_go_wrong_is_refused_before_any_change() {
    let fixture = ExistingFixture::with_pending_upgrade(2, 1);
    fixture.run(UPGRADE).exits(2).says("etcd has two members");
    fixture.assert_no_changes();

    let fixture = ExistingFixture::with_pending_upgrade(1, 1);
    fixture.edit_project("[iscsi-tools]", "[iscsi-tool]");
    fixture.run(UPGRADE).exits(2).says("iscsi-tools");
    fixture.edit_project("[iscsi-tool]", "[iscsi-tools]");
    fixture.nodes[1].machine().version = "v1.9.5".into();
    fixture.run(UPGRADE).exits(2).says("one minor at a time").says("talos: v1.10");
    fixture.nodes[1].power_off();
    fixture.run(UPGRADE).exits(2).says("is not healthy");
    fixture.assert_no_changes();
}

#[test]
fn a_rollback_or_a_refusal_stops_the_run_and_a_rerun_resumes() {
    let fixture = ExistingFixture::with_pending_upgrade(3, 1);
    fixture.nodes[1].machine().ignores_installer = true;
    fixture.run(UPGRADE).exits(1).says("has rolled back");
    assert_eq!(fixture.upgrades(), ["Upgrade 0", "Upgrade 1"]);
    fixture.nodes[1].machine().ignores_installer = false;
    fixture.nodes[2].machine().can_pull = false;
    fixture.run(UPGRADE).exits(1).says("refuses the upgrade");
    assert_eq!(fixture.upgrades(), ["Upgrade 1", "Upgrade 2"]);
    assert_eq!(fixture.lan.cluster().cordoned(), [""; 0]);
    fixture.nodes[2].machine().can_pull = true;
    fixture.run(UPGRADE).succeeds();
    assert_eq!(fixture.versions(), ["v1.12.10"; 4]);
}

#[test]
fn upgrade_converges_and_keeps_the_quorum_after_a_fault_at_each_step() {
    let methods = &["EtcdSnapshot", "ApplyConfiguration", "Read", "Upgrade"];
    EachStep { command: UPGRADE, methods, threads: 4 }.inject_faults(
        || ExistingFixture::with_pending_upgrade(3, 1),
        ExistingFixture::assert_upgraded,
    );
}

#[test]
fn upgrade_leaves_no_cordon_after_a_fault_at_each_write_to_kubernetes() {
    ExistingFixture::kubernetes_faults(UPGRADE).inject_faults(
        || ExistingFixture::with_pending_upgrade(1, 1),
        ExistingFixture::api,
        ExistingFixture::assert_upgraded,
    );
}

#[test]
fn our_cordon_is_pending_until_it_is_undone_and_a_users_stays() {
    let fixture = ExistingFixture::with_pending_upgrade(1, 2);
    let cluster = fixture.lan.cluster();
    cluster.store.nodes.lock().unwrap().get_mut("web-1").unwrap()["spec"] =
        json!({"unschedulable": true});
    let last = fixture.nodes[2].lease();
    assert!(fixture.kill_at(UPGRADE, move |call| call.node == last && call.method == "Upgrade"));
    wait_until("it is back", || {
        fixture.versions()[2] == "v1.12.10" && fixture.nodes[2].machine().is_in_service()
    });
    assert_eq!(cluster.cordoned(), ["web-1", "web-2"]);
    let plan = fixture.run("plan --check --json").exits(3).json();
    assert_eq!(columns(plan["pending"].as_array().unwrap(), "action name"), ["upgrade web-2"]);
    fixture.take_changes();
    fixture.run(UPGRADE).succeeds().says("left it cordoned");
    fixture.assert_no_changes();
    assert_eq!(cluster.cordoned(), ["web-1"]);
    fixture.run("plan --check").succeeds();
}

#[test]
fn refresh_moves_a_minor_to_its_newest_patch_and_keeps_the_contract() {
    let fixture = ExistingFixture::running(1, 0);
    fixture.edit_project("v1.12.6", "v1.12");
    fixture.write(
        "talosimg.lock",
        fixture.text("talosimg.lock").replace("v1.12.6: v1.12.6", "v1.12: v1.12.6"),
    );
    let cluster = || fixture.text("talosimg.lock").split("cluster:").nth(1).unwrap().to_owned();
    let before = cluster();
    fixture.run(UPGRADE).succeeds();
    fixture.assert_no_changes();
    fixture.run(&format!("{UPGRADE} --refresh")).succeeds();
    assert_eq!((fixture.versions(), cluster()), (vec!["v1.12.10".into()], before));
    fixture.run("plan --check").succeeds();
}

#[test]
fn a_control_plane_does_not_go_back_to_an_older_etcd() {
    let fixture = ExistingFixture::running_on("v1.10.9");
    fixture.nodes[0].machine().version = "v1.11.5".into();
    fixture.run(UPGRADE).exits(2).says("talosctl etcd downgrade");
    fixture.assert_no_changes();
}

#[test]
fn a_kubernetes_that_talosctl_has_moved_to_is_accepted() {
    let fixture = ExistingFixture::running(1, 0);
    fixture.add_to_cluster("kubernetes: v1.35.4");
    fixture.nodes[0].rewrite_config("v1.35.2", "v1.35.4");
    wait_until("the kubelet has followed", || {
        fixture.lan.cluster().starts.lock().unwrap().contains(&"cp-1 kubelet v1.35.4".into())
    });
    assert_eq!(fixture.planned("steps"), ["sync DaemonSet/kube-system/kube-proxy"]);
    fixture.up().succeeds();
    fixture.assert_no_changes();
    assert!(fixture.text("talosimg.lock").contains("kubernetes: v1.35.4"));
    fixture.run("plan --check").succeeds();
}

/// The stand-in asserts that `preserve` is set exactly for an upgrade from or to Talos 1.7.
#[test]
fn the_data_is_kept_on_the_way_from_talos_1_7_and_back() {
    let fixture = ExistingFixture::running_on("v1.7.7");
    fixture.factory.state().versions.push("v1.8.4");
    for (from, to) in [("v1.7.7", "v1.8.4"), ("v1.8.4", "v1.7.7")] {
        fixture.edit_project(from, to);
        fixture.run(UPGRADE).succeeds();
        assert_eq!(fixture.versions(), [to]);
    }
}

#[test]
fn under_an_old_contract_grub_gets_the_images_kernel_arguments() {
    let fixture = ExistingFixture::running_on("v1.10.9");
    fixture.edit_project("[iscsi-tools]", "[iscsi-tools], kernelArgs: [mitigations=off]");
    fixture.run(UPGRADE).succeeds().never_says("warning");
    assert_eq!(fixture.nodes[0].machine().grub_args, ["mitigations=off"]);
    fixture.run("plan --check").succeeds();

    fixture.take_changes();
    fixture.edit_project("mitigations=off", "quiet");
    fixture.add_to_node("cp-1", "labels: {rack: a}");
    fixture.run(UPGRADE).exits(2).says("run `talosimg up` first");
    fixture.assert_no_changes();
    fixture.up().succeeds();
    fixture.run(UPGRADE).succeeds();
    assert_eq!(fixture.nodes[0].machine().grub_args, ["quiet"]);

    fixture.take_changes();
    let id = fixture.nodes[0].machine().schematic.clone();
    fixture.edit_project(
        "extensions: [iscsi-tools], kernelArgs: [quiet]",
        &format!("schematic: {id}"),
    );
    fixture.run("plan --check --cache-dir cold").succeeds().never_says("warning");
    fixture.factory.state().schematics.insert(id, "unheardOf: true".into());
    fixture
        .run(&format!("{UP} --cache-dir colder"))
        .exits(2)
        .says("kernel arguments would be lost");
    fixture.assert_no_changes();
}

#[test]
fn the_next_control_plane_waits_for_this_ones_own_api_server() {
    let fixture = ExistingFixture::with_pending_upgrade(3, 0);
    let first = fixture.nodes[0].clone();
    fixture.lan.before_each_call(move |call| {
        if call.method == "Upgrade" && call.node == first.lease() {
            first.machine().can_start_api = false;
        }
        None
    });
    fixture.run("upgrade --yes --timeout 6s").exits(1).says("its API server");
    assert_eq!(fixture.upgrades(), ["Upgrade 0"]);

    fixture.nodes[0].machine().can_start_api = true;
    wait_until("it has started", || TcpStream::connect((fixture.nodes[0].lease(), 6443)).is_ok());
    fixture.run(UPGRADE).succeeds();
    fixture.assert_upgraded();
}

#[test]
fn nodes_that_have_swapped_addresses_are_not_upgraded() {
    let fixture = ExistingFixture::with_pending_upgrade(1, 2);
    for (from, to) in [("web-1:", "swapped:"), ("web-2:", "web-1:"), ("swapped:", "web-2:")] {
        fixture.edit_project(from, to);
    }
    fixture.run(&format!("{UPGRADE} --node web-1")).exits(2).says("answers there is web-2");
    fixture.assert_no_changes();
}

#[test]
fn a_node_with_its_own_installer_only_loses_our_cordon() {
    let fixture = ExistingFixture::with_pending_upgrade(1, 1);
    fixture.add_to_node(
        "web-1",
        "patches: [{machine: {install: {image: 'registry.example/own:v1'}}}]",
    );
    let cluster = fixture.lan.cluster();
    let mut nodes = cluster.store.nodes.lock().unwrap();
    let node = nodes.get_mut("web-1").unwrap();
    node["spec"] = json!({"unschedulable": true});
    node["metadata"]["annotations"] = json!({"talosimg/cordoned": "true"});
    drop(nodes);
    fixture.run(&format!("{UPGRADE} --node web-1")).succeeds().says("left to talosctl");
    fixture.assert_no_changes();
    assert_eq!(cluster.cordoned(), [""; 0]);
}

#[test]
fn parallel_sets_how_many_workers_upgrade_at_once() {
    let fixture = ExistingFixture::with_pending_upgrade(1, 3);
    fixture.nodes.iter().for_each(|node| node.machine().can_pull = false);
    fixture.run(&format!("{UPGRADE} --pool web")).exits(1);
    assert_eq!(fixture.upgrades(), ["Upgrade 1"]);
    fixture.run(&format!("{UPGRADE} --pool web --parallel 2")).exits(1);
    let mut begun = fixture.upgrades();
    begun.sort();
    assert_eq!(begun, ["Upgrade 1", "Upgrade 2"]);
}

#[test]
fn a_talos_that_lacks_the_clusters_kubernetes_is_refused() {
    let fixture = ExistingFixture::booted(1, 0);
    fixture.add_to_cluster("kubernetes: v1.30.5");
    fixture.up().succeeds();
    fixture.take_changes();
    fixture.factory.state().versions.push("v1.13.9");
    fixture.edit_project("v1.12.6", "v1.13.9");
    fixture.run(UPGRADE).exits(2).says("does not run Kubernetes v1.30.5");
    fixture.assert_no_changes();
}

#[test]
fn a_call_that_was_lost_in_an_outage_is_sent_again() {
    let fixture = ExistingFixture::with_pending_upgrade(1, 1);
    let (worker, mut outage_began) = (fixture.nodes[1].lease(), None::<Instant>);
    fixture.lan.before_each_call(move |call| {
        if call.node == worker && call.method == "Upgrade" {
            outage_began.get_or_insert_with(Instant::now);
        }
        let is_unreachable =
            outage_began.is_some_and(|began| began.elapsed() < Duration::from_secs(1));
        (is_unreachable && call.node == worker).then_some(Fault::Refuse(14, "no route to host"))
    });
    fixture.run("upgrade --yes --timeout 20s").succeeds();
    fixture.assert_upgraded();
}

#[test]
fn a_failed_member_list_does_not_let_a_two_member_etcd_be_upgraded() {
    for failures in [1, 2] {
        let (fixture, mut left) = (ExistingFixture::with_pending_upgrade(2, 0), failures);
        fixture.lan.before_each_call(move |call| {
            let fails = call.method == "EtcdMemberList" && left > 0;
            left -= u32::from(fails);
            fails.then_some(Fault::Refuse(14, "etcd is busy"))
        });
        let run = fixture.run(UPGRADE);
        match failures {
            1 => run.exits(2).says("etcd has two members"),
            _ => run.exits(1).says("etcd's members are unknown"),
        };
        fixture.assert_no_changes();
    }
}
