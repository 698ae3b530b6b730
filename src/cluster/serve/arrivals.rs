//! Polls the Talos API of each served node, to notice when it has booted and when it is installed.

use std::time::Duration;

use super::records;
use crate::cluster::desired::DesiredNode;
use crate::cluster::observe::Observer;
use crate::cluster::observed::NodeState;
use crate::error::Result;
use crate::netboot::{Event, EventKind, Server};

const PAUSE: Duration = Duration::from_secs(2);
const POLLS_PER_LEASE_LOOKUP: u32 = 15;

/// Returns only with a failure.
pub async fn watch(node: &DesiredNode, observer: &Observer, server: &Server) -> Result<()> {
    let (mut last, mut polls) = (None, 0);
    loop {
        let seen = poll(node, observer, polls == 0).await?;
        polls = (polls + 1) % POLLS_PER_LEASE_LOOKUP;
        if seen != last {
            seen.iter().cloned().for_each(|event| server.record(event));
        }
        last = seen;
        tokio::time::sleep(PAUSE).await;
    }
}

/// A node that is recorded as installed is not dialled. Our server does not hear a running node
/// renew its lease, so with `looks_up_lease` Kubernetes is asked for the node's address.
pub async fn poll(
    node: &DesiredNode,
    observer: &Observer,
    looks_up_lease: bool,
) -> Result<Option<Event>> {
    let (node_ref, state) = (&node.node_ref, &observer.state);
    let installed = Event::new(EventKind::Installed, node_ref.machine_id(), "installed");
    if state.installed(&node_ref.name, &node_ref.ids)?.is_some() {
        return Ok(Some(installed));
    }
    let mut node_state = observer.observe(node_ref).await?.0;
    if looks_up_lease
        && matches!(node_state, NodeState::Unreachable(_))
        && observer.refresh_lease(node_ref).await?
    {
        node_state = observer.observe(node_ref).await?.0;
    }
    if node_state.info().is_some_and(|info| !info.hardware.fits(&node_ref.ids)) {
        return Ok(None);
    }
    match node_state {
        NodeState::Maintenance(info) => {
            state.end_rearm(&node_ref.name)?;
            state.clear_may_be_installed(&node_ref.name)?;
            let address = &info.address;
            let detail = format!("in maintenance mode at {address}");
            let mut waiting = Event::new(EventKind::Maintenance, node_ref.machine_id(), detail);
            waiting.address = address.host.ip();
            Ok(Some(waiting))
        }
        NodeState::Configured(info, running)
            if running.is_installed() && running.config.hostname() == node.config.hostname() =>
        {
            records::record_installed(state, node, &info).await?;
            Ok(state.installed(&node_ref.name, &node_ref.ids)?.map(|_| installed))
        }
        _ => Ok(None),
    }
}
