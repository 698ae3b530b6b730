//! The key `taints`, which takes a list or a map.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, Deserializer, MapAccess, SeqAccess, Visitor};

use super::text_or::TextOr;
use crate::model::Taint;

#[derive(Default, JsonSchema)]
#[schemars(with = "Written")]
pub struct Taints(pub Vec<Taint>);

/// A list of taints such as `gpu=true:NoSchedule`, or a map such as `{gpu: "true:NoSchedule"}`.
#[derive(JsonSchema)]
#[schemars(untagged)]
enum Written {
    List(Vec<TextOr<TaintFields>>),
    Map(BTreeMap<String, String>),
}

/// A taint as Kubernetes writes it.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct TaintFields {
    key: String,
    #[serde(default)]
    value: String,
    effect: String,
}

impl<'de> Deserialize<'de> for Taints {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TaintsVisitor)
    }
}

impl Written {
    fn parse<E: de::Error>(self) -> Result<Taints, E> {
        let texts: Vec<String> = match self {
            Self::List(items) => Vec::from_iter(items.into_iter().map(|item| match item {
                TextOr::Text(text) => text,
                TextOr::Map(TaintFields { key, value, effect }) => {
                    format!("{key}={value}:{effect}")
                }
            })),
            // As in Talos's own map, an effect may stand without a value.
            Self::Map(entries) => Vec::from_iter(entries.into_iter().map(|(key, rest)| {
                format!("{key}{}{rest}", if rest.contains(':') { "=" } else { ":" })
            })),
        };
        texts
            .iter()
            .map(|text| text.parse().map_err(E::custom))
            .collect::<Result<_, _>>()
            .map(Taints)
    }
}

struct TaintsVisitor;

impl<'de> Visitor<'de> for TaintsVisitor {
    type Value = Taints;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list or a map")
    }

    fn visit_unit<E: de::Error>(self) -> Result<Taints, E> {
        Ok(Taints::default())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Taints, A::Error> {
        Written::List(Vec::deserialize(SeqAccessDeserializer::new(items))?).parse()
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<Taints, A::Error> {
        Written::Map(BTreeMap::deserialize(MapAccessDeserializer::new(entries))?).parse()
    }
}
