//! One template VM: the mark that identifies it as ours, and the API calls that create and destroy
//! it.

use std::collections::HashMap;

use proxmox_api::nodes::node::qemu::vmid::{self, VmidClient, config};
use proxmox_api::nodes::node::qemu::{self, Bios, Ostype, Scsihw};
use serde::Deserialize;
use serde_json::Value;

use super::api::{self, Api, ApiError, typed};
use super::machine_keys::NicSpec;
use crate::deadline::Deadline;
use crate::error::Result;
use crate::provider::{Deletion, DesiredImage, ImageId};

pub const TAG: &str = "talosimg";

/// The line in a VM's description that identifies the VM as one of our templates. A clone inherits
/// the tags and the description. So the line includes the VMID, and counts only on the VM that has
/// that id.
#[derive(Clone, PartialEq)]
pub struct TemplateMark {
    pub vmid: u64,
    pub identity: ImageId,
    pub created: i64,
    /// A random id of the attempt that created the VM.
    pub run: String,
    pub is_ready: bool,
}

impl TemplateMark {
    fn line(&self) -> String {
        let Self { vmid, identity, created, run, is_ready } = self;
        format!(
            "{TAG} vmid={vmid} image={} created={created} run={run} ready={is_ready}",
            identity.stem()
        )
    }

    fn description(&self) -> String {
        format!("A Talos template. talosimg knows it by the next line.\n\n{}", self.line())
    }

    fn parse(description: &str) -> Option<Self> {
        let line = description.lines().find_map(|line| line.strip_prefix("talosimg vmid="))?;
        let (vmid, rest) = line.split_once(' ')?;
        let fields: HashMap<&str, &str> =
            rest.split_whitespace().filter_map(|field| field.split_once('=')).collect();
        Some(Self {
            vmid: vmid.parse().ok()?,
            identity: ImageId::from_stem(fields.get("image")?)?,
            created: fields.get("created")?.parse().ok()?,
            run: fields.get("run")?.to_string(),
            is_ready: fields.get("ready")?.parse().ok()?,
        })
    }
}

#[derive(Deserialize)]
pub struct Config {
    #[serde(default)]
    pub name: String,
    #[serde(default)]
    description: String,
    lock: Option<String>,
    #[serde(default)]
    template: Value,
    #[serde(default)]
    protection: Value,
}

impl Config {
    pub fn is_template(&self) -> bool {
        api::number(&self.template) == Some(1)
    }

    pub fn is_protected(&self) -> bool {
        api::number(&self.protection) == Some(1)
    }
}

pub struct TemplateVm<'a> {
    pub api: &'a Api,
    pub host: &'a str,
    pub vmid: u64,
}

impl TemplateVm<'_> {
    fn client(&self) -> Result<VmidClient<&Api>> {
        self.api.vm(self.host, self.vmid)
    }

    async fn config(&self) -> Result<Option<Config>, ApiError> {
        match self
            .api
            .read(&format!("/nodes/{}/qemu/{}/config", self.host, self.vmid), Value::Null)
            .await
        {
            Err(error) if error.mentions("does not exist") => Ok(None),
            config => config.map(Some),
        }
    }

    /// Returns None if the VM does not exist or is not ours.
    pub async fn mark_and_config(&self) -> Result<Option<(TemplateMark, Config)>> {
        Ok(self.config().await?.and_then(|config| Some((self.mark_in(&config)?, config))))
    }

    fn mark_in(&self, config: &Config) -> Option<TemplateMark> {
        TemplateMark::parse(&config.description).filter(|mark| mark.vmid == self.vmid)
    }

    /// Starts to create the VM, and returns the task's id.
    ///
    /// The VM gets no disks yet. While Proxmox creates a VM, its config holds only a lock and no
    /// mark. If the creation included the import, nobody could tell whose VM it is for that long.
    pub async fn create(
        &self,
        mark: &TemplateMark,
        desired: &DesiredImage,
        nics: &[NicSpec],
    ) -> Result<String, ApiError> {
        let nic = |nic: &NicSpec| super::properties::net(nic, None);
        let settings = qemu::PostParams {
            name: Some(mark.identity.title()),
            tags: Some(TAG.into()),
            description: Some(typed(mark.description())?),
            // The default CPU type, kvm64, cannot run Talos.
            cpu: Some("x86-64-v2-AES".into()),
            cores: std::num::NonZero::new(2),
            memory: Some("4096".into()),
            balloon: Some(0),
            bios: Some(Bios::Ovmf),
            machine: Some("q35".into()),
            ostype: Some(Ostype::L26),
            // virtio-scsi-single is known to hang Talos's bootstrap.
            scsihw: Some(Scsihw::VirtioScsiPci),
            serials: [(0, typed("socket".to_owned())?)].into(),
            agent: desired.has_guest_agent.then(|| "enabled=1".into()),
            nets: (0..).zip(nics.iter().map(nic)).collect(),
            ..qemu::PostParams::new(typed(i128::from(self.vmid))?)
        };
        self.api.host(self.host).qemu().post(settings).await
    }

    /// Imports `volume` as the system disk. Also adds the EFI disk, and a TPM for Secure Boot.
    pub async fn import(
        &self,
        volume: &str,
        storage: &str,
        secureboot: bool,
    ) -> Result<(), ApiError> {
        let disks = config::PostParams {
            scsis: [(0, format!("{storage}:0,import-from={volume},discard=on"))].into(),
            // Proxmox's pre-enrolled Secure Boot keys do not cover Talos, which enrols its own.
            efidisk0: Some(format!("{storage}:1,efitype=4m,pre-enrolled-keys=0")),
            tpmstate0: secureboot.then(|| format!("{storage}:1,version=v2.0")),
            boot: Some("order=scsi0".into()),
            ..Default::default()
        };
        self.api.wait_if_task(self.client()?.config().post(disks).await?).await
    }

    pub async fn make_template(&self) -> Result<(), ApiError> {
        self.api.wait_for_task(&self.client()?.template().post(Default::default()).await?).await
    }

    pub async fn set_mark(&self, mark: &TemplateMark) -> Result<(), ApiError> {
        let description = Some(typed(mark.description())?);
        self.client()?.config().put(config::PutParams { description, ..Default::default() }).await
    }

    pub async fn rename(&self, name: &str) -> Result<(), ApiError> {
        self.client()?
            .config()
            .put(config::PutParams { name: Some(name.into()), ..Default::default() })
            .await
    }

    /// Destroys the VM if its mark has this `run`. If another task holds the VM, it waits for that
    /// task to end.
    pub async fn destroy(&self, run: &str) -> Result<Deletion> {
        let mut deadline =
            Deadline::minutes(15, format_args!("VM {} to be free for deletion", self.vmid));
        loop {
            let attempt = match self.config().await? {
                Some(config) if config.lock.is_some() && config.description.is_empty() => None,
                Some(config) if self.mark_in(&config).is_some_and(|mark| mark.run == run) => {
                    Some(self.destroy_now().await)
                }
                _ => return Ok(Deletion::Deleted),
            };
            match attempt {
                Some(Ok(())) => return Ok(Deletion::Deleted),
                Some(Err(error)) if error.mentions("still in use") => return Ok(Deletion::InUse),
                Some(Err(error)) if !error.is_transient => return Err(error.into()),
                _ => deadline.pause().await?,
            }
        }
    }

    async fn destroy_now(&self) -> Result<(), ApiError> {
        let with_purge = vmid::DeleteParams { purge: Some(true), ..Default::default() };
        self.api.wait_for_task(&self.client()?.delete(with_purge).await?).await
    }
}
