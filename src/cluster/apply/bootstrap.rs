//! The one bootstrap.

use super::wait::WaitingFor;
use super::{NodeRun, Run};
use crate::cluster::observe::NodeState;
use crate::cluster::plan::ClusterPhase;
use crate::concurrent;
use crate::error::{Error, Result};
use crate::talos::bootstrap::{self, BootstrapDecision, Etcd, Evidence, Record};

impl Run<'_> {
    /// Returns once the cluster is known to exist. Workers play no part: their API may not start
    /// until it does.
    pub(super) async fn found(&self, phase: &ClusterPhase) -> Result<()> {
        if phase.verdict != BootstrapDecision::Exists {
            let ready = concurrent::try_join(
                self.control_planes().map(|member| self.converge(member, phase)),
            );
            ready.await?;
            self.bootstrap_if_nowhere().await?;
        }
        self.observer.state.record_bootstrap(&Record::Done)
    }

    async fn bootstrap_if_nowhere(&self) -> Result<()> {
        let members: Vec<&NodeRun> = self.control_planes().collect();
        let mut watches: Vec<_> = members.iter().map(|member| self.watch(member)).collect();
        let mut was_accepted = false;
        loop {
            let looks = members
                .iter()
                .map(|member| self.observer.observe_at_address(&member.wanted.node_ref));
            let node_states = concurrent::join(looks).await;
            let record = self.observer.state.bootstrap()?;
            let is_all_empty =
                node_states.iter().all(|node_state| node_state.etcd() == Etcd::Empty);
            let names = members.iter().map(|member| &member.wanted.node_ref.name);
            let verdict = bootstrap::decide(&Evidence {
                record: record.as_ref(),
                control_planes: names.zip(node_states.iter().map(NodeState::etcd)).collect(),
                answers_elsewhere: is_all_empty
                    && !was_accepted
                    && self.answers_elsewhere(&node_states).await,
                may_recreate: self.options.intent.recreate,
            })?;
            let at = match &verdict {
                BootstrapDecision::Exists => return Ok(()),
                BootstrapDecision::Due(node) => {
                    members.iter().position(|member| member.wanted.node_ref.name == *node)
                }
                BootstrapDecision::Unknown | BootstrapDecision::Expected(_) => {
                    node_states.iter().position(|node_state| node_state.etcd() != Etcd::Empty)
                }
            };
            let at = at.unwrap_or_default();
            let mut waiting = etcd_obstacle(members[at], &node_states[at]);
            if let (BootstrapDecision::Due(node), Some(machine), false) =
                (verdict, node_states[at].machine(), was_accepted)
            {
                self.observer.state.record_bootstrap(&Record::Pending { node })?;
                members[at].line.show("bootstrapping");
                match machine.connection.bootstrap().await {
                    Ok(()) => was_accepted = true,
                    Err(error) if error.is_transient() => {
                        waiting = WaitingFor::new(
                            "the bootstrap",
                            error,
                            "it cannot reach a time server",
                        );
                    }
                    Err(error) => {
                        return Err(Error::from(error).context(format_args!(
                            "{}: cannot bootstrap",
                            members[at].wanted.node_ref
                        )));
                    }
                }
            }
            watches[at].pause(waiting).await?;
        }
    }

    /// Finds a cluster whose control planes the project no longer lists.
    async fn answers_elsewhere(&self, node_states: &[NodeState]) -> bool {
        let machines = node_states.iter().filter_map(NodeState::machine);
        let lists =
            concurrent::join(machines.map(|machine| machine.connection.etcd_members_anywhere()));
        let (lists, has_api) = tokio::join!(lists, self.observer.kubernetes.answers_elsewhere());
        has_api || lists.into_iter().flatten().any(|members| !members.is_empty())
    }
}

fn etcd_obstacle(member: &NodeRun, node_state: &NodeState) -> WaitingFor {
    let last = match node_state {
        NodeState::Unreachable(unreachable) => return WaitingFor::silent(member, unreachable),
        NodeState::Configured(_, running) => running.service("etcd").map(ToString::to_string),
        _ => None,
    };
    WaitingFor::new(
        "etcd to start",
        last.unwrap_or("it has no etcd service".into()),
        "it cannot reach a time server, or pull etcd's image",
    )
}
