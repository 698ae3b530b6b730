//! A stand-in for the Kubernetes API. It stores objects by their paths, and runs no pod.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};

use base64::prelude::*;
use serde_json::{Value, json};

use super::super::server::{Response, Server};

pub const APPLY: &str = "application/apply-patch+yaml";
pub const MERGE: &str = "application/merge-patch+json";
/// A pod with this annotation cannot be evicted, as if a disruption budget protected it.
pub const BUDGET: &str = "lab/budget";

/// Each kind's API version, and whether its objects are in a namespace.
const KINDS: [(&str, &str, bool); 9] = [
    ("ConfigMap", "v1", true),
    ("Namespace", "v1", false),
    ("Pod", "v1", true),
    ("Secret", "v1", true),
    ("Service", "v1", true),
    ("DaemonSet", "apps/v1", true),
    ("Deployment", "apps/v1", true),
    ("ClusterRole", "rbac.authorization.k8s.io/v1", false),
    ("CustomResourceDefinition", "apiextensions.k8s.io/v1", false),
];

pub type Objects = Arc<Mutex<BTreeMap<String, Value>>>;

#[derive(Clone, Default)]
pub struct Store {
    /// The Nodes, by name.
    pub nodes: Objects,
    /// All other objects, by path.
    pub objects: Objects,
}

/// The object's namespace, which is empty for a kind of the whole cluster.
pub fn namespace_of(object: &Value) -> &str {
    match KINDS.iter().find(|(kind, ..)| object["kind"] == *kind) {
        Some((.., false)) => "",
        _ => object["metadata"]["namespace"].as_str().unwrap_or("default"),
    }
}

fn root_of(version: &str) -> String {
    format!("/{}/{version}", if version == "v1" { "api" } else { "apis" })
}

pub fn path_of(object: &Value) -> String {
    let [version, kind, name] =
        [&object["apiVersion"], &object["kind"], &object["metadata"]["name"]]
            .map(|value| value.as_str().unwrap_or_default());
    let scope = Some(namespace_of(object)).filter(|own| !own.is_empty());
    let scope = scope.map(|own| format!("/namespaces/{own}")).unwrap_or_default();
    format!("{}{scope}/{}s/{name}", root_of(version), kind.to_lowercase())
}

/// The status of a DaemonSet or Deployment whose rollout is complete.
pub fn rolled_out(kind: &str, object: &Value) -> Value {
    let (generation, replicas) =
        (&object["metadata"]["generation"], object["spec"]["replicas"].as_u64().unwrap_or(1));
    match kind {
        "DaemonSet" => {
            json!({"observedGeneration": generation, "desiredNumberScheduled": 1, "numberReady": 1, "updatedNumberScheduled": 1})
        }
        _ => {
            json!({"observedGeneration": generation, "replicas": replicas, "readyReplicas": replicas, "updatedReplicas": replicas})
        }
    }
}

/// Applies a JSON merge patch (RFC 7386).
pub fn merge(target: &mut Value, patch: &Value) {
    let Some(entries) = patch.as_object() else { return target.clone_from(patch) };
    for (key, value) in entries {
        merge(&mut target[key], value);
    }
    target.as_object_mut().into_iter().for_each(|map| map.retain(|_, value| !value.is_null()));
}

/// The object as the API stores it.
fn stored(body: &Value) -> Value {
    let mut object = Value::Null;
    merge(&mut object, body);
    let namespace = Some(namespace_of(body)).filter(|own| !own.is_empty());
    merge(&mut object, &json!({"metadata": {"namespace": namespace}, "stringData": null}));
    for (key, text) in body["stringData"].as_object().into_iter().flatten() {
        object["data"][key] = BASE64_STANDARD.encode(text.as_str().unwrap_or_default()).into();
    }
    if let Some(kind @ ("DaemonSet" | "Deployment")) = body["kind"].as_str() {
        object["status"] = rolled_out(kind, body);
    }
    object
}

fn discovery(path: &str) -> Option<Value> {
    let served = KINDS.iter().filter(|(_, version, _)| root_of(version) == path);
    let resources = Vec::from_iter(served.map(|(kind, _, is_namespaced)| {
        json!({"kind": kind, "name": format!("{}s", kind.to_lowercase()), "namespaced": is_namespaced})
    }));
    let group = KINDS.iter().find(|(_, version, _)| root_of(version) == format!("{path}/v1"));
    (!resources.is_empty())
        .then(|| json!({"resources": resources}))
        .or(group.map(|(_, version, _)| json!({"versions": [{"groupVersion": version}]})))
}

impl Store {
    pub fn serve(self, ip: Ipv4Addr, tls: rustls::ServerConfig) -> Server {
        Server::start_at(ip, Some(Arc::new(tls)), move |request| {
            let (body, media) =
                (request.json(), request.header("content-type").unwrap_or_default());
            let (status, reply) = match (&*request.method, &*request.path) {
                ("GET", "/readyz") => return Response::new(200, "ok"),
                // Each control plane has its own version, although all share this server.
                ("GET", "/version") => {
                    let host = request.header("host").unwrap().trim_end_matches(":6443");
                    self.respond("GET", &format!("/version/{host}"), "", &body)
                }
                ("GET", "/api/v1/pods") => {
                    let node = request
                        .parameter("fieldSelector")
                        .and_then(|own| own.strip_prefix("spec.nodeName="));
                    let mut pods = self.objects.lock().unwrap().clone();
                    pods.retain(|_, own| {
                        own["kind"] == "Pod" && own["spec"]["nodeName"].as_str() == node
                    });
                    (200, json!({"items": Vec::from_iter(pods.values())}))
                }
                _ if request.parameter("dryRun").is_some() => (200, stored(&body)),
                (method, path) => self.respond(method, path, media, &body),
            };
            Response::json(status, &reply)
        })
    }

    pub fn respond(&self, method: &str, path: &str, media: &str, body: &Value) -> (u16, Value) {
        let (path, mut nodes) = (
            path.split('?').next().unwrap().trim_end_matches("/status"),
            self.nodes.lock().unwrap(),
        );
        let mut others = self.objects.lock().unwrap();
        let name = body["metadata"]["name"].as_str().unwrap_or_default();
        let (objects, key) = match path.strip_prefix("/api/v1/nodes") {
            Some(rest) => (&mut *nodes, rest.trim_start_matches('/')),
            None => (&mut *others, path),
        };
        let found = match (method, key) {
            ("GET", "") => Some(json!({"items": Vec::from_iter(objects.values())})),
            ("POST", "") => {
                // A kubelet that comes back keeps its Node, and with it any cordon.
                merge(objects.entry(name.into()).or_default(), body);
                return (201, body.clone());
            }
            ("POST", _) if key.ends_with("/eviction") => {
                let pod = key.trim_end_matches("/eviction");
                if objects
                    .get(pod)
                    .is_some_and(|own| own["metadata"]["annotations"][BUDGET].is_string())
                {
                    return (
                        429,
                        json!({"message": "Cannot evict pod as it would violate the pod's disruption budget."}),
                    );
                }
                objects.remove(pod)
            }
            ("POST", _) => {
                Some(objects.entry(format!("{key}/{name}")).or_insert(stored(body)).clone())
            }
            ("PATCH", _) if media == APPLY => {
                objects.insert(key.into(), stored(body)).or(Some(stored(body)))
            }
            ("PATCH", _) => objects.get_mut(key).map(|object| {
                merge(object, body);
                object.clone()
            }),
            ("DELETE", _) => objects.remove(key),
            _ => objects.get(key).cloned().or_else(|| discovery(path)),
        };
        found.map_or((404, json!({"kind": "Status", "reason": "NotFound"})), |object| (200, object))
    }
}
