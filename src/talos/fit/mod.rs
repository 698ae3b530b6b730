//! Whether a config fits the machine that is about to get it. Talos itself would wipe the first
//! disk that matches, and wait for ever for a link that is not there.

pub mod disk;
pub mod links;
