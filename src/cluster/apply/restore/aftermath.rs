//! Brings the nodes in line with a restored etcd.
//!
//! A restore takes etcd's revision back. A client that resumes its watch from a later revision gets
//! no error, and no events either. So every kubelet must restart, and every pod that watches the API.

use std::time::Duration;

use crate::cluster::apply::health::API_TROUBLE;
use crate::cluster::apply::run::{NodeRun, Run};
use crate::cluster::apply::wait::{LONGEST_PAUSE, WaitingFor};
use crate::cluster::desired::NodeList;
use crate::cluster::observe;
use crate::cluster::observed::{NodeState, Removal};
use crate::cluster::plan;
use crate::cluster::state::Restoring;
use crate::deadline::Deadline;
use crate::error::{Error, Problems, Result};
use crate::kubernetes::NodeReport;
use crate::model::NodeName;
use crate::{concurrent, progress};

/// How long a worker gets to answer. One that has booted meanwhile needs a control plane first.
const WORKER_GRACE: Duration = Duration::from_secs(120);

impl Run<'_> {
    /// The inner error names the project's nodes whose kubelets could not be restarted.
    pub async fn follow_restore(&self, record: &mut Restoring) -> Result<Result<()>> {
        let first = plan::recovers_on(self.desired)?.name();
        let mut registered = Vec::new();
        for node in self.control_planes().filter(|node| node.name() == first) {
            let attempt = async || {
                // The API client learns a control plane's address when that node is observed.
                self.observe(node).await;
                Ok(self
                    .delete_old_nodes(record)
                    .await
                    .map_err(|error| WaitingFor::new("the Kubernetes API", error, API_TROUBLE)))
            };
            registered = self.until(node, attempt).await?;
        }
        record.has_deleted_nodes = true;
        self.observer.state.record_restore(record)?;
        let restarts =
            concurrent::join(self.nodes.iter().map(|node| self.restart_kubelet(node, record)))
                .await;
        let mut problems = Problems::default();
        for (node, restart) in self.nodes.iter().zip(restarts) {
            match restart {
                Ok(Some(boot)) if !node.is_control_plane() => {
                    record.boots.entry(node.name().clone()).or_insert(boot);
                }
                Ok(_) => {}
                Err(error) => problems.add(error),
            }
        }
        self.observer.state.record_restore(record)?;
        let relay = self.relay().await.ok_or_else(|| Error::failed("no control plane answers"))?;
        let others = observe::unlisted(self.desired, &registered).into_iter().map(async |node| {
            let restart = async {
                let (connection, _) = self.observer.read_unlisted(&relay, node).await?;
                connection.restart_kubelet().await.map_err(|error| error.to_string())
            };
            match restart.await {
                Ok(()) => progress::warn(format_args!("{} is not in the project, so only its kubelet was restarted; reboot or replace it", node.name)),
                Err(why) => progress::warn(format_args!("the kubelet of {} was not restarted, because {why}; reboot it, or delete its Node if it is gone", node.name)),
            }
        });
        concurrent::join(others).await;
        // Until now, the label lets a run on another computer finish the restore.
        let finished = self.control_planes().filter(|_| problems.is_empty());
        concurrent::all(finished.map(|node| self.remove_restore_label(node))).await?;
        Ok(problems.finish())
    }

    async fn remove_restore_label(&self, node: &NodeRun<'_>) -> Result<()> {
        let attempt = async || match self.observer.observe_for_removal(node.node_ref()).await {
            (NodeState::Configured(_, mut running), Some(connection))
                if running.config.has_restore_label() =>
            {
                running.config.set_restore_label(false);
                match connection.apply_without_reboot(&running.config.text()).await {
                    Err(error) if error.is_transient() => {
                        WaitingFor::after(error, "it to take its config", node.desired)
                    }
                    sent => sent.map(|_| Ok(())).map_err(|error| self.refusal(node, &error)),
                }
            }
            // `up` removes the label from any other node, as it would any other difference.
            _ => Ok(Ok(())),
        };
        self.until(node, attempt).await
    }

    /// Deletes the snapshot's Nodes of machines that no longer exist, and returns the other Nodes.
    async fn delete_old_nodes(&self, record: &Restoring) -> Result<Vec<NodeReport>> {
        let kubernetes = &self.observer.kubernetes;
        kubernetes.ready().await?;
        let mut registered = kubernetes.nodes().await?;
        let mut allocations = self.loaded.locked_allocations();
        allocations.machines = self.desired.orphan_machines.clone();
        let node_list = NodeList::with_allocations(self.loaded.sources.project, allocations)?;
        let mut old = Vec::from_iter(
            self.nodes
                .iter()
                .filter(|node| record.remade.contains(node.name()) && !record.has_deleted_nodes)
                .map(|node| node.kubernetes_name().to_owned()),
        );
        for Removal { node_ref, machine } in
            observe::orphans(&node_list, &registered, self.observer).await?
        {
            if machine.is_none()
                && self.targets.is_complete().is_ok()
                && self.observer.observe_for_removal(&node_ref).await.0.running().is_none()
            {
                old.push(node_ref.name.to_string());
            }
        }
        for node in Vec::from_iter(registered.extract_if(.., |node| old.contains(&node.name))) {
            kubernetes.delete(&["api", "v1", "nodes", &node.name]).await?;
        }
        Ok(registered)
    }

    /// Returns the id of the node's boot, or None if the node has no kubelet yet.
    async fn restart_kubelet(
        &self,
        node: &NodeRun<'_>,
        record: &Restoring,
    ) -> Result<Option<String>> {
        let mut deadline =
            Deadline::after(WORKER_GRACE.min(self.timeout / 2), "").longest_pause(LONGEST_PAUSE);
        loop {
            let last = match self.observer.observe_for_removal(node.node_ref()).await {
                (NodeState::Configured(..), Some(connection)) => {
                    node.line.show("restarting its kubelet");
                    match connection.restart_kubelet().await.and(connection.boot_id().await) {
                        Ok(boot) => {
                            return Ok((!record.remade.contains(node.name()))
                                .then(|| String::from_utf8_lossy(&boot).into()));
                        }
                        Err(error) => error.to_string(),
                    }
                }
                (NodeState::Maintenance(_), _) => return Ok(None),
                _ if record.remade.contains(node.name()) && !node.is_control_plane() => {
                    return Ok(None);
                }
                _ => "it is not running".into(),
            };
            deadline.waiting_for = format!("its kubelet to restart; last seen: {last}");
            deadline.pause().await.map_err(|error| error.context(node.desired))?;
        }
    }

    /// The workers that have not rebooted since etcd was restored.
    pub async fn unrebooted(&self, record: &Restoring) -> Vec<NodeName> {
        let checks = self.nodes.iter().map(async |node| {
            let boot = record.boots.get(node.name())?;
            self.has_rebooted(node, boot.as_bytes()).await.err().map(|_| node.name().clone())
        });
        concurrent::join(checks).await.into_iter().flatten().collect()
    }
}
