//! Checks that a config fits the hardware of the machine that is about to get it. Talos itself
//! would wipe the first disk that matches, and would wait for ever for a link that does not exist.

pub mod disk;
mod disk_expression;
pub mod links;
