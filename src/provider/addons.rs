//! The add-ons that belong to a type of target, and the Helm values that depend on a target.

use std::collections::BTreeMap;

use serde_json::{Value as Json, json};

use super::Outputs;
use crate::model::{Name, Subnet};
use crate::project::ClusterSpec;
use crate::secret::Secret;
use crate::yaml::Value;

/// An add-on that a project can list by its name alone.
#[derive(Clone, Copy)]
pub struct Preset {
    pub name: &'static str,
    pub kind: PresetKind,
    /// YAML with the `release`, and with any `patch` and `controlPlanePatch` that the nodes need.
    /// `documentsShape` holds those patches for contract v1.14.
    pub text: &'static str,
}

/// The kind decides when a preset is installed.
#[derive(Clone, Copy, PartialEq)]
pub enum PresetKind {
    Network,
    /// A cloud controller, which removes the `uninitialized` taint from new Nodes.
    Controller {
        /// Whether it and talos-ccm would both initialise the same Nodes.
        excludes_talos_ccm: bool,
        /// Whether it looks for a machine that has the Node's name.
        finds_machines_by_name: bool,
    },
    Other,
    /// A CSI driver. Its chart takes the pod annotations under `controller`.
    Storage,
    /// Storage on the nodes' own disks.
    LocalStorage,
}

/// What a target may need to know to derive a preset's values.
pub struct AddonContext<'a> {
    pub spec: &'a ClusterSpec,
    /// The pod subnets that the configs have, after their patches.
    pub pods: &'a [Subnet],
    /// The pod subnets as the project file has them, or else their default.
    pub project_pods: &'a [Subnet],
    /// The names of all of the cluster's add-ons.
    pub addons: &'a [&'a str],
    /// The project's own values, for each add-on that has some.
    pub own_values: &'a BTreeMap<&'a str, Value>,
    /// The preset's `tokenEnv`.
    pub token_env: Option<&'a str>,
    /// The place of the target's first control plane, or else of its first node.
    pub first_place: Option<&'a Name>,
    /// Whether every node of the cluster is on this target.
    pub has_all_nodes: bool,
    /// Whether no node is on another target of the same type.
    pub is_only_one_of_type: bool,
    pub outputs: &'a Outputs,
}

/// A target's additions to a preset.
pub struct AddonValues {
    /// They are laid over the preset's values, and the project's own are laid over them.
    pub values: Json,
    /// The contents of the Secret that the preset names.
    pub secret: BTreeMap<&'static str, Secret>,
}

impl AddonValues {
    pub fn without_secret(values: Json) -> Self {
        Self { values, secret: BTreeMap::new() }
    }

    pub fn none() -> Self {
        Self::without_secret(json!({}))
    }
}

impl AddonContext<'_> {
    pub fn has(&self, addon: &str) -> bool {
        self.addons.contains(&addon)
    }

    pub fn own_value(&self, addon: &str, path: &[&str]) -> Option<&Value> {
        self.own_values.get(addon)?.at(path)
    }
}
