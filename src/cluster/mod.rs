//! The project's `cluster`: what it should be (`blueprint`), what it is (`observe`), the steps
//! between the two (`plan`), and taking them (`up`).

mod access;
mod addons;
mod blueprint;
mod by_node;
mod configs;
mod credentials;
mod desired;
mod down;
mod fleet;
mod forget;
mod image;
mod kubernetes;
mod layout;
mod lint;
mod merge;
mod observe;
mod outlook;
mod patches;
mod plan;
mod preview;
mod removal;
mod render;
mod serve;
mod snapshot;
mod state;
mod status;
mod up;

pub use self::down::{DownOptions, down};
pub use self::outlook::PlanOptions;
pub use self::plan::Plan;
pub use self::preview::preview;
pub use self::render::render;
pub use self::serve::{ExtraMachine, ExtraMachines, ServeOptions, bundle, rearm, serve};
pub use self::status::{NodeStatus, status};
pub use self::up::{Options, UpgradeOptions, up, upgrade};
