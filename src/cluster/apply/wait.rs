//! Waiting for a node: one live line, and at the end an error that says what went wrong.

use std::cell::RefCell;
use std::time::Duration;

use super::NodeRun;
use crate::cluster::desired::nodes::{Boot, NodeRef};
use crate::cluster::observe::{ON_TRIAL, Unreachable};
use crate::deadline::Deadline;
use crate::error::{Error, Kind, Result};
use crate::model::NodeName;
use crate::progress::Task;

pub const LONGEST_PAUSE: Duration = Duration::from_secs(1);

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

    /// The node is done. One that needed no waiting says nothing.
    pub fn rest(&self, phase: &str) {
        if !self.phase.take().is_empty() {
            self.task.rest(phase);
        }
    }
}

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

    /// The same, for a node that waits because `other` has this obstacle.
    pub(super) fn of_other(self, other: &NodeRun) -> Self {
        let last = format!("{} is not healthy: {}", other.wanted.node_ref.name, self.last_error);
        Self::new("the other nodes to be healthy", last, self.likely_cause)
    }

    pub(super) fn on_trial() -> Self {
        let cause = "someone is trying a config; let that end, or reboot the node to make it run \
                     its saved config";
        Self::new("its trial to end", ON_TRIAL, cause)
    }

    pub(super) fn silent(member: &NodeRun, unreachable: &Unreachable) -> Self {
        let cause = match (
            member.progress.was_sent.get(),
            member.wanted.node_ref.is_control_plane(),
        ) {
            (false, _) if member.wanted.node_ref.boot == Boot::Network => {
                "it is off, or did not boot from the network; one that was installed before needs \
                 `talosimg serve --rearm`"
            }
            (false, _) => "it is off, has another address, or a firewall blocks its Talos API",
            (true, true) => {
                "it did not boot from its disk, or its network settings are wrong; look at its \
                 console"
            }
            (true, false) => {
                "a worker's API starts only once it reaches a control plane on port 50001; or it \
                 did not boot from its disk"
            }
        };
        Self::new("its Talos API", &unreachable.error, unreachable.cause.unwrap_or(cause))
    }
}

pub struct Watch<'a> {
    line: &'a StatusLine,
    node_ref: &'a NodeRef,
    deadline: Deadline,
}

impl<'a> Watch<'a> {
    pub fn new(line: &'a StatusLine, node_ref: &'a NodeRef, timeout: Duration) -> Self {
        Self { line, node_ref, deadline: Deadline::after(timeout, "").longest_pause(LONGEST_PAUSE) }
    }

    /// Sleeps before the next look, or gives up.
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
