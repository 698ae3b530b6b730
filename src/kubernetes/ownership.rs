//! Updates the objects of Talos's manifests by server-side apply, as the field manager that Talos
//! and talosctl use. It respects what others have done to those objects.

use std::collections::BTreeSet;

use base64::prelude::*;
use serde_json::{Value, json};

use super::{Kubernetes, ObjectId, ObjectPath};
use crate::error::{Error, Result};
use crate::http::StatusCode;

/// Names the inventory that an object belongs to.
pub const INVENTORY_ANNOTATION: &str = "config.k8s.io/owning-inventory";
const MANAGER: &str = "talos";
/// Before Talos 1.13, a node wrote objects whole under our name, and talosctl under its own.
const OLD_MANAGERS: [&str; 2] = [MANAGER, "talosctl"];
/// The labels and annotations with which other tools mark what they manage.
const MARKS: [(&str, &str, &str); 5] = [
    ("labels", "kustomize.toolkit.fluxcd.io/name", "Flux"),
    ("labels", "helm.toolkit.fluxcd.io/name", "Flux"),
    ("labels", "argocd.argoproj.io/instance", "Argo CD"),
    ("annotations", "argocd.argoproj.io/tracking-id", "Argo CD"),
    ("annotations", "meta.helm.sh/release-name", "Helm"),
];

/// An object that is ready to be applied.
pub struct Prepared {
    pub object: Value,
    /// Those who have given some of its fields other values.
    pub editors: BTreeSet<String>,
}

/// The tool that has taken the object over. A mark that the manifest itself has does not count,
/// unless that tool has also written to the object.
pub fn manager_of(live: &Value, manifest: &Value) -> Option<&'static str> {
    let has_other_writer = managed_fields(live)
        .any(|entry| !is_ours(entry) && entry["manager"] != "kube-controller-manager");
    let is_marked = |(list, key, _): &(&str, &str, &str)| {
        live["metadata"][list][key].is_string()
            && (has_other_writer || manifest["metadata"][list][key].is_null())
    };
    MARKS.into_iter().find(is_marked).map(|(.., tool)| tool)
}

/// Who has set which fields, leaving out the status.
fn managed_fields(live: &Value) -> impl Iterator<Item = &Value> {
    let entries = live["metadata"]["managedFields"].as_array().into_iter().flatten();
    entries.filter(|entry| entry["subresource"] != "status")
}

fn is_ours(entry: &Value) -> bool {
    OLD_MANAGERS.iter().any(|name| entry["manager"] == *name) && entry["subresource"].is_null()
}

/// With `keeps_edits`, a field that someone else has set keeps its value.
pub fn prepare(
    manifest: &Value,
    id: &ObjectId,
    inventory: &str,
    live: Option<&Value>,
    keeps_edits: bool,
) -> Prepared {
    let (mut object, mut editors) = (manifest.clone(), BTreeSet::new());
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.retain(|key, value| key != "namespace" && !value.is_null());
        metadata
            .extend((!id.namespace.is_empty()).then(|| ("namespace".into(), json!(id.namespace))));
        if let Value::Object(annotations) = metadata.entry("annotations").or_insert(json!({})) {
            annotations.insert(INVENTORY_ANNOTATION.into(), inventory.into());
        }
    }
    // The API stores these under `data`, so only there can they be compared or removed.
    if object["kind"] == "Secret"
        && (object["data"].is_object() || object["data"].is_null())
        && let Some(Value::Object(plain)) =
            object.as_object_mut().and_then(|own| own.remove("stringData"))
    {
        for (key, value) in plain {
            object["data"][key] =
                value.as_str().map_or(value.clone(), |text| BASE64_STANDARD.encode(text).into());
        }
    }
    if let Some(live) = live {
        for entry in managed_fields(live).filter(|entry| !is_ours(entry)) {
            let mut edited = object.clone();
            copy_fields(&entry["fieldsV1"], live, &mut edited);
            // Kubernetes itself fills in aggregated roles, which is no edit.
            let is_controller = entry["manager"] == "clusterrole-aggregation-controller";
            if edited != object && !is_controller {
                editors.insert(entry["manager"].as_str().unwrap_or_default().into());
            }
            if keeps_edits || is_controller {
                object = edited;
            }
        }
    }
    Prepared { object, editors }
}

/// Copies those of `fields` that both objects have. `fields` is a tree in which `f:NAME` is a key,
/// and `k:JSON` is the list item with these values.
fn copy_fields(fields: &Value, from: &Value, to: &mut Value) {
    for (field, below) in fields.as_object().into_iter().flatten() {
        let pair = match field.split_once(':') {
            Some(("f", name)) => from.get(name).zip(to.get_mut(name)),
            Some(("k", keys)) => {
                let keys: Value = serde_json::from_str(keys).unwrap_or_default();
                // A manifest may leave out a key that has a default, such as a port's protocol.
                let has_keys = |item: &Value| {
                    keys.as_object()
                        .into_iter()
                        .flatten()
                        .all(|(key, value)| item.get(key).is_none_or(|own| own == value))
                };
                let theirs = from.as_array().into_iter().flatten().find(|item| has_keys(item));
                theirs.zip(to.as_array_mut().into_iter().flatten().find(|item| has_keys(item)))
            }
            _ => None,
        };
        match pair {
            Some((from, to)) if below.as_object().is_some_and(|own| own.is_empty()) => {
                to.clone_from(from)
            }
            Some((from, to)) => copy_fields(below, from, to),
            None => {}
        }
    }
}

fn merge_fields(all: &mut Value, more: &Value) {
    for (field, below) in more.as_object().into_iter().flatten() {
        if let Some(all) = all.as_object_mut() {
            merge_fields(all.entry(field).or_insert(json!({})), below);
        }
    }
}

/// The object without what the API or a sync adds to it.
fn content(mut object: Value) -> Value {
    let remove = |map: Option<&mut Value>, keys: &[&str]| {
        map.and_then(Value::as_object_mut)
            .into_iter()
            .for_each(|map| map.retain(|key, _| !keys.contains(&&**key)));
    };
    let annotations = [INVENTORY_ANNOTATION, "deprecated.daemonset.template.generation"];
    remove(object.pointer_mut("/metadata/annotations"), &annotations);
    let is_bare = object["metadata"]["annotations"] == json!({});
    remove(
        object.get_mut("metadata"),
        &[
            "managedFields",
            "resourceVersion",
            "generation",
            if is_bare { "annotations" } else { "" },
        ],
    );
    remove(Some(&mut object), &["status"]);
    object
}

impl Kubernetes {
    /// Applies an object of a manifest. The inner error is the API's reason to reject it.
    pub async fn apply_for_talos(
        &self,
        path: &ObjectPath,
        object: &Value,
    ) -> Result<Result<(), String>> {
        Ok(self.send_for_talos(path, object, &[]).await?.map(drop))
    }

    /// Whether [`Self::apply_for_talos`] would change the object.
    pub async fn would_change(
        &self,
        path: &ObjectPath,
        object: &Value,
        live: &Value,
    ) -> Result<Result<bool, String>> {
        let outcome = self.send_for_talos(path, object, &[("dryRun", "All")]).await?;
        Ok(outcome.map(|applied| content(applied) != content(live.clone())))
    }

    async fn send_for_talos(
        &self,
        path: &ObjectPath,
        object: &Value,
        query: &[(&str, &str)],
    ) -> Result<Result<Value, String>> {
        let query = [query, &[("fieldManager", MANAGER)]].concat();
        match self.apply_as(&path.segments(), object, &query).await? {
            Ok(reply) => reply.json().map(Ok),
            Err(failure) => match failure.status() {
                Some(
                    StatusCode::BAD_REQUEST
                    | StatusCode::FORBIDDEN
                    | StatusCode::NOT_FOUND
                    | StatusCode::UNPROCESSABLE_ENTITY,
                ) => Ok(Err(failure.to_string())),
                // The API answers 500 to an object that does not fit its schema.
                _ if failure.to_string().contains("typed patch object") => {
                    Ok(Err(failure.to_string()))
                }
                _ => Err(Error::from(failure)),
            },
        }
    }

    /// Makes the fields that an older Talos has written count as applied. Otherwise no apply would
    /// ever remove one of them.
    pub async fn adopt_for_talos(&self, path: &ObjectPath, live: &Value) -> Result<()> {
        let entries = live["metadata"]["managedFields"].as_array().cloned().unwrap_or_default();
        let (ours, mut entries): (Vec<Value>, Vec<Value>) = entries.into_iter().partition(is_ours);
        if ours.iter().all(|entry| entry["operation"] == "Apply") {
            return Ok(());
        }
        let mut fields = json!({});
        ours.iter().for_each(|entry| merge_fields(&mut fields, &entry["fieldsV1"]));
        entries.push(json!({
            "manager": MANAGER, "operation": "Apply", "apiVersion": live["apiVersion"], "fieldsType": "FieldsV1", "fieldsV1": fields,
        }));
        let metadata = json!({"managedFields": entries, "resourceVersion": live["metadata"]["resourceVersion"]});
        self.patch(&path.segments(), &json!({"metadata": metadata})).await
    }
}
