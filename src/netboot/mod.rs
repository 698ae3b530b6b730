//! The server that boots machines on a LAN and serves their nocloud seeds. It is given a finished
//! [`BootConfig`], and reports [`Event`]s.
//!
//! A machine asks `dhcp` what to boot, and loads iPXE over `tftp` or `http`. iPXE asks `dhcp`
//! again, and runs the machine's `script`. TFTP and HTTP serve only the names that `paths` lists.

mod config;
mod content;
mod dhcp;
mod event;
mod http;
mod images;
mod loaders;
mod network;
mod nocloud;
mod paths;
mod ports;
mod router;
mod routes;
mod script;
#[cfg(test)]
mod tests;
mod tftp;
mod token;
mod tracker;

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::mpsc;
use tokio::task::JoinSet;

pub use self::config::{BootConfig, Machine};
pub use self::event::{Event, EventKind, MachineId};
pub use self::images::{BootImage, BootImageRequest};
pub use self::loaders::Loaders;
pub use self::network::StaticNetwork;
pub use self::nocloud::Seed;
pub use self::ports::{Endpoint, Ports};
pub use self::router::router_settings;
pub use self::token::Token;
use self::tracker::Tracker;
use crate::error::{Error, Result};

/// If the reader falls further behind than this, events are dropped so that the server's memory
/// stays bounded.
const QUEUED_EVENTS: usize = 4096;
/// The pause after a socket error that may persist, such as running out of file descriptors.
const SOCKET_ERROR_PAUSE: Duration = Duration::from_millis(50);

/// The state that the DHCP, TFTP and HTTP servers share.
struct Service {
    endpoint: Endpoint,
    config: BootConfig,
    tracker: Tracker,
}

/// The running server. It stops when it is dropped.
pub struct Server {
    service: Arc<Service>,
    events: tokio::sync::Mutex<(mpsc::Receiver<Event>, JoinSet<()>)>,
}

impl Server {
    pub fn start(ports: Ports, config: BootConfig) -> Self {
        let Ports { endpoint, http, tftp, dhcp } = ports;
        let (sender, events) = mpsc::channel(QUEUED_EVENTS);
        let service = Arc::new(Service { endpoint, config, tracker: Tracker::new(sender) });
        let mut tasks = JoinSet::new();
        tasks.spawn(http::serve(http, service.clone()));
        if let Some(socket) = tftp {
            tasks.spawn(tftp::serve(socket, service.clone()));
        }
        for (port, socket) in dhcp {
            tasks.spawn(dhcp::serve(socket, port, service.clone()));
        }
        let watched = service.clone();
        tasks.spawn(async move {
            loop {
                tokio::time::sleep(Duration::from_secs(1)).await;
                watched.tracker.report_stalls(Instant::now());
            }
        });
        Self { service, events: (events, tasks).into() }
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.service.endpoint
    }

    pub fn site(&self) -> &BootConfig {
        &self.service.config
    }

    /// Records an event that the server cannot see itself, because it comes from the Talos API.
    pub fn record(&self, event: Event) {
        self.service.tracker.record(event, Instant::now());
    }

    pub async fn next_event(&self) -> Result<Event> {
        let (events, tasks) = &mut *self.events.lock().await;
        tokio::select! {
            Some(event) = events.recv() => Ok(event),
            _ = tasks.join_next() => Err(Error::failed("a part of the boot server stopped")),
        }
    }
}
