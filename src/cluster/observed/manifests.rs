//! The objects of the cluster's manifests, beside what Kubernetes holds.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::kubernetes::{ObjectId, ObjectPath};

#[derive(Clone, Default)]
pub struct ObservedManifests {
    pub objects: Vec<ManifestObject>,
    /// The objects that exist, and that no manifest has any more.
    pub unwanted: Vec<(ObjectId, ObjectPath)>,
    /// The keys that the inventory has.
    pub inventory: BTreeSet<String>,
    /// Those of its keys whose objects are gone or someone else's, and in no manifest.
    pub obsolete: BTreeSet<String>,
    /// The objects whose kinds the API does not serve.
    pub unserved: Vec<ObjectId>,
}

#[derive(Clone)]
pub struct ManifestObject {
    pub id: ObjectId,
    pub path: ObjectPath,
    /// What a sync applies.
    pub object: Value,
    pub live: Option<Value>,
    /// Those who have given some of its fields other values than the manifest has.
    pub editors: BTreeSet<String>,
    pub state: ObjectState,
}

#[derive(Clone, PartialEq)]
pub enum ObjectState {
    Same,
    Differs,
    /// The API refuses the change, for this reason.
    Rejected(String),
    /// It has yet to be created, which the control planes do by themselves.
    New,
    /// It was created once, and someone has deleted it since.
    Deleted,
    /// This tool has taken it over.
    ManagedBy(&'static str),
}
