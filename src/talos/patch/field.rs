//! Naming a part of a finished config, so that it can be traced to the patch that set it.

use super::Identity;
use crate::yaml::Value;

#[derive(Clone)]
pub struct Field {
    pub(super) document: Identity,
    /// Lists on the way add nothing to these.
    keys: Vec<String>,
    /// A scalar at or below the keys, which tells one item of a list from the others.
    pub value: Option<String>,
}

impl Field {
    /// In the v1alpha1 document.
    pub fn main(keys: &[&str]) -> Self {
        Self::of(&Value::Null, keys)
    }

    pub fn of(document: &Value, keys: &[&str]) -> Self {
        let keys = keys.iter().map(ToString::to_string).collect();
        Self { document: Identity::of(document), keys, value: None }
    }

    pub fn holding(self, value: impl ToString) -> Self {
        Self { value: Some(value.to_string()), ..self }
    }

    pub(super) fn keys(&self) -> Vec<&str> {
        self.keys.iter().map(String::as_str).collect()
    }
}
