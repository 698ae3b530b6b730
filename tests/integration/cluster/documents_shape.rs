//! The configs of contract v1.14, and those of a Talos that is newer than talosimg.

use serde_json::{Value, json};

use super::{newer_talosctl, of_kind};
use crate::sandbox::{Sandbox, optional_path};

const NODES: [(&str, &str, &str); 2] =
    [("cp-1", "controlplane", "127.0.0.11"), ("web-1", "worker", "127.0.0.21")];

/// Takes out our labels and the hostname, which talosctl does not write.
fn without_our_additions(mut documents: Value, name: &str) -> Value {
    for own in documents.as_array_mut().unwrap() {
        if own["kind"] == "HostnameConfig" {
            assert_eq!(own["hostname"], name);
            *own = json!({"apiVersion": "v1alpha1", "kind": "HostnameConfig", "auto": "stable"});
        } else if own["kind"] == "KubeNodeConfig" {
            let labels = own["labels"].as_object_mut().unwrap();
            assert_eq!(labels.shift_remove("talosimg/node").unwrap(), name);
            labels.shift_remove("talosimg/cluster").unwrap();
            own.as_object_mut()
                .unwrap()
                .retain(|key, value| key != "labels" || *value != json!({}));
        }
    }
    documents
}

/// Gives `ours` the recording's text wherever that is a mask.
fn adopt_masks(ours: &mut Value, recorded: &Value) {
    match (ours, recorded) {
        (Value::Object(ours), _) => {
            ours.iter_mut().for_each(|(key, own)| adopt_masks(own, &recorded[key]))
        }
        (Value::Array(ours), _) => {
            ours.iter_mut().enumerate().for_each(|(at, own)| adopt_masks(own, &recorded[at]))
        }
        (Value::String(ours), Value::String(text)) if text.contains('<') && !ours.is_empty() => {
            assert_eq!(ours.starts_with("-----"), text.starts_with("-----"), "{text}");
            ours.clone_from(text);
        }
        _ => {}
    }
}

fn sorted(documents: &Value) -> Vec<Value> {
    let mut documents = documents.as_array().unwrap().clone();
    documents.sort_by_key(|own| (own["kind"].to_string(), own["name"].to_string()));
    documents
}

#[test]
fn the_contract_equals_the_recorded_configs_but_for_what_we_add() {
    let Some(dir) = optional_path("TALOSIMG_TEST_RECORDED_DIR", "configs of talosctl 1.14") else {
        return;
    };
    let Some(sandbox) = Sandbox::with_talosctl() else { return };
    sandbox.write_cluster_of_1_14("  kubernetes: v1.37.0-rc.0\n  endpoint: {host: 192.0.2.10}\n");
    sandbox.edit_project("name: lab", "name: example");
    sandbox.edit_project("v1.14.7", "v1.14.0-rc.1");
    for (ours, (name, role, _)) in sandbox.rendered().into_iter().zip(NODES) {
        let path = dir.join(format!("{role}-1.14.yaml"));
        let text = std::fs::read_to_string(path).unwrap();
        sandbox.write(
            "recorded.yaml",
            text.replace("factory.talos.dev", &sandbox.factory.address().to_string()),
        );
        let recorded = json!(sorted(&sandbox.parsed(&["recorded.yaml"])[0]));
        let mut ours = json!(sorted(&without_our_additions(ours, name)));
        // The recording was made without `--additional-sans`.
        for own in ours.as_array_mut().unwrap() {
            own.as_object_mut().unwrap().shift_remove("certExtraSANs");
            own.pointer_mut("/machine/certSANs").into_iter().for_each(|sans| *sans = json!([]));
        }
        adopt_masks(&mut ours, &recorded);
        for (ours, recorded) in sorted(&ours).iter().zip(sorted(&recorded)) {
            assert_eq!(*ours, recorded, "{role}");
        }
        assert_eq!(ours, recorded);
    }
}

#[test]
fn the_contract_equals_a_newer_talosctls_but_for_what_we_add() {
    let (Some(talosctl), Some(sandbox)) = (newer_talosctl(), Sandbox::with_talosctl()) else {
        return;
    };
    sandbox.write_cluster_of_1_14("  kubernetes: v1.36.3\n  endpoint: {host: k8s.example}\n");
    for (ours, (name, role, address)) in sandbox.rendered().into_iter().zip(NODES) {
        let installer = &of_kind(&ours, "UnattendedInstallConfig")["installer"]["image"];
        let generate = format!(
            "{talosctl} gen config lab https://k8s.example:6443 --with-secrets secrets.yaml --talos-version v1.14 \
             --kubernetes-version 1.36.3 --install-image {installer} --additional-sans {address} \
             --with-docs=false --with-examples=false -t {role} -o theirs.yaml --force"
        );
        sandbox.shell(&generate).succeeds();
        let (ours, theirs) = (
            sorted(&without_our_additions(ours, name)),
            sorted(&sandbox.parsed(&["theirs.yaml"])[0]),
        );
        ours.iter().zip(&theirs).for_each(|(ours, theirs)| assert_eq!(ours, theirs, "{role}"));
        assert_eq!(ours.len(), theirs.len());
    }
    sandbox.validate_on_1_14();
}

#[test]
fn every_typed_key_reaches_its_document() {
    let Some(sandbox) = Sandbox::with_talosctl() else { return };
    sandbox.write("rbac.yaml", "kind: A\n");
    let project = "version: 1
talos: v1.14.7
targets: {booted: {type: existing}}
images: {plain: {}, gpu: {extensions: [i915], secureboot: true}}
cluster:
  name: lab
  contract: v1.14
  kubernetes: v1.35.4
  allowSchedulingOnControlPlanes: true
  endpoint: {vip: 127.9.0.10, host: k8s.example}
  sans: [extra.example]
  network: {nodes: [127.9.0.0/24, 'fd00:9::/64'], gateway: [127.9.0.1, 'fd00:9::1'], dns: 127.9.0.2, cni: none, kubeProxy: false,
            domain: lab.local, pods: [127.10.0.0/16, 'fd00:1::/56'], services: [127.11.0.0/16, 'fd00:2::/112']}
  manifests: [rbac.yaml]
  pools:
    cp:
      role: controlplane
      image: plain
      installDisk: {serial: 0123, size: '>= 1TB'}
      taints: {etcd: NoExecute}
      nodes: {cp-1: {ip: [127.9.0.11, 'fd00:9::11'], mac: 3C-EC-EF-00-00-01}}
    web:
      image: plain
      labels: {tier: web}
      nodes: {web-1: {ip: 127.9.0.31, image: gpu, installDisk: /dev/nvme0n1, taints: {gpu: 'true:NoSchedule'}}}
";
    sandbox.write("talosimg.yaml", project);
    let [cp, web] = sandbox.rendered();
    sandbox.validate_on_1_14();
    for (config, kind, pointer, expected) in [
        (&cp, "HostnameConfig", "/hostname", json!("cp-1")),
        (&cp, "KubeClusterConfig", "/endpoint", json!("https://k8s.example:6443")),
        (&cp, "KubeServiceAccountConfig", "/issuer/issuerURL", json!("https://k8s.example:6443")),
        (&cp, "KubeAPIServerConfig", "/image", json!("registry.k8s.io/kube-apiserver:v1.35.4")),
        (&cp, "KubeAPIServerConfig", "/certExtraSANs/0", json!("extra.example")),
        (&cp, "KubeNodeConfig", "/taints", json!({"etcd": ":NoExecute"})),
        (&cp, "KubeNodeConfig", "/nodeIP/validSubnets", json!(["127.9.0.0/24", "fd00:9::/64"])),
        (&cp, "KubeProxyConfig", "/enabled", json!(false)),
        (&cp, "KubeInlineManifestConfig", "/manifest", json!("kind: A\n")),
        (&cp, "ResolverConfig", "/nameservers", json!([{"address": "127.9.0.2"}])),
        (&web, "KubeNetworkConfig", "/dnsDomain", json!("lab.local")),
        (&web, "KubeNetworkConfig", "/podSubnets", json!(["127.10.0.0/16", "fd00:1::/56"])),
        (&web, "KubeNodeConfig", "/labels/tier", json!("web")),
        (
            &web,
            "KubeletConfig",
            "/config/registerWithTaints",
            json!([{"key": "gpu", "value": "true", "effect": "NoSchedule"}]),
        ),
        (
            &web,
            "UnattendedInstallConfig",
            "/provisioning/diskSelector/match",
            json!("disk.dev_path == \"/dev/nvme0n1\""),
        ),
    ] {
        assert_eq!(of_kind(config, kind).pointer(pointer), Some(&expected), "{kind}{pointer}");
    }
    let link = &cp[0]["machine"]["network"]["interfaces"][0];
    assert_eq!(link["addresses"], json!(["127.9.0.11/24", "fd00:9::11/64"]));
    assert_eq!(link["routes"][1], json!({"network": "::/0", "gateway": "fd00:9::1"}));
    assert_eq!(link["vip"]["ip"], "127.9.0.10");
    assert!(of_kind(&cp, "KubeFlannelCNIConfig").is_null());
    let install = |config, pointer| {
        of_kind(config, "UnattendedInstallConfig").pointer(pointer).unwrap().to_string()
    };
    assert!(
        install(&cp, "/provisioning/diskSelector/match").contains(r#"glob(\"0123\", disk.serial)"#)
    );
    assert!(install(&web, "/installer/image").contains("installer-secureboot/"));
    assert!(!install(&cp, "/installer/image").contains("secureboot"));
}

#[test]
fn the_presets_write_documents_and_no_old_field() {
    let Some(sandbox) = Sandbox::with_talosctl() else { return };
    sandbox.write_cluster_of_1_14(
        "  addons: {cilium: {}, talos-ccm: {}, metrics-server: {}, local-path: {}}\n",
    );
    let [cp, web] = sandbox.rendered();
    sandbox.validate_on_1_14();
    assert_eq!(
        of_kind(&web, "KubeletConfig")["extraArgs"],
        json!({"cloud-provider": "external", "rotate-server-certificates": "true"})
    );
    assert_eq!(of_kind(&web, "UserVolumeConfig")["name"], "local-path");
    assert_eq!(of_kind(&cp, "KubeTalosAPIAccessConfig")["allowedRoles"], json!(["os:reader"]));
    assert!(
        of_kind(&cp, "KubeFlannelCNIConfig").is_null() && web[0]["machine"]["kubelet"].is_null()
    );
}

#[test]
fn extra_mounts_bring_back_the_old_kubelet_section() {
    let Some(sandbox) = Sandbox::with_talosctl() else { return };
    let mount = json!([{"destination": "/var/lib/longhorn", "type": "bind", "source": "/var/lib/longhorn", "options": ["bind", "rshared"]}]);
    let argument = "{apiVersion: v1alpha1, kind: KubeletConfig, extraArgs: {v: '2'}}";
    sandbox.write_cluster_of_1_14(&format!(
        "  patches: [{{machine: {{kubelet: {{extraMounts: {mount}}}}}}}, {argument}]\n"
    ));
    let [_, web] = sandbox.rendered();
    sandbox.validate_on_1_14();
    let kubelet = &web[0]["machine"]["kubelet"];
    assert_eq!((&kubelet["extraMounts"], &kubelet["extraArgs"]), (&mount, &json!({"v": "2"})));
    assert_eq!(kubelet["image"], "ghcr.io/siderolabs/kubelet:v1.36.3");
    assert!(of_kind(&web, "KubeletConfig").is_null());
}

#[test]
fn without_the_key_talos_1_14_keeps_the_older_shape() {
    let Some(sandbox) = Sandbox::with_talosctl() else { return };
    sandbox.write_cluster("");
    sandbox.edit_project("v1.12.6", "v1.14.7");
    let [cp, _] = sandbox.rendered();
    assert_eq!(
        (&cp[0]["cluster"]["clusterName"], of_kind(&cp, "KubeClusterConfig")),
        (&json!("lab"), &Value::Null)
    );
    sandbox.validate_on_1_14();
    sandbox.write_cluster("  contract: v1.14\n");
    sandbox.run("render").exits(2).says("v1.14").says("v1.12.6");
}

#[test]
fn an_unknown_minor_renders_with_a_warning_and_a_checked_kubernetes() {
    let Some(sandbox) = Sandbox::with_talosctl() else { return };
    sandbox.write_cluster_of_1_14("  patches: [{apiVersion: v1alpha1, kind: FutureConfig, on: true}, {machine: {future: 1}}]\n");
    sandbox.edit_project("v1.14.7", "v1.15.1");
    sandbox.run("render").succeeds().says("v1.15").says("FutureConfig").says("machine.future");
    let [_, web] = sandbox.rendered();
    assert_eq!(of_kind(&web, "KubeletConfig")["image"], "ghcr.io/siderolabs/kubelet:v1.38.0");
    std::fs::remove_file(sandbox.path("talosimg.lock")).unwrap();
    sandbox.edit_project("  name: lab\n", "  name: lab\n  kubernetes: v1.32.1\n");
    sandbox.run("render").exits(2).says("1.33");
}
