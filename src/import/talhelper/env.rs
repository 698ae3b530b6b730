//! talhelper's variables: its `talenv` files, and the way it spells placeholders.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::super::output::Output;
use crate::error::Result;
use crate::yaml::variables::{self, Part};
use crate::yaml::{self, Document, Value};
use crate::{secret, sops};

/// In the order in which talhelper reads them.
const FILES: [&str; 4] = ["talenv.yaml", "talenv.sops.yaml", "talenv.yml", "talenv.sops.yml"];

#[derive(Default)]
pub struct Env {
    /// None for an encrypted value. Those are never read.
    values: BTreeMap<String, Option<String>>,
    /// The files, as the new project names them.
    pub files: Vec<String>,
    /// The values that talhelper builds from other variables, as it builds them.
    pub built: Vec<(Value, Value)>,
    /// The names that patches use and no file defines. talhelper takes them from the environment.
    pub undefined: BTreeSet<String>,
}

fn name_at(text: &str) -> &str {
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len());
    Some(&text[..end]).filter(|name| variables::is_name(name)).unwrap_or_default()
}

impl Env {
    pub fn read(dir: &Path, output: &mut Output) -> Result<Self> {
        let mut env = Self::default();
        for path in FILES.map(|name| dir.join(name)).into_iter().filter(|path| path.exists()) {
            let documents = Document::parse_all(&path, yaml::read_text(&path)?)?;
            let is_encrypted = sops::is_encrypted(&documents);
            if let Some(other) =
                documents.iter().find(|own| !matches!(own.value(&[]), Some(Value::Map(_))))
            {
                output.skip(
                    other.locate(&[]),
                    "these variables are left out, because they are not a map",
                    "write each as `NAME: value`, and list the file in `varsFrom`",
                );
                continue;
            }
            env.files.push(output.reference(&path)?);
            let documents = documents
                .into_iter()
                .map(|own| if is_encrypted { own.without("sops") } else { own });
            for (name, value) in documents.flat_map(|own| own.children(&[])) {
                let text = value
                    .as_text()
                    .as_str()
                    .filter(|text| !sops::is_ciphertext(text))
                    .map(String::from);
                let built =
                    text.as_ref().filter(|text| text.contains("${")).map(|text| env.resolve(text));
                match &built {
                    Some(Some(text)) => {
                        env.built.push((name.as_str().into(), text.as_str().into()))
                    }
                    Some(None) => output.skip(
                        value.locate(&[]),
                        "this value is built from a variable that is encrypted or not set",
                        "talosimg fills in nothing inside a value; use both variables in the patch",
                    ),
                    None => {}
                }
                env.values.insert(name, built.unwrap_or(text));
            }
        }
        Ok(env)
    }

    /// Turns `$NAME` into `${NAME}` and `$$` into `$`, and settles `${NAME:-default}`.
    pub fn respell(&mut self, text: &str) -> String {
        let (respelt, names) = self.respelt(text);
        self.undefined.extend(names.into_iter().filter(|name| !self.values.contains_key(name)));
        respelt
    }

    fn respelt(&self, mut text: &str) -> (String, Vec<String>) {
        let (mut respelt, mut names) = (String::new(), Vec::new());
        while let Some((before, after)) = text.split_once('$') {
            respelt += before;
            let braced = after.strip_prefix('{').and_then(|rest| rest.split_once('}'));
            let (inner, rest) = braced.unwrap_or_else(|| after.split_at(name_at(after).len()));
            let (name, operation) = inner.split_at(name_at(inner).len());
            let default = operation.trim_start_matches(':').strip_prefix(['-', '=']);
            text = match default {
                _ if after.starts_with('$') => {
                    respelt += if after.starts_with("${") { "$$" } else { "$" };
                    &after[1..]
                }
                Some(default) if !self.values.contains_key(name) => {
                    respelt += default;
                    rest
                }
                // talhelper itself fails on a single `$patch`, so that was never a variable.
                _ if name.is_empty()
                    || inner == "patch" && braced.is_none()
                    || !operation.is_empty() && default.is_none() =>
                {
                    respelt.push('$');
                    after
                }
                _ => {
                    respelt += &format!("${{{name}}}");
                    names.push(name.into());
                    rest
                }
            };
        }
        (respelt + text, names)
    }

    /// The text with its variables filled in. None if one of them is encrypted, or is not set.
    pub fn resolve(&self, text: &str) -> Option<String> {
        let (respelt, _) = self.respelt(text);
        let parts = variables::parts(&respelt).into_iter().map(|part| match part {
            Part::Text(text) => Some(text.to_owned()),
            Part::Name(name) => self.values.get(name).cloned().unwrap_or_else(|| secret::env(name)),
        });
        parts.collect()
    }

    /// Like [`Self::resolve`], for every text in `value`.
    pub fn resolve_all(&self, value: &Value) -> Option<Value> {
        let entry = |(key, value): &(Value, Value)| Some((key.clone(), self.resolve_all(value)?));
        match value {
            Value::String(text) => self.resolve(text).map(Value::String),
            Value::List(items) => items
                .iter()
                .map(|item| self.resolve_all(item))
                .collect::<Option<_>>()
                .map(Value::List),
            Value::Map(entries) => entries.iter().map(entry).collect::<Option<_>>().map(Value::Map),
            other => Some(other.clone()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_placeholder_keeps_its_meaning() {
        let mut env = Env { values: [("A".into(), Some("1".into()))].into(), ..Env::default() };
        for (theirs, ours) in [
            ("$$patch", "$patch"),
            ("$patch", "$patch"),
            ("$A-${A}.x", "${A}-${A}.x"),
            ("$${A} $$A", "$${A} $A"),
            ("${A:-2} ${B:-2} ${B=}", "${A} 2 "),
            ("^a$ $1 ${A:+x} ${", "^a$ $1 ${A:+x} ${"),
            ("$HOME", "${HOME}"),
        ] {
            assert_eq!(env.respell(theirs), ours);
        }
        assert_eq!(Vec::from_iter(env.undefined), ["HOME"]);
    }
}
