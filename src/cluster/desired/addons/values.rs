//! The values and Secrets of presets that depend on the cluster.

use std::collections::BTreeMap;

use serde_json::{Value as Json, json};

use crate::cluster::desired::nodes::NodeList;
use crate::error::Result;
use crate::model::Digest;
use crate::project::AddonSpec;
use crate::provider::{AddonContext, AddonValues, PresetKind, Target};
use crate::secret::Secret;
use crate::talos::config::Cluster;
use crate::yaml::Value;

/// The operator's tolerations in Cilium's chart from 1.18.2. Charts before 1.18 tolerate every taint.
const CILIUM_OPERATOR_TOLERATIONS: [&str; 4] = [
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/master",
    "node.kubernetes.io/not-ready",
    "node.cloudprovider.kubernetes.io/uninitialized",
];

pub struct Context<'a> {
    pub node_list: &'a NodeList<'a>,
    pub cluster: &'a Cluster,
    /// The names of all of the cluster's add-ons.
    pub addons: Vec<&'a str>,
    /// Whether some node may get the taint that only a cloud controller removes.
    pub may_have_controller: bool,
    /// Without tokens, the values that a target gives are left out.
    pub has_tokens: bool,
    pub spec: &'a AddonSpec,
    /// The chart's version, wherever that comes from.
    pub version: Option<String>,
    /// The project's values for each add-on that has some.
    pub own_values: &'a BTreeMap<&'a str, Value>,
}

/// Merges values as Helm does: maps are merged, and anything else is replaced.
pub fn merge(base: &mut Value, over: Value) {
    match (base, over) {
        (base @ Value::Map(_), Value::Map(entries)) => {
            for (key, value) in entries {
                match base.get_mut(&key.text()) {
                    Some(old) => merge(old, value),
                    None => base.set(&key.text(), value),
                }
            }
        }
        (base, over) => *base = over,
    }
}

impl Context<'_> {
    /// The values and the Secret that an add-on gets from the cluster and from its targets.
    pub fn derive(&self, name: &str, kind: Option<PresetKind>) -> Result<AddonValues> {
        let mut derived = match name {
            "cilium" => AddonValues::without_secret(self.cilium()),
            _ => AddonValues::none(),
        };
        for target in self.node_list.used_targets().filter(|_| kind.is_some() && self.has_tokens) {
            let AddonValues { values, secret } = self.of_target(target, name)?;
            for (key, value) in values.as_object().into_iter().flatten() {
                derived.values[key] = value.clone();
            }
            derived.secret.extend(secret);
        }
        if !derived.secret.is_empty() {
            // A controller reads its Secret only once. This annotation restarts it for a new one.
            let exposed: Vec<&str> = derived.secret.values().map(Secret::expose).collect();
            let digest =
                Digest::of(format!("{} {exposed:?}", self.node_list.allocations.cluster_id));
            let pods = match kind {
                Some(PresetKind::Storage) => &mut derived.values["controller"],
                _ => &mut derived.values,
            };
            pods["podAnnotations"] =
                json!({"talosimg/secret": format!("sha256-{}", digest.short(16))});
        }
        Ok(derived)
    }

    fn of_target(&self, target: &Target, preset: &str) -> Result<AddonValues> {
        let Some(machines) = target.provider.machines() else { return Ok(AddonValues::none()) };
        let node_list = self.node_list;
        let nodes = || node_list.entries.iter().filter(|entry| entry.is_on(&target.name));
        let of_same_type = node_list
            .used_targets()
            .filter(|other| other.provider_type.name() == target.provider_type.name());
        let context = AddonContext {
            spec: node_list.spec,
            pods: &self.cluster.pods,
            project_pods: &node_list.pods(),
            addons: &self.addons,
            own_values: self.own_values,
            token_env: self.spec.token_env.as_deref(),
            first_place: nodes()
                .min_by_key(|entry| !entry.is_control_plane())
                .and_then(|entry| entry.place),
            has_all_nodes: nodes().count() == node_list.entries.len(),
            is_only_one_of_type: of_same_type.count() == 1,
            outputs: &node_list.allocations.outputs_of(&target.name),
        };
        machines.addon_values(preset, &context)
    }

    /// Charts 1.18.0 and 1.18.1 can deadlock. Cilium's operator waits for the cloud controller to
    /// remove its taint, while the controller waits for the pod network.
    fn is_operator_blocked(&self) -> bool {
        let version = self.version.as_deref().map(|version| version.trim_start_matches('v'));
        matches!(version, Some("1.18.0" | "1.18.1")) && self.may_have_controller
    }

    fn cilium(&self) -> Json {
        let has_pods =
            |is_ipv4| self.cluster.pods.iter().any(|pods| pods.0.addr().is_ipv4() == is_ipv4);
        let mut values = json!({
            "kubeProxyReplacement": !self.cluster.has_kube_proxy,
            "ipv4": {"enabled": has_pods(true)},
            "ipv6": {"enabled": has_pods(false)},
            // The operator's two replicas cannot share a node.
            "operator": {"replicas": self.node_list.entries.len().min(2)},
        });
        if self.is_operator_blocked() {
            values["operator"]["tolerations"] = CILIUM_OPERATOR_TOLERATIONS
                .iter()
                .map(|key| json!({"key": key, "operator": "Exists"}))
                .collect();
        }
        values
    }
}
