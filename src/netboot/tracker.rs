//! Tracks how far each machine has booted. It reports a repeated event only once, and notices a
//! machine that has stalled.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use tokio::sync::mpsc::Sender;

use super::board::{Board, Row};
use super::discovery::Sightings;
use super::metrics::Metrics;
use super::{BootConfig, Event, EventKind, MAX_UNNAMED_MACHINES, MachineId};

const LOADS_IN_A_LOOP: u32 = 3;
const UKI_TRANSFER: Duration = Duration::from_secs(150);
const LOOP_MESSAGE: &str = "it keeps loading iPXE and never its script. Usually the router names a \
                            boot file of its own, or this iPXE was built without HTTP";

pub struct Tracker {
    state: Mutex<State>,
    events: Sender<Event>,
    pub metrics: Metrics,
}

#[derive(Default)]
struct State {
    machines: BTreeMap<MachineId, Progress>,
    unknown: BTreeSet<MachineId>,
    unnamed: usize,
    board: Board,
    /// Those that have not been taken for saving yet.
    sightings: Sightings,
}

struct Progress {
    touched: Instant,
    stage: Option<EventKind>,
    /// When the wait for the next stage began. None if no further stage is expected.
    waiting_since: Option<Instant>,
    loads: u32,
    lease: Option<IpAddr>,
    refusal: Option<String>,
}

/// Returns how long the stage after this one may take, and the usual reasons why it does not come.
fn stall_timeout(stage: EventKind) -> (Duration, &'static str) {
    let (seconds, cause) = match stage {
        EventKind::Offered => (
            30,
            "it got an offer and has fetched nothing. Usually a firewall on this host drops UDP \
             69 or 4011 or the HTTP port, no DHCP server gives it an address, the router names a \
             boot file of its own, or it is U-Boot, which ignores a proxy",
        ),
        EventKind::Loader => (
            90,
            "it loaded iPXE and has not asked for its script. Usually Secure Boot refuses iPXE, a \
             firewall on this host drops the HTTP port, or iPXE cannot drive its network card; \
             try another build with --ipxe-dir",
        ),
        EventKind::Script => (
            180,
            "it has its script and has not fetched all of Talos. Usually the link is slow, or it \
             has too little memory",
        ),
        _ => (
            300,
            "it fetched Talos and has not been heard from. Usually it has under 2 GiB of memory, \
             Talos lacks firmware for its network card, or Secure Boot refuses the image; look at \
             its console",
        ),
    };
    (Duration::from_secs(seconds), cause)
}

impl Tracker {
    pub fn new(events: Sender<Event>, metrics: Metrics) -> Self {
        Self { state: Mutex::default(), events, metrics }
    }

    /// Takes up a new list of machines. Each refusal is reported again, because its cause may differ.
    pub fn list(&self, config: &BootConfig) {
        let Ok(mut state) = self.state.lock() else { return };
        let listed = BTreeSet::from_iter(config.machines.iter().map(|machine| &machine.machine_id));
        state.machines.retain(|machine_id, _| match machine_id.node {
            Some(_) => listed.contains(machine_id),
            None => config.listed(machine_id.mac, None).is_none(),
        });
        state.machines.values_mut().for_each(|progress| progress.refusal = None);
        state.unnamed =
            state.machines.keys().filter(|machine_id| machine_id.node.is_none()).count();
        state.unknown.clear();
        state.board.list(listed.into_iter());
        state.board.forget_others(|row| config.listed(row.machine_id.mac, row.uuid).is_some());
    }

    pub fn rows(&self) -> Vec<Row> {
        self.state.lock().map(|state| state.board.rows().cloned().collect()).unwrap_or_default()
    }

    pub fn take_sightings(&self) -> Sightings {
        self.state.lock().map(|mut state| std::mem::take(&mut state.sightings)).unwrap_or_default()
    }

    pub fn record(&self, event: Event, now: Instant) {
        // If the queue is full, the event is not recorded either. A repeat of it then still counts
        // as new.
        let (Ok(mut state), Ok(room)) = (self.state.lock(), self.events.try_reserve()) else {
            return;
        };
        if let Some(event) = state.update(event, now) {
            state.board.record(&event);
            self.metrics.count_event(event.event);
            room.send(event);
        }
    }

    pub fn report_stalls(&self, now: Instant) {
        let Ok(mut state) = self.state.lock() else { return };
        let State { machines, board, .. } = &mut *state;
        for (machine_id, progress) in machines {
            let Some((stage, since)) = progress.stage.zip(progress.waiting_since) else { continue };
            let (allowed, cause) = stall_timeout(stage);
            if now.duration_since(since) >= allowed
                && let Ok(room) = self.events.try_reserve()
            {
                let stalled = Event::new(EventKind::Stalled, machine_id.clone(), cause);
                progress.waiting_since = None;
                board.record(&stalled);
                self.metrics.count_event(stalled.event);
                room.send(stalled);
            }
        }
    }
}

impl State {
    /// Updates the machine's progress. Returns the event to report, or None if it is not worth
    /// reporting.
    fn update(&mut self, event: Event, now: Instant) -> Option<Event> {
        // Every laptop on the LAN asks for an address, so ignore the leases of machines that we have
        // not seen boot.
        if event.event == EventKind::Lease
            && event.machine_id.node.is_none()
            && !self.machines.contains_key(&event.machine_id)
        {
            return None;
        }
        self.sightings.record(&event);
        if event.event == EventKind::Unknown {
            return self.note_unknown(event);
        }
        let progress = self.progress(&event.machine_id, now);
        match event.event {
            EventKind::Lease => {
                progress.waiting_since.take_if(|_| progress.stage == Some(EventKind::Kernel));
                (std::mem::replace(&mut progress.lease, event.address) != event.address)
                    .then_some(event)
            }
            EventKind::Refused | EventKind::Skipped => {
                let is_new = progress.refusal.as_ref() != Some(&event.detail);
                (progress.refusal, progress.waiting_since) = (Some(event.detail.clone()), None);
                is_new.then_some(event)
            }
            _ => progress.advance(event, now),
        }
    }

    fn note_unknown(&mut self, event: Event) -> Option<Event> {
        if self.unknown.len() > MAX_UNNAMED_MACHINES
            || !self.unknown.insert(event.machine_id.clone())
        {
            return None;
        }
        if self.unknown.len() <= MAX_UNNAMED_MACHINES {
            return Some(event);
        }
        let detail =
            format!("over {MAX_UNNAMED_MACHINES} unknown machines asked; no more are listed");
        Some(Event { detail, ..event })
    }

    fn progress(&mut self, machine_id: &MachineId, now: Instant) -> &mut Progress {
        if machine_id.node.is_none() && !self.machines.contains_key(machine_id) {
            self.unnamed += 1;
            if self.unnamed > MAX_UNNAMED_MACHINES {
                self.forget_oldest_unnamed();
            }
        }
        let progress = self.machines.entry(machine_id.clone()).or_insert(Progress {
            touched: now,
            stage: None,
            waiting_since: None,
            loads: 0,
            lease: None,
            refusal: None,
        });
        progress.touched = now;
        progress
    }

    fn forget_oldest_unnamed(&mut self) {
        let unnamed = self.machines.iter().filter(|(machine_id, _)| machine_id.node.is_none());
        if let Some(machine_id) = unnamed
            .min_by_key(|(_, progress)| {
                (progress.stage > Some(EventKind::Offered), progress.touched)
            })
            .map(|(machine_id, _)| machine_id.clone())
        {
            self.machines.remove(&machine_id);
            self.unnamed -= 1;
        }
    }
}

impl Progress {
    fn advance(&mut self, event: Event, now: Instant) -> Option<Event> {
        let continues_boot = event.is_to_ipxe && self.stage == Some(EventKind::Loader);
        if continues_boot || self.stage == Some(event.event) {
            return None;
        }
        (self.stage, self.refusal) = (Some(event.event), None);
        self.waiting_since =
            event.expects_more.then(|| if event.is_of_uki { now + UKI_TRANSFER } else { now });
        self.loads = match event.event {
            EventKind::Offered => self.loads,
            EventKind::Loader => self.loads.saturating_add(1),
            _ => 0,
        };
        if event.event == EventKind::Kernel {
            self.lease = None;
        }
        if event.event == EventKind::Loader && self.loads == LOADS_IN_A_LOOP {
            return Some(Event::new(EventKind::Stalled, event.machine_id, LOOP_MESSAGE));
        }
        Some(event)
    }
}
