//! Why a request failed. The cause tells the caller whether to retry, and whether the request may
//! have had an effect.

use std::error::Error as _;
use std::fmt;

use super::{Reply, StatusCode};
use crate::error::Error;

const MAX_BODY_SHOWN: usize = 400;

#[derive(Debug)]
pub struct Failure {
    /// The method and URL.
    pub request: String,
    pub cause: Box<Cause>,
}

#[derive(Debug)]
pub enum Cause {
    /// No connection was made, so the request had no effect.
    Unreachable(String),
    Tls(String),
    /// The connection broke or timed out, so the request may have had its effect.
    Lost(String),
    /// The server answered with an error status.
    Refused(Reply),
    /// Repeating the request would not help.
    Invalid(String),
    /// A signal stopped the request.
    Stopped,
}

impl Cause {
    pub(super) fn of(error: &reqwest::Error) -> Self {
        // Report the innermost error. The outer ones only repeat the URL, which may be a signed URL
        // of a CDN.
        let mut root = error.source();
        let mut is_tls = false;
        while let Some(layer) = root {
            is_tls |= layer.is::<rustls::Error>();
            let wrapped = layer.downcast_ref::<std::io::Error>().and_then(|io| io.get_ref());
            match wrapped.map(|inner| inner as _).or_else(|| layer.source()) {
                Some(inner) => root = Some(inner),
                None => break,
            }
        }
        let text = root.map_or_else(|| "the request failed".into(), ToString::to_string);
        if is_tls && error.is_connect() {
            Self::Tls(text.trim_start_matches("other error: ").into())
        } else if error.is_connect() {
            Self::Unreachable(if error.is_timeout() { "timed out".into() } else { text })
        } else if error.is_redirect() || error.is_builder() {
            Self::Invalid(text)
        } else {
            Self::Lost(text)
        }
    }
}

impl Failure {
    pub fn reply(&self) -> Option<&Reply> {
        match &*self.cause {
            Cause::Refused(reply) => Some(reply),
            _ => None,
        }
    }

    pub fn status(&self) -> Option<StatusCode> {
        self.reply().map(|reply| reply.status)
    }

    /// Whether the server may have carried out the request despite the failure.
    pub fn is_in_doubt(&self) -> bool {
        matches!(*self.cause, Cause::Lost(_))
            || self.status().is_some_and(|status| status.is_server_error())
    }

    /// Replaces the body of an error reply with the message that `extract` finds in it.
    pub fn reworded(mut self, extract: impl FnOnce(&Reply) -> Option<String>) -> Self {
        if let Cause::Refused(reply) = &mut *self.cause
            && let Some(text) = extract(reply)
        {
            reply.body = text.into();
        }
        self
    }

    /// Whether the same request may succeed later.
    pub fn is_transient(&self) -> bool {
        match &*self.cause {
            Cause::Unreachable(_) | Cause::Lost(_) => true,
            Cause::Refused(reply) => matches!(reply.status.as_u16(), 408 | 429 | 500 | 502..=599),
            Cause::Tls(_) | Cause::Invalid(_) | Cause::Stopped => false,
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: ", self.request)?;
        match &*self.cause {
            Cause::Unreachable(text) => write!(f, "cannot connect: {text}"),
            Cause::Tls(text) => write!(f, "TLS failed: {text}"),
            Cause::Lost(text) => write!(f, "the connection was cut: {text}"),
            Cause::Invalid(text) => f.write_str(text),
            Cause::Stopped => f.write_str("interrupted"),
            Cause::Refused(reply) => match one_line(&String::from_utf8_lossy(&reply.body)) {
                body if body.is_empty() => write!(f, "{}", reply.status),
                body => write!(f, "{}: {body}", reply.status),
            },
        }
    }
}

/// Makes a server's message short, and safe to print on a terminal.
fn one_line(text: &str) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control());
    let line = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
    line.chars().take(MAX_BODY_SHOWN).collect()
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match *failure.cause {
            Cause::Stopped => Self::interrupted(),
            _ => Self::failed(failure),
        }
    }
}
