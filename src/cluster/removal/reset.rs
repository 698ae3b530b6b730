//! Resetting one node, and finding out whether that worked.

use std::time::{Duration, Instant};

use super::look;
use crate::cluster::layout::{Boot, Seat};
use crate::cluster::observe::{Machine, Observer, Running, Sight};
use crate::cluster::state::Installed;
use crate::deadline::Deadline;
use crate::error::{Error, Result};
use crate::progress::{self, Task};
use crate::talos::api::{Stage, Wipe};
use crate::talos::config::links::Links;

/// How long a node may be silent before a call whose reply was lost counts as lost too.
const DOUBT: Duration = Duration::from_secs(60);
/// How long we watch a node that will not come back where we can see it.
const SHORT_WATCH: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq)]
pub enum Reset {
    /// It waits in maintenance mode.
    Done,
    /// It accepted the reset and went silent. Talos can still fail after that.
    Unconfirmed,
    /// It accepted the reset, and came back with its config.
    Failed,
    /// It is silent, or another machine has its place.
    Unreached,
}

/// What becomes of the machine, which decides how long its return is waited for.
#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    Destroyed,
    Released,
    /// `up` goes on to boot and configure it.
    Reinstalled,
}

/// The node as it was when the reset was sent.
struct Before {
    boot: Vec<u8>,
    installed: Installed,
    /// How long it is waited for once it is silent.
    patience: Duration,
}

/// One that boots from the network can start from nothing. Any other must keep Talos.
pub fn wipe_of(seat: &Seat) -> Wipe {
    if seat.boot == Boot::Network { Wipe::SystemDisk } else { Wipe::Data }
}

/// Whether it will wait in maintenance mode at an address that we dial.
fn will_be_seen(seat: &Seat, machine: &Machine, running: &Running) -> bool {
    let dialled = machine.connection.address.host.ip();
    let loses_address =
        Links::of(&running.config).iter().any(|link| link.ips().any(|ip| Some(ip) == dialled));
    wipe_of(seat) == Wipe::Data && (!loses_address || seat.maintenance_address.is_some())
}

impl Reset {
    /// Warns of a reset that was not seen through, and fails for one that failed.
    pub fn report(self, seat: &Seat) -> Result<()> {
        let doubt = match self {
            Self::Done => return Ok(()),
            Self::Failed => {
                return Err(Error::failed(format!(
                    "{seat} accepted the reset, and came back with its config"
                ))
                .hint("its console tells why; run it again, or wipe its disk by hand"));
            }
            Self::Unconfirmed => {
                "accepted the reset, but was not seen in maintenance mode afterwards"
            }
            Self::Unreached => "was not reached for a reset",
        };
        progress::warn(format_args!(
            "{} {doubt}, so its disk may still hold the cluster's keys",
            seat.name
        ));
        Ok(())
    }
}

/// `timeout` bounds the wait for it to go down, and again the wait for it to come back.
pub async fn reset(
    observer: &Observer,
    seat: &Seat,
    fate: Fate,
    timeout: Duration,
    task: &Task,
) -> Result<Reset> {
    let mut deadline = Deadline::after(timeout * 2 + DOUBT, format_args!("{seat} to reset"))
        .longest_pause(Duration::from_secs(1));
    let (mut before, mut was_accepted) = (None::<Before>, false);
    let mut silent_since = None::<Instant>;
    let mut known = observer.state.installed(&seat.name, None)?.map(|installed| installed.machine);
    loop {
        let sight = match look(observer, seat).await {
            Sight::Unknown(_) if was_accepted => observer.look(seat).await?,
            sight => sight,
        };
        match sight {
            Sight::Configured(machine, running) => {
                silent_since = None;
                let Ok(boot) = machine.connection.boot_id().await else {
                    deadline.pause().await?;
                    continue;
                };
                if !was_accepted {
                    let patience = match fate {
                        Fate::Destroyed => Duration::ZERO,
                        Fate::Released if !will_be_seen(seat, &machine, &running) => SHORT_WATCH,
                        Fate::Released | Fate::Reinstalled => timeout,
                    };
                    let installed =
                        Installed { machine: machine.hardware.fingerprint(), mac: seat.mac };
                    known = Some(installed.machine.clone());
                    before = Some(Before { boot, installed, patience });
                    was_accepted = send(observer, seat, &machine, task).await?;
                } else if before.as_ref().is_none_or(|before| before.boot != boot) {
                    before.iter().try_for_each(|before| {
                        observer.state.record_installed(&seat.name, &before.installed)
                    })?;
                    return Ok(Reset::Failed);
                }
            }
            Sight::Busy(stage) => was_accepted |= stage == Stage::Resetting,
            Sight::Maintenance(there)
                if known.as_ref().is_none_or(|old| *old == there.hardware.fingerprint()) =>
            {
                return observer.state.forget(&seat.name).map(|()| Reset::Done);
            }
            Sight::Unknown(_) | Sight::Foreign | Sight::Maintenance(_) => {
                let (patience, outcome) = match (&before, was_accepted) {
                    (Some(before), true) => (before.patience, Reset::Unconfirmed),
                    (None, true) => (SHORT_WATCH, Reset::Unconfirmed),
                    // The outage that swallowed the reply may have swallowed the call too.
                    (Some(_), false) => (DOUBT.min(timeout), Reset::Unreached),
                    (None, false) => return Ok(Reset::Unreached),
                };
                if silent_since.get_or_insert_with(Instant::now).elapsed() >= patience {
                    return Ok(outcome);
                }
            }
        }
        deadline.pause().await?;
    }
}

/// Returns false if the call may or may not have arrived.
async fn send(observer: &Observer, seat: &Seat, machine: &Machine, task: &Task) -> Result<bool> {
    task.step("resetting");
    // First, since afterwards a silent node could not be told from one that is off.
    observer.state.forget(&seat.name)?;
    match machine.connection.reset(wipe_of(seat)).await {
        Ok(()) => Ok(true),
        Err(fault) if fault.is_passing() => Ok(false),
        Err(fault) => Err(Error::from(fault).context(format_args!("cannot reset {seat}"))),
    }
}
