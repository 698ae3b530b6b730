//! Syncs the objects of the cluster's manifests, and keeps Talos's inventory of them.

use serde_json::{Value, json};

use super::run::Run;
use super::wait::LONGEST_PAUSE;
use crate::cluster::observe::{self, INVENTORY};
use crate::cluster::observed::{ManifestObject, ObjectState, ObservedManifests};
use crate::cluster::plan::{Action, Plan, Step};
use crate::concurrent;
use crate::deadline::Deadline;
use crate::error::{Error, Problems, Result};
use crate::kubernetes::ObjectId;
use crate::model::Subject;
use crate::progress::{self, Task};

impl Run<'_> {
    async fn observe_manifests(&self, forces: bool) -> Result<ObservedManifests> {
        let observations =
            concurrent::join(self.control_planes().map(|node| self.observe(node))).await;
        let control_planes = self.control_planes().zip(&observations);
        let sources = control_planes
            .map(|(node, (state, connection))| (node.desired, state, connection.as_ref()));
        Box::pin(observe::manifests(
            &self.observer.kubernetes,
            self.desired,
            sources.collect(),
            false,
            forces,
        ))
        .await
    }

    /// Repeats `attempt` after any failure, because API servers restart after a change of config.
    async fn retry<T>(&self, what: &str, mut attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
        let mut deadline = Deadline::after(self.timeout, "").longest_pause(LONGEST_PAUSE * 2);
        loop {
            match attempt().await {
                Ok(value) => return Ok(value),
                Err(error) => deadline.waiting_for = format!("{what}; last seen: {error}"),
            }
            deadline.pause().await?;
        }
    }

    /// Records the objects that the manifests have now. Call it before the manifests change, because
    /// a Talos before 1.13 would forget the objects and fields that leave them.
    pub async fn adopt_manifests(&self) -> Result<()> {
        self.retry("the manifests to be recorded", async || {
            self.adopt(&self.observe_manifests(false).await?).await
        })
        .await
    }

    async fn adopt(&self, observed: &ObservedManifests) -> Result<()> {
        let ours =
            observed.objects.iter().filter(|own| !matches!(own.state, ObjectState::ManagedBy(_)));
        let mut existing = Vec::new();
        for ManifestObject { id, path, live, .. } in ours {
            if let Some(live) = live {
                self.observer.kubernetes.adopt_for_talos(path, live).await?;
                existing.push(id.key());
            }
        }
        existing.retain(|key| !observed.inventory.contains(key));
        self.edit_inventory(
            existing,
            observed.obsolete.intersection(&observed.inventory).cloned().collect(),
        )
        .await
    }

    /// It changes single keys, because the nodes write to the inventory too.
    async fn edit_inventory(&self, added: Vec<String>, removed: Vec<String>) -> Result<()> {
        let kubernetes = &self.observer.kubernetes;
        if added.is_empty() && removed.is_empty() {
            return Ok(());
        }
        if kubernetes.object(&INVENTORY).await?.is_none() {
            let metadata = json!({"name": INVENTORY.last()});
            kubernetes
                .apply(
                    &INVENTORY,
                    &json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}),
                )
                .await?;
        }
        let data: Value = added
            .into_iter()
            .map(|key| (key, json!("")))
            .chain(removed.into_iter().map(|key| (key, Value::Null)))
            .collect();
        kubernetes.patch(&INVENTORY, &json!({"data": data})).await
    }

    /// Updates every object, and deletes those that `confirmed` has a step for. With
    /// `awaits_rollouts`, it first waits for the workloads that it has changed.
    pub async fn sync_manifests(
        &self,
        confirmed: &Plan,
        forces: bool,
        awaits_rollouts: bool,
    ) -> Result<()> {
        let (kubernetes, task, mut changed) =
            (&self.observer.kubernetes, Task::new("manifests"), Vec::new());
        task.step("syncing");
        let (observed, outcome) = self
            .retry("the manifests to be synced", async || {
                let observed = self.observe_manifests(forces).await?;
                self.adopt(&observed).await?;
                let outcome = self.apply_objects(&observed, forces, &mut changed).await?;
                Ok((observed, outcome))
            })
            .await?;
        for id in &observed.unserved {
            progress::warn(format_args!(
                "{id} is not synced, because Kubernetes does not serve its kind and version"
            ));
        }
        outcome?;
        for id in changed.iter().filter(|id| awaits_rollouts && id.is_workload()) {
            task.step(format_args!("waiting for {id}"));
            let is_ready = async || {
                id.rollout_trouble(kubernetes.workload(id).await?.as_ref())
                    .map_or(Ok(()), |why| Err(Error::failed(why)))
            };
            self.retry("a rollout", is_ready).await?;
        }
        // Namespaces and CRDs go last, after what is in them.
        let mut unwanted = Vec::from_iter(&observed.unwanted);
        unwanted.sort_by_key(|(id, _)| std::cmp::Reverse(id.stage()));
        for (id, path) in unwanted {
            let subject = Subject::Object(id.to_string());
            let is_it = |step: &Step| step.action == Action::Delete && step.subject == subject;
            if confirmed.steps.iter().any(is_it) {
                task.step(format_args!("deleting {id}"));
                let delete = async || {
                    kubernetes.delete(&path.segments()).await?;
                    self.edit_inventory(Vec::new(), vec![id.key()]).await
                };
                self.retry("an object to be deleted", delete).await?;
            } else if !confirmed.pending.iter().any(is_it) {
                progress::warn(format_args!(
                    "{id} has left the manifests, and stays until `talosimg up --prune`"
                ));
            }
        }
        task.rest("synced");
        Ok(())
    }

    /// The inner error lists the objects that Kubernetes rejects.
    async fn apply_objects(
        &self,
        observed: &ObservedManifests,
        forces: bool,
        changed: &mut Vec<ObjectId>,
    ) -> Result<Result<()>> {
        let (mut problems, mut created) = (Problems::default(), Vec::new());
        for ManifestObject { id, path, object, live, state, .. } in &observed.objects {
            if matches!(state, ObjectState::ManagedBy(_))
                || *state == ObjectState::Deleted && !forces
            {
                continue;
            }
            if *state != ObjectState::Same && !changed.contains(id) {
                changed.push(id.clone());
            }
            match self.observer.kubernetes.apply_for_talos(path, object).await? {
                Ok(()) => created.extend(live.is_none().then(|| id.key())),
                Err(why) => problems.add(self.rejection(id, &why)),
            }
        }
        self.edit_inventory(created, Vec::new()).await.map(|()| problems.finish())
    }

    /// The API's reason may quote the object.
    fn rejection(&self, id: &ObjectId, why: &str) -> Error {
        let redacted =
            self.control_planes().fold(why.into(), |text: String, node| self.redact(node, &text));
        let why = if id.kind == "Secret" { "it is invalid or immutable" } else { &redacted };
        Error::failed(format!("Kubernetes refuses {id}: {why}"))
            .hint("mend its manifest; if a field cannot change, delete the object and add --force-conflicts")
    }
}
