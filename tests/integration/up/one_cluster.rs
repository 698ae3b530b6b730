//! Never two clusters.

use std::collections::HashSet;

use super::{Site, UP};
use crate::lab::talos::{Call, Fault};
use crate::sandbox::Sandbox;
use crate::strikes::{Scene, for_each_case};

fn new_secrets() -> String {
    let sandbox = Sandbox::new();
    sandbox.shell("$0 init --for existing && $0 render --offline").succeeds();
    sandbox.text("secrets.yaml")
}

impl Site {
    /// Moves `cp-1` to the end of its pool, and that pool behind a new one with `cp-3`.
    fn reorder(&self) {
        let line =
            |at: usize| format!("        cp-{}: {{address: {}}}\n", at + 1, self.nodes[at].lease());
        self.edit_project(&(line(0) + &line(1) + &line(2)), &(line(1) + &line(0)));
        let pool = format!(
            "    a:\n      role: controlplane\n      installDisk: /dev/sda\n      nodes:\n{}",
            line(2)
        );
        self.edit_project("  pools:\n", &format!("  pools:\n{pool}"));
    }
}

#[test]
fn killed_after_any_step_a_rerun_converges_with_one_bootstrap() {
    let methods = ["DryRun", "ApplyConfiguration", "List", "EtcdMemberList", "Bootstrap"];
    let new_steps = || {
        let (mut seen, mut is_bootstrapped) = (HashSet::new(), false);
        move |call: &Call| {
            let is_new = methods.contains(&&*call.method)
                && seen.insert((call.node, call.method.clone(), is_bootstrapped));
            is_bootstrapped |= call.method == "Bootstrap";
            is_new
        }
    };
    let site = Site::booted(3, 1);
    site.up().succeeds();
    let (calls, mut is_new) = (site.lan.take_calls(), new_steps());
    let steps = calls.iter().filter(|call| is_new(call)).count();
    assert!(steps > 15, "there are only {steps} steps");
    for_each_case(&Vec::from_iter(0..steps), 4, |&step| {
        let (site, mut is_new, mut count) = (Site::booted(3, 1), new_steps(), 0);
        let was_killed = site.kill_at(UP, move |call| {
            count += usize::from(is_new(call));
            count > step
        });
        // Which looks a run takes after the bootstrap is a race.
        assert!(was_killed || step > 15);
        site.reorder();
        if step % 2 == 0 {
            site.lose_state();
        }
        site.up().succeeds();
        assert_eq!(site.lan.bootstraps(), 1);
        site.changes();
        site.up().succeeds();
        site.assert_untouched();
    });
}

#[test]
fn a_pending_bootstrap_is_retried_only_on_its_node() {
    let site = Site::booted(3, 0);
    site.lan.before_each_call(|call| {
        (call.method == "Bootstrap").then_some(Fault::Refuse(14, "closed"))
    });
    site.up_briefly().exits(1).says("waiting for the bootstrap");
    site.lan.before_each_call(|_| None);
    let record: serde_json::Value =
        serde_json::from_str(&site.text(".talosimg/bootstrap.json")).unwrap();
    assert_eq!([&record["state"], &record["node"]], ["pending", "cp-1"]);

    site.changes();
    site.add_node("cp-0");
    site.up().succeeds();
    assert_eq!(site.changes(), ["ApplyConfiguration new", "Bootstrap 0"]);
}

#[test]
fn a_replaced_first_control_plane_joins_even_with_the_state_lost() {
    let site = Site::running(3, 0);
    site.nodes[0].wipe();
    site.lose_state();
    site.up().succeeds();
    assert_eq!(site.changes(), ["ApplyConfiguration 0"]);
    assert_eq!(site.status("etcd"), ["healthy"; 3]);
}

#[test]
fn a_cluster_whose_control_planes_left_the_project_is_still_found() {
    let site = Site::running(1, 0);
    let new = site.add_node("cp-0");
    site.edit_project(&format!("        cp-1: {{address: {}}}\n", site.nodes[0].lease()), "");
    site.lose_state();
    site.up().succeeds().says("etcd member \"cp-1\" is not in the project");
    assert_eq!((site.lan.bootstraps(), new.machine().etcd), (1, Some(0)));
}

#[test]
fn an_unreachable_control_plane_blocks_the_bootstrap() {
    let site = Site::running(3, 0);
    site.nodes[0].power_off();
    site.nodes[1..].iter().for_each(|node| node.wipe());
    site.lose_state();
    site.run("up --yes --recreate --timeout 1s")
        .exits(1)
        .says("cp-1 (")
        .says("waiting for its Talos API");
    site.assert_untouched();

    // Its folder looks empty until its storage is mounted.
    site.nodes[0].machine().has_time = false;
    site.nodes[0].power_on();
    site.up_briefly().exits(1).says("Waiting for time sync");
    site.nodes[0].machine().has_time = true;
    site.up().succeeds();
    assert_eq!(site.lan.bootstraps(), 1);
}

#[test]
fn a_cluster_that_lost_its_data_needs_recreate() {
    let site = Site::running(1, 0);
    site.run("up --yes --recreate").succeeds();
    site.nodes[0].wipe();
    site.up().exits(2).says("no control plane has its etcd data").says("up --recreate");
    site.assert_untouched();
    site.run("up --yes --recreate").succeeds();
    assert_eq!(site.lan.bootstraps(), 2);
}

#[test]
fn a_node_with_other_secrets_is_reported_and_left_alone() {
    let (theirs, ours) = (Site::running(1, 1), Site::booted(1, 1));
    ours.write("secrets.yaml", new_secrets());
    let swap = |at: usize| {
        ours.edit_project(
            &ours.nodes[at].lease().to_string(),
            &theirs.nodes[at].lease().to_string(),
        )
    };
    swap(1);
    ours.up()
        .exits(1)
        .says("cp-1: ready")
        .says("is configured with other secrets, and is left alone");
    assert_eq!(ours.status("state"), ["running", "foreign"]);

    ours.nodes[0].power_off();
    swap(0);
    ours.up().exits(2).says("cp-1 (").says("other secrets");
    for name in ["secrets.yaml", "talosimg.lock"] {
        std::fs::remove_file(ours.path(name)).unwrap();
    }
    ours.up().exits(2).says("new secrets were not made");
    assert!(!ours.path("secrets.yaml").exists());
    assert!(theirs.lan.take_calls().is_empty());
}

#[test]
fn two_etcd_clusters_are_noticed() {
    let site = Site::running(3, 0);
    let mut machine = site.nodes[2].machine();
    machine.etcd = Some(site.lan.found_by_hand(machine.saved.as_ref().unwrap()));
    drop(machine);
    site.up().exits(1).says("cp-3 (").says("is in another etcd cluster");
}

#[test]
fn control_planes_whose_etcd_gave_up_waiting_are_still_brought_up() {
    let site = Site::booted(2, 0);
    site.lan.before_each_call(|call| {
        (call.method == "Bootstrap").then_some(Fault::Refuse(7, "not now"))
    });
    site.up().exits(1).says("cannot bootstrap");
    site.lan.before_each_call(|_| None);
    site.nodes.iter().for_each(|node| node.machine().now.etcd_state = "Failed");
    site.changes();
    site.up().succeeds().says("its etcd has given up waiting");
    assert_eq!(site.changes(), ["Bootstrap 0", "Reboot 1"]);
}
