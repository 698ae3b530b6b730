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
    /// The defaults that patches give to such names.
    pub defaults: BTreeMap<String, String>,
    /// The names whose values YAML would read as no text, with whether their files quote them.
    typed: BTreeMap<String, bool>,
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
                let built = text
                    .as_ref()
                    .filter(|text| text.contains("${"))
                    .map(|text| env.filled(text, |_| None));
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
                if text.as_ref().is_some_and(|text| Value::from_plain(text).as_str().is_none()) {
                    env.typed.insert(name.clone(), value.as_written().0.as_str().is_some());
                }
                env.values.insert(name, built.unwrap_or(text));
            }
        }
        Ok(env)
    }

    /// Turns `$NAME` and `${NAME:-default}` into `${NAME}`, and `$$` into `$`.
    pub fn respell(&mut self, text: &str) -> String {
        let (respelt, names) = self.respelt(text);
        for (name, default) in names.into_iter().filter(|(name, _)| !self.values.contains_key(name))
        {
            self.defaults.extend(default.map(|default| (name.clone(), default)));
            self.undefined.insert(name);
        }
        respelt
    }

    /// Lists each placeholder that would get another type. talhelper takes the type from the quotes
    /// around the placeholder, and talosimg from those around the variable's value.
    pub fn report_changed_types(&self, document: &Document, output: &mut Output) {
        for place in document.scalar_locations() {
            let written = place.source.text.get(place.bytes.clone()).unwrap_or_default();
            let bare = written.trim_matches(['"', '\'']);
            let (respelt, is_quoted) = (self.respelt(bare).0, bare != written);
            if let [Part::Name(name)] = variables::parts(&respelt)[..]
                && self.typed.get(name).is_some_and(|is_text| *is_text != is_quoted)
            {
                let hint = if is_quoted {
                    "if it must be text, quote it there"
                } else {
                    "if it must not be text, remove its quotes there"
                };
                output.skip(
                    Some(place),
                    format!("this value now has the type that {name} has in its talenv file"),
                    hint,
                );
            }
        }
    }

    /// Also returns each name that is left as a variable, with its default.
    fn respelt(&self, mut text: &str) -> (String, Vec<(String, Option<String>)>) {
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
                // A variable has one default, so a second one is written out.
                Some(default)
                    if self.defaults.get(name).is_some_and(|own| own != default)
                        || operation.starts_with(':')
                            && self.values.get(name) == Some(&Some(String::new())) =>
                {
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
                    names.push((name.into(), default.map(String::from)));
                    rest
                }
            };
        }
        (respelt + text, names)
    }

    /// The text with its variables filled in. None if one of them is encrypted, or is not set.
    pub fn resolve(&self, text: &str) -> Option<String> {
        self.filled(text, secret::env)
    }

    fn filled(&self, text: &str, environment: fn(&str) -> Option<String>) -> Option<String> {
        let (respelt, names) = self.respelt(text);
        let default = |name: &str| {
            names
                .iter()
                .find(|(own, _)| own == name)?
                .1
                .clone()
                .or(self.defaults.get(name).cloned())
        };
        let parts = variables::parts(&respelt).into_iter().map(|part| match part {
            Part::Text(text) => Some(text.to_owned()),
            Part::Name(name) => self
                .values
                .get(name)
                .cloned()
                .unwrap_or_else(|| environment(name).or_else(|| default(name))),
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
            ("${B:-2}", "${B}"),
            ("${A:-2} ${B:-2} ${B=}", "${A} ${B} "),
            ("^a$ $1 ${A:+x} ${", "^a$ $1 ${A:+x} ${"),
            ("$HOME", "${HOME}"),
        ] {
            assert_eq!(env.respell(theirs), ours);
        }
        assert_eq!(Vec::from_iter(env.undefined), ["B", "HOME"]);
    }
}
