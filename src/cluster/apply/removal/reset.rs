//! Resetting one node, and finding out whether that worked.

use std::time::{Duration, Instant};

use super::look;
use crate::cluster::desired::nodes::{Boot, NodeRef};
use crate::cluster::observe::{NodeInfo, NodeState, Observer, Running};
use crate::cluster::state::Installed;
use crate::deadline::Deadline;
use crate::error::{Error, Result};
use crate::progress::{self, Task};
use crate::talos::api::{Stage, Wipe};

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
pub enum AfterReset {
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
pub fn wipe_of(node_ref: &NodeRef) -> Wipe {
    if node_ref.boot == Boot::Network { Wipe::SystemDisk } else { Wipe::Data }
}

/// Whether it will wait in maintenance mode at an address that we dial.
fn will_be_seen(node_ref: &NodeRef, machine: &NodeInfo, running: &Running) -> bool {
    let dialled = machine.connection.address.host.ip();
    let loses_address = dialled.is_some_and(|ip| running.config.has_static_address(ip));
    wipe_of(node_ref) == Wipe::Data && (!loses_address || node_ref.maintenance_address.is_some())
}

impl Reset {
    /// Warns of a reset that was not seen through, and fails for one that failed.
    pub fn report(self, node_ref: &NodeRef) -> Result<()> {
        let doubt = match self {
            Self::Done => return Ok(()),
            Self::Failed => {
                return Err(Error::failed(format!(
                    "{node_ref} accepted the reset, and came back with its config"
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
            node_ref.name
        ));
        Ok(())
    }
}

/// `timeout` bounds the wait for it to go down, and again the wait for it to come back.
pub async fn reset(
    observer: &Observer,
    node_ref: &NodeRef,
    after: AfterReset,
    timeout: Duration,
    task: &Task,
) -> Result<Reset> {
    let mut deadline = Deadline::after(timeout * 2 + DOUBT, format_args!("{node_ref} to reset"))
        .longest_pause(Duration::from_secs(1));
    let (mut before, mut was_accepted) = (None::<Before>, false);
    let mut silent_since = None::<Instant>;
    let mut known =
        observer.state.installed(&node_ref.name, None)?.map(|installed| installed.machine);
    loop {
        let node_state = match look(observer, node_ref).await {
            NodeState::Unreachable(_) if was_accepted => observer.look(node_ref).await?,
            node_state => node_state,
        };
        match node_state {
            NodeState::Configured(machine, running) => {
                silent_since = None;
                let Ok(boot) = machine.connection.boot_id().await else {
                    deadline.pause().await?;
                    continue;
                };
                if !was_accepted {
                    let patience = match after {
                        AfterReset::Destroyed => Duration::ZERO,
                        AfterReset::Released if !will_be_seen(node_ref, &machine, &running) => {
                            SHORT_WATCH
                        }
                        AfterReset::Released | AfterReset::Reinstalled => timeout,
                    };
                    let installed =
                        Installed { machine: machine.hardware.fingerprint(), mac: node_ref.mac };
                    known = Some(installed.machine.clone());
                    before = Some(Before { boot, installed, patience });
                    was_accepted = send(observer, node_ref, &machine, task).await?;
                } else if before.as_ref().is_none_or(|before| before.boot != boot) {
                    before.iter().try_for_each(|before| {
                        observer.state.record_installed(&node_ref.name, &before.installed)
                    })?;
                    return Ok(Reset::Failed);
                }
            }
            NodeState::Busy(stage) => was_accepted |= stage == Stage::Resetting,
            NodeState::Maintenance(there)
                if known.as_ref().is_none_or(|old| *old == there.hardware.fingerprint()) =>
            {
                return observer.state.forget(&node_ref.name).map(|()| Reset::Done);
            }
            NodeState::Unreachable(_) | NodeState::Foreign | NodeState::Maintenance(_) => {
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
async fn send(
    observer: &Observer,
    node_ref: &NodeRef,
    machine: &NodeInfo,
    task: &Task,
) -> Result<bool> {
    task.step("resetting");
    // First, since afterwards a silent node could not be told from one that is off.
    observer.state.forget(&node_ref.name)?;
    match machine.connection.reset(wipe_of(node_ref)).await {
        Ok(()) => Ok(true),
        Err(error) if error.is_transient() => Ok(false),
        Err(error) => Err(Error::from(error).context(format_args!("cannot reset {node_ref}"))),
    }
}
