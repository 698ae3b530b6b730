//! Merges a strategic merge patch into a config, as Talos does.

use std::collections::HashMap;
use std::mem::discriminant;

use super::shape::Shape;
use crate::error::Error;
use crate::model::Minor;
use crate::talos::schema::{self, RULES};
use crate::yaml::Value;

/// An error, with the keys that lead to its location in the patch.
pub struct PatchError {
    pub error: Error,
    pub keys: Vec<String>,
}

impl From<Error> for PatchError {
    fn from(error: Error) -> Self {
        Self { error, keys: Vec::new() }
    }
}

/// The place in a document that a merge has reached.
pub struct Place {
    path: String,
    shape: Shape,
    talos: Minor,
}

impl Place {
    pub fn root(kind: &str, talos: Minor) -> Self {
        Self { path: kind.into(), shape: Shape::Struct, talos }
    }

    pub fn inside(&self, key: &str) -> Self {
        let path = format!("{}.{key}", self.path);
        Self { shape: self.shape.inside(&path, self.talos), talos: self.talos, path }
    }

    pub fn is_struct(&self) -> bool {
        self.shape == Shape::Struct
    }

    pub fn shown(&self) -> &str {
        schema::shown(&self.path)
    }
}

pub fn merge(left: &mut Value, right: &Value, place: &Place) -> Result<(), PatchError> {
    match (&mut *left, right) {
        (_, Value::Null) => {}
        _ if RULES.replaced.contains(&place.path) => *left = right.clone(),
        (Value::Map(entries), Value::Map(more)) => merge_maps(entries, more, place)?,
        (Value::List(items), Value::List(more)) => merge_lists(items, more, place)?,
        (old, new)
            if !old.is_scalar()
                || !new.is_scalar()
                || place.shape == Shape::FreeForm && differ_in_type(old, new) =>
        {
            return Err(Error::input(format!(
                "`{}` has one type in the config and a different type in the patch",
                place.shown()
            ))
            .hint("write it as a list, a map or a single value, as the config has it")
            .into());
        }
        (_, new) if is_zero(new, place.shape) => {}
        (old, new) => *old = new.clone(),
    }
    Ok(())
}

fn merge_maps(
    entries: &mut Vec<(Value, Value)>,
    more: &[(Value, Value)],
    place: &Place,
) -> Result<(), PatchError> {
    let mut index: HashMap<String, usize> =
        entries.iter().enumerate().map(|(at, (key, _))| (key.text(), at)).collect();
    for (key, value) in more {
        let key = key.text();
        let at = index.get(&key).copied();
        let existing = at.map(|at| &mut entries[at].1).filter(|old| **old != Value::Null);
        let fresh = merge_entry(existing, &key, value, place).map_err(|mut error| {
            error.keys.insert(0, key.clone());
            error
        })?;
        match (fresh, at) {
            (Some(fresh), Some(at)) => entries[at].1 = fresh,
            (Some(fresh), None) => {
                entries.push((key.as_str().into(), fresh));
                index.insert(key, entries.len() - 1);
            }
            (None, _) => {}
        }
    }
    Ok(())
}

fn merge_lists(items: &mut Vec<Value>, more: &[Value], place: &Place) -> Result<(), PatchError> {
    let keys = RULES.item_keys.get(&place.path).map_or(&[][..], Vec::as_slice);
    let mut index = HashMap::new();
    let mut indexed = 0;
    for item in more.iter().filter(|item| !(place.is_struct() && **item == Value::Null)) {
        for (at, existing) in items.iter().enumerate().skip(indexed) {
            for (key, value) in identifiers(existing, keys) {
                index.entry((key, value.canonical())).or_insert(at);
            }
        }
        indexed = items.len();
        // Talos compares `physical` by pointer, so such selectors never match.
        let wanted =
            identifiers(item, keys).next().filter(|(_, value)| value.get("physical").is_none());
        match wanted.and_then(|(key, value)| index.get(&(key, value.canonical()))) {
            Some(&at) if RULES.replaced_items.contains(&place.path) => items[at] = item.clone(),
            Some(&at) => merge(&mut items[at], item, place)?,
            None => items.push(item.clone()),
        }
    }
    Ok(())
}

/// Returns the `keys` that a list item has, each with its value.
fn identifiers<'a>(
    item: &'a Value,
    keys: &'static [String],
) -> impl Iterator<Item = (&'static String, &'a Value)> {
    keys.iter().filter_map(|key| Some((key, item.get(key)?)))
}

/// Merges `value` into `existing`, or else returns the value that the entry should get, if any.
fn merge_entry(
    existing: Option<&mut Value>,
    key: &str,
    value: &Value,
    outer: &Place,
) -> Result<Option<Value>, PatchError> {
    let holds_text = matches!(outer.shape, Shape::StringMap | Shape::Flags);
    let value = match value {
        Value::Null if holds_text => &Value::from(""),
        scalar if holds_text && scalar.is_scalar() => &Value::String(scalar.text()),
        other => other,
    };
    match existing {
        _ if outer.shape == Shape::Flags => Ok(Some(value.clone())),
        Some(existing) => merge(existing, value, &outer.inside(key)).map(|()| None),
        None if outer.is_struct() && (*value == Value::Null || value.as_str() == Some("")) => {
            Ok(None)
        }
        // Merge into an empty map, so that the merge rules apply at every level of the new value.
        None if outer.is_struct() && matches!(value, Value::Map(_)) => {
            let mut fresh = Value::Map(Vec::new());
            merge(&mut fresh, value, &outer.inside(key)).map(|()| Some(fresh))
        }
        None => Ok(Some(value.clone())),
    }
}

/// Whether Talos skips this value in a merge, because Go cannot tell it from an unset field.
/// `false` is not skipped, because Talos can tell that from unset.
fn is_zero(value: &Value, shape: Shape) -> bool {
    match value.resolved() {
        Value::String(text) => text.is_empty(),
        Value::Integer(0) | Value::Float(0.0) => matches!(shape, Shape::Struct | Shape::FreeForm),
        _ => false,
    }
}

fn differ_in_type(left: &Value, right: &Value) -> bool {
    discriminant(&left.resolved()) != discriminant(&right.resolved())
}
