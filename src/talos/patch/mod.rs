//! Config patches, with Talos's own semantics.

mod delete;
mod merge;
mod operations;
mod shape;

use self::delete::Deletion;
use self::shape::{MAIN, Shape};
use super::config::MachineConfig;
use crate::error::{Error, Location, Result};
use crate::yaml::Value;

/// One patch file or inline patch.
pub struct Patch(Vec<(Step, Location)>);

enum Step {
    /// RFC 6902, on the v1alpha1 document.
    Operations(Vec<Value>),
    /// Deletions come before the same document's merge.
    Strategic(Identity, Vec<Deletion>, Option<Value>),
}

/// Its API version, kind and name.
#[derive(PartialEq)]
struct Identity([Option<String>; 3]);

impl Identity {
    fn of(document: &Value) -> Self {
        let is_main = document.get("kind").is_none();
        Self(
            ["apiVersion", "kind", "name"]
                .map(|key| document.get(key).filter(|_| !is_main).map(Value::text)),
        )
    }

    fn kind(&self) -> &str {
        self.0[1].as_deref().unwrap_or(MAIN)
    }

    fn shown(&self) -> String {
        self.0[2].iter().fold(self.kind().into(), |kind, name| format!("{kind} {name}"))
    }
}

impl Patch {
    pub fn new(documents: impl IntoIterator<Item = (Value, Location)>) -> Result<Self> {
        let mut steps: Vec<(Step, Location)> = Vec::new();
        for (document, location) in documents {
            let step = Step::new(document).map_err(|error| error.at(Some(location.clone())))?;
            if let Some(identity) = step.merges()
                && steps.iter().any(|(earlier, _)| earlier.merges() == Some(identity))
            {
                let error =
                    Error::input(format!("the patch has two {} documents", identity.shown()));
                return Err(error
                    .at(Some(location))
                    .hint("merge them, or put one in another file"));
            }
            steps.push((step, location));
        }
        Ok(Self(steps))
    }

    pub fn location(&self) -> Option<Location> {
        self.0.first().map(|(_, location)| location.clone())
    }

    pub fn apply(&self, MachineConfig(documents): &mut MachineConfig) -> Result<()> {
        self.0.iter().try_for_each(|(step, location)| {
            step.apply(documents).map_err(|error| error.at(Some(location.clone())))
        })
    }
}

impl Step {
    fn new(mut document: Value) -> Result<Self> {
        match document {
            Value::List(operations) => return Ok(Self::Operations(operations)),
            Value::Map(_) => {}
            _ => return Err(Error::input("a patch is a map, or a list of RFC 6902 operations")),
        }
        let (identity, mut deletions) = (Identity::of(&document), Vec::new());
        if document.get("kind").is_some() != document.get("apiVersion").is_some() {
            return Err(Error::input("a document needs both `apiVersion` and `kind`, or neither")
                .hint("it is `apiVersion: v1alpha1`"));
        }
        let is_spent = delete::extract(&mut document, &[], &mut deletions)?;
        if identity.kind() == MAIN && deletions.iter().any(|deletion| deletion.keys.is_empty()) {
            return Err(Error::input("the v1alpha1 document cannot be deleted"));
        }
        Ok(Self::Strategic(identity, deletions, (!is_spent).then_some(document)))
    }

    fn merges(&self) -> Option<&Identity> {
        match self {
            Self::Strategic(identity, _, Some(_)) => Some(identity),
            _ => None,
        }
    }

    fn apply(&self, documents: &mut Vec<Value>) -> Result<()> {
        let (identity, deletions, rest) = match self {
            Self::Operations(list) => {
                let gone = || Error::input("an earlier patch has deleted the whole config");
                let main = documents.first_mut().ok_or_else(gone)?;
                return list.iter().try_for_each(|operation| operations::apply(main, operation));
            }
            Self::Strategic(identity, deletions, rest) => (identity, deletions, rest),
        };
        let position = |documents: &[Value]| {
            documents.iter().position(|document| Identity::of(document) == *identity)
        };
        for deletion in deletions {
            let at = position(documents).ok_or_else(|| {
                Error::input(format!("there is no {} document to delete from", identity.shown()))
            })?;
            if deletion.keys.is_empty() {
                documents.remove(at);
            } else {
                deletion.apply(&mut documents[at], identity.kind())?;
            }
        }
        match (rest, position(documents)) {
            (Some(rest), Some(at)) => {
                merge::merge(&mut documents[at], rest, identity.kind(), Shape::Struct)?
            }
            (Some(rest), None) => documents.push(rest.clone()),
            (None, _) => {}
        }
        Ok(())
    }
}
