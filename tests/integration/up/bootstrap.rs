//! `up` bootstraps etcd at most once, whatever fails. A second bootstrap would split the cluster in
//! two.

use std::collections::HashSet;

use super::{ExistingFixture, UP};
use crate::fault_injection::{Fixture, for_each_case};
use crate::lab::talos::{Call, Fault};
use crate::sandbox::Sandbox;

fn new_secrets() -> String {
    let sandbox = Sandbox::new();
    sandbox.shell("$0 init --for existing && $0 render --offline").succeeds();
    sandbox.text("secrets.yaml")
}

impl ExistingFixture {
    /// Changes which control plane is listed first. `cp-3` moves to a new first pool, and `cp-1`
    /// and `cp-2` swap places.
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
    let fixture = ExistingFixture::booted(3, 1);
    fixture.up().succeeds();
    let (calls, mut is_new) = (fixture.lan.take_calls(), new_steps());
    let steps = calls.iter().filter(|call| is_new(call)).count();
    assert!(steps > 15, "there are only {steps} steps");
    for_each_case(&Vec::from_iter(0..steps), 4, |&step| {
        let (fixture, mut is_new, mut count) = (ExistingFixture::booted(3, 1), new_steps(), 0);
        let was_killed = fixture.kill_at(UP, move |call| {
            count += usize::from(is_new(call));
            count > step
        });
        // The number of reads after the bootstrap varies, so a run may end before a late step.
        assert!(was_killed || step > 15);
        fixture.reorder();
        if step % 2 == 0 {
            fixture.delete_state();
        }
        fixture.up().succeeds();
        assert_eq!(fixture.lan.bootstraps(), 1);
        fixture.take_changes();
        fixture.up().succeeds();
        fixture.assert_no_changes();
    });
}

#[test]
fn a_pending_bootstrap_is_retried_only_on_its_node() {
    let fixture = ExistingFixture::booted(3, 0);
    fixture.lan.before_each_call(|call| {
        (call.method == "Bootstrap").then_some(Fault::Refuse(14, "closed"))
    });
    fixture.up_with_short_timeout().exits(1).says("waiting for the bootstrap");
    fixture.lan.before_each_call(|_| None);
    let record: serde_json::Value =
        serde_json::from_str(&fixture.text(".talosimg/bootstrap.json")).unwrap();
    assert_eq!([&record["state"], &record["node"]], ["pending", "cp-1"]);

    fixture.take_changes();
    fixture.add_node("cp-0");
    fixture.up().succeeds();
    assert_eq!(fixture.take_changes(), ["ApplyConfiguration new", "Bootstrap 0"]);
}

#[test]
fn a_replaced_first_control_plane_joins_even_with_the_state_lost() {
    let fixture = ExistingFixture::running(3, 0);
    fixture.nodes[0].wipe();
    fixture.delete_state();
    fixture.up().succeeds();
    assert_eq!(fixture.take_changes(), ["ApplyConfiguration 0"]);
    assert_eq!(fixture.status("etcd"), ["healthy"; 3]);
}

#[test]
fn a_cluster_whose_control_planes_left_the_project_is_still_found() {
    let fixture = ExistingFixture::running(1, 0);
    let new = fixture.add_node("cp-0");
    fixture.edit_project(&format!("        cp-1: {{address: {}}}\n", fixture.nodes[0].lease()), "");
    fixture.delete_state();
    fixture.up().succeeds().says("etcd member \"cp-1\" is not in the project");
    assert_eq!((fixture.lan.bootstraps(), new.machine().etcd), (1, Some(0)));
}

#[test]
fn an_unreachable_control_plane_blocks_the_bootstrap() {
    let fixture = ExistingFixture::running(3, 0);
    fixture.nodes[0].power_off();
    fixture.nodes[1..].iter().for_each(|node| node.wipe());
    fixture.delete_state();
    fixture
        .run("up --yes --recreate --timeout 1s")
        .exits(1)
        .says("cp-1 (")
        .says("waiting for its Talos API");
    fixture.assert_no_changes();

    // The node's etcd folder looks empty until its storage is mounted. That must not lead to a
    // bootstrap.
    fixture.nodes[0].machine().is_time_synced = false;
    fixture.nodes[0].power_on();
    fixture.up_with_short_timeout().exits(1).says("Waiting for time sync");
    // One member of three has no quorum, so the others cannot join it.
    fixture.nodes[0].machine().is_time_synced = true;
    fixture.up_with_short_timeout().exits(1).says("talosimg etcd status");
    assert_eq!(fixture.lan.bootstraps(), 1);
}

#[test]
fn a_cluster_that_lost_its_data_needs_recreate() {
    let fixture = ExistingFixture::running(1, 0);
    fixture.run("up --yes --recreate").succeeds();
    fixture.nodes[0].wipe();
    fixture.up().exits(2).says("no control plane has its etcd data").says("up --recreate");
    fixture.assert_no_changes();
    fixture.run("up --yes --recreate").succeeds();
    assert_eq!(fixture.lan.bootstraps(), 2);
}

#[test]
fn a_node_with_other_secrets_is_reported_and_left_alone() {
    let (theirs, ours) = (ExistingFixture::running(1, 1), ExistingFixture::booted(1, 1));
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
    let fixture = ExistingFixture::running(3, 0);
    let mut machine = fixture.nodes[2].machine();
    machine.etcd = Some(fixture.lan.bootstrap_by_hand(machine.saved.as_ref().unwrap()));
    drop(machine);
    fixture.up().exits(1).says("cp-3 (").says("is in another etcd cluster");
}

#[test]
fn control_planes_whose_etcd_gave_up_waiting_are_still_brought_up() {
    let fixture = ExistingFixture::booted(2, 0);
    fixture.lan.before_each_call(|call| {
        (call.method == "Bootstrap").then_some(Fault::Refuse(7, "not now"))
    });
    fixture.up().exits(1).says("cannot bootstrap");
    fixture.lan.before_each_call(|_| None);
    fixture.nodes.iter().for_each(|node| node.machine().boot.etcd_state = "Failed");
    fixture.take_changes();
    fixture.up().succeeds().says("its etcd has given up waiting");
    assert_eq!(fixture.take_changes(), ["Bootstrap 0", "Reboot 1"]);
}
