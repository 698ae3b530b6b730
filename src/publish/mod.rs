//! Publishes images to targets, and lists and prunes the published images.

pub mod listing;
mod naming;
pub mod prune;
mod request;
mod run;
mod target;

pub use self::naming::Naming;
pub use self::request::Options;
pub use self::run::{Row, Status, publish};
pub use self::target::{ImageTarget, bare_types, no_target, place_name, select};
