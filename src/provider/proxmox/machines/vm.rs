//! The API calls on one node's VM. Each step first reads the VM's state, so that no change is made
//! twice after a lost reply or a killed run.

use proxmox_api::nodes::node::qemu::vmid::status::shutdown;
use proxmox_api::nodes::node::qemu::vmid::{self, resize};
use serde_json::{Value, json};

use super::desired::DesiredVm;
use super::mark::Mark;
use super::settings::{SYSTEM_DISK, Settings, disk_size};
use crate::deadline::Deadline;
use crate::error::{Error, Result};
use crate::http::Backoff;
use crate::progress::Task;
use crate::provider::Owner;
use crate::provider::proxmox::api::{self, Api, ApiError};

/// How long a shutdown may take. Talos needs the time to stop its pods and etcd.
const SHUTDOWN_SECONDS: u64 = 300;

#[derive(Clone, Copy)]
pub struct Vm<'a> {
    pub api: &'a Api,
    pub host: &'a str,
    pub vmid: u64,
}

/// What is needed to create a VM's missing disks.
#[derive(Default)]
pub struct DiskSources {
    /// The storage for the disks that do not name one.
    pub storage: String,
    /// The id of the volume to import as the system disk.
    pub image: Option<String>,
}

/// Repeats `step` until it returns true. It waits while another task holds the VM, and retries
/// after a transient error. `what` completes the phrase "waiting for" in errors.
pub async fn until_done(what: &str, step: impl AsyncFn() -> Result<bool, ApiError>) -> Result<()> {
    let (mut deadline, mut backoff) = (Deadline::minutes(30, what), Backoff::default());
    for _ in 0..MAX_STEPS {
        loop {
            match step().await {
                Ok(true) => return Ok(()),
                Ok(false) => break,
                Err(error) if error.is_busy() => deadline.pause().await?,
                Err(error) if error.is_transient && backoff.pause_after_error(&error).await => {}
                Err(error) => return Err(error.into()),
            }
        }
    }
    Err(Error::failed(format!(
        "gave up waiting for {what}, although Proxmox accepted all {MAX_STEPS} steps"
    )))
}

pub fn starts_with_host(settings: &Settings) -> bool {
    settings.get("onboot").is_some_and(|flag| flag == "1")
}

/// Enough steps to resize each disk, and to make a few other changes.
const MAX_STEPS: usize = 30;

#[derive(Clone, Copy, PartialEq)]
enum Switch {
    Start,
    Stop,
    ShutDown,
}

impl Vm<'_> {
    pub(super) fn path(&self, last: &str) -> String {
        format!("/nodes/{}/qemu/{}{last}", self.host, self.vmid)
    }

    /// Returns the settings that the VM will have at its next start. With `is_current`, returns
    /// those that it runs with now. Returns None if the host does not have the VM.
    pub async fn settings(&self, is_current: bool) -> Result<Option<Settings>, ApiError> {
        let query = json!({"current": is_current.then_some(true)});
        let fields: serde_json::Map<String, Value> =
            match self.api.read(&self.path("/config"), query).await {
                Err(error) if error.mentions("does not exist") => return Ok(None),
                fields => fields?,
            };
        let text = |value: Value| value.as_str().map_or_else(|| value.to_string(), String::from);
        Ok(Some(fields.into_iter().map(|(key, value)| (key, text(value))).collect()))
    }

    pub fn mark_in(&self, settings: &Settings) -> Option<Mark> {
        Mark::parse(settings.get("description")?, self.vmid)
    }

    async fn is_running(&self) -> Result<bool, ApiError> {
        Ok(self.api.read::<Value>(&self.path("/status/current"), Value::Null).await?["status"]
            == "running")
    }

    /// Starts, stops or shuts down the VM. If Proxmox's HA manager controls the VM, the task only
    /// queues a request and ends at once. So this also waits for the VM's state to change.
    async fn power(&self, switch: Switch) -> Result<(), ApiError> {
        let status = self.api.vm(self.host, self.vmid)?.status();
        let (verb, task) = match switch {
            Switch::Start => ("start", status.start().post(Default::default()).await?),
            Switch::Stop => ("stop", status.stop().post(Default::default()).await?),
            Switch::ShutDown => {
                let options =
                    shutdown::PostParams { timeout: Some(SHUTDOWN_SECONDS), ..Default::default() };
                ("shut down", status.shutdown().post(options).await?)
            }
        };
        self.api.wait_for_task(&task).await?;
        let mut deadline = Deadline::minutes(10, format!("HA to {verb} VM {}", self.vmid));
        loop {
            let status: Value = self.api.read(&self.path("/status/current"), Value::Null).await?;
            if status["ha"]["managed"] != 1
                || (status["status"] == "running") == (switch == Switch::Start)
            {
                return Ok(());
            }
            deadline.pause().await?;
        }
    }

    async fn settings_if_ours(&self, desired: &DesiredVm<'_>) -> Result<Settings, ApiError> {
        let is_ours = |settings: &Settings| {
            self.mark_in(settings).is_some_and(|mark| {
                mark.belongs_to(desired.owner) && mark.node == desired.machine.name
            })
        };
        let gone = || {
            Error::failed(format!("VM {} is no longer on {}", self.vmid, self.host))
                .hint("run the command again")
        };
        Ok(self.settings(false).await?.filter(is_ours).ok_or_else(gone)?)
    }

    /// Gives the VM the desired disks and settings, and starts it. If the VM is already running,
    /// this skips the changes that need a restart.
    pub async fn converge(
        &self,
        desired: &DesiredVm<'_>,
        sources: &DiskSources,
        task: &Task,
    ) -> Result<()> {
        until_done(&format!("VM {} to be ready", self.vmid), async || {
            let (actual, is_running) =
                (self.settings_if_ours(desired).await?, self.is_running().await?);
            // A task from a killed run may still change the config after we have read it. The
            // digest makes Proxmox refuse our change in that case. Without it, a second import
            // would leave an orphaned disk.
            let with_digest = |mut change: Settings| {
                change.extend(actual.get("digest").map(|digest| ("digest".into(), digest.clone())));
                change
            };
            let disks = desired.new_disks(&actual, &sources.storage, sources.image.as_deref());
            let too_small = desired.disks().into_iter().find(|disk| {
                let is_small = actual
                    .get(&disk.key)
                    .and_then(|value| disk_size(value))
                    .is_some_and(|bytes| bytes < disk.size.bytes());
                is_small && !(is_running && disk.key == SYSTEM_DISK)
            });
            let mut differences = desired.differences(&actual);
            differences.retain(|difference| !(is_running && difference.needs_restart()));
            if !disks.is_empty() {
                task.step("making its disks");
                self.api.post_task(&self.path("/config"), &with_digest(disks)).await?;
            } else if let Some(disk) = too_small {
                task.step(format_args!("growing {} to {}", disk.key, disk.size));
                let size = api::typed(format!("{}M", disk.size.bytes() >> 20))?;
                let options = resize::PutParams::new(api::typed(disk.key.as_str())?, size);
                let task = self.api.vm(self.host, self.vmid)?.resize().put(options).await?;
                self.api.wait_for_task(&task).await?;
            } else if !differences.is_empty() {
                task.step("changing its settings");
                let (set, deleted): (Vec<_>, Vec<_>) =
                    differences.into_iter().partition(|change| change.to.is_some());
                let deleted: Vec<String> = deleted.into_iter().map(|change| change.key).collect();
                let mut change: Settings =
                    set.into_iter().filter_map(|change| Some((change.key, change.to?))).collect();
                change.extend((!deleted.is_empty()).then(|| ("delete".into(), deleted.join(","))));
                self.api.put_task(&self.path("/config"), &with_digest(change)).await?;
            } else if !is_running {
                task.step("starting");
                self.power(Switch::Start).await?;
            } else {
                return Ok(true);
            }
            Ok(false)
        })
        .await
    }

    /// Stops the VM at once, and keeps it from starting with its host.
    pub async fn disable(&self) -> Result<()> {
        until_done(&format!("VM {} to stop", self.vmid), async || {
            let Some(actual) = self.settings(false).await? else { return Ok(true) };
            if self.is_running().await? {
                self.power(Switch::Stop).await?;
            } else if starts_with_host(&actual) {
                self.api
                    .put_task(
                        &self.path("/config"),
                        &Settings::from([("onboot".into(), "0".into())]),
                    )
                    .await?;
            } else {
                return Ok(true);
            }
            Ok(false)
        })
        .await
    }

    /// Shuts the VM down through Proxmox. A reboot from inside the guest would keep the QEMU
    /// process, and so its old settings.
    pub async fn shut_down(&self, desired: &DesiredVm<'_>) -> Result<()> {
        until_done(&format!("VM {} to shut down", self.vmid), async || {
            self.settings_if_ours(desired).await?;
            if !self.is_running().await? {
                return Ok(true);
            }
            self.power(Switch::ShutDown).await?;
            Ok(false)
        })
        .await
    }

    /// Stops and destroys the VM, if it carries the owner's mark. Proxmox deletes only the volumes
    /// that this VMID owns. A CSI driver's volumes belong to another VMID, so they are kept.
    pub async fn destroy(&self, owner: &Owner) -> Result<()> {
        until_done(&format!("VM {} to be destroyed", self.vmid), async || {
            let actual = self.settings(false).await?;
            if actual
                .and_then(|actual| self.mark_in(&actual))
                .is_none_or(|mark| !mark.belongs_to(owner))
            {
                return Ok(true);
            }
            let step = async {
                match self.is_running().await? {
                    true => self.power(Switch::Stop).await,
                    false => {
                        let options =
                            vmid::DeleteParams { purge: Some(true), ..Default::default() };
                        self.api
                            .wait_for_task(
                                &self.api.vm(self.host, self.vmid)?.delete(options).await?,
                            )
                            .await
                    }
                }
            };
            match step.await {
                Err(error) if !error.mentions("does not exist") => Err(error),
                _ => Ok(false),
            }
        })
        .await
    }
}
