//! Runs the boot server for the project's nodes: for `serve`, and for as long as `up` needs it.

mod arrivals;
mod bundle;
mod during_up;
mod machines;
mod records;
mod server;
mod site;
mod standalone;

pub use self::bundle::bundle;
pub use self::during_up::serve_for_up;
pub use self::machines::{ExtraMachine, ExtraMachines, ServeOptions};
pub use self::records::{begin_records, rearm, record_installed};
pub use self::site::Inputs as ServeInputs;
pub use self::standalone::{Notice, serve};
