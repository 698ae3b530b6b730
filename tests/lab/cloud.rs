//! The trait that every stand-in cloud implements. The promise suites and `rehearse sandbox` use a
//! cloud through it.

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

    /// Names and classifies a request, so that a test can find the same call in another run and
    /// fail it.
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

/// What a request does, without the details that differ from run to run.
#[derive(Clone, Debug, PartialEq)]
pub struct Operation {
    /// The name must be the same in every run, so it must not contain an id that the cloud assigns.
    pub name: String,
    pub kind: CallKind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CallKind {
    /// The call changes nothing, and every run makes it the same number of times. A login counts as
    /// a read.
    Read,
    /// The call is repeated until some work is done, so the number of calls differs between runs.
    Poll,
    Write,
}

impl Operation {
    /// Classifies a request to a REST API, in which every method but `GET` writes. A path segment
    /// that contains a digit counts as an id, and becomes `*` in the name.
    pub fn of_rest(request: &Request, is_poll: bool) -> Self {
        let has_digit = |segment: &str| segment.contains(|letter: char| letter.is_ascii_digit());
        let segments = request.path.split('/').map(|it| if has_digit(it) { "*" } else { it });
        let kind = match request.is_write() {
            false if is_poll => CallKind::Poll,
            false => CallKind::Read,
            true => CallKind::Write,
        };
        Self { name: format!("{} {}", request.method, Vec::from_iter(segments).join("/")), kind }
    }

    pub fn is_write(&self) -> bool {
        self.kind == CallKind::Write
    }
}
