//! Noticing over the Talos API that a served node has booted, and that it is installed.

use std::time::Duration;

use crate::cluster::desired::DesiredNode;
use crate::cluster::observe::{NodeState, Observer};
use crate::error::Result;
use crate::netboot::{Event, EventKind, Server};

const PAUSE: Duration = Duration::from_secs(2);
const LOOKS_PER_RECALL: u32 = 15;

/// Returns only with a failure.
pub async fn watch(node: &DesiredNode, observer: &Observer, server: &Server) -> Result<()> {
    let (mut last, mut looks) = (None, 0);
    loop {
        let seen = look(node, observer, looks == 0).await?;
        looks = (looks + 1) % LOOKS_PER_RECALL;
        if seen != last {
            seen.iter().cloned().for_each(|event| server.record(event));
        }
        last = seen;
        tokio::time::sleep(PAUSE).await;
    }
}

/// A node that is known to be installed is not dialled. One that runs renews its lease unheard, so
/// with `recalls` Kubernetes is asked for it.
pub async fn look(node: &DesiredNode, observer: &Observer, recalls: bool) -> Result<Option<Event>> {
    let (node_ref, state) = (&node.node_ref, &observer.state);
    let installed = Event::new(EventKind::Installed, node_ref.machine_id(), "installed");
    if state.installed(&node_ref.name, node_ref.mac)?.is_some() {
        return Ok(Some(installed));
    }
    let mut node_state = observer.look(node_ref).await?;
    if recalls
        && matches!(node_state, NodeState::Unreachable(_))
        && observer.recall_lease(node_ref).await?
    {
        node_state = observer.look(node_ref).await?;
    }
    if node_state
        .machine()
        .zip(node_ref.mac)
        .is_some_and(|(machine, mac)| !machine.hardware.has_mac(mac))
    {
        return Ok(None);
    }
    match node_state {
        NodeState::Maintenance(machine) => {
            state.end_rearm(&node_ref.name)?;
            state.end_doubt(&node_ref.name)?;
            let address = &machine.connection.address;
            let detail = format!("in maintenance mode at {address}");
            let mut waiting = Event::new(EventKind::Maintenance, node_ref.machine_id(), detail);
            waiting.address = address.host.ip();
            Ok(Some(waiting))
        }
        NodeState::Configured(machine, running)
            if running.is_installed() && running.config.hostname() == node.config.hostname() =>
        {
            observer.record_installed(node, &machine).await?;
            Ok(state.installed(&node_ref.name, node_ref.mac)?.map(|_| installed))
        }
        _ => Ok(None),
    }
}
