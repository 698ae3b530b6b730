//! Injects a fault at each step of a command in turn, and checks that a rerun finishes the work.

mod each_step;
mod every_call;
mod http_calls;

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use rustix::process::Signal;

pub use self::each_step::EachStep;
pub use self::every_call::{CallFilter, EveryCall};
pub use self::http_calls::{HttpCall, HttpFault, SeenStates, run_with_fault, take_writes};
use crate::lab::talos::{Call, Fault, Lan};
use crate::sandbox::{Run, Sandbox, wait_until};

#[derive(Clone, Copy, Debug, PartialEq)]
enum FaultKind {
    /// The call is refused, and has no effect.
    Error,
    /// The call takes effect, and talosimg gets no reply.
    LostReply,
    /// The call takes effect, and talosimg is killed before it gets the reply.
    Kill,
}

/// Runs every case, on `threads` threads. Fails at the end with a list of the cases that panicked.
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

    /// Runs `command`, and kills it while it waits for the reply to the first call for which
    /// `is_fatal` is true. Returns false if the command ends without making such a call.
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

/// Whether `command` can be tested again on a fixture on which it has succeeded. Only `--replace`
/// can, because it starts and ends with the same healthy cluster.
fn is_repeatable(command: &str) -> bool {
    command.contains("--replace")
}

/// A pool of reusable fixtures. Preparing a fixture usually takes a whole `up`, so a case returns
/// its fixture to the pool if the fixture ends in the state in which it started.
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

    /// Takes a fixture on which `command` has succeeded. It goes back into the pool if the command
    /// is repeatable, and is dropped otherwise.
    fn finish(&self, command: &str, fixture: F) {
        if is_repeatable(command) {
            self.give_back(fixture);
        }
    }
}
