//! Asks the nodes and Kubernetes what the cluster is now. Nothing here changes anything.

mod cluster;
mod etcd;
mod helm;
mod lease;
mod node;
mod observer;
mod orphans;
mod power;
mod teardown;

pub use self::cluster::{cluster, control_planes, nodes};
pub use self::helm::{INPUTS_LABEL, REVISION_LABEL, last_revision};
pub use self::observer::{Connections, Observation, Observer};
pub use self::power::power_controllers;
pub use self::teardown::teardown;
