//! Noticing over the Talos API that a served node has booted, and that it is installed.

use std::time::Duration;

use crate::cluster::blueprint::Wanted;
use crate::cluster::observe::{Observer, Sight};
use crate::error::Result;
use crate::netboot::{Event, Happening, Server};

const PAUSE: Duration = Duration::from_secs(2);
const LOOKS_PER_RECALL: u32 = 15;

/// Returns only with a failure.
pub async fn watch(node: &Wanted, observer: &Observer, server: &Server) -> Result<()> {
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
pub async fn look(node: &Wanted, observer: &Observer, recalls: bool) -> Result<Option<Event>> {
    let (seat, state) = (&node.seat, &observer.state);
    let installed = Event::new(Happening::Installed, seat.who(), "installed");
    if state.installed(&seat.name, seat.mac)?.is_some() {
        return Ok(Some(installed));
    }
    let mut sight = observer.look(seat).await?;
    if recalls && matches!(sight, Sight::Unknown(_)) && observer.recall_lease(seat).await? {
        sight = observer.look(seat).await?;
    }
    if sight.machine().zip(seat.mac).is_some_and(|(machine, mac)| !machine.hardware.has_mac(mac)) {
        return Ok(None);
    }
    match sight {
        Sight::Maintenance(machine) => {
            state.end_rearm(&seat.name)?;
            state.end_doubt(&seat.name)?;
            let address = &machine.connection.address;
            let detail = format!("in maintenance mode at {address}");
            let mut waiting = Event::new(Happening::Maintenance, seat.who(), detail);
            waiting.address = address.host.ip();
            Ok(Some(waiting))
        }
        Sight::Configured(machine, running)
            if running.is_installed() && running.config.hostname() == node.config.hostname() =>
        {
            observer.record_installed(node, &machine).await?;
            Ok(state.installed(&seat.name, seat.mac)?.map(|_| installed))
        }
        _ => Ok(None),
    }
}
