//! Objects of any kind: their ids, and their paths in the API.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;

use serde_json::Value;

use super::Kubernetes;
use crate::concurrent;
use crate::error::Result;
use crate::yaml::Document;

const RBAC_GROUP: &str = "rbac.authorization.k8s.io";

/// Names an object, whatever the version of its API.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ObjectId {
    pub kind: String,
    /// Empty for the core API.
    pub group: String,
    /// Empty for an object of the whole cluster.
    pub namespace: String,
    pub name: String,
}

/// Where the API serves one object.
#[derive(Clone)]
pub struct ObjectPath(Vec<String>);

/// The kinds that the API serves in some of its groups, by `apiVersion`.
pub struct Kinds(BTreeMap<String, Vec<Value>>);

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

/// The objects in a manifest. A list stands for its items.
pub fn parse_objects(name: &str, text: String) -> Result<Vec<Value>> {
    let mut objects = Vec::new();
    for document in Document::parse_all(Path::new(name), text)? {
        let mut object: Value = document.decode()?;
        match object.get_mut("items").and_then(Value::as_array_mut) {
            Some(items) => objects.append(items),
            None => objects.extend(Some(object).filter(|own| own["kind"].is_string())),
        }
    }
    Ok(objects)
}

impl ObjectId {
    /// The namespace is as the object spells it. [`Kinds::find`] corrects it.
    pub fn of(object: &Value) -> Self {
        Self {
            kind: text(&object["kind"]),
            group: text(&object["apiVersion"]).split_once('/').unwrap_or_default().0.into(),
            namespace: text(&object["metadata"]["namespace"]),
            name: text(&object["metadata"]["name"]),
        }
    }

    /// The object's key in an inventory. A ConfigMap's key cannot have the colons of an RBAC name.
    pub fn key(&self) -> String {
        let name =
            if self.group == RBAC_GROUP { self.name.replace(':', "__") } else { self.name.clone() };
        format!("{}_{name}_{}_{}", self.namespace, self.group, self.kind)
    }

    pub fn from_key(key: &str) -> Option<Self> {
        let (namespace, rest) = key.split_once('_')?;
        let (rest, kind) = rest.rsplit_once('_')?;
        let (name, group) = rest.rsplit_once('_')?;
        Some(Self {
            kind: kind.into(),
            group: group.into(),
            namespace: namespace.into(),
            name: name.replace("__", ":"),
        })
    }

    /// Whether deleting the object also deletes all that is in it, or of its kind.
    pub fn holds_others(&self) -> bool {
        matches!(
            (&*self.group, &*self.kind),
            ("", "Namespace") | ("apiextensions.k8s.io", "CustomResourceDefinition")
        )
    }

    /// Objects with a lower number are applied first, because the others may need them.
    pub fn stage(&self) -> u8 {
        match &*self.kind {
            _ if self.holds_others() => 0,
            "ClusterRole" | "ConfigMap" | "Secret" | "ServiceAccount" => 1,
            _ => 2,
        }
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let slash = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "{}/{}{slash}{}", self.kind, self.namespace, self.name)
    }
}

impl ObjectPath {
    pub fn segments(&self) -> Vec<&str> {
        self.0.iter().map(String::as_str).collect()
    }
}

fn root_of(api_version: &str) -> Vec<&str> {
    let root = if api_version.contains('/') { "apis" } else { "api" };
    [root].into_iter().chain(api_version.split('/')).collect()
}

impl Kinds {
    /// The object's id, with the namespace that its kind calls for, and its path. None if the API
    /// does not serve the kind.
    pub fn find(&self, api_version: &str, id: &ObjectId) -> Option<(ObjectId, ObjectPath)> {
        let is_it = |own: &&Value| own["kind"] == *id.kind && !text(&own["name"]).contains('/');
        let resource = self.0.get(api_version)?.iter().find(is_it)?;
        let namespace = match &*id.namespace {
            _ if resource["namespaced"] != true => "",
            "" => "default",
            own => own,
        };
        let scope = ["namespaces", namespace].into_iter().filter(|_| !namespace.is_empty());
        let segments = root_of(api_version)
            .into_iter()
            .chain(scope)
            .chain([resource["name"].as_str()?, &id.name]);
        Some((
            ObjectId { namespace: namespace.into(), ..id.clone() },
            ObjectPath(segments.map(String::from).collect()),
        ))
    }
}

impl Kubernetes {
    pub async fn kinds(&self, api_versions: BTreeSet<String>) -> Result<Kinds> {
        let lists = concurrent::try_join(api_versions.into_iter().map(async |api_version| {
            let list = self.object(&root_of(&api_version)).await?.unwrap_or_default();
            Ok((api_version, list["resources"].as_array().cloned().unwrap_or_default()))
        }));
        Ok(Kinds(lists.await?.into_iter().collect()))
    }

    /// Like [`Kinds::find`], in any version of the object's group.
    pub async fn find(&self, id: &ObjectId) -> Result<Option<(ObjectId, ObjectPath)>> {
        let versions = match &*id.group {
            "" => BTreeSet::from(["v1".into()]),
            group => {
                let group = self.object(&["apis", group]).await?.unwrap_or_default();
                group["versions"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .map(|own| text(&own["groupVersion"]))
                    .collect()
            }
        };
        let kinds = self.kinds(versions).await?;
        Ok(kinds.0.keys().find_map(|version| kinds.find(version, id)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn keys_are_spelled_as_in_the_inventory_of_talos() {
        for (api_version, kind, namespace, name, key) in [
            ("v1", "Service", "kube-system", "kube-dns", "kube-system_kube-dns__Service"),
            ("apps/v1", "DaemonSet", "a", "b", "a_b_apps_DaemonSet"),
            (
                "rbac.authorization.k8s.io/v1",
                "ClusterRole",
                "",
                "system:coredns",
                "_system__coredns_rbac.authorization.k8s.io_ClusterRole",
            ),
        ] {
            let metadata = json!({"namespace": namespace, "name": name});
            let id = ObjectId::of(
                &json!({"apiVersion": api_version, "kind": kind, "metadata": metadata}),
            );
            assert_eq!((id.key(), ObjectId::from_key(key)), (key.into(), Some(id)));
        }
    }
}
