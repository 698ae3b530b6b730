//! Applies config patches as Talos does. A patch is a strategic merge patch or a list of RFC 6902
//! operations.

mod delete;
mod merge;
mod names;
mod operations;
mod other_form;
mod overlap;
mod placeholders;
mod shape;
mod walk;

use std::rc::Rc;

use self::delete::Deletion;
use self::merge::{PatchError, Place};
pub(super) use self::other_form::old_fields;
use super::config::{DocumentId, Field, MAIN, MachineConfig, subnets};
use super::schema::Type;
use crate::error::{Error, Location, Result};
use crate::model::Minor;
use crate::yaml::{Document, Value};
use crate::{progress, sops, suggest};

/// Each document and each operation of a patch searches the config, so their numbers are limited.
const MAX_DOCUMENTS: usize = 1000;
const MAX_OPERATIONS: usize = 10_000;

/// One patch file or inline patch.
pub struct Patch {
    steps: Vec<Step>,
    /// The documents as written, if any of them holds a placeholder.
    template: Option<Vec<Document>>,
}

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

/// Applies the patches in their order, by the rules of that Talos version.
pub fn apply(patches: &[Rc<Patch>], config: &mut MachineConfig, talos: Minor) -> Result<()> {
    let mut copied_bytes = 0;
    let mut steps = patches.iter().flat_map(|patch| &patch.steps);
    steps.try_for_each(|step| {
        step.apply(config, talos, &mut copied_bytes).map_err(|PatchError { error, keys }| {
            let keys: Vec<&str> = keys.iter().map(String::as_str).collect();
            let exact = step.written.as_ref().and_then(|written| written.search(&keys, None));
            error.at(exact).at(Some(step.location.clone()))
        })
    })
}

/// Finds where the last patch that sets `field`, in either shape, sets it.
pub(super) fn locate(patches: &[Rc<Patch>], field: &Field) -> Option<Location> {
    locate_exactly(patches, field).or_else(|| locate_exactly(patches, &field.successor()?))
}

pub(super) fn locate_exactly(patches: &[Rc<Patch>], field: &Field) -> Option<Location> {
    patches.iter().flat_map(|patch| &patch.steps).rev().find_map(|step| {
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

/// Whether any of the patches chooses the disk to install to.
pub fn sets_install_disk(patches: &[Rc<Patch>]) -> bool {
    let is_set = |key| locate(patches, &Field::main(&["machine", "install", key])).is_some();
    is_set("disk") || is_set("diskSelector")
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
        let template =
            documents.iter().any(|document| document.mentions("${")).then(|| documents.clone());
        let mut steps = Vec::new();
        for document in documents {
            match document.as_written() {
                (Value::List(_), _) => steps.extend(document.items(&[]).into_iter().map(|item| {
                    let (mut operation, location) = item.as_written();
                    let expected = operations::value_type(&operation);
                    if let Some((value, expected)) = operation.get_mut("value").zip(expected) {
                        walk::convert_texts(value, expected);
                    }
                    Step { action: Action::Operation(operation), location, written: Some(item) }
                })),
                (value, location) => steps.push(Step::merge(value, location, Some(document))?),
            }
        }
        Self::of(steps).map(|patch| Self { template, ..patch })
    }

    /// Reads what can be checked of a patch whose values are still encrypted. A document whose kind
    /// is encrypted has no known keys, and an encrypted `$patch` has no known meaning.
    pub fn read_encrypted(mut documents: Vec<Document>) -> Result<Self> {
        documents.retain(|document| {
            let is_hidden =
                |key| document.value(&[key]).is_some_and(|own| sops::is_ciphertext(&own.text()));
            let is_merge = matches!(document.value(&[]), Some(Value::Map(_)));
            is_merge
                && !is_hidden("kind")
                && !is_hidden("apiVersion")
                && !document.mentions("$patch")
        });
        Self::read(documents)
    }

    fn of(steps: Vec<Step>) -> Result<Self> {
        let mut operations = 0;
        for Step { action, location, .. } in &steps {
            operations += match action {
                Action::Operation(_) => 1,
                Action::Strategic(_, deletions, _) => deletions.len(),
            };
            if operations > MAX_OPERATIONS {
                let error = too_many("operations and deletions", MAX_OPERATIONS);
                return Err(error.at(Some(location.clone())));
            }
        }
        Ok(Self { steps, template: None })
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

    fn apply(
        &self,
        config: &mut MachineConfig,
        talos: Minor,
        copied_bytes: &mut usize,
    ) -> Result<(), PatchError> {
        let (identity, deletions, rest) = match &self.action {
            Action::Operation(operation) => {
                let gone = || Error::input("an earlier patch has deleted the whole config");
                let main = config.0.first_mut().ok_or_else(gone)?;
                return operations::apply(main, operation, copied_bytes).or_else(|error| {
                    other_form::check_operation(config, operation)?;
                    Err(error.into())
                });
            }
            Action::Strategic(identity, deletions, rest) => (identity, deletions, rest),
        };
        for deletion in deletions {
            self.delete(config, identity, deletion, talos)
                .map_err(|error| PatchError { error, keys: deletion.keys.clone() })?;
        }
        match (rest, config.0.iter_mut().find(|document| identity.describes(document))) {
            (Some(rest), Some(own)) => {
                merge::merge(own, rest, &Place::root(identity.kind(), talos))?
            }
            (Some(rest), None) => config.0.push(rest.clone()),
            (None, _) => {}
        }
        Ok(())
    }

    fn delete(
        &self,
        config: &mut MachineConfig,
        identity: &DocumentId,
        deletion: &Deletion,
        talos: Minor,
    ) -> Result<()> {
        // Talos ignores a deletion from a document that is absent. So one patch can serve both roles.
        let Some(at) = config.0.iter().position(|document| identity.describes(document)) else {
            self.warn_of_misspelt_name(config, identity);
            return other_form::check_document(config, identity, deletion);
        };
        if deletion.keys.is_empty() {
            config.0.remove(at);
            return Ok(());
        }
        if identity.kind() == MAIN {
            other_form::check_field(config, &deletion.keys(), "deleting")?;
        }
        deletion.apply(&mut config.0[at], Place::root(identity.kind(), talos))
    }

    fn warn_of_misspelt_name(&self, config: &MachineConfig, identity: &DocumentId) {
        let names =
            config.documents_of(identity.kind()).filter_map(|own| own.get("name")?.as_str());
        if identity.name().and_then(|name| suggest::nearest(name, names)).is_some() {
            let kind = identity.kind();
            let message = format!("the deletion does nothing, because no {kind} has that name");
            let place = self.written.as_ref().and_then(|written| written.locate(&["name"]));
            progress::warn_once(
                Error::input(message).at(place).hint("check its spelling; one has a similar name"),
            );
        }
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
        let is_deleted = delete::extract(&mut document, &[], &mut deletions)?;
        let is_identity = |(key, _): &(Value, Value)| {
            matches!(key.as_str(), Some("apiVersion" | "kind" | "name"))
        };
        let has_only_deletions =
            is_deleted || !deletions.is_empty() && document.entries().iter().all(is_identity);
        if let Some(keys) = Type::of_kind(identity.kind()) {
            walk::convert_texts(&mut document, keys);
        }
        if identity.kind() == MAIN && deletions.iter().any(|deletion| deletion.keys.is_empty()) {
            return Err(Error::input("the v1alpha1 document cannot be deleted"));
        }
        Ok(Self::Strategic(identity, deletions, (!has_only_deletions).then_some(document)))
    }
}
