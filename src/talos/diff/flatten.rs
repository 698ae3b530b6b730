//! Turns a config into paths and scalars that compare as Talos would compare them.
//!
//! Talos's own tools write a config anew from its parsed values. So the config that another tool
//! gave a node may say `420` for `0644`, or leave out an empty field.

use std::collections::BTreeMap;

use crate::talos::config::{MAIN, MachineConfig, kind_of};
use crate::talos::schema::Type;
use crate::yaml::Value;

const DURATION_UNITS: [(&str, f64); 7] =
    [("h", 3600e9), ("m", 60e9), ("s", 1e9), ("ms", 1e6), ("us", 1e3), ("µs", 1e3), ("ns", 1.0)];

pub type Paths = BTreeMap<String, Vec<Scalar>>;

#[derive(Clone)]
pub struct Scalar {
    /// As the config spells it.
    pub text: String,
    /// Whether the field is a boolean, which is never a secret.
    pub is_switch: bool,
    meaning: Value,
}

impl PartialEq for Scalar {
    fn eq(&self, other: &Self) -> bool {
        self.meaning == other.meaning
    }
}

impl Scalar {
    pub fn new(value: &Value, expected: Option<&Type>) -> Self {
        let text = value.text();
        let meaning = match (expected, value) {
            (Some(Type::Text), Value::Null) => "".into(),
            (Some(Type::Text), _) => text.as_str().into(),
            (Some(Type::Bool), _) => value.as_bool().map_or(value.clone(), Value::Bool),
            (Some(Type::Duration), _) => nanoseconds(&text).map_or(value.clone(), Value::Integer),
            _ => value.resolved(),
        };
        Self {
            text,
            is_switch: expected.map_or(matches!(value, Value::Bool(_)), |own| *own == Type::Bool),
            meaning,
        }
    }
}

/// Reads a duration such as `1h30m`, as Go does.
fn nanoseconds(text: &str) -> Option<i128> {
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let numbers = text.split(|c| !is_numeric(c)).filter(|part| !part.is_empty());
    let units = text.split(is_numeric).filter(|part| !part.is_empty());
    let parts = numbers.zip(units).map(|(number, unit)| {
        let (_, length) = DURATION_UNITS.iter().find(|(name, _)| *name == unit)?;
        Some(number.parse::<f64>().ok()? * length)
    });
    parts.sum::<Option<f64>>().map(|total| total.round() as i128)
}

/// Maps each path to its scalars. In a path, a list item is identified by its `name`, or else by
/// its index. A list of scalars has one path for all its items.
pub fn flatten(config: &MachineConfig) -> Paths {
    let mut found = Paths::new();
    for document in config.documents() {
        let name = document.get("name").map(|name| format!("[{}]", name.text()));
        let path = document.get("kind").map(|kind| kind.text() + &name.unwrap_or_default());
        let kind = Some(kind_of(document)).filter(|kind| !kind.is_empty()).unwrap_or(MAIN);
        walk(path.unwrap_or_default(), document, Type::of_kind(kind), &mut found);
    }
    found
}

/// Like [`flatten`], for YAML that is no machine config. Every path starts with `root`.
pub fn flatten_untyped(root: &str, value: &Value) -> Paths {
    let mut found = Paths::new();
    for (key, value) in value.entries() {
        walk(format!("{root}.{}", key.text()), value, None, &mut found);
    }
    found
}

fn walk(path: String, value: &Value, expected: Option<&Type>, found: &mut Paths) {
    match value {
        Value::Map(entries) if !entries.is_empty() => {
            for (key, value) in entries {
                let (key, dot) = (key.text(), if path.is_empty() { "" } else { "." });
                let (path, inner) =
                    (format!("{path}{dot}{key}"), expected.and_then(|it| it.field(&key)));
                let is_field = matches!(expected, Some(Type::Struct(_)));
                if !(is_field && inner.is_some_and(|inner| means_unset(&path, value, inner))) {
                    walk(path, value, inner, found);
                }
            }
        }
        Value::List(items) if !items.iter().all(Value::is_scalar) => {
            for (index, item) in items.iter().enumerate() {
                let name = item.get("name").map_or(index.to_string(), Value::text);
                walk(format!("{path}[{name}]"), item, expected.map(Type::item), found);
            }
        }
        Value::List(items) => {
            let scalars = items.iter().map(|item| Scalar::new(item, expected.map(Type::item)));
            found.entry(path).or_default().extend(scalars);
        }
        value => found.entry(path).or_default().push(Scalar::new(value, expected)),
    }
}

/// Whether a struct's field with this value means the same as one that is left out.
fn means_unset(path: &str, value: &Value, expected: &Type) -> bool {
    match (expected, value) {
        (_, Value::Null) => true,
        (Type::Text, _) => value.as_str() == Some(""),
        (Type::Number | Type::Duration, _) => {
            Scalar::new(value, Some(expected)).meaning == Value::Integer(0)
        }
        // Elsewhere an empty struct can be a choice, as with a disk key's `tpm: {}`.
        (Type::Struct(_), Value::Map(entries)) => entries.is_empty() && !path.contains('['),
        (_, Value::Map(entries)) => entries.is_empty(),
        _ => false,
    }
}
