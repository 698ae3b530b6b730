//! Strategic merge.

use std::mem::discriminant;

use super::shape::{self, Shape};
use crate::error::{Error, Result};
use crate::suggest;
use crate::yaml::Value;

pub fn merge(left: &mut Value, right: &Value, path: &str, shape: Shape) -> Result<()> {
    let is_typed = shape == Shape::Struct;
    match (&mut *left, right) {
        (_, Value::Null) => {}
        _ if shape::is_replaced(path) => *left = right.clone(),
        (Value::Map(_), Value::Map(entries)) => {
            for (key, value) in entries {
                merge_entry(left, &key.text(), value, path, shape)?;
            }
        }
        (Value::List(items), Value::List(more)) => {
            let keys = if is_typed { shape::item_keys(path) } else { &[] };
            for item in more.iter().filter(|item| !(is_typed && **item == Value::Null)) {
                match items.iter_mut().find(|existing| is_same_item(existing, item, keys)) {
                    Some(existing) => merge(existing, item, path, shape)?,
                    None => items.push(item.clone()),
                }
            }
        }
        (old, new)
            if !old.is_scalar()
                || !new.is_scalar()
                || shape == Shape::FreeForm && differ_in_type(old, new) =>
        {
            return Err(Error::input(format!(
                "`{}` has another type in the config than in the patch",
                shape::shown(path)
            )));
        }
        (_, new) if is_zero(new, shape) => {}
        (old, new) => *old = new.clone(),
    }
    Ok(())
}

fn merge_entry(
    map: &mut Value,
    key: &str,
    value: &Value,
    parent: &str,
    outer: Shape,
) -> Result<()> {
    if let Some(known) =
        shape::known_keys(parent).filter(|known| !known.split(' ').any(|name| name == key))
    {
        let error =
            Error::input(format!("unknown key `{}`", shape::shown(&format!("{parent}.{key}"))));
        return Err(error.hint(suggest::choice(key, known.split(' '))));
    }
    let path = format!("{parent}.{key}");
    let shape = outer.inside(&path);
    let value = match value {
        Value::Null if outer == Shape::Texts => &Value::from(""),
        scalar if outer == Shape::Texts && scalar.is_scalar() => &Value::String(scalar.text()),
        other => other,
    };
    match map.get_mut(key).filter(|existing| **existing != Value::Null) {
        Some(existing) => return merge(existing, value, &path, shape),
        None if outer == Shape::Struct && (*value == Value::Null || value.as_str() == Some("")) => {
        }
        // Through an empty map, so that the rules reach every level of what is new.
        None if outer == Shape::Struct && matches!(value, Value::Map(_)) => {
            let mut fresh = Value::Map(Vec::new());
            merge(&mut fresh, value, &path, shape)?;
            map.set(key, fresh);
        }
        None => map.set(key, value.clone()),
    }
    Ok(())
}

/// Go cannot tell these from a field that was not set. `false` it can.
fn is_zero(value: &Value, shape: Shape) -> bool {
    match value.resolved() {
        Value::String(text) => text.is_empty(),
        Value::Integer(0) | Value::Float(0.0) => shape != Shape::Texts,
        _ => false,
    }
}

fn differ_in_type(left: &Value, right: &Value) -> bool {
    discriminant(&left.resolved()) != discriminant(&right.resolved())
}

fn is_same_item(existing: &Value, item: &Value, keys: &[&str]) -> bool {
    let Some((key, wanted)) = keys.iter().find_map(|key| Some((key, item.get(key)?))) else {
        return false;
    };
    // Talos compares `physical` by pointer, so such selectors never match.
    wanted.get("physical").is_none()
        && existing.get(key).is_some_and(|own| own.clone().sorted() == wanted.clone().sorted())
}
