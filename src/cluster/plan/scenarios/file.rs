//! The keys of a scenario file. Whatever a file leaves out is healthy and up to date.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::model::{Address, Mac, NodeName, Platform};
use crate::project::Role;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Scenario {
    /// A file in `tests/scenarios/projects/`.
    pub project: String,
    pub command: Command,
    pub prune: bool,
    pub replace: Option<NodeName>,
    pub recreate: bool,
    /// The run has just generated the secrets.
    pub has_new_secrets: bool,
    pub observed: Cluster,
    /// All steps in their order, each as `ACTION NAME`.
    pub expect: Option<Vec<String>>,
    pub pending: Vec<String>,
    /// A part of each note.
    pub notes: Vec<String>,
    /// A part of the refusal, in place of `expect`.
    pub refuses: Option<String>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Command {
    #[default]
    Up,
    Upgrade,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Cluster {
    /// `done`, or the node whose bootstrap is pending. Without it, `.talosimg/` has no record.
    pub bootstrap: Option<String>,
    pub nodes: BTreeMap<NodeName, Node>,
    /// The state of each node that `nodes` does not mention.
    pub other_nodes: Node,
    /// The nodes that have left the project.
    pub orphans: BTreeMap<NodeName, Orphan>,
    /// The members of etcd that are no nodes of ours.
    pub other_members: Vec<String>,
    pub endpoint_answers: bool,
    /// The nodes whose machines a target would create.
    pub creates: Vec<NodeName>,
    pub firewall_differs: bool,
    pub missing_images: Vec<String>,
    /// The last revision of each release. A release that is not here is up to date.
    pub releases: BTreeMap<String, Revision>,
    /// The lists that could not be read.
    pub unreadable: Vec<List>,
    pub secrets_are_shared: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Node {
    /// The error of the connection.
    pub unreachable: Option<String>,
    pub state: State,
    /// A patch that turns the desired config into the one that the node runs.
    #[serde(rename = "configDiffers")]
    _config_differs: Option<IgnoredAny>,
    pub dry_run: DryRun,
    pub etcd: Etcd,
    pub talos: Option<String>,
    pub is_left_cordoned: bool,
    pub mac: Option<Mac>,
    pub uuid: Option<String>,
    pub platform: Option<Platform>,
    /// Default: /dev/sda.
    pub disk: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    #[default]
    Running,
    Trial,
    Maintenance,
    Rebooting,
    Foreign,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DryRun {
    #[default]
    Live,
    Reboot,
    Refused,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Etcd {
    #[default]
    Healthy,
    Unhealthy,
    Empty,
    GaveUp,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Orphan {
    pub role: Role,
    pub address: Option<Address>,
    pub is_dead: bool,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Revision {
    Missing,
    Outdated,
    Failed,
    Foreign,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum List {
    Nodes,
    Images,
    Releases,
}
