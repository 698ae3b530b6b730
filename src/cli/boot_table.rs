//! The live table of `serve`, which shows how far each machine has booted.

use std::collections::BTreeMap;

use super::output::cell;
use super::table::{MaxWidth, table};
use crate::netboot::{Event, EventKind, Phase, Row};

fn description(phase: Phase) -> &'static str {
    match phase {
        Phase::Stuck => "stuck",
        Phase::Booting => "booting",
        Phase::Maintenance => "in maintenance mode",
        Phase::Unseen => "not seen yet",
        Phase::Installed => "installed",
        Phase::Unlisted => "not listed",
    }
}

fn progress(row: &Row) -> String {
    let mut stages =
        Vec::from_iter(row.stages.iter().chain(&row.problem).map(|own| cell(&own.event)));
    match (row.phase, row.stages.last().map(|stage| stage.event)) {
        (Phase::Booting, Some(EventKind::Kernel)) => stages.push("Talos".into()),
        (Phase::Booting | Phase::Stuck, _) => {}
        (phase, _) => return description(phase).into(),
    }
    stages.join(" > ")
}

/// Whether the table shows all that the event says, so that it need not be logged too.
pub fn shows(event: &Event) -> bool {
    !event.event.needs_attention() && event.event != EventKind::Skipped
}

/// Formats the table in at most `height` lines. The last line counts any rows that do not fit.
pub fn lines(mut rows: Vec<Row>, height: usize) -> Vec<String> {
    rows.retain(|row| row.phase != Phase::Unlisted);
    let mut left_out = BTreeMap::new();
    if rows.len() >= height {
        rows.sort_by_key(|row| row.phase);
        for row in rows.drain(height.saturating_sub(2)..) {
            *left_out.entry(row.phase).or_insert(0) += 1;
        }
    }
    let header = ["MACHINE", "ADDRESS", "PROGRESS"];
    let cells =
        rows.iter().map(|row| [row.machine_id.to_string(), cell(&row.address), progress(row)]);
    // Each row must stay on one line. The panel cuts off what is too wide.
    let mut lines =
        Vec::from_iter(table(header, cells, MaxWidth::UNLIMITED).lines().map(String::from));
    let counts = Vec::from_iter(
        left_out.iter().map(|(phase, count)| format!("{count} {}", description(*phase))),
    );
    lines.extend((!counts.is_empty()).then(|| format!("and {}", counts.join(", "))));
    lines
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::netboot::{Board, MachineId};

    #[test]
    fn machines_that_need_attention_stay_visible_on_a_small_screen() {
        use EventKind::{Installed, Kernel, Lease, Offered, Script, Stalled};
        let machine_id =
            |number: u8| MachineId { node: format!("web-{number}").parse().ok(), mac: None };
        let mut board = Board::default();
        board.list(Vec::from_iter((1..=6).map(machine_id)).iter());
        for (number, kinds) in [
            (1, &[Installed][..]),
            (5, &[Offered, Script, Kernel, Lease]),
            (6, &[Offered, Stalled]),
        ] {
            for &kind in kinds {
                let event = Event::new(kind, machine_id(number), "").at([192, 0, 2, number].into());
                board.record(&event);
                assert_eq!(shows(&event), kind != Stalled);
            }
        }
        let lines = |height| lines(board.rows().cloned().collect(), height);
        assert_eq!(lines(7)[1], "web-1    192.0.2.1  installed");
        let small = [
            "MACHINE  ADDRESS    PROGRESS",
            "web-6    192.0.2.6  offered > stalled",
            "web-5    192.0.2.5  offered > script > kernel > Talos",
            "web-2    -          not seen yet",
            "and 2 not seen yet, 1 installed",
        ];
        assert_eq!(lines(5), small);
    }
}
