//! Lists the calls that a run makes to an HTTP API, and fails chosen ones in another run.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use rustix::process::{Signal, kill_process};

use crate::lab::cloud::{CallKind, Operation};
use crate::lab::server::{Fault, Request, Response, Server};
use crate::sandbox::{Run, Sandbox};

/// One call of a run to an HTTP API. Parallel calls come in any order, so a call is known by its
/// operation and by how many calls of that operation came before it.
#[derive(Debug)]
pub struct HttpCall {
    pub operation: Operation,
    earlier: usize,
    operation_of: fn(&Request) -> Operation,
}

/// What happens to an `HttpCall`.
pub enum HttpFault {
    Reply(Response),
    LostReply,
    /// talosimg gets this signal while the call is under way.
    Signal(Signal),
}

/// Tells the calls of a run from their repeats. A repeat polls the same URL as an earlier call, with
/// no write in between. It runs the same code in the same state, so a fault there shows nothing new.
struct RepeatFilter {
    operation_of: fn(&Request) -> Operation,
    polled: HashSet<(String, Vec<(String, String)>)>,
}

impl RepeatFilter {
    fn new(operation_of: fn(&Request) -> Operation) -> Self {
        Self { operation_of, polled: HashSet::new() }
    }

    /// Give this every request in order. Returns None for a repeat.
    fn operation(&mut self, request: &Request) -> Option<Operation> {
        let operation = (self.operation_of)(request);
        if operation.is_write() {
            self.polled.clear();
        }
        let is_repeat = operation.kind == CallKind::Poll
            && !self.polled.insert((request.path.clone(), request.query.clone()));
        (!is_repeat).then_some(operation)
    }
}

impl HttpCall {
    /// Takes the calls that `api` has logged, without the repeats of a poll.
    pub fn take_all(api: &Server, operation_of: fn(&Request) -> Operation) -> Vec<Self> {
        let (log, mut filter) = (api.take_log(), RepeatFilter::new(operation_of));
        let operations = Vec::from_iter(log.iter().filter_map(|request| filter.operation(request)));
        let calls = operations.iter().enumerate().map(|(at, operation)| Self {
            operation: operation.clone(),
            earlier: operations[..at].iter().filter(|other| *other == operation).count(),
            operation_of,
        });
        calls.collect()
    }

    /// Leaves out most of a run's last listing, which repeats the reads of its first one. The first
    /// and the last of these repeats stay, to test what the command does if that listing fails.
    pub fn without_last_listing(mut calls: Vec<Self>) -> Vec<Self> {
        let first_write = calls.iter().position(|call| call.operation.is_write()).unwrap();
        let last_write = calls.iter().rposition(|call| call.operation.is_write()).unwrap();
        let is_repeat = |at: &usize| {
            calls[..first_write].iter().any(|first| first.operation == calls[*at].operation)
        };
        let repeats = Vec::from_iter((last_write..calls.len()).filter(is_repeat));
        if let [_, between @ .., _] = &repeats[..] {
            between.iter().rev().for_each(|at| drop(calls.remove(*at)));
        }
        calls
    }

    /// Groups calls so that a fault that talosimg must survive can hit a whole group in one run.
    ///
    /// Recovering from one fault must not shift the count that identifies another call of its group.
    /// A retry repeats the operation, so a group has each operation once. A lost write leads to
    /// extra reads, so writes and reads are in separate groups.
    pub fn groups<'a>(calls: impl IntoIterator<Item = &'a Self>) -> Vec<Vec<&'a Self>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for call in calls {
            groups.entry((call.operation.is_write(), call.earlier)).or_default().push(call);
        }
        groups.into_values().collect()
    }
}

/// Runs `command` with a fault at each of `calls`, and asserts that every fault fired. The one
/// exception is a poll that is not the first of its operation, because this run may need fewer
/// polls. The run must then succeed.
pub fn run_with_fault(
    calls: &[&HttpCall],
    fault: HttpFault,
    api: &Server,
    sandbox: &Sandbox,
    command: &str,
) -> Run {
    let pid = Arc::new(OnceLock::new());
    let receiver = pid.clone();
    let fault = match fault {
        HttpFault::Reply(response) => Fault::Reply(response),
        HttpFault::LostReply => Fault::LoseReply,
        HttpFault::Signal(signal) => Fault::Before(Arc::new(move |_| {
            kill_process(*receiver.wait(), signal).unwrap();
            // The pause lets talosimg handle the signal before this call is answered.
            if signal != Signal::KILL {
                std::thread::sleep(Duration::from_millis(50));
            }
        })),
    };
    for call in calls {
        let (wanted, mut filter) = (call.operation.clone(), RepeatFilter::new(call.operation_of));
        let matches = move |request: &Request| filter.operation(request).as_ref() == Some(&wanted);
        api.inject_after(matches, call.earlier, fault.clone());
    }
    let running = sandbox.start(command);
    pid.set(running.pid()).unwrap();
    let run = running.finish();
    for (call, has_fired) in calls.iter().zip(api.clear_faults()) {
        let may_be_missed = call.operation.kind == CallKind::Poll && call.earlier > 0;
        assert!(has_fired || may_be_missed && run.code == 0, "{call:?} never came: {run:?}");
    }
    run
}

/// The names of the writes that have reached `api` since it was last asked, without those that an
/// injected reply kept from taking effect.
pub fn take_writes(api: &Server, operation_of: fn(&Request) -> Operation) -> Vec<String> {
    let operations = Vec::from_iter(api.take_handled().iter().map(operation_of));
    operations.into_iter().filter(Operation::is_write).map(|write| write.name).collect()
}

/// The states that failed runs have left behind. Faults at neighbouring calls often leave the same
/// state, and one rerun from each state is enough.
#[derive(Default)]
pub struct SeenStates(Mutex<HashSet<State>>);

#[derive(PartialEq, Eq, Hash)]
struct State {
    exit_code: i32,
    /// The operations that have changed something in the API, sorted.
    writes: Vec<String>,
    node_changes: usize,
    changed_files: Vec<PathBuf>,
}

impl SeenStates {
    /// Returns false if an earlier failed run left the same state. A run that succeeded in spite of
    /// its fault always counts as new, because it may have ignored the fault and gone wrong.
    pub fn is_new(
        &self,
        run: &Run,
        mut writes: Vec<String>,
        node_changes: usize,
        changed_files: Vec<PathBuf>,
    ) -> bool {
        writes.sort();
        let state = State { exit_code: run.code, writes, node_changes, changed_files };
        run.code == 0 || self.0.lock().unwrap().insert(state)
    }
}
