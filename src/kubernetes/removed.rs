//! What each minor version of Kubernetes no longer has.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

use crate::model::{Component, Minor};
use crate::yaml;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Removed {
    pub flags: BTreeMap<Component, Vec<String>>,
    pub feature_gates: Vec<String>,
    pub admission_plugins: Vec<String>,
    /// Each is `GROUP/VERSION/RESOURCE`.
    pub resources: Vec<String>,
}

static TABLE: LazyLock<BTreeMap<Minor, Removed>> =
    LazyLock::new(|| yaml::built_in(include_str!("removed.yaml")));

/// What the minor versions after `from`, up to `to`, have removed.
pub fn between(from: Minor, to: Minor) -> impl Iterator<Item = (Minor, &'static Removed)> {
    TABLE
        .iter()
        .filter(move |(minor, _)| from < **minor && **minor <= to)
        .map(|(minor, removed)| (*minor, removed))
}

pub fn is_known(minor: Minor) -> bool {
    TABLE.keys().next_back().is_some_and(|newest| minor <= *newest)
}
