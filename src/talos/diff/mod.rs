//! Lists the differences between two machine configs, with secrets redacted so that they can be
//! shown.

mod flatten;
mod moved;

use std::collections::BTreeSet;

use serde::Serialize;

use self::flatten::{Paths, Scalar, flatten, flatten_untyped};
use super::config::MachineConfig;
use super::{identity, schema};
use crate::error::Error;
use crate::secret::Secret;
use crate::yaml::Value;

/// The path of the change that stands for a move to contract v1.14.
pub const SHAPE: &str = "shape";
pub const REDACTED: &str = "[redacted]";
/// A value is redacted if its path contains one of these words. Fixed paths would not do, because a
/// patch can put a secret anywhere.
const SECRET_WORDS: [&str; 14] = [
    "key",
    "token",
    "secret",
    "passw",
    "passphrase",
    "auth",
    "credential",
    "content",
    "env",
    "header",
    "crt",
    ".pods[",
    "].pod.",
    "].manifest",
];
/// The paths that talosimg fills from keys of the project. Their values are not secret, so they are
/// shown even when they are removed.
const GENERATED: [&str; 16] = [
    "KubeAPIServerConfig.certExtraSANs",
    "KubeFlannelCNIConfig.",
    "KubeNodeConfig.labels.",
    "KubeNodeConfig.taints.",
    "KubeletConfig.config.registerWithTaints",
    "ResolverConfig.nameservers",
    "UnattendedInstallConfig.",
    SHAPE,
    "cluster.allowSchedulingOnControlPlanes",
    "cluster.apiServer.certSANs",
    "machine.certSANs",
    "machine.install.",
    "machine.kubelet.extraConfig.registerWithTaints",
    "machine.network.",
    "machine.nodeLabels.",
    "machine.nodeTaints.",
];
/// Shorter values, such as `true` or `0644`, are not redacted from a message, because that would
/// hide unrelated text.
const SHORTEST_SECRET: usize = 6;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Change {
    pub path: String,
    pub from: Option<String>,
    pub to: Option<String>,
}

fn looks_secret(path: &str, text: &str) -> bool {
    // The names of these kinds say nothing about their values.
    let path = path
        .trim_start_matches("KubeAuthenticationConfig")
        .trim_start_matches("KubeAuthorizerConfig");
    let (path, text) = (path.to_ascii_lowercase(), text.to_ascii_lowercase());
    let has_secret_word = |name: &str| SECRET_WORDS.iter().any(|word| name.contains(word));
    has_secret_word(&path) && !path.contains("taints")
        || text.contains('\n')
        || text.contains("://") && text.contains(['@', '?'])
        || text.rsplit_once('=').is_some_and(|(name, _)| has_secret_word(name))
}

/// `encrypted` holds the values that came out of encrypted files.
pub fn changes(from: &MachineConfig, to: &MachineConfig, encrypted: &[Secret]) -> Vec<Change> {
    let is_move = !from.has_documents_shape() && to.has_documents_shape();
    let has_same_encryption = is_move && identity::has_same_encryption(from, to);
    let (mut from, mut to) = (flatten(from), flatten(to));
    if is_move {
        moved::align(&mut from, &mut to, has_same_encryption);
    }
    compare(&from, &to, encrypted)
}

/// The differences between two sets of Helm values.
pub fn changed_values(from: &Value, to: &Value, encrypted: &[Secret]) -> Vec<Change> {
    let [from, to] = [from, to].map(|values| flatten_untyped("values", values));
    compare(&from, &to, encrypted)
}

fn compare(from: &Paths, to: &Paths, encrypted: &[Secret]) -> Vec<Change> {
    let paths: BTreeSet<&String> = from.keys().chain(to.keys()).collect();
    let change = |path: &String| {
        let [old, new] = [from, to].map(|side| side.get(path).map_or(&[][..], Vec::as_slice));
        if old == new {
            return None;
        }
        let is_secret = old.iter().chain(new).any(|Scalar { text, is_switch, .. }| {
            !is_switch
                && (looks_secret(path, text)
                    || encrypted.iter().any(|known| known.expose() == text))
        });
        // A removed value came from a patch that is gone. That patch may have been encrypted, so
        // the value is redacted.
        let is_untraceable = old.len() > new.len()
            && !old[0].is_switch
            && !GENERATED.iter().any(|own| path.starts_with(own));
        let shown = |values: &[Scalar], is_secret| {
            let texts: Vec<&str> = values.iter().map(|value| value.text.as_str()).collect();
            let text = if is_secret { REDACTED.into() } else { texts.join(", ") };
            (!values.is_empty()).then(|| text.replace(char::is_control, " "))
        };
        Some(Change {
            path: redact_keys(path, encrypted),
            from: shown(old, is_secret || is_untraceable),
            to: shown(new, is_secret),
        })
    };
    paths.into_iter().filter_map(change).collect()
}

/// A variable can put an encrypted value into a key or a name, and so into a path.
fn redact_keys(path: &str, encrypted: &[Secret]) -> String {
    encrypted.iter().map(Secret::expose).fold(path.into(), |path: String, secret| {
        let path = path.replace(&format!("[{secret}]"), &format!("[{REDACTED}]"));
        // Talos's own names must stay readable.
        match secret.len() >= SHORTEST_SECRET && !schema::mentions(secret) {
            true => path.replace(secret, REDACTED),
            false => path,
        }
    })
}

/// Redacts the encrypted values from an error of our own, which may quote a name or a setting.
pub fn redact_error(mut error: Error, encrypted: &[Secret]) -> Error {
    for problem in &mut error.problems {
        problem.message = redact_keys(&problem.message, encrypted);
        problem.hint = problem.hint.as_ref().map(|hint| redact_keys(hint, encrypted));
    }
    error
}

/// Redacts the config's secrets from a node's error message, which may quote the config.
pub fn redact(text: &str, config: &MachineConfig, encrypted: &[Secret]) -> String {
    let mut secrets: Vec<String> = encrypted.iter().map(|known| known.expose().into()).collect();
    for (path, values) in flatten(config) {
        secrets.extend(
            values.into_iter().map(|value| value.text).filter(|text| looks_secret(&path, text)),
        );
    }
    let lines = secrets.iter().flat_map(|secret| secret.lines()).map(str::trim);
    lines
        .filter(|line| line.len() >= SHORTEST_SECRET)
        .fold(text.into(), |text, line| text.replace(line, REDACTED))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(from: &str, to: &str) -> Vec<String> {
        let [from, to] = [from, to].map(|text| MachineConfig::parse(&Secret::new(text)).unwrap());
        let changes = changes(&from, &to, &[Secret::new("from-sops")]).into_iter();
        let line = |Change { path, from, to }| {
            format!("{path}: {} > {}", from.unwrap_or_default(), to.unwrap_or_default())
        };
        changes.map(line).collect()
    }

    #[test]
    fn order_and_spelling_are_no_change() {
        assert_eq!(shown("{a: 1, b: ['x'], c: []}", "# note\nb:\n- x\na: 1"), [""; 0]);
        assert_eq!(shown("a: [x, y]", "a: [y, x]"), ["a: x, y > y, x"]);
        assert_eq!(shown("a: [{name: x}]", "a: [{name: w}, {name: x}]"), ["a[w].name:  > w"]);
    }

    #[test]
    fn what_talos_reads_alike_is_no_change() {
        for (from, to) in [
            ("machine: {files: [{permissions: 0o644}]}", "machine: {files: [{permissions: 420}]}"),
            ("machine: {sysctls: {a: 1}, network: {}}", "machine: {sysctls: {a: '1'}}"),
            ("machine: {time: {bootTimeout: 90m}}", "machine: {time: {bootTimeout: 1h30m0s}}"),
            ("machine: {install: {disk: '', wipe: yes}}", "machine: {install: {wipe: true}}"),
        ] {
            assert_eq!(shown(from, to), [""; 0]);
        }
        for (from, to) in [
            ("machine: {nodeLabels: {}}", "machine: {nodeLabels: {a: ''}}"),
            ("machine: {install: {}}", "machine: {install: {wipe: false}}"),
            (
                "machine: {kubelet: {extraConfig: {a: 1}}}",
                "machine: {kubelet: {extraConfig: {a: '1'}}}",
            ),
            ("{kind: ZswapConfig}", "{kind: ZswapConfig, maxPoolPercent: 0}"),
        ] {
            assert_eq!(shown(from, to).len(), 1, "{to}");
        }
    }

    #[test]
    fn secrets_are_hidden_on_both_sides() {
        for (from, to) in [
            ("a: {auth: {user: old}}", "a: {auth: {user: new}}"),
            ("a: {privateKey: old}", "a: {privateKey: new}"),
            ("a: [--token=old]", "a: [-v]"),
            ("a: https://me:old@proxy", "a: https://proxy"),
            ("a: \"two\\nlines\"", "a: one"),
            ("a: old", "a: from-sops"),
        ] {
            let lines = shown(from, to);
            assert!(
                matches!(&lines[..], [line] if line.ends_with(": [redacted] > [redacted]")),
                "{lines:?}"
            );
        }
    }

    #[test]
    fn a_removed_value_is_hidden_unless_we_wrote_it() {
        assert_eq!(shown("a: [x, y]\nb: z", "a: [x]"), ["a: [redacted] > x", "b: [redacted] > "]);
        assert_eq!(
            shown("machine: {certSANs: [x, y]}", "machine: {certSANs: [x]}"),
            ["machine.certSANs: x, y > x"]
        );
    }
}
