//! Where images go in a cluster: once on shared storage, and once a host on local storage.

use std::collections::BTreeSet;

use async_trait::async_trait;
use serde::Deserialize;
use serde_json::Value;

use super::api::Api;
use super::cluster::Cluster;
use super::templates::Templates;
use super::volumes::Volumes;
use crate::error::{self, Error, Result};
use crate::model::{Format, Minor, Name, Platform, is_dns_name};
use crate::provider::ImageStore;
use crate::provider::images::{ImageAccount, Relabel};
use crate::provider::{ImageLocation, ImageLocations};
use crate::{concurrent, suggest};

/// The first release that imports a disk through the API alone.
const OLDEST: Minor = Minor(8, 4);

#[derive(Clone)]
pub struct Storage {
    pub name: String,
    pub content: Vec<String>,
    is_shared: bool,
    pub is_active: bool,
}

impl Storage {
    pub fn takes(&self, content: &str) -> bool {
        self.content.iter().any(|kind| kind == content)
    }

    pub fn for_disks(self) -> Result<Self> {
        if self.takes("images") {
            return Ok(self);
        }
        Err(Error::input(format!("storage {} does not take disk images", self.name))
            .hint("choose another with `storage:`, or for `publish` with --proxmox-storage"))
    }

    pub fn location(&self, host: &str) -> String {
        if self.is_shared { "shared" } else { host }.into()
    }

    pub fn acl_path(&self) -> String {
        format!("/storage/{}", self.name)
    }
}

/// The enabled storages that the token can see on a host.
pub async fn storages(api: &Api, host: &str) -> Result<Vec<Storage>> {
    let listed = api.host(host).storage().get(Default::default()).await?;
    let enabled = listed.into_iter().filter(|storage| storage.enabled != Some(false));
    Ok(enabled
        .map(|storage| Storage {
            name: storage.storage,
            content: storage.content.split(',').map(String::from).collect(),
            is_shared: storage.shared == Some(true),
            is_active: storage.active != Some(false),
        })
        .collect())
}

pub struct Host {
    pub name: String,
    pub storages: Result<Vec<Storage>>,
}

impl Host {
    fn has(&self, storage: &str) -> Option<&Storage> {
        self.storages.iter().flatten().find(|known| known.name == storage)
    }

    pub(super) fn storage(&self, name: &str) -> Result<Storage> {
        let known = self.storages.as_ref().map_err(Clone::clone)?;
        match self.has(name) {
            Some(storage) if storage.is_active => Ok(storage.clone()),
            Some(_) => Err(Error::failed(format!("storage {name} is not active"))),
            None => Err(Error::input(format!(
                "there is no storage `{name}`, or the token lacks Datastore.Audit on it"
            ))
            .hint(suggest::choice(name, known.iter().map(|storage| &storage.name)))),
        }
    }
}

impl Cluster {
    pub(super) async fn check_version(&self) -> Result<()> {
        let version: Value = self.api.read("/version", Value::Null).await?;
        let release = version["release"].as_str().unwrap_or_default();
        match release.parse::<Minor>() {
            Ok(minor) if minor < OLDEST => Err(Error::input(format!(
                "Proxmox VE {release} cannot import a disk through its API"
            ))
            .hint("upgrade to 8.4 or later")),
            Ok(_) => Ok(()),
            Err(_) => Err(Error::failed("the server does not tell a Proxmox VE version")
                .hint("check the URL")),
        }
    }

    pub(super) async fn hosts(&self) -> Result<Vec<Host>> {
        #[derive(Deserialize)]
        struct Node {
            node: String,
            status: String,
        }
        let mut nodes: Vec<Node> = self.api.read("/nodes", Value::Null).await?;
        nodes.sort_by(|left, right| left.node.cmp(&right.node));
        let named = self.spec.only_hosts.iter().chain(self.spec.hosts.keys());
        error::all(named.filter(|name| !nodes.iter().any(|node| node.node == name.as_ref())).map(
            |name| {
                let hint = suggest::choice(name.as_ref(), nodes.iter().map(|node| &node.node));
                Err::<(), _>(Error::input(format!("the cluster has no host `{name}`")).hint(hint))
            },
        ))?;

        let observe = async |Node { node: name, status }| {
            let offline = || {
                Error::failed(format!("the host is {status}"))
                    .hint("name the others with --proxmox-host")
            };
            let storages =
                if status == "online" { storages(&self.api, &name).await } else { Err(offline()) };
            Host { name, storages }
        };
        Ok(concurrent::join(nodes.into_iter().map(observe)).await)
    }

    /// The names of a host's import storage and, if one is set, of its VM storage.
    pub(super) fn storage_names(&self, host: &Host) -> (&str, Option<&str>) {
        let own =
            self.spec.hosts.iter().find(|(name, _)| name.as_ref() == host.name).map(|(_, own)| own);
        let import =
            own.and_then(|own| own.import_storage.as_ref()).or(self.spec.import_storage.as_ref());
        let disks = own.and_then(|own| own.storage.as_ref()).or(self.spec.storage.as_ref());
        (import.map_or("local", Name::as_ref), disks.map(Name::as_ref))
    }

    pub(super) fn vm_storage(&self, host: &Host) -> Result<Storage> {
        if let (_, Some(name)) = self.storage_names(host) {
            return host.storage(name);
        }
        let known = host.storages.as_ref().map_err(Clone::clone)?;
        let names: Vec<&str> = known
            .iter()
            .filter(|storage| storage.takes("images"))
            .map(|storage| &*storage.name)
            .collect();
        match names[..] {
            [only] => host.storage(only),
            _ => Err(Error::input("it is not clear which storage takes VM disks").hint(format!(
                "set `storage:`, or for `publish` --proxmox-storage; {}",
                suggest::choice("", names)
            ))),
        }
    }

    pub async fn sites(&self, survey: bool) -> Result<ImageLocations> {
        self.check_version().await?;
        let hosts = self.hosts().await?;
        let mut sites = ImageLocations::new();
        // The shared storages that are served already, with the index of each import storage's site.
        let (mut shared_imports, mut shared_disks) =
            (Vec::<(String, usize)>::new(), BTreeSet::new());
        for host in hosts.iter().filter(|host| self.takes_part(host, &hosts, survey)) {
            let disks =
                self.spec.template.then(|| self.vm_storage(host)).filter(|_| !survey).transpose();
            let (import, disks) = match host
                .storage(self.storage_names(host).0)
                .and_then(|import| Ok((import, disks?)))
            {
                Ok(storages) => storages,
                Err(error) => {
                    sites.push((host.name.clone(), Err(error)));
                    continue;
                }
            };
            let volumes =
                Volumes { api: self.api.clone(), host: host.name.clone(), storage: import.clone() };
            let served =
                shared_imports.iter().find(|(name, _)| import.is_shared && *name == import.name);
            let index = served.map_or(sites.len(), |(_, index)| *index);
            if index == sites.len() {
                shared_imports.push((import.name.clone(), index));
                sites.push((
                    volumes.location(),
                    Ok(ImageLocation { store: Box::new(volumes.clone()), derived: Vec::new() }),
                ));
            }
            let shared_name =
                disks.as_ref().filter(|disks| disks.is_shared).map(|disks| disks.name.clone());
            // A template on shared storage may be on any host, even one that is down.
            let sharers = hosts.iter().filter(|other| {
                other.name == host.name
                    || shared_name
                        .as_ref()
                        .is_some_and(|name| other.has(name).is_some() || other.storages.is_err())
            });
            let hosts = sharers.map(|sharer| sharer.name.clone()).collect();
            if (survey || disks.is_some())
                && shared_name.is_none_or(|name| shared_disks.insert(name))
                && let Ok(site) = &mut sites[index].1
            {
                let nics = self.spec.machine.nics();
                site.derived.push(Box::new(Templates { source: volumes, hosts, disks, nics }));
            }
        }
        Ok(sites)
    }

    /// Leaves out a host that the import storage is not meant for, and one that is down while
    /// shared storage serves it anyway.
    fn takes_part(&self, host: &Host, hosts: &[Host], survey: bool) -> bool {
        let only = &self.spec.only_hosts;
        if !only.is_empty() && !only.iter().any(|name| host.name == name.as_ref()) {
            return false;
        }
        let (import, disks) = self.storage_names(host);
        let elsewhere = |name: &str| hosts.iter().find_map(|other| other.has(name));
        let is_shared = |name| elsewhere(name).is_some_and(|storage| storage.is_shared);
        match &host.storages {
            Ok(_) => host.has(import).is_some() || elsewhere(import).is_none() || !only.is_empty(),
            Err(_) => {
                survey || !is_shared(import) || self.spec.template && !disks.is_some_and(is_shared)
            }
        }
    }
}

#[async_trait(?Send)]
impl ImageAccount for Cluster {
    fn takes(&self) -> (Platform, Format) {
        (Platform::NOCLOUD, Format::Qcow2)
    }

    async fn connect(&self, all_stores: bool) -> Result<ImageLocations> {
        self.sites(all_stores).await
    }

    fn check_naming(&self, naming: &Relabel) -> Result<()> {
        match naming.name.as_deref().filter(|name| self.spec.template && !is_dns_name(name)) {
            Some(name) => Err(Error::input(format!("`{name}` cannot be a template's name"))
                .hint("it must be a DNS name: letters, digits, `-` and `.`")),
            None => Ok(()),
        }
    }
}
