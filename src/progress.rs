//! Everything on stderr but errors: bars on a terminal, plain lines elsewhere.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};

use crate::secret::env;

/// How often a log without bars hears from a long step.
const PLAIN_INTERVAL: Duration = Duration::from_secs(10);

static QUIET: AtomicBool = AtomicBool::new(false);
static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

pub fn set_quiet(quiet: bool) {
    QUIET.store(quiet, Ordering::Relaxed);
}

fn on_terminal() -> bool {
    io::stderr().is_terminal() && env("TERM").is_some_and(|term| term != "dumb")
}

pub fn has_bars() -> bool {
    on_terminal() && !QUIET.load(Ordering::Relaxed)
}

pub fn use_colour() -> bool {
    on_terminal() && env("NO_COLOR").is_none()
}

/// Writes a line whatever the verbosity. A closed stderr must not stop the work.
pub fn line(text: impl Display) {
    let text = format!("{text}\n");
    BARS.suspend(|| io::stderr().write_all(text.as_bytes()).ok());
}

pub fn note(text: impl Display) {
    if !QUIET.load(Ordering::Relaxed) {
        line(text);
    }
}

/// For what several images or nodes of one run would each say.
fn is_news(text: &str) -> bool {
    static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    SAID.lock().is_ok_and(|mut said| said.insert(text.into()))
}

pub fn note_once(text: String) {
    if is_news(&text) {
        note(text);
    }
}

pub fn warn_once(text: String) {
    if is_news(&text) {
        warn(text);
    }
}

pub fn warn(text: impl Display) {
    line(format_args!("warning: {text}"));
}

/// One piece of work that goes through named steps.
pub struct Task {
    label: String,
    bar: ProgressBar,
    last_line: Mutex<Instant>,
}

impl Task {
    pub fn new(label: impl Display) -> Self {
        let bar = if has_bars() {
            BARS.add(ProgressBar::no_length().with_finish(ProgressFinish::AndClear))
        } else {
            ProgressBar::hidden()
        };
        let label = label.to_string();
        Self { bar: bar.with_prefix(label.clone()), label, last_line: Mutex::new(Instant::now()) }
    }

    /// Starts a step of unknown length.
    pub fn step(&self, doing: impl Display) {
        self.start(doing, None, "{spinner} {prefix}: {msg} ({elapsed})");
    }

    /// Shows that there is nothing more to wait for.
    pub fn rest(&self, outcome: impl Display) {
        self.start(outcome, None, "  {prefix}: {msg}");
    }

    /// Starts a step that moves `total` bytes.
    pub fn transfer(&self, doing: impl Display, total: Option<u64>) {
        let template = match total {
            Some(_) => "{spinner} {prefix}: {msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec}",
            None => "{spinner} {prefix}: {msg} {bytes} {bytes_per_sec}",
        };
        self.start(doing, total, template);
    }

    /// Starts a step that counts to 100.
    pub fn percentage(&self, doing: impl Display) {
        self.start(doing, Some(100), "{spinner} {prefix}: {msg} {wide_bar} {percent}%");
    }

    fn start(&self, doing: impl Display, total: Option<u64>, template: &str) {
        if let Ok(style) = ProgressStyle::with_template(template) {
            self.bar.set_style(style);
        }
        self.bar.set_message(doing.to_string());
        self.bar.set_length(total.unwrap_or(0));
        self.bar.reset();
        if self.bar.is_hidden() {
            note(format_args!("{}: {doing}", self.label));
        } else {
            self.bar.enable_steady_tick(Duration::from_millis(120));
        }
    }

    pub fn reach(&self, position: u64) {
        self.bar.set_position(position);
        if self.bar.is_hidden()
            && let Some(total) = self.bar.length().filter(|&total| total > 0)
            && let Ok(mut last_line) = self.last_line.lock()
            && last_line.elapsed() >= PLAIN_INTERVAL
        {
            *last_line = Instant::now();
            let percent = position.saturating_mul(100) / total;
            note(format_args!("{}: {}, {percent}%", self.label, self.bar.message()));
        }
    }

    /// A line that stays in the log.
    pub fn note(&self, text: impl Display) {
        note(format_args!("{}: {text}", self.label));
    }
}
