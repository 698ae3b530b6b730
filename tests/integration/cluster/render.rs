//! The configs that `render` writes.

use std::os::unix::fs::MetadataExt;

use serde_json::{Value, json};

use super::HEAD;
use crate::sandbox::{EMPTY_ID, Sandbox, columns};

fn remove(config: &mut Value, parent: &str, key: &str) -> Value {
    config
        .pointer_mut(parent)
        .unwrap()
        .as_object_mut()
        .unwrap()
        .shift_remove(key)
        .unwrap_or_default()
}

#[test]
fn each_contract_equals_talosctls_but_for_what_we_add() {
    let Some(sandbox) = Sandbox::with_talosctl() else { return };
    for (talos, kubernetes) in [
        ("1.7.7", "1.30.5"),
        ("1.8.4", "1.31.4"),
        ("1.9.6", "1.32.4"),
        ("1.10.8", "1.33.6"),
        ("1.11.5", "1.34.1"),
        ("1.12.6", "1.35.2"),
        ("1.13.9", "1.36.3"),
    ] {
        std::fs::remove_file(sandbox.path("talosimg.lock")).ok();
        sandbox.write_cluster("  endpoint: {host: k8s.example}\n");
        sandbox.edit_project("1.12.6", talos);
        let rendered = sandbox.run("render --json").succeeds().json();
        for (node, role) in
            rendered["nodes"].as_array().unwrap().iter().zip(["controlplane", "worker"])
        {
            let [path, installer, address] =
                ["path", "installer", "address"].map(|key| node[key].as_str().unwrap());
            let generate = format!(
                "talosctl validate -m metal --strict -c {path}
                 talosctl gen config lab https://k8s.example:6443 --with-secrets secrets.yaml --talos-version v{talos} \
                 --kubernetes-version {kubernetes} --install-image {installer} --additional-sans {} \
                 --with-docs=false --with-examples=false -t {role} -o theirs.yaml --force",
                address.split(':').next().unwrap()
            );
            sandbox.shell(&generate).succeeds();
            let [mut ours, mut theirs] = sandbox.parsed(&[path, "theirs.yaml"]).try_into().unwrap();
            assert_eq!(
                remove(&mut ours, "/0/machine/nodeLabels", "talosimg/cluster")
                    .as_str()
                    .unwrap()
                    .len(),
                16
            );
            assert_eq!(remove(&mut ours, "/0/machine/nodeLabels", "talosimg/node"), node["name"]);
            if ours[0]["machine"]["nodeLabels"] == json!({}) {
                remove(&mut ours, "/0/machine", "nodeLabels");
            }
            if theirs.get(1).is_some() {
                (theirs[1]["auto"], theirs[1]["hostname"]) = ("off".into(), node["name"].clone());
            } else {
                theirs[0]["machine"]["network"]["hostname"] = node["name"].clone();
            }
            assert_eq!(ours, theirs, "{role} on {talos}");
        }
    }
    assert_eq!(sandbox.factory.count(""), 0);
}

#[test]
fn the_images_kernel_arguments_are_repeated_only_where_grub_would_lose_them() {
    let Some(sandbox) = Sandbox::with_talosctl() else { return };
    for (talos, image, install, expected) in [
        ("1.11.5", "", "wipe: false", json!(["-selinux", "quiet"])),
        ("1.11.5", "", "extraKernelArgs: [quiet, noapic]", json!(["-selinux", "quiet", "noapic"])),
        ("1.11.5", ", secureboot: true", "wipe: false", Value::Null),
        ("1.12.6", "", "wipe: false", Value::Null),
        ("1.12.6", "", "grubUseUKICmdline: false", json!(["-selinux", "quiet"])),
    ] {
        std::fs::remove_file(sandbox.path("talosimg.lock")).ok();
        sandbox.write_cluster(&format!("  patches: [{{machine: {{install: {{{install}}}}}}}]\n"));
        let images = format!("{talos}\nimages: {{node: {{kernelArgs: [-selinux, quiet]{image}}}}}");
        sandbox.edit_project("1.12.6", &images);
        let rendered = sandbox.run("render --json").succeeds().json();
        let path = rendered["nodes"][0]["path"].as_str().unwrap();
        sandbox.shell(&format!("talosctl validate -m metal --strict -c {path}")).succeeds();
        let written = &sandbox.parsed(&[path])[0][0]["machine"]["install"]["extraKernelArgs"];
        assert_eq!(*written, expected, "{talos}{image}, {install}");
    }
}

#[test]
fn every_key_reaches_the_config_and_passes_validation() {
    let Some(sandbox) = Sandbox::with_talosctl() else { return };
    sandbox.write("rbac.yaml", "kind: A\r\n---\r\nkind: B\r\n");
    let cluster = "images: {plain: {}, gpu: {extensions: [i915], secureboot: true}}
cluster:
  name: lab
  kubernetes: v1.33.4
  endpoint: {vip: 127.9.0.10, host: K8s.example}
  sans: [extra.example]
  network: {nodes: 127.9.0.0/24, gateway: 127.9.0.1, dns: 127.9.0.2, cni: none, kubeProxy: false, domain: lab.local,
            pods: [127.10.0.0/16, 'fd00:1::/56'], services: [127.11.0.0/16, 'fd00:2::/112']}
  manifests: [rbac.yaml]
  pools:
    cp:
      role: controlplane
      image: plain
      installDisk: {serial: 0123, size: '>= 1TB'}
      taints: ['etcd:NoExecute']
      nodes: {cp-1: {ip: 127.9.0.11, mac: 3C-EC-EF-00-00-01}, cp-2: {address: 127.9.0.12, interface: eno1}}
    gpu:
      image: gpu
      talos: v1.11.5
      labels: {tier: gpu, rack: 1.10}
      taints: ['gpu=old:NoExecute']
      nodes: {gpu-1: {ip: 127.9.0.31, installDisk: /dev/nvme0n1, labels: {tier: big}, taints: ['gpu=true:NoSchedule']}}
";
    sandbox.write("talosimg.yaml", format!("{HEAD}{cluster}"));
    sandbox.run("render").succeeds().says("2 control planes");
    sandbox
        .shell("for node in out/*.yaml; do talosctl validate -m metal --strict -c $node; done")
        .succeeds();
    let [first, second, worker] =
        sandbox.parsed(&["out/cp-1.yaml", "out/cp-2.yaml", "out/gpu-1.yaml"]).try_into().unwrap();
    let (route, vip) =
        (json!([{"network": "0.0.0.0/0", "gateway": "127.9.0.1"}]), json!({"ip": "127.9.0.10"}));
    let link = json!({"deviceSelector": {"hardwareAddr": "3c:ec:ef:00:00:01", "physical": true}, "addresses": ["127.9.0.11/24"], "routes": route, "dhcp": false, "vip": vip});
    for (config, pointer, expected) in [
        (
            &first,
            "machine/network",
            json!({"hostname": "cp-1", "interfaces": [link], "nameservers": ["127.9.0.2"]}),
        ),
        (&first, "machine/install/diskSelector", json!({"size": ">= 1TB", "serial": "0123"})),
        (&first, "machine/nodeTaints", json!({"etcd": ":NoExecute"})),
        (&first, "machine/kubelet/nodeIP/validSubnets", json!(["127.9.0.0/24", "::/0"])),
        (&first, "cluster/controlPlane/endpoint", json!("https://k8s.example:6443")),
        (
            &first,
            "cluster/apiServer/certSANs",
            json!(["k8s.example", "extra.example", "127.9.0.10"]),
        ),
        (
            &first,
            "cluster/proxy",
            json!({"disabled": true, "image": "registry.k8s.io/kube-proxy:v1.33.4"}),
        ),
        (
            &first,
            "cluster/inlineManifests",
            json!([{"name": "rbac", "contents": "kind: A\n---\nkind: B\n"}]),
        ),
        (&first, "cluster/etcd/advertisedSubnets", json!(["127.9.0.0/24"])),
        (
            &second,
            "machine/network/interfaces",
            json!([{"interface": "eno1", "dhcp": true, "vip": vip}]),
        ),
        (&second, "machine/certSANs", json!(["extra.example", "127.9.0.12"])),
        (&worker, "cluster/network/cni/name", json!("none")),
        (&worker, "cluster/network/serviceSubnets", json!(["127.11.0.0/16", "fd00:2::/112"])),
        (&worker, "machine/nodeLabels/tier", json!("big")),
        (&worker, "machine/nodeLabels/rack", json!("1.10")),
        (
            &worker,
            "machine/kubelet/extraConfig/registerWithTaints",
            json!([{"key": "gpu", "value": "true", "effect": "NoSchedule"}]),
        ),
    ] {
        assert_eq!(config.pointer(&format!("/0/{pointer}")), Some(&expected), "{pointer}");
    }
    let installer = worker[0]["machine"]["install"]["image"].as_str().unwrap();
    assert!(
        installer.contains("/metal-installer-secureboot/")
            && installer.ends_with(":v1.11.5")
            && !installer.contains(EMPTY_ID)
    );
    assert_eq!(
        sandbox.parsed(&["out/talosconfig"])[0][0]["contexts"]["lab"]["endpoints"],
        json!(["127.9.0.11", "127.9.0.12"])
    );
    sandbox.run("render --locked").succeeds();
}

#[test]
fn the_starter_renders_the_same_private_files_each_time() {
    let sandbox = Sandbox::new();
    sandbox.run("init --for existing").succeeds();
    let rendered = sandbox.run("render --json").succeeds().says("back it up").json();
    assert_eq!(
        columns(rendered["nodes"].as_array().unwrap(), "name role path"),
        ["cp-1 controlplane out/cp-1.yaml", "worker-1 worker out/worker-1.yaml"]
    );
    let files = ["secrets.yaml", "talosimg.lock", "out/cp-1.yaml", "out/worker-1.yaml"];
    let before = files.map(|name| sandbox.read(name));
    sandbox.delete_outputs();
    sandbox.delete_cache();
    sandbox.run("render").succeeds().never_says("warning");
    assert!(files.map(|name| sandbox.read(name)) == before);
    for name in ["secrets.yaml", "out/cp-1.yaml", "out/talosconfig"] {
        assert_eq!(sandbox.path(name).metadata().unwrap().mode() & 0o777, 0o600, "{name}");
    }
    assert_eq!(sandbox.factory.count(""), 0);
}

#[test]
fn an_unchanged_config_is_made_private_again() {
    let Some(sandbox) = Sandbox::with_talosctl() else { return };
    sandbox.shell("$0 render; chmod 644 out/cp-1.yaml; $0 render").succeeds();
    assert_eq!(sandbox.path("out/cp-1.yaml").metadata().unwrap().mode() & 0o777, 0o600);
}

#[test]
fn the_contract_and_kubernetes_stay_when_talos_moves() {
    let Some(sandbox) = Sandbox::with_talosctl() else { return };
    sandbox.edit_project("v1.12.6", "v1.11");
    sandbox.run("render").succeeds();
    let before = sandbox.text("out/cp-1.yaml");
    sandbox.edit_project("v1.11", "v1.12.6");
    sandbox.build("--refresh --format iso");
    sandbox.run("render").succeeds();
    assert!(sandbox.text("out/cp-1.yaml") == before.replace(":v1.11.5", ":v1.12.6"));
    assert!(
        sandbox.text("talosimg.lock").ends_with("    contract: v1.11\n    kubernetes: v1.34.1\n")
    );
    sandbox.edit_project("v1.12.6", "v1.10.8");
    sandbox.run("render").exits(2).says("contract v1.11");
    sandbox.edit_project("v1.10.8", "v1.15.0");
    sandbox.run("render").succeeds().says("newer than this talosimg knows");
}

#[test]
fn what_cannot_work_is_refused_before_anything_is_written() {
    let sandbox = Sandbox::new();
    let mut transcript = String::new();
    for (keys, from, to) in [
        (
            "  kubernetes: v1.29.0\n  network: {nodes: 127.0.0.0/8, pods: 127.1.0.0/16}\n",
            "lab",
            "lab",
        ),
        ("  network: {pods: 127.1.0.5/16}\n", "lab", "lab"),
        ("", "web-1: {address: '127.0.0.21:50001'}", "cp-1: {address: 127.0.0.11}"),
        ("", "{address: ", "{mac: 3c:ec:ef:00:00:01, address: "),
        ("", "web: {", "web: {role: controlplane, "),
        ("", "role: controlplane, installDisk: /dev/sda", "image: vm"),
        ("", "address: 127.0.0.11", "ip: 127.0.0.11"),
        ("", "web: {installDisk: /dev/sda", "web: {labels: {node-role.kubernetes.io/worker: ''}"),
        ("", "web: {", "web: {taints: ['a=b:NoShedule'], "),
    ] {
        sandbox.write_cluster(keys);
        sandbox.edit_project(from, to);
        transcript += &sandbox.run("render").exits(2).stderr;
        transcript += "\n";
    }
    insta::assert_snapshot!(transcript);
    assert_eq!(crate::sandbox::names_in(&sandbox.path("")), ["talosimg.yaml"]);
}
