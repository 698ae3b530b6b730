//! Resets one node, and finds out whether that worked.

use std::time::{Duration, Instant};

use crate::cluster::desired::nodes::NodeRef;
use crate::cluster::observe::Observer;
use crate::cluster::observed::{NodeInfo, NodeState, Running};
use crate::cluster::state::Installed;
use crate::deadline::Deadline;
use crate::error::{Error, Result};
use crate::progress::{self, Task};
use crate::talos::api::{Connection, Stage, Wipe};

/// After a reset call got no reply, the call counts as lost once the node was silent for this long.
const LOST_CALL_TIMEOUT: Duration = Duration::from_secs(60);
/// The wait for a node that will not come back at an address that we know.
const SHORT_WAIT: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq)]
pub enum Reset {
    /// The node waits in maintenance mode.
    Done,
    /// The node accepted the reset and went silent. Talos can still fail after that.
    Unconfirmed,
    /// The node accepted the reset, and came back with its config.
    Failed,
    /// The node is silent, or another machine has its address.
    Unreached,
}

/// What becomes of the machine. It decides how long the run waits for the node to come back.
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
    /// How long the run waits for the node once it is silent.
    silence_limit: Duration,
}

/// Whether the node will wait in maintenance mode at an address that we dial.
fn will_be_seen(node_ref: &NodeRef, info: &NodeInfo, running: &Running) -> bool {
    let dialled = info.address.host.ip();
    let loses_address = dialled.is_some_and(|ip| running.config.has_static_address(ip));
    node_ref.wipe() == Wipe::Data && (!loses_address || node_ref.maintenance_address.is_some())
}

impl Reset {
    /// Warns of a reset whose end was not seen, and fails for a reset that failed.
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

/// `timeout` limits the wait for the node to go down, and again the wait for it to come back.
pub async fn reset(
    observer: &Observer,
    node_ref: &NodeRef,
    after: AfterReset,
    timeout: Duration,
    task: &Task,
) -> Result<Reset> {
    let mut deadline =
        Deadline::after(timeout * 2 + LOST_CALL_TIMEOUT, format_args!("{node_ref} to reset"))
            .longest_pause(Duration::from_secs(1));
    let (mut before, mut was_accepted) = (None::<Before>, false);
    let mut silent_since = None::<Instant>;
    let mut known =
        observer.state.last_installed(&node_ref.name)?.map(|installed| installed.machine);
    loop {
        let observation = match observer.observe_for_removal(node_ref).await {
            // After the reset it may wait at another address.
            (NodeState::Unreachable(_), _) if was_accepted => observer.observe(node_ref).await?,
            observation => observation,
        };
        match observation {
            (NodeState::Configured(info, running), Some(connection)) => {
                silent_since = None;
                let Ok(boot) = connection.boot_id().await else {
                    deadline.pause().await?;
                    continue;
                };
                if !was_accepted {
                    let silence_limit = match after {
                        AfterReset::Destroyed => Duration::ZERO,
                        AfterReset::Released if !will_be_seen(node_ref, &info, &running) => {
                            SHORT_WAIT
                        }
                        AfterReset::Released | AfterReset::Reinstalled => timeout,
                    };
                    let installed = Installed::new(&info.hardware, &node_ref.ids);
                    known = Some(installed.machine.clone());
                    before = Some(Before { boot, installed, silence_limit });
                    was_accepted = send(observer, node_ref, &connection, task).await?;
                } else if before.as_ref().is_none_or(|before| before.boot != boot) {
                    before.iter().try_for_each(|before| {
                        observer.state.record_installed(&node_ref.name, &before.installed)
                    })?;
                    return Ok(Reset::Failed);
                }
            }
            (NodeState::Busy(stage), _) => was_accepted |= stage == Stage::Resetting,
            (NodeState::Maintenance(there), _)
                if known.as_ref().is_none_or(|old| *old == there.hardware.fingerprint()) =>
            {
                return observer.state.forget(&node_ref.name).map(|()| Reset::Done);
            }
            // The node is silent, or another machine has its address.
            _ => {
                let (silence_limit, outcome) = match (&before, was_accepted) {
                    (Some(before), true) => (before.silence_limit, Reset::Unconfirmed),
                    (None, true) => (SHORT_WAIT, Reset::Unconfirmed),
                    // The outage that swallowed the reply may have swallowed the call too.
                    (Some(_), false) => (LOST_CALL_TIMEOUT.min(timeout), Reset::Unreached),
                    (None, false) => return Ok(Reset::Unreached),
                };
                if silent_since.get_or_insert_with(Instant::now).elapsed() >= silence_limit {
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
    connection: &Connection,
    task: &Task,
) -> Result<bool> {
    task.step("resetting");
    // Forget the node before the call. Afterwards, a wiped node that is silent could not be told
    // from an installed node that is switched off.
    observer.state.forget(&node_ref.name)?;
    match connection.reset(node_ref.wipe()).await {
        Ok(()) => Ok(true),
        Err(error) if error.is_transient() => Ok(false),
        Err(error) => Err(Error::from(error).context(format_args!("cannot reset {node_ref}"))),
    }
}
