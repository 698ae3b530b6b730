//! A tree to typed values, with errors that point at the text.
//!
//! The wanted type decides what a scalar means, so `1.10` stays `1.10` where text is expected.

use std::fmt::{self, Display};
use std::ops::Range;
use std::sync::Arc;

use serde::de::value::{MapAccessDeserializer, MapDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeOwned, IntoDeserializer, Visitor};

use super::tree::{Content, Node};
use super::{Value, scalar};
use crate::error::{Error, Location, Result, SourceText};
use crate::suggest;

pub fn decode<T: DeserializeOwned>(root: &Node, source: &Arc<SourceText>) -> Result<T> {
    T::deserialize(root).map_err(|Mismatch { error, bytes }| {
        let bytes = bytes.unwrap_or(root.bytes.clone());
        error.at(Some(Location { source: source.clone(), bytes }))
    })
}

#[derive(Debug)]
pub struct Mismatch {
    error: Error,
    bytes: Option<Range<usize>>,
}

impl Mismatch {
    fn with_hint(message: String, hint: String) -> Self {
        Self { error: Error::input(message).hint(hint), bytes: None }
    }
}

impl Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl std::error::Error for Mismatch {}

impl de::Error for Mismatch {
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

type Decoded<T> = Result<T, Mismatch>;

impl Node {
    /// Blames this node, unless one inside it already has the blame.
    fn blame<T>(&self, result: Decoded<T>) -> Decoded<T> {
        result.map_err(|mut mismatch| {
            mismatch.bytes.get_or_insert(self.bytes.clone());
            mismatch
        })
    }

    /// Never quotes the value, which may be a secret.
    fn expected<T>(&self, wanted: &str, hint: &str) -> Decoded<T> {
        let found = match self.content {
            Content::Scalar { .. } => "a single value",
            Content::List(_) => "a list",
            Content::Map(_) => "a map",
        };
        let message = format!("expected {wanted}, found {found}");
        self.blame(Err(Mismatch::with_hint(message, hint.into())))
    }

    fn visit_entries<'de, V: Visitor<'de>>(
        &self,
        keep: impl Fn(&Node, &Node) -> bool,
        visitor: V,
    ) -> Decoded<V::Value> {
        let entries = match &self.content {
            Content::Map(entries) => entries.as_slice(),
            _ if self.is_null() => &[],
            _ => return self.expected("a map", "write `key: value` lines, indented by spaces"),
        };
        let kept = entries.iter().map(|(key, value)| (key, value)).filter(|(k, v)| keep(k, v));
        self.blame(visitor.visit_map(MapDeserializer::new(kept)))
    }
}

impl<'de> IntoDeserializer<'de, Mismatch> for &Node {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> de::Deserializer<'de> for &Node {
    type Error = Mismatch;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Decoded<V::Value> {
        let text = match &self.content {
            Content::List(_) => return self.deserialize_seq(visitor),
            Content::Map(_) => return self.deserialize_map(visitor),
            Content::Scalar { text, .. } => text,
        };
        self.blame(match Value::of(self) {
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
        match (self.text().and_then(scalar::old_bool), self.plain_text().map(scalar::resolve)) {
            (Some(flag), _) | (_, Some(Value::Bool(flag))) => visitor.visit_bool(flag),
            _ => self.expected("true or false", "write `true` or `false`, without quotes"),
        }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Decoded<V::Value> {
        match self.text() {
            Some(text) => self.blame(visitor.visit_str(text)),
            None => self.expected("text", "write one value, in quotes if it holds `: `"),
        }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Decoded<V::Value> {
        self.deserialize_str(visitor)
    }

    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> Decoded<V::Value> {
        self.deserialize_str(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Decoded<V::Value> {
        if self.is_null() { visitor.visit_none() } else { self.blame(visitor.visit_some(self)) }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Decoded<V::Value> {
        let Content::List(items) = &self.content else {
            return self.expected("a list", "write `[a, b]`, or one `- item` a line");
        };
        // Go drops the empty items that a commented-out value leaves behind.
        let items = items.iter().filter(|item| !item.is_null());
        self.blame(visitor.visit_seq(SeqDeserializer::new(items)))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Decoded<V::Value> {
        self.visit_entries(|_, _| true, visitor)
    }

    /// A known key with no value counts as absent.
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &str,
        fields: &[&str],
        visitor: V,
    ) -> Decoded<V::Value> {
        let is_known = |key: &Node| key.text().is_some_and(|name| fields.contains(&name));
        self.visit_entries(|key, value| !(value.is_null() && is_known(key)), visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _name: &str,
        visitor: V,
    ) -> Decoded<V::Value> {
        self.blame(visitor.visit_newtype_struct(self))
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _name: &str,
        variants: &[&str],
        visitor: V,
    ) -> Decoded<V::Value> {
        let choices = suggest::choice("", variants);
        let entries = match &self.content {
            Content::Scalar { text, .. } => {
                return self.blame(visitor.visit_enum(text.as_str().into_deserializer()));
            }
            Content::List(_) => return self.expected("one word", &choices),
            Content::Map(entries) => entries,
        };
        // `type` picks the variant. Serde's own tagging would buffer the map and lose its places.
        let (tags, rest): (Vec<_>, _) =
            entries.iter().cloned().partition(|(key, _)| key.text() == Some("type"));
        let Some((_, tag)) = tags.first() else {
            return self
                .blame(Err(Mismatch::with_hint("the key `type` is missing".into(), choices)));
        };
        let fields = Node { content: Content::Map(rest), bytes: self.bytes.clone() };
        let variant = MapDeserializer::new([(tag, &fields)].into_iter());
        self.blame(visitor.visit_enum(MapAccessDeserializer::new(variant)))
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char bytes byte_buf unit unit_struct tuple
        tuple_struct ignored_any
    }
}
