//! The clouds, each behind the same narrow roles: a store of images, and a source of machines.

mod hetzner;
mod identity;
mod images;
mod machines;
mod openstack;
mod proxmox;

use std::path::Path;

pub use self::hetzner::{Builders, Leftover};
pub use self::identity::{Contents, ImageId};
pub use self::images::{
    Deletion, DesiredImage, EXPIRY, ImageLocation, ImageLocations, ImageStore, Kind, Labels,
    Operation, PublishedImage, Relabel, State,
};
pub use self::machines::{
    DesiredMachine, DesiredTarget, Inventory, Machine, Network, Owner, ResourceAction,
    ResourceChange, TargetPlan,
};
pub use self::proxmox::api_for_controllers as proxmox_api;
use crate::error::{Error, Result};
use crate::model::{Format, NodeName, Platform};
use crate::project::TargetSpec;
use crate::secret::Secret;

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
    pub async fn connect(&self, survey: bool) -> Result<ImageLocations> {
        match self {
            Self::Hetzner(account) => Ok(account.sites()),
            Self::Proxmox(cluster) => cluster.sites(survey).await,
            Self::OpenStack(account) => account.sites().await,
        }
    }

    /// Reads what it holds of a cluster whose nodes have these names.
    pub async fn inventory(&self, owner: &Owner, names: &[NodeName]) -> Result<Box<dyn Inventory>> {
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
