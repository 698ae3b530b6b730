//! The document that `--json` prints when a command fails without a result.

use serde_json::{Value, json};

use super::output;
use crate::error::{Error, Location, Problem};

/// The format of what the run prints on stdout.
#[derive(Clone, Copy, PartialEq)]
pub enum OutputFormat {
    Text,
    Json,
    /// `serve` prints one JSON document on each line.
    JsonLines,
}

impl OutputFormat {
    pub fn new(is_json: bool, is_serve: bool) -> Self {
        match (is_json, is_serve) {
            (false, _) => Self::Text,
            (true, false) => Self::Json,
            (true, true) => Self::JsonLines,
        }
    }

    /// Guesses the format from the raw arguments, for a command line that could not be parsed.
    pub fn from_raw_arguments() -> Self {
        let words = Vec::from_iter(std::env::args_os().take_while(|word| word != "--"));
        let has = |wanted: &str| words.iter().any(|word| word == wanted);
        Self::new(has("--json"), has("serve"))
    }

    /// Prints the error on stdout if the format is JSON. A command that partly failed has already
    /// printed its result, and `output::json` then drops this second document.
    pub fn print_error(self, error: &Error, exit_code: u8) {
        let problems = error.problems.iter().map(of_problem);
        let (error, problems) = (error.to_string(), Vec::from_iter(problems));
        let printed = match self {
            Self::Text => Ok(()),
            Self::Json => {
                output::json(&json!({"error": error, "problems": problems, "exitCode": exit_code}))
            }
            Self::JsonLines => output::json_line(&json!({
                "event": "error",
                "error": error,
                "problems": problems,
                "exitCode": exit_code,
            })),
        };
        // The error has been printed on stderr too. If stdout is closed, reporting that would only
        // hide the real error.
        printed.ok();
    }
}

pub fn of_problem(problem: &Problem) -> Value {
    let location = problem.location.as_ref();
    let (line, column) = location.map(Location::position).unzip();
    let file = location.map(|location| &location.source.name);
    json!({"message": problem.message, "hint": problem.hint, "file": file, "line": line, "column": column})
}

/// Converts clap's error to ours. clap's tip becomes the hint, and the usage text is dropped.
pub fn from_clap(error: &clap::Error) -> Error {
    let text = error.render().to_string();
    let mut paragraphs = text.split("\n\n").map(str::trim);
    let message = paragraphs.next().and_then(|first| first.strip_prefix("error: "));
    let tip = paragraphs.find_map(|paragraph| paragraph.strip_prefix("tip: "));
    Error::input(message.unwrap_or("a command or an argument is missing"))
        .hint(tip.unwrap_or("add --help to see the command's arguments"))
}
