//! Drains a node: evicts its pods, within their disruption budgets.

use std::cell::OnceCell;

use serde_json::{Value, json};

use super::{Cordon, Kubernetes, status_message};
use crate::error::Result;
use crate::http::{self, Method, Request, StatusCode};

/// The annotation that marks a cordon as ours. Talos's annotation would not do, because Talos
/// undoes cordons that have it. The mark also tells our cordon from a user's, which must outlast an
/// upgrade.
pub const CORDON_ANNOTATION: &str = "talosimg/cordoned";
/// The annotation's value during a reboot that is no part of an upgrade.
pub const FOR_REBOOT: &str = "reboot";

#[derive(Clone, Copy, PartialEq)]
pub enum DrainReason {
    Reboot,
    Upgrade,
    Removal,
}

pub struct Drain<'a> {
    kubernetes: &'a Kubernetes,
    node: &'a str,
    reason: DrainReason,
    /// The pods that the first round found. Only these are evicted, because a pod that tolerates
    /// the cordon would be replaced on the node again and again.
    uids: OnceCell<Vec<Value>>,
}

/// Whether the drain evicts this pod. A DaemonSet's pod or a static pod stays, because it would
/// come straight back. A pod with no owner is evicted only for a removal, because nothing would
/// recreate it and it survives a reboot.
fn must_evict(pod: &Value, reason: DrainReason) -> bool {
    let owners = pod["metadata"]["ownerReferences"].as_array().map_or(&[][..], Vec::as_slice);
    !owners.iter().any(|owner| owner["kind"] == "DaemonSet" || owner["kind"] == "Node")
        && !matches!(pod["status"]["phase"].as_str(), Some("Succeeded" | "Failed"))
        && (reason == DrainReason::Removal || !owners.is_empty())
}

impl<'a> Drain<'a> {
    pub fn new(kubernetes: &'a Kubernetes, node: &'a str, reason: DrainReason) -> Self {
        Self { kubernetes, node, reason, uids: OnceCell::new() }
    }

    /// Cordons the node and makes one round of evictions. The inner error says what the drain is
    /// still waiting for.
    pub async fn round(&self) -> Result<Result<(), String>> {
        let Some(node) = self.kubernetes.node(self.node).await? else { return Ok(Ok(())) };
        match (node.trouble, self.reason) {
            // A dead node's pods would never terminate, so there is no point in waiting.
            (Some(_), DrainReason::Removal) => return Ok(Ok(())),
            (Some(trouble), _) => {
                return Ok(Err(format!("not Ready: {trouble}")));
            }
            (None, _) => {}
        }
        if node.cordon.is_none() {
            let mark = if self.reason == DrainReason::Reboot { FOR_REBOOT } else { "true" };
            self.kubernetes.set_cordon(self.node, Some(mark)).await?;
        }
        let selector = [("fieldSelector", format!("spec.nodeName={}", self.node))];
        let on_node = |url| Request::new(Method::GET, http::with_query(url, &selector));
        let mut pods = self.kubernetes.items(&["api", "v1", "pods"], &on_node).await?;
        pods.retain(|pod| must_evict(pod, self.reason));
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
                Ok(_) => left = left.and(Err(format!("pod {namespace}/{name} is terminating"))),
                Err(failure) if failure.status() == Some(StatusCode::NOT_FOUND) => {}
                Err(failure) => {
                    let why =
                        failure.reply().and_then(status_message).unwrap_or(failure.to_string());
                    left = Err(format!("pod {namespace}/{name}: {why}"));
                }
            }
        }
        Ok(left)
    }
}

impl Kubernetes {
    /// Removes our own cordon from the node. Anyone else's cordon stays.
    pub async fn uncordon(&self, node: &str) -> Result<()> {
        match self.node(node).await?.and_then(|node| node.cordon) {
            Some(Cordon::Ours | Cordon::OursForReboot) => self.set_cordon(node, None).await,
            Some(Cordon::Talos | Cordon::Theirs) | None => Ok(()),
        }
    }

    async fn set_cordon(&self, node: &str, mark: Option<&str>) -> Result<()> {
        let patch = json!({
            "metadata": {"annotations": {CORDON_ANNOTATION: mark}},
            "spec": {"unschedulable": mark.map(|_| true)},
        });
        self.patch(&["api", "v1", "nodes", node], &patch).await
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
                [DrainReason::Reboot, DrainReason::Removal].map(|reason| must_evict(&pod, reason));
            assert_eq!(leaves, [for_a_reboot, for_good], "{pod}");
        }
    }
}
