//! Clusters with the config shape of Talos 1.14, and the move to it.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use super::{ExistingFixture, UP, UPGRADE};
use crate::lab::talos::{Kubernetes, Node};
use crate::sandbox::installed;

const CONTRACT: &str = "contract: v1.14";

fn on_1_14(kubernetes: Kubernetes, control_planes: usize, workers: usize) -> ExistingFixture {
    let fixture = ExistingFixture::with(kubernetes, control_planes, workers);
    fixture.factory.add_current_versions();
    fixture.edit_project("v1.12.6", "v1.14.7");
    for node in &fixture.nodes {
        node.machine().version = "v1.14.7".into();
        node.power_on();
    }
    fixture
}

fn has_moved(node: &Node) -> bool {
    node.machine().saved.as_ref().unwrap().document("KubeClusterConfig").is_some()
}

#[test]
fn a_new_cluster_installs_itself_unattended_and_converges() {
    let fixture = on_1_14(Kubernetes::StandIn, 3, 1);
    fixture.add_to_cluster(CONTRACT);
    fixture.up().succeeds().never_says("warning");
    assert!(fixture.nodes.iter().all(|node| has_moved(node) && node.machine().is_in_service()));
    assert_eq!(
        (fixture.lan.bootstraps(), fixture.nodes[3].machine().system_disk),
        (1, Some("sda"))
    );
    fixture.run("plan --check").succeeds();

    // The lock keeps the contract.
    fixture.edit_project(CONTRACT, "");
    fixture.run("plan --check").succeeds();
}

#[test]
fn a_move_keeps_every_secret_readable_and_every_token_valid() {
    if !installed(&["etcd", "kube-apiserver", "kubectl"]) {
        return;
    }
    let fixture = on_1_14(Kubernetes::Real, 3, 1);
    fixture.run("up --yes --timeout 3m").succeeds();
    fixture.kubectl("create serviceaccount probe");
    fixture.kubectl("create secret generic probe --from-literal=a=b");
    let token = fixture.kubectl("create token probe");

    let boots = || Vec::from_iter(fixture.nodes.iter().map(|node| node.machine().boots));
    let before = boots();
    fixture.add_to_cluster(CONTRACT);
    let (nodes, moved_at_each_apply) = (fixture.nodes.clone(), Arc::new(Mutex::new(Vec::new())));
    let counts = moved_at_each_apply.clone();
    fixture.lan.before_each_call(move |call| {
        if call.changes_something() {
            counts.lock().unwrap().push(nodes.iter().filter(|node| has_moved(node)).count());
        }
        None
    });
    fixture.run("up --yes --timeout 3m").succeeds();
    assert_eq!(boots(), before);
    assert_eq!(*moved_at_each_apply.lock().unwrap(), [0, 1, 2, 3]);
    assert!(fixture.lan.cluster().restarts.load(Ordering::SeqCst) > 0);
    assert_eq!(fixture.kubectl("get secret probe -o jsonpath={.data.a}"), "Yg==");
    let review = serde_json::json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": token.trim()}});
    fixture.write("review.json", review.to_string());
    assert_eq!(
        fixture.kubectl("create -f review.json -o jsonpath={.status.user.username}"),
        "system:serviceaccount:default:probe"
    );

    let config = fixture.nodes[0].machine().saved.clone().unwrap();
    let node = config.document("KubeNodeConfig").unwrap();
    assert_eq!(node["labels"]["node-role.kubernetes.io/control-plane"], "");
    assert_eq!(node["taints"]["node-role.kubernetes.io/control-plane"], "NoSchedule");
    assert!(config.document("SecurityProfileConfig").is_none());
    fixture.run("plan --check").succeeds();
}

#[test]
fn no_node_moves_until_every_node_runs_1_14() {
    let fixture = ExistingFixture::with(Kubernetes::StandIn, 1, 1);
    fixture.factory.add_current_versions();
    fixture.edit_project("v1.12.6", "v1.13.9");
    fixture.add_to_cluster("kubernetes: v1.35.2");
    fixture.nodes.iter().for_each(|node| node.power_on());
    fixture.up().succeeds();
    fixture.take_changes();
    fixture.edit_project("v1.13.9", "v1.14.7");
    fixture.add_to_cluster(CONTRACT);
    fixture.up().exits(2).says("run `talosimg upgrade` first");
    fixture.assert_no_changes();

    fixture.run(UPGRADE).succeeds();
    assert!(
        fixture.nodes.iter().all(|node| node.machine().version == "v1.14.7" && !has_moved(node))
    );
    fixture.nodes[1].power_off();
    fixture.take_changes();
    fixture.run(UP).exits(2).says("web-1").says("no node moves");
    fixture.assert_no_changes();

    fixture.nodes[1].power_on();
    crate::sandbox::wait_until("it is back", || fixture.nodes[1].machine().is_in_service());
    fixture.up().succeeds();
    assert!(fixture.nodes.iter().all(|node| has_moved(node)));
    fixture.edit_project(CONTRACT, "contract: v1.12");
    fixture.up().exits(2).says("back");
}

fn patch(kind: &str, fields: &str) -> String {
    format!("---\n{{apiVersion: v1alpha1, kind: {kind}, {fields}}}\n")
}

#[test]
fn a_moves_plan_shows_what_changes_and_refuses_what_would_break() {
    let fixture = on_1_14(Kubernetes::StandIn, 1, 1);
    fixture.add_to_cluster("network: {dns: 192.0.2.2}");
    fixture.up().succeeds();
    fixture.take_changes();
    fixture.add_to_cluster(CONTRACT);
    insta::assert_snapshot!(fixture.masked_transcript("plan"));
    fixture.run(&format!("{UP} --locked")).exits(2).says("without --locked");

    let (old, new) = (format!("'https://{}:6443'", fixture.vip), "'https://oidc.example'");
    let account = |accepted: &str| {
        patch(
            "KubeServiceAccountConfig",
            &format!("issuer: {{issuerURL: {new}}}, accepted: {{{accepted}}}"),
        )
    };
    let first_key = |provider: &str| {
        let deletion = patch("KubeEtcdEncryptionConfig", "$patch: delete");
        let kept = "{secretbox: {keys: [{name: key2, secret: KEY}]}}";
        let secrets: serde_json::Value = yaml_serde::from_str(super::SECRETS).unwrap();
        let kept =
            kept.replace("KEY", &secrets["secrets"]["secretboxencryptionsecret"].to_string());
        let config = format!(
            "config: {{resources: [{{resources: [secrets], providers: [{provider}, {kept}, {{identity: {{}}}}]}}]}}"
        );
        [deletion, patch("KubeEtcdEncryptionConfig", &config)]
    };
    fixture.edit_project(
        "      role: controlplane\n",
        "      role: controlplane\n      patches: [a.yaml, b.yaml]\n",
    );
    let alone = |patch: String| [patch, "debug: false".into()];
    for ([first, second], code, phrase) in [
        (alone(account("")), 2, "the token issuer would change"),
        (alone(account(&format!("issuers: [{old}]"))), 2, "the token audiences would change"),
        (
            alone(account(&format!("issuers: [{old}], audiences: [{new}, {old}]"))),
            0,
            "https://oidc.example",
        ),
        (
            first_key("{aesgcm: {keys: [{name: key3, secret: c2VjcmV0}]}}"),
            2,
            "secrets with aesgcm key3",
        ),
        (first_key("{identity: {}}"), 0, "+ KubeEtcdEncryptionConfig"),
    ] {
        fixture.write("a.yaml", first);
        fixture.write("b.yaml", second);
        let run = fixture.run("plan").exits(code);
        assert!((run.stdout.clone() + &run.stderr).contains(phrase), "{phrase}: {run:?}");
    }
    fixture.assert_no_changes();
}

#[test]
fn a_lock_that_only_render_wrote_does_not_make_a_move() {
    let fixture = on_1_14(Kubernetes::StandIn, 1, 0);
    let project = fixture.text("talosimg.yaml");
    fixture.add_to_cluster(CONTRACT);
    fixture.up().succeeds();
    std::fs::remove_file(fixture.path("talosimg.lock")).unwrap();
    fixture.write("talosimg.yaml", project);
    fixture.run("render").succeeds();
    fixture.add_to_cluster(CONTRACT);
    fixture.run("plan").exits(2).says("began with the shape of Talos 1.14");
    fixture
        .write("talosimg.lock", fixture.text("talosimg.lock").replace("contract: v1.12", CONTRACT));
    fixture.run("plan --check").succeeds();
}

#[test]
fn taking_over_the_new_shape_has_the_guards_of_the_old() {
    let fixture = on_1_14(Kubernetes::StandIn, 1, 0);
    fixture.add_to_cluster(&format!(
        "{CONTRACT}\n  kubernetes: v1.37.0\n  network: {{pods: [10.1.0.0/16]}}"
    ));
    fixture.up().succeeds();
    fixture.take_changes();
    let project = fixture.text("talosimg.yaml");
    for (from, to, refusal) in [
        ("kubernetes: v1.37.0", "", "cannot go back from v1.37.0"),
        ("{vip:", "{host: other.example, vip:", "endpoint"),
        ("name: lab", "name: other", "name"),
        ("10.1.0.0", "10.2.0.0", "10.1.0.0/16"),
        (CONTRACT, "", "has the shape of Talos 1.14"),
    ] {
        std::fs::remove_file(fixture.path("talosimg.lock")).ok();
        std::fs::remove_dir_all(fixture.path(".talosimg")).ok();
        fixture.write("talosimg.yaml", project.replace(from, to));
        fixture.up().exits(2).says(refusal);
        fixture.assert_no_changes();
    }
}

#[test]
fn the_stand_in_refuses_a_clash_as_talos_does() {
    let fixture = on_1_14(Kubernetes::StandIn, 1, 0);
    fixture.add_to_cluster(CONTRACT);
    fixture.run("render").succeeds();
    let text = fixture.text("out/cp-1.yaml");
    let check =
        |text: String, minor| crate::lab::talos::Config::parse(text, minor)?.validate(minor);
    assert_eq!(check(text.clone(), 14), Ok(()));
    assert!(check(text.clone(), 13).is_err());
    let clashing = text.replacen("machine:\n", "machine:\n    nodeLabels: {a: b}\n", 1);
    assert!(check(clashing, 14).unwrap_err().contains("already set in v1alpha1"));
}
