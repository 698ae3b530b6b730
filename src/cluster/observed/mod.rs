//! The plain data that the observe stage returns and the planner reads.
//!
//! Nothing here holds a connection. A list that could not be read is an `Err` or a `None`. The two
//! exceptions are etcd's membership and the Helm releases, whose comments say why that is safe.

mod etcd;
mod manifests;
mod nodes;
mod releases;

pub use self::etcd::Membership;
pub use self::manifests::{ManifestObject, ObjectState, ObservedManifests};
pub use self::nodes::{
    END_TRIAL, NodeInfo, NodeState, ON_TRIAL, ObservedNodes, Running, Unreachable,
};
pub use self::releases::{InstalledRelease, ReleaseRecord, Revision};
use super::desired::NodeRef;
use crate::error::{Error, Result};
use crate::kubernetes::NodeReport;
use crate::model::{Name, NodeName};
use crate::power::PowerState;
use crate::project::PowerKind;
use crate::provider::{Machine, TargetPlan};
use crate::talos::config::MachineConfig;

/// The whole cluster at one moment.
pub struct Observed {
    /// What the targets must change to hold the desired machines.
    pub targets: TargetPlan,
    pub missing_images: Result<Vec<MissingImage>>,
    pub nodes: ObservedNodes,
    /// The nodes that are running with a config, or that `.talosimg/` records as installed.
    pub configured: Vec<NodeName>,
    /// The Nodes that Kubernetes lists. There are none while the cluster has no etcd.
    pub registered: Result<Vec<NodeReport>>,
    /// The last revision of each desired Helm release, in the same order. While the Kubernetes API
    /// is down each is None, and the installer looks again before it acts.
    pub releases: Result<Vec<Option<Revision>>>,
    /// Our nodes that the project no longer lists.
    pub orphans: Vec<Removal>,
    /// The nodes of `--replace`, and those that were on a dead host.
    pub replaced: Vec<Replaced>,
    /// The machines that were given up with their host, and that are back.
    pub stale: Vec<(Name, Machine)>,
    /// Our releases that the project no longer lists.
    pub left_releases: Result<Vec<InstalledRelease>>,
    /// It is asked only if the configs would turn Flannel on.
    pub runs_cilium: Result<bool>,
    pub manifests: Result<ObservedManifests>,
    pub upgrade: Result<UpgradeFacts>,
    /// etcd's membership. It is read only if the run would remove a control plane.
    pub etcd: Membership,
    /// An `Err` if another project file in the same folder uses this cluster's secrets.
    pub secrets_are_own: Result<()>,
    /// Only the nodes that are yet to boot from the network are asked.
    pub power: Vec<Power>,
}

pub struct Power {
    pub node: NodeName,
    pub kind: PowerKind,
    pub state: Result<PowerState>,
    /// The record of whether it is installed is lost.
    pub may_be_installed: bool,
}

/// An image that a new machine needs, and that its target does not have yet.
#[derive(Clone)]
pub struct MissingImage {
    pub name: String,
    pub place: String,
}

/// A node that can be taken out of the cluster.
#[derive(Clone)]
pub struct Removal {
    pub node_ref: NodeRef,
    /// The node's machine and that machine's target, if `up` created it.
    pub machine: Option<(Name, Machine)>,
}

pub struct Replaced {
    pub removal: Removal,
    /// What answers at the node's address now. [`Observed::nodes`] has the node as absent.
    pub state: NodeState,
    /// Its machine is on a host that the user has declared dead.
    pub is_lost: bool,
}

/// What a Kubernetes upgrade must know beyond the project's nodes.
#[derive(Default)]
pub struct UpgradeFacts {
    /// The Nodes that the project does not list, and whose kubelet has another version than it asks
    /// for. Each has its config, or the reason why it cannot be upgraded.
    pub unlisted: Vec<(NodeReport, Result<MachineConfig, String>)>,
    /// The resources that the new version lacks, and of which there are objects.
    pub removed_resources: Vec<&'static str>,
}

/// What `down` has found.
pub struct ObservedTeardown {
    /// Each of our machines, with its target.
    pub machines: Vec<(Name, Machine)>,
    /// The target, kind and name of each resource that those machines share.
    pub shared: Vec<(Name, &'static str, String)>,
    /// The nodes whose machines talosimg did not create. Only `--reset` touches them.
    pub unmanaged: Vec<NodeRef>,
    /// Why `unmanaged` may lack nodes that have left the project.
    pub node_list_error: Option<Error>,
    /// Another cluster that has our secrets, if the targets hold only that one's machines.
    pub other_cluster: Option<String>,
    /// The members of our etcd that belong to another cluster with our secrets.
    pub other_members: Vec<String>,
}

impl ObservedTeardown {
    /// The control planes that `down` destroys or, with `resets`, wipes.
    pub fn control_planes(&self, resets: bool) -> Vec<NodeRef> {
        let managed = self.machines.iter().map(|(_, machine)| NodeRef::of_machine(machine));
        let unmanaged = self.unmanaged.iter().filter(|_| resets).cloned();
        unmanaged.chain(managed).filter(NodeRef::is_control_plane).collect()
    }
}
