//! Plays a whole flow on loopback against the stand-ins in `tests/lab`, with no network, root or
//! account. It exits with 0 only if the flow worked. `sandbox` holds the stand-ins open instead.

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
    pub mod images;
    pub mod proxmox;
    pub mod pxe;
    pub mod rescue;
    pub mod server;
    pub mod talos;
}

mod clouds;
mod existing;
mod hetzner;
mod proxmox;
mod sandbox;
mod stage;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Try talosimg against stand-ins on loopback. With no flow named, it plays them all
#[derive(Parser)]
struct Arguments {
    #[command(subcommand)]
    flow: Option<Flow>,
}

#[derive(Subcommand)]
enum Flow {
    /// Machines in maintenance mode become a cluster
    Existing(existing::Options),
    /// An image is built and published, VMs become a cluster, and go again
    Proxmox,
    /// Servers in three locations become a cluster, and go again
    Hetzner(hetzner::Options),
    /// A running cluster gets a newer Talos, loses a worker and has a control plane rebuilt
    Upgrade,
    /// Keep the stand-ins running, for any talosimg to be run against them
    Sandbox(sandbox::Options),
}

impl Flow {
    fn play(&self) -> stage::Outcome {
        match self {
            Self::Existing(options) => existing::play(options),
            Self::Proxmox => proxmox::play(),
            Self::Hetzner(options) => hetzner::play(options),
            Self::Upgrade => proxmox::play_day_two(),
            Self::Sandbox(options) => sandbox::hold_open(options),
        }
    }
}

fn main() -> ExitCode {
    if std::env::var_os(stage::AS_TALOSIMG).is_some() {
        return talosimg::run();
    }
    let flow = Arguments::parse().flow;
    let prints_only_json = matches!(flow, Some(Flow::Sandbox(_)));
    let outcome = match flow {
        _ if !cfg!(target_os = "linux") => {
            Err("it needs Linux, where all of 127/8 is loopback".into())
        }
        Some(flow) => flow.play(),
        None => ["existing", "proxmox", "hetzner", "upgrade"].iter().try_for_each(|name| {
            println!("\n== {name} ==");
            Arguments::parse_from(["rehearse", name]).flow.iter().try_for_each(Flow::play)
        }),
    };
    match outcome {
        Ok(()) if prints_only_json => {}
        Ok(()) => println!("\nThe rehearsal worked. Its nodes were stand-ins, and are gone now."),
        Err(ref why) => eprintln!("\nThe rehearsal failed: {why}"),
    }
    if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
