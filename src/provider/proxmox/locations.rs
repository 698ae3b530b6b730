//! Decides where images are stored in a Proxmox cluster. A shared storage needs one copy, and a
//! local storage needs a copy on each host.

use std::collections::BTreeSet;

use async_trait::async_trait;

use super::cluster::ProxmoxCluster;
use super::hosts::Host;
use super::templates::Templates;
use super::volumes::Volumes;
use crate::error::{Error, Result};
use crate::model::{Format, Platform, is_dns_name};
use crate::provider::DesiredImage;
use crate::provider::images::ImageAccount;
use crate::provider::{ImageLocation, ImageLocations, ImageStore, Relabel};

impl ProxmoxCluster {
    /// Returns one location for each import storage, with the template stores that are filled from
    /// it. With `all_stores`, it includes a template store for every host, even if the target makes
    /// no templates.
    async fn image_locations(&self, all_stores: bool) -> Result<ImageLocations> {
        self.check_version().await?;
        let hosts = self.hosts().await?;
        let mut locations = ImageLocations::new();
        // Several hosts see the same shared storage, and it must be listed only once.
        // `shared_imports` has each import storage so far, with the index of its location.
        // `shared_disks` has each shared storage that already has a template store.
        let (mut shared_imports, mut shared_disks) =
            (Vec::<(String, usize)>::new(), BTreeSet::new());
        for host in hosts.iter().filter(|host| self.includes_host(host, &hosts, all_stores)) {
            let disks = self
                .spec
                .template
                .then(|| self.vm_storage(host))
                .filter(|_| !all_stores)
                .transpose();
            let (import, disks) = match host
                .storage(self.storage_names(host).0)
                .and_then(|import| Ok((import, disks?)))
            {
                Ok(storages) => storages,
                Err(error) => {
                    locations.push((host.name.clone(), Err(error)));
                    continue;
                }
            };
            let volumes =
                Volumes { api: self.api.clone(), host: host.name.clone(), storage: import.clone() };
            let listed =
                shared_imports.iter().find(|(name, _)| import.is_shared && *name == import.name);
            let index = listed.map_or(locations.len(), |(_, index)| *index);
            if index == locations.len() {
                shared_imports.push((import.name.clone(), index));
                locations.push((
                    volumes.location(),
                    Ok(ImageLocation { store: Box::new(volumes.clone()), derived: Vec::new() }),
                ));
            }
            let shared_name =
                disks.as_ref().filter(|disks| disks.is_shared).map(|disks| disks.name.clone());
            // A template on shared storage may belong to any host, even to one that is down.
            let template_hosts = hosts.iter().filter(|other| {
                other.name == host.name
                    || shared_name.as_ref().is_some_and(|name| {
                        other.find_storage(name).is_some() || other.storages.is_err()
                    })
            });
            let hosts = template_hosts.map(|other| other.name.clone()).collect();
            if (all_stores || disks.is_some())
                && shared_name.is_none_or(|name| shared_disks.insert(name))
                && let Ok(location) = &mut locations[index].1
            {
                let nics = self.spec.machine.nics();
                location.derived.push(Box::new(Templates { source: volumes, hosts, disks, nics }));
            }
        }
        Ok(locations)
    }

    /// Whether the run uses this host. Besides the hosts that `only_hosts` excludes, two kinds are
    /// left out. One is a host that lacks the import storage while other hosts have it. The other
    /// is a host that is down, if shared storage makes its images available anyway.
    fn includes_host(&self, host: &Host, hosts: &[Host], all_stores: bool) -> bool {
        let only_hosts = &self.spec.only_hosts;
        if !only_hosts.is_empty() && !only_hosts.iter().any(|name| host.name == name.as_ref()) {
            return false;
        }
        let (import, disks) = self.storage_names(host);
        let on_any_host = |name: &str| hosts.iter().find_map(|other| other.find_storage(name));
        let is_shared = |name| on_any_host(name).is_some_and(|storage| storage.is_shared);
        match &host.storages {
            Ok(_) => {
                host.find_storage(import).is_some()
                    || on_any_host(import).is_none()
                    || !only_hosts.is_empty()
            }
            Err(_) => {
                all_stores
                    || !is_shared(import)
                    || self.spec.template && !disks.is_some_and(is_shared)
            }
        }
    }
}

#[async_trait(?Send)]
impl ImageAccount for ProxmoxCluster {
    fn takes(&self) -> (Platform, Format) {
        (Platform::NOCLOUD, Format::Qcow2)
    }

    async fn connect(&self, all_stores: bool) -> Result<ImageLocations> {
        self.image_locations(all_stores).await
    }

    fn check_image(&self, _: &DesiredImage) -> Result<()> {
        Ok(())
    }

    fn check_naming(&self, naming: &Relabel) -> Result<()> {
        match naming.name.as_deref().filter(|name| self.spec.template && !is_dns_name(name)) {
            Some(name) => Err(Error::input(format!("`{name}` cannot be a template's name"))
                .hint("it must be a DNS name: letters, digits, `-` and `.`")),
            None => Ok(()),
        }
    }
}
