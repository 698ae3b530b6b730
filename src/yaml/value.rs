//! Free-form YAML data.

use std::cmp::Ordering;

use super::scalar;
use super::tree::{Content, Node};

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Null,
    Bool(bool),
    Integer(i128),
    Float(f64),
    /// In RFC 3339 form.
    Timestamp(String),
    String(String),
    List(Vec<Value>),
    Map(Vec<(Value, Value)>),
}

impl Value {
    pub(super) fn of(node: &Node) -> Self {
        match &node.content {
            Content::Scalar { text, plain: true } => scalar::resolve(text),
            Content::Scalar { text, plain: false } => Self::String(text.clone()),
            Content::List(items) => Self::List(items.iter().map(Self::of).collect()),
            Content::Map(entries) => Self::Map(
                entries.iter().map(|(key, value)| (Self::of(key), Self::of(value))).collect(),
            ),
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

/// Runs of digits compare as numbers, and letters come last except straight after a digit.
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
