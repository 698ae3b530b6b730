//! `up --prune` and `up --replace`.

use std::net::TcpStream;
use std::sync::Arc;

use serde_json::json;

use super::{ExistingFixture, PRUNE, UPGRADE, replace};
use crate::fault_injection::EachStep;
use crate::lab::server::own_loopback_address;
use crate::lab::talos::{Config, Fault, Kubernetes, Node};
use crate::sandbox::{installed, wait_until};

impl ExistingFixture {
    pub(super) fn remove_from_project(&self, name: &str, at: usize) {
        self.edit_project(
            &format!("        {name}: {{address: {}}}\n", self.nodes[at].lease()),
            "",
        );
    }

    /// Boots a new machine, and puts its address into the project in place of that of `nodes[at]`.
    fn replace_hardware(&self, at: usize) -> Arc<Node> {
        let (replacement, address) =
            (self.lan.machine(), |node: &Node| format!("{}}}", node.lease()));
        replacement.power_on();
        self.edit_project(&address(&self.nodes[at]), &address(&replacement));
        replacement
    }

    pub(super) fn registered(&self) -> Vec<String> {
        self.lan.cluster().registered()
    }

    pub(super) fn etcd(&self) -> Vec<String> {
        let mut names =
            Vec::from_iter(self.lan.cluster().members().into_iter().map(|member| member.name));
        names.sort();
        names
    }

    /// A running cluster whose project no longer lists cp-4 and web-2.
    fn with_nodes_to_prune() -> Self {
        let fixture = Self::running(4, 2);
        fixture.remove_from_project("cp-4", 3);
        fixture.remove_from_project("web-2", 5);
        fixture
    }

    fn assert_pruned(&self) {
        assert_eq!(self.registered(), ["cp-1", "cp-2", "cp-3", "web-1"]);
        assert_eq!(self.etcd(), ["cp-1", "cp-2", "cp-3"]);
        assert!([3, 5].iter().all(|at| self.nodes[*at].machine().saved.is_none()));
        assert!(!self.lan.has_lost_quorum());
    }
}

#[test]
fn only_prune_removes_and_only_our_own_nodes() {
    let fixture = ExistingFixture::with_nodes_to_prune();
    fixture.up().succeeds().says("--prune");
    fixture.assert_no_changes();

    let cluster = fixture.lan.cluster();
    let mut copy = cluster.store.nodes.lock().unwrap()["web-1"].clone();
    copy["metadata"]["name"] = "scaled-1".into();
    let by_hand = json!({"metadata": {"name": "by-hand"}, "status": copy["status"]});
    cluster
        .store
        .nodes
        .lock()
        .unwrap()
        .extend([("scaled-1".into(), copy), ("by-hand".into(), by_hand)]);
    fixture.run(PRUNE).succeeds();
    assert_eq!(fixture.take_changes(), ["EtcdLeaveCluster 3", "Reset 3", "Reset 5"]);
    assert!(
        ["scaled-1", "by-hand"].iter().all(|name| cluster
            .store
            .nodes
            .lock()
            .unwrap()
            .remove(*name)
            .is_some())
    );
    fixture.assert_pruned();
    fixture.run("plan --check").succeeds();
}

#[test]
fn prune_converges_after_a_fault_at_each_step() {
    EachStep { command: PRUNE, methods: &["EtcdLeaveCluster", "Reset"], threads: 4 }
        .inject_faults(ExistingFixture::with_nodes_to_prune, ExistingFixture::assert_pruned);
}

#[test]
fn prune_converges_after_a_fault_at_each_write_to_kubernetes() {
    ExistingFixture::kubernetes_faults(PRUNE).inject_faults(
        ExistingFixture::with_nodes_to_prune,
        ExistingFixture::api,
        ExistingFixture::assert_pruned,
    );
}

#[test]
fn a_node_behind_nat_is_reset_where_it_was_dialled_or_not_touched() {
    let fixture = ExistingFixture::running(1, 1);
    let inside = json!([{"type": "InternalIP", "address": own_loopback_address()}]);
    fixture.lan.cluster().store.nodes.lock().unwrap().get_mut("web-1").unwrap()["status"]["addresses"] =
        inside;
    fixture.remove_from_project("web-1", 1);
    fixture.shell("mv .talosimg/reach .").succeeds();
    fixture.run("up --yes --prune --timeout 3s").exits(1).says("list it with its `address`");
    assert_eq!(fixture.lan.cluster().cordoned(), [""; 0]);

    fixture.shell("mv reach/web-1.json .talosimg/reach").succeeds();
    fixture.run(PRUNE).succeeds().never_says("warning");
    assert!(fixture.nodes[1].machine().saved.is_none());
    assert_eq!(fixture.registered(), ["cp-1"]);
    assert!(!fixture.path(".talosimg/reach/web-1.json").exists());
}

#[test]
fn down_also_resets_a_node_that_has_left_the_project() {
    let fixture = ExistingFixture::running(1, 2);
    fixture.remove_from_project("web-2", 2);
    fixture.nodes[0].machine().partitions = vec!["ETCD", "KUBELET"];
    fixture.run("down --yes --reset").succeeds().never_says("warning");
    assert!(fixture.nodes.iter().all(|node| node.machine().saved.is_none()));
    assert_eq!(fixture.nodes[0].machine().wiped, ["STATE", "EPHEMERAL", "ETCD", "KUBELET"]);
    assert_eq!(fixture.nodes[1].machine().wiped, ["STATE", "EPHEMERAL"]);
}

#[test]
fn down_says_which_node_it_could_not_reset() {
    let fixture = ExistingFixture::running(1, 1);
    fixture.nodes[1].power_off();
    fixture.run("down --yes --reset").exits(1).says("is not reset");
    fixture.assert_no_changes();
    fixture.run("down --yes --reset --skip-unreachable").succeeds().says("web-1 was not reached");
    assert_eq!(fixture.take_changes(), ["Reset 0"]);
    fixture.delete_state();
    fixture.run("down --yes --reset").succeeds().says("web-1 was not reached for a reset");
}

#[test]
fn new_hardware_takes_over_only_once_the_old_is_off() {
    for has_state in [true, false] {
        let fixture = ExistingFixture::running(1, 1);
        let replacement = fixture.replace_hardware(1);
        if !has_state {
            fixture.delete_state();
        }
        fixture.run("up --yes --replace web-1 --timeout 2s").exits(1).says("switch it off");
        assert_eq!(fixture.lan.cluster().cordoned(), [""; 0]);
        fixture.assert_no_changes();
        fixture.nodes[1].power_off();
        fixture.run(&replace("web-1")).succeeds().says("may still hold the cluster's keys");
        assert!(replacement.machine().is_in_service());
    }
}

#[test]
fn down_does_not_mistake_new_hardware_for_the_node_to_reset() {
    let fixture = ExistingFixture::running(1, 1);
    fixture.replace_hardware(1);
    fixture.run("down --yes --reset").exits(1).says("web-1").says("is not reset");
}

#[test]
fn a_dead_control_plane_is_removed_and_a_new_one_joins() {
    let fixture = ExistingFixture::running(3, 0);
    fixture.nodes[0].power_off();
    fixture.add_node("cp-4");
    fixture.remove_from_project("cp-1", 0);
    fixture.run(PRUNE).succeeds().says("may still hold the cluster's keys");
    assert_eq!(fixture.etcd(), ["cp-2", "cp-3", "cp-4"]);
    assert_eq!((fixture.registered(), fixture.lan.bootstraps()), (fixture.etcd(), 1));
    assert!(!fixture.lan.has_lost_quorum());
}

#[test]
fn replace_resets_a_node_and_it_joins_again() {
    let fixture = ExistingFixture::running(3, 0);
    fixture.run(&replace("cp-1")).succeeds();
    assert_eq!(fixture.take_changes(), ["EtcdLeaveCluster 0", "Reset 0", "ApplyConfiguration 0"]);
    assert_eq!(
        (fixture.etcd().len(), fixture.registered().len(), fixture.lan.bootstraps()),
        (3, 3, 1)
    );
    assert!(!fixture.lan.has_lost_quorum());
}

#[test]
fn an_interrupted_replace_says_whether_to_pass_the_flag_again() {
    for (method, hint) in [
        ("Reset", "hint: run the command again to finish"),
        ("ApplyConfiguration", "hint: continue with `talosimg up`, without --replace"),
    ] {
        let fixture = ExistingFixture::running(1, 1);
        let (sender, reached) = std::sync::mpsc::channel();
        fixture.lan.before_each_call(move |call| {
            (call.method == method && call.changes_something()).then(|| {
                sender.send(()).ok();
                Fault::Hang
            })
        });
        let running = fixture.start(&replace("web-1"));
        reached.recv_timeout(std::time::Duration::from_secs(60)).unwrap();
        running.signal(rustix::process::Signal::INT);
        running.finish().exits(130).says(hint);
    }
}

#[test]
fn a_removal_that_would_lose_the_quorum_is_refused() {
    let fixture = ExistingFixture::running(3, 0);
    fixture.nodes[2].power_off();
    fixture.run("up --yes --replace cp-1").exits(2).says("no quorum");
    fixture.assert_no_changes();
    let fixture = ExistingFixture::running(1, 0);
    fixture.run("up --yes --replace cp-1").exits(2).says("no quorum");
    fixture.assert_no_changes();
}

#[test]
fn a_disruption_budget_holds_an_upgrade_and_a_prune_on_a_real_api_server() {
    if !installed(&["etcd", "kube-apiserver", "kubectl"]) {
        return;
    }
    let fixture = ExistingFixture::with(Kubernetes::Real, 1, 2);
    fixture.nodes.iter().for_each(|node| node.power_on());
    fixture.run("up --yes --timeout 3m").succeeds();
    let kubectl = |arguments: &str| fixture.kubectl(arguments);
    kubectl("create serviceaccount default");
    kubectl(
        r#"run db --image=db -l app=db --overrides '{"spec": {"nodeName": "web-2", "terminationGracePeriodSeconds": 0}}'"#,
    );
    kubectl(
        r#"patch pod db --subresource status -p '{"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}'"#,
    );
    let owner = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": "1"});
    kubectl(&format!("patch pod db -p '{}'", json!({"metadata": {"ownerReferences": [owner]}})));
    kubectl("create poddisruptionbudget db --selector app=db --min-available 1");

    fixture.edit_project("v1.12.6", "v1.12.10");
    fixture.take_changes();
    let held = fixture.run("upgrade --yes --node web-2 --timeout 5s").exits(1);
    held.says("pod default/db").says("--override-budgets");
    fixture.assert_no_changes();
    let cordon = || kubectl("get node web-2 -o jsonpath={.spec.unschedulable}");
    let draining = fixture.start(&format!("{UPGRADE} --node web-2"));
    wait_until("the node is cordoned", || cordon() == "true");
    draining.signal(rustix::process::Signal::TERM);
    draining.finish().exits(143);
    assert_eq!(cordon(), "");
    fixture.run(&format!("{UPGRADE} --node cp-1 --node web-1")).succeeds();
    fixture.run(&format!("{UPGRADE} --override-budgets")).succeeds();
    assert_eq!(fixture.nodes[2].machine().version, "v1.12.10");
    assert_eq!(kubectl("get nodes -o jsonpath={..unschedulable}{..annotations}"), "");

    fixture.remove_from_project("web-2", 2);
    fixture.take_changes();
    fixture
        .run("up --yes --prune --timeout 5s")
        .exits(1)
        .says("pod default/db")
        .says("disruption budget");
    fixture.assert_no_changes();
    assert_eq!(cordon(), "true");

    kubectl("delete poddisruptionbudget db");
    fixture.run(PRUNE).succeeds();
    assert_eq!(kubectl("get nodes,pods -o name"), "node/cp-1\nnode/web-1\n");
    wait_until("it waits for a config", || fixture.nodes[2].machine().boot.stage == "maintenance");
}

#[test]
fn replace_converges_after_a_fault_at_each_step() {
    let methods = &["EtcdLeaveCluster", "Reset", "ApplyConfiguration"];
    EachStep { command: &replace("cp-1"), methods, threads: 4 }.inject_faults(
        || ExistingFixture::running(3, 0),
        |fixture| {
            assert_eq!(
                (fixture.etcd().len(), fixture.registered().len(), fixture.lan.bootstraps()),
                (3, 3, 1)
            );
            assert!(fixture.nodes[0].machine().is_in_service() && !fixture.lan.has_lost_quorum());
        },
    );
}

#[test]
fn another_node_at_its_address_is_not_reset() {
    let fixture = ExistingFixture::running(1, 2);
    fixture.remove_from_project("web-2", 2);
    let mut other_node = fixture.nodes[2].machine();
    let text = other_node.saved.as_ref().unwrap().text.replace("hostname: web-2", "auto: stable");
    other_node.boot.active = Some(Config::parse(text, 12).unwrap());
    drop(other_node);
    fixture.lan.cluster().mark_not_ready("web-2");
    fixture.run(PRUNE).succeeds();
    fixture.assert_no_changes();
    assert_eq!(fixture.registered(), ["cp-1", "web-1"]);
}

#[test]
fn the_control_plane_that_is_the_endpoint_stays() {
    let fixture = ExistingFixture::booted(3, 0);
    fixture.edit_project(
        &format!("vip: {}", fixture.vip),
        &format!("host: {}", fixture.nodes[0].lease()),
    );
    fixture.up().succeeds();
    fixture.take_changes();
    fixture.remove_from_project("cp-1", 0);
    fixture.run(PRUNE).exits(2).says("cp-1 has the cluster's endpoint");
    fixture.assert_no_changes();
}

#[test]
fn a_node_of_another_cluster_with_our_secrets_is_never_reset_or_upgraded() {
    let fixture = ExistingFixture::running(1, 2);
    fixture.nodes[2].rewrite_config("clusterName: lab", "clusterName: other");
    fixture.run("down --yes --reset").exits(2).says("a node of cluster other");
    fixture.run(&replace("web-2")).exits(2).says("a node of cluster other");
    fixture.edit_project("v1.12.6", "v1.12.10");
    fixture.run(&format!("{UPGRADE} --node web-2")).exits(2).says("a node of cluster other");
    fixture.edit_project("v1.12.10", "v1.12.6");
    fixture.remove_from_project("web-2", 2);
    fixture.run(PRUNE).succeeds().says("nothing to change");
    fixture.run("down --yes --reset").succeeds();
    assert!(fixture.nodes[2].machine().saved.is_some());
}

#[test]
fn nodes_that_share_a_first_label_are_removed_one_by_one() {
    for (gone, at) in [("cp.rack2.example", 1), ("cp.rack3.example", 2)] {
        let fixture = ExistingFixture::booted(1, 2);
        let mut names = vec!["cp.rack1.example", "cp.rack2.example", "cp.rack3.example"];
        for (from, to) in ["cp-1", "web-1", "web-2"].iter().zip(&names) {
            fixture.edit_project(from, to);
        }
        fixture.add_to_cluster("patches: [{machine: {kubelet: {registerWithFQDN: true}}}]");
        fixture.up().succeeds();
        fixture.take_changes();
        fixture.remove_from_project(gone, at);
        fixture.run(PRUNE).succeeds();
        assert_eq!(fixture.take_changes(), [format!("Reset {at}")]);
        names.remove(at);
        assert_eq!(fixture.registered(), names);
        fixture.run("plan --check").succeeds();
    }
}

#[test]
fn a_node_with_a_domain_is_known_by_its_first_label() {
    let fixture = ExistingFixture::booted(3, 0);
    fixture.edit_project("cp-3", "cp-3.lab.example");
    fixture.up().succeeds();
    assert_eq!(fixture.registered(), ["cp-1", "cp-2", "cp-3"]);
    assert_eq!(fixture.status("kubernetes"), ["v1.35.2"; 3]);
    fixture.run("plan --check").succeeds();
    fixture.run(&replace("cp-3.lab.example")).succeeds();
    fixture.remove_from_project("cp-3.lab.example", 2);
    fixture.run(PRUNE).succeeds();
    assert_eq!((fixture.registered(), fixture.etcd().len()), (fixture.etcd(), 2));
}

#[test]
fn a_node_is_not_removed_if_its_replacement_cannot_be_configured() {
    let fixture = ExistingFixture::running(1, 1);
    let project = fixture.text("talosimg.yaml");
    for (keys, refusal) in [
        (
            "interface: eth7, patches: [{machine: {network: {interfaces: [{interface: eth7}]}}}]",
            "no link `eth7`",
        ),
        ("patches: [{machine: {kubelet: {misspelt: true}}}]", "it refuses the config"),
    ] {
        fixture.write("talosimg.yaml", &project);
        fixture.add_to_cluster("allowUnknownKeys: true");
        fixture.add_to_node("web-1", keys);
        fixture.run(&replace("web-1")).exits(2).says(refusal);
    }
    fixture.write("talosimg.yaml", &project);
    fixture.nodes[1].power_off();
    fixture.replace_hardware(1).machine().disks[0].name = "nvme0n1";
    fixture.run(&replace("web-1")).exits(2).says("/dev/nvme0n1");
    fixture.assert_no_changes();
    assert_eq!(fixture.registered(), ["cp-1", "web-1"]);
}

#[test]
fn no_node_is_pruned_while_a_later_one_is_unreachable() {
    let fixture = ExistingFixture::running(1, 3);
    fixture.remove_from_project("web-2", 2);
    fixture.remove_from_project("web-3", 3);
    let third = fixture.nodes[3].lease();
    fixture
        .lan
        .before_each_call(move |call| (call.node == third).then_some(Fault::Refuse(14, "down")));
    fixture.run("up --yes --prune --timeout 2s").exits(1).says("cannot remove web-3");
    fixture.assert_no_changes();
}

#[test]
fn a_failed_list_of_nodes_is_not_an_empty_one() {
    let fixture = ExistingFixture::running(1, 2);
    fixture.remove_from_project("web-2", 2);
    fixture.nodes[0].machine().can_start_api = false;
    wait_until("the API is down", || {
        [fixture.vip, fixture.nodes[0].lease()]
            .iter()
            .all(|ip| TcpStream::connect((*ip, 6443)).is_err())
    });
    assert!(fixture.run("plan").succeeds().stdout.contains("cannot tell which nodes have left"));
    fixture.run("plan --check").exits(1).says("not complete");

    fixture.run("down --yes --reset").succeeds().says("Kubernetes does not list its Nodes");
    assert!(fixture.nodes.iter().all(|node| node.machine().saved.is_none()));
    fixture.run("down --yes --reset").succeeds().never_says("warning");
}

#[test]
fn a_new_cluster_does_not_take_a_worker_of_the_one_whose_secrets_it_has() {
    let fixture = ExistingFixture::running(1, 1);
    fixture.delete_state();
    fixture.replace_hardware(0);
    fixture.edit_project("name: lab", "name: copy");
    fixture.edit_project(&fixture.vip.to_string(), &own_loopback_address().to_string());
    fixture.up().exits(2).says("a node of cluster lab");
    fixture.assert_no_changes();
}

#[test]
fn a_cluster_that_a_patch_renames_is_still_reset() {
    let fixture = ExistingFixture::booted(1, 0);
    fixture.add_to_cluster("patches: [{cluster: {clusterName: Lab.Example}}]");
    fixture.up().succeeds();
    fixture.delete_state();
    fixture.run("down --yes --reset").succeeds();
    assert!(fixture.nodes[0].machine().saved.is_none());
}

#[test]
fn an_orphan_that_down_skipped_is_reset_by_the_next_down() {
    let fixture = ExistingFixture::running(1, 2);
    fixture.remove_from_project("web-2", 2);
    let gone = fixture.nodes[2].lease();
    fixture
        .lan
        .before_each_call(move |call| (call.node == gone).then_some(Fault::Refuse(14, "down")));
    fixture.run("down --yes --reset --skip-unreachable").succeeds().says("web-2 was not reached");
    fixture.lan.before_each_call(|_| None);
    fixture.run("down --yes --reset").succeeds();
    assert!(fixture.nodes[2].machine().saved.is_none());
}
