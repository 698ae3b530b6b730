//! The last stage: takes the steps of a confirmed plan.
//!
//! Every step looks at the cluster before it acts, and none relies on an earlier run having
//! finished. A rerun therefore continues wherever a run was stopped.

mod addons;
mod bootstrap;
mod client_configs;
mod config;
mod config_change;
mod consent;
mod drain;
mod dry_run;
mod forget;
mod health;
mod helm;
mod kubernetes;
mod manifests;
mod nodes;
mod power;
mod reboot;
mod removal;
mod restore;
mod rolling;
mod run;
pub mod snapshot;
pub mod teardown;
mod upgrade;
mod user_config;
mod wait;

pub use self::client_configs::ClientConfigs;
pub use self::consent::{Confirm, Consent};
pub use self::dry_run::check_successors;
pub use self::helm::{check_helm_version, helm_template};
pub use self::nodes::UpSettings;
pub use self::removal::Remover;
pub use self::run::{Drains, Run};
pub use self::upgrade::UpgradePolicy;
pub use self::user_config::ConfigKind;
