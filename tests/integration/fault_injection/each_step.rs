//! Faults in the calls to the Talos API.

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};

use super::{FaultKind, Fixture, Pool, assert_exit_2_changed_nothing, for_each_case};
use crate::lab::talos::{Call, Fault};

const ALL_FAULTS: [FaultKind; 3] = [FaultKind::Error, FaultKind::LostReply, FaultKind::Kill];

/// Injects each `FaultKind` at calls of each of the Talos API's `methods`.
pub struct EachStep<'a> {
    pub command: &'a str,
    pub methods: &'a [&'static str],
    pub threads: usize,
}

impl EachStep<'_> {
    /// Takes each node's first call of a method.
    pub fn inject_faults<F: Fixture>(
        &self,
        prepare: impl Fn() -> F + Sync,
        check: impl Fn(&F) + Sync,
    ) {
        self.inject(false, prepare, check);
    }

    /// Takes every call, for a command that sends a node the same method for several steps.
    pub fn inject_faults_at_every_call<F: Fixture>(
        &self,
        prepare: impl Fn() -> F + Sync,
        check: impl Fn(&F) + Sync,
    ) {
        self.inject(true, prepare, check);
    }

    fn inject<F: Fixture>(
        &self,
        counts_repeats: bool,
        prepare: impl Fn() -> F + Sync,
        check: impl Fn(&F) + Sync,
    ) {
        let counter = |method: &'static str| {
            let mut nodes = HashSet::new();
            move |call: &Call| call.method == method && (nodes.insert(call.node) || counts_repeats)
        };
        let (command, pool) = (self.command, Pool::new(prepare));
        let fixture = pool.take();
        fixture.lan().take_calls();
        fixture.run(command).succeeds();
        let calls = fixture.lan().take_calls();
        check(&fixture);
        pool.finish(command, fixture);
        let steps = self.methods.iter().flat_map(|&method| {
            let mut counts = counter(method);
            let count = calls.iter().filter(|call| counts(call)).count();
            assert!(count > 0, "no node got {method}");
            (1..=count).map(move |nth| (method, nth))
        });
        let cases = Vec::from_iter(steps.flat_map(|step| ALL_FAULTS.map(|kind| (step, kind))));
        for_each_case(&cases, self.threads, |&((method, nth), kind)| {
            let (fixture, mut counts, mut seen) = (pool.take(), counter(method), 0);
            let is_step = move |call: &Call| {
                let is_counted = counts(call);
                seen += usize::from(is_counted);
                is_counted && seen == nth
            };
            let has_succeeded = match kind {
                FaultKind::Kill => {
                    assert!(fixture.kill_at(command, is_step));
                    false
                }
                FaultKind::Error => self.run_with(&fixture, is_step, Fault::Refuse(13, "it broke")),
                FaultKind::LostReply => self.run_with(&fixture, is_step, Fault::LoseReply),
            };
            // A finished restore has given etcd a quorum, so a second one is refused.
            let is_refused = has_succeeded && command.starts_with("etcd restore");
            fixture.run(command).exits(if is_refused { 2 } else { 0 });
            check(&fixture);
            pool.finish(command, fixture);
        });
    }

    /// Returns whether the run has succeeded in spite of the fault.
    fn run_with(
        &self,
        fixture: &impl Fixture,
        mut is_step: impl FnMut(&Call) -> bool + Send + 'static,
        fault: Fault,
    ) -> bool {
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
        run.code == 0
    }
}
