//! Finds deletions that would do nothing, because the config holds their setting in the other
//! shape.

use super::delete::Deletion;
use crate::error::{Error, Result};
use crate::talos::config::{DocumentId, MachineConfig};
use crate::talos::schema::RULES;
use crate::talos::schema::successors::{MovedField, SUCCESSORS};
use crate::yaml::Value;

/// The fields of the v1alpha1 document that stand for what `document` sets.
pub fn old_fields(document: &Value) -> Vec<MovedField> {
    let own = MovedField::all().filter(|field| field.document.describes(document));
    let (whole, keyed): (Vec<_>, Vec<_>) = own.partition(|field| field.new.keys().is_empty());
    let set =
        Vec::from_iter(keyed.into_iter().filter(|field| document.at(field.new.keys()).is_some()));
    if set.is_empty() { whole.into_iter().take(1).collect() } else { set }
}

pub fn old_forms(document: &Value) -> Vec<String> {
    old_fields(document).iter().map(|field| format!("`{}`", field.old)).collect()
}

/// Refuses to touch an absent field of the v1alpha1 document whose setting is in another document.
pub fn check_field(config: &MachineConfig, keys: &[&str], verb: &str) -> Result<()> {
    if !config.has_documents_shape() || config.main().at(keys).is_some() {
        return Ok(());
    }
    let mut moved = MovedField::all().filter(|field| field.old.overlaps(keys));
    moved.find(|field| config.successor(field).is_some()).map_or(Ok(()), |field| {
        Err(Error::input(format!(
            "{verb} `{}` would do nothing, because on contract v1.14 that setting is in the {}",
            keys.join("."),
            field.document.kind
        ))
        .hint(field.with_advice(format!("change or delete {} instead", field.new_form()))))
    })
}

/// Explains the failure of an operation whose path exists only in the older shape.
pub fn check_operation(config: &MachineConfig, operation: &Value) -> Result<()> {
    let path = super::operations::path_of(operation);
    check_field(config, &Vec::from_iter(path.iter().map(String::as_str)), "an operation on")
}

/// Refuses to delete from a document that the config lacks, if the v1alpha1 document holds that
/// document's settings.
pub fn check_document(
    config: &MachineConfig,
    identity: &DocumentId,
    deletion: &Deletion,
) -> Result<()> {
    let (kind, keys) = (identity.kind(), deletion.keys());
    let is_named = |item: &Value| item.get("name").and_then(Value::as_str) == identity.name();
    let plugins = config.main().at(&["cluster", "apiServer", "admissionControl"]);
    let stays_in_force = match kind {
        _ if RULES.control_plane_only.contains(kind) && !config.is_control_plane() => false,
        "KubeFlannelCNIConfig" => config.has_flannel(),
        "KubeAdmissionControlConfig" => {
            plugins.is_some_and(|list| list.items().iter().any(is_named))
        }
        "KubeCoreDNSConfig" => !config.has_documents_shape(),
        _ => SUCCESSORS.iter().any(|own| {
            own.kind == kind
                && own.name.as_deref().is_none_or(|name| Some(name) == identity.name())
                && own.rejected_in(config.main()).next().is_some()
        }),
    };
    let fields =
        MovedField::all().filter(|field| field.document.kind == kind && field.new.overlaps(&keys));
    // A field that has advice is the one that the user most likely means.
    let field = fields.min_by_key(|field| field.document.advice(field.old.keys()).is_none());
    field.filter(|_| stays_in_force).map_or(Ok(()), |field| {
        let hint = format!("change or delete `{}` instead, or set `cluster.contract: v1.14`", field.old);
        Err(Error::input(format!(
            "the deletion would do nothing, because the config has no {} and holds that setting in `{}`",
            identity.shown(),
            field.old
        ))
        .hint(field.with_advice(hint)))
    })
}
