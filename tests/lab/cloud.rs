//! What every stand-in cloud has in common. The promise suites and the sandbox build on this.

use std::ops::Deref;

use super::server::{Request, Response, Server};

/// Environment variables, each with its value.
pub type Variables = Vec<(&'static str, String)>;

/// A stand-in cloud. All of its calls go through one `Server`, which logs them and can fail them.
pub trait Cloud: Deref<Target = Server> + Send + Sync + 'static {
    /// The variables that give talosimg this cloud's address and credentials.
    fn variables(&self) -> Variables;

    /// The files that talosimg needs beside the project, each with its text.
    fn files(&self) -> Vec<(&'static str, String)>;

    /// Tells what a request does, so that a test can fail the same call in another run.
    fn operation(request: &Request) -> Operation
    where
        Self: Sized;

    /// A reply after which talosimg must try the call again.
    fn transient_error() -> Response
    where
        Self: Sized;

    /// A reply after which talosimg may give up.
    fn permanent_error() -> Response
    where
        Self: Sized;
}

#[derive(Clone, Debug, PartialEq)]
pub struct Operation {
    /// The same in every run, so it holds no id that the cloud hands out.
    pub name: String,
    pub kind: CallKind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CallKind {
    /// The call changes nothing, and every run makes it equally often. A login counts as a read.
    Read,
    /// The call reads until some work is done, so how often it is made differs from run to run.
    Poll,
    Write,
}

impl Operation {
    /// For a REST API, where every method but `GET` writes. A path segment with a digit in it
    /// counts as an id, and becomes `*` in the name.
    pub fn of_rest(request: &Request, is_poll: bool) -> Self {
        let has_digit = |segment: &str| segment.contains(|letter: char| letter.is_ascii_digit());
        let segments = request.path.split('/').map(|it| if has_digit(it) { "*" } else { it });
        let kind = match &*request.method {
            "GET" if is_poll => CallKind::Poll,
            "GET" => CallKind::Read,
            _ => CallKind::Write,
        };
        Self { name: format!("{} {}", request.method, Vec::from_iter(segments).join("/")), kind }
    }

    pub fn is_write(&self) -> bool {
        self.kind == CallKind::Write
    }
}
