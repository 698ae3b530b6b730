//! Looking at the nodes. Nothing here changes one.

mod lease;

use futures_util::future::try_join_all;
use rustls::CertificateError;

use super::blueprint::{Blueprint, Wanted};
use super::kubernetes::Kubernetes;
use super::layout::{Boot, Seat};
use super::removal::Removal;
use super::state::{Installed, Reach, State};
use crate::error::Result;
use crate::model::{Address, Host, NodeName, SchematicId};
use crate::process;
use crate::project::{Project, Role};
use crate::talos::api::{
    Applied, Configs, Connection, Contact, Dialler, EtcdMember, Fault, Hardware, Saved, Service,
    Stage, Status,
};
use crate::talos::bootstrap::{Etcd, Record};
use crate::talos::config::MachineConfig;
use crate::talos::{Secrets, diff, identity};

pub const ON_TRIAL: &str = "it runs a config that it has not saved: one is on trial \
                            (`talosctl --mode try`) or staged, and is left alone";
pub const END_TRIAL: &str = "let the trial end, or reboot the node to make it run its saved config";

pub enum Sight {
    Unknown(Silence),
    Foreign,
    Maintenance(Box<Machine>),
    /// Ours, and installing, rebooting or the like.
    Busy(Stage),
    Configured(Box<Machine>, Box<Running>),
}

#[derive(Clone)]
pub struct Silence {
    pub error: String,
    /// If the error gives one away.
    pub cause: Option<&'static str>,
}

pub struct Machine {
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
    pub dry_run: Option<Result<Applied, Fault>>,
}

/// The whole cluster at one moment.
#[derive(Default)]
pub struct Survey {
    /// In the order of the blueprint's nodes.
    pub sights: Vec<Sight>,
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
    dialler: Dialler,
    pub kubernetes: Kubernetes,
    pub state: State,
    /// The name in the configs of our nodes. None if it is not known.
    pub cluster_name: Option<String>,
}

impl Survey {
    /// Members of etcd that have left the project are listed as that, and not as strangers.
    pub fn without(mut self, departed: &[Removal]) -> Self {
        if let Some(members) = &mut self.etcd_members {
            members.retain(|member| {
                !departed.iter().any(|gone| gone.seat.short_name() == member.hostname)
            });
        }
        self
    }

    pub fn has_etcd(&self) -> bool {
        self.endpoint_answers || self.sights.iter().any(|sight| sight.etcd() == Etcd::HasData)
    }
}

impl Sight {
    pub fn etcd(&self) -> Etcd {
        match self {
            Self::Maintenance(_) => Etcd::Unconfigured,
            Self::Configured(_, running) => running.etcd,
            Self::Unknown(_) | Self::Foreign | Self::Busy(_) => Etcd::Unknown,
        }
    }

    pub fn machine(&self) -> Option<&Machine> {
        match self {
            Self::Maintenance(machine) | Self::Configured(machine, _) => Some(machine),
            Self::Unknown(_) | Self::Foreign | Self::Busy(_) => None,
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

impl From<Fault> for Sight {
    fn from(fault: Fault) -> Self {
        use CertificateError::{ExpiredContext, NotValidForNameContext, NotValidYetContext};
        let cause = match &fault {
            Fault::Certificate(ExpiredContext { .. } | NotValidYetContext { .. }) => {
                Some("its clock or this machine's is wrong; the node needs to reach a time server")
            }
            Fault::Certificate(NotValidForNameContext { .. }) => Some(
                "its certificate lacks this address; dial it at the one that it was configured \
                 with, and add the new one to `sans` first",
            ),
            _ => None,
        };
        Self::Unknown(Silence { error: fault.to_string(), cause })
    }
}

impl Observer {
    pub fn new(project: &Project, secrets: &Secrets, endpoint: Option<Host>) -> Result<Self> {
        Ok(Self {
            dialler: Dialler::new(secrets)?,
            kubernetes: Kubernetes::new(&secrets.kubernetes_admin()?, endpoint)?,
            state: State::new(project, secrets.cluster_id()),
            cluster_name: project.file.cluster.as_ref().map(|spec| spec.name.to_string()),
        })
    }

    pub fn of(project: &Project, blueprint: &Blueprint) -> Result<Self> {
        let mut observer =
            Self::new(project, &blueprint.credentials.secrets, blueprint.front.clone())?;
        let departed =
            blueprint.departed.iter().filter(|(_, found)| found.role == Role::ControlPlane);
        observer.kubernetes.departed =
            departed.filter_map(|(_, found)| found.dialled_at()).collect();
        observer.cluster_name =
            blueprint.nodes.iter().find_map(|node| identity::name(&node.config));
        Ok(observer)
    }

    /// The name of the node's cluster, if that is another one with our secrets.
    pub fn other_cluster(&self, running: &Running) -> Option<String> {
        identity::name(&running.config)
            .filter(|name| self.cluster_name.as_ref().is_some_and(|ours| ours != name))
    }

    /// Keeps what will matter when it is silent, or has left the project.
    pub async fn record_installed(&self, node: &Wanted, machine: &Machine) -> Result<()> {
        let (state, Seat { name, address, mac, boot, .. }) =
            (self.state.clone(), node.seat.clone());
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

    pub fn survey_unseen(&self, blueprint: &Blueprint, why: &str) -> Result<Survey> {
        let sights = blueprint.nodes.iter().map(|_| Fault::Silent(why.into()).into()).collect();
        Ok(Survey { sights, record: self.state.bootstrap()?, ..Survey::default() })
    }

    pub async fn survey(&self, blueprint: &Blueprint) -> Result<Survey> {
        let look = || try_join_all(blueprint.nodes.iter().map(|node| self.compare(node)));
        let mut sights = look().await?;
        if self.recall_leases(&blueprint.seats(), &sights).await? {
            sights = look().await?;
        }
        let mut unbooted = Vec::new();
        for (Wanted { seat, is_served, .. }, sight) in blueprint.nodes.iter().zip(&sights) {
            if *is_served
                && matches!(sight, Sight::Unknown(_))
                && self.state.installed(&seat.name, seat.mac)?.is_none()
            {
                unbooted.push(seat.name.clone());
            }
        }
        let is_settled = sights.iter().any(|sight| sight.etcd() == Etcd::HasData);
        let endpoint_answers = !is_settled && self.kubernetes.answers_elsewhere().await;
        let etcd_members = etcd_members(&sights).await;
        Ok(Survey {
            sights,
            unbooted,
            absent: Vec::new(),
            record: self.state.bootstrap()?,
            endpoint_answers,
            etcd_members,
        })
    }

    /// A look, with a dry run on a node of ours whose config differs.
    pub async fn compare(&self, wanted: &Wanted) -> Result<Sight> {
        let mut sight = self.look(&wanted.seat).await?;
        if let Sight::Configured(machine, running) = &mut sight
            && !running.is_on_trial
            && !diff::changes(&running.config, &wanted.config, &[]).is_empty()
        {
            match machine.connection.dry_run(&wanted.config.text()).await {
                Err(fault) if fault.is_passing() => return Ok(fault.into()),
                verdict => running.dry_run = Some(verdict),
            }
        }
        Ok(sight)
    }

    pub async fn look(&self, seat: &Seat) -> Result<Sight> {
        let sight = self.look_at_home(seat).await;
        let Sight::Unknown(silence) = &sight else { return Ok(sight) };
        // A UKI takes no `ip=`, so it waits at its lease.
        let lease = self
            .lease_of(seat)
            .filter(|lease| seat.address.as_ref().is_some_and(|own| own != lease));
        let Some(other) = seat.maintenance_address.as_ref().or(lease.as_ref()) else {
            return Ok(sight);
        };
        // By now a DHCP server may have given that address to any other machine.
        let installed = self.state.installed(&seat.name, None)?.filter(|_| seat.mac.is_none());
        let there = match seat.maintenance_address {
            Some(_) => self.look_at(seat, other).await,
            None => self.look_at_lease(seat, other).await,
        };
        let there = match there {
            Sight::Maintenance(machine)
                if installed
                    .is_some_and(|known| known.machine != machine.hardware.fingerprint()) =>
            {
                "another machine waits there; if it is the replacement, give the node its `mac`"
                    .into()
            }
            Sight::Maintenance(machine) => return Ok(Sight::Maintenance(machine)),
            Sight::Unknown(silence) => silence.error,
            _ => "the machine there is not in maintenance mode".into(),
        };
        let error = format!("{}; at {other}: {there}", silence.error);
        Ok(Sight::Unknown(Silence { error, cause: silence.cause }))
    }

    /// Only at the address that it has once it is configured.
    pub async fn look_at_home(&self, seat: &Seat) -> Sight {
        let Some(address) = self.address_of(seat) else {
            let why = if seat.boot == Boot::Network {
                "it has not been heard asking for an address"
            } else {
                "it has no machine"
            };
            return Fault::Silent(why.into()).into();
        };
        let sight = match seat.address {
            Some(_) => self.look_at(seat, &address).await,
            None => self.look_at_lease(seat, &address).await,
        };
        if seat.is_control_plane() && sight.running().is_some() {
            self.kubernetes.add_control_plane(&address.host);
        }
        sight
    }

    async fn look_at(&self, seat: &Seat, address: &Address) -> Sight {
        let sight = match self.dialler.contact(address).await {
            Contact::Ours(connection) => configured(connection, seat).await,
            Contact::Maintenance(connection) => in_maintenance(connection).await,
            Contact::Foreign => Ok(Sight::Foreign),
            Contact::Unknown(fault) => Err(fault),
        };
        sight.unwrap_or_else(Sight::from)
    }
}

async fn etcd_members(sights: &[Sight]) -> Option<Vec<EtcdMember>> {
    for sight in sights {
        if let Sight::Configured(machine, running) = sight
            && running.service("etcd").is_some_and(|etcd| etcd.is_healthy)
            && let Ok(members) = machine.connection.etcd_members().await
        {
            return Some(members);
        }
    }
    None
}

async fn in_maintenance(connection: Connection) -> Result<Sight, Fault> {
    let (hardware, version, schematic) = tokio::try_join!(
        connection.hardware(),
        connection.version_in_maintenance(),
        connection.schematic()
    )?;
    Ok(Sight::Maintenance(Box::new(Machine { connection, hardware, version, schematic })))
}

async fn configured(connection: Connection, seat: &Seat) -> Result<Sight, Fault> {
    let status = connection.status().await?;
    if !matches!(status.stage, Stage::Booting | Stage::Running) {
        return Ok(Sight::Busy(status.stage));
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
    let parse = |text| MachineConfig::parse(text).map_err(|error| Fault::Silent(error.to_string()));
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
    running.etcd = match running.service("etcd").filter(|_| seat.is_control_plane()) {
        Some(etcd) if etcd.state == "Running" => Etcd::HasData,
        Some(etcd) => match connection.has_etcd_data().await {
            Ok(true) => Etcd::HasData,
            // In any earlier state, its storage may not be mounted yet.
            Ok(false) if etcd.state == "Preparing" || etcd.has_given_up() => Etcd::Empty,
            _ => Etcd::Unknown,
        },
        None => Etcd::Unknown,
    };
    let machine = Machine { connection, hardware, version: Some(version), schematic };
    Ok(Sight::Configured(Box::new(machine), Box::new(running)))
}
