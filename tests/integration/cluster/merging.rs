//! The merge rules of Talos 1.13 and 1.14, and folders of patches.

use serde_json::json;

use super::{newer_talosctl, of_kind};
use crate::sandbox::Sandbox;

const FIRST: &str = "machine: {sysctls: {vm.swappiness: '1'}}
---
{apiVersion: v1alpha1, kind: KubeAuditPolicyConfig, configuration: {apiVersion: audit.k8s.io/v1, kind: Policy, rules: [{level: None}]}}
---
{apiVersion: v1alpha1, kind: KubeNetworkConfig, podSubnets: [10.1.0.0/16]}
---
{apiVersion: v1alpha1, kind: KubeAPIServerConfig, extraArgs: {audit-log-path: [a, b]}}
---
{apiVersion: v1alpha1, kind: KubeletConfig, extraArgs: {v: '1', node-labels: [a=b]}}
";
const SECOND: &str = "machine: {sysctls: {vm.swappiness: '0'}}
---
{apiVersion: v1alpha1, kind: KubeNetworkConfig, podSubnets: [10.2.0.0/16]}
---
{apiVersion: v1alpha1, kind: KubeAPIServerConfig, extraArgs: {audit-log-path: [stdout]}}
---
{apiVersion: v1alpha1, kind: KubeletConfig, extraArgs: {v: {$patch: delete}}}
---
{apiVersion: v1alpha1, kind: KubeletConfig, config: {maxPods: 200}}
---
{apiVersion: v1alpha1, kind: KmsgLogConfig, name: absent, $patch: delete}
";

#[test]
fn later_patches_replace_what_talos_replaces() {
    let Some(sandbox) = Sandbox::with_talosctl() else { return };
    sandbox.write("first.yaml", FIRST);
    sandbox.write("second.yaml", SECOND);
    sandbox.write_cluster_of_1_14("");
    sandbox.run("render --out base").succeeds();
    sandbox.edit_project(
        "role: controlplane,",
        "role: controlplane, patches: [first.yaml, second.yaml],",
    );
    let [cp, _] = sandbox.rendered();
    assert_eq!(cp[0]["machine"]["sysctls"], json!({"vm.swappiness": "0"}));
    assert_eq!(
        of_kind(&cp, "KubeAuditPolicyConfig")["configuration"]["rules"],
        json!([{"level": "None"}])
    );
    assert_eq!(of_kind(&cp, "KubeNetworkConfig")["podSubnets"], json!(["10.2.0.0/16"]));
    assert_eq!(
        of_kind(&cp, "KubeAPIServerConfig")["extraArgs"],
        json!({"audit-log-path": ["stdout"]})
    );
    let kubelet = of_kind(&cp, "KubeletConfig");
    assert_eq!(
        (&kubelet["extraArgs"], &kubelet["config"]),
        (&json!({"node-labels": ["a=b"]}), &json!({"maxPods": 200}))
    );

    let Some(talosctl) = newer_talosctl() else { return };
    sandbox.shell(&format!("{talosctl} machineconfig patch base/cp-1.yaml -p @first.yaml -p @second.yaml -o theirs.yaml")).succeeds();
    let theirs = sandbox.parsed(&["theirs.yaml"]).remove(0);
    for kind in
        ["KubeAuditPolicyConfig", "KubeNetworkConfig", "KubeAPIServerConfig", "KubeletConfig"]
    {
        assert_eq!(of_kind(&cp, kind), of_kind(&theirs, kind));
    }
}

#[test]
fn a_folder_stands_for_its_yaml_files_in_name_order() {
    let Some(sandbox) = Sandbox::with_talosctl() else { return };
    for (name, server) in [
        ("20-b.yml", "b"),
        ("10-a.yaml", "a"),
        (".hidden.yaml", "x"),
        ("README.md", "x"),
        ("old/c.yaml", "x"),
    ] {
        sandbox.write(
            &format!("patches/{name}"),
            format!("machine: {{time: {{servers: [{server}]}}}}"),
        );
    }
    sandbox.write_cluster("  patches: [patches/]\n");
    assert_eq!(sandbox.rendered()[1][0]["machine"]["time"]["servers"], json!(["a", "b"]));
}
