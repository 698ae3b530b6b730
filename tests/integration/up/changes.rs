//! `plan` and `up` on a running cluster.

use std::sync::{Arc, Mutex};

use serde_json::Value;

use super::ExistingFixture;
use crate::sandbox::installed;

const NEEDS_REBOOT: &str = "patches: [{machine: {udev: {rules: [new-rule]}}}]";

#[test]
fn a_new_node_joins_and_nothing_else_is_touched() {
    let fixture = ExistingFixture::running(1, 1);
    fixture.add_node("web-2");
    fixture.up().succeeds();
    assert_eq!(fixture.take_changes(), ["ApplyConfiguration new"]);
}

#[test]
fn a_change_is_shown_redacted_with_what_it_will_not_do() {
    let fixture = ExistingFixture::booted(1, 2);
    fixture.write("rbac.yaml", "kind: Secret\nstringData: {a: old-hunter2}\n");
    fixture.add_to_cluster("manifests: [rbac.yaml]");
    fixture.up().succeeds();
    fixture.take_changes();

    fixture.write("rbac.yaml", "kind: Secret\nstringData: {a: new-hunter2}\n");
    fixture.edit_project("    web:\n", "    web:\n      taints: ['gpu=true:NoSchedule']\n");
    fixture.add_to_cluster("patches: [{machine: {sysctls: {vm.swappiness: '10'}, registries: {config: {ghcr.io: {auth: {password: hunter2}}}}}}]");
    insta::assert_snapshot!(fixture.masked_transcript("plan --check"));
    fixture.run("plan --json --verbose").succeeds().never_says("hunter2");
    fixture.assert_no_changes();

    fixture.up().succeeds().never_says("hunter2");
    assert_eq!(fixture.take_changes().len(), 3);
    assert!(fixture.nodes.iter().all(|node| node.machine().boots == 2));
    fixture.run("plan --check").succeeds();
}

#[test]
fn a_value_from_an_encrypted_patch_is_hidden_under_any_key() {
    if !installed(&["sops", "age-keygen"]) {
        return;
    }
    let fixture = ExistingFixture::running(1, 0);
    fixture.write("plain.yaml", "machine: {sysctls: {harmless: hunter2}}");
    fixture.add_to_cluster("patches: [patch.sops.yaml]");
    let script = "age-keygen -o key; sops --encrypt --age $(age-keygen -y key) plain.yaml > patch.sops.yaml; SOPS_AGE_KEY_FILE=key $0 plan";
    assert!(
        fixture
            .shell(script)
            .succeeds()
            .never_says("hunter2")
            .stdout
            .contains("+ machine.sysctls.harmless: [redacted]")
    );
}

#[test]
fn a_variable_from_an_encrypted_file_is_hidden_in_any_text() {
    if !installed(&["sops", "age-keygen"]) {
        return;
    }
    let fixture = ExistingFixture::running(1, 0);
    fixture.write("vars.yaml", "WORD: hunter2");
    fixture.add_to_cluster("varsFrom: [vars.yaml]\n  patches: [{machine: {sysctls: {a: 'x-${WORD}', b: '${node.name}'}}}]");
    let script = "age-keygen -o key; sops -e -i --age $(age-keygen -y key) vars.yaml; SOPS_AGE_KEY_FILE=key $0 plan";
    let plan = fixture.shell(script).succeeds().never_says("hunter2").stdout;
    assert!(plan.contains("sysctls.a: [redacted]") && plan.contains("sysctls.b: cp-1"), "{plan}");

    // The node keeps the value in a key after its patch has gone.
    fixture.edit_project("b: '${node.name}'", "'${WORD}': c");
    fixture.shell("SOPS_AGE_KEY_FILE=key $0 up --yes").succeeds().never_says("hunter2");
    fixture.edit_project("a: 'x-${WORD}', '${WORD}': c", "d: e");
    fixture.shell("SOPS_AGE_KEY_FILE=key $0 plan").succeeds().never_says("hunter2");
}

#[test]
fn reboots_go_one_at_a_time_with_every_other_node_up() {
    let fixture = ExistingFixture::running(3, 2);
    fixture.add_to_cluster(NEEDS_REBOOT);
    let (nodes, down_at_each_apply) = (fixture.nodes.clone(), Arc::new(Mutex::new(Vec::new())));
    let counts = down_at_each_apply.clone();
    fixture.lan.before_each_call(move |call| {
        if call.changes_something() {
            counts
                .lock()
                .unwrap()
                .push(nodes.iter().filter(|node| !node.machine().is_in_service()).count());
        }
        None
    });
    fixture.up().succeeds().says("reboot  cp-1   the change needs a reboot");
    assert_eq!(*down_at_each_apply.lock().unwrap(), [0; 5]);
    assert!(
        fixture
            .nodes
            .iter()
            .all(|node| node.machine().boots == 3 && node.machine().is_in_service())
    );
}

#[test]
fn a_change_that_kills_a_node_reaches_no_other_even_on_a_rerun() {
    let fixture = ExistingFixture::running(3, 1);
    fixture.nodes.iter().for_each(|node| node.machine().fatal_config_text = Some("new-rule"));
    fixture.add_to_cluster(NEEDS_REBOOT);
    for _ in 0..2 {
        fixture
            .up_with_short_timeout()
            .exits(1)
            .says("cp-1 (")
            .says("the cluster is not healthy: cp-2, cp-3, web-1");
    }
    assert_eq!(fixture.take_changes(), ["ApplyConfiguration 0"]);
}

#[test]
fn immutable_settings_cannot_change() {
    let fixture = ExistingFixture::running(1, 1);
    let project = fixture.text("talosimg.yaml");
    let [cp, web] = [0, 1].map(|at| fixture.nodes[at].lease().to_string());
    for (from, to, refusal) in [
        ("name: lab", "name: other", "name cannot change from lab to other"),
        ("{vip:", "{host: localhost, vip:", "endpoint cannot change"),
        ("  pools:", "  network: {domain: lab.internal}\n  pools:", "domain cannot change"),
        ("  pools:", "  network: {pods: 10.1.0.0/16}\n  pools:", "pod subnets cannot change"),
        (
            "  pools:",
            "  network: {services: 10.1.0.0/16}\n  pools:",
            "service subnets cannot change",
        ),
        ("  pools:", "  kubernetes: v1.34.3\n  pools:", "cannot go back from v1.35.2 to v1.34.3"),
        ("    web:\n", "    web:\n      role: controlplane\n", "its role cannot change"),
        ("web-1", "web-9", "the node that answers there is web-1"),
        ("cp-1: {", "cp-1: {interface: eth7, ", "there is no link `eth7`"),
    ] {
        fixture.write("talosimg.yaml", project.replace(from, to));
        fixture.up().exits(2).says(refusal);
    }
    fixture.write(
        "talosimg.yaml",
        project.replace(&cp, "SWAP").replace(&web, &cp).replace("SWAP", &web),
    );
    fixture.up().exits(2).says("the node that answers there is cp-1");
    fixture.assert_no_changes();
}

#[test]
fn a_change_that_breaks_an_api_server_stops_at_one_control_plane_and_can_be_taken_back() {
    let fixture = ExistingFixture::running(3, 0);
    fixture.nodes.iter().for_each(|node| node.machine().fatal_config_text = Some("bad-flag"));
    fixture.add_to_cluster("patches: [{cluster: {apiServer: {extraArgs: {bad-flag: 'yes'}}}}]");
    for _ in 0..2 {
        fixture
            .up_with_short_timeout()
            .exits(1)
            .says("kube-apiserver-cp-1 not ready")
            .says("not healthy: cp-2, cp-3");
    }
    assert_eq!(fixture.take_changes(), ["ApplyConfiguration 0"]);
    fixture.edit_project("bad-flag", "good-flag");
    fixture.run("up --yes --timeout 8s").succeeds();
    assert_eq!(fixture.take_changes().len(), 3);
}

#[test]
fn the_guards_read_the_documents_of_talos_1_14() {
    let fixture = ExistingFixture::running(1, 0);
    fixture.nodes[0].machine().version = "v1.14.7".into();
    let original = fixture.nodes[0].machine().saved.clone();
    for (field, document, refusal) in [
        (
            "scheduler",
            "KubeSchedulerConfig\nimage: registry.k8s.io/kube-scheduler:v1.37.0",
            "cannot go back from v1.37.0",
        ),
        (
            "podSubnets",
            "KubeNetworkConfig\npodSubnets: [10.9.0.0/16]",
            "pod subnets cannot change from 10.9.",
        ),
        ("clusterName", "KubeClusterConfig\nclusterName: lab", "has the shape of Talos 1.14"),
    ] {
        fixture.nodes[0].machine().saved = original.clone();
        // Talos takes such a document only in place of the field.
        fixture.nodes[0].rewrite_config(&format!(" {field}:"), " removed:");
        fixture.nodes[0].rewrite_config("---\n", &format!("---\nkind: {document}\n---\n"));
        fixture.up().exits(2).says(refusal);
    }
    fixture.assert_no_changes();
}

#[test]
fn no_changed_secret_reaches_a_running_node() {
    let fixture = ExistingFixture::running(1, 1);
    let other = crate::sandbox::Sandbox::new();
    other.write("talosimg.yaml", fixture.text("talosimg.yaml"));
    other.run("render").succeeds();
    let [ours, theirs] = [&*fixture, &other]
        .map(|sandbox| yaml_serde::from_str::<Value>(&sandbox.text("secrets.yaml")).unwrap());
    for (section, key) in [
        ("cluster", "secret"),
        ("secrets", "bootstraptoken"),
        ("secrets", "secretboxencryptionsecret"),
        ("trustdinfo", "token"),
        ("certs", "etcd"),
        ("certs", "k8s"),
        ("certs", "k8saggregator"),
        ("certs", "k8sserviceaccount"),
    ] {
        let mut merged = ours.clone();
        merged[section][key] = theirs[section][key].clone();
        fixture.write("secrets.yaml", merged.to_string());
        fixture.up().exits(2).says(&format!("`{section}.{key}` in the secrets file changes it"));
    }
    let (mut merged, talosconfig) = (ours.clone(), fixture.text(".talosimg/talosconfig"));
    merged["certs"]["os"] = theirs["certs"]["os"].clone();
    fixture.write("secrets.yaml", merged.to_string());
    fixture.up().exits(2).says("`certs.os` in the secrets file");
    assert_eq!(fixture.text(".talosimg/talosconfig"), talosconfig);

    fixture.write("secrets.yaml", ours.to_string());
    fixture.add_to_cluster("patches: [{cluster: {token: abcdef.0123456789abcdef}}]");
    let run = fixture.run("plan").exits(2);
    run.says("`cluster.token` cannot change, and a patch changes it").says("talosimg.yaml:");
    fixture.assert_no_changes();
}

#[test]
fn a_worker_that_is_not_ready_reboots_before_any_healthy_one() {
    let fixture = ExistingFixture::running(1, 2);
    fixture.lan.cluster().mark_not_ready("web-2");
    fixture.add_to_cluster(NEEDS_REBOOT);
    fixture.up().succeeds();
    assert_eq!(fixture.take_changes(), [2, 0, 1].map(|at| format!("ApplyConfiguration {at}")));
}

#[test]
fn no_node_is_taken_down_once_another_has_failed_during_the_run() {
    for (command, method) in [("up", "ApplyConfiguration"), ("upgrade", "Upgrade")] {
        let fixture = ExistingFixture::running(1, 3);
        match command {
            "up" => fixture.add_to_cluster(NEEDS_REBOOT),
            _ => fixture.edit_project("v1.12.6", "v1.12.10"),
        }
        let (cluster, second) = (fixture.lan.cluster(), fixture.nodes[2].lease());
        fixture.lan.before_each_call(move |call| {
            if call.node == second && call.method == method {
                cluster.mark_not_ready("web-1");
            }
            None
        });
        fixture.run(&format!("{command} --yes --timeout 8s")).exits(1).says("web-1 is not healthy");
        assert!(!fixture.take_changes().contains(&format!("{method} 3")));
    }
}
