//! The live table of `serve`, which shows how far each machine has booted.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::output::cell;
use super::table::{MaxWidth, table};
use crate::netboot::{Event, EventKind, MachineId};

/// Limits the size of the table, because anyone on the LAN can send requests with made-up MACs.
const MAX_ROWS: usize = 2000;

pub struct BootTable(BTreeMap<MachineId, Row>);

#[derive(Default)]
struct Row {
    address: Option<IpAddr>,
    /// The boot stages that the machine has reached, in order.
    reached: Vec<EventKind>,
    /// The machine's latest event, if that event needs the user's attention.
    problem: Option<EventKind>,
}

/// The order matters: on a screen that is too small for all rows, the earlier phases are shown
/// first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Stuck,
    Booting,
    Waiting,
    Unseen,
    Installed,
}

impl Phase {
    fn description(self) -> &'static str {
        match self {
            Self::Stuck => "stuck",
            Self::Booting => "booting",
            Self::Waiting => "in maintenance mode",
            Self::Unseen => "not seen yet",
            Self::Installed => "installed",
        }
    }
}

impl Row {
    fn phase(&self) -> Phase {
        match self.reached.last() {
            Some(EventKind::Installed) => Phase::Installed,
            _ if self.problem.is_some() => Phase::Stuck,
            Some(EventKind::Maintenance) => Phase::Waiting,
            Some(_) => Phase::Booting,
            None => Phase::Unseen,
        }
    }

    fn progress(&self) -> String {
        let mut stages = Vec::from_iter(self.reached.iter().chain(&self.problem).map(cell));
        match (self.phase(), self.reached.last()) {
            (Phase::Booting, Some(EventKind::Kernel)) => stages.push("Talos".into()),
            (Phase::Booting | Phase::Stuck, _) => {}
            (phase, _) => return phase.description().into(),
        }
        stages.join(" > ")
    }
}

impl BootTable {
    pub fn new(listed: impl Iterator<Item = MachineId>) -> Self {
        Self(listed.map(|machine_id| (machine_id, Row::default())).collect())
    }

    /// Records the event. Returns false if the table does not show all of it, so that the caller
    /// must also log it.
    pub fn record(&mut self, Event { event, machine_id, address, .. }: &Event) -> bool {
        let has_room = self.0.len() < MAX_ROWS || self.0.contains_key(machine_id);
        if !has_room
            || matches!(event, EventKind::Unknown | EventKind::Skipped)
            || *machine_id == MachineId::default()
        {
            return false;
        }
        let row = self.0.entry(machine_id.clone()).or_default();
        row.address = address.or(row.address);
        if event.is_stage() {
            row.reached.retain(|stage| stage < event);
            row.reached.push(*event);
        }
        if *event != EventKind::Lease {
            row.problem = event.needs_attention().then_some(*event);
        }
        !event.needs_attention()
    }

    /// Formats the table in at most `height` lines. The last line counts any rows that do not fit.
    pub fn lines(&self, height: usize) -> Vec<String> {
        let mut rows = Vec::from_iter(&self.0);
        let mut left_out = BTreeMap::new();
        if rows.len() >= height {
            rows.sort_by_key(|(_, row)| row.phase());
            for (_, row) in rows.drain(height.saturating_sub(2)..) {
                *left_out.entry(row.phase()).or_insert(0) += 1;
            }
        }
        let header = ["MACHINE", "ADDRESS", "PROGRESS"];
        let cells = rows
            .iter()
            .map(|(machine_id, row)| [machine_id.to_string(), cell(&row.address), row.progress()]);
        // Each row must stay on one line. The panel cuts off what is too wide.
        let mut lines =
            Vec::from_iter(table(header, cells, MaxWidth::UNLIMITED).lines().map(String::from));
        let counts = Vec::from_iter(
            left_out.iter().map(|(phase, count)| format!("{count} {}", phase.description())),
        );
        lines.extend((!counts.is_empty()).then(|| format!("and {}", counts.join(", "))));
        lines
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn machines_that_need_attention_stay_visible_on_a_small_screen() {
        use EventKind::{Installed, Kernel, Lease, Offered, Script, Stalled};
        let machine_id =
            |number: u8| MachineId { node: format!("web-{number}").parse().ok(), mac: None };
        let mut table = BootTable::new((1..=6).map(machine_id));
        for (number, kinds) in [
            (1, &[Installed][..]),
            (5, &[Offered, Script, Kernel, Lease]),
            (6, &[Offered, Stalled]),
        ] {
            for &kind in kinds {
                let event = Event::new(kind, machine_id(number), "").at([192, 0, 2, number].into());
                assert_eq!(table.record(&event), kind != Stalled);
            }
        }
        assert_eq!(table.lines(7)[1], "web-1    192.0.2.1  installed");
        let small = [
            "MACHINE  ADDRESS    PROGRESS",
            "web-6    192.0.2.6  offered > stalled",
            "web-5    192.0.2.5  offered > script > kernel > Talos",
            "web-2    -          not seen yet",
            "and 2 not seen yet, 1 installed",
        ];
        assert_eq!(table.lines(5), small);
    }
}
