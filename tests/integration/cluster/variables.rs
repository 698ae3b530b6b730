//! Variables in patches.

use serde_json::json;

use crate::sandbox::Sandbox;

const BUILT_IN: &str =
    "${node.name} ${node.role} ${node.pool} ${node.address} ${cluster.name} ${cluster.endpoint}";

#[test]
fn the_nearest_value_is_filled_in_as_text_or_with_its_type() {
    let Some(sandbox) = Sandbox::with_talosctl() else { return };
    sandbox.write("vars.yaml", "ZONE: file\nPODS: 200\nNTP: [a.example, b.example]\n");
    sandbox.write(
        "p.yaml",
        format!(
            "machine:\n  time:\n    servers: ${{NTP}}\n  kubelet:\n    extraConfig:\n      maxPods: ${{PODS}}\n  \
             nodeAnnotations:\n    zone: ${{ZONE}}\n    odd: <${{ODD}}>\n    kept: $${{ZONE}} $HOME\n    all: {BUILT_IN}\n"
        ),
    );
    sandbox.write_cluster("  varsFrom: [vars.yaml]\n  vars: {ZONE: cluster, ODD: \"a: b\\n- ${ZONE} # c\"}\n  patches: [p.yaml]\n");
    sandbox.edit_project("web: {", "web: {vars: {ZONE: pool, PODS: 50}, ");
    sandbox.edit_project("web-1: {", "web-1: {vars: {ZONE: node}, ");
    let [cp, web] = sandbox.rendered().map(|config| config[0]["machine"].clone());
    assert_eq!(
        cp["nodeAnnotations"],
        json!({
            "zone": "cluster", "odd": "<a: b\n- ${ZONE} # c>", "kept": "${ZONE} $HOME",
            "all": "cp-1 controlplane cp 127.0.0.11 lab https://127.0.0.11:6443",
        })
    );
    assert_eq!(cp["time"]["servers"], json!(["a.example", "b.example"]));
    assert_eq!([&cp, &web].map(|own| own["kubelet"]["extraConfig"]["maxPods"].clone()), [200, 50]);
    assert_eq!(web["nodeAnnotations"]["zone"], "node");
}

#[test]
fn only_the_listed_environment_variables_are_read() {
    let Some(mut sandbox) = Sandbox::with_talosctl() else { return };
    sandbox.set_env("MIRROR", "from-environment");
    sandbox.write("p.yaml", "machine:\n  nodeAnnotations:\n    a: x-${MIRROR}\n");
    sandbox.write_cluster("  vars: {MIRRORS: b}\n  patches: [p.yaml]\n");
    sandbox.run("render").exits(2).says("p.yaml:3:").says("MIRRORS");
    sandbox.edit_project("  patches:", "  varsFromEnv: [MIRROR]\n  patches:");
    assert_eq!(sandbox.rendered()[0][0]["machine"]["nodeAnnotations"]["a"], "x-from-environment");
}

#[test]
fn without_variables_a_placeholder_stays_and_gets_a_warning() {
    let Some(sandbox) = Sandbox::with_talosctl() else { return };
    sandbox.write("p.yaml", "machine:\n  nodeAnnotations:\n    a: ${A}\n    b: '{{ .B }}'\n");
    sandbox.write(
        "script.yaml",
        "machine: {files: [{path: /var/a, op: create, content: 'echo ${HOME} {{ x }}'}]}",
    );
    sandbox.write_cluster("  patches: [p.yaml, script.yaml]\n");
    sandbox.run("render").succeeds().says("p.yaml:3:").says("p.yaml:4:").never_says("script.yaml");
    assert_eq!(
        sandbox.rendered()[0][0]["machine"]["nodeAnnotations"],
        json!({"a": "${A}", "b": "{{ .B }}"})
    );
}

#[test]
fn a_value_from_the_environment_is_text_only_in_quotes_and_no_error_shows_it() {
    let Some(mut sandbox) = Sandbox::with_talosctl() else { return };
    sandbox.set_env("PODS", "250");
    sandbox.set_env("WORD", "huntersecret");
    sandbox.write_cluster("  varsFromEnv: [PODS, WORD]\n  patches: [p.yaml]\n");
    sandbox.write("p.yaml", "machine:\n  kubelet:\n    extraConfig:\n      maxPods: ${PODS}\n      providerID: '${PODS}'\n");
    assert_eq!(
        sandbox.rendered()[1][0]["machine"]["kubelet"]["extraConfig"],
        json!({"maxPods": 250, "providerID": "250"})
    );
    for patch in ["machine: {'${WORD}': 1}", "{apiVersion: v1alpha1, kind: '${WORD}'}"] {
        sandbox.write("p.yaml", patch);
        sandbox.run("render").exits(2).says("[redacted]").never_says("huntersecret");
    }
    sandbox.write("p.yaml", "machine: {env: {A: ${WORD}}}");
    sandbox.run("render").exits(2).says("put quotes around");
}
