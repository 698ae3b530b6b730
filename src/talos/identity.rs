//! What a running cluster cannot change, as a config of either shape has it.

use super::config::MachineConfig;
use crate::yaml::Value;

/// The cluster's name. A worker's config for Talos 1.7 has none.
pub fn name(config: &MachineConfig) -> Option<String> {
    let document = config.document("KubeClusterConfig").and_then(|it| it.get("clusterName"));
    document.or(config.get(&["cluster", "clusterName"])).map(Value::text)
}
