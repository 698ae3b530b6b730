//! The clouds, each behind the same narrow roles: a store of images, and a source of machines.

mod hetzner;
mod inputs;
mod machines;
mod openstack;
mod proxmox;

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use serde::Serialize;
use time::OffsetDateTime;

pub use self::hetzner::{Builders, Leftover};
pub use self::inputs::{Contents, Inputs};
pub use self::machines::{Deed, Estate, Found, Job, Jobs, MachineOrder, Network, Order, Owner};
pub use self::proxmox::api_for_controllers as proxmox_api;
use crate::error::{Error, Result};
use crate::image::build::Payload;
use crate::image::schematic::Schematic;
use crate::model::{Arch, Format, NodeName, Platform};
use crate::progress::Task;
use crate::project::TargetSpec;
use crate::secret::Secret;

/// How long a run may hold something temporary. After that, any run may remove it.
pub const EXPIRY: Duration = Duration::from_secs(2 * 3600);

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Snapshot,
    Image,
    Volume,
    Template,
}

impl Kind {
    pub fn takes_labels(self) -> bool {
        matches!(self, Self::Snapshot | Self::Image)
    }

    /// A volume's name is what marks it as ours.
    pub fn takes_name(self) -> bool {
        self != Self::Volume
    }
}

/// An image to be made.
pub struct Wanted {
    pub inputs: Inputs,
    pub has_guest_agent: bool,
    pub needs_uefi: bool,
}

impl Wanted {
    pub fn new(inputs: Inputs, schematic: Option<&Schematic>) -> Self {
        let agent = "siderolabs/qemu-guest-agent";
        Self {
            has_guest_agent: schematic
                .is_some_and(|schematic| schematic.extensions().iter().any(|name| name == agent)),
            needs_uefi: inputs.arch == Arch::Arm64
                || inputs.secureboot
                || schematic.is_some_and(Schematic::needs_uefi),
            inputs,
        }
    }
}

/// An image that carries our marks.
#[derive(Clone)]
pub struct Stored {
    /// What Terraform and the cloud's own tools take.
    pub id: String,
    pub name: String,
    pub inputs: Inputs,
    /// Only where a store can hold the same inputs in several formats.
    pub format: Option<Format>,
    pub created: OffsetDateTime,
    pub state: State,
    pub labels: Labels,
    pub is_protected: bool,
}

impl Stored {
    /// Half-made for so long that no run can still be at it.
    pub fn is_abandoned(&self) -> bool {
        self.state == State::Unfinished && self.created + EXPIRY < OffsetDateTime::now_utc()
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Ready,
    /// Being made, or left half-made.
    Unfinished,
    /// Once ready, and since withdrawn by someone else.
    Disabled,
}

/// A change to what a ready image is called and labelled.
#[derive(Default, PartialEq)]
pub struct Relabel {
    pub name: Option<String>,
    pub set: Labels,
    pub remove: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Intent {
    Publish,
    Delete,
}

/// One place that holds images: a Hetzner project, a Glance region, a Proxmox storage.
#[async_trait(?Send)]
pub trait ImageStore {
    fn kind(&self) -> Kind;

    fn location(&self) -> String;

    /// Only ours, and all of them or an error.
    async fn list(&self) -> Result<Vec<Stored>>;

    /// Reports what is sure to stop `intent`, and changes nothing.
    async fn check(&self, intent: Intent) -> Result<()>;

    /// Returns a verified image, having removed everything temporary even if it fails.
    async fn publish(&self, wanted: &Wanted, payload: &Payload, task: &Task) -> Result<Stored>;

    async fn relabel(&self, image: &Stored, change: &Relabel) -> Result<()>;

    /// The ids of those that a machine was made from and still refers to.
    async fn in_use(&self, images: &[Stored]) -> Result<HashSet<String>>;

    async fn delete(&self, image: &Stored) -> Result<Deletion>;

    /// None if the store borrows nothing to make an image.
    fn builders(&self) -> Option<Builders<'_>>;
}

pub enum Deletion {
    Deleted,
    /// The cloud refused, because something depends on the image.
    InUse,
}

/// A store, and those whose images are made from its own.
pub struct Site {
    pub store: Box<dyn ImageStore>,
    pub derived: Vec<Box<dyn ImageStore>>,
}

impl Site {
    pub fn stores(&self) -> impl Iterator<Item = &dyn ImageStore> {
        [&self.store].into_iter().chain(&self.derived).map(Box::as_ref)
    }
}

/// Each location of a target, or why that one cannot be used.
pub type Sites = Vec<(String, Result<Site>)>;

/// A target with its credentials read, and nothing sent yet.
pub enum Cloud {
    Hetzner(Box<hetzner::Account>),
    Proxmox(Box<proxmox::Cluster>),
    OpenStack(Box<openstack::Account>),
}

impl Cloud {
    /// Paths in `spec` are relative to `dir`.
    pub fn configure(spec: &TargetSpec, dir: &Path) -> Result<Self> {
        Ok(match spec {
            TargetSpec::Hetzner(spec) => Self::Hetzner(hetzner::Account::new(spec)?.into()),
            TargetSpec::Proxmox(spec) => Self::Proxmox(proxmox::Cluster::new(spec, dir)?.into()),
            TargetSpec::OpenStack(spec) => Self::OpenStack(openstack::Account::new(spec)?.into()),
            TargetSpec::Existing(_) | TargetSpec::Pxe(_) => {
                return Err(Error::input("a target of this type holds no images"));
            }
        })
    }

    /// Whether the environment names an account of this type.
    pub fn is_in_environment(spec: &TargetSpec) -> bool {
        let variables: &[&str] = match spec {
            TargetSpec::Hetzner(_) => &["HCLOUD_TOKEN", "HCLOUD_CONTEXT"],
            TargetSpec::Proxmox(_) => &["PROXMOX_VE_ENDPOINT"],
            TargetSpec::OpenStack(_) => &["OS_CLOUD", "OS_AUTH_URL"],
            TargetSpec::Existing(_) | TargetSpec::Pxe(_) => &[],
        };
        variables.iter().any(|name| crate::secret::env(name).is_some())
    }

    /// The platform, and the format of the file that it is sent.
    pub fn takes(&self) -> (Platform, Format) {
        match self {
            Self::Hetzner(_) => (Platform::HCLOUD, Format::RawXz),
            Self::Proxmox(_) => (Platform::NOCLOUD, Format::Qcow2),
            Self::OpenStack(account) => (Platform::OPENSTACK, account.format),
        }
    }

    /// Refuses a name or labels that the cloud would.
    pub fn check_naming(&self, naming: &Relabel) -> Result<()> {
        match self {
            Self::Hetzner(_) => hetzner::check_labels(&naming.set),
            Self::Proxmox(cluster) => cluster.check_name(naming.name.as_deref()),
            Self::OpenStack(_) => openstack::check_naming(naming),
        }
    }

    /// Finds its locations, by reads alone. With `survey`, it includes every store that may hold
    /// something of ours, and not only those that would be published to.
    pub async fn connect(&self, survey: bool) -> Result<Sites> {
        match self {
            Self::Hetzner(account) => Ok(account.sites()),
            Self::Proxmox(cluster) => cluster.sites(survey).await,
            Self::OpenStack(account) => account.sites().await,
        }
    }

    /// Reads what it holds of a cluster whose nodes have these names.
    pub async fn estate(&self, owner: &Owner, names: &[NodeName]) -> Result<Box<dyn Estate>> {
        match self {
            Self::Hetzner(account) => Ok(Box::new(account.servers(owner).await?)),
            Self::Proxmox(cluster) => Ok(Box::new(cluster.vms(owner, names).await?)),
            Self::OpenStack(_) => Err(Error::input("a target of this type makes no machines")),
        }
    }
}

/// The token that `user`, inside the cluster, gets for a target. It is never talosimg's own.
pub fn cluster_token(target: &TargetSpec, variable: Option<&str>, user: &str) -> Result<Secret> {
    let (default, own) = match target {
        TargetSpec::Hetzner(spec) => ("TALOSIMG_HCLOUD_CLUSTER_TOKEN", hetzner::token(spec).ok()),
        TargetSpec::Proxmox(spec) => {
            ("TALOSIMG_PROXMOX_CLUSTER_TOKEN", Secret::from_env(proxmox::token_variable(spec)))
        }
        _ => return Err(Error::input(format!("{user} has no use for a target of this type"))),
    };
    let (variable, hint) =
        (variable.unwrap_or(default), "make a second API token, which can be revoked by itself");
    match Secret::from_env(variable) {
        None => Err(Error::input(format!("{user} needs a token in {variable}")).hint(hint)),
        token if token == own => {
            Err(Error::input(format!("{variable} holds talosimg's own token")).hint(hint))
        }
        Some(token) => Ok(token),
    }
}
