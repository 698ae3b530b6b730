//! Waiting for a node. A wait shows one live line, and its timeout says what was last seen.

use std::cell::RefCell;
use std::fmt::Display;
use std::time::Duration;

use crate::cluster::desired::nodes::NodeRef;
use crate::cluster::observed::ON_TRIAL;
use crate::deadline::Deadline;
use crate::error::{Error, Kind, Result};
use crate::model::NodeName;
use crate::progress::Task;
use crate::talos::api::ApiError;

pub const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// The likely cause of a call that got no answer from a node that had answered just before.
pub const UNSTEADY: &str = "the network to it is unsteady";

/// A node's line in the progress display.
pub struct StatusLine {
    task: Task,
    phase: RefCell<String>,
}

impl StatusLine {
    pub fn new(name: &NodeName) -> Self {
        Self { task: Task::new(name), phase: RefCell::default() }
    }

    pub fn show(&self, phase: &str) {
        if self.phase.replace(phase.into()) != phase {
            self.task.step(phase);
        }
    }

    /// Ends the line. A node that needed no waiting prints nothing.
    pub fn rest(&self, phase: &str) {
        if !self.phase.take().is_empty() {
            self.task.rest(phase);
        }
    }
}

/// Why a wait goes on.
pub struct WaitingFor {
    pub waiting_for: &'static str,
    pub last_error: String,
    pub likely_cause: &'static str,
}

impl WaitingFor {
    pub fn new(
        waiting_for: &'static str,
        last_error: impl ToString,
        likely_cause: &'static str,
    ) -> Self {
        Self { waiting_for, last_error: last_error.to_string(), likely_cause }
    }

    /// The reason of a node that waits because the node `other` is waiting for this.
    pub fn of_other(self, other: &NodeName) -> Self {
        let last = format!("{other} is not healthy: {}", self.last_error);
        Self::new("the other nodes to be healthy", last, self.likely_cause)
    }

    /// Sorts a call's error into one that is worth another try, and one that ends the wait.
    pub fn after<T>(
        error: ApiError,
        waiting_for: &'static str,
        refusal: impl Display,
    ) -> Result<Result<T, Self>> {
        match error.is_transient() {
            true => Ok(Err(Self::new(waiting_for, error, UNSTEADY))),
            false => Err(Error::from(error).context(refusal)),
        }
    }

    pub fn not_running() -> Self {
        Self::new(
            "its Talos API",
            "it is not running",
            "it is down, or the network to it is; look at its console",
        )
    }

    pub fn on_trial() -> Self {
        let cause = "someone is trying a config; let that end, or reboot the node to make it run \
                     its saved config";
        Self::new("its trial to end", ON_TRIAL, cause)
    }
}

/// One wait for one node, with its deadline.
pub struct Wait<'a> {
    line: &'a StatusLine,
    node_ref: &'a NodeRef,
    deadline: Deadline,
}

impl<'a> Wait<'a> {
    pub fn new(line: &'a StatusLine, node_ref: &'a NodeRef, timeout: Duration) -> Self {
        Self { line, node_ref, deadline: Deadline::after(timeout, "").longest_pause(LONGEST_PAUSE) }
    }

    /// Sleeps before the next poll, or fails if the deadline has passed.
    pub async fn pause(&mut self, waiting: WaitingFor) -> Result<()> {
        self.line.show(&format!("waiting for {}", waiting.waiting_for));
        self.deadline.waiting_for =
            format!("{}; last seen: {}", waiting.waiting_for, waiting.last_error);
        self.deadline.pause().await.map_err(|error: Error| {
            if error.kind == Kind::Failed {
                self.line.rest("gave up");
            }
            error.context(self.node_ref).hint(format_args!("most likely {}", waiting.likely_cause))
        })
    }
}
