//! When a node, and the cluster, count as up.

use super::wait::WaitingFor;
use super::{NodeRun, Run};
use crate::cluster::observe::{NodeInfo, NodeState, Running};
use crate::cluster::plan::{self, Action};
use crate::concurrent;
use crate::error::{Error, Result};
use crate::talos::api::{EtcdMember, Stage};

const ETCD_TROUBLE: &str = "it cannot reach the other control planes on ports 2379 and 2380, or \
                            pull etcd's image; or etcd has a dead member";
pub const API_TROUBLE: &str =
    "a patch has broken the API server, its image cannot be pulled, or a firewall blocks port 6443";
const CONTROLLER_TROUBLE: &str = "the controller's token is refused, its pod cannot start, or it \
                                  finds no machine of that name; see its log in kube-system";

impl Run<'_> {
    /// With no network plug-in no node becomes Ready, unless the user has since installed one.
    pub(super) async fn expects_ready(&self, node_states: &[NodeState]) -> bool {
        if self.desired.brings_cni
            || self.control_planes().all(|member| member.wanted.config.has_cni())
        {
            return true;
        }
        // Talos's own word counts too, since the Kubernetes API may fail just now.
        let is_ready = |running: &Running| {
            running.status.stage == Stage::Running && running.status.unmet(true).is_none()
        };
        if node_states.iter().filter_map(NodeState::running).any(is_ready) {
            return true;
        }
        node_states.iter().any(|node_state| node_state.running().is_some())
            && (self.observer.kubernetes.nodes().await)
                .is_ok_and(|nodes| nodes.iter().any(|node| node.trouble.is_none()))
    }

    pub(super) async fn await_healthy_machine(
        &self,
        member: &NodeRun<'_>,
        expects_ready: bool,
    ) -> Result<Box<NodeInfo>> {
        let (mut watch, wanted) = (self.watch(member), member.wanted);
        let mut was_rebooted = false;
        let machine = loop {
            let waiting = match self.observer.observe_at_address(&wanted.node_ref).await {
                NodeState::Configured(machine, running)
                    if running.must_reboot_to_join() && !was_rebooted =>
                {
                    self.confirm_step(member, Action::Rejoin, plan::REJOIN).await?;
                    was_rebooted = machine.connection.reboot().await.is_ok();
                    WaitingFor::new("its reboot", "its etcd has given up waiting", ETCD_TROUBLE)
                }
                NodeState::Configured(machine, running) => {
                    match self.judge(member, &machine, &running, expects_ready).await {
                        Ok(()) => break machine,
                        Err(waiting) => waiting,
                    }
                }
                NodeState::Unreachable(unreachable) => WaitingFor::silent(member, &unreachable),
                _ => WaitingFor::new(
                    "it to boot",
                    "it has stopped running",
                    "it is in a reboot loop; look at its console",
                ),
            };
            watch.pause(waiting).await?;
        };
        member.line.rest(if expects_ready { "ready" } else { "joined" });
        Ok(machine)
    }

    pub(super) async fn await_health(
        &self,
        member: &NodeRun<'_>,
        expects_ready: bool,
    ) -> Result<()> {
        let (machine, wanted) =
            (self.await_healthy_machine(member, expects_ready).await?, member.wanted);
        // Of an older node the plan has said it already.
        if member.progress.is_new.get()
            && wanted.has_own_installer()
            && !wanted.image.is_run_by(&machine)
        {
            let difference = wanted.image.difference(&machine).unwrap_or_default();
            return Err(Error::failed(format!("{}: {difference}", wanted.node_ref)).hint(format!(
                "it booted from another disk or image; `talosimg upgrade` moves it to {}",
                wanted.image.installer
            )));
        }
        Ok(())
    }

    /// Those of the nodes that `counts` picks which are not healthy now, each with the reason.
    pub(super) async fn unhealthy(
        &self,
        counts: impl Fn(&NodeRun) -> bool,
        expects_ready: bool,
    ) -> Vec<(&NodeRun<'_>, WaitingFor)> {
        let looks = self.members.iter().filter(|member| counts(member)).map(async |member| {
            let node_state = self.observer.observe_at_address(&member.wanted.node_ref).await;
            Some((member, self.judge_sight(member, &node_state, expects_ready).await.err()?))
        });
        concurrent::join(looks).await.into_iter().flatten().collect()
    }

    pub(super) async fn judge_sight(
        &self,
        member: &NodeRun<'_>,
        node_state: &NodeState,
        expects_ready: bool,
    ) -> Result<(), WaitingFor> {
        let not_running =
            |last| Err(WaitingFor::new("it to run", last, "it is stuck; look at its console"));
        match node_state {
            NodeState::Configured(machine, running) => {
                self.judge(member, machine, running, expects_ready).await
            }
            NodeState::Unreachable(unreachable) => Err(WaitingFor::silent(member, unreachable)),
            NodeState::Busy(stage) => not_running(format!("it is {stage}")),
            NodeState::Maintenance(_) | NodeState::Foreign => {
                not_running("it is not in the cluster".into())
            }
        }
    }

    async fn judge(
        &self,
        member: &NodeRun<'_>,
        machine: &NodeInfo,
        running: &Running,
        expects_ready: bool,
    ) -> Result<(), WaitingFor> {
        if member.wanted.node_ref.is_control_plane() {
            etcd_members(machine, running).await?;
        }
        service(
            running,
            "kubelet",
            "its kubelet",
            "it cannot pull the kubelet's image, or has no address in `network.nodes`",
        )?;
        let kubernetes = &self.observer.kubernetes;
        let no_api = |error| WaitingFor::new("the Kubernetes API", error, API_TROUBLE);
        let name = member.wanted.config.kubernetes_name().unwrap_or_default();
        if member.wanted.node_ref.is_control_plane() {
            kubernetes.ready().await.map_err(no_api)?;
            // That may have been another's, and Talos calls its own ready as soon as it is started.
            let address = &machine.connection.address;
            if !address.is_forwarded() && !kubernetes.is_ready_at(&address.host).await {
                return Err(WaitingFor::new("its API server", "it is not ready", API_TROUBLE));
            }
        }
        let node = kubernetes.node(name).await.map_err(no_api)?;
        let node = node.ok_or_else(|| {
            WaitingFor::new(
                "it to register",
                "Kubernetes has no such node",
                "it cannot reach the cluster's endpoint",
            )
        })?;
        let taint_trouble = node.taint_trouble();
        if let Some(trouble) = node.trouble.filter(|_| expects_ready) {
            return Err(WaitingFor::new(
                "it to be Ready",
                trouble,
                "the network plug-in's pods cannot start; see `kubectl get pods -A`",
            ));
        }
        // A controller's pod needs the network plug-in too.
        if let Some(trouble) = taint_trouble.filter(|_| expects_ready)
            && self.releases.iter().any(|release| release.initialises(member.wanted))
        {
            return Err(WaitingFor::new("its cloud controller", trouble, CONTROLLER_TROUBLE));
        }
        // Kubernetes may still show the node as it was before a reboot.
        let unmet = running.status.unmet(expects_ready);
        match unmet.or((running.status.stage != Stage::Running).then(|| "it is booting".into())) {
            Some(unmet) => Err(WaitingFor::new(
                "its services",
                unmet,
                "one of them lacks its config; see `talosctl services`",
            )),
            None => Ok(()),
        }
    }

    /// The members, if its etcd is healthy and all of them vote.
    pub(super) async fn etcd_of(
        &self,
        member: &NodeRun<'_>,
    ) -> Result<Vec<EtcdMember>, WaitingFor> {
        match self.observer.observe_at_address(&member.wanted.node_ref).await {
            NodeState::Configured(machine, running) => etcd_members(&machine, &running).await,
            NodeState::Unreachable(unreachable) => Err(WaitingFor::silent(member, &unreachable)),
            _ => Err(WaitingFor::new("etcd", "the node is not running", "it is rebooting")),
        }
    }

    /// Every control plane has the same members, with itself among them.
    pub(super) async fn await_one_etcd(&self) -> Result<Vec<EtcdMember>> {
        let mut agreed: Option<Vec<EtcdMember>> = None;
        for member in self.control_planes() {
            let mut watch = self.watch(member);
            let members = loop {
                match self.etcd_of(member).await {
                    Ok(members) => break members,
                    Err(waiting) => watch.pause(waiting).await?,
                }
            };
            if *agreed.get_or_insert_with(|| members.clone()) != members {
                return Err(Error::failed(format!(
                    "{} is in another etcd cluster than the control planes before it",
                    member.wanted.node_ref
                ))
                .hint(
                    "it was bootstrapped by itself; compare `talosctl etcd members`, and reset \
                     the node whose data you do not need",
                ));
            }
        }
        Ok(agreed.unwrap_or_default())
    }
}

fn service(
    running: &Running,
    id: &str,
    waiting_for: &'static str,
    cause: &'static str,
) -> Result<(), WaitingFor> {
    match running.service(id) {
        Some(service) if service.is_healthy => Ok(()),
        Some(service) => Err(WaitingFor::new(waiting_for, service, cause)),
        None => Err(WaitingFor::new(waiting_for, "it has not been started", cause)),
    }
}

async fn etcd_members(
    machine: &NodeInfo,
    running: &Running,
) -> Result<Vec<EtcdMember>, WaitingFor> {
    service(running, "etcd", "etcd", ETCD_TROUBLE)?;
    let members = machine.connection.etcd_members().await;
    let members = members.map_err(|error| WaitingFor::new("etcd", error, ETCD_TROUBLE))?;
    match members.iter().find(|member| member.is_learner) {
        Some(learner) => Err(WaitingFor::new(
            "etcd",
            format!("member {:x} is still catching up", learner.id),
            ETCD_TROUBLE,
        )),
        None => Ok(members),
    }
}
