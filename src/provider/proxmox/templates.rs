//! VM templates as an image store. Each is made from the file that [`Volumes`] holds.

use std::collections::HashSet;

use async_trait::async_trait;
use serde_json::{Value, json};
use time::OffsetDateTime;

use super::api::{self, Setback, persist};
use super::privileges::{self, VM_PRIVILEGES};
use super::properties::split_tags;
use super::sites::{self, Storage};
use super::template::{Config, Mark, TAG, Vm};
use super::volumes::Volumes;
use crate::error::{Error, Problems, Result};
use crate::image::build::Payload;
use crate::interrupt::{self, Owed};
use crate::progress::Task;
use crate::project::NicSpec;
use crate::provider::{
    Builders, Deletion, ImageStore, Intent, Kind, Relabel, State, Stored, Wanted,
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

fn stored(mark: Mark, config: &Config) -> Stored {
    Stored {
        id: mark.vmid.to_string(),
        name: config.name.clone(),
        inputs: mark.inputs,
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

    async fn find(&self, image: &Stored) -> Result<Option<(Vm<'_>, Mark)>> {
        let mut marked = self.marked().await?.into_iter().map(|(vm, mark, _)| (vm, mark));
        Ok(marked.find(|(vm, mark)| vm.vmid.to_string() == image.id && mark.inputs == image.inputs))
    }

    async fn ready(&self, wanted: &Wanted) -> Result<Option<Stored>> {
        Ok(self
            .list()
            .await?
            .into_iter()
            .find(|image| image.inputs == wanted.inputs && image.state == State::Ready))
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
        wanted: &Wanted,
        volume: &Stored,
        task: &Task,
    ) -> Result<Stored, Setback> {
        let Volumes { api, host, .. } = &self.source;
        let turn = api.allocating.lock().await;
        let vm = Vm { api, host, vmid: self.next_vmid().await? };
        let mark = Mark {
            vmid: vm.vmid,
            inputs: wanted.inputs.clone(),
            created: OffsetDateTime::now_utc().unix_timestamp(),
            run: format!("{:016x}", fastrand::u64(..)),
            is_ready: false,
        };
        let _owed = Owed::new(format!("the half-made Proxmox VM {} on {host}", vm.vmid));
        task.step(format_args!("creating VM {}", vm.vmid));
        let created = vm.create(&mark, wanted, &self.nics).await;
        drop(turn);
        let created = match created {
            // Someone else took the id first, and their VM is not ours to wait for.
            Err(setback) if setback.says("already exists") => return Err(setback.passing()),
            created => created,
        };
        let made = async {
            api.finish(&created?).await?;
            task.step("importing the disk");
            vm.import(&volume.id, &self.disks()?.name, wanted.inputs.secureboot).await?;
            // A parallel job's upload writes over the file in place.
            if self
                .source
                .find_ready(&wanted.inputs)
                .await?
                .is_none_or(|now| now.created != volume.created)
            {
                return Err(Setback::from(Error::failed(
                    "the image file changed while it was imported",
                ))
                .passing());
            }
            vm.make_template().await?;
            // A parallel job may have come first.
            if self.ready(wanted).await?.is_none() {
                persist(async || vm.mark(&Mark { is_ready: true, ..mark.clone() }).await).await?;
            }
            let lost = || Error::failed(format!("template {} has disappeared", vm.vmid));
            Ok::<_, Setback>(self.ready(wanted).await?.ok_or_else(lost)?)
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

    async fn list(&self) -> Result<Vec<Stored>> {
        Ok(self
            .marked()
            .await?
            .into_iter()
            .map(|(_, mark, config)| stored(mark, &config))
            .collect())
    }

    async fn check(&self, intent: Intent) -> Result<()> {
        let api = &self.source.api;
        if intent == Intent::Delete {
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

    async fn publish(&self, wanted: &Wanted, _: &Payload, task: &Task) -> Result<Stored> {
        persist(async || {
            let gone =
                || Setback::from(Error::failed("the uploaded image is no longer whole")).passing();
            let volume = self.source.find_ready(&wanted.inputs).await?.ok_or_else(gone)?;
            self.attempt(wanted, &volume, task).await
        })
        .await
    }

    async fn relabel(&self, image: &Stored, change: &Relabel) -> Result<()> {
        match (self.find(image).await?, &change.name) {
            (Some((vm, _)), Some(name)) => persist(async || vm.rename(name).await).await,
            _ => Err(Error::failed(format!("template {} cannot be renamed", image.id))),
        }
    }

    /// A linked clone's volume is named after its base.
    async fn in_use(&self, images: &[Stored]) -> Result<HashSet<String>> {
        let (Volumes { api, host, .. }, mut used) = (&self.source, HashSet::new());
        for storage in sites::storages(api, host)
            .await?
            .iter()
            .filter(|storage| storage.is_active && storage.takes("images"))
        {
            let path = format!("/nodes/{host}/storage/{}/content", storage.name);
            for volume in api.read::<Vec<Value>>(&path, json!({"content": "images"})).await? {
                let id = volume["volid"].as_str().unwrap_or_default();
                let is_base = |image: &&Stored| {
                    id.split_once(&format!("base-{}-", image.id))
                        .is_some_and(|(_, rest)| rest.contains('/'))
                };
                used.extend(images.iter().filter(is_base).map(|image| image.id.clone()));
            }
        }
        Ok(used)
    }

    async fn delete(&self, image: &Stored) -> Result<Deletion> {
        match self.find(image).await? {
            Some((vm, mark)) => vm.destroy(&mark.run).await,
            None => Ok(Deletion::Deleted),
        }
    }

    fn builders(&self) -> Option<Builders<'_>> {
        None
    }
}
