//! Making each step of a command go wrong in turn. The rerun must then finish the work.

use std::collections::HashSet;
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use rustix::process::{Signal, kill_process};

use crate::lab::server::{self, Response, Server};
use crate::lab::talos::{Call, Fault, Lan};
use crate::sandbox::{Sandbox, wait_until};

const BLOWS: [Blow; 3] = [Blow::Error, Blow::LostReply, Blow::Kill];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Blow {
    Error,
    LostReply,
    /// The call still takes effect.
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
pub trait Scene: Deref<Target = Sandbox> {
    fn lan(&self) -> &Lan;

    /// Kills `command` while the first call that `is_fatal` picks is unanswered. False if there is none.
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

/// The steps are each node's first call of each of these methods of the Talos API.
pub struct EachStep<'a> {
    pub command: &'a str,
    pub methods: &'a [&'static str],
    pub threads: usize,
}

impl EachStep<'_> {
    pub fn strike<S: Scene>(&self, prepare: impl Fn() -> S + Sync, check: impl Fn(&S) + Sync) {
        let (command, scene) = (self.command, prepare());
        scene.lan().take_calls();
        scene.run(command).succeeds();
        let calls = scene.lan().take_calls();
        check(&scene);
        drop(scene);
        let steps = self.methods.iter().flat_map(|&method| {
            let calls = calls.iter().filter(|call| call.method == method);
            let nodes = HashSet::<_>::from_iter(calls.map(|call| call.node)).len();
            assert!(nodes > 0, "no node got {method}");
            (1..=nodes).map(move |nth| (method, nth))
        });
        let cases = Vec::from_iter(steps.flat_map(|step| BLOWS.map(|blow| (step, blow))));
        for_each_case(&cases, self.threads, |&((method, nth), blow)| {
            let (scene, mut nodes) = (prepare(), HashSet::new());
            let mut is_it = move |call: &Call| {
                call.method == method && nodes.insert(call.node) && nodes.len() == nth
            };
            if blow == Blow::Kill {
                assert!(scene.kill_at(command, is_it));
            } else {
                let fault =
                    if blow == Blow::Error { Fault::Refuse(13, "it broke") } else { Fault::Lose };
                scene.lan().before_each_call(move |call| is_it(call).then_some(fault));
                let run = scene.run(command);
                assert!([0, 1, 2].contains(&run.code), "{run:?}");
                scene.lan().before_each_call(|_| None);
            }
            scene.run(command).succeeds();
            check(&scene);
        });
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Calls {
    All,
    /// And the looks at those that are still under way.
    Writes,
}

/// The steps are the calls to one HTTP API.
pub struct EveryCall<'a> {
    pub command: &'a str,
    pub calls: Calls,
    pub error: Response,
    /// Whether the struck run itself must get past that error.
    pub outlasts_error: bool,
    pub threads: usize,
}

impl EveryCall<'_> {
    /// A kill at a read leaves what one at the write before it did, unless that is still under way.
    fn blows(&self, line: &str) -> &'static [Blow] {
        match line.split_once(' ') {
            Some(("GET", path)) if path.contains("/tasks/") || path.ends_with("/actions") => {
                &[Blow::Error, Blow::Kill]
            }
            Some(("GET", _)) if self.calls == Calls::All => &[Blow::Error],
            Some(("GET", _)) => &[],
            _ => &BLOWS,
        }
    }

    pub fn strike<S: Scene>(
        &self,
        prepare: impl Fn() -> S + Sync,
        api: impl Fn(&S) -> &Server + Sync,
        check: impl Fn(&S) + Sync,
    ) {
        let (command, scene) = (self.command, prepare());
        api(&scene).take_log();
        scene.run(command).succeeds();
        let calls: Vec<String> = api(&scene).take_log().iter().map(|call| call.line()).collect();
        // How often a wait looks differs from run to run, so a write is known by its place among its like.
        let cases = calls.iter().enumerate().flat_map(|(at, line)| {
            let method = line.split_inclusive(' ').next().unwrap();
            let skip = calls[..at].iter().filter(|earlier| earlier.starts_with(method)).count();
            self.blows(line).iter().map(move |blow| (method, skip, line, *blow))
        });
        for_each_case(&Vec::from_iter(cases), self.threads, |&(method, skip, _, blow)| {
            let (scene, pid) = (prepare(), Arc::new(OnceLock::new()));
            let victim = pid.clone();
            let fault = match blow {
                Blow::Error => server::Fault::Answer(self.error.clone()),
                Blow::LostReply => server::Fault::Lose,
                Blow::Kill => server::Fault::Before(Arc::new(move |_| {
                    kill_process(*victim.wait(), Signal::KILL).unwrap()
                })),
            };
            api(&scene).inject_after(method, skip, fault);
            let running = scene.start(command);
            pid.set(running.pid()).unwrap();
            let run = running.finish();
            api(&scene).heal();
            if blow == Blow::LostReply || blow == Blow::Error && self.outlasts_error {
                run.succeeds();
            } else {
                assert!(run.code != 101, "{run:?}");
                scene.run(command).succeeds();
            }
            check(&scene);
        });
    }
}
