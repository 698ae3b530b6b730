//! Walks a patch beside the types of the config.

use super::{Action, Step, operations};
use crate::talos::config::MAIN;
use crate::talos::schema::{ANY_KEY, Type};
use crate::yaml::Value;

/// One key of a patch.
pub struct Visit<'a> {
    /// The key's path in the schema.
    pub path: &'a str,
    /// The keys that lead to it in the config.
    pub keys: &'a [&'a str],
    pub outer: &'static Type,
    /// None if `outer` has no such key.
    pub expected: Option<&'static Type>,
    pub value: &'a Value,
}

impl Step {
    /// Visits each key that has a type. It does not enter free-form values or unknown keys.
    pub(super) fn walk(&self, visit: &mut dyn FnMut(&Visit)) {
        let Some((written, _)) = self.written.as_ref().map(|written| written.as_written()) else {
            return;
        };
        match &self.action {
            Action::Strategic(identity, ..) => {
                let Some(keys) = Type::of_kind(identity.kind()) else { return };
                let mut fields = written;
                for key in ["apiVersion", "kind"] {
                    fields.remove(key);
                }
                walk(&fields, keys, identity.kind(), &[], visit);
            }
            Action::Operation(_) => {
                let Some(keys) = Type::of_kind(MAIN) else { return };
                walk(&operations::as_merge_patch(&written), keys, MAIN, &[], visit);
            }
        }
    }
}

fn walk(
    value: &Value,
    outer: &'static Type,
    path: &str,
    keys: &[&str],
    visit: &mut dyn FnMut(&Visit),
) {
    if let Type::List(item) = outer {
        return value.items().iter().for_each(|value| walk(value, item, path, keys, visit));
    }
    if !matches!(outer, Type::Struct(_) | Type::Map(_) | Type::Flags) {
        return;
    }
    for (key, value) in value.entries() {
        let key = key.text();
        if key == "$patch" {
            continue;
        }
        let step = if matches!(outer, Type::Struct(_)) { &key } else { ANY_KEY };
        let (path, keys) = (format!("{path}.{step}"), [keys, &[&key]].concat());
        let expected = outer.field(&key);
        visit(&Visit { path: &path, keys: &keys, outer, expected, value });
        if let Some(expected) = expected {
            walk(value, expected, &path, &keys, visit);
        }
    }
}

pub fn is_deletion(value: &Value) -> bool {
    value.get("$patch").is_some()
}

/// Reads a text such as "9000" as the number or boolean that its field takes. A variable from the
/// environment is always a text.
pub fn typed(expected: &Type, value: &Value) -> Value {
    let plain = value.as_str().map(Value::from_plain);
    match (expected, plain) {
        (Type::Number | Type::OptionalNumber, Some(number @ Value::Integer(_))) => number,
        (Type::Bool, Some(flag @ Value::Bool(_))) => flag,
        _ => value.clone(),
    }
}

/// Applies [`typed`] to every field in `value`.
pub fn convert_texts(value: &mut Value, expected: &Type) {
    match (value, expected) {
        (_, Type::Any) => {}
        (Value::List(items), _) => {
            items.iter_mut().for_each(|item| convert_texts(item, expected.item()));
        }
        (Value::Map(entries), _) => {
            for (key, value) in entries {
                if let Some(expected) = expected.field(&key.text()) {
                    convert_texts(value, expected);
                }
            }
        }
        (scalar, Type::Number | Type::OptionalNumber | Type::Bool) => {
            *scalar = typed(expected, scalar)
        }
        _ => {}
    }
}
