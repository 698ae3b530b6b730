//! Moving the pods off a node, within their disruption budgets.

use std::cell::OnceCell;

use serde_json::{Value, json};

use super::{Cordon, Kubernetes, words};
use crate::error::Result;
use crate::http::{self, Method, Request, StatusCode};

/// An annotation. Talos would undo a cordon that had its own, and a user's must outlast an upgrade.
pub const CORDON_MARK: &str = "talosimg/cordoned";

#[derive(Clone, Copy, PartialEq)]
pub enum DrainReason {
    Reboot,
    Removal,
}

pub struct Drain<'a> {
    kubernetes: &'a Kubernetes,
    node: &'a str,
    reason: DrainReason,
    /// Only the first round's pods count, since one that tolerates the cordon comes back for ever.
    uids: OnceCell<Vec<Value>>,
}

/// A DaemonSet's pod or a static one would only come back. One with no owner would not, and
/// outlasts a reboot.
fn must_leave(pod: &Value, reason: DrainReason) -> bool {
    let owners = pod["metadata"]["ownerReferences"].as_array().map_or(&[][..], Vec::as_slice);
    !owners.iter().any(|owner| owner["kind"] == "DaemonSet" || owner["kind"] == "Node")
        && !matches!(pod["status"]["phase"].as_str(), Some("Succeeded" | "Failed"))
        && (reason == DrainReason::Removal || !owners.is_empty())
}

impl<'a> Drain<'a> {
    pub fn new(kubernetes: &'a Kubernetes, node: &'a str, reason: DrainReason) -> Self {
        Self { kubernetes, node, reason, uids: OnceCell::new() }
    }

    /// The inner error says what is still to be waited for.
    pub async fn round(&self) -> Result<Result<(), String>> {
        let Some(node) = self.kubernetes.node(self.node).await? else { return Ok(Ok(())) };
        match (node.trouble, self.reason) {
            // The pods of a dead node would never end.
            (Some(_), DrainReason::Removal) => return Ok(Ok(())),
            (Some(trouble), DrainReason::Reboot) => {
                return Ok(Err(format!("not Ready: {trouble}")));
            }
            (None, _) => {}
        }
        if node.cordon.is_none() {
            self.kubernetes.set_cordon(self.node, true).await?;
        }
        let selector = [("fieldSelector", format!("spec.nodeName={}", self.node))];
        let on_node = |url| Request::new(Method::GET, http::with_query(url, &selector));
        let mut pods = self.kubernetes.items(&["api", "v1", "pods"], &on_node).await?;
        pods.retain(|pod| must_leave(pod, self.reason));
        let uid = |pod: &Value| pod["metadata"]["uid"].clone();
        let first = self.uids.get_or_init(|| pods.iter().map(uid).collect());
        let mut left = Ok(());
        for pod in pods.iter().filter(|pod| first.contains(&uid(pod))) {
            let [namespace, name] =
                ["namespace", "name"].map(|key| pod["metadata"][key].as_str().unwrap_or_default());
            let metadata = json!({"name": name, "namespace": namespace});
            let eviction =
                json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata});
            let path = ["api", "v1", "namespaces", namespace, "pods", name, "eviction"];
            let evict = |url| Request::new(Method::POST, url).json(&eviction);
            match self.kubernetes.write(&path, &evict).await? {
                Ok(_) => left = left.and(Err(format!("pod {namespace}/{name} is ending"))),
                Err(failure) if failure.status() == Some(StatusCode::NOT_FOUND) => {}
                Err(failure) => {
                    let why = failure.reply().and_then(words).unwrap_or(failure.to_string());
                    left = Err(format!("pod {namespace}/{name}: {why}"));
                }
            }
        }
        Ok(left)
    }
}

impl Kubernetes {
    /// Anyone else's cordon stays.
    pub async fn uncordon(&self, node: &str) -> Result<()> {
        match self.node(node).await?.and_then(|node| node.cordon) {
            Some(Cordon::Ours) => self.set_cordon(node, false).await,
            Some(Cordon::Talos | Cordon::Theirs) | None => Ok(()),
        }
    }

    async fn set_cordon(&self, node: &str, is_on: bool) -> Result<()> {
        let patch = json!({
            "metadata": {"annotations": {CORDON_MARK: is_on.then_some("true")}},
            "spec": {"unschedulable": is_on.then_some(true)},
        });
        let request = |url| {
            Request::new(Method::PATCH, url).body("application/merge-patch+json", patch.to_string())
        };
        Ok(self.write(&["api", "v1", "nodes", node], &request).await?.map(drop)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn which_pods_leave() {
        for (owner, phase, for_a_reboot, for_good) in [
            (Some("ReplicaSet"), "Running", true, true),
            (Some("Job"), "Succeeded", false, false),
            (Some("DaemonSet"), "Running", false, false),
            (Some("Node"), "Running", false, false),
            (None, "Running", false, true),
        ] {
            let owners = owner.map(|kind| json!([{"kind": kind}]));
            let pod = json!({"metadata": {"ownerReferences": owners}, "status": {"phase": phase}});
            let leaves =
                [DrainReason::Reboot, DrainReason::Removal].map(|reason| must_leave(&pod, reason));
            assert_eq!(leaves, [for_a_reboot, for_good], "{pod}");
        }
    }
}
