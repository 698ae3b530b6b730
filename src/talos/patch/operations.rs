//! Applies RFC 6902 operations. It works on YAML values and not on JSON, so that a scalar such as
//! `0644` keeps its spelling.

use super::Field;
use super::delete::may_be_absent;
use crate::error::{Error, Location, Result};
use crate::talos::config::MAIN;
use crate::talos::schema::Type;
use crate::yaml::{Document, MAX_DEPTH, Value};

/// How many bytes `copy` and `move` may handle for one node. There is a limit because a map that is
/// copied into itself doubles each time.
const MAX_COPIED_BYTES: usize = 4 << 20;
/// Towards that limit, each value counts as the length of its text plus this.
const VALUE_WEIGHT: usize = 16;

/// Applies one operation. `copied_bytes` counts the bytes that have been copied or moved so far.
pub fn apply(document: &mut Value, operation: &Value, copied_bytes: &mut usize) -> Result<()> {
    let field = |name: &str| {
        operation.get(name).ok_or_else(|| Error::input(format!("an operation lacks `{name}`")))
    };
    let (op, path) = (field("op")?.text(), field("path")?.text());
    let value = match op.as_str() {
        "add" | "replace" => field("value")?.clone(),
        "remove" => {
            return match take(document, &path) {
                Err(_) if may_be_absent(&keys_of(&path)) => Ok(()),
                taken => taken.map(drop),
            };
        }
        "move" => take(document, &field("from")?.text())?,
        "copy" => find(document, &field("from")?.text())?.clone(),
        "test" if find(document, &path)?.canonical() == field("value")?.canonical() => {
            return Ok(());
        }
        "test" => return Err(Error::input(format!("the test of {path} failed"))),
        _ => {
            let known = ["add", "remove", "replace", "move", "copy", "test"];
            return Err(Error::input(format!("unknown operation `{op}`"))
                .hint(crate::suggest::choice(&op, known)));
        }
    };
    let (weight, depth) = measure(&value);
    if matches!(op.as_str(), "copy" | "move") {
        *copied_bytes += weight;
    }
    if *copied_bytes > MAX_COPIED_BYTES {
        let limit = MAX_COPIED_BYTES >> 20;
        return Err(Error::input(format!(
            "the patches copy or move more than the limit of {limit} MiB"
        ))
        .hint("a value that is copied into itself doubles each time; check `from` and `path`"));
    }
    if path.matches('/').count() + depth > MAX_DEPTH {
        return Err(Error::input(format!(
            "the config would be nested deeper than the limit of {MAX_DEPTH} levels"
        ))
        .hint("check the operation's `path`"));
    }
    if op == "replace" {
        return find(document, &path).map(|old| *old = value);
    }
    match parent_of(document, &path)? {
        (map @ Value::Map(_), key) => map.set(&key, value),
        (Value::List(items), key) => {
            let at = if key == "-" {
                Some(items.len())
            } else {
                key.parse().ok().filter(|&at| at <= items.len())
            };
            items.insert(at.ok_or_else(|| missing(&path))?, value);
        }
        _ => return Err(missing(&path)),
    }
    Ok(())
}

/// Where the operation sets or removes `field`, if it does.
pub fn locate(operation: &Document, field: &Field) -> Option<Location> {
    let text = |key| operation.value(&[key]).map(|value| value.text());
    let (op, mut path) = (text("op").filter(|op| op != "test")?, keys_of(&text("path")?));
    // Drop the list indices, because the path of a `Field` has none.
    path.retain(|key| key != "-" && key.parse::<usize>().is_err());
    let keys = field.keys();
    if !path.iter().zip(&keys).all(|(own, wanted)| own == wanted) {
        return None;
    }
    let rest = keys.get(path.len()..).unwrap_or_default();
    match operation.child(&["value"]) {
        Some(value) if !rest.is_empty() || field.value.is_some() => {
            value.search(rest, field.value.as_deref())
        }
        None if op == "remove" && field.value.is_some() => None,
        _ => operation.locate(&["path"]),
    }
}

/// Finds these keys of the config in the operation's value, or else points at its path.
pub fn locate_keys(operation: &Document, keys: &[&str]) -> Option<Location> {
    locate(operation, &Field::of(&Value::Null, keys))
}

/// The keys of the operation's `path`, with its list indices.
pub fn path_of(operation: &Value) -> Vec<String> {
    operation.get("path").map(|path| keys_of(&path.text())).unwrap_or_default()
}

/// The type that the operation's value must have. None if its path is unknown.
pub fn value_type(operation: &Value) -> Option<&'static Type> {
    path_of(operation).iter().try_fold(Type::of_kind(MAIN)?, |outer, key| type_inside(outer, key))
}

fn type_inside(outer: &'static Type, key: &str) -> Option<&'static Type> {
    if let Type::List(item) = outer { Some(item) } else { outer.field(key) }
}

/// A strategic merge patch with the operation's value at its path, for checking the names in both.
pub fn as_merge_patch(operation: &Value) -> Value {
    fn nest(keys: &[String], outer: Option<&'static Type>, value: Value) -> Value {
        let Some((key, rest)) = keys.split_first() else { return value };
        let inner = nest(rest, outer.and_then(|outer| type_inside(outer, key)), value);
        let is_index = key == "-" || key.parse::<usize>().is_ok();
        match outer {
            Some(Type::List(_)) => Value::List(vec![inner]),
            Some(Type::Text) if is_index => Value::Null,
            _ => Value::Map(vec![(key.as_str().into(), inner)]),
        }
    }
    let (mut path, value) = (path_of(operation), operation.get("value").cloned());
    path.truncate(MAX_DEPTH);
    nest(&path, Type::of_kind(MAIN), value.unwrap_or(Value::Null))
}

/// Returns the value's weight and its depth.
fn measure(value: &Value) -> (usize, usize) {
    let entries = value.entries().iter().flat_map(|(key, value)| [key, value]);
    let own = VALUE_WEIGHT + if value.is_scalar() { value.text().len() } else { 0 };
    entries
        .chain(value.items())
        .map(measure)
        .fold((own, 0), |(weight, depth), child| (weight + child.0, depth.max(child.1 + 1)))
}

fn keys_of(pointer: &str) -> Vec<String> {
    pointer.split('/').skip(1).map(unescape).collect()
}

fn missing(pointer: &str) -> Error {
    Error::input(format!("the config has no {pointer}"))
        .hint("an RFC 6902 path starts with `/`, and its parent must exist")
}

fn unescape(token: &str) -> String {
    token.replace("~1", "/").replace("~0", "~")
}

fn find<'a>(document: &'a mut Value, pointer: &str) -> Result<&'a mut Value> {
    let mut tokens = pointer.split('/');
    let start = tokens.next().filter(|first| first.is_empty()).map(|_| document);
    let step = |value: &'a mut Value, token: &str| match value {
        Value::List(items) => items.get_mut(token.parse::<usize>().ok()?),
        map => map.get_mut(&unescape(token)),
    };
    start.and_then(|start| tokens.try_fold(start, step)).ok_or_else(|| missing(pointer))
}

fn parent_of<'a>(document: &'a mut Value, pointer: &str) -> Result<(&'a mut Value, String)> {
    let (parent, last) = pointer.rsplit_once('/').ok_or_else(|| missing(pointer))?;
    Ok((find(document, parent)?, unescape(last)))
}

fn take(document: &mut Value, pointer: &str) -> Result<Value> {
    let taken = match parent_of(document, pointer)? {
        (Value::List(items), key) => {
            key.parse().ok().filter(|&at| at < items.len()).map(|at| items.remove(at))
        }
        (map, key) => map.remove(&key),
    };
    taken.ok_or_else(|| missing(pointer))
}
