//! `etcd snapshot` and `etcd status`.

use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::Ordering;

use super::ExistingFixture;
use crate::lab::talos::Fault;
use crate::sandbox::{columns, names_in};

#[test]
fn a_snapshot_is_private_and_named_with_the_cluster_and_its_versions() {
    let fixture = ExistingFixture::running(1, 0);
    // A job for cron must not depend on the Factory, or on the patches.
    fixture.factory.stop();
    fixture.add_to_cluster("patches: [missing.yaml]");
    let run = fixture.run("etcd snapshot --quiet").succeeds();
    let (path, start) =
        (run.stdout.trim(), format!(".talosimg/snapshots/etcd-{}-", fixture.cluster_id()));
    assert!(
        path.contains(&start) && path.ends_with("Z-talos-v1.12.6-k8s-v1.35.2.snapshot"),
        "{path}"
    );
    assert_eq!((run.stderr, fixture.read(path)), (String::new(), fixture.lan.cluster().snapshot()));
    assert_eq!(fixture.path(path).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    fixture.assert_no_changes();
}

#[test]
fn keep_deletes_only_older_snapshots_of_this_cluster_and_only_after_a_good_one() {
    let fixture = ExistingFixture::running(1, 0);
    let name = |id: &str, day: u32| {
        format!("etcd-{id}-2020010{day}T000000Z-talos-v1.12.6-k8s-v1.35.2.snapshot")
    };
    let id = &fixture.cluster_id();
    let old =
        [name(id, 1), name(id, 2), name(id, 1) + ".age", name("other", 1), "notes.txt".into()];
    old.iter().for_each(|name| fixture.write(&format!("backups/{name}"), "old"));
    let before = fixture.files();
    fixture
        .lan
        .before_each_call(|call| (call.method == "EtcdSnapshot").then_some(Fault::LoseReply));
    fixture.run("etcd snapshot --out backups --keep 1").exits(1).says("cannot save a snapshot");
    std::os::unix::fs::symlink("backups/notes.txt", fixture.path("link")).unwrap();
    for other in ["secrets.yaml", "link"] {
        fixture.run(&format!("etcd snapshot --out {other}")).exits(2).says("is not a snapshot");
    }
    fixture.run("etcd snapshot --out new.snapshot --keep 1").exits(2).says("new.snapshot/");
    fixture.run("etcd snapshot --keep 0").exits(2);
    std::fs::remove_file(fixture.path("link")).unwrap();
    assert!(fixture.changed_files(&before).is_empty());

    fixture.lan.before_each_call(|_| None);
    let report = fixture.run("etcd snapshot --out backups --keep 2 --json").succeeds().json();
    assert_eq!(report["deleted"], serde_json::json!([format!("backups/{}", old[0])]));
    assert_eq!(names_in(&fixture.path("backups")).len(), 5);
}

#[test]
fn a_snapshot_comes_from_any_healthy_member_and_never_from_a_minority() {
    let fixture = ExistingFixture::running(3, 0);
    fixture.run("etcd snapshot --out a/b.snapshot").succeeds();
    fixture.nodes[0].power_off();
    assert_eq!(
        fixture.run("etcd snapshot --out a/b.snapshot --json").succeeds().json()["node"],
        "cp-2"
    );
    fixture.nodes[1].power_off();
    fixture.run("etcd snapshot --out a/").exits(1).says("has no healthy etcd");
    assert_eq!(names_in(&fixture.path("a")), ["b.snapshot"]);
}

#[test]
fn status_shows_members_sizes_and_alarms_and_fails_without_a_quorum() {
    let fixture = ExistingFixture::running(3, 0);
    let (cluster, status) =
        (fixture.lan.cluster(), |code| fixture.run("etcd status --json").exits(code).json());
    let report = status(0);
    let mut roles = columns(report["members"].as_array().unwrap(), "role version");
    roles.sort();
    assert_eq!(roles, ["follower 3.6.8", "follower 3.6.8", "leader 3.6.8"]);
    assert_eq!(report["members"][0]["size"], cluster.database().len());

    fixture.lan.before_each_call(|call| {
        ["EtcdStatus", "EtcdAlarmList"]
            .contains(&&*call.method)
            .then_some(Fault::Refuse(4, "too slow"))
    });
    assert!(fixture.run("etcd status").exits(1).says("alarms").stdout.contains("too slow"));
    fixture.lan.before_each_call(|_| None);

    let learner = cluster.add_unstarted_learner();
    cluster.is_full.store(true, Ordering::SeqCst);
    let table = fixture.run("etcd status").exits(1).says("takes no writes").stdout;
    assert!(
        [&format!("{learner:x}"), "learner", "NOSPACE"].iter().all(|word| table.contains(word)),
        "{table}"
    );

    fixture.nodes[..2].iter().for_each(|node| node.power_off());
    let report = status(1);
    assert_eq!([&report["quorum"], &report["members"][2]["healthy"]], [false, false]);
    assert!(report["members"][2]["alarms"].is_null(), "unknown is not none");
}
