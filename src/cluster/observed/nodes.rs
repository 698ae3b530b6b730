//! What the nodes say about themselves over the Talos API.

use rustls::CertificateError;

use super::Removal;
use crate::cluster::desired::{DesiredCluster, DesiredNode, Image};
use crate::cluster::state::Restoring;
use crate::error::Result;
use crate::image::schematic::Schematic;
use crate::model::{Address, NodeName, SchematicId, TalosVersion};
use crate::talos::api::{ApiError, Applied, EtcdMember, Hardware, Service, Stage, Status};
use crate::talos::bootstrap::{Etcd, Record};
use crate::talos::config::MachineConfig;

pub const ON_TRIAL: &str = "it runs a config that it has not saved: one is on trial \
                            (`talosctl --mode try`) or staged, and is left alone";
pub const END_TRIAL: &str = "let the trial end, or reboot the node to make it run its saved config";

#[derive(Default)]
pub struct ObservedNodes {
    /// The state of each node, in the order of the desired nodes.
    pub states: Vec<NodeState>,
    /// The nodes that our server can boot, and that do not answer and were never installed.
    pub unbooted: Vec<NodeName>,
    /// The nodes whose machines are yet to be created.
    pub absent: Vec<NodeName>,
    /// What `.talosimg/` records about the bootstrap.
    pub record: Option<Record>,
    /// What `.talosimg/` records about an unfinished restore.
    pub restoring: Option<Restoring>,
    /// True if Kubernetes answers with our keys, although no listed control plane has etcd data.
    pub endpoint_answers: bool,
    /// etcd's members, as the first healthy control plane lists them. None if no control plane
    /// does.
    pub etcd_members: Option<Vec<EtcdMember>>,
}

pub enum NodeState {
    Unreachable(Unreachable),
    /// The node is configured with the secrets of another cluster.
    Foreign,
    /// The node waits for its first config.
    Maintenance(Box<NodeInfo>),
    /// The node is ours, and is installing, rebooting or the like.
    Busy(Stage),
    Configured(Box<NodeInfo>, Box<Running>),
}

#[derive(Clone)]
pub struct Unreachable {
    pub error: String,
    /// The likely cause, if the error points to one.
    pub cause: Option<&'static str>,
}

/// What a node tells both in maintenance mode and once it is configured.
pub struct NodeInfo {
    /// Where the node answered.
    pub address: Address,
    pub hardware: Hardware,
    pub version: Option<String>,
    pub schematic: Option<SchematicId>,
}

/// What only a configured node tells.
pub struct Running {
    pub status: Status,
    pub config: MachineConfig,
    /// True if the node runs another config than it has saved: someone is trying or has staged one.
    pub is_on_trial: bool,
    pub hostname: Option<String>,
    pub services: Vec<Service>,
    pub etcd: Etcd,
    /// The node's answer to a dry run of the desired config. None if the node has that config.
    pub dry_run: Option<Result<Applied, ApiError>>,
}

impl ObservedNodes {
    /// Drops the etcd members that are orphans, so that the plan does not also call them unlisted.
    pub fn without(mut self, orphans: &[Removal]) -> Self {
        if let Some(members) = &mut self.etcd_members {
            members.retain(|member| {
                orphans.iter().all(|gone| gone.node_ref.short_name() != member.hostname)
            });
        }
        self
    }

    pub fn control_planes<'a>(
        &'a self,
        desired: &'a DesiredCluster,
    ) -> impl Iterator<Item = (&'a DesiredNode, &'a NodeState)> {
        desired.nodes.iter().zip(&self.states).filter(|(node, _)| node.is_control_plane())
    }

    pub fn running(&self) -> impl Iterator<Item = &Running> {
        self.states.iter().filter_map(NodeState::running)
    }

    pub fn has_etcd(&self) -> bool {
        self.endpoint_answers || self.states.iter().any(|state| state.etcd() == Etcd::HasData)
    }
}

impl NodeState {
    pub fn unreachable(why: impl Into<String>) -> Self {
        Self::Unreachable(Unreachable { error: why.into(), cause: None })
    }

    pub fn etcd(&self) -> Etcd {
        match self {
            Self::Maintenance(_) => Etcd::Unconfigured,
            Self::Configured(_, running) => running.etcd,
            Self::Unreachable(_) | Self::Foreign | Self::Busy(_) => Etcd::Unknown,
        }
    }

    pub fn info(&self) -> Option<&NodeInfo> {
        match self {
            Self::Maintenance(info) | Self::Configured(info, _) => Some(info),
            Self::Unreachable(_) | Self::Foreign | Self::Busy(_) => None,
        }
    }

    pub fn running(&self) -> Option<&Running> {
        if let Self::Configured(_, running) = self { Some(running) } else { None }
    }
}

impl NodeInfo {
    pub fn talos(&self) -> Option<TalosVersion> {
        self.version.as_ref()?.parse().ok()
    }

    /// An image that did not come from a Factory counts as having the empty schematic.
    pub fn has_schematic_of(&self, image: &Image) -> bool {
        self.schematic.unwrap_or_else(|| Schematic::default().id()) == image.release.id
    }

    /// Says how the version and schematic that the node runs differ from `image`, if they do.
    pub fn difference_from(&self, image: &Image) -> Option<String> {
        let (id, version) = (image.release.id.0.short(8), image.release.version.to_string());
        let schematic = (!self.has_schematic_of(image)).then(|| match self.schematic {
            Some(running) => format!("schematic {} instead of {id}", running.0.short(8)),
            None => format!("no schematic instead of {id}"),
        });
        let running = self.version.as_ref().filter(|running| **running != version);
        let talos = running.map(|running| format!("Talos {running} instead of {version}"));
        let differences: Vec<String> = talos.into_iter().chain(schematic).collect();
        (!differences.is_empty()).then(|| format!("it runs {}", differences.join(" and ")))
    }

    /// The difference that `upgrade` would remove. There is none if a patch names the installer.
    pub fn upgrade_needed(&self, node: &DesiredNode) -> Option<String> {
        self.difference_from(&node.image).filter(|_| node.has_own_installer())
    }
}

impl Running {
    pub fn service(&self, id: &str) -> Option<&Service> {
        self.services.iter().find(|service| service.id == id)
    }

    pub fn has_healthy_etcd(&self) -> bool {
        self.service("etcd").is_some_and(|etcd| etcd.is_healthy)
    }

    pub fn must_reboot_to_join(&self) -> bool {
        self.etcd == Etcd::Empty && self.service("etcd").is_some_and(Service::has_given_up)
    }

    /// The stage alone does not tell, because a node also says "booting" just before it installs.
    pub fn is_installed(&self) -> bool {
        self.status.stage == Stage::Running
            || self.service("etcd").or(self.service("kubelet")).is_some()
                && !self.may_be_installing()
    }

    /// An unattended install runs during the boot. Until it ends, the other services are listed,
    /// and the container runtime waits.
    pub fn may_be_installing(&self) -> bool {
        self.config.installs_unattended()
            && self.status.stage != Stage::Running
            && self.service("cri").is_none_or(|cri| cri.state != "Running")
    }
}

impl From<ApiError> for NodeState {
    fn from(error: ApiError) -> Self {
        use CertificateError::{ExpiredContext, NotValidForNameContext, NotValidYetContext};
        let cause = match &error {
            ApiError::Certificate(ExpiredContext { .. } | NotValidYetContext { .. }) => {
                Some("its clock or this machine's is wrong; the node needs to reach a time server")
            }
            ApiError::Certificate(NotValidForNameContext { .. }) => Some(
                "its certificate lacks this address; dial it at the one that it was configured \
                 with, and add the new one to `sans` first",
            ),
            _ => None,
        };
        Self::Unreachable(Unreachable { error: error.to_string(), cause })
    }
}
