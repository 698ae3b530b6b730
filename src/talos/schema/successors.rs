//! Which document takes the place of which fields of the v1alpha1 document.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::LazyLock;

use serde::Deserialize;

use crate::yaml::{self, Value};

pub static SUCCESSORS: LazyLock<Vec<Successor>> =
    LazyLock::new(|| yaml::built_in(include_str!("successors.yaml")));

/// Each moved field, by its second key. The checks look up many fields of each config.
static BY_SECTION: LazyLock<HashMap<&str, Vec<MovedField>>> = LazyLock::new(|| {
    let mut sections: HashMap<&str, Vec<MovedField>> = HashMap::new();
    for field in SUCCESSORS.iter().flat_map(Successor::fields) {
        sections
            .entry(field.old.keys().get(1).copied().unwrap_or_default())
            .or_default()
            .push(field);
    }
    sections
});

/// Keys that are written with dots between them.
#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(from = "String")]
pub struct KeyPath(Vec<&'static str>);

/// `successors.yaml` says what each of these means.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Successor {
    pub kind: String,
    pub name: Option<String>,
    with: Option<String>,
    rejects: Vec<KeyPath>,
    rejects_set: Vec<KeyPath>,
    same: BTreeMap<KeyPath, KeyPath>,
    inverted: BTreeMap<KeyPath, KeyPath>,
    reshaped: BTreeMap<KeyPath, KeyPath>,
    pub kept: Vec<KeyPath>,
    advice: BTreeMap<KeyPath, String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Same,
    Inverted,
    Reshaped,
}

/// A field of the v1alpha1 document, and its place in a later document.
#[derive(Clone, Copy)]
pub struct MovedField {
    pub old: &'static KeyPath,
    pub document: &'static Successor,
    pub new: &'static KeyPath,
    pub form: Form,
}

impl From<String> for KeyPath {
    fn from(text: String) -> Self {
        // Only the built-in table has these, and it lives as long as the program.
        Self(text.leak().split_terminator('.').collect())
    }
}

impl KeyPath {
    pub fn keys(&self) -> &[&'static str] {
        &self.0
    }

    /// Whether one of the two paths leads through the other.
    pub fn overlaps(&self, other: &[&str]) -> bool {
        self.0.iter().zip(other).all(|(own, other)| own == other)
    }
}

impl fmt::Display for KeyPath {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0.join("."))
    }
}

impl Successor {
    pub fn describes(&self, document: &Value) -> bool {
        let text = |key| document.get(key).and_then(Value::as_str);
        text("kind") == Some(&self.kind)
            && self.name.as_deref().is_none_or(|name| text("name") == Some(name))
    }

    pub fn fields(&'static self) -> impl Iterator<Item = MovedField> {
        let forms = [
            (&self.same, Form::Same),
            (&self.inverted, Form::Inverted),
            (&self.reshaped, Form::Reshaped),
        ];
        forms.into_iter().flat_map(move |(fields, form)| {
            fields.iter().map(move |(old, new)| MovedField { old, document: self, new, form })
        })
    }

    /// The fields of `main` that Talos rejects beside this kind of document.
    pub fn rejected_in<'a>(&'a self, main: &'a Value) -> impl Iterator<Item = &'a KeyPath> {
        let value = |path: &KeyPath| main.at(path.keys()).filter(|value| **value != Value::Null);
        let is_set = |value: &Value| {
            value.as_bool().unwrap_or_else(|| value.leaves().iter().any(|leaf| leaf.text() != ""))
        };
        let present = self.rejects.iter().filter(move |path| value(path).is_some());
        present.chain(self.rejects_set.iter().filter(move |path| value(path).is_some_and(is_set)))
    }

    /// Whether `document` is of this kind, and has what makes it clash with the old fields.
    pub fn can_clash(&self, document: &Value) -> bool {
        let is_filled = |key: &String| document.get(key).is_some_and(|it| !it.entries().is_empty());
        self.describes(document) && self.with.as_ref().is_none_or(is_filled)
    }

    /// Whether Talos rejects this kind of document beside that whole section.
    pub fn replaces(&self, section: &[&str]) -> bool {
        self.rejects.iter().any(|path| path.keys() == section)
    }

    pub fn advice(&self, old: &[&str]) -> Option<&str> {
        self.advice.iter().find(|(path, _)| path.keys() == old).map(|(_, text)| text.as_str())
    }
}

impl MovedField {
    /// The field that is `path` or contains it, with the keys that lead on from it to `path`.
    pub fn of<'p, 'k>(path: &'p [&'k str]) -> Option<(Self, &'p [&'k str])> {
        let fields = BY_SECTION.get(path.get(1)?)?;
        fields.iter().find_map(|field| Some((*field, path.strip_prefix(field.old.keys())?)))
    }

    pub fn all() -> impl Iterator<Item = Self> {
        SUCCESSORS.iter().flat_map(Successor::fields)
    }

    /// Names the new place, as in "`config` of a KubeletConfig document".
    pub fn new_form(&self) -> String {
        let kind = &self.document.kind;
        let article = if kind.starts_with(['A', 'E', 'I', 'O', 'U']) { "an" } else { "a" };
        let name =
            self.document.name.iter().map(|name| format!(" named {name}")).collect::<String>();
        match (self.new.keys(), self.form) {
            ([], _) => format!("{article} {kind} document{name}"),
            (_, Form::Inverted) => {
                format!("its opposite, `{}` of {article} {kind} document{name}", self.new)
            }
            _ => format!("`{}` of {article} {kind} document{name}", self.new),
        }
    }

    /// Adds the table's advice on this field, if there is any, to a hint.
    pub fn with_advice(&self, hint: String) -> String {
        match self.document.advice(self.old.keys()) {
            // The bare name of a document says nothing about how to write the setting.
            Some(advice) if self.new.keys().is_empty() && advice.contains(&self.document.kind) => {
                advice.into()
            }
            Some(advice) => format!("{hint}; {advice}"),
            None => hint,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::Type;
    use super::*;

    #[test]
    fn every_field_and_its_successor_exist() {
        let at = |kind, path: &KeyPath| {
            let kind = Type::of_kind(kind).unwrap();
            path.keys()
                .iter()
                .try_fold(kind, |outer, key| outer.field(key))
                .unwrap_or_else(|| panic!("{path}"))
        };
        for own in SUCCESSORS.iter() {
            let lists = [&own.rejects, &own.rejects_set, &own.kept].into_iter().flatten();
            lists.chain(own.advice.keys()).for_each(|path| _ = at("v1alpha1", path));
        }
        for MovedField { old, document, new, form } in MovedField::all() {
            let (from, to) = (at("v1alpha1", old), at(&document.kind, new));
            let has_same_keys = from.keys().all(|key| to.field(key).is_some());
            assert!(form != Form::Same || has_same_keys, "{old}");
            assert!(form != Form::Inverted || (from, to) == (&Type::Bool, &Type::Bool), "{old}");
        }
    }
}
