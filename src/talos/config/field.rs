//! Names a part of a finished config, so that the part can be traced to the patch that set it.

use crate::yaml::Value;

/// The kind that we use for the v1alpha1 document, which has no `kind` key.
pub const MAIN: &str = "v1alpha1";

/// The API version, kind and name that tell one document of a config from another.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct DocumentId([Option<String>; 3]);

impl DocumentId {
    pub fn of(document: &Value) -> Self {
        let is_main = document.get("kind").is_none();
        Self(
            ["apiVersion", "kind", "name"]
                .map(|key| document.get(key).filter(|_| !is_main).map(Value::text)),
        )
    }

    pub fn kind(&self) -> &str {
        self.0[1].as_deref().unwrap_or(MAIN)
    }

    pub fn shown(&self) -> String {
        self.0[2].iter().fold(self.kind().into(), |kind, name| format!("{kind} {name}"))
    }
}

#[derive(Clone)]
pub struct Field {
    pub document: DocumentId,
    /// The path to the field. It has no entries for list indices.
    keys: Vec<String>,
    /// A scalar at or below the keys, which tells one item of a list from the others.
    pub value: Option<String>,
}

impl Field {
    /// A field of the v1alpha1 document.
    pub fn main(keys: &[&str]) -> Self {
        Self::of(&Value::Null, keys)
    }

    pub fn of(document: &Value, keys: &[&str]) -> Self {
        let keys = keys.iter().map(ToString::to_string).collect();
        Self { document: DocumentId::of(document), keys, value: None }
    }

    pub fn with_value(self, value: impl ToString) -> Self {
        Self { value: Some(value.to_string()), ..self }
    }

    pub fn keys(&self) -> Vec<&str> {
        self.keys.iter().map(String::as_str).collect()
    }
}
