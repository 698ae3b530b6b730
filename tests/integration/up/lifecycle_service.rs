//! From Talos 1.13, `upgrade` pulls and runs the installer while the node is in service.

use super::{ExistingFixture, UPGRADE};
use crate::fault_injection::EachStep;
use crate::lab::talos::Fault;
use crate::lab::talos::day_two::{PULL, RUN_INSTALLER};

fn with_pending_upgrade(control_planes: usize, workers: usize) -> ExistingFixture {
    let fixture =
        ExistingFixture::running_with("v1.13.9", "kubernetes: v1.35.2", control_planes, workers);
    fixture.edit_project("v1.13.9", "v1.14.7");
    fixture
}

fn assert_upgraded(fixture: &ExistingFixture) {
    assert_eq!(fixture.versions(), vec!["v1.14.7"; fixture.nodes.len()]);
    assert_eq!(fixture.lan.cluster().cordoned(), [""; 0]);
    assert!(!fixture.lan.has_lost_quorum());
    let dns = fixture.object("/apis/apps/v1/namespaces/kube-system/deployments/coredns");
    assert_eq!(dns["spec"]["template"]["spec"]["containers"][0]["image"], "coredns:talos-1.14");
}

#[test]
fn the_installer_runs_before_the_drain_and_the_reboot_after_it() {
    let fixture = with_pending_upgrade(1, 1);
    let cluster = fixture.lan.cluster();
    fixture.lan.before_each_call(move |call| {
        let is_drained = !cluster.cordoned().is_empty();
        let is_early = [PULL, RUN_INSTALLER].contains(&&*call.method);
        let is_misplaced = is_early && is_drained || call.method == "Reboot" && !is_drained;
        is_misplaced.then_some(Fault::Refuse(3, "at the wrong time"))
    });
    fixture.run(UPGRADE).succeeds();
    let mut changes = fixture.take_changes();
    changes.retain(|change| !change.starts_with("ApplyConfiguration"));
    assert_eq!(
        changes,
        [0, 1].map(|at| [format!("{RUN_INSTALLER} {at}"), format!("Reboot {at}")]).concat()
    );
    assert_upgraded(&fixture);
    fixture.run("plan --check").succeeds();
}

#[test]
fn a_failed_pull_or_installer_is_reported_and_nothing_is_drained() {
    let fixture = with_pending_upgrade(1, 1);
    let boots = fixture.nodes[0].machine().boots;
    fixture.nodes[0].machine().can_pull = false;
    fixture.run(UPGRADE).exits(1).says("error pulling image").says("was not drained");
    fixture.nodes[0].machine().can_pull = true;
    fixture.nodes[0].machine().installer_failure = Some("no space left on device");
    fixture
        .run(UPGRADE)
        .exits(1)
        .says("the installer exited with 1")
        .says("no space left on device");
    assert_eq!(
        (fixture.api().count("PATCH /api/v1/nodes"), fixture.nodes[0].machine().boots),
        (0, boots)
    );
}

#[test]
fn a_rerun_does_not_run_the_installer_again_before_the_reboot() {
    let fixture = with_pending_upgrade(1, 1);
    fixture.add_pod("web-1", true);
    fixture.run("upgrade --yes --node web-1 --timeout 4s").exits(1).says("--override-budgets");
    fixture.take_changes();
    fixture
        .run("upgrade --yes --node web-1 --override-budgets --timeout 8s")
        .succeeds()
        .says("without a full drain");
    assert_eq!(fixture.take_changes(), ["Reboot 1"]);
    assert_eq!(fixture.versions(), ["v1.13.9", "v1.14.7"]);
}

#[test]
fn it_converges_and_keeps_the_quorum_after_a_fault_at_each_step() {
    EachStep { command: UPGRADE, methods: &["Reboot"], threads: 6 }
        .inject_faults(|| with_pending_upgrade(3, 0), assert_upgraded);
    EachStep { command: UPGRADE, methods: &[PULL, RUN_INSTALLER], threads: 6 }
        .inject_faults(|| with_pending_upgrade(1, 0), assert_upgraded);
}

#[test]
fn a_network_plug_in_from_a_url_is_found_under_the_id_of_either_talos() {
    let cni = "patches: [{cluster: {network: {cni: {name: custom, urls: ['https://cni.invalid/a-b.yaml']}}}}]";
    let fixture =
        ExistingFixture::running_with("v1.13.9", &format!("kubernetes: v1.35.2\n{cni}"), 1, 0);
    fixture.edit_project("v1.13.9", "v1.14.7");
    fixture.run("upgrade --yes --timeout 20s").succeeds().never_says("cannot compare");
    assert_upgraded(&fixture);
}
