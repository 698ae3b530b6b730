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
