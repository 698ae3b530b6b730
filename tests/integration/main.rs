//! The real binary against the stand-ins in `tests/lab`, and against real peers where they exist.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "a test fails by them")]

#[path = "../lab/mod.rs"]
mod lab;
mod namespace;
mod sandbox;
mod strikes;

mod architecture;
mod build;
mod bundle;
mod cache;
mod clouds;
mod cluster;
mod command_line;
mod convert;
mod docs;
mod faults;
mod project;
mod publish;
mod refusals;
mod schematic;
mod serve;
mod structure;
mod tables;
mod terminal;
mod up;
