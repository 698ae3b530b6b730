//! The project's `cluster`: what it should be (`blueprint`), what it is (`observe`), the steps
//! between the two (`plan`), and taking them (`up`).

mod apply;
mod commands;
mod desired;
mod load;
mod observe;
mod plan;
mod serve;
mod state;

pub use self::apply::{Options, UpgradeOptions, up, upgrade};
pub use self::commands::down::{DownOptions, down};
pub use self::commands::look::PlanOptions;
pub use self::commands::plan::preview;
pub use self::commands::render::render;
pub use self::commands::status::{NodeStatus, status};
pub use self::plan::Plan;
pub use self::serve::{ExtraMachine, ExtraMachines, ServeOptions, bundle, rearm, serve};
