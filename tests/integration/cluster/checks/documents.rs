//! Unknown names, clashes between the two shapes, and deletions that would do nothing.

use super::Expected::{Refused, Silent, Warned};
use super::{Edit, RenderFixture, document};

const OLD_SHAPE: [Edit; 1] = [("v1.12.6", "v1.14.7")];
const NEW_SHAPE: [Edit; 2] = [OLD_SHAPE[0], ("name: lab", "name: lab\n  contract: v1.14")];

#[test]
fn a_misspelt_name_is_refused_at_any_depth_with_the_nearest() {
    let Some(fixture) = RenderFixture::new() else { return };
    for (patch, expected) in [
        ("machine:\n  kubelet:\n    extraArg: {}".into(), Refused("p.yaml:3", "`extraArgs`")),
        ("machine:\n  network:\n    interfaces:\n      - interface: eth0\n        routes:\n          - gatway: 192.0.2.1".into(), Refused("p.yaml:6", "`gateway`")),
        ("- {op: add, path: /machine/sysctl, value: {a: b}}".into(), Refused("p.yaml:1", "`sysctls`")),
        (document("WatchdogTimerConfg", "device: /dev/watchdog0"), Refused("p.yaml:2", "`WatchdogTimerConfig`")),
        (document("WatchdogTimerConfig", "devise: /dev/watchdog0"), Refused("p.yaml:2", "`device`")),
        // These maps take any key.
        ("machine: {kubelet: {extraConfig: {anything: {at: all}}}, sysctls: {a.b: c}}".into(), Silent),
    ] {
        fixture.check(&[], &patch, expected);
    }
    let allowed = [("name: lab", "name: lab\n  allowUnknownKeys: true")];
    fixture.check(&allowed, "machine:\n  future: 1", Warned("p.yaml:2", "machine.future"));
}

#[test]
fn a_kind_must_exist_on_the_pools_talos() {
    let Some(fixture) = RenderFixture::new() else { return };
    let patch = document("FilesystemTrimConfig", "interval: 24h");
    fixture.check(&OLD_SHAPE, &patch, Silent);
    let older_pool = [OLD_SHAPE[0], ("    web:\n", "    web:\n      talos: v1.13.9\n")];
    fixture.check(
        &older_pool,
        &patch,
        Refused("p.yaml:2", "web-1: Talos v1.13 has no FilesystemTrimConfig"),
    );
}

#[test]
fn a_clash_is_refused_in_either_direction_with_the_other_form() {
    let Some(fixture) = RenderFixture::new() else { return };
    for (kind, fields, old, old_path) in [
        (
            "KubePrismConfig",
            "port: 7446",
            "machine:\n  features: {kubePrism: {port: 7446}}",
            "machine.features.kubePrism",
        ),
        (
            "KubeNodeConfig",
            "labels: {a: b}",
            "machine:\n  nodeLabels: {a: b}",
            "machine.nodeLabels",
        ),
        (
            "KubeletConfig",
            "extraArgs: {v: '2'}",
            "machine:\n  kubelet: {extraArgs: {v: '2'}}",
            "machine.kubelet",
        ),
    ] {
        fixture.check(&NEW_SHAPE, &document(kind, fields), Silent).0.validate_on_1_14();
        fixture.check(&OLD_SHAPE, old, Silent).0.validate_on_1_14();
        fixture.check(&NEW_SHAPE, old, Refused("p.yaml:2", kind));
        let only_workers = [
            OLD_SHAPE[0],
            ("[p.yaml, later.yaml]", "[]"),
            ("web-1: {", "web-1: {patches: [p.yaml], "),
        ];
        fixture.check(&only_workers, &document(kind, fields), Refused("p.yaml:2", old_path));
    }
}

#[test]
fn settings_that_the_new_shape_rejects_or_ignores_are_named() {
    let Some(fixture) = RenderFixture::new() else { return };
    let edits =
        [&NEW_SHAPE[..], &[("[p.yaml, later.yaml]", "[]"), ("[cp.yaml]", "[p.yaml]")]].concat();
    let flag = |name| document("KubeAPIServerConfig", &format!("extraArgs: {{{name}: a}}"));
    for (patch, expected) in [
        (flag("authorization-mode"), Refused("p.yaml:2", "KubeAuthorizerConfig")),
        (flag("authorization-webhook-version"), Refused("p.yaml:2", "`webhook`")),
        (flag("oidc-issuer-url"), Refused("p.yaml:2", "`configuration.jwt`")),
        (
            "cluster: {acceptedCAs: [{crt: YQ==}]}".into(),
            Refused("p.yaml:1", "ignores `cluster.acceptedCAs`"),
        ),
        (
            "cluster: {network: {cni: {name: none}}}".into(),
            Refused("p.yaml:1", "hint: to turn Flannel off"),
        ),
        (
            document("KubeAuthenticationConfig", "configuration: {jwt: []}"),
            Warned("p.yaml:2", "anonymous requests"),
        ),
    ] {
        fixture.check(&edits, &patch, expected);
    }
}

#[test]
fn a_deletion_that_the_shape_would_ignore_is_refused() {
    let Some(fixture) = RenderFixture::new() else { return };
    let on_control_planes = [("[p.yaml, later.yaml]", "[]"), ("[cp.yaml]", "[p.yaml]")];
    let [old, new] = [&OLD_SHAPE[..], &NEW_SHAPE].map(|shape| [shape, &on_control_planes].concat());
    let of_document = document("KubeAdmissionControlConfig", "name: PodSecurity, $patch: delete");
    let of_field = "cluster:\n  apiServer:\n    admissionControl: {$patch: delete}";
    fixture.check(&old, &of_document, Refused("p.yaml:2", "cluster.apiServer.admissionControl"));
    fixture.check(&new, of_field, Refused("p.yaml:3", "KubeAdmissionControlConfig"));
    for (shape, patch) in [(&new, of_document.as_str()), (&old, of_field)] {
        assert!(
            !fixture.check(shape, patch, Silent).0.text("out/cp-1.yaml").contains("PodSecurity")
        );
    }
}
