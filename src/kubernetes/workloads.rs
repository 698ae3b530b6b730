//! Tells whether pods run: those of a workload, and the static pods of a control plane.

use serde_json::Value;

use super::{Kubernetes, ObjectId};
use crate::error::Result;
use crate::http::{self, Method, Request};
use crate::model::{Component, Host, KubernetesVersion};

impl ObjectId {
    pub fn is_workload(&self) -> bool {
        self.group == "apps" && ["DaemonSet", "Deployment", "StatefulSet"].contains(&&*self.kind)
    }

    /// Why this workload is not ready. None if all its pods are ready and up to date.
    pub fn rollout_trouble(&self, live: Option<&Value>) -> Option<String> {
        let Some(live) = live else { return Some(format!("{self} is missing")) };
        let count = |key: &str| live["status"][key].as_u64().unwrap_or_default();
        let (wanted, ready, updated) = match &*self.kind {
            "DaemonSet" => (
                count("desiredNumberScheduled"),
                count("numberReady"),
                count("updatedNumberScheduled"),
            ),
            _ => (
                live["spec"]["replicas"].as_u64().unwrap_or(1),
                count("readyReplicas"),
                count("updatedReplicas"),
            ),
        };
        let is_manual = live["spec"]["updateStrategy"]["type"] == "OnDelete";
        if live["metadata"]["generation"].as_u64() > Some(count("observedGeneration")) {
            Some(format!("{self} has not begun its rollout"))
        } else if ready < wanted {
            Some(format!("{self} has {ready} of {wanted} pods ready"))
        } else {
            (updated < wanted && !is_manual)
                .then(|| format!("{self} has {updated} of {wanted} pods updated"))
        }
    }
}

impl Kubernetes {
    pub async fn workload(&self, id: &ObjectId) -> Result<Option<Value>> {
        let resource = format!("{}s", id.kind.to_lowercase());
        self.object(&["apis", "apps", "v1", "namespaces", &id.namespace, &resource, &id.name]).await
    }

    pub async fn runs_cilium(&self) -> Result<bool> {
        Ok(!self
            .metadata(&["apis", "apps", "v1", "daemonsets"], "k8s-app=cilium")
            .await?
            .is_empty())
    }

    /// Why the node's static pod does not run this image yet. None once it does, and is ready.
    pub async fn static_pod_trouble(
        &self,
        component: Component,
        node: &str,
        image: &str,
    ) -> Result<Option<String>> {
        let name = format!("{component}-{node}");
        let Some(pod) =
            self.object(&["api", "v1", "namespaces", "kube-system", "pods", &name]).await?
        else {
            return Ok(Some(format!("there is no pod {name}")));
        };
        let (named, status) =
            (&pod["spec"]["containers"][0]["image"], &pod["status"]["containerStatuses"][0]);
        // The runtime may report the image by its digest, or under another repository.
        let runs = status["image"].as_str().and_then(KubernetesVersion::of_image);
        Ok(
            if named != image
                || runs.is_some_and(|own| Some(own) != KubernetesVersion::of_image(image))
            {
                Some(format!("{name} still has its old image"))
            } else {
                let why = status["state"]["waiting"]["reason"].as_str().unwrap_or("not ready");
                (status["ready"] != true).then(|| format!("{name} is {why}"))
            },
        )
    }

    /// The version of the API server at `host`.
    pub async fn version_at(&self, host: &Host) -> Result<Option<KubernetesVersion>> {
        let reply: Value = self
            .send_to(host, &["version"], &|url| Request::new(Method::GET, url))
            .await??
            .json()?;
        Ok(reply["gitVersion"].as_str().and_then(KubernetesVersion::of_tag))
    }

    /// Whether there is any object of a resource such as `apps/v1/deployments`.
    pub async fn has_objects_of(&self, resource: &str) -> Result<bool> {
        let path = Vec::from_iter(["apis"].into_iter().chain(resource.split('/')));
        let first = |url| Request::new(Method::GET, http::with_query(url, &[("limit", "1")]));
        Ok(!self.items(&path, &first).await?.is_empty())
    }
}
