//! `etcd restore`: what it refuses, what it keeps, and how it resumes.

use std::sync::atomic::Ordering;

use serde_json::json;

use super::{ExistingFixture, UP};
use crate::fault_injection::{EachStep, Fixture};
use crate::lab::talos::{Call, Fault};
use crate::sandbox::{names_in, text, wait_until};

const RESTORE: &str = "etcd restore backup.snapshot --yes --timeout 60s";
const EARLIER: &str = "/api/v1/namespaces/default/configmaps/earlier";
const LATER: &str = "/api/v1/namespaces/default/configmaps/later";

impl ExistingFixture {
    /// Its snapshot has `EARLIER`, and lacks `LATER`.
    fn with_snapshot(control_planes: usize, workers: usize) -> Self {
        let fixture = Self::running(control_planes, workers);
        fixture.take_snapshot();
        fixture
    }

    fn take_snapshot(&self) {
        self.put_object(EARLIER, json!({"data": {"a": "1"}}));
        self.run("etcd snapshot --out backup.snapshot").succeeds();
        self.put_object(LATER, json!({}));
    }

    /// Of its three control planes, only cp-2 still has a disk with data.
    fn without_quorum(workers: usize) -> Self {
        let fixture = Self::with_snapshot(3, workers);
        fixture.lose_quorum();
        fixture
    }

    fn lose_quorum(&self) {
        [0, 2].iter().for_each(|at| self.nodes[*at].power_off());
        [0, 2].iter().for_each(|at| self.nodes[*at].wipe());
        self.lan.take_calls();
    }

    fn assert_restored(&self) {
        assert_eq!(
            [self.object(EARLIER)["data"]["a"].clone(), self.object(LATER)],
            [json!("1"), json!(null)]
        );
        assert_eq!(self.lan.bootstraps(), 1, "an empty cluster was founded");
        assert_eq!(
            (self.lan.stale_kubelets(), self.lan.cluster().cordoned()),
            (Vec::new(), Vec::new())
        );
        assert!(!self.lan.cluster().has_lost_quorum.load(Ordering::SeqCst));
        assert!(self.nodes.iter().all(|node| node.machine().is_in_service()));
        let plan = self.run("plan --check --json").succeeds().json();
        assert_eq!(plan["notes"], json!([]));
    }
}

#[test]
fn it_saves_and_wipes_the_survivor_and_leaves_no_kubelet_on_a_stale_watch() {
    let fixture = ExistingFixture::running(3, 1);
    fixture.add_unlisted_worker("scaled-1");
    fixture.take_snapshot();
    fixture.lose_quorum();
    let (pod, boots) = (fixture.add_pod("web-1", false), fixture.nodes[3].machine().boots);
    insta::assert_snapshot!(fixture.masked_transcript("etcd restore backup.snapshot -q"));
    fixture.assert_no_changes();

    let report = fixture
        .run(&format!("{RESTORE} --json"))
        .succeeds()
        .says("scaled-1 is not in the project")
        .json();
    fixture.assert_restored();
    assert_eq!(fixture.etcd(), ["cp-1", "cp-2", "cp-3"]);
    assert_eq!(fixture.nodes[1].machine().wiped, ["EPHEMERAL"]);
    assert_eq!(fixture.nodes[3].machine().boots, boots + 1);
    assert!(String::from_utf8_lossy(&fixture.read(text(&report["saved"][0]))).contains(&pod));
    fixture.run(RESTORE).exits(2).says("etcd has a quorum");
}

#[test]
fn a_quorum_or_a_bad_snapshot_is_refused_before_any_change() {
    let fixture = ExistingFixture::with_snapshot(3, 0);
    let named = fixture.run("etcd snapshot --out backups/").succeeds().stdout;
    let (named, good) = (named.trim(), fixture.read("backup.snapshot"));
    fixture.nodes[0].power_off();
    fixture.run(RESTORE).exits(2).says("etcd has a quorum").says("--replace");
    fixture.lose_quorum();

    let mut flipped = good.clone();
    flipped[5000] ^= 1;
    let other = ExistingFixture::booted(1, 0);
    std::fs::remove_file(other.path("secrets.yaml")).unwrap();
    other.up().succeeds();
    for (name, contents, why) in [
        ("flipped", &flipped[..], "does not match its checksum"),
        ("cut", &good[..4096], "does not match its checksum"),
        ("raw", &good[..good.len() - 32], "--skip-hash-check"),
        ("empty", &[], "is not a snapshot of etcd"),
        ("theirs", &other.lan.cluster().snapshot(), "is of another cluster"),
        (
            &named.replace(&fixture.cluster_id(), &other.cluster_id()),
            &good,
            "is of the cluster with the id",
        ),
        (&named.replace("k8s-v1.35.2", "k8s-v1.34.2"), &good, "set `kubernetes: v1.34.2`"),
        (
            &named.replace("talos-v1.12.6", "talos-v1.14.7"),
            &good,
            "cannot read a snapshot from Talos v1.14.7",
        ),
    ] {
        fixture.write(name, contents);
        fixture.run(&format!("etcd restore {name} --yes")).exits(2).says(why);
    }
    fixture.run("etcd restore missing --yes").exits(2).says("is not a file");
    fixture.nodes[1].power_off();
    fixture.run(RESTORE).exits(2).says("could come back with the old data").says("--replace cp-2");
    fixture.assert_no_changes();
    assert!(!fixture.path(".talosimg/restore.json").exists());
}

#[test]
fn a_copy_of_the_database_restores_with_the_flag_and_a_bad_one_is_reported() {
    let fixture = ExistingFixture::with_snapshot(1, 0);
    let mut database = fixture.read("backup.snapshot");
    database.truncate(database.len() - 32);
    fixture.write("good.db", &database);
    database[4096] ^= 1;
    fixture.write("bad.db", &database);
    fixture.nodes[0].wipe();
    fixture
        .run("etcd restore bad.db --skip-hash-check --yes --timeout 20s")
        .exits(1)
        .says("error recovering from the snapshot");
    fixture.run(UP).exits(2).says("a restore of etcd has begun");
    fixture.run("etcd restore good.db --skip-hash-check --yes --timeout 20s").succeeds();
    fixture.assert_restored();
}

#[test]
fn nothing_is_wiped_if_its_data_cannot_be_saved() {
    let fixture = ExistingFixture::without_quorum(0);
    let survivor = fixture.nodes[1].clone();
    let (mut has_failed, lease) = (false, survivor.lease());
    fixture.lan.before_each_call(move |call| {
        let fails = call.node == lease
            && (call.method == "EtcdSnapshot" || call.method == "Read" && has_failed);
        has_failed = call.node == lease && call.method == "EtcdSnapshot";
        fails.then_some(Fault::Refuse(2, "input/output error"))
    });
    fixture.run(RESTORE).exits(1).says("nothing was wiped");
    fixture.assert_no_changes();
    fixture.run(&format!("{RESTORE} --skip-save")).succeeds();
    assert_eq!(names_in(&fixture.path(".talosimg/snapshots")), [""; 0]);
    fixture.assert_restored();
}

#[test]
fn an_etcd_that_sends_no_snapshot_has_its_database_file_saved() {
    let fixture = ExistingFixture::without_quorum(0);
    fixture.lan.before_each_call(|call| (call.method == "EtcdSnapshot").then_some(Fault::Hang));
    let report = fixture.run(&format!("{RESTORE} --json")).succeeds().json();
    assert!(text(&report["saved"][0]).ends_with("-cp-2.db"));
    fixture.assert_restored();
}

#[test]
fn up_founds_no_empty_cluster_in_between_even_from_another_computer() {
    let fixture = ExistingFixture::without_quorum(0);
    assert!(fixture.kill_at(RESTORE, |call: &Call| call.method == "EtcdRecover"));
    fixture.take_changes();
    for command in [UP, "up --yes --recreate"] {
        fixture.run(command).exits(2).says("etcd restore backup.snapshot");
    }
    fixture.nodes[1].power_off();
    fixture.run("etcd restore backup.snapshot").exits(2).says("wipes /var").says("--yes");
    fixture.nodes[1].switch_on();
    wait_until("it is back", || fixture.nodes[1].machine().boot.etcd_state == "Preparing");
    fixture.delete_state();
    fixture.up().exits(2).says("a restore of etcd has begun");
    fixture.assert_no_changes();
    fixture.run(RESTORE).succeeds();
    fixture.assert_restored();
}

#[test]
fn a_worker_that_is_down_is_named_and_a_rerun_finishes_without_a_second_restore() {
    let fixture = ExistingFixture::with_snapshot(1, 1);
    fixture.nodes[1].power_off();
    fixture.nodes[0].wipe();
    fixture
        .run("etcd restore backup.snapshot --yes --timeout 8s")
        .exits(1)
        .says("etcd is restored")
        .says("web-1");
    fixture.nodes[1].switch_on();
    wait_until("it is back", || fixture.nodes[1].machine().is_in_service());
    fixture.up().succeeds().says("some kubelets may not know yet");
    drop((fixture.take_changes(), fixture.api().take_log()));
    fixture.run(&format!("{RESTORE} --skip-reboots")).succeeds();
    assert_eq!(fixture.api().count("DELETE"), 0, "the Node of the new cp-1 stays");
    assert_eq!(
        Vec::from_iter(
            fixture.take_changes().iter().filter(|own| !own.starts_with("ServiceRestart"))
        ),
        [""; 0]
    );
    fixture.assert_restored();
}

#[test]
fn data_on_a_node_that_has_lost_only_its_config_is_saved_too() {
    let fixture = ExistingFixture::without_quorum(0);
    fixture.nodes[1].power_off();
    fixture.nodes[1].machine().saved = None;
    fixture.nodes[1].power_on();
    let report = fixture.run(&format!("{RESTORE} --json")).succeeds().json();
    assert!(String::from_utf8_lossy(&fixture.read(text(&report["saved"][0]))).contains(LATER));
    fixture.assert_restored();
}

#[test]
fn another_computer_finishes_a_restore_that_has_brought_etcd_back() {
    let fixture = ExistingFixture::without_quorum(1);
    assert!(fixture.kill_at(RESTORE, |call: &Call| call.method == "Bootstrap"));
    wait_until("all have joined", || {
        fixture.nodes.iter().all(|node| node.machine().is_in_service())
            && fixture.lan.cluster().is_restored
            && fixture.etcd().len() == 3
    });
    fixture.delete_state();
    assert!(fixture.run("plan").stdout.contains("some kubelets may not know yet"));
    fixture.run(RESTORE).succeeds().says("only finishes the earlier restore");
    fixture.assert_restored();
}

#[test]
fn it_converges_after_a_fault_at_each_step() {
    let methods = &[
        "EtcdSnapshot",
        "Reset",
        "EtcdRecover",
        "Bootstrap",
        "ApplyConfiguration",
        "ServiceRestart",
        "Reboot",
    ];
    EachStep { command: RESTORE, methods, threads: 6 }.inject_faults_at_every_call(
        || ExistingFixture::without_quorum(1),
        ExistingFixture::assert_restored,
    );
}
