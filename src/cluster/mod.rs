//! From the project's `cluster` section to each node's machine config.

mod credentials;
mod desired;
mod layout;
mod lint;
mod patches;
mod render;

pub use self::render::render;
