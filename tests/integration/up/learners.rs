//! A new member of etcd is a learner until it has caught up. A learner has no vote, and etcd takes
//! only one at a time.

use super::{ExistingFixture, PRUNE, UP, replace};
use crate::sandbox::wait_until;

#[test]
fn a_control_plane_is_not_healthy_until_its_learner_is_promoted() {
    let fixture = ExistingFixture::running(3, 0);
    let id = fixture.lan.cluster().set_learner("cp-3", true).unwrap();
    fixture.up_with_short_timeout().exits(1).says(&format!("member {id:x} is still catching up"));

    fixture.lan.take_calls();
    let up = fixture.start(UP);
    let mut listings = 0;
    wait_until("the run has listed the members several times", || {
        listings +=
            fixture.lan.take_calls().iter().filter(|it| it.method == "EtcdMemberList").count();
        listings > 12
    });
    fixture.lan.cluster().set_learner("cp-3", false);
    up.finish().succeeds();
}

#[test]
fn no_control_plane_is_upgraded_while_etcd_has_a_learner() {
    let fixture = ExistingFixture::running(3, 0);
    let id = fixture.lan.cluster().add_unstarted_learner();
    fixture.edit_project("v1.12.6", "v1.12.10");
    let run = fixture.run("upgrade --yes --timeout 4s");
    assert_ne!(run.code, 0);
    run.says(&format!("member {id:x} is still catching up"));
    fixture.assert_no_changes();
}

#[test]
fn a_learner_does_not_count_towards_the_quorum() {
    let fixture = ExistingFixture::running(2, 0);
    fixture.lan.cluster().set_learner("cp-2", true);
    fixture.run(&replace("cp-1")).exits(2).says("etcd would have 0 healthy of 0 members");
    fixture.assert_no_changes();
}

#[test]
fn a_named_learner_is_removed_with_its_dead_node() {
    let fixture = ExistingFixture::running(3, 0);
    fixture.lan.cluster().set_learner("cp-3", true);
    fixture.nodes[2].power_off();
    fixture.remove_from_project("cp-3", 2);
    fixture.run(PRUNE).succeeds();
    assert_eq!(fixture.take_changes(), ["EtcdRemoveMemberByID 0"]);
    assert_eq!(fixture.etcd(), ["cp-1", "cp-2"]);
    assert!(!fixture.lan.has_lost_quorum());
}

#[test]
fn replacing_a_control_plane_that_never_joined_removes_its_unnamed_learner() {
    let fixture = ExistingFixture::running(1, 0);
    fixture.lan.cluster().add_unstarted_learner();
    let newcomer = fixture.add_node("cp-2");
    fixture.run("up --yes --timeout 8s").exits(1).says("etcd");
    assert_eq!(fixture.etcd(), ["", "cp-1"]);
    fixture.take_changes();

    fixture.run(&replace("cp-2")).succeeds();
    let mut changes = fixture.take_changes();
    // The old node may join as soon as the learner is gone, and then has to leave again.
    changes.retain(|change| change != "EtcdLeaveCluster new");
    assert_eq!(changes, ["EtcdRemoveMemberByID 0", "Reset new", "ApplyConfiguration new"]);
    assert_eq!(fixture.etcd(), ["cp-1", "cp-2"]);
    assert!(newcomer.machine().is_in_service() && !fixture.lan.has_lost_quorum());
}

#[test]
fn an_unnamed_learner_is_not_removed_with_a_worker() {
    let fixture = ExistingFixture::running(1, 1);
    fixture.lan.cluster().add_unstarted_learner();
    // The run first removes the worker and configures it again. Only then does it wait for the
    // learner, and time out.
    fixture.run("up --yes --replace web-1 --timeout 8s").exits(1).says("is still catching up");
    assert_eq!(fixture.take_changes()[0], "Reset 1");
    assert_eq!(fixture.etcd(), ["", "cp-1"]);
}
