//! Where images go in a cluster: once on shared storage, and once a host on local storage.

use std::collections::BTreeSet;

use async_trait::async_trait;

use super::cluster::Cluster;
use super::hosts::Host;
use super::templates::Templates;
use super::volumes::Volumes;
use crate::error::{Error, Result};
use crate::model::{Format, Platform, is_dns_name};
use crate::provider::images::ImageAccount;
use crate::provider::{ImageLocation, ImageLocations, ImageStore, Relabel};

impl Cluster {
    async fn sites(&self, survey: bool) -> Result<ImageLocations> {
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
