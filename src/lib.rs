//! The inside of the `talosimg` binary. There is no public Rust API.
//!
//! Imports point down this list:
//!
//! - `cli`: arguments in, text or JSON out
//! - `cluster`: observing, planning and applying
//! - `publish`: images times targets, and pruning
//! - `provider`: Hetzner, Proxmox and OpenStack
//! - `netboot`: DHCP, TFTP, HTTP and nocloud for a LAN
//! - `talos`: secrets, configs, patches and the API; these last three do not import each other
//! - `image`: schematics, the Image Factory, the cache and disk formats
//! - `project`: `talosimg.yaml` and `talosimg.lock`
//! - the rest: small shared modules, with `model` holding the types that all of them name

mod cli;
mod cluster;
mod concurrent;
mod deadline;
mod error;
mod files;
mod http;
mod image;
mod interrupt;
mod kubernetes;
mod model;
mod netboot;
mod printable;
mod process;
mod progress;
mod project;
mod provider;
mod publish;
mod secret;
mod sops;
mod suggest;
mod talos;
mod terminal;
mod yaml;

#[doc(hidden)]
pub use cli::run;
