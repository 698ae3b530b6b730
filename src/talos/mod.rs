//! What talosctl knows: secrets, machine configs and patches. It is handed finished values.

pub mod config;
pub mod patch;
mod pki;
pub mod releases;
mod secrets;

pub use self::secrets::Secrets;
