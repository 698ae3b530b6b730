//! The calls for a control plane's etcd.

use std::cell::Cell;
use std::time::Duration;

use futures_util::stream::{self, StreamExt};
use prost::Message;
use tonic::Code;

use super::connection::{CALL_DEADLINE, LONG_DEADLINE, check, decode};
use super::messages::{self, BootstrapRequest, Data, FileInfo, MembersRequest, PathRequest, Reply};
use super::{ApiError, Connection};

/// The deadline for calls that ask etcd. It is short because a node that has not joined etcd hangs
/// on such a call, and does not refuse it.
const ETCD_DEADLINE: Duration = Duration::from_secs(6);
const STALL_INTERVAL: Duration = CALL_DEADLINE;
const ETCD_DATA: &str = "/var/lib/etcd";
const ETCD_DATABASE: &str = "/var/lib/etcd/member/snap/db";

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct EtcdMember {
    pub id: u64,
    pub hostname: String,
    pub is_learner: bool,
}

/// What one member says about itself.
pub struct EtcdStatus {
    pub id: u64,
    pub version: String,
    pub size: u64,
    pub size_in_use: u64,
    /// None while the member knows no leader, as when there is no quorum.
    pub leader: Option<u64>,
    pub errors: Vec<String>,
}

impl Connection {
    /// Bootstraps etcd on this node. The node checks only its own disk, so if a cluster exists
    /// already, this creates a second one.
    pub async fn bootstrap(&self) -> Result<(), ApiError> {
        self.start_etcd(BootstrapRequest::default()).await
    }

    /// Bootstraps etcd from the uploaded snapshot. The call returns before the node reads the file,
    /// so a bad one shows only in the state of the etcd service.
    pub async fn recover_etcd(&self, has_checksum: bool) -> Result<(), ApiError> {
        self.start_etcd(BootstrapRequest { recover: true, skip_hash_check: !has_checksum }).await
    }

    async fn start_etcd(&self, request: BootstrapRequest) -> Result<(), ApiError> {
        let method = "/machine.MachineService/Bootstrap";
        match self.unary::<messages::Acknowledgements>(method, request, CALL_DEADLINE).await {
            Err(ApiError::Refused(Code::AlreadyExists | Code::Unknown, text))
                if text.contains("not empty") =>
            {
                Ok(())
            }
            sent => sent.map(drop),
        }
    }

    pub async fn etcd_snapshot(&self, take: &mut dyn FnMut(&[u8])) -> Result<(), ApiError> {
        self.download("/machine.MachineService/EtcdSnapshot", Vec::new(), take).await
    }

    /// Reads etcd's database file, which works while etcd is down. The copy has no checksum.
    pub async fn etcd_database(&self, take: &mut dyn FnMut(&[u8])) -> Result<(), ApiError> {
        let request = PathRequest { path: ETCD_DATABASE.into() }.encode_to_vec();
        self.download("/machine.MachineService/Read", request, take).await
    }

    async fn download(
        &self,
        method: &'static str,
        request: Vec<u8>,
        take: &mut dyn FnMut(&[u8]),
    ) -> Result<(), ApiError> {
        let has_moved = Cell::new(true);
        let mut receive = |message| {
            has_moved.set(true);
            let Data { metadata, bytes } = decode(message)?;
            check(metadata).map(|()| take(&bytes))
        };
        // A node whose etcd keeps crashing accepts the call, and then sends nothing.
        let stall = async {
            while has_moved.replace(false) {
                tokio::time::sleep(STALL_INTERVAL).await;
            }
        };
        tokio::select! {
            ended = self.stream(method, request, LONG_DEADLINE, &mut receive) => ended,
            () = stall => Err(ApiError::NoAnswer(format!("it has sent nothing for {STALL_INTERVAL:?}"))),
        }
    }

    /// Stores a snapshot on the node, for [`Self::recover_etcd`]. The node checks nothing.
    pub async fn upload_etcd_snapshot(
        &self,
        pieces: impl Iterator<Item = Vec<u8>> + Send + 'static,
    ) -> Result<(), ApiError> {
        let requests =
            stream::iter(pieces.map(|bytes| Data { metadata: None, bytes }.encode_to_vec()));
        let mut receive = |message| {
            let entry = decode::<messages::Acknowledgements>(message)?.into_entry();
            check(entry.and_then(|(metadata, _)| metadata))
        };
        let method = "/machine.MachineService/EtcdRecover";
        self.exchange(method, requests.boxed(), LONG_DEADLINE, &mut receive).await
    }

    pub async fn etcd_status(&self) -> Result<EtcdStatus, ApiError> {
        let method = "/machine.MachineService/EtcdStatus";
        let reply = self.unary::<messages::EtcdStatuses>(method, (), ETCD_DEADLINE).await?;
        let messages::MemberStatus { version, size, size_in_use, leader, errors, id } =
            reply.status.ok_or_else(|| ApiError::malformed("it has no status"))?;
        Ok(EtcdStatus {
            id,
            version,
            size,
            size_in_use,
            leader: (leader != 0).then_some(leader),
            errors,
        })
    }

    /// Each alarm of the whole cluster, with its member's id.
    pub async fn etcd_alarms(&self) -> Result<Vec<(u64, &'static str)>, ApiError> {
        let method = "/machine.MachineService/EtcdAlarmList";
        let reply = self.unary::<messages::AlarmLists>(method, (), ETCD_DEADLINE).await?;
        let named = reply.alarms.iter().filter_map(|alarm| match alarm.kind {
            0 => None,
            1 => Some((alarm.member, "NOSPACE")),
            2 => Some((alarm.member, "CORRUPT")),
            _ => Some((alarm.member, "UNKNOWN")),
        });
        Ok(named.collect())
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
}
