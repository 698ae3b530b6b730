//! The versions that the whole cluster shares.

use crate::model::{KubernetesVersion, Minor};

pub struct Versions {
    pub contract: Minor,
    /// The contract that the cluster had before it got the shape of v1.14, if it had another.
    pub moved_from: Option<Minor>,
    pub kubernetes: KubernetesVersion,
}
