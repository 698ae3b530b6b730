//! The `$patch: delete` directive of a strategic merge patch.

use super::merge::Place;
use crate::error::{Error, Result};
use crate::talos::config::{BALANCER_LABEL, CONTROL_PLANE_ROLE};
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

/// Whether a patch may delete this path although the config lacks it. talosctl gives this label and
/// this taint to every control plane, so many patches delete them. talosimg leaves them out where
/// they would do harm, and such a patch must still work.
pub fn may_be_absent(keys: &[String]) -> bool {
    keys == ["machine", "nodeLabels", BALANCER_LABEL]
        || keys == ["labels", BALANCER_LABEL]
        || keys == ["taints", CONTROL_PLANE_ROLE]
}

impl Deletion {
    pub fn keys(&self) -> Vec<&str> {
        self.keys.iter().map(String::as_str).collect()
    }

    pub fn apply(&self, document: &mut Value, mut place: Place) -> Result<()> {
        let missing = |what: String| {
            Error::input(format!("there is no `{what}` to delete"))
                .hint("if only control planes have it, move the patch to their pool")
        };
        if may_be_absent(&self.keys) && document.at(&self.keys()).is_none() {
            return Ok(());
        }
        let Some((last, parents)) = self.keys.split_last() else { return Ok(()) };
        let mut parent = document;
        for key in parents {
            place = place.inside(key);
            parent = parent.get_mut(key).ok_or_else(|| missing(place.shown().into()))?;
        }
        let Some((field, wanted)) = &self.item else {
            // Deleting an unset field of a struct is not an error, because a Go struct always has
            // all its fields.
            let was_there = parent.remove(last).is_some() || place.is_struct();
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
