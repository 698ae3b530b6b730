//! Everything about Talos itself: secrets, machine configs, patches and the API. It does the work
//! of talosctl, on values that its callers have already resolved.

mod admin;
pub mod api;
pub mod bootstrap;
pub mod config;
pub mod container_images;
pub mod diff;
pub mod effect;
pub mod fit;
pub mod generate;
pub mod identity;
pub mod inventory;
pub mod lint;
pub mod patch;
mod pki;
pub mod releases;
mod schema;
mod secrets;
pub mod talhelper;

pub use self::admin::Admin;
pub use self::secrets::Secrets;
