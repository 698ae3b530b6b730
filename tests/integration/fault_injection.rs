//! Makes each step of a command go wrong in turn, and checks that a rerun finishes the work.

use std::collections::HashSet;
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use rustix::process::{Signal, kill_process};

use crate::lab::cloud::{CallKind, Operation};
use crate::lab::server::{self, Request, Response, Server};
use crate::lab::talos::{Call, Fault, Lan};
use crate::sandbox::{Run, Sandbox, wait_until};

const ALL_FAULTS: [FaultKind; 3] = [FaultKind::Error, FaultKind::LostReply, FaultKind::Kill];

#[derive(Clone, Copy, Debug, PartialEq)]
enum FaultKind {
    /// The call is refused, and has no effect.
    Error,
    /// The call takes effect, and talosimg gets no reply.
    LostReply,
    /// The call takes effect, and talosimg is killed before it gets the reply.
    Kill,
}

/// Runs every case, and names those that panic.
pub fn for_each_case<T: std::fmt::Debug + Sync>(
    cases: &[T],
    threads: usize,
    run: impl Fn(&T) + Sync,
) {
    let next = AtomicUsize::new(0);
    let work = || {
        let mine = std::iter::from_fn(|| cases.get(next.fetch_add(1, Ordering::SeqCst)));
        mine.filter(|case| {
            std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| run(case))).is_err()
        })
        .collect::<Vec<_>>()
    };
    let failures: Vec<&T> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    assert!(!cases.is_empty() && failures.is_empty(), "{failures:#?}");
}

/// A project, and the stand-in nodes that it acts on.
pub trait Fixture: Deref<Target = Sandbox> + Send {
    fn lan(&self) -> &Lan;

    /// How many of the logged calls to the nodes, to Kubernetes and to any cloud ask for a change.
    fn change_count(&self) -> usize {
        self.lan().change_count()
    }

    /// Kills `command` while the first call that `is_fatal` picks is unanswered. Returns false if
    /// the command ends without making such a call.
    fn kill_at(
        &self,
        command: &str,
        mut is_fatal: impl FnMut(&Call) -> bool + Send + 'static,
    ) -> bool {
        let is_hanging = Arc::new(AtomicBool::new(false));
        let flag = is_hanging.clone();
        self.lan().before_each_call(move |call| {
            (is_fatal(call) && !flag.swap(true, Ordering::SeqCst)).then_some(Fault::Hang)
        });
        let mut running = self.start(command);
        let was_reached = || is_hanging.load(Ordering::SeqCst);
        wait_until("that call, or the end", || was_reached() || running.has_ended());
        if was_reached() {
            running.signal(Signal::KILL);
        }
        running.finish();
        self.lan().before_each_call(|_| None);
        was_reached()
    }
}

/// Exit code 2 promises that the run changed nothing.
#[track_caller]
fn assert_exit_2_changed_nothing(run: &Run, changes: usize) {
    assert!(run.code != 2 || changes == 0, "exit code 2 after {changes} changes: {run:?}");
}

/// Hands out fixtures. Preparing one usually takes a whole `up`, so a case gives its fixture back
/// if it has left the fixture in the state in which it got it.
struct Pool<F, P> {
    prepare: P,
    spare: Mutex<Vec<F>>,
}

impl<F: Fixture, P: Fn() -> F> Pool<F, P> {
    fn new(prepare: P) -> Self {
        Self { prepare, spare: Mutex::default() }
    }

    fn take(&self) -> F {
        let spare = self.spare.lock().unwrap().pop();
        spare.unwrap_or_else(&self.prepare)
    }

    fn give_back(&self, fixture: F) {
        self.spare.lock().unwrap().push(fixture);
    }

    /// Keeps the fixture only after `--replace`, which ends with the same healthy cluster that it
    /// starts with.
    fn finish(&self, command: &str, fixture: F) {
        if command.contains("--replace") {
            self.give_back(fixture);
        }
    }
}

/// Fails each node's first call of each of these methods of the Talos API, in each way.
pub struct EachStep<'a> {
    pub command: &'a str,
    pub methods: &'a [&'static str],
    pub threads: usize,
}

impl EachStep<'_> {
    pub fn inject_faults<F: Fixture>(
        &self,
        prepare: impl Fn() -> F + Sync,
        check: impl Fn(&F) + Sync,
    ) {
        let (command, pool) = (self.command, Pool::new(prepare));
        let fixture = pool.take();
        fixture.lan().take_calls();
        fixture.run(command).succeeds();
        let calls = fixture.lan().take_calls();
        check(&fixture);
        pool.finish(command, fixture);
        let steps = self.methods.iter().flat_map(|&method| {
            let calls = calls.iter().filter(|call| call.method == method);
            let nodes = HashSet::<_>::from_iter(calls.map(|call| call.node)).len();
            assert!(nodes > 0, "no node got {method}");
            (1..=nodes).map(move |nth| (method, nth))
        });
        let cases = Vec::from_iter(steps.flat_map(|step| ALL_FAULTS.map(|kind| (step, kind))));
        for_each_case(&cases, self.threads, |&((method, nth), kind)| {
            let (fixture, mut nodes) = (pool.take(), HashSet::new());
            let is_step = move |call: &Call| {
                call.method == method && nodes.insert(call.node) && nodes.len() == nth
            };
            match kind {
                FaultKind::Kill => assert!(fixture.kill_at(command, is_step)),
                FaultKind::Error => self.run_with(&fixture, is_step, Fault::Refuse(13, "it broke")),
                FaultKind::LostReply => self.run_with(&fixture, is_step, Fault::LoseReply),
            }
            fixture.run(command).succeeds();
            check(&fixture);
            pool.finish(command, fixture);
        });
    }

    fn run_with(
        &self,
        fixture: &impl Fixture,
        mut is_step: impl FnMut(&Call) -> bool + Send + 'static,
        fault: Fault,
    ) {
        let (before, failed_call) = (fixture.change_count(), Arc::new(OnceLock::new()));
        let record = failed_call.clone();
        fixture.lan().before_each_call(move |call| {
            (is_step(call) && record.set(call.clone()).is_ok()).then_some(fault)
        });
        let run = fixture.run(self.command);
        fixture.lan().before_each_call(|_| None);
        let call = failed_call.get().unwrap_or_else(|| panic!("the fault never fired: {run:?}"));
        assert!([0, 1, 2].contains(&run.code), "{run:?}");
        let refused = usize::from(matches!(fault, Fault::Refuse(..)) && call.changes_something());
        assert_exit_2_changed_nothing(&run, fixture.change_count() - before - refused);
    }
}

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

    /// Runs `command` with a fault at this call, and asserts that the fault fired. The one exception
    /// is a poll that is not the first of its operation, because this run may need fewer polls. The
    /// run must then succeed, and the second value is false.
    pub fn run_with(
        &self,
        fault: HttpFault,
        api: &Server,
        sandbox: &Sandbox,
        command: &str,
    ) -> (Run, bool) {
        let pid = Arc::new(OnceLock::new());
        let receiver = pid.clone();
        let fault = match fault {
            HttpFault::Reply(response) => server::Fault::Reply(response),
            HttpFault::LostReply => server::Fault::LoseReply,
            HttpFault::Signal(signal) => server::Fault::Before(Arc::new(move |_| {
                kill_process(*receiver.wait(), signal).unwrap();
                // The pause lets talosimg handle the signal before this call is answered.
                if signal != Signal::KILL {
                    std::thread::sleep(Duration::from_millis(50));
                }
            })),
        };
        let (wanted, mut filter) = (self.operation.clone(), RepeatFilter::new(self.operation_of));
        let matches = move |request: &Request| filter.operation(request).as_ref() == Some(&wanted);
        api.inject_after(matches, self.earlier, fault);
        let running = sandbox.start(command);
        pid.set(running.pid()).unwrap();
        let run = running.finish();
        let has_fired = api.clear_faults();
        let may_be_missed = self.operation.kind == CallKind::Poll && self.earlier > 0;
        assert!(has_fired || may_be_missed && run.code == 0, "{self:?} never came: {run:?}");
        (run, has_fired)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum CallFilter {
    All,
    /// The writes, and the polls that wait for a write to finish.
    Writes,
}

/// Fails each call to one HTTP API, in each way that can make a difference.
pub struct EveryCall<'a> {
    pub command: &'a str,
    pub calls: CallFilter,
    pub operation_of: fn(&Request) -> Operation,
    pub error: Response,
    /// Whether the run that gets `error` must still succeed.
    pub is_error_transient: bool,
    pub threads: usize,
}

impl EveryCall<'_> {
    /// A kill at a read leaves the same state as a kill at the write before it. A poll is
    /// different, because that write is still under way.
    fn faults_at(&self, call: &HttpCall) -> &'static [FaultKind] {
        match call.operation.kind {
            CallKind::Poll => &[FaultKind::Error, FaultKind::Kill],
            CallKind::Read if self.calls == CallFilter::All => &[FaultKind::Error],
            CallKind::Read => &[],
            CallKind::Write => &ALL_FAULTS,
        }
    }

    pub fn inject_faults<F: Fixture>(
        &self,
        prepare: impl Fn() -> F + Sync,
        api: impl Fn(&F) -> &Server + Sync,
        check: impl Fn(&F) + Sync,
    ) {
        let (command, pool) = (self.command, Pool::new(prepare));
        let fixture = pool.take();
        api(&fixture).take_log();
        fixture.run(command).succeeds();
        let calls = HttpCall::take_all(api(&fixture), self.operation_of);
        check(&fixture);
        pool.finish(command, fixture);
        let cases = calls
            .iter()
            .flat_map(|call| self.faults_at(call).iter().map(move |kind| (call, *kind)));
        for_each_case(&Vec::from_iter(cases), self.threads, |&(call, kind)| {
            let fixture = pool.take();
            let (changes_before, files_before) = (fixture.change_count(), fixture.files());
            let fault = match kind {
                FaultKind::Error => HttpFault::Reply(self.error.clone()),
                FaultKind::LostReply => HttpFault::LostReply,
                FaultKind::Kill => HttpFault::Signal(Signal::KILL),
            };
            let (run, _) = call.run_with(fault, api(&fixture), &fixture, command);
            let refused = usize::from(kind == FaultKind::Error && call.operation.is_write());
            let changes = fixture.change_count() - changes_before - refused;
            assert_exit_2_changed_nothing(&run, changes);
            if kind == FaultKind::LostReply || kind == FaultKind::Error && self.is_error_transient {
                run.succeeds();
            } else {
                assert!(run.code != 101, "{run:?}");
                if run.code > 0 && changes == 0 && fixture.files() == files_before {
                    // The run left no trace, so the next case that takes this fixture is its rerun.
                    return pool.give_back(fixture);
                }
                fixture.run(command).succeeds();
            }
            check(&fixture);
            pool.finish(command, fixture);
        });
        // Any of the spare fixtures may still be waiting for its rerun.
        for fixture in pool.spare.into_inner().unwrap() {
            fixture.run(command).succeeds();
            check(&fixture);
        }
    }
}
