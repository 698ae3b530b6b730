//! Tracks how far each machine has booted. It reports a repeated event only once, and notices a
//! machine that has stalled.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use tokio::sync::mpsc::Sender;

use super::{Event, EventKind, MachineId};

/// How many machines without a node name are tracked. There is a limit because anyone on the LAN
/// can make up MACs.
pub const MOST_STRANGERS: usize = 1024;
const LOADS_IN_A_LOOP: u32 = 3;
const UKI_TRANSFER: Duration = Duration::from_secs(150);
const LOOP: &str = "it keeps loading iPXE and never its script. Usually the router names a boot \
                    file of its own, or this iPXE was built without HTTP";

pub struct Board {
    state: Mutex<State>,
    events: Sender<Event>,
}

#[derive(Default)]
struct State {
    rows: BTreeMap<MachineId, Row>,
    unknown: BTreeSet<MachineId>,
    strangers: usize,
}

struct Row {
    touched: Instant,
    stage: Option<EventKind>,
    /// When the wait for the next stage began. None if no further stage is expected.
    waiting_since: Option<Instant>,
    loads: u32,
    lease: Option<IpAddr>,
    refusal: Option<String>,
}

/// Returns how long the stage after this one may take, and the usual reasons why it does not come.
fn patience(stage: EventKind) -> (Duration, &'static str) {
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

impl Board {
    pub fn new(events: Sender<Event>) -> Self {
        Self { state: Mutex::default(), events }
    }

    pub fn record(&self, event: Event, now: Instant) {
        // If the queue is full, the event is not recorded either. A repeat of it then still counts
        // as new.
        let (Ok(mut state), Ok(room)) = (self.state.lock(), self.events.try_reserve()) else {
            return;
        };
        if let Some(news) = state.take_in(event, now) {
            room.send(news);
        }
    }

    pub fn report_stalls(&self, now: Instant) {
        let Ok(mut state) = self.state.lock() else { return };
        for (machine_id, row) in &mut state.rows {
            let Some((stage, since)) = row.stage.zip(row.waiting_since) else { continue };
            let (allowed, cause) = patience(stage);
            if now.duration_since(since) >= allowed
                && self
                    .events
                    .try_send(Event::new(EventKind::Stalled, machine_id.clone(), cause))
                    .is_ok()
            {
                row.waiting_since = None;
            }
        }
    }
}

impl State {
    /// Updates the machine's progress. Returns the event to report, or None if it is not worth
    /// reporting.
    fn take_in(&mut self, event: Event, now: Instant) -> Option<Event> {
        match event.event {
            EventKind::Unknown => return self.meet(event),
            // Every laptop on the LAN asks for an address, so ignore the leases of machines that we
            // have not seen boot.
            EventKind::Lease
                if event.machine_id.node.is_none()
                    && !self.rows.contains_key(&event.machine_id) =>
            {
                return None;
            }
            _ => {}
        }
        let row = self.row(&event.machine_id, now);
        match event.event {
            EventKind::Lease => {
                row.waiting_since.take_if(|_| row.stage == Some(EventKind::Kernel));
                (std::mem::replace(&mut row.lease, event.address) != event.address).then_some(event)
            }
            EventKind::Refused | EventKind::Skipped => {
                let is_new = row.refusal.as_ref() != Some(&event.detail);
                (row.refusal, row.waiting_since) = (Some(event.detail.clone()), None);
                is_new.then_some(event)
            }
            _ => row.advance(event, now),
        }
    }

    fn meet(&mut self, event: Event) -> Option<Event> {
        if self.unknown.len() > MOST_STRANGERS || !self.unknown.insert(event.machine_id.clone()) {
            return None;
        }
        if self.unknown.len() <= MOST_STRANGERS {
            return Some(event);
        }
        let detail = format!("over {MOST_STRANGERS} unknown machines asked; no more are listed");
        Some(Event { detail, ..event })
    }

    fn row(&mut self, machine_id: &MachineId, now: Instant) -> &mut Row {
        if machine_id.node.is_none() && !self.rows.contains_key(machine_id) {
            self.strangers += 1;
            if self.strangers > MOST_STRANGERS {
                self.forget_oldest_stranger();
            }
        }
        let row = self.rows.entry(machine_id.clone()).or_insert(Row {
            touched: now,
            stage: None,
            waiting_since: None,
            loads: 0,
            lease: None,
            refusal: None,
        });
        row.touched = now;
        row
    }

    fn forget_oldest_stranger(&mut self) {
        let strangers = self.rows.iter().filter(|(machine_id, _)| machine_id.node.is_none());
        if let Some(machine_id) =
            strangers.min_by_key(|(_, row)| row.touched).map(|(machine_id, _)| machine_id.clone())
        {
            self.rows.remove(&machine_id);
            self.strangers -= 1;
        }
    }
}

impl Row {
    fn advance(&mut self, event: Event, now: Instant) -> Option<Event> {
        let goes_on = event.is_to_ipxe && self.stage == Some(EventKind::Loader);
        if goes_on || self.stage == Some(event.event) {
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
            return Some(Event::new(EventKind::Stalled, event.machine_id, LOOP));
        }
        Some(event)
    }
}
