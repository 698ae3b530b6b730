//! Lists the differences between two machine configs, with secrets redacted so that they can be
//! shown.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::config::MachineConfig;
use crate::secret::Secret;
use crate::yaml::Value;

const REDACTED: &str = "[redacted]";
/// A value is redacted if its path contains one of these words. Fixed paths would not do, because a
/// patch can put a secret anywhere.
const SECRET_WORDS: [&str; 12] = [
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
];
/// The paths that talosimg fills from keys of the project. Their values are not secret, so they are
/// shown even when they are removed.
const GENERATED: [&str; 8] = [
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

/// Maps each path to its scalars. In a path, a list item is identified by its `name`, or else by
/// its index. A list of scalars has one path for all its items.
fn flatten(config: &MachineConfig) -> BTreeMap<String, Vec<Value>> {
    fn walk(path: String, value: &Value, found: &mut BTreeMap<String, Vec<Value>>) {
        match value {
            Value::Map(entries) if !entries.is_empty() => {
                for (key, value) in entries {
                    let dot = if path.is_empty() { "" } else { "." };
                    walk(format!("{path}{dot}{}", key.text()), value, found);
                }
            }
            Value::List(items) if !items.iter().all(Value::is_scalar) => {
                for (index, item) in items.iter().enumerate() {
                    let name = item.get("name").map_or(index.to_string(), Value::text);
                    walk(format!("{path}[{name}]"), item, found);
                }
            }
            Value::List(items) => found.entry(path).or_default().extend(items.iter().cloned()),
            value => found.entry(path).or_default().push(value.clone()),
        }
    }
    let mut found = BTreeMap::new();
    for document in config.documents() {
        let name = document.get("name").map(|name| format!("[{}]", name.text()));
        let kind = document.get("kind").map(|kind| kind.text() + &name.unwrap_or_default());
        walk(kind.unwrap_or_default(), document, &mut found);
    }
    found
}

fn looks_secret(path: &str, text: &str) -> bool {
    let (path, text) = (path.to_ascii_lowercase(), text.to_ascii_lowercase());
    let has_secret_word = |name: &str| SECRET_WORDS.iter().any(|word| name.contains(word));
    has_secret_word(&path) && !path.contains("taints")
        || text.contains('\n')
        || text.contains("://") && text.contains(['@', '?'])
        || text.rsplit_once('=').is_some_and(|(name, _)| has_secret_word(name))
}

/// `encrypted` holds the values that came out of encrypted files.
pub fn changes(from: &MachineConfig, to: &MachineConfig, encrypted: &[Secret]) -> Vec<Change> {
    let (from, to) = (flatten(from), flatten(to));
    let paths: BTreeSet<&String> = from.keys().chain(to.keys()).collect();
    let change = |path: &String| {
        let [old, new] = [&from, &to].map(|side| side.get(path).map_or(&[][..], Vec::as_slice));
        let is_secret = old.iter().chain(new).map(Value::text).any(|text| {
            looks_secret(path, &text) || encrypted.iter().any(|known| known.expose() == text)
        });
        // A removed value came from a patch that is gone. That patch may have been encrypted, so
        // the value is redacted.
        let is_untraceable =
            old.len() > new.len() && !GENERATED.iter().any(|own| path.starts_with(own));
        let shown = |values: &[Value], is_secret| {
            let texts: Vec<String> = values.iter().map(Value::text).collect();
            let text = if is_secret { REDACTED.into() } else { texts.join(", ") };
            (!values.is_empty()).then(|| text.replace(char::is_control, " "))
        };
        (old != new).then(|| Change {
            path: path.clone(),
            from: shown(old, is_secret || is_untraceable),
            to: shown(new, is_secret),
        })
    };
    paths.into_iter().filter_map(change).collect()
}

/// Redacts the config's secrets from a node's error message, which may quote the config.
pub fn redact(text: &str, config: &MachineConfig, encrypted: &[Secret]) -> String {
    let mut secrets: Vec<String> = encrypted.iter().map(|known| known.expose().into()).collect();
    for (path, values) in flatten(config) {
        secrets.extend(values.iter().map(Value::text).filter(|text| looks_secret(&path, text)));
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
