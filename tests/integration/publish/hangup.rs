//! Tests in which talosimg's terminal closes while a Hetzner builder server exists.

use std::process::Stdio;

use crate::lab::hetzner::Hetzner;
use crate::sandbox::{BINARY, Run, Sandbox, installed, wait_until};

fn close_the_terminal_of(command: &[&str]) -> Option<(Run, Hetzner)> {
    let mut sandbox = Sandbox::new();
    let hetzner = sandbox.with_hetzner().filter(|_| installed(&["python3"]))?;
    let terminal = sandbox.peer("terminal.py").args(command).stdin(Stdio::piped()).spawn().unwrap();
    wait_until("there is a builder", || hetzner.server_and_key_counts() == (1, 1));
    // `wait_with_output` closes the script's stdin, which makes the script close the terminal.
    Some((terminal.wait_with_output().unwrap().into(), hetzner))
}

#[test]
fn a_closed_terminal_stops_the_run_and_its_builder_is_deleted() {
    let Some((run, hetzner)) = close_the_terminal_of(&[BINARY, "publish", "-v"]) else { return };
    run.exits(129);
    assert_eq!((hetzner.server_and_key_counts(), hetzner.snapshots().len()), ((0, 0), 0));
}

#[test]
fn under_nohup_the_run_goes_on() {
    let Some((run, hetzner)) = close_the_terminal_of(&["nohup", BINARY, "publish"]) else { return };
    run.succeeds();
    assert_eq!((hetzner.server_and_key_counts(), hetzner.snapshots().len()), ((0, 0), 1));
}
