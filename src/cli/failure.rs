//! The document that `--json` prints when a command fails without a result.

use serde_json::json;

use super::output;
use crate::error::{Error, Location};

/// What a run has promised to print on stdout.
#[derive(Clone, Copy, PartialEq)]
pub enum Promise {
    Text,
    Document,
    /// `serve` prints one document a line.
    Events,
}

impl Promise {
    pub fn new(is_json: bool, is_serve: bool) -> Self {
        match (is_json, is_serve) {
            (false, _) => Self::Text,
            (true, false) => Self::Document,
            (true, true) => Self::Events,
        }
    }

    /// For a command line that could not be parsed.
    pub fn of_bare_arguments() -> Self {
        let words = Vec::from_iter(std::env::args_os().take_while(|word| word != "--"));
        let has = |wanted: &str| words.iter().any(|word| word == wanted);
        Self::new(has("--json"), has("serve"))
    }

    /// A command that failed in part has printed its own document, and gets no second one.
    pub fn keep(self, error: &Error, exit_code: u8) {
        let problems = error.problems.iter().map(|problem| {
            let location = problem.location.as_ref();
            let (line, column) = location.map(Location::position).unzip();
            let file = location.map(|location| &location.source.name);
            json!({"message": problem.message, "hint": problem.hint, "file": file, "line": line, "column": column})
        });
        let (error, problems) = (error.to_string(), Vec::from_iter(problems));
        let printed = match self {
            Self::Text => Ok(()),
            Self::Document => {
                output::json(&json!({"error": error, "problems": problems, "exitCode": exit_code}))
            }
            Self::Events => output::json_line(
                &json!({"event": "error", "error": error, "problems": problems, "exitCode": exit_code}),
            ),
        };
        // The error is on stderr too, and a closed stdout must not replace it.
        printed.ok();
    }
}

/// clap's message, with its tips as the hint, and without the usage that follows them.
pub fn usage(error: &clap::Error) -> Error {
    let text = error.render().to_string();
    let mut paragraphs = text.split("\n\n").map(str::trim);
    let message = paragraphs.next().and_then(|first| first.strip_prefix("error: "));
    let tip = paragraphs.find_map(|paragraph| paragraph.strip_prefix("tip: "));
    Error::input(message.unwrap_or("a command or an argument is missing"))
        .hint(tip.unwrap_or("--help shows what the command takes"))
}
