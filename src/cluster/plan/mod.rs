//! Decides the steps from the desired and the observed cluster, or gives the reasons to refuse.
//!
//! The planner does no I/O, and uses no clock or randomness. `tests/scenarios/` holds its tests.

mod addons;
mod bootstrap;
mod contract;
mod first_config;
mod guards;
mod later_config;
mod machines;
mod nodes;
mod power;
mod removals;
#[cfg(test)]
mod scenarios;
mod steps;
mod successor;
mod teardown;
mod up;
mod upgrades;

pub use self::addons::{ReleaseAction, check_version_step, installs_any, release_action};
pub use self::bootstrap::{ClusterPhase, REJOIN, unlisted_members};
pub use self::guards::foreign;
pub use self::later_config::refusal;
pub use self::nodes::{add_node, nodes};
pub use self::removals::{check_quorum, check_quorum_without};
pub use self::steps::{Action, Plan, Step};
pub use self::successor::replaceable;
pub use self::teardown::teardown;
pub use self::up::{PlanOptions, UpPlan, check_removal_options, up};
pub use self::upgrades::{check_etcd_size, upgrades};
