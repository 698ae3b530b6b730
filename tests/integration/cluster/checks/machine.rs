//! Checks of files, component flags, extensions and disk encryption.

use super::Expected::{Refused, Silent, Warned};
use super::{ON_PROXMOX, RenderFixture, document};

#[test]
fn files_that_fail_each_boot_are_refused() {
    let Some(fixture) = RenderFixture::new() else { return };
    let outside = Refused("p.yaml:4", "is created outside /var");
    for (file, expected) in [
        ("path: /opt/motd, op: create", outside),
        ("path: /variable/motd, op: create", outside),
        ("path: /etc/cri/conf.d/30-mine.part, op: create", outside),
        ("path: /etc/kubernetes/manifests/deeper/a.yaml, op: create", outside),
        ("path: /var/motd", Refused("p.yaml:4", "/var/motd has no `op`")),
        ("path: /var/motd, op: write", Refused("p.yaml:4", "has an unknown `op`")),
        ("path: /etc/cri/conf.d/20-customization.part, op: create", Silent),
        ("path: /etc/kubernetes/manifests/a.yaml, op: create", Silent),
        ("path: /etc/nfsmount.conf, op: overwrite", Silent),
    ] {
        let patch = format!("machine:\n  files:\n  - {{path: /var/a, op: create}}\n  - {{{file}}}");
        fixture.check(&[], &patch, expected);
    }
}

#[test]
fn flags_that_talos_reserves_are_refused_by_its_version() {
    let Some(fixture) = RenderFixture::new() else { return };
    for (talos, section, flag, is_denied) in [
        ("v1.12.6", "cluster/apiServer", "etcd-servers", true),
        ("v1.12.6", "cluster/apiServer", "audit-log-maxage", false),
        ("v1.8.4", "cluster/apiServer", "authorization-config", false),
        ("v1.9.6", "cluster/apiServer", "authorization-config", true),
        ("v1.13.9", "cluster/apiServer", "tls-min-version", false),
        ("v1.14.0", "cluster/apiServer", "tls-min-version", true),
        ("v1.12.6", "cluster/controllerManager", "root-ca-file", true),
        ("v1.12.6", "cluster/controllerManager", "kubeconfig", false),
        ("v1.12.6", "cluster/scheduler", "config", true),
        ("v1.12.6", "cluster/proxy", "kubeconfig", true),
        ("v1.12.6", "cluster/etcd", "listen-client-urls", true),
        ("v1.12.6", "cluster/etcd", "listen-metrics-urls", false),
        ("v1.13.9", "cluster/etcd", "experimental-initial-corrupt-check", true),
        ("v1.13.9", "cluster/etcd", "feature-gates", false),
        ("v1.14.0", "cluster/etcd", "feature-gates", true),
        ("v1.12.6", "machine/kubelet", "cert-dir", true),
    ] {
        let patch = format!("{}:\n    extraArgs:\n      {flag}: x", section.replace('/', ":\n  "));
        let phrase = format!("the flag `{flag}`");
        let expected = if is_denied { Refused("p.yaml:4", &phrase) } else { Silent };
        fixture.check(&[("v1.12.6", talos)], &patch, expected);
    }
    let off = "machine: {controlPlane: {scheduler: {disabled: true}}}\ncluster: {scheduler: {extraArgs: {config: x}}}";
    fixture.check(&[], off, Silent);
    fixture.check(
        &[],
        "machine: {kubelet: {extraConfig: {port: 1}}}",
        Refused("p.yaml:1", "`port`"),
    );
}

#[test]
fn an_extension_that_waits_for_its_config_is_named() {
    let Some(fixture) = RenderFixture::new() else { return };
    let config =
        |name| document("ExtensionServiceConfig", &format!("name: {name}, environment: [A=b]"));
    for (extension, patch, expected) in [
        ("tailscale", String::new(), Warned("talosimg.yaml:3", "`name: tailscale`")),
        ("siderolabs/nut-client", config("nut"), Warned("talosimg.yaml:3", "`name: nut-client`")),
        ("tailscale", config("tailscale"), Silent),
        ("multipath-tools, iscsi-tools", String::new(), Silent),
    ] {
        fixture.check(
            &[("extensions: []", &format!("extensions: [{extension}]"))],
            &patch,
            expected,
        );
    }
    fixture.0.write("cp.yaml", config("lldpd"));
    let only_worker = Warned("talosimg.yaml:3", ": web-1: the extension lldpd");
    fixture.check(&[("extensions: []", "extensions: [lldpd]")], "", only_worker);
}

#[test]
fn install_extensions_are_warned_of_where_they_do_nothing() {
    let Some(fixture) = RenderFixture::new() else { return };
    let patch = "machine:\n  install:\n    extensions: [{image: registry.invalid/a:1}]";
    fixture.check(&[("v1.12.6", "v1.10.8")], patch, Warned("p.yaml:3", "the image's `extensions`"));
    fixture.check(&[("v1.12.6", "v1.9.6")], patch, Silent);
}

#[test]
fn a_tpm_key_needs_a_tpm_and_secure_boot() {
    let Some(fixture) = RenderFixture::new() else { return };
    let encryption = |keys| format!("{{provider: luks2, keys: [{keys}]}}");
    let (only, with_spare) =
        (encryption("{slot: 0, tpm: {}}"), encryption("{slot: 0, tpm: {}}, {slot: 1, nodeID: {}}"));
    let old =
        |encryption| format!("machine: {{systemDiskEncryption: {{ephemeral: {encryption}}}}}");
    let new = document("VolumeConfig", &format!("name: STATE, encryption: {only}"));
    let secure = ("extensions: []", "secureboot: true");
    let no_tpm = ("host: pve1", "host: pve1, machine: {tpm: false}");
    for (edits, patch, expected) in [
        (
            ON_PROXMOX.to_vec(),
            old(&only),
            Warned("p.yaml:1", "EPHEMERAL: its only key is `tpm`, and the VM"),
        ),
        (ON_PROXMOX.to_vec(), new.clone(), Warned("p.yaml:2", "`secureboot: true`")),
        (
            [&ON_PROXMOX[..], &[secure, no_tpm]].concat(),
            new.clone(),
            Warned("p.yaml:2", "`tpm: true`"),
        ),
        (vec![], new.clone(), Warned("p.yaml:2", "not for Secure Boot")),
        ([&ON_PROXMOX[..], &[secure]].concat(), new, Silent),
        (vec![secure], old(&only), Silent),
        (ON_PROXMOX.to_vec(), old(&with_spare), Silent),
    ] {
        fixture.check(&edits, &patch, expected);
    }
}

#[test]
fn changing_a_file_below_var_that_nothing_creates_is_warned_of() {
    let Some(fixture) = RenderFixture::new() else { return };
    let missing = Warned("p.yaml:4", "use `op: create`");
    for (file, expected) in [
        ("path: /var/etc/b, op: overwrite", missing),
        ("path: /var/etc/b, op: append", missing),
        ("path: /var/a, op: append", Silent),
    ] {
        let patch = format!("machine:\n  files:\n  - {{path: /var/a, op: create}}\n  - {{{file}}}");
        fixture.check(&[], &patch, expected);
    }
}
