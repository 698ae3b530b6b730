//! Formats tables so that they fit the terminal without losing any text.
//!
//! Columns that do not fit are printed below their row. A word is never cut or split, so that the
//! user can always copy an id or a path.

use console::Term;

use crate::printable::{self, width};
use crate::secret::env;

const GAP: usize = 2;
const INDENT: usize = 2;
/// The least width in which a last column is wrapped. With less, its text is easier to read below
/// its row.
const NARROWEST_PROSE: usize = 30;

/// The width, in characters, that a table may take.
#[derive(Clone, Copy)]
pub struct Room(usize);

impl Room {
    pub const UNLIMITED: Self = Self(usize::MAX);

    pub fn on_stdout() -> Self {
        Self::on(&Term::stdout())
    }

    pub fn on_stderr() -> Self {
        Self::on(&Term::stderr())
    }

    /// `COLUMNS` overrides the width. Without it a pipe has no limit, so that each row stays on one
    /// line for `grep` and `awk`.
    fn on(stream: &Term) -> Self {
        let chosen = env("COLUMNS").and_then(|columns| columns.parse().ok()).filter(|&n| n > 0);
        let measured = || stream.size_checked().map(|(_, columns)| columns.into());
        // Assume 80 columns for a terminal that does not report its size.
        let usual = stream.is_term().then_some(80);
        chosen.or_else(measured).or(usual).map_or(Self::UNLIMITED, Self)
    }
}

/// Formats a table with no header. Its last column may be prose, which is wrapped.
pub fn list<const N: usize>(rows: impl IntoIterator<Item = [String; N]>, room: Room) -> String {
    list_rows(rows, room).concat()
}

/// Like [`list`], but returns a separate string for each row.
pub fn list_rows<const N: usize>(
    rows: impl IntoIterator<Item = [String; N]>,
    Room(room): Room,
) -> Vec<String> {
    let rows = Vec::from_iter(rows.into_iter().map(clean));
    let widths = column_widths(&rows);
    let kept = &widths[..columns_that_fit(&widths, room)];
    let next_column = span(kept) + GAP;
    let wraps_in_place = kept.len() + 1 == N && next_column + NARROWEST_PROSE <= room;
    let lay_out = |row: &Vec<String>| {
        let (start, rest) =
            (align(row, kept), row[kept.len()..].iter().flat_map(|cell| words(cell)));
        match wraps_in_place {
            true => flow(&start, next_column, rest, " ", room),
            false => format!("{start}\n{}", flow("", INDENT, rest, " ", room)),
        }
    };
    rows.iter().map(lay_out).collect()
}

/// Formats a table with a header. If the table is too wide, a column that has the same value in
/// every row is removed, and that value is printed once below the table.
pub fn table<const N: usize>(
    head: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
    Room(room): Room,
) -> String {
    let mut rows = Vec::from_iter([head.map(String::from)].into_iter().chain(rows).map(clean));
    let mut shared = Vec::new();
    for column in (1..N).rev() {
        let is_shared =
            rows.len() > 2 && rows[2..].iter().all(|row| row[column] == rows[1][column]);
        // Readers look for the state first, so that column is never removed.
        let is_state = matches!(head[column], "STATE" | "STATUS" | "READY");
        // A very wide column is printed below its row anyway. Leave it out of the total width, so
        // that no other column is removed to make space for it.
        let mut widths = column_widths(&rows);
        let is_very_wide = widths[column] > room / 2 && span(&widths) > room;
        widths.retain(|&columns| columns <= room / 2);
        if is_shared && !is_state && (is_very_wide || span(&widths) > room) {
            let cells = Vec::from_iter(rows.iter_mut().map(|row| row.remove(column)));
            shared.splice(..0, labelled(&cells[0], &cells[1]));
        }
    }
    let widths = column_widths(&rows);
    let kept = &widths[..columns_that_fit(&widths, room)];
    let mut text = align(&rows[0], kept) + "\n";
    for row in &rows[1..] {
        let rest = rows[0].iter().zip(row).skip(kept.len());
        let rest = rest.filter_map(|(label, cell)| labelled(label, cell));
        text += &format!("{}\n{}", align(row, kept), flow("", INDENT, rest, "  ", room));
    }
    if !shared.is_empty() {
        text += &flow("all:", "all: ".len(), shared.into_iter(), "  ", room);
    }
    text
}

fn labelled(label: &str, cell: &str) -> Option<String> {
    (cell != "-").then(|| format!("{label} {cell}"))
}

fn clean<const N: usize>(row: [String; N]) -> Vec<String> {
    row.iter().map(|cell| printable::line(cell)).collect()
}

fn column_widths(rows: &[Vec<String>]) -> Vec<usize> {
    let widest = |column: usize| rows.iter().map(|row| width(&row[column])).max().unwrap_or(0);
    (0..rows.first().map_or(0, Vec::len)).map(widest).collect()
}

fn span(widths: &[usize]) -> usize {
    widths.iter().sum::<usize>() + GAP * widths.len().saturating_sub(1)
}

/// The first column always counts as fitting, however wide it is.
fn columns_that_fit(widths: &[usize], room: usize) -> usize {
    (1..=widths.len()).take_while(|&count| count == 1 || span(&widths[..count]) <= room).count()
}

/// Lines up the first cells of the row, one for each of `widths`.
fn align(row: &[String], widths: &[usize]) -> String {
    let cells = row.iter().zip(widths).map(|(cell, columns)| pad(cell, columns + GAP));
    String::from_iter(cells).trim_end().into()
}

fn pad(text: &str, columns: usize) -> String {
    format!("{text}{}", " ".repeat(columns.saturating_sub(width(text))))
}

/// Splits text at spaces. A command between backticks counts as one word, so it is never wrapped.
fn words(text: &str) -> impl Iterator<Item = String> {
    let mut is_quoted = false;
    let ends_word = move |c| {
        is_quoted ^= c == '`';
        c == ' ' && !is_quoted
    };
    text.split(ends_word).filter(|word| !word.is_empty()).map(String::from)
}

/// Wraps the pieces into lines that are indented by `indent`. The first line has `start` in place
/// of the indentation.
fn flow(
    start: &str,
    indent: usize,
    pieces: impl Iterator<Item = String>,
    separator: &str,
    room: usize,
) -> String {
    let (mut text, mut line, mut has_piece) = (String::new(), pad(start, indent), false);
    for piece in pieces {
        if has_piece && width(&line) + separator.len() + width(&piece) > room {
            text += &format!("{line}\n");
            line = pad("", indent);
        } else if has_piece {
            line += separator;
        }
        line += &piece;
        has_piece = true;
    }
    match line.trim_end() {
        "" => text,
        last => format!("{text}{last}\n"),
    }
}
