//! `up --prune` and `up --replace`.

use std::net::TcpStream;
use std::sync::Arc;

use serde_json::json;

use super::{PRUNE, Site, UPGRADE, replace};
use crate::lab::server::own_loopback_address;
use crate::lab::talos::{Config, Fault, Kubernetes, Node};
use crate::sandbox::{installed, wait_until};
use crate::strikes::EachStep;

impl Site {
    pub(super) fn unlist(&self, name: &str, at: usize) {
        self.edit_project(
            &format!("        {name}: {{address: {}}}\n", self.nodes[at].lease()),
            "",
        );
    }

    /// A new machine, whose address the project now has in place of that node's.
    fn successor_of(&self, at: usize) -> Arc<Node> {
        let (successor, address) =
            (self.lan.machine(), |node: &Node| format!("{}}}", node.lease()));
        successor.power_on();
        self.edit_project(&address(&self.nodes[at]), &address(&successor));
        successor
    }

    pub(super) fn registered(&self) -> Vec<String> {
        self.lan.cluster().registered()
    }

    fn etcd(&self) -> Vec<String> {
        let mut names =
            Vec::from_iter(self.lan.cluster().members().into_iter().map(|(_, name)| name));
        names.sort();
        names
    }

    /// cp-4 and web-2 have left the project.
    fn shrunk() -> Self {
        let site = Self::running(4, 2);
        site.unlist("cp-4", 3);
        site.unlist("web-2", 5);
        site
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
    let site = Site::shrunk();
    site.up().succeeds().says("--prune");
    site.assert_untouched();

    let cluster = site.lan.cluster();
    let mut copy = cluster.nodes.lock().unwrap()["web-1"].clone();
    copy["metadata"]["name"] = "scaled-1".into();
    let by_hand = json!({"metadata": {"name": "by-hand"}, "status": copy["status"]});
    cluster.nodes.lock().unwrap().extend([("scaled-1".into(), copy), ("by-hand".into(), by_hand)]);
    site.run(PRUNE).succeeds();
    assert_eq!(site.changes(), ["EtcdLeaveCluster 3", "Reset 3", "Reset 5"]);
    assert!(
        ["scaled-1", "by-hand"].iter().all(|name| cluster
            .nodes
            .lock()
            .unwrap()
            .remove(*name)
            .is_some())
    );
    site.assert_pruned();
    site.run("plan --check").succeeds();
}

#[test]
fn struck_at_each_step_a_rerun_finishes_the_prune() {
    EachStep { command: PRUNE, methods: &["EtcdLeaveCluster", "Reset"], threads: 4 }
        .strike(Site::shrunk, Site::assert_pruned);
}

#[test]
fn struck_at_each_write_to_kubernetes_a_rerun_finishes_the_prune() {
    Site::of_kubernetes(PRUNE).strike(Site::shrunk, Site::api, Site::assert_pruned);
}

#[test]
fn a_node_behind_nat_is_reset_where_it_was_dialled_or_not_touched() {
    let site = Site::running(1, 1);
    let inside = json!([{"type": "InternalIP", "address": own_loopback_address()}]);
    site.lan.cluster().nodes.lock().unwrap().get_mut("web-1").unwrap()["status"]["addresses"] =
        inside;
    site.unlist("web-1", 1);
    site.shell("mv .talosimg/reach .").succeeds();
    site.run("up --yes --prune --timeout 3s").exits(1).says("list it with its `address`");
    assert_eq!(site.lan.cluster().cordoned(), [""; 0]);

    site.shell("mv reach/web-1.json .talosimg/reach").succeeds();
    site.run(PRUNE).succeeds().never_says("warning");
    assert!(site.nodes[1].machine().saved.is_none());
    assert_eq!(site.registered(), ["cp-1"]);
    assert!(!site.path(".talosimg/reach/web-1.json").exists());
}

#[test]
fn down_also_resets_a_node_that_has_left_the_project() {
    let site = Site::running(1, 2);
    site.unlist("web-2", 2);
    site.nodes[0].machine().partitions = vec!["ETCD", "KUBELET"];
    site.run("down --yes --reset").succeeds().never_says("warning");
    assert!(site.nodes.iter().all(|node| node.machine().saved.is_none()));
    assert_eq!(site.nodes[0].machine().wiped, ["STATE", "EPHEMERAL", "ETCD", "KUBELET"]);
    assert_eq!(site.nodes[1].machine().wiped, ["STATE", "EPHEMERAL"]);
}

#[test]
fn down_says_which_node_it_could_not_reset() {
    let site = Site::running(1, 1);
    site.nodes[1].power_off();
    site.run("down --yes --reset").exits(1).says("is not reset");
    site.assert_untouched();
    site.run("down --yes --reset --skip-unreachable").succeeds().says("web-1 was not reached");
    assert_eq!(site.changes(), ["Reset 0"]);
    site.lose_state();
    site.run("down --yes --reset").succeeds().says("web-1 was not reached for a reset");
}

#[test]
fn new_hardware_takes_over_only_once_the_old_is_off() {
    for has_state in [true, false] {
        let site = Site::running(1, 1);
        let successor = site.successor_of(1);
        if !has_state {
            site.lose_state();
        }
        site.run("up --yes --replace web-1 --timeout 2s").exits(1).says("switch it off");
        assert_eq!(site.lan.cluster().cordoned(), [""; 0]);
        site.assert_untouched();
        site.nodes[1].power_off();
        site.run(&replace("web-1")).succeeds().says("may still hold the cluster's keys");
        assert!(successor.machine().is_in_service());
    }
}

#[test]
fn down_does_not_take_a_successor_for_the_node_that_it_has_to_reset() {
    let site = Site::running(1, 1);
    site.successor_of(1);
    site.run("down --yes --reset").exits(1).says("web-1").says("is not reset");
}

#[test]
fn a_dead_control_plane_makes_way_for_its_successor() {
    let site = Site::running(3, 0);
    site.nodes[0].power_off();
    site.add_node("cp-4");
    site.unlist("cp-1", 0);
    site.run(PRUNE).succeeds().says("may still hold the cluster's keys");
    assert_eq!(site.etcd(), ["cp-2", "cp-3", "cp-4"]);
    assert_eq!((site.registered(), site.lan.bootstraps()), (site.etcd(), 1));
    assert!(!site.lan.has_lost_quorum());
}

#[test]
fn replace_resets_a_node_and_it_joins_again() {
    let site = Site::running(3, 0);
    site.run(&replace("cp-1")).succeeds();
    assert_eq!(site.changes(), ["EtcdLeaveCluster 0", "Reset 0", "ApplyConfiguration 0"]);
    assert_eq!((site.etcd().len(), site.registered().len(), site.lan.bootstraps()), (3, 3, 1));
    assert!(!site.lan.has_lost_quorum());
}

#[test]
fn no_removal_costs_the_quorum() {
    let site = Site::running(3, 0);
    site.nodes[2].power_off();
    site.run("up --yes --replace cp-1").exits(2).says("no quorum");
    site.assert_untouched();
    let site = Site::running(1, 0);
    site.run("up --yes --replace cp-1").exits(2).says("no quorum");
    site.assert_untouched();
}

#[test]
fn a_disruption_budget_holds_an_upgrade_and_a_prune_on_a_real_api_server() {
    if !installed(&["etcd", "kube-apiserver", "kubectl"]) {
        return;
    }
    let site = Site::with(Kubernetes::Real, 1, 2);
    site.nodes.iter().for_each(|node| node.power_on());
    site.run("up --yes --timeout 3m").succeeds();
    let kubectl = |arguments: &str| site.kubectl(arguments);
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

    site.edit_project("v1.12.6", "v1.12.10");
    site.changes();
    let held = site.run("upgrade --yes --node web-2 --timeout 5s").exits(1);
    held.says("pod default/db").says("--override-budgets");
    site.assert_untouched();
    let cordon = || kubectl("get node web-2 -o jsonpath={.spec.unschedulable}");
    let draining = site.start(&format!("{UPGRADE} --node web-2"));
    wait_until("the node is cordoned", || cordon() == "true");
    draining.signal(rustix::process::Signal::TERM);
    draining.finish().exits(143);
    assert_eq!(cordon(), "");
    site.run(&format!("{UPGRADE} --node cp-1 --node web-1")).succeeds();
    site.run(&format!("{UPGRADE} --override-budgets")).succeeds();
    assert_eq!(site.nodes[2].machine().version, "v1.12.10");
    assert_eq!(kubectl("get nodes -o jsonpath={..unschedulable}{..annotations}"), "");

    site.unlist("web-2", 2);
    site.changes();
    site.run("up --yes --prune --timeout 5s")
        .exits(1)
        .says("pod default/db")
        .says("disruption budget");
    site.assert_untouched();
    assert_eq!(cordon(), "true");

    kubectl("delete poddisruptionbudget db");
    site.run(PRUNE).succeeds();
    assert_eq!(kubectl("get nodes,pods -o name"), "node/cp-1\nnode/web-1\n");
    wait_until("it waits for a config", || site.nodes[2].machine().now.stage == "maintenance");
}

#[test]
fn struck_at_each_step_a_rerun_finishes_the_replacement() {
    let methods = &["EtcdLeaveCluster", "Reset", "ApplyConfiguration"];
    EachStep { command: &replace("cp-1"), methods, threads: 4 }.strike(
        || Site::running(3, 0),
        |site| {
            assert_eq!(
                (site.etcd().len(), site.registered().len(), site.lan.bootstraps()),
                (3, 3, 1)
            );
            assert!(site.nodes[0].machine().is_in_service() && !site.lan.has_lost_quorum());
        },
    );
}

#[test]
fn another_node_at_its_address_is_not_reset() {
    let site = Site::running(1, 2);
    site.unlist("web-2", 2);
    let mut heir = site.nodes[2].machine();
    let text = heir.saved.as_ref().unwrap().text.replace("hostname: web-2", "auto: stable");
    heir.now.active = Some(Config::parse(text, 12).unwrap());
    drop(heir);
    site.lan.cluster().lose_sight_of("web-2");
    site.run(PRUNE).succeeds();
    site.assert_untouched();
    assert_eq!(site.registered(), ["cp-1", "web-1"]);
}

#[test]
fn the_control_plane_that_is_the_endpoint_stays() {
    let site = Site::booted(3, 0);
    site.edit_project(&format!("vip: {}", site.vip), &format!("host: {}", site.nodes[0].lease()));
    site.up().succeeds();
    site.changes();
    site.unlist("cp-1", 0);
    site.run(PRUNE).exits(2).says("cp-1 has the cluster's endpoint");
    site.assert_untouched();
}

#[test]
fn a_node_of_another_cluster_with_our_secrets_is_never_reset_or_upgraded() {
    let site = Site::running(1, 2);
    site.nodes[2].rewrite_config("clusterName: lab", "clusterName: other");
    site.run("down --yes --reset").exits(2).says("a node of cluster other");
    site.run(&replace("web-2")).exits(2).says("a node of cluster other");
    site.edit_project("v1.12.6", "v1.12.10");
    site.run(&format!("{UPGRADE} --node web-2")).exits(2).says("a node of cluster other");
    site.edit_project("v1.12.10", "v1.12.6");
    site.unlist("web-2", 2);
    site.run(PRUNE).succeeds().says("nothing to change");
    site.run("down --yes --reset").succeeds();
    assert!(site.nodes[2].machine().saved.is_some());
}

#[test]
fn nodes_that_share_a_first_label_are_removed_one_by_one() {
    for (gone, at) in [("cp.rack2.example", 1), ("cp.rack3.example", 2)] {
        let site = Site::booted(1, 2);
        let mut names = vec!["cp.rack1.example", "cp.rack2.example", "cp.rack3.example"];
        for (from, to) in ["cp-1", "web-1", "web-2"].iter().zip(&names) {
            site.edit_project(from, to);
        }
        site.add_to_cluster("patches: [{machine: {kubelet: {registerWithFQDN: true}}}]");
        site.up().succeeds();
        site.changes();
        site.unlist(gone, at);
        site.run(PRUNE).succeeds();
        assert_eq!(site.changes(), [format!("Reset {at}")]);
        names.remove(at);
        assert_eq!(site.registered(), names);
        site.run("plan --check").succeeds();
    }
}

#[test]
fn a_node_with_a_domain_is_known_by_its_first_label() {
    let site = Site::booted(3, 0);
    site.edit_project("cp-3", "cp-3.lab.example");
    site.up().succeeds();
    assert_eq!(site.registered(), ["cp-1", "cp-2", "cp-3"]);
    assert_eq!(site.status("kubernetes"), ["v1.35.2"; 3]);
    site.run("plan --check").succeeds();
    site.run(&replace("cp-3.lab.example")).succeeds();
    site.unlist("cp-3.lab.example", 2);
    site.run(PRUNE).succeeds();
    assert_eq!((site.registered(), site.etcd().len()), (site.etcd(), 2));
}

#[test]
fn a_node_is_not_given_up_for_a_successor_that_cannot_be_configured() {
    let site = Site::running(1, 1);
    let project = site.text("talosimg.yaml");
    for (keys, refusal) in [
        (
            "interface: eth7, patches: [{machine: {network: {interfaces: [{interface: eth7}]}}}]",
            "no link `eth7`",
        ),
        ("patches: [{machine: {kubelet: {misspelt: true}}}]", "it refuses the config"),
    ] {
        site.write("talosimg.yaml", &project);
        site.add_to_node("web-1", keys);
        site.run(&replace("web-1")).exits(2).says(refusal);
    }
    site.write("talosimg.yaml", &project);
    site.nodes[1].power_off();
    site.successor_of(1).machine().disks[0].name = "nvme0n1";
    site.run(&replace("web-1")).exits(2).says("/dev/nvme0n1");
    site.assert_untouched();
    assert_eq!(site.registered(), ["cp-1", "web-1"]);
}

#[test]
fn no_node_is_pruned_while_a_later_one_is_out_of_reach() {
    let site = Site::running(1, 3);
    site.unlist("web-2", 2);
    site.unlist("web-3", 3);
    let third = site.nodes[3].lease();
    site.lan
        .before_each_call(move |call| (call.node == third).then_some(Fault::Refuse(14, "down")));
    site.run("up --yes --prune --timeout 2s").exits(1).says("cannot remove web-3");
    site.assert_untouched();
}

#[test]
fn a_failed_list_of_nodes_is_not_an_empty_one() {
    let site = Site::running(1, 2);
    site.unlist("web-2", 2);
    site.nodes[0].machine().can_start_api = false;
    wait_until("the API is down", || {
        [site.vip, site.nodes[0].lease()].iter().all(|ip| TcpStream::connect((*ip, 6443)).is_err())
    });
    assert!(site.run("plan").succeeds().stdout.contains("cannot tell which nodes have left"));
    site.run("plan --check").exits(1).says("not complete");

    site.run("down --yes --reset").succeeds().says("Kubernetes does not list its Nodes");
    assert!(site.nodes.iter().all(|node| node.machine().saved.is_none()));
    site.run("down --yes --reset").succeeds().never_says("warning");
}

#[test]
fn a_new_cluster_does_not_take_a_worker_of_the_one_whose_secrets_it_has() {
    let site = Site::running(1, 1);
    site.lose_state();
    site.successor_of(0);
    site.edit_project("name: lab", "name: copy");
    site.edit_project(&site.vip.to_string(), &own_loopback_address().to_string());
    site.up().exits(2).says("a node of cluster lab");
    site.assert_untouched();
}

#[test]
fn a_cluster_that_a_patch_renames_is_still_reset() {
    let site = Site::booted(1, 0);
    site.add_to_cluster("patches: [{cluster: {clusterName: Lab.Example}}]");
    site.up().succeeds();
    site.lose_state();
    site.run("down --yes --reset").succeeds();
    assert!(site.nodes[0].machine().saved.is_none());
}

#[test]
fn a_departed_node_that_down_skipped_is_reset_by_the_next() {
    let site = Site::running(1, 2);
    site.unlist("web-2", 2);
    let gone = site.nodes[2].lease();
    site.lan.before_each_call(move |call| (call.node == gone).then_some(Fault::Refuse(14, "down")));
    site.run("down --yes --reset --skip-unreachable").succeeds().says("web-2 was not reached");
    site.lan.before_each_call(|_| None);
    site.run("down --yes --reset").succeeds();
    assert!(site.nodes[2].machine().saved.is_none());
}
