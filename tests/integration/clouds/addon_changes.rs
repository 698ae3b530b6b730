//! What `plan` and `status` show of add-ons, and how `up --prune` uninstalls them.

use serde_json::json;

use super::UP;
use super::addons::fixture_with;
use crate::sandbox::{columns, installed};
use crate::up::PRUNE;

const DEPLOYMENT: &str = "apiVersion: apps/v1\nkind: Deployment\n\
    metadata: {name: web, annotations: {{ toJson .Values.annotations }} }\n\
    spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: a, image: a}]}}}\n";

#[test]
fn a_change_shows_in_the_plan_and_a_release_that_has_left_waits_for_prune() {
    let web = "web: {chart: chart, namespace: own, values: {annotations: {lab/stalled: 'yes'}}}";
    let Some(mut fixture) = fixture_with(&format!("{{{web}}}")) else { return };
    fixture.copy_chart();
    fixture.write("chart/templates/web.yaml", DEPLOYMENT);
    fixture.up();
    let echo = "echo: {chart: 'oci://registry.invalid/echo', version: 1.0.0, namespace: demo, \
                values: {size: 1, password: old-secret}}";
    fixture.sandbox.substitute_test_chart();
    fixture.edit(web, &format!("{echo}, {web}"));
    fixture.up();
    let addons = || fixture.run("status --json").succeeds().json()["addons"].clone();
    let listed = addons();
    assert_eq!(
        columns(listed.as_array().unwrap(), "name namespace state"),
        ["echo demo deployed", "web own deployed"]
    );
    assert_eq!(
        [&listed[0]["version"], &listed[0]["ready"], &listed[1]["ready"]],
        [&json!("1.0.0"), &json!(true), &json!(false)]
    );
    assert!(
        fixture
            .run("status")
            .succeeds()
            .stdout
            .contains("web: Deployment/own/web has not begun its rollout")
    );

    let newer = echo
        .replace("1.0.0", "1.1.0")
        .replace("size: 1", "size: 2")
        .replace("old-secret", "new-secret");
    fixture.edit(echo, &newer);
    let plan = fixture.run("plan --json").succeeds().never_says("-secret").json();
    let changes =
        ["version 1.0.0 1.1.0", "values.password [redacted] [redacted]", "values.size 1 2"];
    assert_eq!(columns(plan["steps"][0]["diff"].as_array().unwrap(), "path from to"), changes);

    fixture.edit(&format!("{newer}, "), "");
    let plan = fixture.run("plan --check --json").exits(3).json();
    assert_eq!(columns(plan["pending"].as_array().unwrap(), "action name"), ["uninstall echo"]);
    fixture.up().says("--prune");
    fixture.values("demo", "echo");
    fixture.run(PRUNE).succeeds();
    assert_eq!(fixture.kubectl("-n demo get configmaps,secrets -o name"), "");
    assert_eq!(columns(addons().as_array().unwrap(), "name"), ["web"]);
    fixture.run("plan --check").succeeds();
}

#[test]
fn network_and_storage_need_their_names_and_flannel_waits_until_cilium_is_gone() {
    let Some(mut fixture) = fixture_with("{cilium: {}, local-path: {}}") else { return };
    fixture.sandbox.substitute_test_chart();
    fixture.up();
    fixture.edit("cilium: {}, local-path: {}", "cilium: {}");
    fixture.run(PRUNE).succeeds().says("volumes depend on it").says("--confirm local-path");
    fixture.values("local-path-storage", "local-path");
    fixture.run(&format!("{PRUNE} --confirm local-path")).succeeds();
    assert_eq!(fixture.kubectl("-n local-path-storage get configmaps -o name"), "");

    fixture.edit("cilium: {}", "");
    fixture.lan.take_calls();
    for command in ["plan", UP, PRUNE] {
        fixture.run(command).exits(2).says("Cilium still runs").says("--confirm cilium");
    }
    assert!(!fixture.lan.take_calls().iter().any(|call| call.changes_something()));
    fixture.run(&format!("{PRUNE} --confirm cilium")).succeeds();
    assert_eq!(fixture.kubectl("get secrets -A -l owner=helm -o name"), "");
    fixture.kubectl("-n kube-system get daemonsets kube-flannel kube-proxy");
    fixture.run("plan --check").succeeds();
}

#[test]
fn values_with_an_encrypted_variable_are_hidden_even_once_it_has_gone() {
    let echo = "{echo: {chart: chart, values: {url: 'https://hooks.example/${HOOK}'}}}\n  varsFrom: [vars.yaml]";
    let Some(mut fixture) = fixture_with(echo).filter(|_| installed(&["sops", "age-keygen"]))
    else {
        return;
    };
    fixture.copy_chart();
    fixture.sandbox.set_env("SOPS_AGE_KEY_FILE", "key");
    fixture.shell("age-keygen -o key").succeeds();
    let encrypt = |word: &str| {
        fixture.write("vars.yaml", format!("HOOK: {word}"));
        fixture.shell("sops -e -i --age $(age-keygen -y key) vars.yaml").succeeds();
    };
    encrypt("hunter1");
    fixture.up();
    encrypt("hunter2");
    assert!(fixture.run("plan").succeeds().never_says("hunter").stdout.contains("values.url"));
    fixture.edit("${HOOK}", "public");
    fixture.run("plan").succeeds().never_says("hunter");
}
