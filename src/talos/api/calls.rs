//! The calls of Talos's machine service.

use std::fmt;
use std::time::Duration;

use tonic::Code;

use super::connection::{CALL_DEADLINE, check, decode};
use super::messages::{self, ApplyRequest, Data, FileInfo, MembersRequest, PathRequest};
use super::{ApiError, Connection};
use crate::secret::Secret;

/// The deadline for calls that ask etcd. It is short because a node that has not joined etcd hangs
/// on such a call, and does not refuse it.
const ETCD_DEADLINE: Duration = Duration::from_secs(6);
const LONG_DEADLINE: Duration = Duration::from_secs(15 * 60);
const ETCD_DATA: &str = "/var/lib/etcd";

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

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct EtcdMember {
    pub id: u64,
    pub hostname: String,
    pub is_learner: bool,
}

/// What a reset wipes. Disks other than the system disk are never touched.
#[derive(Clone, Copy, PartialEq)]
pub enum Wipe {
    /// Wipes the config and the data. The node comes back in maintenance mode.
    Data,
    SystemDisk,
}

impl fmt::Display for Wipe {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Data => "wipes its config and data, and keeps Talos",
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

    /// Bootstraps etcd on this node. The node checks only its own disk, so if a cluster exists
    /// already, this creates a second one.
    pub async fn bootstrap(&self) -> Result<(), ApiError> {
        let method = "/machine.MachineService/Bootstrap";
        match self.unary::<messages::Acknowledgements>(method, (), CALL_DEADLINE).await {
            Err(ApiError::Refused(Code::AlreadyExists | Code::Unknown, text))
                if text.contains("not empty") =>
            {
                Ok(())
            }
            sent => sent.map(drop),
        }
    }

    pub async fn reboot(&self) -> Result<(), ApiError> {
        let method = "/machine.MachineService/Reboot";
        self.unary::<messages::Acknowledgements>(method, (), CALL_DEADLINE).await.map(drop)
    }

    /// Wipes the node and reboots it. The node is not drained, and does not leave etcd.
    pub async fn reset(&self, wipe: Wipe) -> Result<(), ApiError> {
        let labels = match wipe {
            Wipe::SystemDisk => Vec::new(),
            Wipe::Data => self.data_partitions().await?,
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

    /// Starts an upgrade. The node pulls the installer before it answers. It then drains, installs
    /// and reboots by itself.
    pub async fn upgrade(&self, installer: &str, preserve: bool) -> Result<(), ApiError> {
        let request = messages::UpgradeRequest { image: installer.into(), preserve };
        self.unary::<messages::Acknowledgements>(
            "/machine.MachineService/Upgrade",
            request,
            LONG_DEADLINE,
        )
        .await
        .map(drop)
    }

    pub async fn etcd_snapshot(&self, mut take: impl FnMut(&[u8])) -> Result<(), ApiError> {
        let mut receive = |message| {
            let Data { metadata, bytes } = decode(message)?;
            check(metadata).map(|()| take(&bytes))
        };
        let method = "/machine.MachineService/EtcdSnapshot";
        self.stream(method, Vec::new(), LONG_DEADLINE, &mut receive).await
    }

    /// Makes the node leave etcd. The node also stops its etcd and deletes etcd's data.
    pub async fn leave_etcd(&self) -> Result<(), ApiError> {
        let method = "/machine.MachineService/EtcdLeaveCluster";
        self.unary::<messages::Acknowledgements>(method, (), LONG_DEADLINE).await.map(drop)
    }

    pub async fn remove_etcd_member(&self, id: u64) -> Result<(), ApiError> {
        let (method, request) =
            ("/machine.MachineService/EtcdRemoveMemberByID", messages::RemoveMemberRequest { id });
        self.unary::<messages::Acknowledgements>(method, request, CALL_DEADLINE).await.map(drop)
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

    /// The members according to this node's own etcd.
    pub async fn etcd_members(&self) -> Result<Vec<EtcdMember>, ApiError> {
        self.list_members(true).await
    }

    /// The members according to any control plane that this node knows, even one that is not in the
    /// project.
    pub async fn etcd_members_anywhere(&self) -> Result<Vec<EtcdMember>, ApiError> {
        self.list_members(false).await
    }

    async fn list_members(&self, query_local: bool) -> Result<Vec<EtcdMember>, ApiError> {
        let method = "/machine.MachineService/EtcdMemberList";
        let request = MembersRequest { query_local };
        let reply = self.unary::<messages::MemberLists>(method, request, ETCD_DEADLINE).await?;
        let mut members: Vec<_> = (reply.members.into_iter())
            .map(|messages::Member { id, hostname, is_learner }| EtcdMember {
                id,
                hostname,
                is_learner,
            })
            .collect();
        members.sort();
        Ok(members)
    }

    pub async fn has_etcd_data(&self) -> Result<bool, ApiError> {
        let request = PathRequest { path: ETCD_DATA.into() };
        let listing = self.call("/machine.MachineService/List", request, CALL_DEADLINE).await?;
        let mut names = Vec::new();
        for FileInfo { metadata, name, error } in listing {
            check(metadata)?;
            if !error.is_empty() {
                return Err(ApiError::Refused(Code::Unknown, error));
            }
            names.push(name);
        }
        // A listing always includes the folder itself. So a reply with no entries is invalid, and
        // does not prove that the folder is empty.
        if names.is_empty() {
            return Err(ApiError::malformed(format_args!("it does not list {ETCD_DATA}")));
        }
        Ok(names.iter().any(|name| name.trim_end_matches('/') != ETCD_DATA))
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
