//! Checks of labels, taints, node names and cluster components.

use super::Expected::{Refused, Silent, Warned};
use super::{RenderFixture, document};

#[test]
fn the_balancer_label_may_be_deleted_where_it_is_absent() {
    let Some(fixture) = RenderFixture::new() else { return };
    let no_workers = [("        web-1: {address: 192.0.2.21}\n", "")];
    for patch in [
        "machine: {nodeLabels: {node.kubernetes.io/exclude-from-external-load-balancers: {$patch: delete}}}",
        "[{op: remove, path: /machine/nodeLabels/node.kubernetes.io~1exclude-from-external-load-balancers}]",
    ] {
        for edits in [&no_workers[..], &[]] {
            let config = fixture.check(edits, patch, Silent).config();
            let labels = config[0]["machine"]["nodeLabels"].as_object().unwrap();
            assert_eq!(Vec::from_iter(labels.keys()), ["talosimg/cluster", "talosimg/node"]);
        }
    }
}

#[test]
fn what_may_be_installed_later_is_only_warned_of() {
    let Some(fixture) = RenderFixture::new() else { return };
    let rotate = "machine: {kubelet: {extraArgs: {rotate-server-certificates: true}}}";
    let (no_approver, no_controller) =
        (Warned("p.yaml:1", "no approver"), Warned("p.yaml:1", "no controller"));
    for (addons, patch, expected) in [
        ("", "machine: {kubelet: {extraConfig: {serverTLSBootstrap: true}}}", no_approver),
        ("", "cluster: {externalCloudProvider: {enabled: true}}", no_controller),
        ("", "machine: {kubelet: {extraArgs: {cloud-provider: external}}}", no_controller),
        ("", &rotate.replace("true", "false"), Silent),
        ("", &format!("{rotate}\ncluster: {{extraManifests: ['https://a.invalid/b']}}"), Silent),
        ("metrics-server: {}, local-path: {}, cilium: {}", rotate, Silent),
        ("talos-ccm: {}", "", Silent),
        ("", rotate, no_approver),
    ] {
        fixture.check(&[("network: {}", &format!("addons: {{{addons}}}"))], patch, expected);
    }
    assert_eq!(
        fixture.config()[0]["machine"]["kubelet"]["extraArgs"]["rotate-server-certificates"],
        "true"
    );
}

#[test]
fn the_kubernetes_registry_is_warned_of_where_it_finds_no_node() {
    let Some(fixture) = RenderFixture::new() else { return };
    let moved = "cluster:\n  discovery:\n    registries:\n      kubernetes: {disabled: false}\n      service: {disabled: true}";
    let gate = format!(
        "{moved}\n  apiServer: {{extraArgs: {{feature-gates: AuthorizeNodeWithSelectors=false}}}}"
    );
    for (kubernetes, patch, expected) in [
        ("v1.32.0", moved, Warned("p.yaml:4", "finds no other node")),
        ("v1.34.0", &gate, Warned("p.yaml:4", "finds no other node")),
        ("v1.31.4", moved, Silent),
        ("v1.33.0", &gate, Silent),
        ("v1.32.0", &format!("{moved}\n    enabled: false"), Silent),
        ("v1.32.0", &moved.replace("true", "false"), Silent),
    ] {
        fixture.check(&[("network: {}", &format!("kubernetes: {kubernetes}"))], patch, expected);
    }
}

#[test]
fn labels_and_taints_that_a_worker_may_not_set_are_named() {
    let Some(fixture) = RenderFixture::new() else { return };
    let taint = "machine: {nodeTaints: {gpu: 'true:NoSchedule'}}";
    for (patch, expected) in [
        (
            "machine:\n  nodeLabels:\n    a: b\n    node-role.kubernetes.io/db: ''",
            Warned("p.yaml:4", ": web-1: Kubernetes does not"),
        ),
        (
            "[{op: add, path: /machine/nodeLabels/storage.k8s.io~1fast, value: a}]",
            Warned("p.yaml:1", "`storage.k8s.io/fast`"),
        ),
        (taint, Warned("p.yaml:1", "the `taints` of the pool")),
        (
            "machine: {kubelet: {extraArgs: {node-labels: 'a=b,node-role.kubernetes.io/db='}}}",
            Refused("p.yaml:1", "the kubelet exits"),
        ),
        (
            "machine: {nodeLabels: {topology.kubernetes.io/zone: a, node.kubernetes.io/a: b, example.com/a: b}}",
            Silent,
        ),
    ] {
        fixture.check(&[], patch, expected);
    }
    fixture.check(&[("web-1: {", "web-1: {taints: ['gpu=true:NoSchedule'], ")], taint, Silent);
}

#[test]
fn nodes_that_would_register_as_one_are_refused() {
    let Some(fixture) = RenderFixture::new() else { return };
    let (twins, in_full) = (
        [("cp-1", "db.east"), ("web-1", "db.west")],
        "machine: {kubelet: {registerWithFQDN: true}}",
    );
    fixture.check(&twins, "", Refused("talosimg.yaml:19", "registerWithFQDN"));
    fixture.check(&twins, in_full, Silent);
    fixture.check(&[("cp-1", "a.east"), ("web-1", "b.east")], "", Silent);
    fixture.check(
        &[],
        &document("HostnameConfig", "hostname: same"),
        Refused("p.yaml:2", "`same`"),
    );
    let control_planes = [
        ("network: {}", "endpoint: {host: k8s.example}"),
        (
            "cp-1: {address: 192.0.2.11}",
            "{cp.a: {address: 192.0.2.11}, cp.b: {address: 192.0.2.12}, other: {address: 192.0.2.13}}",
        ),
    ];
    fixture.check(
        &control_planes,
        in_full,
        Refused("talosimg.yaml:15", "its etcd member is called `cp`"),
    );
}
