//! RFC 6902, on YAML values so that scalars such as `0644` pass through as they were written.

use crate::error::{Error, Result};
use crate::yaml::Value;

pub fn apply(document: &mut Value, operation: &Value) -> Result<()> {
    let field = |name: &str| {
        operation.get(name).ok_or_else(|| Error::input(format!("an operation lacks `{name}`")))
    };
    let (op, path) = (field("op")?.text(), field("path")?.text());
    let value = match op.as_str() {
        "add" => field("value")?.clone(),
        "remove" => return take(document, &path).map(drop),
        "replace" => {
            return field("value")
                .and_then(|value| find(document, &path).map(|old| *old = value.clone()));
        }
        "move" => take(document, &field("from")?.text())?,
        "copy" => find(document, &field("from")?.text())?.clone(),
        "test" if find(document, &path)?.clone().sorted() == field("value")?.clone().sorted() => {
            return Ok(());
        }
        "test" => return Err(Error::input(format!("the test of {path} failed"))),
        _ => {
            let known = ["add", "remove", "replace", "move", "copy", "test"];
            return Err(Error::input(format!("unknown operation `{op}`"))
                .hint(crate::suggest::choice(&op, known)));
        }
    };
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
