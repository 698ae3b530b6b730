//! Results on stdout.

use std::io::{self, ErrorKind, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use serde::Serialize;

use crate::error::{Error, Result};
use crate::{interrupt, printable, process};

/// A reader that has seen enough, such as `head`, is no failure.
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

/// The run's one document. Any later one is dropped, since two would not parse.
pub fn json(value: &impl Serialize) -> Result<()> {
    static IS_PRINTED: AtomicBool = AtomicBool::new(false);
    let document = serde_json::to_string_pretty(value).map_err(Error::failed)?;
    if IS_PRINTED.swap(true, Ordering::SeqCst) { Ok(()) } else { text(&(document + "\n")) }
}

/// One of the events that `serve` prints.
pub fn json_line(event: &impl Serialize) -> Result<()> {
    text(&(serde_json::to_string(event).map_err(Error::failed)? + "\n"))
}

/// A value as its JSON spells it, with a dash for none.
pub fn cell(value: &impl Serialize) -> String {
    let value = serde_json::to_value(value).unwrap_or_default();
    value.as_str().unwrap_or("-").into()
}

/// Returns only if the user says yes.
pub async fn confirm(question: &str) -> Result<()> {
    confirm_word(&format!("{question} [y/N]"), &["y", "yes"]).await
}

/// Returns only if the user types one of the words.
pub async fn confirm_word(question: &str, words: &[&str]) -> Result<()> {
    if !io::stdin().is_terminal() {
        return Err(Error::input("there is no terminal to ask at").hint("add --yes to go ahead"));
    }
    write!(io::stderr(), "{} ", printable::line(question)).ok();
    let read = || Ok(io::stdin().lines().map_while(Result::ok).next().unwrap_or_default());
    match interrupt::abortable(process::blocking(read)).await??.trim() {
        typed if words.iter().any(|word| word.eq_ignore_ascii_case(typed)) => Ok(()),
        _ => Err(Error::input("cancelled; none of those steps was taken")),
    }
}
