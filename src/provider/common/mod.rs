//! Code that more than one cloud can use.

pub mod firewall;
pub mod signing;
pub mod token;
