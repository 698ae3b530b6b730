//! Deserializes a YAML tree into typed values, with errors that point into the source text.
//!
//! The target type decides what a scalar means, so `1.10` stays `1.10` where text is expected.

use std::fmt::{self, Display};
use std::ops::Range;
use std::sync::Arc;
use std::vec;

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeOwned, IntoDeserializer, Visitor};

use super::tree::{Content, Node};
use super::{Value, scalar};
use crate::error::{Error, Location, Result, SourceText};
use crate::suggest;

/// A newtype of this name gets a scalar as it is written, even if that looks like a number.
pub const TEXT_OR_LIST: &str = "TextOrList";

pub fn decode<T: DeserializeOwned>(root: &Node, source: &Arc<SourceText>) -> Result<T> {
    T::deserialize(root).map_err(|DecodeError { error, bytes }| {
        let bytes = bytes.unwrap_or(root.bytes.clone());
        error.at(Some(Location { source: source.clone(), bytes }))
    })
}

#[derive(Debug)]
pub struct DecodeError {
    error: Error,
    bytes: Option<Range<usize>>,
}

impl DecodeError {
    fn with_hint(message: String, hint: String) -> Self {
        Self { error: Error::input(message).hint(hint), bytes: None }
    }

    fn or_at(mut self, node: &Node) -> Self {
        self.bytes.get_or_insert(node.bytes.clone());
        self
    }
}

impl Display for DecodeError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl std::error::Error for DecodeError {}

impl de::Error for DecodeError {
    fn custom<T: Display>(message: T) -> Self {
        Self { error: Error::input(message), bytes: None }
    }

    fn unknown_field(key: &str, known: &'static [&'static str]) -> Self {
        Self::with_hint(format!("unknown key `{key}`"), suggest::choice(key, known))
    }

    fn unknown_variant(value: &str, known: &'static [&'static str]) -> Self {
        Self::with_hint(format!("unknown value `{value}`"), suggest::choice(value, known))
    }

    fn invalid_value(found: de::Unexpected, wanted: &dyn de::Expected) -> Self {
        Self::invalid_type(found, wanted)
    }

    fn invalid_type(_: de::Unexpected, wanted: &dyn de::Expected) -> Self {
        let wanted = wanted.to_string();
        Self::custom(match wanted.as_str() {
            "u8" => "expected a number from 0 to 255, without quotes".into(),
            "u16" => "expected a number from 0 to 65535, without quotes".into(),
            "u32" | "u64" => "expected a whole number from 0 up, without quotes".into(),
            _ => format!("expected {wanted}"),
        })
    }

    fn missing_field(key: &'static str) -> Self {
        Self::with_hint(format!("the key `{key}` is missing"), format!("add `{key}:` here"))
    }
}

type Decoded<T> = Result<T, DecodeError>;

impl Node {
    /// Gives an error this node's location, unless a node inside it has already given its own.
    fn locate<T>(&self, result: Decoded<T>) -> Decoded<T> {
        result.map_err(|error| error.or_at(self))
    }

    /// The error never quotes the value, because the value may be a secret.
    fn expected(&self, wanted: &str, hint: &str) -> DecodeError {
        let found = match self.content {
            Content::Scalar { .. } => "a single value",
            Content::List(_) => "a list",
            Content::Map(_) => "a map",
        };
        DecodeError::with_hint(format!("expected {wanted}, found {found}"), hint.into()).or_at(self)
    }

    // The methods below are not generic, because serde compiles the generic ones for each type.

    /// Returns a map's entries. One of `fields` that has no value counts as absent.
    fn entries(&self, fields: &[&str]) -> Decoded<vec::IntoIter<(&Self, &Self)>> {
        let entries = match &self.content {
            Content::Map(entries) => entries.as_slice(),
            _ if self.is_null() => &[],
            _ => return Err(self.expected("a map", "write `key: value` lines, indented by spaces")),
        };
        let is_field = |key: &Self| key.text().is_some_and(|name| fields.contains(&name));
        let present = entries.iter().filter(|(key, value)| !(value.is_null() && is_field(key)));
        Ok(Vec::from_iter(present.map(|(key, value)| (key, value))).into_iter())
    }

    /// Returns a list's items. Go drops the empty item that a commented-out value leaves behind.
    fn items(&self) -> Decoded<vec::IntoIter<&Self>> {
        let Content::List(items) = &self.content else {
            return Err(self.expected("a list", "write `[a, b]`, or one `- item` a line"));
        };
        Ok(Vec::from_iter(items.iter().filter(|item| !item.is_null())).into_iter())
    }
}

impl<'de> IntoDeserializer<'de, DecodeError> for &Node {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> de::Deserializer<'de> for &Node {
    type Error = DecodeError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Decoded<V::Value> {
        let text = match &self.content {
            Content::List(_) => return self.deserialize_seq(visitor),
            Content::Map(_) => return self.deserialize_map(visitor),
            Content::Scalar { text, .. } => text,
        };
        self.locate(match Value::of(self) {
            Value::Null => visitor.visit_unit(),
            Value::Bool(flag) => visitor.visit_bool(flag),
            Value::Integer(number) => match u64::try_from(number) {
                Ok(number) => visitor.visit_u64(number),
                Err(_) => visitor.visit_i64(number as i64),
            },
            Value::Float(number) => visitor.visit_f64(number),
            _ => visitor.visit_str(text),
        })
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Decoded<V::Value> {
        match (self.text().and_then(scalar::yaml11_bool), self.plain_text().map(scalar::resolve)) {
            (Some(flag), _) | (_, Some(Value::Bool(flag))) => visitor.visit_bool(flag),
            _ => Err(self.expected("true or false", "write `true` or `false`, without quotes")),
        }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Decoded<V::Value> {
        match self.text() {
            Some(text) => self.locate(visitor.visit_str(text)),
            None => Err(self.expected("text", "write one value, in quotes if it holds `: `")),
        }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Decoded<V::Value> {
        self.deserialize_str(visitor)
    }

    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> Decoded<V::Value> {
        self.deserialize_str(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Decoded<V::Value> {
        if self.is_null() { visitor.visit_none() } else { self.locate(visitor.visit_some(self)) }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Decoded<V::Value> {
        self.locate(visitor.visit_seq(SeqDeserializer::new(self.items()?)))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Decoded<V::Value> {
        self.deserialize_struct("", &[], visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &str,
        fields: &[&str],
        visitor: V,
    ) -> Decoded<V::Value> {
        self.locate(visitor.visit_map(MapDeserializer::new(self.entries(fields)?)))
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &str,
        visitor: V,
    ) -> Decoded<V::Value> {
        if name == TEXT_OR_LIST && self.text().is_some() && !self.is_null() {
            return self.deserialize_str(visitor);
        }
        self.locate(visitor.visit_newtype_struct(self))
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _name: &str,
        variants: &[&str],
        visitor: V,
    ) -> Decoded<V::Value> {
        let not_a_word = || self.expected("one word", &suggest::choice("", variants));
        self.locate(visitor.visit_enum(self.text().ok_or_else(not_a_word)?.into_deserializer()))
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char bytes byte_buf unit unit_struct tuple
        tuple_struct ignored_any
    }
}
