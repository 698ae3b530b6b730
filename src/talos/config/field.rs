//! Names a part of a finished config, so that the part can be traced to the patch that set it.

use crate::talos::schema::successors::MovedField;
use crate::yaml::Value;

/// The kind that we use for the v1alpha1 document, which has no `kind` key.
pub const MAIN: &str = "v1alpha1";

/// The API version, kind and name that tell one document of a config from another.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct DocumentId([Option<String>; 3]);

impl DocumentId {
    pub const KEYS: [&str; 3] = ["apiVersion", "kind", "name"];

    pub fn of(document: &Value) -> Self {
        let is_main = document.get("kind").is_none();
        Self(Self::KEYS.map(|key| document.get(key).filter(|_| !is_main).map(Value::text)))
    }

    pub fn kind(&self) -> &str {
        self.0[1].as_deref().unwrap_or(MAIN)
    }

    pub fn name(&self) -> Option<&str> {
        self.0[2].as_deref()
    }

    pub fn describes(&self, document: &Value) -> bool {
        // Comparing the kind first is much cheaper, and rules out nearly every document.
        let kind = document.get("kind");
        kind.is_some() == self.0[1].is_some()
            && kind.and_then(Value::as_str).is_none_or(|kind| kind == self.kind())
            && Self::of(document) == *self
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

    /// A whole document, which the config need not have.
    pub fn document(kind: &str, name: Option<&str>) -> Self {
        let document =
            DocumentId([Some(MAIN), Some(kind), name].map(|text| text.map(String::from)));
        Self { document, keys: vec!["kind".into()], value: None }
    }

    pub fn with_value(self, value: impl ToString) -> Self {
        Self { value: Some(value.to_string()), ..self }
    }

    /// The same setting in the document that replaces this field of the v1alpha1 document.
    pub fn successor(&self) -> Option<Self> {
        let keys = self.keys();
        let (moved, rest) = MovedField::of(&keys).filter(|_| self.document.kind() == MAIN)?;
        Some(Self {
            keys: moved.new.keys().iter().chain(rest).map(ToString::to_string).collect(),
            value: self.value.clone(),
            ..Self::document(&moved.document.kind, moved.document.name.as_deref())
        })
    }

    pub fn keys(&self) -> Vec<&str> {
        self.keys.iter().map(String::as_str).collect()
    }
}
