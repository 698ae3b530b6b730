//! Getting one node to have its config.

use std::cell::{Cell, RefCell};

use super::rolling::Turn;
use super::wait::WaitingFor;
use super::{NodeRun, Run};
use crate::cluster::observe::{NodeInfo, NodeState};
use crate::cluster::plan::{self, Action, ClusterPhase, Note, Plan};
use crate::error::{Error, Result};
use crate::progress;
use crate::provider::{ResourceAction, ResourceChange};
use crate::talos::api::{ApiError, Applied, Stage};
use crate::talos::diff;

const INSTALL_TROUBLE: &str =
    "it cannot pull the installer (DNS, gateway, proxy) or write its disk; look at its console";

/// What this run has done to a node.
#[derive(Default)]
pub struct Progress {
    passed_dry_run: Cell<bool>,
    /// The node has accepted a config.
    pub was_sent: Cell<bool>,
    /// That was its first.
    pub is_new: Cell<bool>,
    has_left_maintenance: Cell<bool>,
    pub is_upgrading: Cell<bool>,
    /// A change that it gets only when its turn comes.
    pub deferred: Cell<Option<Turn>>,
    /// The boot that it has been told to end.
    ending_boot: RefCell<Option<Vec<u8>>>,
    refusal: RefCell<Option<Error>>,
    /// Its machine has settings that only its cloud can bring into effect.
    needs_restart: Cell<bool>,
}

impl Progress {
    /// `job` is what its machine still needs.
    pub fn after(job: Option<&ResourceChange>) -> Self {
        let blocked = job
            .filter(|job| matches!(job.action, ResourceAction::Blocked | ResourceAction::Create));
        let refusal = blocked
            .map(|job| Error::failed(format!("{} has no machine; {}", job.name, job.detail)));
        let needs_restart = job.is_some_and(|job| job.action == ResourceAction::Restart);
        Self { refusal: refusal.into(), needs_restart: needs_restart.into(), ..Self::default() }
    }

    pub fn is_refused(&self) -> bool {
        self.refusal.borrow().is_some()
    }
}

impl Run<'_> {
    /// Everything that can be checked before a first config is applied.
    pub(super) async fn dry_run(&self, member: &NodeRun<'_>, node_state: &NodeState) -> Result<()> {
        let NodeState::Maintenance(machine) = node_state else { return Ok(()) };
        let wanted = member.wanted;
        match machine.connection.dry_run_first(&wanted.config.text()).await {
            // It is rehearsed again before it gets anything.
            Err(error) if error.is_transient() => return Ok(()),
            Err(error) => return Err(self.refusal(member, &error).into_input()),
            Ok(applied) => self.report_warnings(member, &applied),
        }
        // Of Talos 1.12's images only the ISO enrols the keys, and without them firmware boots anything.
        if wanted.image.variant.secureboot {
            let is_off =
                || format!("{}: its image is for Secure Boot, which is off", wanted.node_ref);
            match machine.connection.has_secure_boot().await {
                Err(error) if error.is_transient() => return Ok(()),
                Ok(Some(false)) if wanted.provision.is_some() => {
                    return Err(Error::failed(is_off()).hint(
                        "boot it once from the ISO of `talosimg build --secureboot --format iso`, \
                         which enrols the keys",
                    ));
                }
                Ok(Some(false)) => progress::warn_once(is_off()),
                _ => {}
            }
        }
        if wanted.has_own_installer() {
            member.line.show("checking its installer");
            wanted.image.check_installer(&self.fetcher.factory).await?;
        }
        member.progress.passed_dry_run.set(true);
        Ok(())
    }

    /// A configured node gives its warnings only for a real apply, and none for a dry run.
    pub(super) fn report_warnings(&self, member: &NodeRun, applied: &Applied) {
        // A UKI has the image's arguments already, and a patch's have had our own warning.
        let is_news = |warning: &&String| !warning.starts_with("extra kernel arguments");
        for warning in applied.warnings.iter().filter(is_news) {
            progress::warn_once(format!("Talos says: {}", self.redact(member, warning)));
        }
    }

    fn redact(&self, member: &NodeRun, text: &str) -> String {
        diff::redact(text, &member.wanted.config, &self.desired.encrypted)
    }

    fn refusal(&self, member: &NodeRun, error: &ApiError) -> Error {
        let why = self.redact(member, &error.to_string());
        Error::failed(format!("{}: it refuses the config: {why}", member.wanted.node_ref))
    }

    /// Returns once the node is installed and has its config, or must wait its turn for that.
    pub(super) async fn converge(&self, member: &NodeRun<'_>, phase: &ClusterPhase) -> Result<()> {
        let (mut watch, wanted) = (self.watch(member), member.wanted);
        loop {
            let node_state = match member.progress.was_sent.get() {
                true => self.observer.observe_at_address(&wanted.node_ref).await,
                false => self.observer.compare(wanted).await?,
            };
            match self.advance(member, &node_state, phase).await? {
                Some(waiting) => watch.pause(waiting).await?,
                None => return Ok(()),
            }
        }
    }

    /// Takes the node's next step, and says what is then to be waited for.
    pub(super) async fn advance(
        &self,
        member: &NodeRun<'_>,
        node_state: &NodeState,
        phase: &ClusterPhase,
    ) -> Result<Option<WaitingFor>> {
        let (wanted, progress) = (member.wanted, &member.progress);
        progress.refusal.borrow().clone().map_or(Ok(()), Err)?;
        let mut plan = Plan::default();
        if !progress.was_sent.get() {
            plan::add_node(&mut plan, self.desired, wanted, node_state, phase)?;
        } else if matches!(node_state, NodeState::Busy(_) | NodeState::Configured(..)) {
            progress.has_left_maintenance.set(true);
        }
        if self.confirm(&plan).await? {
            return Ok(Some(WaitingFor::new(
                "a new look",
                "its step is confirmed",
                "it keeps changing",
            )));
        }
        let turn = self.turn_for(member, &plan).filter(|_| phase.is_live);
        Ok(Some(match node_state {
            NodeState::Foreign => return Err(plan::foreign(wanted)),
            NodeState::Unreachable(unreachable) => WaitingFor::silent(member, unreachable),
            NodeState::Busy(Stage::Installing) => {
                WaitingFor::new("the install", "it is installing", INSTALL_TROUBLE)
            }
            NodeState::Busy(stage) => WaitingFor::new(
                "it to boot",
                format!("it is {stage}"),
                "it is stuck; look at its console",
            ),
            NodeState::Maintenance(_) if progress.has_left_maintenance.get() => {
                return Err(Error::failed(format!(
                    "{} is back in maintenance mode",
                    wanted.node_ref
                ))
                .hint(format!("most likely {INSTALL_TROUBLE}")));
            }
            NodeState::Maintenance(_) if progress.was_sent.get() => {
                WaitingFor::new("the install", "it is in maintenance mode", INSTALL_TROUBLE)
            }
            NodeState::Maintenance(machine) => {
                if !progress.passed_dry_run.get() {
                    plan.notes.iter().for_each(Note::warn);
                    self.dry_run(member, node_state).await?;
                }
                if !progress.passed_dry_run.get() {
                    return Ok(Some(WaitingFor::new(
                        "a dry run",
                        "no answer",
                        "the network to it is unsteady",
                    )));
                }
                progress.is_new.set(true);
                self.observer.state.end_rearm(&wanted.node_ref.name)?;
                self.send(member, machine).await?
            }
            NodeState::Configured(..) if plan.has(Action::Wait) => WaitingFor::on_trial(),
            NodeState::Configured(..) if turn.is_some() => {
                progress.deferred.set(turn);
                return Ok(None);
            }
            NodeState::Configured(machine, _) if plan.has(Action::Reboot) => {
                self.send_and_reboot(member, machine).await?
            }
            NodeState::Configured(machine, _) if plan.has(Action::Update) => {
                self.send(member, machine).await?
            }
            NodeState::Configured(machine, running) => {
                let ending = progress.ending_boot.borrow().clone();
                if let Some(ending) = ending
                    && machine.connection.boot_id().await.ok().is_none_or(|boot| boot == ending)
                {
                    WaitingFor::new(
                        "its reboot",
                        "it has not rebooted",
                        "a pod or a mount will not stop; look at its console",
                    )
                } else if !running.is_installed() {
                    let unmet = running.status.unmet(false).unwrap_or("it is booting".into());
                    WaitingFor::new("it to boot", unmet, "it has no network or no time server")
                } else {
                    self.observer.record_installed(wanted, machine).await?;
                    if !progress.needs_restart.get() {
                        return Ok(None);
                    }
                    if phase.is_live {
                        progress.deferred.set(Some(Turn::Reboot));
                        return Ok(None);
                    }
                    self.confirm_step(member, Action::Restart, "its machine, for new settings")
                        .await?;
                    member.line.show("restarting its machine");
                    self.targets.restart(self.desired, wanted).await?;
                    progress.needs_restart.set(false);
                    WaitingFor::new(
                        "it to boot",
                        "its machine has been restarted",
                        "look at its console",
                    )
                }
            }
        }))
    }

    async fn send_and_reboot(
        &self,
        member: &NodeRun<'_>,
        machine: &NodeInfo,
    ) -> Result<WaitingFor> {
        match machine.connection.boot_id().await {
            Ok(boot) => member.progress.ending_boot.replace(Some(boot)),
            Err(error) => {
                return Ok(WaitingFor::new(
                    "its Talos API",
                    error,
                    "the network to it is unsteady",
                ));
            }
        };
        self.send(member, machine).await
    }

    async fn send(&self, member: &NodeRun<'_>, machine: &NodeInfo) -> Result<WaitingFor> {
        member.line.show("applying its config");
        let last = match machine.connection.apply(&member.wanted.config.text()).await {
            Ok(applied) => {
                self.report_warnings(member, &applied);
                member.progress.was_sent.set(true);
                "it has accepted the config".into()
            }
            // It may have arrived all the same. The next look tells.
            Err(error) if error.is_transient() => error.to_string(),
            Err(error) => {
                let refusal = self.refusal(member, &error);
                member.progress.refusal.replace(Some(refusal.clone()));
                return Err(refusal);
            }
        };
        Ok(WaitingFor::new("it to take its config", last, "the network to it is unsteady"))
    }
}
