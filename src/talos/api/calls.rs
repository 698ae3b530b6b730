//! The calls for a node's config, services, reboots and resets.

use std::fmt;

use super::connection::{CALL_DEADLINE, check};
use super::messages::{self, ApplyRequest, Data, PathRequest};
use super::{ApiError, Connection};
use crate::secret::Secret;

pub struct Applied {
    /// Whether the node reboots for this config. It has no meaning in maintenance mode.
    pub reboots: bool,
    pub warnings: Vec<String>,
}

#[derive(Clone)]
pub struct Service {
    pub id: String,
    pub state: String,
    pub is_healthy: bool,
    pub last_event: String,
}

/// What a reset wipes. Disks other than the system disk are never touched.
#[derive(Clone, Copy, PartialEq)]
pub enum Wipe {
    /// Wipes the config and the data. The node comes back in maintenance mode.
    Data,
    /// Wipes /var, which holds etcd's data. The node comes back with its config.
    Var,
    SystemDisk,
}

impl fmt::Display for Wipe {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Data => "wipes its config and data, and keeps Talos",
            Self::Var => "wipes /var, with etcd's data and any local volumes, and keeps its config",
            Self::SystemDisk => "wipes its system disk",
        })
    }
}

impl Service {
    /// Whether etcd has stopped waiting for a cluster to join. It waits for half an hour, and does
    /// not try again until a reboot.
    pub fn has_given_up(&self) -> bool {
        self.state == "Failed" && self.last_event.to_ascii_lowercase().contains("pre stage")
    }
}

impl fmt::Display for Service {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} is {}", self.id, self.state)?;
        if self.last_event.is_empty() { Ok(()) } else { write!(f, ": {}", self.last_event) }
    }
}

impl Connection {
    /// The node's Talos version. Before Talos 1.13, a node in maintenance mode does not answer this
    /// call.
    pub async fn version(&self) -> Result<String, ApiError> {
        let method = "/machine.MachineService/Version";
        let reply = self.unary::<messages::Versions>(method, (), CALL_DEADLINE).await?;
        Ok(reply.version.unwrap_or_default().tag)
    }

    /// Validates a config on a node in maintenance mode. It uses `auto` mode, because maintenance
    /// mode has no `try` mode before Talos 1.13.
    pub async fn dry_run_first(&self, config: &Secret) -> Result<Applied, ApiError> {
        self.send_config(config, messages::MODE_AUTO, true).await
    }

    /// Validates a config on a configured node, and learns whether it needs a reboot.
    ///
    /// It uses `try` mode, because in any other mode even a dry run cancels the pending rollback of
    /// a config that someone applied in `try` mode. In `try` mode Talos refuses a change that needs
    /// a reboot, but only after it has found the config valid.
    pub async fn dry_run(&self, config: &Secret) -> Result<Applied, ApiError> {
        match self.send_config(config, messages::MODE_TRY, true).await {
            Err(ApiError::Refused(_, text))
                if text.contains("can't be applied in immediate mode") =>
            {
                Ok(Applied { reboots: true, warnings: Vec::new() })
            }
            result => result,
        }
    }

    /// Applies a config. Success means only that the node has accepted it.
    pub async fn apply(&self, config: &Secret) -> Result<Applied, ApiError> {
        self.send_config(config, messages::MODE_AUTO, false).await
    }

    /// Applies a config, unless the node would have to reboot for it.
    pub async fn apply_without_reboot(&self, config: &Secret) -> Result<Applied, ApiError> {
        self.send_config(config, messages::MODE_NO_REBOOT, false).await
    }

    async fn send_config(
        &self,
        config: &Secret,
        mode: i32,
        dry_run: bool,
    ) -> Result<Applied, ApiError> {
        let method = "/machine.MachineService/ApplyConfiguration";
        let request = ApplyRequest { data: config.expose().into(), mode, dry_run };
        let reply = self.unary::<messages::Applications>(method, request, CALL_DEADLINE).await?;
        Ok(Applied { reboots: reply.mode == messages::MODE_REBOOT, warnings: reply.warnings })
    }

    pub async fn reboot(&self) -> Result<(), ApiError> {
        let method = "/machine.MachineService/Reboot";
        self.unary::<messages::Acknowledgements>(method, (), CALL_DEADLINE).await.map(drop)
    }

    /// Wipes the node and reboots it. The node is not drained, and does not leave etcd.
    pub async fn reset(&self, wipe: Wipe) -> Result<(), ApiError> {
        let labels = match wipe {
            Wipe::SystemDisk => Vec::new(),
            Wipe::Data => {
                [vec!["STATE"], self.var_partitions(&["ETCD", "CRI", "KUBELET", "LOG"]).await?]
                    .concat()
            }
            Wipe::Var => self.var_partitions(&["ETCD"]).await?,
        };
        let partitions = labels
            .iter()
            .map(|&label| messages::Partition { label: label.into(), wipe: true })
            .collect();
        let request =
            messages::ResetRequest { reboot: true, partitions, mode: messages::MODE_SYSTEM_DISK };
        self.unary::<messages::Acknowledgements>(
            "/machine.MachineService/Reset",
            request,
            CALL_DEADLINE,
        )
        .await
        .map(drop)
    }

    /// Returns once the kubelet has stopped, and has been started again.
    pub async fn restart_kubelet(&self) -> Result<(), ApiError> {
        let (method, request) = (
            "/machine.MachineService/ServiceRestart",
            messages::ServiceRequest { id: "kubelet".into() },
        );
        self.unary::<messages::Acknowledgements>(method, request, CALL_DEADLINE * 4).await.map(drop)
    }

    pub async fn services(&self) -> Result<Vec<Service>, ApiError> {
        let method = "/machine.MachineService/ServiceList";
        let reply = self.unary::<messages::ServiceLists>(method, (), CALL_DEADLINE).await?;
        let services = reply.services.into_iter().map(|service| {
            let last = service.events.unwrap_or_default().events.pop().unwrap_or_default();
            Service {
                is_healthy: service.state == "Running"
                    && service.health.is_some_and(|health| health.healthy),
                id: service.id,
                state: service.state,
                last_event: last.message.replace(char::is_control, " "),
            }
        });
        Ok(services.collect())
    }

    /// The kernel's boot id, which changes with each boot.
    pub async fn boot_id(&self) -> Result<Vec<u8>, ApiError> {
        self.read("/proc/sys/kernel/random/boot_id").await
    }

    pub(super) async fn read(&self, path: &str) -> Result<Vec<u8>, ApiError> {
        let (request, mut contents) = (PathRequest { path: path.into() }, Vec::new());
        for Data { metadata, bytes } in
            self.call("/machine.MachineService/Read", request, CALL_DEADLINE).await?
        {
            check(metadata)?;
            contents.extend(bytes);
        }
        Ok(contents)
    }
}
