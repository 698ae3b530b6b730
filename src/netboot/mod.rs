//! The server that boots machines on a LAN and serves their nocloud seeds. It is given a finished
//! [`BootConfig`], and reports [`Event`]s.
//!
//! A machine asks `dhcp` what to boot, and loads iPXE over `tftp` or `http`. iPXE asks `dhcp`
//! again, and runs the machine's `script`. TFTP and HTTP serve only the names that `paths` lists.

mod board;
mod config;
mod content;
mod dhcp;
mod discovery;
mod event;
mod http;
mod images;
mod learned_macs;
mod loaders;
mod metrics;
mod network;
mod nocloud;
mod paths;
mod ports;
mod router;
mod routes;
mod script;
mod status;
#[cfg(test)]
mod tests;
mod tftp;
mod token;
mod tracker;

use std::borrow::Cow;
use std::sync::{Arc, Mutex, PoisonError, RwLock};
use std::time::{Duration, Instant};

use serde::Serialize;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

#[cfg(test)]
pub use self::board::Board;
pub use self::board::{Phase, Row};
pub use self::config::{BootConfig, Machine};
pub use self::discovery::{Sighting, Sightings, SightingsFile};
pub use self::event::{Event, EventKind, MachineId};
pub use self::images::{BootImage, BootImageRequest};
use self::learned_macs::LearnedMacs;
pub use self::loaders::Loaders;
use self::metrics::Metrics;
pub use self::network::StaticNetwork;
pub use self::nocloud::Seed;
pub use self::ports::{Endpoint, Ports};
pub use self::token::Token;
use self::tracker::Tracker;
use crate::error::{Error, Result};
use crate::model::{Mac, MachineUuid, Timestamp};

/// If the reader falls further behind than this, events are dropped so that the server's memory
/// stays bounded.
const QUEUED_EVENTS: usize = 4096;
/// How many machines without a node name are tracked and remembered. There is a limit because
/// anyone on the LAN can make up MACs.
const MAX_UNNAMED_MACHINES: usize = 1024;
/// The pause after a socket error that may persist, such as running out of file descriptors.
const SOCKET_ERROR_PAUSE: Duration = Duration::from_millis(50);

/// What one request is answered from. A transfer keeps it to its end, whatever a reload does.
struct Service {
    endpoint: Endpoint,
    config: BootConfig,
    tracker: Arc<Tracker>,
    learned_macs: Arc<LearnedMacs>,
}

/// The state that the DHCP, TFTP, HTTP and status servers share.
struct Shared {
    service: RwLock<Arc<Service>>,
    tracker: Arc<Tracker>,
    started: Timestamp,
    last_reload: Mutex<Option<Reload>>,
}

#[derive(Clone, Serialize)]
struct Reload {
    time: Timestamp,
    error: Option<&'static str>,
}

impl Service {
    /// The machine behind a request. A node that is listed by its UUID is found by its MAC later.
    fn machine(&self, mac: Mac, uuid: Option<MachineUuid>) -> Option<Cow<'_, Machine>> {
        let machine = self.config.find(mac, uuid.or_else(|| self.learned_macs.uuid_of(mac)))?;
        if let Some(uuid) = uuid.filter(|_| machine.ids.uuid == uuid) {
            self.learned_macs.add(uuid, mac);
        }
        Some(machine)
    }
}

impl Shared {
    fn current(&self) -> Arc<Service> {
        self.service.read().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

/// The running server. It stops when it is dropped.
pub struct Server {
    shared: Arc<Shared>,
    endpoint: Endpoint,
    events: tokio::sync::Mutex<(mpsc::Receiver<Event>, JoinSet<()>)>,
}

impl Server {
    pub fn start(ports: Ports, config: BootConfig) -> Result<Self> {
        let Ports { endpoint, http, tftp, dhcp, status } = ports;
        let ((sender, events), started) = (mpsc::channel(QUEUED_EVENTS), Timestamp::now());
        let tracker = Arc::new(Tracker::new(sender, Metrics::new(started)?));
        tracker.list(&config);
        let service = Service {
            endpoint: endpoint.clone(),
            config,
            tracker: tracker.clone(),
            learned_macs: Arc::default(),
        };
        let service = RwLock::new(Arc::new(service));
        let shared = Arc::new(Shared {
            service,
            tracker: tracker.clone(),
            started,
            last_reload: None.into(),
        });
        let mut tasks = JoinSet::new();
        tasks.spawn(http::serve(http, shared.clone()));
        if let Some(socket) = tftp {
            tasks.spawn(tftp::serve(socket, shared.clone()));
        }
        for (port, socket) in dhcp {
            tasks.spawn(dhcp::serve(socket, port, shared.clone()));
        }
        if let Some(listener) = status {
            tasks.spawn(status::serve(listener, shared.clone()));
        }
        tasks.spawn(async move {
            loop {
                tokio::time::sleep(Duration::from_secs(1)).await;
                tracker.report_stalls(Instant::now());
            }
        });
        Ok(Self { shared, endpoint, events: (events, tasks).into() })
    }

    /// Answers every later request from `config`.
    pub fn reload(&self, config: BootConfig) {
        let Service { tracker, learned_macs, .. } = &*self.shared.current();
        tracker.list(&config);
        let service = Service {
            endpoint: self.endpoint.clone(),
            config,
            tracker: tracker.clone(),
            learned_macs: learned_macs.clone(),
        };
        *self.shared.service.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(service);
        self.record_reload(None);
    }

    pub fn record_reload(&self, failure: Option<&Error>) {
        // An error may quote a decrypted patch, and anyone may read the status.
        let error = failure.map(|_| "The server's log says why.");
        let reload = Reload { time: Timestamp::now(), error };
        self.shared.tracker.metrics.count_reload(failure.is_none());
        self.shared.last_reload.lock().map(|mut last| *last = Some(reload)).ok();
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    pub fn seeds(&self) -> Vec<Seed> {
        let machines = &self.shared.current().config.machines;
        machines.iter().filter_map(|machine| Seed::of(machine, &self.endpoint)).collect()
    }

    /// What the user must set on the router. It is empty if the router needs no settings.
    pub fn router_settings(&self) -> String {
        router::router_settings(&self.endpoint, &self.shared.current().config)
    }

    pub fn rows(&self) -> Vec<Row> {
        self.shared.tracker.rows()
    }

    /// The machines without a node name that have been heard since the last call.
    pub fn take_sightings(&self) -> Sightings {
        self.shared.tracker.take_sightings()
    }

    /// Records an event that the server cannot see itself, because it comes from the Talos API.
    pub fn record(&self, event: Event) {
        self.shared.tracker.record(event, Instant::now());
    }

    pub async fn next_event(&self) -> Result<Event> {
        let (events, tasks) = &mut *self.events.lock().await;
        tokio::select! {
            Some(event) = events.recv() => Ok(event),
            _ = tasks.join_next() => Err(Error::failed("a part of the boot server stopped")),
        }
    }
}
