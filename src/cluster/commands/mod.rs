//! One file for each command.

pub mod down;
pub mod forget;
pub mod look;
pub mod plan;
pub mod render;
pub mod status;
