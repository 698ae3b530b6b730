//! Getting one node to have its config.

use std::cell::{Cell, RefCell};

use super::rollout::Turn;
use super::watch::Obstacle;
use super::{Member, Run};
use crate::cluster::observe::{Machine, Sight};
use crate::cluster::plan::{self, Action, Note, Plan, Standing};
use crate::error::{Error, Result};
use crate::progress;
use crate::provider::{Deed, Job};
use crate::talos::api::{Applied, Fault, Stage};
use crate::talos::diff;

const INSTALL_TROUBLE: &str =
    "it cannot pull the installer (DNS, gateway, proxy) or write its disk; look at its console";

/// What this run has done to a node.
#[derive(Default)]
pub struct Progress {
    was_rehearsed: Cell<bool>,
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
    pub fn after(job: Option<&Job>) -> Self {
        let blocked = job.filter(|job| matches!(job.deed, Deed::Blocked | Deed::Create));
        let refusal = blocked
            .map(|job| Error::failed(format!("{} has no machine; {}", job.name, job.detail)));
        let needs_restart = job.is_some_and(|job| job.deed == Deed::Restart);
        Self { refusal: refusal.into(), needs_restart: needs_restart.into(), ..Self::default() }
    }

    pub fn is_refused(&self) -> bool {
        self.refusal.borrow().is_some()
    }
}

impl Run<'_> {
    /// Everything that can be checked before a first config is applied.
    pub(super) async fn rehearse(&self, member: &Member<'_>, sight: &Sight) -> Result<()> {
        let Sight::Maintenance(machine) = sight else { return Ok(()) };
        let wanted = member.wanted;
        match machine.connection.dry_run_first(&wanted.config.text()).await {
            // It is rehearsed again before it gets anything.
            Err(fault) if fault.is_passing() => return Ok(()),
            Err(fault) => return Err(self.refusal(member, &fault).into_input()),
            Ok(applied) => self.report_warnings(member, &applied),
        }
        // Of Talos 1.12's images only the ISO enrols the keys, and without them firmware boots anything.
        if wanted.image.variant.secureboot {
            let is_off = || format!("{}: its image is for Secure Boot, which is off", wanted.seat);
            match machine.connection.has_secure_boot().await {
                Err(fault) if fault.is_passing() => return Ok(()),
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
            wanted.image.check_installer(&self.supply.factory).await?;
        }
        member.progress.was_rehearsed.set(true);
        Ok(())
    }

    /// A configured node gives its warnings only for a real apply, and none for a dry run.
    pub(super) fn report_warnings(&self, member: &Member, applied: &Applied) {
        // A UKI has the image's arguments already, and a patch's have had our own warning.
        let is_news = |warning: &&String| !warning.starts_with("extra kernel arguments");
        for warning in applied.warnings.iter().filter(is_news) {
            progress::warn_once(format!("Talos says: {}", self.redact(member, warning)));
        }
    }

    fn redact(&self, member: &Member, text: &str) -> String {
        diff::redact(text, &member.wanted.config, &self.blueprint.encrypted)
    }

    fn refusal(&self, member: &Member, fault: &Fault) -> Error {
        let why = self.redact(member, &fault.to_string());
        Error::failed(format!("{}: it refuses the config: {why}", member.wanted.seat))
    }

    /// Returns once the node is installed and has its config, or must wait its turn for that.
    pub(super) async fn converge(&self, member: &Member<'_>, standing: &Standing) -> Result<()> {
        let (mut watch, wanted) = (self.watch(member), member.wanted);
        loop {
            let sight = match member.progress.was_sent.get() {
                true => self.observer.look_at_home(&wanted.seat).await,
                false => self.observer.compare(wanted).await?,
            };
            match self.advance(member, &sight, standing).await? {
                Some(obstacle) => watch.pause(obstacle).await?,
                None => return Ok(()),
            }
        }
    }

    /// Takes the node's next step, and says what is then to be waited for.
    pub(super) async fn advance(
        &self,
        member: &Member<'_>,
        sight: &Sight,
        standing: &Standing,
    ) -> Result<Option<Obstacle>> {
        let (wanted, progress) = (member.wanted, &member.progress);
        progress.refusal.borrow().clone().map_or(Ok(()), Err)?;
        let mut plan = Plan::default();
        if !progress.was_sent.get() {
            plan::add_node(&mut plan, self.blueprint, wanted, sight, standing)?;
        } else if matches!(sight, Sight::Busy(_) | Sight::Configured(..)) {
            progress.has_left_maintenance.set(true);
        }
        if self.confirm(&plan).await? {
            return Ok(Some(Obstacle::new(
                "a new look",
                "its step is confirmed",
                "it keeps changing",
            )));
        }
        let turn = self.turn_for(member, &plan).filter(|_| standing.is_live);
        Ok(Some(match sight {
            Sight::Foreign => return Err(plan::foreign(wanted)),
            Sight::Unknown(silence) => Obstacle::silent(member, silence),
            Sight::Busy(Stage::Installing) => {
                Obstacle::new("the install", "it is installing", INSTALL_TROUBLE)
            }
            Sight::Busy(stage) => Obstacle::new(
                "it to boot",
                format!("it is {stage}"),
                "it is stuck; look at its console",
            ),
            Sight::Maintenance(_) if progress.has_left_maintenance.get() => {
                return Err(Error::failed(format!("{} is back in maintenance mode", wanted.seat))
                    .hint(format!("most likely {INSTALL_TROUBLE}")));
            }
            Sight::Maintenance(_) if progress.was_sent.get() => {
                Obstacle::new("the install", "it is in maintenance mode", INSTALL_TROUBLE)
            }
            Sight::Maintenance(machine) => {
                if !progress.was_rehearsed.get() {
                    plan.notes.iter().for_each(Note::warn);
                    self.rehearse(member, sight).await?;
                }
                if !progress.was_rehearsed.get() {
                    return Ok(Some(Obstacle::new(
                        "a dry run",
                        "no answer",
                        "the network to it is unsteady",
                    )));
                }
                progress.is_new.set(true);
                self.observer.state.end_rearm(&wanted.seat.name)?;
                self.send(member, machine).await?
            }
            Sight::Configured(..) if plan.has(Action::Wait) => Obstacle::on_trial(),
            Sight::Configured(..) if turn.is_some() => {
                progress.deferred.set(turn);
                return Ok(None);
            }
            Sight::Configured(machine, _) if plan.has(Action::Reboot) => {
                self.send_and_reboot(member, machine).await?
            }
            Sight::Configured(machine, _) if plan.has(Action::Update) => {
                self.send(member, machine).await?
            }
            Sight::Configured(machine, running) => {
                let ending = progress.ending_boot.borrow().clone();
                if let Some(ending) = ending
                    && machine.connection.boot_id().await.ok().is_none_or(|boot| boot == ending)
                {
                    Obstacle::new(
                        "its reboot",
                        "it has not rebooted",
                        "a pod or a mount will not stop; look at its console",
                    )
                } else if !running.is_installed() {
                    let unmet = running.status.unmet(false).unwrap_or("it is booting".into());
                    Obstacle::new("it to boot", unmet, "it has no network or no time server")
                } else {
                    self.observer.record_installed(wanted, machine).await?;
                    if !progress.needs_restart.get() {
                        return Ok(None);
                    }
                    if standing.is_live {
                        progress.deferred.set(Some(Turn::Reboot));
                        return Ok(None);
                    }
                    self.confirm_step(member, Action::Restart, "its machine, for new settings")
                        .await?;
                    member.line.show("restarting its machine");
                    self.fleet.restart(self.blueprint, wanted).await?;
                    progress.needs_restart.set(false);
                    Obstacle::new(
                        "it to boot",
                        "its machine has been restarted",
                        "look at its console",
                    )
                }
            }
        }))
    }

    async fn send_and_reboot(&self, member: &Member<'_>, machine: &Machine) -> Result<Obstacle> {
        match machine.connection.boot_id().await {
            Ok(boot) => member.progress.ending_boot.replace(Some(boot)),
            Err(fault) => {
                return Ok(Obstacle::new("its Talos API", fault, "the network to it is unsteady"));
            }
        };
        self.send(member, machine).await
    }

    async fn send(&self, member: &Member<'_>, machine: &Machine) -> Result<Obstacle> {
        member.line.show("applying its config");
        let last = match machine.connection.apply(&member.wanted.config.text()).await {
            Ok(applied) => {
                self.report_warnings(member, &applied);
                member.progress.was_sent.set(true);
                "it has accepted the config".into()
            }
            // It may have arrived all the same. The next look tells.
            Err(fault) if fault.is_passing() => fault.to_string(),
            Err(fault) => {
                let refusal = self.refusal(member, &fault);
                member.progress.refusal.replace(Some(refusal.clone()));
                return Err(refusal);
            }
        };
        Ok(Obstacle::new("it to take its config", last, "the network to it is unsteady"))
    }
}
