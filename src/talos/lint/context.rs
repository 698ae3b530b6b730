//! What the checks know about the project and its nodes, beside the configs themselves.

use std::rc::Rc;

use crate::error::Location;
use crate::model::Minor;
use crate::project::Role;
use crate::secret::Secret;
use crate::talos::config::Node;
use crate::talos::patch::Patch;

/// Finds a key below `cluster` in the project file, or else the nearest key above it.
type Locate<'a> = dyn Fn(&[&str]) -> Option<Location> + 'a;

pub struct ProjectContext<'a> {
    pub locate: &'a Locate<'a>,
    pub node_count: usize,
    /// True if the project file sets neither `network.pods` nor `network.services`.
    pub has_default_subnets: bool,
    /// The names of the add-on presets that are cloud controllers, for a hint.
    pub controller_presets: Vec<&'a str>,
    /// False only if it is certain that no add-on approves the kubelets' certificates.
    pub may_have_approver: bool,
    /// Whether the project asks for a warning, and not a refusal, where a patch has an unknown name.
    pub allows_unknown_keys: bool,
    /// True if placeholders stand for values that this run has not decrypted.
    pub has_unread_values: bool,
    /// The values in encrypted patches, which no message may show.
    pub encrypted: &'a [Secret],
}

pub struct NodeContext<'a> {
    pub node: Node,
    pub patches: &'a [Rc<Patch>],
    /// Encrypted patches that this run has not decrypted. Only their keys can be checked.
    pub unreadable_patches: &'a [Rc<Patch>],
    /// The keys that lead from `cluster` to this node in the project file.
    pub path: [&'a str; 4],
    pub talos: Minor,
    pub secureboot: bool,
    /// The official extensions of the node's image, each with its place in the project file.
    pub extensions: Vec<(&'a str, Option<Location>)>,
    /// The reason and a hint, if the provider knows that the machine has no TPM.
    pub missing_tpm: Option<(&'static str, &'static str)>,
    /// False only if it is certain that no add-on is a cloud controller for this node.
    pub may_have_controller: bool,
    pub has_maintenance_address: bool,
    /// True if a seed or a kernel argument gives the node its `ip` before it has a config.
    pub boots_with_ip: bool,
}

impl NodeContext<'_> {
    pub fn is_control_plane(&self) -> bool {
        self.node.role == Role::ControlPlane
    }
}
