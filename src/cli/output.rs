//! Prints results on stdout, and asks the user for confirmation.

use std::io::{self, ErrorKind, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use serde::Serialize;

use crate::error::{Error, Result};
use crate::model::Timestamp;
use crate::{interrupt, printable, process};

/// A closed pipe is not an error, because a reader such as `head` closes it on purpose.
pub fn text(text: &str) -> Result<()> {
    let text = printable::lines(text);
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(cause) if cause.kind() != ErrorKind::BrokenPipe => {
            Err(Error::failed(format!("cannot write the result: {cause}")))
        }
        _ => Ok(()),
    }
}

/// Prints the run's JSON document. Later calls print nothing, because two documents in a row are
/// not valid JSON.
pub fn json(value: &impl Serialize) -> Result<()> {
    static IS_PRINTED: AtomicBool = AtomicBool::new(false);
    let document = serde_json::to_string_pretty(value).map_err(Error::failed)?;
    if IS_PRINTED.swap(true, Ordering::SeqCst) { Ok(()) } else { text(&(document + "\n")) }
}

/// Prints one of the events of `serve` as a line of JSON. One that has no time gets the present one.
pub fn json_line(event: &impl Serialize) -> Result<()> {
    let mut event = serde_json::to_value(event).map_err(Error::failed)?;
    if event["time"].is_null() {
        event["time"] = Timestamp::now().to_string().into();
    }
    text(&format!("{event}\n"))
}

/// Formats a value for a table, spelled as it is in JSON. A value that is not a JSON string, such
/// as `None`, becomes a dash.
pub fn cell(value: &impl Serialize) -> String {
    let value = serde_json::to_value(value).unwrap_or_default();
    value.as_str().unwrap_or("-").into()
}

/// Asks a question, and fails unless the user answers yes.
pub async fn confirm(question: &str) -> Result<()> {
    confirm_word(&format!("{question} [y/N]"), &["y", "yes"]).await
}

/// Asks a question, and fails unless the user types one of `words`.
pub async fn confirm_word(question: &str, words: &[&str]) -> Result<()> {
    if !io::stdin().is_terminal() {
        return Err(Error::input("cannot ask for confirmation, because there is no terminal")
            .hint("add --yes to go ahead"));
    }
    write!(io::stderr(), "{} ", printable::line(question)).ok();
    let read = || Ok(io::stdin().lines().map_while(Result::ok).next().unwrap_or_default());
    match interrupt::abortable(process::blocking(read)).await??.trim() {
        typed if words.iter().any(|word| word.eq_ignore_ascii_case(typed)) => Ok(()),
        _ => Err(Error::input("cancelled; none of those steps was taken")),
    }
}
