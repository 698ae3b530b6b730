//! How far each machine has come, for the live table and the status page.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::Serialize;

use super::{Event, EventKind, MAX_UNNAMED_MACHINES, MachineId};
use crate::model::{MachineUuid, Timestamp};

#[derive(Default)]
pub struct Board {
    listed: BTreeMap<MachineId, Row>,
    /// These are limited, because anyone on the LAN can make up MACs.
    others: BTreeMap<MachineId, Row>,
}

#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    #[serde(flatten)]
    pub machine_id: MachineId,
    pub uuid: Option<MachineUuid>,
    pub hostname: Option<String>,
    pub address: Option<IpAddr>,
    pub phase: Phase,
    /// The stages of its latest boot, in order.
    pub stages: Vec<Moment>,
    pub last_event: Option<Moment>,
    /// The event that needs the user's attention, with what to check.
    pub problem: Option<Moment>,
}

#[derive(Clone, Serialize)]
pub struct Moment {
    pub event: EventKind,
    pub time: Timestamp,
    pub detail: String,
}

/// In the order of how much a user wants to see them.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    Stuck,
    Booting,
    Maintenance,
    #[default]
    Unseen,
    Installed,
    Unlisted,
}

impl Phase {
    pub const ALL: [Self; 6] = [
        Self::Stuck,
        Self::Booting,
        Self::Maintenance,
        Self::Unseen,
        Self::Installed,
        Self::Unlisted,
    ];
}

impl Row {
    fn new(machine_id: &MachineId) -> Self {
        Self { machine_id: machine_id.clone(), ..Self::default() }
    }

    fn record(&mut self, event: &Event) {
        let (kind, detail) = (event.event, event.detail.clone());
        let moment = Moment { event: kind, time: event.time, detail };
        (self.address, self.uuid) = (event.address.or(self.address), event.uuid.or(self.uuid));
        self.hostname = event.hostname.clone().or(self.hostname.take());
        if kind.is_stage() {
            self.stages.retain(|stage| stage.event < kind);
            self.stages.push(moment.clone());
        }
        let has_booted = self.stages.last().is_some_and(|stage| stage.event >= EventKind::Kernel);
        if kind != EventKind::Lease || has_booted {
            self.problem = kind.needs_attention().then(|| moment.clone());
        }
        self.phase = match self.stages.last().map(|stage| stage.event) {
            _ if kind == EventKind::Unknown => Phase::Unlisted,
            _ if kind == EventKind::Skipped => Phase::Installed,
            Some(EventKind::Installed) => Phase::Installed,
            _ if self.problem.is_some() => Phase::Stuck,
            Some(EventKind::Maintenance) => Phase::Maintenance,
            Some(_) => Phase::Booting,
            None => self.phase,
        };
        self.last_event = Some(moment);
    }
}

impl Board {
    /// Keeps the progress of the machines that stay listed.
    pub fn list<'a>(&mut self, machines: impl Iterator<Item = &'a MachineId>) {
        let mut old = std::mem::take(&mut self.listed);
        for machine_id in machines {
            self.listed.insert(
                machine_id.clone(),
                old.remove(machine_id).unwrap_or_else(|| Row::new(machine_id)),
            );
        }
    }

    /// Drops the rows of unlisted machines that have become listed ones.
    pub fn forget_others(&mut self, is_listed: impl Fn(&Row) -> bool) {
        self.others.retain(|_, row| !is_listed(row));
    }

    pub fn record(&mut self, event: &Event) {
        let machine_id = &event.machine_id;
        if let Some(row) = self.listed.get_mut(machine_id) {
            return row.record(event);
        }
        if machine_id.node.is_some() || machine_id.mac.is_none() {
            return;
        }
        if self.others.len() >= MAX_UNNAMED_MACHINES && !self.others.contains_key(machine_id) {
            let worth =
                |row: &&Row| (row.address.is_some(), row.last_event.as_ref().map(|last| last.time));
            let least = self.others.values().min_by_key(worth).map(|row| row.machine_id.clone());
            least.and_then(|machine_id| self.others.remove(&machine_id));
        }
        self.others.entry(machine_id.clone()).or_insert_with(|| Row::new(machine_id)).record(event);
    }

    pub fn rows(&self) -> impl Iterator<Item = &Row> {
        self.listed.values().chain(self.others.values())
    }
}
