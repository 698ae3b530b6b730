//! VM templates as an image store. Each is made from the file that [`Volumes`] holds.

use std::collections::HashSet;

use async_trait::async_trait;
use serde_json::{Value, json};
use time::OffsetDateTime;

use super::api::{self, ApiError, persist};
use super::hosts::{self, Storage};
use super::machine_keys::NicSpec;
use super::privileges::{self, VM_PRIVILEGES};
use super::properties::split_tags;
use super::template_vm::{Config, Mark, TAG, Vm};
use super::volumes::Volumes;
use crate::error::{Error, Problems, Result};
use crate::image::build::Payload;
use crate::interrupt::{self, PendingCleanup};
use crate::progress::Task;
use crate::provider::images::TemporaryResource;
use crate::provider::{
    Deletion, DesiredImage, ImageStore, Kind, Operation, PublishedImage, Relabel, State,
};

pub struct Templates {
    /// New templates are made on its host.
    pub source: Volumes,
    /// Where to look for them.
    pub hosts: Vec<String>,
    /// None if this store is only being surveyed.
    pub disks: Option<Storage>,
    pub nics: Vec<NicSpec>,
}

fn stored(mark: Mark, config: &Config) -> PublishedImage {
    PublishedImage {
        id: mark.vmid.to_string(),
        name: config.name.clone(),
        identity: mark.identity,
        format: None,
        created: OffsetDateTime::from_unix_timestamp(mark.created)
            .unwrap_or_else(|_| OffsetDateTime::now_utc()),
        state: match (mark.is_ready, config.is_template()) {
            (true, true) => State::Ready,
            (true, false) => State::Disabled,
            (false, _) => State::Unfinished,
        },
        labels: Default::default(),
        is_protected: config.is_protected(),
    }
}

impl Templates {
    /// Asks each host, since the cluster's own list of VMs lags.
    async fn marked(&self) -> Result<Vec<(Vm<'_>, Mark, Config)>> {
        let (api, mut found) = (&self.source.api, Vec::new());
        for host in &self.hosts {
            let vms: Vec<Value> = api.read(&format!("/nodes/{host}/qemu"), Value::Null).await?;
            let is_tagged = |vm: &&Value| {
                vm["tags"].as_str().is_some_and(|tags| split_tags(tags).any(|tag| tag == TAG))
            };
            for vmid in vms.iter().filter(is_tagged).filter_map(|vm| api::number(&vm["vmid"])) {
                let vm = Vm { api, host, vmid };
                found.extend(vm.marked().await?.map(|(mark, config)| (vm, mark, config)));
            }
        }
        Ok(found)
    }

    async fn find(&self, image: &PublishedImage) -> Result<Option<(Vm<'_>, Mark)>> {
        let mut marked = self.marked().await?.into_iter().map(|(vm, mark, _)| (vm, mark));
        Ok(marked
            .find(|(vm, mark)| vm.vmid.to_string() == image.id && mark.identity == image.identity))
    }

    async fn ready(&self, desired: &DesiredImage) -> Result<Option<PublishedImage>> {
        Ok(self
            .list()
            .await?
            .into_iter()
            .find(|image| image.identity == desired.identity && image.state == State::Ready))
    }

    fn disks(&self) -> Result<&Storage> {
        self.disks
            .as_ref()
            .ok_or_else(|| Error::input("templates are not enabled").hint("add --template"))
    }

    async fn next_vmid(&self) -> Result<u64> {
        let next = api::number(&self.source.api.read("/cluster/nextid", Value::Null).await?);
        next.ok_or_else(|| Error::failed("Proxmox names no free VMID"))
    }

    /// Makes a template from nothing, or leaves nothing.
    async fn attempt(
        &self,
        desired: &DesiredImage,
        volume: &PublishedImage,
        task: &Task,
    ) -> Result<PublishedImage, ApiError> {
        let Volumes { api, host, .. } = &self.source;
        let turn = api.allocating.lock().await;
        let vm = Vm { api, host, vmid: self.next_vmid().await? };
        let mark = Mark {
            vmid: vm.vmid,
            identity: desired.identity.clone(),
            created: OffsetDateTime::now_utc().unix_timestamp(),
            run: format!("{:016x}", fastrand::u64(..)),
            is_ready: false,
        };
        let _pending_cleanup =
            PendingCleanup::new(format!("the half-made Proxmox VM {} on {host}", vm.vmid));
        task.step(format_args!("creating VM {}", vm.vmid));
        let created = vm.create(&mark, desired, &self.nics).await;
        drop(turn);
        let created = match created {
            // Someone else took the id first, and their VM is not ours to wait for.
            Err(error) if error.says("already exists") => return Err(error.transient()),
            created => created,
        };
        let made = async {
            api.finish(&created?).await?;
            task.step("importing the disk");
            vm.import(&volume.id, &self.disks()?.name, desired.identity.secureboot).await?;
            // A parallel job's upload writes over the file in place.
            if self
                .source
                .find_ready(&desired.identity)
                .await?
                .is_none_or(|now| now.created != volume.created)
            {
                return Err(ApiError::from(Error::failed(
                    "the image file changed while it was imported",
                ))
                .transient());
            }
            vm.make_template().await?;
            // A parallel job may have come first.
            if self.ready(desired).await?.is_none() {
                persist(async || vm.mark(&Mark { is_ready: true, ..mark.clone() }).await).await?;
            }
            let lost = || Error::failed(format!("template {} has disappeared", vm.vmid));
            Ok::<_, ApiError>(self.ready(desired).await?.ok_or_else(lost)?)
        }
        .await;
        if !made.as_ref().is_ok_and(|template| template.id == vm.vmid.to_string()) {
            let left = format!("the half-made VM {} is left on {host}", vm.vmid);
            if let Err(leak) = interrupt::clean_up(async || vm.destroy(&mark.run).await).await {
                return Err(made
                    .err()
                    .map(Error::from)
                    .into_iter()
                    .fold(leak.context(left), Error::and)
                    .into());
            }
        }
        made
    }
}

#[async_trait(?Send)]
impl ImageStore for Templates {
    fn kind(&self) -> Kind {
        Kind::Template
    }

    fn location(&self) -> String {
        let host = &self.source.host;
        self.disks.as_ref().map_or(host.clone(), |disks| disks.location(host))
    }

    async fn list(&self) -> Result<Vec<PublishedImage>> {
        Ok(self
            .marked()
            .await?
            .into_iter()
            .map(|(_, mark, config)| stored(mark, &config))
            .collect())
    }

    async fn check(&self, operation: Operation) -> Result<()> {
        let api = &self.source.api;
        if operation == Operation::Delete {
            let paths =
                self.marked().await?.into_iter().map(|(vm, ..)| format!("/vms/{}", vm.vmid));
            return privileges::check(
                api,
                &paths.map(|path| (path, &VM_PRIVILEGES[..1])).collect::<Vec<_>>(),
            )
            .await;
        }
        let (disks, mut problems) = (self.disks()?, Problems::default());
        problems.keep(disks.clone().for_disks());
        let mut needs = vec![
            ("/vms".to_owned(), &VM_PRIVILEGES[..]),
            (disks.acl_path(), &["Datastore.AllocateSpace"]),
        ];
        needs.extend(
            self.nics
                .iter()
                .filter_map(privileges::for_bridge)
                .map(|path| (path, &["SDN.Use"][..])),
        );
        problems.keep(privileges::check(api, &needs).await);
        problems.finish()
    }

    async fn publish(
        &self,
        desired: &DesiredImage,
        _: &Payload,
        task: &Task,
    ) -> Result<PublishedImage> {
        persist(async || {
            let gone = || {
                ApiError::from(Error::failed("the uploaded image is no longer whole")).transient()
            };
            let volume = self.source.find_ready(&desired.identity).await?.ok_or_else(gone)?;
            self.attempt(desired, &volume, task).await
        })
        .await
    }

    async fn relabel(&self, image: &PublishedImage, change: &Relabel) -> Result<()> {
        match (self.find(image).await?, &change.name) {
            (Some((vm, _)), Some(name)) => persist(async || vm.rename(name).await).await,
            _ => Err(Error::failed(format!("template {} cannot be renamed", image.id))),
        }
    }

    /// A linked clone's volume is named after its base.
    async fn in_use(&self, images: &[PublishedImage]) -> Result<HashSet<String>> {
        let (Volumes { api, host, .. }, mut used) = (&self.source, HashSet::new());
        for storage in hosts::storages(api, host)
            .await?
            .iter()
            .filter(|storage| storage.is_active && storage.takes("images"))
        {
            let path = format!("/nodes/{host}/storage/{}/content", storage.name);
            for volume in api.read::<Vec<Value>>(&path, json!({"content": "images"})).await? {
                let id = volume["volid"].as_str().unwrap_or_default();
                let is_base = |image: &&PublishedImage| {
                    id.split_once(&format!("base-{}-", image.id))
                        .is_some_and(|(_, rest)| rest.contains('/'))
                };
                used.extend(images.iter().filter(is_base).map(|image| image.id.clone()));
            }
        }
        Ok(used)
    }

    async fn delete(&self, image: &PublishedImage) -> Result<Deletion> {
        match self.find(image).await? {
            Some((vm, mark)) => vm.destroy(&mark.run).await,
            None => Ok(Deletion::Deleted),
        }
    }

    async fn expired(&self) -> Result<Vec<TemporaryResource>> {
        Ok(Vec::new())
    }

    async fn delete_expired(&self, resource: &TemporaryResource) -> Result<()> {
        Err(resource.not_found())
    }
}
