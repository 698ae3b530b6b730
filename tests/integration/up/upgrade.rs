//! `upgrade`: its order, its checks, and what stops it.

use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, Instant};

use serde_json::json;

use super::{Site, UP, UPGRADE};
use crate::lab::talos::{Config, Fault};
use crate::sandbox::{columns, text, wait_until};
use crate::strikes::{EachStep, Scene};

impl Site {
    fn due(control_planes: usize, workers: usize) -> Self {
        let site = Self::running(control_planes, workers);
        site.edit_project("v1.12.6", "v1.12.10");
        site
    }

    pub(super) fn running_on(version: &'static str) -> Self {
        let site = Self::booted_with(1, 0, |_, machine| machine.version = version.into());
        site.factory.state().versions.push(version);
        site.edit_project("v1.12.6", version);
        site.up().succeeds();
        site.changes();
        site
    }

    fn versions(&self) -> Vec<String> {
        self.nodes.iter().map(|node| node.machine().version.clone()).collect()
    }

    fn assert_upgraded(&self) {
        assert_eq!(self.versions(), vec!["v1.12.10"; self.nodes.len()]);
        assert!(self.nodes.iter().all(|node| node.machine().is_in_service()));
        assert_eq!(self.lan.cluster().cordoned(), [""; 0]);
        assert!(!self.lan.has_lost_quorum());
    }

    fn upgrades(&self) -> Vec<String> {
        self.changes().into_iter().filter(|call| call.starts_with("Upgrade")).collect()
    }
}

#[test]
fn control_planes_go_one_at_a_time_and_then_the_workers() {
    let site = Site::due(3, 2);
    let plan = site.run("plan --json").succeeds().json();
    assert_eq!(plan["pending"].as_array().unwrap().len(), 5, "{plan}");
    let run = site.run(&format!("{UPGRADE} --json")).succeeds().json();
    assert_eq!(site.upgrades(), [0, 1, 2, 3, 4].map(|at| format!("Upgrade {at}")));
    assert_eq!(site.versions(), ["v1.12.10"; 5]);
    assert!(!site.lan.has_lost_quorum());
    let snapshot = site.path(text(&run["snapshot"])).metadata().unwrap();
    assert_eq!((snapshot.len(), snapshot.permissions().mode() & 0o777), (81_952, 0o600));
    site.run("plan --check").succeeds();
    assert!(site.run(&format!("{UPGRADE} --json")).succeeds().json()["snapshot"].is_null());
    site.assert_untouched();
}

#[test]
fn up_never_upgrades() {
    let site = Site::due(1, 1);
    site.up().succeeds().says("upgrade");
    assert_eq!(site.upgrades(), [""; 0]);
    assert_eq!(site.versions(), ["v1.12.6"; 2]);
}

#[test]
fn a_new_extension_is_an_upgrade_that_a_pool_or_node_narrows() {
    let site = Site::running(1, 2);
    let before = site.nodes[0].machine().schematic.clone();
    site.edit_project("[iscsi-tools]", "[iscsi-tools, qemu-guest-agent]");
    site.run(&format!("{UPGRADE} --pool webb")).exits(2).says("`web`");
    site.run(&format!("{UPGRADE} --node web-2")).succeeds();
    assert_eq!(site.upgrades(), ["Upgrade 2"]);
    site.run(&format!("{UPGRADE} --pool web --parallel 2")).succeeds();
    assert_eq!(site.upgrades(), ["Upgrade 1"]);
    let is_old = site.nodes.iter().map(|node| node.machine().schematic == before);
    assert_eq!(Vec::from_iter(is_old), [true, false, false]);
}

#[test]
fn what_would_go_wrong_is_refused_before_any_change() {
    let site = Site::due(2, 1);
    site.run(UPGRADE).exits(2).says("etcd has two members");
    site.assert_untouched();

    let site = Site::due(1, 1);
    site.edit_project("[iscsi-tools]", "[iscsi-tool]");
    site.run(UPGRADE).exits(2).says("iscsi-tools");
    site.edit_project("[iscsi-tool]", "[iscsi-tools]");
    site.nodes[1].machine().version = "v1.9.5".into();
    site.run(UPGRADE).exits(2).says("one minor at a time").says("talos: v1.10");
    site.nodes[1].power_off();
    site.run(UPGRADE).exits(2).says("is not healthy");
    site.assert_untouched();
}

#[test]
fn a_rollback_or_a_refusal_stops_the_run_and_a_rerun_resumes() {
    let site = Site::due(3, 1);
    site.nodes[1].machine().ignores_installer = true;
    site.run(UPGRADE).exits(1).says("has rolled back");
    assert_eq!(site.upgrades(), ["Upgrade 0", "Upgrade 1"]);
    site.nodes[1].machine().ignores_installer = false;
    site.nodes[2].machine().can_pull = false;
    site.run(UPGRADE).exits(1).says("refuses the upgrade");
    assert_eq!(site.upgrades(), ["Upgrade 1", "Upgrade 2"]);
    assert_eq!(site.lan.cluster().cordoned(), [""; 0]);
    site.nodes[2].machine().can_pull = true;
    site.run(UPGRADE).succeeds();
    assert_eq!(site.versions(), ["v1.12.10"; 4]);
}

#[test]
fn struck_at_each_step_a_rerun_finishes_and_keeps_the_quorum() {
    let methods = &["EtcdSnapshot", "ApplyConfiguration", "Read", "Upgrade"];
    EachStep { command: UPGRADE, methods, threads: 4 }
        .strike(|| Site::due(3, 1), Site::assert_upgraded);
}

#[test]
fn struck_at_each_write_to_kubernetes_a_rerun_leaves_no_cordon() {
    Site::of_kubernetes(UPGRADE).strike(|| Site::due(1, 1), Site::api, Site::assert_upgraded);
}

#[test]
fn our_cordon_is_pending_until_it_is_undone_and_a_users_stays() {
    let site = Site::due(1, 2);
    let cluster = site.lan.cluster();
    cluster.nodes.lock().unwrap().get_mut("web-1").unwrap()["spec"] =
        json!({"unschedulable": true});
    let last = site.nodes[2].lease();
    assert!(site.kill_at(UPGRADE, move |call| call.node == last && call.method == "Upgrade"));
    wait_until("it is back", || {
        site.versions()[2] == "v1.12.10" && site.nodes[2].machine().is_in_service()
    });
    assert_eq!(cluster.cordoned(), ["web-1", "web-2"]);
    let plan = site.run("plan --check --json").exits(3).json();
    assert_eq!(columns(plan["pending"].as_array().unwrap(), "action name"), ["upgrade web-2"]);
    site.changes();
    site.run(UPGRADE).succeeds().says("left it cordoned");
    site.assert_untouched();
    assert_eq!(cluster.cordoned(), ["web-1"]);
    site.run("plan --check").succeeds();
}

#[test]
fn refresh_moves_a_minor_to_its_newest_patch_and_keeps_the_contract() {
    let site = Site::running(1, 0);
    site.edit_project("v1.12.6", "v1.12");
    site.write(
        "talosimg.lock",
        site.text("talosimg.lock").replace("v1.12.6: v1.12.6", "v1.12: v1.12.6"),
    );
    let cluster = || site.text("talosimg.lock").split("cluster:").nth(1).unwrap().to_owned();
    let before = cluster();
    site.run(UPGRADE).succeeds();
    site.assert_untouched();
    site.run(&format!("{UPGRADE} --refresh")).succeeds();
    assert_eq!((site.versions(), cluster()), (vec!["v1.12.10".into()], before));
    site.run("plan --check").succeeds();
}

#[test]
fn a_control_plane_does_not_go_back_to_an_older_etcd() {
    let site = Site::running_on("v1.10.9");
    site.nodes[0].machine().version = "v1.11.5".into();
    site.run(UPGRADE).exits(2).says("talosctl etcd downgrade");
    site.assert_untouched();
}

#[test]
fn a_new_kubernetes_is_accepted_once_the_cluster_runs_it() {
    let site = Site::running(1, 0);
    site.add_to_cluster("kubernetes: v1.35.4");
    site.up().exits(2).says("talosctl upgrade-k8s --to v1.35.4");
    let mut machine = site.nodes[0].machine();
    let text = machine.saved.as_ref().unwrap().text.replace("v1.35.2", "v1.35.4");
    machine.saved = Some(Config::parse(text, 12).unwrap());
    machine.now.active = machine.saved.clone();
    drop(machine);
    site.up().succeeds();
    site.assert_untouched();
    assert!(site.text("talosimg.lock").contains("kubernetes: v1.35.4"));
}

/// The stand-in checks `preserve`.
#[test]
fn the_data_is_kept_on_the_way_from_talos_1_7_and_back() {
    let site = Site::running_on("v1.7.7");
    site.factory.state().versions.push("v1.8.4");
    for (from, to) in [("v1.7.7", "v1.8.4"), ("v1.8.4", "v1.7.7")] {
        site.edit_project(from, to);
        site.run(UPGRADE).succeeds();
        assert_eq!(site.versions(), [to]);
    }
}

#[test]
fn under_an_old_contract_grub_gets_the_images_kernel_arguments() {
    let site = Site::running_on("v1.10.9");
    site.edit_project("[iscsi-tools]", "[iscsi-tools], kernelArgs: [mitigations=off]");
    site.run(UPGRADE).succeeds().never_says("warning");
    assert_eq!(site.nodes[0].machine().grub_args, ["mitigations=off"]);
    site.run("plan --check").succeeds();

    site.changes();
    site.edit_project("mitigations=off", "quiet");
    site.add_to_node("cp-1", "labels: {rack: a}");
    site.run(UPGRADE).exits(2).says("run `talosimg up` first");
    site.assert_untouched();
    site.up().succeeds();
    site.run(UPGRADE).succeeds();
    assert_eq!(site.nodes[0].machine().grub_args, ["quiet"]);

    site.changes();
    let id = site.nodes[0].machine().schematic.clone();
    site.edit_project(
        "extensions: [iscsi-tools], kernelArgs: [quiet]",
        &format!("schematic: {id}"),
    );
    site.run("plan --check --cache-dir cold").succeeds().never_says("warning");
    site.factory.state().schematics.insert(id, "unheardOf: true".into());
    site.run(&format!("{UP} --cache-dir colder")).exits(2).says("kernel arguments would be lost");
    site.assert_untouched();
}

#[test]
fn the_next_control_plane_waits_for_this_ones_own_api_server() {
    let site = Site::due(3, 0);
    let first = site.nodes[0].clone();
    site.lan.before_each_call(move |call| {
        if call.method == "Upgrade" && call.node == first.lease() {
            first.machine().can_start_api = false;
        }
        None
    });
    site.run("upgrade --yes --timeout 6s").exits(1).says("its API server");
    assert_eq!(site.upgrades(), ["Upgrade 0"]);

    site.nodes[0].machine().can_start_api = true;
    wait_until("it has started", || TcpStream::connect((site.nodes[0].lease(), 6443)).is_ok());
    site.run(UPGRADE).succeeds();
    site.assert_upgraded();
}

#[test]
fn nodes_that_have_swapped_addresses_are_not_upgraded() {
    let site = Site::due(1, 2);
    for (from, to) in [("web-1:", "swapped:"), ("web-2:", "web-1:"), ("swapped:", "web-2:")] {
        site.edit_project(from, to);
    }
    site.run(&format!("{UPGRADE} --node web-1")).exits(2).says("answers there is web-2");
    site.assert_untouched();
}

#[test]
fn a_node_with_its_own_installer_only_loses_our_cordon() {
    let site = Site::due(1, 1);
    site.add_to_node(
        "web-1",
        "patches: [{machine: {install: {image: 'registry.example/own:v1'}}}]",
    );
    let cluster = site.lan.cluster();
    let mut nodes = cluster.nodes.lock().unwrap();
    let node = nodes.get_mut("web-1").unwrap();
    node["spec"] = json!({"unschedulable": true});
    node["metadata"]["annotations"] = json!({"talosimg/cordoned": "true"});
    drop(nodes);
    site.run(&format!("{UPGRADE} --node web-1")).succeeds().says("left to talosctl");
    site.assert_untouched();
    assert_eq!(cluster.cordoned(), [""; 0]);
}

#[test]
fn as_many_workers_are_begun_as_parallel_says() {
    let site = Site::due(1, 3);
    site.nodes.iter().for_each(|node| node.machine().can_pull = false);
    site.run(&format!("{UPGRADE} --pool web")).exits(1);
    assert_eq!(site.upgrades(), ["Upgrade 1"]);
    site.run(&format!("{UPGRADE} --pool web --parallel 2")).exits(1);
    let mut begun = site.upgrades();
    begun.sort();
    assert_eq!(begun, ["Upgrade 1", "Upgrade 2"]);
}

#[test]
fn a_talos_that_lacks_the_clusters_kubernetes_is_refused() {
    let site = Site::booted(1, 0);
    site.add_to_cluster("kubernetes: v1.30.5");
    site.up().succeeds();
    site.changes();
    site.factory.state().versions.push("v1.13.9");
    site.edit_project("v1.12.6", "v1.13.9");
    site.run(UPGRADE).exits(2).says("does not run Kubernetes v1.30.5");
    site.edit_project("v1.30.5", "v1.31.4");
    site.run(UPGRADE).exits(2).says("`talosctl upgrade-k8s` first");
    site.assert_untouched();
}

#[test]
fn a_call_that_an_outage_swallowed_is_sent_again() {
    let site = Site::due(1, 1);
    let (worker, mut outage_began) = (site.nodes[1].lease(), None::<Instant>);
    site.lan.before_each_call(move |call| {
        if call.node == worker && call.method == "Upgrade" {
            outage_began.get_or_insert_with(Instant::now);
        }
        let is_out = outage_began.is_some_and(|began| began.elapsed() < Duration::from_secs(1));
        (is_out && call.node == worker).then_some(Fault::Refuse(14, "no route to host"))
    });
    site.run("upgrade --yes --timeout 20s").succeeds();
    site.assert_upgraded();
}

#[test]
fn a_failed_member_list_does_not_let_a_two_member_etcd_be_upgraded() {
    for failures in [1, 2] {
        let (site, mut left) = (Site::due(2, 0), failures);
        site.lan.before_each_call(move |call| {
            let fails = call.method == "EtcdMemberList" && left > 0;
            left -= u32::from(fails);
            fails.then_some(Fault::Refuse(14, "etcd is busy"))
        });
        let run = site.run(UPGRADE);
        match failures {
            1 => run.exits(2).says("etcd has two members"),
            _ => run.exits(1).says("etcd's members are unknown"),
        };
        site.assert_untouched();
    }
}
