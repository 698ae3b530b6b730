//! `upgrade` moves Kubernetes: its order, its checks, and how it resumes.

use std::sync::{Arc, OnceLock};

use serde_json::json;

use super::{ExistingFixture, UPGRADE};
use crate::fault_injection::EachStep;
use crate::lab::talos::day_two::{PULL, RUN_INSTALLER};
use crate::sandbox::{names_in, text};

const PROXY: &str = "/apis/apps/v1/namespaces/kube-system/daemonsets/kube-proxy";
const STATIC_PODS: [&str; 3] = ["kube-apiserver", "kube-controller-manager", "kube-scheduler"];

impl ExistingFixture {
    /// A cluster of Kubernetes v1.34.2, whose project asks for v1.35.4.
    fn with_new_kubernetes(control_planes: usize, workers: usize) -> Self {
        let fixture = Self::running_with("v1.12.6", "kubernetes: v1.34.2", control_planes, workers);
        fixture.edit_project("v1.34.2", "v1.35.4");
        fixture
    }

    /// What has started with this version, in that order, as `NODE COMPONENT`.
    fn started_with(&self, version: &str) -> Vec<String> {
        let starts = self.lan.cluster().starts.lock().unwrap().clone();
        starts.iter().filter_map(|start| Some(start.strip_suffix(version)?.trim().into())).collect()
    }

    /// Asserts that each component has moved to v1.35.4, and in the order that Kubernetes supports.
    fn assert_moved(&self, control_planes: &[&str], workers: &[&str]) {
        let pods = STATIC_PODS
            .iter()
            .flat_map(|pod| control_planes.iter().map(move |node| format!("{node} {pod}")));
        let kubelets = control_planes.iter().chain(workers).map(|node| format!("{node} kubelet"));
        assert_eq!(self.started_with("v1.35.4"), Vec::from_iter(pods.chain(kubelets)));
        let image = &self.object(PROXY)["spec"]["template"]["spec"]["containers"][0]["image"];
        assert_eq!(image, "registry.k8s.io/kube-proxy:v1.35.4");
        assert!(!self.lan.has_lost_quorum());
    }
}

#[test]
fn each_component_moves_in_order_in_either_shape_and_nothing_reboots() {
    for (talos, contract, pull) in [("v1.12.6", "v1.12", "ImagePull"), ("v1.14.7", "v1.14", PULL)] {
        let fixture = ExistingFixture::running_with(
            talos,
            &format!("kubernetes: v1.34.2\ncontract: {contract}"),
            3,
            1,
        );
        let boots = || Vec::from_iter(fixture.nodes.iter().map(|node| node.machine().boots));
        let before = boots();
        fixture.edit_project("v1.34.2", "v1.35.4");
        assert_eq!(fixture.planned("pending"), ["upgrade lab"]);
        fixture.add_to_node("web-1", "labels: {rack: a}");
        fixture.lan.take_calls();
        let report = fixture.run(&format!("{UPGRADE} --json")).succeeds().json();
        fixture.assert_moved(&["cp-1", "cp-2", "cp-3"], &["web-1"]);
        assert_eq!(boots(), before);
        assert!(
            text(&report["snapshot"]).ends_with(&format!("-talos-{talos}-k8s-v1.34.2.snapshot"))
        );

        let mut methods =
            Vec::from_iter(fixture.lan.take_calls().into_iter().map(|call| call.method));
        methods.retain(|own| ["EtcdSnapshot", pull, "ApplyConfiguration"].contains(&&**own));
        methods.dedup();
        assert_eq!(methods, ["EtcdSnapshot", pull, "ApplyConfiguration"]);
        let pulled = fixture.nodes[0].machine().pulled.clone();
        assert_eq!(Vec::from_iter(pulled.iter().map(|(namespace, _)| *namespace)), [2, 2, 2, 1]);
        assert_eq!(pulled[3].1, "ghcr.io/siderolabs/kubelet:v1.35.4");

        // The label has not come along.
        assert_eq!(fixture.planned("steps"), ["update web-1"]);
        assert_eq!(fixture.planned("pending"), [""; 0]);
    }
}

#[test]
fn up_keeps_the_running_version_even_for_a_new_node() {
    let fixture = ExistingFixture::with_new_kubernetes(1, 1);
    fixture.add_to_node("web-1", "labels: {rack: a}");
    let newcomer = fixture.add_node("web-2");
    fixture.up().succeeds().says("that is for `talosimg upgrade`");
    assert_eq!(fixture.started_with("v1.35.4"), [""; 0]);
    assert_eq!(newcomer.machine().saved.as_ref().unwrap().kubernetes(), "v1.34.2");
    assert!(fixture.nodes[1].machine().saved.as_ref().unwrap().text.contains("rack: a"));
    fixture.run("plan --check").exits(3);
}

#[test]
fn plan_and_upgrade_refuse_the_same_steps() {
    let flag = "patches: [{cluster: {apiServer: {extraArgs: {feature-gates: KMSv2=true}}}}]";
    let fixture =
        ExistingFixture::running_with("v1.12.6", &format!("kubernetes: v1.31.4\n{flag}"), 1, 1);
    let original = fixture.text("talosimg.yaml");
    fixture
        .put_object("/apis/resource.k8s.io/v1alpha3/podschedulingcontexts", json!({"items": [{}]}));
    for (talos, kubernetes, why) in [
        ("v1.12.6", "v1.34.2", "a release of v1.32, then of v1.33"),
        ("v1.12.6", "v1.30.5", "cannot go back from v1.31.4 to v1.30.5"),
        ("v1.12.6", "v1.32.3", "cp-1: kube-apiserver v1.32 has no feature gate `KMSv2`"),
        ("v1.12.6", "v1.32.3", "has no resource.k8s.io/v1alpha3/podschedulingcontexts"),
        ("v1.14.7", "v1.32.3", "Talos upgrades by one minor at a time"),
    ] {
        fixture.write(
            "talosimg.yaml",
            original.replace("v1.12.6", talos).replace("v1.31.4", kubernetes),
        );
        fixture.run("plan").exits(2).says(why);
        fixture.run(UPGRADE).exits(2).says(why);
    }
    fixture.assert_no_changes();

    // The project no longer has the gate, and the node still has.
    fixture
        .put_object("/apis/resource.k8s.io/v1alpha3/podschedulingcontexts", json!({"items": []}));
    fixture.write("talosimg.yaml", original.replace("v1.31.4", "v1.32.3").replace(flag, ""));
    fixture.run(UPGRADE).exits(2).says("run `talosimg up` first");
    fixture.up().succeeds();
    fixture.run(UPGRADE).succeeds();
}

#[test]
fn an_image_that_cannot_be_pulled_stops_the_run_before_any_change() {
    let fixture = ExistingFixture::with_new_kubernetes(1, 1);
    fixture.nodes[1].machine().can_pull = false;
    fixture
        .run(UPGRADE)
        .exits(1)
        .says("web-1 cannot pull ghcr.io/siderolabs/kubelet:v1.35.4")
        .says("nothing was upgraded");
    fixture.assert_no_changes();
}

#[test]
fn a_pod_that_does_not_start_keeps_the_other_control_planes_as_they_are() {
    let fixture = ExistingFixture::with_new_kubernetes(3, 0);
    fixture.nodes[0].machine().fatal_config_text = Some("kube-apiserver:v1.35.4");
    fixture
        .run("upgrade --yes --timeout 5s")
        .exits(1)
        .says("kube-apiserver-cp-1 is CrashLoopBackOff");
    assert_eq!(fixture.take_changes(), ["ApplyConfiguration 0"]);
    assert_ne!(fixture.run("upgrade --yes --timeout 5s").code, 0);
    fixture.assert_no_changes();

    // `up` takes only that pod back, or on to another patch release.
    fixture.edit_project("v1.35.4", "v1.34.2");
    assert_eq!(fixture.planned("steps"), ["update cp-1"]);
    fixture.edit_project("v1.34.2", "v1.35.5");
    fixture.up().succeeds();
    assert_eq!(fixture.take_changes(), ["ApplyConfiguration 0"]);
    fixture.run(UPGRADE).succeeds();
    assert_eq!(fixture.started_with("v1.35.5").len(), 12);
}

#[test]
fn nodes_that_the_project_does_not_list_move_too() {
    let fixture = ExistingFixture::with_new_kubernetes(1, 1);
    let (_scaled, gone) =
        (fixture.add_unlisted_worker("scaled-1"), fixture.add_unlisted_worker("scaled-2"));
    gone.power_off();
    fixture
        .run(UPGRADE)
        .succeeds()
        .says("it is not in the project")
        .says("the Node scaled-2 stays at v1.34.2");
    fixture.assert_moved(&["cp-1"], &["web-1", "scaled-1"]);
}

#[test]
fn talos_goes_first_unless_it_cannot_run_the_old_kubernetes() {
    for (from, to, when_talos_moves) in
        [("v1.35.2", "v1.36.3", "v1.35.2"), ("v1.30.5", "v1.31.4", "v1.31.4")]
    {
        let fixture =
            ExistingFixture::running_with("v1.12.6", &format!("kubernetes: {from}"), 1, 1);
        fixture.edit_project("v1.12.6", "v1.13.9");
        fixture.edit_project(from, to);
        let (node, seen) = (fixture.nodes[1].clone(), Arc::new(OnceLock::new()));
        let record = seen.clone();
        fixture.lan.before_each_call(move |call| {
            if call.method == "Upgrade" {
                record
                    .get_or_init(|| node.machine().saved.as_ref().unwrap().kubernetes().to_owned());
            }
            None
        });
        // The stand-in refuses a config whose Kubernetes its Talos does not run.
        fixture.run(UPGRADE).succeeds();
        assert_eq!(seen.get().unwrap(), when_talos_moves);
        assert_eq!(
            (fixture.versions(), fixture.started_with(to).len()),
            (vec!["v1.13.9".into(); 2], 5)
        );
        fixture.run("plan --check").succeeds();
    }
}

#[test]
fn a_pool_or_node_moves_only_talos() {
    let fixture = ExistingFixture::running_with("v1.13.9", "kubernetes: v1.34.2", 1, 1);
    fixture.edit_project("v1.34.2", "v1.35.4");
    fixture.edit_project("v1.13.9", "v1.14.7");
    fixture.run(&format!("{UPGRADE} --pool cp")).succeeds().says("without --pool and --node");
    assert!(fixture.take_changes().contains(&format!("{RUN_INSTALLER} 0")));
    assert_eq!(fixture.started_with("v1.35.4"), [""; 0]);
}

#[test]
fn old_automatic_snapshots_go_but_for_the_last_of_earlier_versions() {
    let fixture = ExistingFixture::running_with("v1.12.6", "kubernetes: v1.35.2", 1, 0);
    let name = |day: u32, kubernetes: &str| {
        format!(
            "upgrade-{}-202001{day:02}T000000Z-talos-v1.12.6-k8s-{kubernetes}.snapshot",
            fixture.cluster_id()
        )
    };
    let old = [name(1, "v1.34.1"), name(2, "v1.34.2")]
        .into_iter()
        .chain((3..9).map(|day| name(day, "v1.35.2")));
    old.chain(["mine.snapshot".into()])
        .for_each(|name| fixture.write(&format!(".talosimg/snapshots/{name}"), "old"));
    let of_older_talos = name(0, "v1.34.1").replace("v1.12.6", "v1.11.5");
    fixture.write(&format!(".talosimg/snapshots/{of_older_talos}"), "old");
    fixture.edit_project("v1.35.2", "v1.35.4");
    fixture.run(UPGRADE).succeeds();
    let kept = ["mine.snapshot".into(), of_older_talos, name(2, "v1.34.2")]
        .into_iter()
        .chain((5..9).map(|day| name(day, "v1.35.2")));
    let mut left = names_in(&fixture.path(".talosimg/snapshots"));
    assert!(!left.pop().unwrap().contains("-202001"));
    assert_eq!(left, Vec::from_iter(kept));
}

#[test]
fn it_converges_after_a_fault_at_each_step() {
    EachStep { command: UPGRADE, methods: &["EtcdSnapshot", "ImagePull"], threads: 6 }
        .inject_faults(
            || ExistingFixture::with_new_kubernetes(1, 0),
            |fixture| fixture.assert_moved(&["cp-1"], &[]),
        );
    EachStep { command: UPGRADE, methods: &["ApplyConfiguration"], threads: 6 }
        .inject_faults_at_every_call(
            || ExistingFixture::with_new_kubernetes(1, 1),
            |fixture| fixture.assert_moved(&["cp-1"], &["web-1"]),
        );
}

#[test]
fn three_control_planes_keep_their_order_after_a_fault_at_each() {
    EachStep { command: UPGRADE, methods: &["ApplyConfiguration"], threads: 6 }.inject_faults(
        || ExistingFixture::with_new_kubernetes(3, 0),
        |fixture| fixture.assert_moved(&["cp-1", "cp-2", "cp-3"], &[]),
    );
}

#[test]
fn it_converges_after_a_fault_at_each_write_to_kubernetes() {
    ExistingFixture::kubernetes_faults(UPGRADE).inject_faults(
        || ExistingFixture::with_new_kubernetes(1, 0),
        ExistingFixture::api,
        |fixture| fixture.assert_moved(&["cp-1"], &[]),
    );
}

#[test]
fn a_node_that_keeps_its_talos_must_run_the_new_kubernetes() {
    let fixture = ExistingFixture::running_with("v1.12.6", "kubernetes: v1.35.2", 1, 1);
    fixture.add_to_node(
        "web-1",
        "patches: [{machine: {install: {image: 'registry.example/own:v1'}}}]",
    );
    fixture.edit_project("v1.12.6", "v1.13.9");
    fixture.edit_project("v1.35.2", "v1.36.3");
    for command in ["plan", UPGRADE] {
        fixture.run(command).exits(2).says("web-1: Talos v1.12.6 does not run Kubernetes v1.36.3");
    }
    fixture.assert_no_changes();
}
