//! The inside of the `talosimg` binary. There is no public Rust API.
//!
//! Imports point down this list:
//!
//! - `cli`: arguments in, text or JSON out
//! - `publish`: images times targets, and pruning
//! - `provider`: Hetzner, Proxmox and OpenStack
//! - `image`: schematics, the Image Factory, the cache and disk formats
//! - `project`: `talosimg.yaml` and `talosimg.lock`
//! - the rest: small shared modules, with `model` holding the types that all of them name

mod cli;
mod deadline;
mod error;
mod files;
mod http;
mod image;
mod interrupt;
mod model;
mod process;
mod progress;
mod project;
mod provider;
mod publish;
mod secret;
mod suggest;
mod yaml;

#[doc(hidden)]
pub use cli::run;
