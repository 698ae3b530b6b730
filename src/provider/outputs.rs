//! The values that a target reports about a cluster.

use std::collections::BTreeMap;

/// Values that only the cloud knows and that go into configs, such as an endpoint's address. The
/// lock keeps them, so that `render` needs no cloud.
pub type Outputs = BTreeMap<String, String>;
