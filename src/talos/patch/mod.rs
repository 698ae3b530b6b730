//! Applies config patches as Talos does. A patch is a strategic merge patch or a list of RFC 6902
//! operations.

mod delete;
mod merge;
mod operations;
mod shape;

use std::collections::HashSet;
use std::rc::Rc;

use self::delete::Deletion;
use self::merge::PatchError;
use self::shape::Shape;
use super::config::{BALANCER_LABEL, DocumentId, Field, MAIN, MachineConfig, subnets};
use crate::error::{Error, Location, Result};
use crate::yaml::{Document, Value};

/// Each document and each operation of a patch searches the config, so their numbers are limited.
const MAX_DOCUMENTS: usize = 1000;
const MAX_OPERATIONS: usize = 10_000;

/// One patch file or inline patch.
pub struct Patch(Vec<Step>);

struct Step {
    action: Action,
    location: Location,
    /// The step's source document. None for a patch that talosimg made.
    written: Option<Document>,
}

enum Action {
    /// An RFC 6902 operation on the v1alpha1 document.
    Operation(Value),
    /// A strategic merge into one document. Its deletions are applied first, and then the rest is
    /// merged.
    Strategic(DocumentId, Vec<Deletion>, Option<Value>),
}

/// Applies the patches in their order.
pub fn apply(patches: &[Rc<Patch>], MachineConfig(documents): &mut MachineConfig) -> Result<()> {
    let mut copied_bytes = 0;
    let mut steps = patches.iter().flat_map(|patch| &patch.0);
    steps.try_for_each(|step| {
        step.action.apply(documents, &mut copied_bytes).map_err(|PatchError { error, keys }| {
            let keys: Vec<&str> = keys.iter().map(String::as_str).collect();
            let exact = step.written.as_ref().and_then(|written| written.search(&keys, None));
            error.at(exact).at(Some(step.location.clone()))
        })
    })
}

/// Finds where the last patch that sets `field` sets it.
pub(super) fn locate(patches: &[Rc<Patch>], field: &Field) -> Option<Location> {
    patches.iter().flat_map(|patch| &patch.0).rev().find_map(|step| {
        let written = step.written.as_ref()?;
        match &step.action {
            Action::Operation(_) if field.document.kind() == MAIN => {
                operations::locate(written, field)
            }
            Action::Strategic(identity, ..) if *identity == field.document => {
                written.search(&field.keys(), field.value.as_deref())
            }
            _ => None,
        }
    })
}

/// Whether any of the patches sets the pod or service subnets.
pub fn sets_subnets(patches: &[Rc<Patch>]) -> bool {
    let is_set = |path: &[&str; 3]| locate(patches, &Field::main(path)).is_some();
    [subnets::PODS, subnets::SERVICES].iter().any(is_set)
}

/// Whether any of the patches sets the cluster's name.
pub fn sets_cluster_name(patches: &[Rc<Patch>]) -> bool {
    locate(patches, &Field::main(&["cluster", "clusterName"])).is_some()
}

/// Whether a patch may delete this path although the config lacks it. talosctl gives this label to
/// every control plane, so many patches delete it. talosimg leaves the label out where it would do
/// harm, and such a patch must still work.
fn may_be_absent(keys: &[String]) -> bool {
    keys == ["machine", "nodeLabels", BALANCER_LABEL]
}

impl Patch {
    /// Makes a strategic merge patch from values that talosimg generated.
    pub fn new(documents: impl IntoIterator<Item = (Value, Location)>) -> Result<Self> {
        let steps =
            documents.into_iter().map(|(value, location)| Step::merge(value, location, None));
        Self::of(steps.collect::<Result<_>>()?)
    }

    /// Reads a patch that the user wrote.
    pub fn read(documents: Vec<Document>) -> Result<Self> {
        if let Some(extra) = documents.get(MAX_DOCUMENTS) {
            return Err(too_many("documents", MAX_DOCUMENTS).at(extra.locate(&[])));
        }
        let mut steps = Vec::new();
        for document in documents {
            match document.as_written() {
                (Value::List(_), _) => steps.extend(document.items(&[]).into_iter().map(|item| {
                    let (operation, location) = item.as_written();
                    Step { action: Action::Operation(operation), location, written: Some(item) }
                })),
                (value, location) => steps.push(Step::merge(value, location, Some(document))?),
            }
        }
        Self::of(steps)
    }

    fn of(steps: Vec<Step>) -> Result<Self> {
        let (mut merged, mut operations) = (HashSet::new(), 0);
        for Step { action, location, .. } in &steps {
            operations += match action {
                Action::Operation(_) => 1,
                Action::Strategic(_, deletions, _) => deletions.len(),
            };
            if operations > MAX_OPERATIONS {
                let error = too_many("operations and deletions", MAX_OPERATIONS);
                return Err(error.at(Some(location.clone())));
            }
            if let Action::Strategic(identity, _, Some(_)) = action
                && !merged.insert(identity)
            {
                return Err(Error::input(format!(
                    "the patch has two {} documents",
                    identity.shown()
                ))
                .at(Some(location.clone()))
                .hint("merge them, or put one in another file"));
            }
        }
        Ok(Self(steps))
    }
}

fn too_many(what: &str, limit: usize) -> Error {
    Error::input(format!("the patch has more {what} than the limit of {limit}"))
        .hint("check that this is the file you meant, or split it")
}

impl Step {
    fn merge(value: Value, location: Location, written: Option<Document>) -> Result<Self> {
        let action = Action::strategic(value).map_err(|error| error.at(Some(location.clone())))?;
        Ok(Self { action, location, written })
    }
}

impl Action {
    fn strategic(mut document: Value) -> Result<Self> {
        if !matches!(document, Value::Map(_)) {
            return Err(Error::input("a patch is a map, or a list of RFC 6902 operations")
                .hint("write `key: value` lines, with a space after each colon"));
        }
        let (identity, mut deletions) = (DocumentId::of(&document), Vec::new());
        if document.get("kind").is_some() != document.get("apiVersion").is_some() {
            return Err(Error::input("a document needs both `apiVersion` and `kind`, or neither")
                .hint("for a document with a `kind`, write `apiVersion: v1alpha1`"));
        }
        let has_only_deletions = delete::extract(&mut document, &[], &mut deletions)?;
        if identity.kind() == MAIN && deletions.iter().any(|deletion| deletion.keys.is_empty()) {
            return Err(Error::input("the v1alpha1 document cannot be deleted"));
        }
        Ok(Self::Strategic(identity, deletions, (!has_only_deletions).then_some(document)))
    }

    fn apply(
        &self,
        documents: &mut Vec<Value>,
        copied_bytes: &mut usize,
    ) -> Result<(), PatchError> {
        let (identity, deletions, rest) = match self {
            Self::Operation(operation) => {
                let gone = || Error::input("an earlier patch has deleted the whole config");
                let main = documents.first_mut().ok_or_else(gone)?;
                return Ok(operations::apply(main, operation, copied_bytes)?);
            }
            Self::Strategic(identity, deletions, rest) => (identity, deletions, rest),
        };
        let position = |documents: &[Value]| {
            documents.iter().position(|document| DocumentId::of(document) == *identity)
        };
        for deletion in deletions {
            let at = position(documents).ok_or_else(|| {
                Error::input(format!("there is no {} document to delete from", identity.shown()))
            })?;
            if deletion.keys.is_empty() {
                documents.remove(at);
            } else {
                deletion
                    .apply(&mut documents[at], identity.kind())
                    .map_err(|error| PatchError { error, keys: deletion.keys.clone() })?;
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
