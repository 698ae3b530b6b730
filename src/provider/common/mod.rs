//! Code that more than one cloud can use.

pub mod firewall;
pub mod token;
