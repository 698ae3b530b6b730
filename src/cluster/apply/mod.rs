//! `up`: taking the plan's steps. No step relies on an earlier run having finished, so a rerun
//! picks up wherever one was stopped.

mod addons;
mod bootstrap;
mod client_configs;
mod config;
mod consent;
mod health;
mod merge;
pub mod removal;
mod rolling;
mod rounds;
mod snapshot;
mod upgrade;
mod upgrade_run;
mod wait;

use std::time::{Duration, Instant};

use serde::Serialize;

use self::client_configs::ClientConfigs;
use self::config::Progress;
use self::consent::Confirm;
use self::rolling::Turn;
pub use self::rounds::up;
pub use self::upgrade_run::{UpgradeOptions, upgrade};
use self::wait::{StatusLine, WaitingFor, Watch};
use super::commands::look::{Outlook, PlanOptions};
use super::commands::status::{self, NodeStatus};
use super::desired::addons::Release;
use super::desired::{DesiredCluster, DesiredNode};
use super::observe::targets::{Circumstances, Targets};
use super::observe::{NodeState, Observed, Observer};
use super::plan::{self, Action, ClusterPhase, Note, Plan};
use crate::error::{self, Error, Problems, Result};
use crate::image::Fetcher;
use crate::model::{Address, Host};
use crate::project::Role;
use crate::talos::bootstrap::BootstrapDecision;
use crate::{concurrent, progress};

/// How long others wait for a node that they can do without, or for a VIP to be elected.
const GRACE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Options {
    pub merge: bool,
    pub intent: PlanOptions,
    /// For each wait.
    pub timeout: Duration,
}

#[derive(Serialize)]
pub struct Outcome {
    #[serde(flatten)]
    pub plan: Plan,
    pub nodes: Vec<NodeStatus>,
    pub talosconfig: String,
    pub kubeconfig: String,
}

struct Run<'a> {
    desired: &'a DesiredCluster,
    fetcher: &'a Fetcher,
    options: &'a Options,
    observer: &'a Observer,
    targets: &'a Targets,
    releases: &'a [Release],
    /// None in an upgrade, which has no steps but those that were shown.
    consent: Option<&'a dyn Confirm>,
    members: Vec<NodeRun<'a>>,
}

struct NodeRun<'a> {
    wanted: &'a DesiredNode,
    line: StatusLine,
    progress: Progress,
}

impl<'a> Run<'a> {
    fn new(
        outlook: &'a Outlook,
        fetcher: &'a Fetcher,
        options: &'a Options,
        consent: &'a dyn Confirm,
    ) -> Result<Self> {
        let Outlook { targets, desired, observer, releases, .. } = outlook;
        // What each machine will need once its node is configured.
        let configured = desired.nodes.iter().map(|node| node.node_ref.name.clone()).collect();
        let jobs =
            targets.plan(desired, &Circumstances { configured, ..Circumstances::default() })?.jobs;
        let members = desired.nodes.iter().map(|wanted| {
            let job = jobs.iter().find(|job| job.is_for(&wanted.node_ref.name));
            NodeRun {
                wanted,
                line: StatusLine::new(&wanted.node_ref.name),
                progress: Progress::after(job),
            }
        });
        Ok(Self {
            desired,
            fetcher,
            options,
            observer,
            targets,
            releases,
            consent: Some(consent),
            members: members.collect(),
        })
    }
}

impl Run<'_> {
    async fn finish(&self, outlook: &Outlook, shown: &Plan) -> Result<(Outcome, Result<()>)> {
        let (desired, mut observed) = (self.desired, &outlook.observed);
        let access = ClientConfigs::new(desired, &self.observer.state.dir)?;
        let later;
        if !shown.steps.is_empty() {
            self.gather(observed, &outlook.plan, &outlook.phase).await?;
            later = self.observer.survey(desired).await?.without(&outlook.orphans);
            observed = &later;
        }
        let (plan, phase) = plan::plan(desired, observed, self.options.intent.recreate)?;
        plan.notes.iter().filter(|note| !shown.notes.contains(note)).for_each(Note::warn);
        self.confirm(&plan).await?;
        let checks = self
            .members
            .iter()
            .zip(&observed.node_states)
            .map(|(member, node_state)| self.dry_run(member, node_state));
        concurrent::all(checks)
            .await
            .map_err(|error| crate::error::by_node::join(error, desired.node_refs()))?;
        desired.save(self.fetcher).await?;

        let outcome =
            self.carry_out(&access, observed, &phase).await.map_err(Error::after_changes)?;
        let nodes = status::report(self.observer, &desired.node_refs()).await?;
        let [talosconfig, kubeconfig] =
            [access.talosconfig, access.kubeconfig].map(|path| path.display().to_string());
        Ok((
            Outcome { plan: shown.with_nodes(plan), nodes, talosconfig, kubeconfig },
            outcome.map_err(Error::after_changes),
        ))
    }

    /// Returns whether the user had to be asked.
    async fn confirm(&self, plan: &Plan) -> Result<bool> {
        match self.consent {
            Some(consent) => consent.confirm(plan).await,
            None => Ok(false),
        }
    }

    /// For a step that no diff goes with. A node that this run has installed has nothing to disturb.
    async fn confirm_step(&self, member: &NodeRun<'_>, action: Action, detail: &str) -> Result<()> {
        let mut plan = Plan::default();
        if !member.progress.is_new.get() {
            plan.step(action, &member.wanted.node_ref.name, detail.into(), Vec::new());
        }
        self.confirm(&plan).await.map(drop)
    }

    fn watch<'a>(&self, member: &'a NodeRun) -> Watch<'a> {
        Watch::new(&member.line, &member.wanted.node_ref, self.options.timeout)
    }

    fn control_planes(&self) -> impl Iterator<Item = &NodeRun<'_>> {
        self.members.iter().filter(|member| member.wanted.node_ref.is_control_plane())
    }

    fn talos_endpoints(&self) -> Vec<Address> {
        self.control_planes()
            .filter_map(|member| self.observer.address_of(&member.wanted.node_ref))
            .collect()
    }

    /// Waits for the nodes that do not answer, so that all are checked before any is changed.
    /// Only a control plane of a cluster that may not exist is worth the whole wait.
    async fn gather(&self, observed: &Observed, plan: &Plan, phase: &ClusterPhase) -> Result<()> {
        let is_silent = |node_state: &NodeState| matches!(node_state, NodeState::Unreachable(_));
        let silent =
            self.members.iter().zip(&observed.node_states).filter(|(member, node_state)| {
                is_silent(node_state) && !member.progress.is_refused()
            });
        let (needed, others): (Vec<&NodeRun>, Vec<&NodeRun>) =
            silent.map(|(member, _)| member).partition(|member| {
                member.wanted.node_ref.is_control_plane()
                    && phase.verdict != BootstrapDecision::Exists
            });
        let arrival = async |member: &NodeRun| {
            let mut watch = self.watch(member);
            loop {
                match self.observer.look(&member.wanted.node_ref).await? {
                    NodeState::Unreachable(unreachable) => {
                        watch.pause(WaitingFor::silent(member, &unreachable)).await?
                    }
                    node_state => return Ok(matches!(node_state, NodeState::Maintenance(_))),
                }
            }
        };
        let are_new = error::all(concurrent::join(needed.into_iter().map(arrival)).await)?;
        if are_new.contains(&true) || plan.has(Action::Configure) {
            let stragglers = concurrent::join(others.into_iter().map(arrival));
            tokio::time::timeout(GRACE.min(self.options.timeout), stragglers).await.ok();
        }
        Ok(())
    }

    async fn carry_out(
        &self,
        access: &ClientConfigs,
        observed: &Observed,
        phase: &ClusterPhase,
    ) -> Result<Result<()>> {
        access.write_talosconfig(&self.talos_endpoints())?;
        let expects_ready = self.expects_ready(&observed.node_states).await;
        let first_wave =
            self.members.iter().zip(&observed.node_states).map(|(member, node_state)| async move {
                // What fails here is met again, and reported, when that node is waited for.
                self.advance(member, node_state, phase).await.ok()
            });
        concurrent::join(first_wave).await;
        self.found(phase).await?;
        if let Some(host) = self.fallback_server().filter(|_| !access.kubeconfig.exists()) {
            access.write_kubeconfig(&host)?;
        }

        let settling = async {
            Ok(tokio::join!(
                async {
                    let settled = self.settle(Role::ControlPlane, phase, expects_ready).await;
                    let updated = self.roll_out(Turn::Update, settled.is_ok(), expects_ready).await;
                    error::both(settled, updated)
                },
                self.settle(Role::Worker, phase, expects_ready)
            ))
        };
        // Without such an add-on the nodes would be waited for in vain.
        let ((), (control_planes, workers)) =
            tokio::try_join!(self.install_addons(access, true), settling)?;
        let mut problems = Problems::default();
        problems.keep(error::both(control_planes, workers));
        problems.keep(self.roll_out(Turn::Reboot, problems.is_empty(), expects_ready).await);
        if problems.is_empty()
            && let Some(members) = problems.keep(self.await_one_etcd().await)
            && observed.etcd_members.is_none()
        {
            plan::unlisted_members(self.desired, &members).iter().for_each(Note::warn);
        }
        if problems.is_empty() || self.observer.kubernetes.ready().await.is_ok() {
            problems.keep(self.install_addons(access, false).await);
        }
        let server = self.server().await?;
        access.write_talosconfig(&self.talos_endpoints())?;
        access.write_kubeconfig(&server)?;
        if self.options.merge {
            problems.keep(access.merge(&self.talos_endpoints(), &server));
        }
        if !expects_ready
            && problems.is_empty()
            && self.releases.iter().all(|release| release.is_early)
        {
            progress::warn(
                "the nodes stay NotReady until you install a network plug-in, since the cluster \
                 has `cni: none`",
            );
        }
        Ok(problems.finish())
    }

    /// Brings up every node of a role that does not have to wait its turn.
    async fn settle(&self, role: Role, phase: &ClusterPhase, expects_ready: bool) -> Result<()> {
        let members = self.members.iter().filter(|member| member.wanted.node_ref.role == role);
        let results = concurrent::join(members.map(async |member| {
            self.converge(member, phase).await?;
            match member.progress.deferred.get() {
                Some(_) => Ok(()),
                None => self.await_health(member, expects_ready).await,
            }
        }));
        error::all(results.await).map(drop)
    }

    fn fallback_server(&self) -> Option<Host> {
        let first = || self.talos_endpoints().into_iter().next().map(|address| address.host);
        self.observer.kubernetes.endpoint.clone().or_else(first)
    }

    /// What the kubeconfig should name to work from here.
    async fn server(&self) -> Result<Host> {
        let (kubernetes, started) = (&self.observer.kubernetes, Instant::now());
        let preferred = self
            .fallback_server()
            .ok_or_else(|| Error::failed("no control plane has an address"))?;
        let is_fresh = self.control_planes().any(|member| member.progress.was_sent.get());
        while !kubernetes.answers_at(&preferred).await {
            let Ok(host) = kubernetes.ready().await else { break };
            if !is_fresh || started.elapsed() > GRACE.min(self.options.timeout) {
                progress::warn(format_args!(
                    "the endpoint {preferred} does not answer from here, so the kubeconfig names \
                     {host}"
                ));
                return Ok(host);
            }
            tokio::time::sleep(wait::LONGEST_PAUSE).await;
        }
        Ok(preferred)
    }
}
