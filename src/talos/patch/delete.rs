//! The `$patch: delete` directive of a strategic merge patch.

use super::may_be_absent;
use super::shape::{self, Shape};
use crate::error::{Error, Result};
use crate::yaml::Value;

pub struct Deletion {
    /// The path of the value to delete. It is empty to delete the whole document.
    pub keys: Vec<String>,
    /// Set to delete from a list. The first item that has this field and value is deleted.
    item: Option<(String, String)>,
}

/// Moves the deletions out of a patch into `found`. Returns true if nothing else is left of
/// `value`.
pub fn extract(value: &mut Value, keys: &[String], found: &mut Vec<Deletion>) -> Result<bool> {
    if is_directive(value)? {
        found.push(Deletion { keys: keys.into(), item: None });
        return Ok(true);
    }
    let before = found.len();
    match value {
        Value::Map(entries) => {
            for (key, mut inner) in std::mem::take(entries) {
                if !extract(&mut inner, &[keys, &[key.text()]].concat(), found)? {
                    entries.push((key, inner));
                }
            }
            Ok(entries.is_empty() && found.len() > before)
        }
        Value::List(items) => {
            for mut item in std::mem::take(items) {
                if is_directive(&item)? {
                    found.push(Deletion { keys: keys.into(), item: Some(selector(&item, keys)?) });
                    continue;
                }
                let mut inside = Vec::new();
                extract(&mut item, keys, &mut inside)?;
                if !inside.is_empty() {
                    return Err(Error::input(format!(
                        "`$patch: delete` cannot reach inside an item of `{}`",
                        keys.join(".")
                    ))
                    .hint("delete the whole item and add it again, or use an RFC 6902 patch"));
                }
                items.push(item);
            }
            Ok(items.is_empty() && found.len() > before)
        }
        _ => Ok(false),
    }
}

fn is_directive(value: &Value) -> Result<bool> {
    if value.get("$$patch").is_some() {
        return Err(Error::input("`$$patch` has a doubled dollar, which is talhelper's escape")
            .hint("write `$patch`"));
    }
    match value.get("$patch").map(Value::as_str) {
        None => Ok(false),
        Some(Some("delete")) => Ok(true),
        Some(_) => Err(Error::input("`$patch` takes only `delete`")
            .hint("to replace a value, delete it in one patch and set it in the next")),
    }
}

fn selector(item: &Value, keys: &[String]) -> Result<(String, String)> {
    let mut fields = item.entries().iter().map(|(key, value)| (key.text(), value.text()));
    fields.find(|(key, _)| key != "$patch").ok_or_else(|| {
        Error::input(format!("a `$patch: delete` in `{}` does not say which item", keys.join(".")))
            .hint("add a field of that item, such as `name`")
    })
}

impl Deletion {
    pub fn apply(&self, document: &mut Value, kind: &str) -> Result<()> {
        let missing = |what: String| {
            Error::input(format!("there is no `{what}` to delete"))
                .hint("if only control planes have it, move the patch to their pool")
        };
        let Some((last, parents)) = self.keys.split_last() else { return Ok(()) };
        let (mut parent, mut path, mut shape) = (document, kind.to_owned(), Shape::Struct);
        for key in parents {
            path = format!("{path}.{key}");
            shape = shape.inside(&path);
            parent = parent.get_mut(key).ok_or_else(|| missing(shape::shown(&path).into()))?;
        }
        let Some((field, wanted)) = &self.item else {
            // Deleting an unset field of a struct is not an error, because a Go struct always has
            // all its fields.
            let was_there = parent.remove(last).is_some()
                || shape == Shape::Struct
                || may_be_absent(&self.keys);
            return was_there.then_some(()).ok_or_else(|| missing(self.keys.join(".")));
        };
        let is_wanted = |item: &Value| item.get(field).is_some_and(|value| value.text() == *wanted);
        if let Some(Value::List(items)) = parent.get_mut(last)
            && let Some(at) = items.iter().position(is_wanted)
        {
            items.remove(at);
            return Ok(());
        }
        Err(missing(format!("{}[{field}={wanted}]", self.keys.join("."))))
    }
}
