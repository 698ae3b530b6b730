//! Bootstraps etcd, at most once in the life of a cluster.

use super::run::{NodeRun, Run};
use super::wait::WaitingFor;
use crate::cluster::observe::Observation;
use crate::cluster::observed::NodeState;
use crate::cluster::plan::ClusterPhase;
use crate::concurrent;
use crate::error::{Error, Result};
use crate::talos::api::Connection;
use crate::talos::bootstrap::{self, BootstrapDecision, Etcd, Evidence, Record};

impl Run<'_> {
    /// Returns once the cluster is known to exist. It does not wait for workers, because a worker's
    /// API may not start until then.
    pub(super) async fn bootstrap(&self, phase: &ClusterPhase, may_recreate: bool) -> Result<()> {
        if phase.bootstrap != BootstrapDecision::Exists {
            concurrent::try_join(self.control_planes().map(|node| self.converge(node, phase)))
                .await?;
            self.bootstrap_unless_etcd_exists(may_recreate).await?;
        }
        self.observer.state.record_bootstrap(&Record::Done)
    }

    async fn bootstrap_unless_etcd_exists(&self, may_recreate: bool) -> Result<()> {
        let nodes: Vec<&NodeRun> = self.control_planes().collect();
        let mut waits: Vec<_> = nodes.iter().map(|node| self.wait_for(node)).collect();
        let mut was_accepted = false;
        loop {
            let observations = concurrent::join(nodes.iter().map(|node| self.observe(node))).await;
            let etcds: Vec<Etcd> = observations.iter().map(|(state, _)| state.etcd()).collect();
            let first_not_empty = etcds.iter().position(|etcd| *etcd != Etcd::Empty);
            let record = self.observer.state.bootstrap()?;
            // A restore may have begun elsewhere since the plan was made.
            let mut running = observations.iter().filter_map(|(state, _)| state.running());
            if running.any(|own| own.etcd == Etcd::Empty && own.config.has_restore_label()) {
                return Err(Error::failed(
                    "a restore of etcd has begun, so no empty cluster is bootstrapped",
                ));
            }
            let decision = bootstrap::decide(&Evidence {
                record: record.as_ref(),
                control_planes: nodes.iter().map(|node| node.name()).zip(etcds).collect(),
                answers_elsewhere: first_not_empty.is_none()
                    && !was_accepted
                    && self.answers_elsewhere(&observations).await,
                may_recreate,
            })?;
            let index = match &decision {
                BootstrapDecision::Exists => return Ok(()),
                BootstrapDecision::Due(due) => nodes.iter().position(|node| node.name() == due),
                BootstrapDecision::Unknown | BootstrapDecision::Expected(_) => first_not_empty,
            };
            let index = index.unwrap_or_default();
            let (node, (state, connection)) = (nodes[index], &observations[index]);
            let mut waiting = waiting_for_etcd(node, state);
            if let (BootstrapDecision::Due(due), Some(connection), false) =
                (decision, connection, was_accepted)
            {
                // With this record, a rerun cannot choose another node if the reply is lost.
                self.observer.state.record_bootstrap(&Record::Pending { node: due })?;
                node.line.show("bootstrapping");
                match connection.bootstrap().await {
                    Ok(()) => was_accepted = true,
                    Err(error) if error.is_transient() => {
                        waiting = WaitingFor::new(
                            "the bootstrap",
                            error,
                            "it cannot reach a time server",
                        );
                    }
                    Err(error) => {
                        return Err(Error::from(error)
                            .context(format_args!("{}: cannot bootstrap", node.desired)));
                    }
                }
            }
            waits[index].pause(waiting).await?;
        }
    }

    /// Whether the cluster runs on control planes that the project no longer lists.
    async fn answers_elsewhere(&self, observations: &[Observation]) -> bool {
        let connections = observations.iter().filter_map(|(_, connection)| connection.as_ref());
        let lists = concurrent::join(connections.map(Connection::etcd_members_anywhere));
        let (lists, has_api) = tokio::join!(lists, self.observer.kubernetes.answers_elsewhere());
        has_api || lists.into_iter().flatten().any(|members| !members.is_empty())
    }
}

fn waiting_for_etcd(node: &NodeRun, state: &NodeState) -> WaitingFor {
    let last_seen = match state {
        NodeState::Unreachable(unreachable) => return node.waiting_for_api(unreachable),
        NodeState::Configured(_, running) => running.service("etcd").map(ToString::to_string),
        _ => None,
    };
    WaitingFor::new(
        "etcd to start",
        last_seen.unwrap_or("it has no etcd service".into()),
        "it cannot reach a time server, or pull etcd's image",
    )
}
