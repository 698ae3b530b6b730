//! Compares talosimg's patching with `talosctl machineconfig patch`.

use serde_json::{Value, json};

use crate::sandbox::Sandbox;

/// Patches the control plane with talosimg and with talosctl, and asserts that they agree. Returns
/// whether they accepted the patches.
#[track_caller]
fn assert_same(sandbox: &Sandbox, patches: &[String]) -> bool {
    let names: Vec<String> = (0..patches.len()).map(|index| format!("p{index}.yaml")).collect();
    names.iter().zip(patches).for_each(|(name, patch)| sandbox.write(name, patch));
    let project = sandbox.text("base-project.yaml");
    sandbox.write(
        "talosimg.yaml",
        project.replace("cp: {", &format!("cp: {{patches: [{}], ", names.join(", "))),
    );
    let ours = sandbox.run("render");
    let flags: String = names.iter().map(|name| format!(" -p @{name}")).collect();
    let theirs =
        sandbox.shell(&format!("talosctl machineconfig patch base.yaml{flags} -o patched.yaml"));
    assert_eq!(ours.code == 0, theirs.code == 0, "{patches:#?}\n{}{}", ours.stderr, theirs.stderr);
    if ours.code == 0 {
        // Talos adds and drops empty fields when it reads a config. Pass both results through
        // talosctl, so that they do not differ in those fields.
        let read = "talosctl machineconfig patch -p '{\"debug\": false}'";
        sandbox
            .shell(&format!(
                "{read} out/cp-1.yaml -o ours.yaml; {read} patched.yaml -o theirs.yaml"
            ))
            .succeeds();
        let [ours, theirs] = sandbox.parsed(&["ours.yaml", "theirs.yaml"]).try_into().unwrap();
        assert!(
            ours == theirs,
            "{patches:#?}\n{}",
            sandbox.shell("diff ours.yaml theirs.yaml").stdout
        );
    }
    ours.code == 0
}

fn set_up(talos: &str) -> Option<Sandbox> {
    let sandbox = Sandbox::with_talosctl()?;
    sandbox.edit_project("v1.12.6", talos);
    sandbox.run("render").succeeds();
    sandbox.write("base.yaml", sandbox.read("out/cp-1.yaml"));
    sandbox.write("base-project.yaml", sandbox.read("talosimg.yaml"));
    Some(sandbox)
}

#[test]
fn strategic_patches_agree_with_talosctl() {
    let Some(sandbox) = set_up("v1.12.6") else { return };
    let eth0 = "machine: {network: {interfaces: [{interface: eth0, mtu: 9000, vlans: [{vlanId: 5, dhcp: true}]}]}}";
    let physical =
        "machine: {network: {interfaces: [{deviceSelector: {physical: true}, dhcp: true}]}}";
    let rule = |port| {
        format!(
            "{{apiVersion: v1alpha1, kind: NetworkRuleConfig, name: r, portSelector: {{ports: [{port}], protocol: tcp}}, ingress: [{{subnet: 127.{port}.0.0/16}}]}}"
        )
    };
    let service = |text| {
        format!(
            "{{apiVersion: v1alpha1, kind: ExtensionServiceConfig, name: s, environment: [A={text}], configFiles: [{{mountPath: /a, content: {text}}}]}}"
        )
    };
    let accepted: &[&[&str]] = &[
        &[
            "machine: {sysctls: {a: 65535, b: 1.10, c: true, d: 0644}, certSANs: [127.0.0.11], install: {disk: '', wipe: true}}",
        ],
        &[
            "machine: {files: [{path: /var/a, op: create, content: 1_000, permissions: 0644}], kubelet: null}",
        ],
        &[
            "machine: {features: {kubePrism: {enabled: false, port: 0}}, nodeLabels: {a: b}}",
            "machine: {nodeLabels: {a: '', c: }}",
        ],
        &[
            "cluster: {network: {podSubnets: [127.1.0.0/16]}, apiServer: {auditPolicy: {kind: Policy}}}",
        ],
        &[
            "cluster: {apiServer: {admissionControl: [{name: PodSecurity, configuration: {exemptions: {namespaces: [a]}, defaults: {enforce: '', warn: baseline}}}, {name: B, configuration: {a: 1}}]}}",
        ],
        &[
            eth0,
            "machine: {network: {interfaces: [{interface: eth0, dhcp: false, vlans: [{vlanId: 5, mtu: 1400}, {vlanId: 6}]}, {interface: eth1}]}}",
        ],
        &[physical, physical],
        &[
            eth0,
            "machine: {network: {interfaces: [{interface: eth0, $patch: delete}, {interface: eth0, mtu: 1}]}}",
        ],
        &["cluster: {apiServer: {admissionControl: {$patch: delete}}, coreDNS: {$patch: delete}}"],
        &[
            "machine: {nodeLabels: {node.kubernetes.io/exclude-from-external-load-balancers: {$patch: delete}, a: b}}",
        ],
        &[
            "{apiVersion: v1alpha1, kind: HostnameConfig, $patch: delete}\n---\nmachine: {network: {hostname: mine}}",
        ],
        &[&rule(1), &rule(2), &service("x"), &service("z")],
        &[
            "machine: {kubelet: {extraConfig: {a: [1], b: 1_000, d: off}}}",
            "machine: {kubelet: {extraConfig: {a: [1], b: 0}}}",
        ],
    ];
    let refused: &[&[&str]] = &[
        &["machine: {sysctl: {a: b}}"],
        &["machine: {certSANs: a}"],
        &["machine: {nodeLabels: {absent: {$patch: delete}}}"],
        &["cluster: {coreDNS: {image: {$patch: delete}}}"],
        &[eth0, "machine: {network: {interfaces: [{interface: eth0, mtu: {$patch: delete}}]}}"],
        &[
            "machine: {kubelet: {extraConfig: {a: 1}}}",
            "machine: {kubelet: {extraConfig: {a: text}}}",
        ],
    ];
    for (cases, expected) in [(accepted, true), (refused, false)] {
        for patches in cases {
            let patches: Vec<String> = patches.iter().map(|patch| patch.to_string()).collect();
            assert_eq!(assert_same(&sandbox, &patches), expected, "{patches:?}");
        }
    }
}

fn generated(rng: &mut fastrand::Rng) -> String {
    let text = |rng: &mut fastrand::Rng| {
        rng.choice([json!("a"), json!("b: c"), json!(""), json!(7), json!(true)]).unwrap()
    };
    let mut patch = json!({});
    for _ in 0..rng.usize(1..5) {
        let (key, flag) = (
            rng.choice(["k1", "k2"]).unwrap(),
            rng.choice([json!(true), json!(false), Value::Null]).unwrap(),
        );
        let link = json!({"interface": key, "mtu": rng.choice([0, 1400, 9000]), "dhcp": flag, "addresses": ["127.1.0.1/8"], "vlans": [{"vlanId": rng.u8(1..3), "dhcp": flag}]});
        let (path, value) = match rng.u8(0..10) {
            0 => (vec!["machine", "sysctls", key], text(rng)),
            1 => (vec!["machine", "install", "disk"], text(rng)),
            2 => (vec!["machine", "features", "hostDNS", "enabled"], flag),
            3 => (vec!["machine", "network", "interfaces"], json!([link])),
            4 => (vec!["machine", "kubelet", "extraConfig", key], text(rng)),
            5 => (vec!["machine", "kubelet", "extraConfig", "deep", key], json!([text(rng)])),
            6 => (vec!["cluster", "apiServer", "extraArgs", key], text(rng)),
            7 => (
                vec!["cluster", "network", "serviceSubnets"],
                json!([format!("127.{}.0.0/16", rng.u8(..))]),
            ),
            8 => (vec!["machine", "registries", "mirrors", key, "endpoints"], json!([key])),
            _ => (
                vec!["machine", rng.choice(["sysctls", "network", "features"]).unwrap()],
                json!({"$patch": "delete"}),
            ),
        };
        *path.iter().fold(&mut patch, |value, key| &mut value[*key]) = value;
    }
    patch.to_string()
}

#[test]
fn generated_patches_agree_with_talosctl() {
    let Some(sandbox) = set_up("v1.12.6") else { return };
    let mut rng = fastrand::Rng::with_seed(3);
    let mut case = || assert_same(&sandbox, &[(); 4].map(|()| generated(&mut rng)));
    assert!((0..40).filter(|_| case()).count() > 30);
}

#[test]
fn rfc_6902_agrees_with_talosctl_and_also_works_where_it_refuses() {
    let Some(sandbox) = set_up("v1.11.5") else { return };
    let operations = "- {op: remove, path: /cluster/apiServer/admissionControl}
- {op: add, path: /machine/nodeLabels/a~1b, value: c}
- {op: add, path: /machine/certSANs/0, value: first}
- {op: copy, from: /machine/certSANs/0, path: /machine/certSANs/-}
- {op: move, from: /machine/certSANs, path: /cluster/apiServer/certSANs}
- {op: test, path: /machine/type, value: controlplane}
- {op: replace, path: /machine/install/disk, value: /dev/vda}";
    assert!(assert_same(&sandbox, &[operations.into()]));
    assert!(!assert_same(&sandbox, &[r#"[{"op": "remove", "path": "/machine/absent"}]"#.into()]));

    let Some(sandbox) = set_up("v1.12.6") else { return };
    sandbox.edit_project(
        "cp: {",
        "cp: {patches: [[{op: remove, path: /cluster/apiServer/admissionControl}]], ",
    );
    sandbox.run("render").succeeds();
    let config = sandbox.text("out/cp-1.yaml");
    assert!(!config.contains("PodSecurity") && config.contains("HostnameConfig"));
}

#[test]
fn patches_apply_from_cluster_to_pool_to_node() {
    let Some(sandbox) = Sandbox::with_talosctl() else { return };
    let patch = |level: &str| {
        format!(
            "patches: [{{machine: {{env: {{LAST: {level}}}, kubelet: {{extraConfig: {{day: 2024-01-01}}}}, time: {{servers: [{level}]}}}}}}]"
        )
    };
    sandbox.write_cluster(&format!("  {}\n", patch("cluster")));
    sandbox.edit_project("web: {", &format!("web: {{{}, ", patch("pool")));
    sandbox.edit_project("web-1: {", &format!("web-1: {{{}, ", patch("node")));
    sandbox.run("render").succeeds();
    // A second run must not append to the lists again.
    sandbox.run("render").succeeds();
    let [first, worker] = sandbox.parsed(&["out/cp-1.yaml", "out/web-1.yaml"]).try_into().unwrap();
    assert_eq!(first[0]["machine"]["time"]["servers"], json!(["cluster"]));
    assert_eq!(worker[0]["machine"]["time"]["servers"], json!(["cluster", "pool", "node"]));
    assert!(sandbox.text("out/web-1.yaml").contains("day: \"2024-01-01\""));
    assert_eq!(worker[0]["machine"]["env"]["LAST"], "node");
}

#[test]
fn known_mistakes_are_named_with_their_file() {
    let Some(sandbox) = Sandbox::with_talosctl() else { return };
    sandbox.write_cluster("  patches: [fine.yaml, p.yaml, fine.yaml]\n");
    sandbox.write("fine.yaml", "machine: {env: {A: b}}\n");
    for (patch, code, phrase) in [
        ("cluster: {apiServer: {admissionControl: {$$patch: delete}}}", 2, "doubled dollar"),
        (
            "cluster: {apiServer: {admissionControl: {$patch: delete}}}",
            2,
            "move the patch to their pool",
        ),
        ("machine: {network: {hostname: s3cret}}", 2, "clashes with the HostnameConfig"),
        (
            "{apiVersion: v1alpha1, kind: HostnameConfig, auto: stable}",
            2,
            "clashes with the HostnameConfig",
        ),
        ("machine: {install: {extraKernelArgs: [quiet]}}", 2, "the image's `kernelArgs`"),
        ("machine: {type: init}", 2, "bootstraps a cluster"),
        (
            "cluster: {apiServer: {admissionControl: [{name: PodSecurity, configuration: {exemptions: {namespaces: [kube-system]}}}]}}",
            2,
            "twice",
        ),
        ("machine: {token: s3cret: x}", 2, "invalid YAML"),
        (
            "machine: {install: {image: ghcr.io/siderolabs/installer:v1.12.6}}",
            0,
            "another installer",
        ),
    ] {
        sandbox.write("p.yaml", format!("# note\n{patch}\n"));
        sandbox.run("render").exits(code).says("p.yaml:2:").says(phrase).never_says("s3cret");
    }
}
