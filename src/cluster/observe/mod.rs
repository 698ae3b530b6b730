//! Looking at the nodes. Nothing here changes one.

pub mod etcd;
mod lease;
pub mod orphans;
pub mod targets;

use rustls::CertificateError;

use super::apply::removal::Removal;
use super::desired::nodes::{Boot, NodeRef};
use super::desired::{DesiredCluster, DesiredNode};
use super::state::{Installed, Reach, State};
use crate::error::Result;
use crate::kubernetes::Kubernetes;
use crate::model::{Address, Host, NodeName, SchematicId};
use crate::project::{Project, Role};
use crate::talos::api::{
    ApiError, Applied, Configs, Connection, Connector, Contact, EtcdMember, Hardware, Saved,
    Service, Stage, Status,
};
use crate::talos::bootstrap::{Etcd, Record};
use crate::talos::config::MachineConfig;
use crate::talos::{Secrets, diff, identity};
use crate::{concurrent, process};

pub const ON_TRIAL: &str = "it runs a config that it has not saved: one is on trial \
                            (`talosctl --mode try`) or staged, and is left alone";
pub const END_TRIAL: &str = "let the trial end, or reboot the node to make it run its saved config";

pub enum NodeState {
    Unreachable(Unreachable),
    Foreign,
    Maintenance(Box<NodeInfo>),
    /// Ours, and installing, rebooting or the like.
    Busy(Stage),
    Configured(Box<NodeInfo>, Box<Running>),
}

#[derive(Clone)]
pub struct Unreachable {
    pub error: String,
    /// If the error gives one away.
    pub cause: Option<&'static str>,
}

pub struct NodeInfo {
    pub connection: Connection,
    pub hardware: Hardware,
    pub version: Option<String>,
    pub schematic: Option<SchematicId>,
}

pub struct Running {
    pub status: Status,
    pub config: MachineConfig,
    /// Its config is not the one that it has saved, so someone is trying one or has staged one.
    pub is_on_trial: bool,
    pub hostname: Option<String>,
    pub services: Vec<Service>,
    pub etcd: Etcd,
    /// Its verdict on a dry run of the wanted config, if that differs.
    pub dry_run: Option<Result<Applied, ApiError>>,
}

/// The whole cluster at one moment.
#[derive(Default)]
pub struct Observed {
    /// In the order of the blueprint's nodes.
    pub node_states: Vec<NodeState>,
    /// The nodes that are silent and have never been installed, and that we can boot.
    pub unbooted: Vec<NodeName>,
    /// The nodes whose machines are yet to be made.
    pub absent: Vec<NodeName>,
    pub record: Option<Record>,
    pub endpoint_answers: bool,
    /// As the first healthy control plane has them. None if none of those tells.
    pub etcd_members: Option<Vec<EtcdMember>>,
}

pub struct Observer {
    connector: Connector,
    pub kubernetes: Kubernetes,
    pub state: State,
    /// The name in the configs of our nodes. None if it is not known.
    pub cluster_name: Option<String>,
}

impl Observed {
    /// Members of etcd that have left the project are listed as that, and not as strangers.
    pub fn without(mut self, orphans: &[Removal]) -> Self {
        if let Some(members) = &mut self.etcd_members {
            members.retain(|member| {
                !orphans.iter().any(|gone| gone.node_ref.short_name() == member.hostname)
            });
        }
        self
    }

    pub fn has_etcd(&self) -> bool {
        self.endpoint_answers
            || self.node_states.iter().any(|node_state| node_state.etcd() == Etcd::HasData)
    }
}

impl NodeState {
    pub fn etcd(&self) -> Etcd {
        match self {
            Self::Maintenance(_) => Etcd::Unconfigured,
            Self::Configured(_, running) => running.etcd,
            Self::Unreachable(_) | Self::Foreign | Self::Busy(_) => Etcd::Unknown,
        }
    }

    pub fn machine(&self) -> Option<&NodeInfo> {
        match self {
            Self::Maintenance(machine) | Self::Configured(machine, _) => Some(machine),
            Self::Unreachable(_) | Self::Foreign | Self::Busy(_) => None,
        }
    }

    pub fn running(&self) -> Option<&Running> {
        if let Self::Configured(_, running) = self { Some(running) } else { None }
    }
}

impl Running {
    pub fn service(&self, id: &str) -> Option<&Service> {
        self.services.iter().find(|service| service.id == id)
    }

    pub fn must_reboot_to_join(&self) -> bool {
        self.etcd == Etcd::Empty && self.service("etcd").is_some_and(Service::has_given_up)
    }

    /// A node also says that it is booting just before it installs.
    pub fn is_installed(&self) -> bool {
        self.status.stage == Stage::Running
            || self.service("etcd").or(self.service("kubelet")).is_some()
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

impl Observer {
    pub fn new(project: &Project, secrets: &Secrets, endpoint: Option<Host>) -> Result<Self> {
        Ok(Self {
            connector: Connector::new(secrets)?,
            kubernetes: Kubernetes::new(&secrets.kubernetes_admin()?.tls()?, endpoint)?,
            state: State::new(project, secrets.cluster_id()),
            cluster_name: project.file.cluster.as_ref().map(|spec| spec.name.to_string()),
        })
    }

    pub fn of(project: &Project, desired: &DesiredCluster) -> Result<Self> {
        let mut observer =
            Self::new(project, &desired.secrets_file.secrets, desired.front.clone())?;
        let orphans = desired.orphans.iter().filter(|(_, found)| found.role == Role::ControlPlane);
        observer.kubernetes.orphans = orphans.filter_map(|(_, found)| found.dialled_at()).collect();
        observer.cluster_name = desired.nodes.iter().find_map(|node| identity::name(&node.config));
        Ok(observer)
    }

    /// The name of the node's cluster, if that is another one with our secrets.
    pub fn other_cluster(&self, running: &Running) -> Option<String> {
        identity::name(&running.config)
            .filter(|name| self.cluster_name.as_ref().is_some_and(|ours| ours != name))
    }

    /// Keeps what will matter when it is silent, or has left the project.
    pub async fn record_installed(&self, node: &DesiredNode, machine: &NodeInfo) -> Result<()> {
        let (state, NodeRef { name, address, mac, boot, .. }) =
            (self.state.clone(), node.node_ref.clone());
        let reach = Reach { address, netboots: boot == Boot::Network };
        let reach = node.provision.is_none().then_some(reach);
        let installed = Installed { machine: machine.hardware.fingerprint(), mac };
        let registered_as = node.config.kubernetes_name().unwrap_or(name.as_ref()).to_owned();
        // Syncing these files must not hold up the waits for the other nodes.
        process::blocking(move || {
            reach.iter().try_for_each(|reach| state.record_reach(&registered_as, reach))?;
            state.record_installed(&name, &installed)
        })
        .await
    }

    pub fn survey_unseen(&self, desired: &DesiredCluster, why: &str) -> Result<Observed> {
        let node_states =
            desired.nodes.iter().map(|_| ApiError::NoAnswer(why.into()).into()).collect();
        Ok(Observed { node_states, record: self.state.bootstrap()?, ..Observed::default() })
    }

    pub async fn survey(&self, desired: &DesiredCluster) -> Result<Observed> {
        let look = || concurrent::try_join(desired.nodes.iter().map(|node| self.compare(node)));
        let mut node_states = look().await?;
        if self.recall_leases(&desired.node_refs(), &node_states).await? {
            node_states = look().await?;
        }
        let mut unbooted = Vec::new();
        for (DesiredNode { node_ref, is_served, .. }, node_state) in
            desired.nodes.iter().zip(&node_states)
        {
            if *is_served
                && matches!(node_state, NodeState::Unreachable(_))
                && self.state.installed(&node_ref.name, node_ref.mac)?.is_none()
            {
                unbooted.push(node_ref.name.clone());
            }
        }
        let is_settled = node_states.iter().any(|node_state| node_state.etcd() == Etcd::HasData);
        let endpoint_answers = !is_settled && self.kubernetes.answers_elsewhere().await;
        let etcd_members = etcd_members(&node_states).await;
        Ok(Observed {
            node_states,
            unbooted,
            absent: Vec::new(),
            record: self.state.bootstrap()?,
            endpoint_answers,
            etcd_members,
        })
    }

    /// A look, with a dry run on a node of ours whose config differs.
    pub async fn compare(&self, wanted: &DesiredNode) -> Result<NodeState> {
        let mut node_state = self.look(&wanted.node_ref).await?;
        if let NodeState::Configured(machine, running) = &mut node_state
            && !running.is_on_trial
            && !diff::changes(&running.config, &wanted.config, &[]).is_empty()
        {
            match machine.connection.dry_run(&wanted.config.text()).await {
                Err(error) if error.is_transient() => return Ok(error.into()),
                verdict => running.dry_run = Some(verdict),
            }
        }
        Ok(node_state)
    }

    pub async fn look(&self, node_ref: &NodeRef) -> Result<NodeState> {
        let node_state = self.observe_at_address(node_ref).await;
        let NodeState::Unreachable(unreachable) = &node_state else { return Ok(node_state) };
        // A UKI takes no `ip=`, so it waits at its lease.
        let lease = self
            .lease_of(node_ref)
            .filter(|lease| node_ref.address.as_ref().is_some_and(|own| own != lease));
        let Some(other) = node_ref.maintenance_address.as_ref().or(lease.as_ref()) else {
            return Ok(node_state);
        };
        // By now a DHCP server may have given that address to any other machine.
        let installed =
            self.state.installed(&node_ref.name, None)?.filter(|_| node_ref.mac.is_none());
        let there = match node_ref.maintenance_address {
            Some(_) => self.observe_at(node_ref, other).await,
            None => self.observe_at_lease(node_ref, other).await,
        };
        let there = match there {
            NodeState::Maintenance(machine)
                if installed
                    .is_some_and(|known| known.machine != machine.hardware.fingerprint()) =>
            {
                "another machine waits there; if it is the replacement, give the node its `mac`"
                    .into()
            }
            NodeState::Maintenance(machine) => return Ok(NodeState::Maintenance(machine)),
            NodeState::Unreachable(unreachable) => unreachable.error,
            _ => "the machine there is not in maintenance mode".into(),
        };
        let error = format!("{}; at {other}: {there}", unreachable.error);
        Ok(NodeState::Unreachable(Unreachable { error, cause: unreachable.cause }))
    }

    /// Only at the address that it has once it is configured.
    pub async fn observe_at_address(&self, node_ref: &NodeRef) -> NodeState {
        let Some(address) = self.address_of(node_ref) else {
            let why = if node_ref.boot == Boot::Network {
                "it has not been heard asking for an address"
            } else {
                "it has no machine"
            };
            return ApiError::NoAnswer(why.into()).into();
        };
        let node_state = match node_ref.address {
            Some(_) => self.observe_at(node_ref, &address).await,
            None => self.observe_at_lease(node_ref, &address).await,
        };
        if node_ref.is_control_plane() && node_state.running().is_some() {
            self.kubernetes.add_control_plane(&address.host);
        }
        node_state
    }

    async fn observe_at(&self, node_ref: &NodeRef, address: &Address) -> NodeState {
        let node_state = match self.connector.contact(address).await {
            Contact::Ours(connection) => configured(connection, node_ref).await,
            Contact::Maintenance(connection) => in_maintenance(connection).await,
            Contact::Foreign => Ok(NodeState::Foreign),
            Contact::Unknown(error) => Err(error),
        };
        node_state.unwrap_or_else(NodeState::from)
    }
}

async fn etcd_members(node_states: &[NodeState]) -> Option<Vec<EtcdMember>> {
    for node_state in node_states {
        if let NodeState::Configured(machine, running) = node_state
            && running.service("etcd").is_some_and(|etcd| etcd.is_healthy)
            && let Ok(members) = machine.connection.etcd_members().await
        {
            return Some(members);
        }
    }
    None
}

async fn in_maintenance(connection: Connection) -> Result<NodeState, ApiError> {
    let (hardware, version, schematic) = tokio::try_join!(
        connection.hardware(),
        connection.version_in_maintenance(),
        connection.schematic()
    )?;
    Ok(NodeState::Maintenance(Box::new(NodeInfo { connection, hardware, version, schematic })))
}

async fn configured(connection: Connection, node_ref: &NodeRef) -> Result<NodeState, ApiError> {
    let status = connection.status().await?;
    if !matches!(status.stage, Stage::Booting | Stage::Running) {
        return Ok(NodeState::Busy(status.stage));
    }
    let configs = async {
        let version = connection.version().await?;
        Ok((connection.configs(&version).await?, version))
    };
    let (hardware, schematic, (Configs { active, saved }, version), hostname, services) = tokio::try_join!(
        connection.hardware(),
        connection.schematic(),
        configs,
        connection.hostname(),
        connection.services()
    )?;
    let parse =
        |text| MachineConfig::parse(text).map_err(|error| ApiError::NoAnswer(error.to_string()));
    let config = parse(&active)?;
    let is_on_trial = match &saved {
        Saved::Text(text) if text.expose() != active.expose() => {
            !diff::changes(&config, &parse(text)?, &[]).is_empty()
        }
        Saved::Text(_) | Saved::Same => false,
        Saved::Other => true,
    };
    let mut running = Running {
        status,
        config,
        is_on_trial,
        hostname,
        services,
        etcd: Etcd::Unknown,
        dry_run: None,
    };
    running.etcd = match running.service("etcd").filter(|_| node_ref.is_control_plane()) {
        Some(etcd) if etcd.state == "Running" => Etcd::HasData,
        Some(etcd) => match connection.has_etcd_data().await {
            Ok(true) => Etcd::HasData,
            // In any earlier state, its storage may not be mounted yet.
            Ok(false) if etcd.state == "Preparing" || etcd.has_given_up() => Etcd::Empty,
            _ => Etcd::Unknown,
        },
        None => Etcd::Unknown,
    };
    let machine = NodeInfo { connection, hardware, version: Some(version), schematic };
    Ok(NodeState::Configured(Box::new(machine), Box::new(running)))
}
