//! Plays a whole flow on loopback against the stand-ins in `tests/lab`, with no network, root or
//! account. It exits with 0 only if the flow worked.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "the stand-ins fail by them"
)]
#![allow(clippy::print_stdout, clippy::print_stderr, reason = "it narrates")]

#[allow(dead_code, reason = "the tests use more of them")]
#[path = "../../tests/lab"]
mod lab {
    pub mod disk;
    pub mod factory;
    pub mod hetzner;
    pub mod proxmox;
    pub mod pxe;
    pub mod rescue;
    pub mod server;
    pub mod talos;
}

mod existing;
mod stage;

use std::process::ExitCode;

use clap::Parser;

/// Try talosimg against stand-ins on loopback
#[derive(Parser)]
enum Flow {
    /// Machines in maintenance mode become a cluster
    Existing(existing::Options),
}

fn main() -> ExitCode {
    if std::env::var_os(stage::AS_TALOSIMG).is_some() {
        return talosimg::run();
    }
    let outcome = match Flow::parse() {
        _ if !cfg!(target_os = "linux") => {
            Err("it needs Linux, where all of 127/8 is loopback".into())
        }
        Flow::Existing(options) => existing::play(&options),
    };
    match outcome {
        Ok(()) => println!("\nThe rehearsal worked. Its nodes were stand-ins, and are gone now."),
        Err(ref why) => eprintln!("\nThe rehearsal failed: {why}"),
    }
    if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
