//! Merges a strategic merge patch into a config, as Talos does.

use std::collections::HashMap;
use std::mem::discriminant;

use super::shape::{self, Shape};
use crate::error::Error;
use crate::suggest;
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

pub fn merge(left: &mut Value, right: &Value, path: &str, shape: Shape) -> Result<(), PatchError> {
    match (&mut *left, right) {
        (_, Value::Null) => {}
        _ if shape::is_replaced(path) => *left = right.clone(),
        (Value::Map(entries), Value::Map(more)) => merge_maps(entries, more, path, shape)?,
        (Value::List(items), Value::List(more)) => merge_lists(items, more, path, shape)?,
        (old, new)
            if !old.is_scalar()
                || !new.is_scalar()
                || shape == Shape::FreeForm && differ_in_type(old, new) =>
        {
            return Err(Error::input(format!(
                "`{}` has one type in the config and a different type in the patch",
                shape::shown(path)
            ))
            .hint("write it as a list, a map or a single value, as the config has it")
            .into());
        }
        (_, new) if is_zero(new, shape) => {}
        (old, new) => *old = new.clone(),
    }
    Ok(())
}

fn merge_maps(
    entries: &mut Vec<(Value, Value)>,
    more: &[(Value, Value)],
    path: &str,
    shape: Shape,
) -> Result<(), PatchError> {
    let mut index: HashMap<String, usize> =
        entries.iter().enumerate().map(|(at, (key, _))| (key.text(), at)).collect();
    for (key, value) in more {
        let key = key.text();
        let at = index.get(&key).copied();
        let existing = at.map(|at| &mut entries[at].1).filter(|old| **old != Value::Null);
        let fresh = merge_entry(existing, &key, value, path, shape).map_err(|mut error| {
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

fn merge_lists(
    items: &mut Vec<Value>,
    more: &[Value],
    path: &str,
    shape: Shape,
) -> Result<(), PatchError> {
    let is_typed = shape == Shape::Struct;
    let keys = if is_typed { shape::item_keys(path) } else { &[] };
    let mut index = HashMap::new();
    let mut indexed = 0;
    for item in more.iter().filter(|item| !(is_typed && **item == Value::Null)) {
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
            Some(&at) => merge(&mut items[at], item, path, shape)?,
            None => items.push(item.clone()),
        }
    }
    Ok(())
}

/// Returns the `keys` that a list item has, each with its value.
fn identifiers<'a>(
    item: &'a Value,
    keys: &'static [&'static str],
) -> impl Iterator<Item = (&'static str, &'a Value)> {
    keys.iter().filter_map(|key| Some((*key, item.get(key)?)))
}

/// Merges `value` into `existing`. If there is no existing value, returns the value to add, if any.
fn merge_entry(
    existing: Option<&mut Value>,
    key: &str,
    value: &Value,
    parent: &str,
    outer: Shape,
) -> Result<Option<Value>, PatchError> {
    if let Some(known) =
        shape::known_keys(parent).filter(|known| !known.split(' ').any(|name| name == key))
    {
        let error =
            Error::input(format!("unknown key `{}`", shape::shown(&format!("{parent}.{key}"))));
        return Err(error.hint(suggest::choice(key, known.split(' '))).into());
    }
    let path = format!("{parent}.{key}");
    let shape = outer.inside(&path);
    let value = match value {
        Value::Null if outer == Shape::StringMap => &Value::from(""),
        scalar if outer == Shape::StringMap && scalar.is_scalar() => &Value::String(scalar.text()),
        other => other,
    };
    match existing {
        Some(existing) => merge(existing, value, &path, shape).map(|()| None),
        None if outer == Shape::Struct && (*value == Value::Null || value.as_str() == Some("")) => {
            Ok(None)
        }
        // Merge into an empty map, so that the merge rules apply at every level of the new value.
        None if outer == Shape::Struct && matches!(value, Value::Map(_)) => {
            let mut fresh = Value::Map(Vec::new());
            merge(&mut fresh, value, &path, shape).map(|()| Some(fresh))
        }
        None => Ok(Some(value.clone())),
    }
}

/// Whether Talos skips this value in a merge, because Go cannot tell it from an unset field.
/// `false` is not skipped, because Talos can tell that from unset.
fn is_zero(value: &Value, shape: Shape) -> bool {
    match value.resolved() {
        Value::String(text) => text.is_empty(),
        Value::Integer(0) | Value::Float(0.0) => shape != Shape::StringMap,
        _ => false,
    }
}

fn differ_in_type(left: &Value, right: &Value) -> bool {
    discriminant(&left.resolved()) != discriminant(&right.resolved())
}
