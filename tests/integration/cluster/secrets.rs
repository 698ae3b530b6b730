//! The secrets file: its formats, its encryption, and damage to it.

use serde_json::Value;

use crate::sandbox::{Sandbox, installed, names_in};

#[test]
fn talosctl_takes_our_secrets_and_talosconfig() {
    let Some(sandbox) = Sandbox::with_talosctl() else { return };
    std::fs::remove_file(sandbox.path("secrets.yaml")).unwrap();
    sandbox.run("render").succeeds();
    let script =
        "talosctl gen config lab https://127.0.0.11:6443 --with-secrets secrets.yaml -o theirs
                  talosctl gen secrets --from-controlplane-config out/cp-1.yaml -o again.yaml
                  talosctl --talosconfig out/talosconfig config info";
    let info = sandbox.shell(script).succeeds().stdout;
    assert!(info.contains("os:admin") && info.contains("127.0.0.11"), "{info}");
    assert!(sandbox.read("again.yaml") == sandbox.read("secrets.yaml"));
    let labels = sandbox.shell("sed -n 's/^ *key: //p' secrets.yaml | while read -r key; do echo $key | base64 -d | head -1; done");
    let kinds: Vec<&str> =
        labels.stdout.lines().map(|line| line.split(' ').nth(1).unwrap()).collect();
    assert_eq!(kinds, ["EC", "EC", "EC", "RSA", "ED25519"]);
}

#[test]
fn missing_foreign_or_mismatched_secrets_are_refused() {
    let Some(sandbox) = Sandbox::with_talosctl() else { return };
    sandbox.run("render").succeeds();
    let (own, config) = (sandbox.text("secrets.yaml"), sandbox.read("out/cp-1.yaml"));
    sandbox.shell("talosctl gen secrets --force").succeeds();
    sandbox.run("render").exits(2).says("and the lock to cluster");

    let keys: Vec<&str> =
        own.lines().filter_map(|line| line.trim().strip_prefix("key: ")).collect();
    sandbox.write("secrets.yaml", own.replace(keys[1], keys[0]));
    sandbox
        .run("render")
        .exits(2)
        .says("certs.k8s: the key does not belong")
        .never_says(&keys[0][60..90]);

    std::fs::remove_file(sandbox.path("secrets.yaml")).unwrap();
    sandbox.run("render").exits(2).says("secrets.yaml is missing");
    assert!(!sandbox.path("secrets.yaml").exists() && sandbox.read("out/cp-1.yaml") == config);
}

#[test]
fn sops_files_are_made_and_read_in_memory() {
    if !installed(&["sops", "age-keygen"]) {
        return;
    }
    let mut sandbox = Sandbox::new();
    sandbox.write_cluster(
        "  secrets: secrets.sops.yaml\n  patches: [patch.yaml]\n  manifests: [token.sops.yaml]\n",
    );
    sandbox.write("patch.yaml", "machine: {env: {TOKEN: from-the-patch}}\n");
    sandbox.write("token.sops.yaml", "stringData: {token: from-the-manifest}\n");
    sandbox.run("render").exits(2).says("sops failed");
    assert_eq!(names_in(&sandbox.path("")), ["patch.yaml", "talosimg.yaml", "token.sops.yaml"]);

    let set_up =
        "age-keygen -o key; echo \"creation_rules: [{age: $(age-keygen -y key)}]\" >.sops.yaml
                  sops -e -i patch.yaml; sops -e -i token.sops.yaml";
    sandbox.shell(set_up).succeeds();
    sandbox.run("render").exits(2).says("patch.yaml");
    sandbox.set_env("SOPS_AGE_KEY_FILE", "key");
    sandbox.run("render").succeeds();
    let config = sandbox.text("out/cp-1.yaml");
    assert!(
        config.contains("TOKEN: from-the-patch") && config.contains("token: from-the-manifest")
    );
    assert!(!sandbox.text("secrets.sops.yaml").contains("LS0tLS1CRUdJTi"));
    sandbox.run("render").succeeds();
    assert!(sandbox.text("out/cp-1.yaml") == config);
}

/// Rewrites the secrets as JSON, after `edit`.
fn edit_secrets(sandbox: &Sandbox, original: &Value, edit: impl FnOnce(&mut Value)) {
    let mut secrets = original.clone();
    edit(&mut secrets);
    sandbox.write("secrets.yaml", format!("{secrets:#}"));
}

#[test]
fn a_damaged_value_is_named() {
    let Some(sandbox) = Sandbox::with_talosctl() else { return };
    let original = sandbox.parsed(&["secrets.yaml"]).remove(0)[0].take();
    for (pointer, cut, code, phrase) in [
        ("/cluster/secret", 7, 2, "cluster.secret: it is not valid base64"),
        ("/secrets/secretboxencryptionsecret", 7, 2, "secretboxencryptionsecret: it is not valid"),
        (
            "/secrets/secretboxencryptionsecret",
            12,
            2,
            "secretboxencryptionsecret: it holds 24 bytes",
        ),
        ("/secrets/secretboxencryptionsecret", 44, 2, "secretboxencryptionsecret: it is missing"),
        ("/secrets/bootstraptoken", 7, 2, "secrets.bootstraptoken: it is not 6 and 16"),
        ("/certs/etcd/key", 7, 2, "certs.etcd: `key` is not"),
        ("/certs/os/crt", 8, 2, "certs.os: `crt` is not"),
        ("/certs/k8sserviceaccount/key", 7, 2, "certs.k8sserviceaccount: `key` is not"),
        ("/trustdinfo/token", 23, 2, "trustdinfo.token: it is empty"),
        ("/trustdinfo/token", 7, 0, "trustdinfo.token: it is not 6 and 16"),
    ] {
        let whole = original.pointer(pointer).unwrap().as_str().unwrap();
        edit_secrets(&sandbox, &original, |secrets| {
            *secrets.pointer_mut(pointer).unwrap() = whole[..whole.len() - cut].into();
        });
        sandbox
            .run("render")
            .exits(code)
            .says("secrets.yaml:")
            .says(phrase)
            .never_says(&whole[..14]);
    }
}

#[test]
fn both_encryption_secrets_reach_the_control_planes() {
    let Some(sandbox) = Sandbox::with_talosctl() else { return };
    let original = sandbox.parsed(&["secrets.yaml"]).remove(0)[0].take();
    let old_key = "MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=";
    edit_secrets(&sandbox, &original, |secrets| {
        secrets["secrets"]["aescbcencryptionsecret"] = old_key.into();
    });
    sandbox.run("render").succeeds().never_says("warning");
    sandbox.shell("talosctl validate -m metal --strict -c out/cp-1.yaml").succeeds();
    let cluster = &sandbox.parsed(&["out/cp-1.yaml"])[0][0]["cluster"];
    assert_eq!(cluster["aescbcEncryptionSecret"], old_key);
    assert_eq!(
        cluster["secretboxEncryptionSecret"],
        original["secrets"]["secretboxencryptionsecret"]
    );
    assert!(!sandbox.text("out/web-1.yaml").contains("EncryptionSecret"));
}

#[test]
fn terraforms_secrets_give_the_same_configs() {
    let Some(sandbox) = Sandbox::with_talosctl() else { return };
    sandbox.run("render").succeeds();
    let config = sandbox.text("out/cp-1.yaml");
    let mut respelt = sandbox.parsed(&["secrets.yaml"])[0][0].to_string();
    for (ours, theirs) in [
        ("crt", "cert"),
        ("k8saggregator", "k8s_aggregator"),
        ("k8sserviceaccount", "k8s_serviceaccount"),
        ("bootstraptoken", "aescbc_encryption_secret\":null,\"bootstrap_token"),
        ("secretboxencryptionsecret", "secretbox_encryption_secret"),
    ] {
        respelt = respelt.replace(&format!("\"{ours}\""), &format!("\"{theirs}\""));
    }
    for wrapper in [
        "X",
        r#"{"machine_secrets": X}"#,
        r#"{"machine_secrets": {"sensitive": true, "value": X}}"#,
    ] {
        sandbox.delete_outputs();
        sandbox.write("secrets.yaml", wrapper.replace('X', &respelt));
        sandbox.run("render").succeeds().never_says("warning");
        assert!(sandbox.text("out/cp-1.yaml") == config, "{wrapper}");
    }
    sandbox.write("secrets.yaml", config.split("---\n").next().unwrap());
    sandbox.run("render").exits(2).says("--from-controlplane-config");
}
