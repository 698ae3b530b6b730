//! One file for each command. A command only chains the stages.

pub mod down;
pub mod lock;
pub mod plan;
pub mod render;
mod stages;
pub mod status;
pub mod up;
pub mod upgrade;
pub mod validate;
