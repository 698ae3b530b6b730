//! The kinds and keys of Talos's config, and how they merge. The facts are in the YAML tables
//! beside this file, so a new Talos version is an edit of those.
//!
//! A *path* here is a document's kind and then its keys, joined by dots. It has no list indices.

pub mod successors;

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value as Json;

use crate::model::Minor;
use crate::yaml;

/// In a path, this stands for any key of a map.
pub const ANY_KEY: &str = "*";

pub static KINDS: LazyLock<Vec<(String, Type)>> = LazyLock::new(|| {
    let Keys { kinds: Type::Struct(kinds), .. } = yaml::built_in(KEYS) else {
        return Vec::new();
    };
    kinds
});
const KEYS: &str = include_str!("keys.yaml");

/// Whether the text is part of the name of a kind or a key.
pub fn mentions(text: &str) -> bool {
    KEYS.contains(text)
}

pub static RULES: LazyLock<Rules> = LazyLock::new(|| yaml::built_in(include_str!("rules.yaml")));

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Keys {
    #[serde(rename = "shared")]
    _shared: IgnoredAny,
    kinds: Type,
}

/// `keys.yaml` says what each of these means.
#[derive(Deserialize, PartialEq)]
#[serde(try_from = "Json")]
pub enum Type {
    Text,
    Number,
    OptionalNumber,
    Bool,
    Duration,
    Flags,
    Any,
    List(Box<Type>),
    Map(Box<Type>),
    Struct(Vec<(String, Type)>),
}

/// `rules.yaml` says what each of these means.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Rules {
    pub newest: Minor,
    since: HashMap<Minor, HashSet<String>>,
    pub flag_lists_since: Minor,
    pub control_plane_only: HashSet<String>,
    pub replaced: HashSet<String>,
    pub item_keys: HashMap<String, Vec<String>>,
    pub replaced_items: HashSet<String>,
    pub contents: HashSet<String>,
}

impl TryFrom<Json> for Type {
    type Error = String;

    fn try_from(written: Json) -> Result<Self, String> {
        let boxed = |inner| Self::try_from(inner).map(Box::new);
        Ok(match written {
            Json::Array(mut items) => Self::List(boxed(items.pop().unwrap_or_default())?),
            Json::Object(mut fields) => match fields.remove(ANY_KEY) {
                Some(values) => Self::Map(boxed(values)?),
                None => {
                    let typed = fields.into_iter().map(|(key, inner)| Ok((key, inner.try_into()?)));
                    Self::Struct(typed.collect::<Result<_, String>>()?)
                }
            },
            name => match name.as_str() {
                Some("text") => Self::Text,
                Some("number") => Self::Number,
                Some("optionalNumber") => Self::OptionalNumber,
                Some("bool") => Self::Bool,
                Some("duration") => Self::Duration,
                Some("flags") => Self::Flags,
                Some("any") => Self::Any,
                _ => return Err(format!("{name} is not a type")),
            },
        })
    }
}

impl Type {
    /// None if no Talos that the tables describe has this kind.
    pub fn of_kind(kind: &str) -> Option<&'static Self> {
        KINDS.iter().find(|(own, _)| own == kind).map(|(_, keys)| keys)
    }

    pub fn at(path: &str) -> Option<&'static Self> {
        let mut keys = path.split('.');
        let kind = Self::of_kind(keys.next()?)?;
        keys.try_fold(kind, Self::field)
    }

    /// The type of the value under `key`. For a list, that is the key of an item.
    pub fn field(&self, key: &str) -> Option<&Self> {
        match self {
            Self::Struct(fields) => fields.iter().find(|(own, _)| own == key).map(|(_, it)| it),
            Self::List(items) => items.field(key),
            Self::Map(values) => Some(values),
            Self::Flags => Some(&Self::Text),
            Self::Any => Some(self),
            _ => None,
        }
    }

    /// The type of each item if this is a list, and otherwise this type.
    pub fn item(&self) -> &Self {
        if let Self::List(items) = self { items } else { self }
    }

    /// The keys of a struct.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        let fields = if let Self::Struct(fields) = self.item() { &fields[..] } else { &[] };
        fields.iter().map(|(key, _)| key.as_str())
    }
}

impl Rules {
    /// The Talos version that brought the kind or key at `path`. None if it came with its parent.
    pub fn since(&self, path: &str) -> Option<Minor> {
        self.since.iter().find(|(_, paths)| paths.contains(path)).map(|(version, _)| *version)
    }
}

/// The path as the user would write it, without the `v1alpha1.` prefix.
pub fn shown(path: &str) -> &str {
    path.strip_prefix("v1alpha1.").unwrap_or(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_path_in_the_rules_is_a_kind_or_a_key() {
        let rules = &*RULES;
        let sets = [&rules.control_plane_only, &rules.replaced, &rules.contents];
        let paths = rules.since.values().chain(sets).flatten().chain(rules.item_keys.keys());
        for path in paths {
            assert!(Type::at(path).is_some(), "{path}");
        }
        assert!(rules.replaced_items.iter().all(|path| rules.item_keys.contains_key(path)));
    }
}
