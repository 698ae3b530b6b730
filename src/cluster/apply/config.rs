//! Brings one node to its desired config.

use futures_util::future::LocalBoxFuture;

use super::run::{Disruption, NodeRun, Run};
use super::wait::{UNSTEADY, WaitingFor};
use crate::cluster::observed::{NodeState, Running};
use crate::cluster::plan::{self, Action, ClusterPhase, Plan};
use crate::cluster::serve;
use crate::error::{Error, Result};
use crate::progress;
use crate::talos::api::{Connection, Stage};
use crate::talos::effect::Effect;

const INSTALL_TROUBLE: &str =
    "it cannot pull the installer (DNS, gateway, proxy) or write its disk; look at its console";

impl Run<'_> {
    /// Returns once the node is installed and has its config, or once its change is deferred.
    pub(super) fn converge<'r>(
        &'r self,
        node: &'r NodeRun<'_>,
        phase: &'r ClusterPhase,
    ) -> LocalBoxFuture<'r, Result<()>> {
        Box::pin(async move {
            let mut wait = self.wait_for(node);
            loop {
                let (state, connection) = match node.has_accepted_config.get() {
                    true => self.observe(node).await,
                    false => self.observer.observe_with_dry_run(node.desired).await?,
                };
                match self.advance(node, &state, connection.as_ref(), phase).await? {
                    Some(waiting) => wait.pause(waiting).await?,
                    None => return Ok(()),
                }
            }
        })
    }

    /// Plans the node again and takes its next step. Returns what to wait for, or None if the run
    /// has nothing more to do for the node now.
    pub(super) async fn advance(
        &self,
        node: &NodeRun<'_>,
        state: &NodeState,
        connection: Option<&Connection>,
        phase: &ClusterPhase,
    ) -> Result<Option<WaitingFor>> {
        node.failure.borrow().clone().map_or(Ok(()), Err)?;
        let mut plan = Plan::default();
        if !node.has_accepted_config.get() {
            plan::add_node(&mut plan, self.desired, node.desired, state, phase)?;
        } else if matches!(state, NodeState::Busy(_) | NodeState::Configured(..)) {
            node.has_left_maintenance.set(true);
        }
        if self.confirm(&plan).await? {
            // The node may have changed while the question was open.
            return Ok(Some(WaitingFor::new(
                "a new look",
                "its step is confirmed",
                "it keeps changing",
            )));
        }
        let disruption = self.disruption_of(node, &plan).filter(|_| phase.is_live);
        Ok(Some(match (state, connection) {
            (NodeState::Foreign, _) => return Err(plan::foreign(node.desired)),
            (NodeState::Unreachable(unreachable), _) => node.waiting_for_api(unreachable),
            (NodeState::Busy(Stage::Installing), _) => {
                WaitingFor::new("the install", "it is installing", INSTALL_TROUBLE)
            }
            (NodeState::Busy(stage), _) => WaitingFor::new(
                "it to boot",
                format!("it is {stage}"),
                "it is stuck; look at its console",
            ),
            (_, None) => WaitingFor::new("its Talos API", "no answer", UNSTEADY),
            (NodeState::Maintenance(_), Some(connection)) => {
                self.install(node, connection, &plan).await?
            }
            (NodeState::Configured(..), _) if plan.has(Action::Wait) => WaitingFor::on_trial(),
            (NodeState::Configured(..), _) if disruption.is_some() => {
                node.deferred.set(disruption);
                return Ok(None);
            }
            (NodeState::Configured(..), Some(connection)) if plan.has(Action::Reboot) => {
                self.send_and_reboot(node, connection).await?
            }
            (NodeState::Configured(..), Some(connection)) if plan.has(Action::Update) => {
                self.send(node, connection).await?
            }
            (NodeState::Configured(info, running), Some(connection)) => {
                if let Some(waiting) = unfinished_boot(node, running, connection).await {
                    return Ok(Some(waiting));
                }
                serve::record_installed(&self.observer.state, node.desired, info).await?;
                return self.restart_if_needed(node, phase).await;
            }
        }))
    }

    /// None if the step in `plan`, which is this node's, may be taken along with the other nodes'.
    fn disruption_of(&self, node: &NodeRun, plan: &Plan) -> Option<Disruption> {
        let step = plan.steps.first()?;
        match step.action {
            Action::Reboot => Some(Disruption::Reboot),
            Action::Update if node.is_control_plane() && self.control_planes().count() > 1 => step
                .diff
                .iter()
                .any(|change| change.has(Effect::Disruptive))
                .then_some(Disruption::Services),
            _ => None,
        }
    }

    /// The next step of a node in maintenance mode.
    async fn install(
        &self,
        node: &NodeRun<'_>,
        connection: &Connection,
        plan: &Plan,
    ) -> Result<WaitingFor> {
        if node.has_left_maintenance.get() {
            return Err(Error::failed(format!("{} is back in maintenance mode", node.desired))
                .hint(format!("most likely {INSTALL_TROUBLE}")));
        }
        if node.has_accepted_config.get() {
            return Ok(WaitingFor::new(
                "the install",
                "it is in maintenance mode",
                INSTALL_TROUBLE,
            ));
        }
        if !node.passed_dry_run.get() {
            plan.notes.iter().for_each(progress::warn_once);
            self.dry_run(node, connection).await?;
        }
        if !node.passed_dry_run.get() {
            return Ok(WaitingFor::new("a dry run", "no answer", UNSTEADY));
        }
        node.is_new.set(true);
        self.observer.state.end_rearm(node.name())?;
        self.send(node, connection).await
    }

    async fn restart_if_needed(
        &self,
        node: &NodeRun<'_>,
        phase: &ClusterPhase,
    ) -> Result<Option<WaitingFor>> {
        if !node.needs_restart.get() {
            return Ok(None);
        }
        if phase.is_live {
            node.deferred.set(Some(Disruption::Reboot));
            return Ok(None);
        }
        self.confirm_step(node, Action::Restart, "its machine, for new settings").await?;
        node.line.show("restarting its machine");
        self.targets.restart(self.desired, node.desired).await?;
        node.needs_restart.set(false);
        Ok(Some(WaitingFor::new(
            "it to boot",
            "its machine has been restarted",
            "look at its console",
        )))
    }

    async fn send_and_reboot(
        &self,
        node: &NodeRun<'_>,
        connection: &Connection,
    ) -> Result<WaitingFor> {
        match connection.boot_id().await {
            Ok(boot) => node.ending_boot.replace(Some(boot)),
            Err(error) => return Ok(WaitingFor::new("its Talos API", error, UNSTEADY)),
        };
        self.send(node, connection).await
    }

    async fn send(&self, node: &NodeRun<'_>, connection: &Connection) -> Result<WaitingFor> {
        node.line.show("applying its config");
        let last_seen = match connection.apply(&node.desired.config.text()).await {
            Ok(applied) => {
                self.report_warnings(node, &applied);
                node.has_accepted_config.set(true);
                "it has accepted the config".into()
            }
            // The config may have arrived although the reply did not. The next poll shows which.
            Err(error) if error.is_transient() => error.to_string(),
            Err(error) => {
                let refusal = self.refusal(node, &error);
                node.failure.replace(Some(refusal.clone()));
                return Err(refusal);
            }
        };
        Ok(WaitingFor::new("it to take its config", last_seen, UNSTEADY))
    }
}

/// None once a node that has its config runs from its disk, after any reboot that we asked for.
async fn unfinished_boot(
    node: &NodeRun<'_>,
    running: &Running,
    connection: &Connection,
) -> Option<WaitingFor> {
    let ending = node.ending_boot.borrow().clone();
    if let Some(ending) = ending
        && connection.boot_id().await.ok().is_none_or(|boot| boot == ending)
    {
        let cause = "a pod or a mount will not stop; look at its console";
        return Some(WaitingFor::new("its reboot", "it has not rebooted", cause));
    }
    if running.may_be_installing() {
        let last_event = running.service("cri").map_or("it is booting".into(), ToString::to_string);
        return Some(WaitingFor::new("the install", last_event, INSTALL_TROUBLE));
    }
    (!running.is_installed()).then(|| {
        let unmet = running.status.unmet(false).unwrap_or("it is booting".into());
        WaitingFor::new("it to boot", unmet, "it has no network or no time server")
    })
}
