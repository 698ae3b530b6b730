//! `reboot`, and the drain that comes before every restart.

use serde_json::json;

use super::{ExistingFixture, UP};
use crate::fault_injection::{EachStep, Fixture};
use crate::lab::talos::stand_in_api::BUDGET;
use crate::sandbox::wait_until;

const REBOOT: &str = "reboot --yes --timeout 60s";

impl ExistingFixture {
    /// Puts a pod on the node, and returns its path.
    pub(super) fn add_pod(&self, node: &str, has_budget: bool) -> String {
        let name = format!("app-{node}");
        let path = format!("/api/v1/namespaces/default/pods/{name}");
        let mut metadata = json!({"name": name, "namespace": "default", "ownerReferences": [{"kind": "ReplicaSet"}]});
        metadata["annotations"][BUDGET] = has_budget.then_some("").into();
        self.put_object(
            &path,
            json!({"kind": "Pod", "metadata": metadata, "spec": {"nodeName": node}}),
        );
        path
    }
}

#[test]
fn reboot_drains_each_node_and_takes_control_planes_one_at_a_time() {
    let fixture = ExistingFixture::running(3, 1);
    let pods = ["cp-1", "cp-3", "web-1"].map(|node| fixture.add_pod(node, false));
    fixture.run("reboot web-1").exits(2).says("--yes");
    fixture.run(&format!("{REBOOT} web1")).exits(2).says("`web-1`");
    fixture.assert_no_changes();
    fixture.run(&format!("{REBOOT} web-1 cp-2 cp-1")).succeeds();
    assert_eq!(fixture.take_changes(), ["Reboot 0", "Reboot 1", "Reboot 3"]);
    assert_eq!(pods.map(|pod| fixture.object(&pod).is_null()), [true, false, true]);
    assert!(fixture.nodes.iter().all(|node| node.machine().is_in_service()));
    assert!(fixture.lan.cluster().cordoned().is_empty() && !fixture.lan.has_lost_quorum());
}

#[test]
fn reboot_refuses_to_cost_the_quorum() {
    let fixture = ExistingFixture::running(3, 1);
    fixture.nodes[2].power_off();
    fixture.run(&format!("{REBOOT} web-1 cp-1")).exits(2).says("1 healthy of 3 members");
    fixture.run(&format!("{REBOOT} cp-3")).exits(2).says("it is not running");
    fixture.assert_no_changes();
    fixture.run(&format!("{REBOOT} web-1")).succeeds();
}

#[test]
fn a_disruption_budget_holds_a_reboot_back_unless_the_drain_is_skipped() {
    let fixture = ExistingFixture::running(1, 1);
    let pod = fixture.add_pod("web-1", true);
    fixture.run("reboot web-1 --yes --timeout 3s").exits(1).says("app-web-1");
    fixture.assert_no_changes();
    assert_eq!(fixture.lan.cluster().cordoned(), [""; 0]);
    fixture.run(&format!("{REBOOT} web-1 --skip-drain")).succeeds();
    assert_eq!(fixture.take_changes(), ["Reboot 1"]);
    assert!(fixture.object(&pod).is_object());
}

#[test]
fn reboot_leaves_no_cordon_after_a_fault() {
    let command = &format!("{REBOOT} web-1");
    EachStep { command, methods: &["Reboot"], threads: 3 }.inject_faults(
        || ExistingFixture::running(1, 1),
        |fixture| assert_eq!(fixture.lan.cluster().cordoned(), [""; 0]),
    );
}

#[test]
fn a_config_that_needs_a_reboot_drains_first_and_up_removes_a_cordon_that_was_left() {
    let fixture = ExistingFixture::running(1, 1);
    let pod = fixture.add_pod("web-1", false);
    fixture.add_to_node("web-1", "patches: [{machine: {udev: {rules: [new-rule]}}}]");
    assert!(fixture.kill_at(UP, |call| call.method == "ApplyConfiguration"));
    assert!(fixture.object(&pod).is_null());
    wait_until("it is back", || fixture.nodes[1].machine().is_in_service());
    assert_eq!(fixture.planned("steps"), ["uncordon web-1"]);
    fixture.up().succeeds();
    assert_eq!(fixture.lan.cluster().cordoned(), [""; 0]);
}
