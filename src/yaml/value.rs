//! The methods of [`Value`].

use std::cmp::Ordering;
use std::collections::BTreeMap;

use super::tree::{Content, Node};
use super::{Value, scalar};

impl Value {
    pub(super) fn of(node: &Node) -> Self {
        Self::convert(node, scalar::resolve)
    }

    /// Like `of`, but a scalar that would be written back differently keeps its spelling.
    pub(super) fn as_written(node: &Node) -> Self {
        Self::convert(node, |text| match scalar::resolve(text) {
            value @ (Self::Null | Self::String(_)) => value,
            // Talos panics when it copies a config that holds a timestamp, so a timestamp becomes a
            // string.
            Self::Timestamp(_) => text.into(),
            value if value.text() == text => value,
            _ => Self::Verbatim(text.into()),
        })
    }

    fn convert(node: &Node, plain: fn(&str) -> Self) -> Self {
        let convert = |node| Self::convert(node, plain);
        match &node.content {
            Content::Scalar { text, plain: true } => plain(text),
            Content::Scalar { text, plain: false } => Self::String(text.clone()),
            Content::List(items) => Self::List(items.iter().map(convert).collect()),
            Content::Map(entries) => Self::Map(
                entries.iter().map(|(key, value)| (convert(key), convert(value))).collect(),
            ),
        }
    }

    /// A map of the entries that have a value.
    pub fn map<'k>(entries: impl IntoIterator<Item = (&'k str, Option<Self>)>) -> Self {
        Self::Map(
            entries.into_iter().filter_map(|(key, value)| Some((key.into(), value?))).collect(),
        )
    }

    /// This value, inside one map for each key of `path`.
    pub fn nested_at(self, path: &[&str]) -> Self {
        path.iter().rev().fold(self, |inner, key| Self::map([(*key, Some(inner))]))
    }

    pub fn resolved(&self) -> Self {
        match self {
            Self::Verbatim(text) => scalar::resolve(text),
            other => other.clone(),
        }
    }

    pub fn is_scalar(&self) -> bool {
        !matches!(self, Self::List(_) | Self::Map(_))
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Self::String(text) = self { Some(text) } else { None }
    }

    /// Reads the value as a boolean field would, so `yes` and `on` count too.
    pub fn as_bool(&self) -> Option<bool> {
        match self {
            Self::Bool(flag) => Some(*flag),
            Self::Verbatim(_) => self.resolved().as_bool(),
            other => other.as_str().and_then(scalar::yaml11_bool),
        }
    }

    /// Returns a text for comparing values. Two values get the same text if they differ only in the
    /// order of their keys.
    pub fn canonical(&self) -> String {
        match self {
            Self::List(items) => {
                format!("[{}]", Vec::from_iter(items.iter().map(Self::canonical)).join(","))
            }
            Self::Map(entries) => {
                let sorted: BTreeMap<_, _> = entries
                    .iter()
                    .map(|(key, value)| (key.canonical(), value.canonical()))
                    .collect();
                let entries = sorted.iter().map(|(key, value)| format!("{key}:{value}"));
                format!("{{{}}}", Vec::from_iter(entries).join(","))
            }
            scalar => format!("{scalar:?}"),
        }
    }

    /// Reads the value as a string field would.
    pub fn text(&self) -> String {
        self.as_str().map_or_else(|| super::emit(self).trim_end().into(), String::from)
    }

    pub fn entries(&self) -> &[(Self, Self)] {
        if let Self::Map(entries) = self { entries } else { &[] }
    }

    pub fn items(&self) -> &[Self] {
        if let Self::List(items) = self { items } else { &[] }
    }

    pub fn at(&self, path: &[&str]) -> Option<&Self> {
        path.iter().try_fold(self, |value, key| value.get(key))
    }

    /// Every scalar that is not a key.
    pub fn leaves(&self) -> Vec<&Self> {
        match self {
            Self::List(items) => items.iter().flat_map(Self::leaves).collect(),
            Self::Map(entries) => entries.iter().flat_map(|(_, value)| value.leaves()).collect(),
            scalar => vec![scalar],
        }
    }

    fn position(&self, key: &str) -> Option<usize> {
        self.entries()
            .iter()
            .position(|(own, _)| own.as_str().map_or_else(|| own.text() == key, |own| own == key))
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        Some(&self.entries()[self.position(key)?].1)
    }

    pub fn get_mut(&mut self, key: &str) -> Option<&mut Self> {
        let (Some(at), Self::Map(entries)) = (self.position(key), self) else { return None };
        Some(&mut entries[at].1)
    }

    pub fn at_mut(&mut self, path: &[&str]) -> Option<&mut Self> {
        path.iter().try_fold(self, |value, key| value.get_mut(key))
    }

    pub fn remove(&mut self, key: &str) -> Option<Self> {
        let (Some(at), Self::Map(entries)) = (self.position(key), self) else { return None };
        Some(entries.remove(at).1)
    }

    /// Sets a key of a map. It does nothing if this value is not a map.
    pub fn set(&mut self, key: &str, value: Self) {
        match (self.position(key), self) {
            (Some(at), Self::Map(entries)) => entries[at].1 = value,
            (None, Self::Map(entries)) => entries.push((key.into(), value)),
            _ => {}
        }
    }

    /// What `text` means when it is written without quotes.
    pub fn from_plain(text: &str) -> Self {
        scalar::resolve(text)
    }

    /// Orders the keys of every map as Go's YAML library does.
    pub fn sorted(self) -> Self {
        match self {
            Self::List(items) => Self::List(items.into_iter().map(Self::sorted).collect()),
            Self::Map(entries) => {
                // Go's order is not total, and the standard sort may panic on such an order.
                let mut sorted: Vec<(Self, Self)> = Vec::with_capacity(entries.len());
                for (key, value) in entries {
                    let at = sorted.partition_point(|(other, _)| other.key_order(&key).is_le());
                    sorted.insert(at, (key, value.sorted()));
                }
                Self::Map(sorted)
            }
            scalar => scalar,
        }
    }

    fn key_order(&self, other: &Self) -> Ordering {
        let rank = |key: &Self| match key {
            Self::Bool(flag) => (0, f64::from(*flag), 0),
            Self::Integer(number) => (0, *number as f64, 1),
            Self::Float(number) => (0, *number, 2),
            Self::String(_) => (2, 0.0, 0),
            Self::Timestamp(_) => (3, 0.0, 0),
            _ => (1, 0.0, 0),
        };
        match (self, other) {
            (Self::String(left), Self::String(right)) => natural_order(left, right),
            _ => rank(self).partial_cmp(&rank(other)).unwrap_or(Ordering::Equal),
        }
    }
}

/// Go's order of string keys. Runs of digits compare as numbers. Letters sort after other
/// characters, except straight after a digit.
fn natural_order(left: &str, right: &str) -> Ordering {
    let Some(((at, a), b)) = left.char_indices().zip(right.chars()).find(|((_, a), b)| a != b)
    else {
        return left.len().cmp(&right.len());
    };
    let shared = &left[..at];
    let shared_digits = &shared[shared.trim_end_matches(|c: char| c.is_ascii_digit()).len()..];
    match (a.is_alphabetic(), b.is_alphabetic()) {
        (true, true) => a.cmp(&b),
        (false, false) => {
            let inside_number = (a == '0' || b == '0') && shared_digits.contains(|c| c != '0');
            let number = |text: &str| {
                let digits = text[at..].bytes().take_while(u8::is_ascii_digit);
                digits.fold((i64::from(inside_number), 0), |(value, length), digit| {
                    (value.wrapping_mul(10).wrapping_add((digit - b'0').into()), length + 1)
                })
            };
            number(left).cmp(&number(right)).then(a.cmp(&b))
        }
        (a_letter, b_letter) if shared_digits.is_empty() => a_letter.cmp(&b_letter),
        (a_letter, b_letter) => b_letter.cmp(&a_letter),
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::String(text.into())
    }
}

impl From<serde_json::Value> for Value {
    fn from(json: serde_json::Value) -> Self {
        use serde_json::Value as Json;
        match json {
            Json::Null => Self::Null,
            Json::Bool(flag) => Self::Bool(flag),
            Json::Number(number) => match number.as_i128() {
                Some(integer) => Self::Integer(integer),
                None => Self::Float(number.as_f64().unwrap_or(f64::NAN)),
            },
            Json::String(text) => Self::String(text),
            Json::Array(items) => Self::List(items.into_iter().map(Self::from).collect()),
            Json::Object(entries) => Self::Map(
                entries.into_iter().map(|(key, value)| (Self::String(key), value.into())).collect(),
            ),
        }
    }
}
