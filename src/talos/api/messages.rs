//! Talos's protobuf messages, with only the fields that talosimg uses. The field numbers are the
//! same from Talos 1.7 to 1.14.

use prost::Message;

/// Defines a unary reply. Each is a list, with one entry for each node that was asked.
macro_rules! reply {
    ($list:ident of $entry:ident { $($(#[$attribute:meta])* $field:ident: $type:ty,)* }) => {
        #[derive(Message)]
        pub struct $list {
            #[prost(message, repeated, tag = 1)]
            entries: Vec<$entry>,
        }

        #[derive(Message)]
        pub struct $entry {
            #[prost(message, tag = 1)]
            metadata: Option<Metadata>,
            $($(#[$attribute])* pub $field: $type,)*
        }

        impl Reply for $list {
            type Entry = $entry;

            fn into_entry(self) -> Option<(Option<Metadata>, $entry)> {
                self.entries.into_iter().next().map(|mut entry| (entry.metadata.take(), entry))
            }
        }
    };
}

pub trait Reply: Message + Default + 'static {
    type Entry;

    fn into_entry(self) -> Option<(Option<Metadata>, Self::Entry)>;
}

/// A call can succeed at the gRPC level and still report an error here.
#[derive(Message)]
pub struct Metadata {
    #[prost(string, tag = 2)]
    pub error: String,
    #[prost(message, tag = 3)]
    pub status: Option<Status>,
}

#[derive(Message)]
pub struct Status {
    #[prost(int32, tag = 1)]
    pub code: i32,
}

reply!(Acknowledgements of Acknowledgement {});

reply!(Versions of Version {
    #[prost(message, tag = 2)]
    version: Option<Build>,
});

#[derive(Message)]
pub struct Build {
    #[prost(string, tag = 1)]
    pub tag: String,
}

/// The mode must always be set, because the default of 0 reboots the node for any change.
pub const MODE_AUTO: i32 = 1;
pub const MODE_REBOOT: i32 = 0;
pub const MODE_NO_REBOOT: i32 = 2;
pub const MODE_TRY: i32 = 4;

#[derive(Message)]
#[prost(skip_debug)]
pub struct ApplyRequest {
    #[prost(bytes, tag = 1)]
    pub data: Vec<u8>,
    #[prost(int32, tag = 4)]
    pub mode: i32,
    #[prost(bool, tag = 5)]
    pub dry_run: bool,
}

// Field 4 is left out on purpose: it is a diff with secrets in it.
reply!(Applications of Application {
    #[prost(string, repeated, tag = 2)]
    warnings: Vec<String>,
    #[prost(int32, tag = 3)]
    mode: i32,
});

reply!(ServiceLists of ServiceList {
    #[prost(message, repeated, tag = 2)]
    services: Vec<Service>,
});

#[derive(Message)]
pub struct Service {
    #[prost(string, tag = 1)]
    pub id: String,
    #[prost(string, tag = 2)]
    pub state: String,
    #[prost(message, tag = 3)]
    pub events: Option<Events>,
    #[prost(message, tag = 4)]
    pub health: Option<Health>,
}

#[derive(Message)]
pub struct Events {
    #[prost(message, repeated, tag = 1)]
    pub events: Vec<Event>,
}

#[derive(Message)]
pub struct Event {
    #[prost(string, tag = 1)]
    pub message: String,
}

#[derive(Message)]
pub struct Health {
    #[prost(bool, tag = 2)]
    pub healthy: bool,
}

#[derive(Message)]
pub struct MembersRequest {
    #[prost(bool, tag = 1)]
    pub query_local: bool,
}

reply!(MemberLists of MemberList {
    #[prost(message, repeated, tag = 3)]
    members: Vec<Member>,
});

#[derive(Message)]
pub struct Member {
    #[prost(uint64, tag = 2)]
    pub id: u64,
    #[prost(string, tag = 3)]
    pub hostname: String,
    #[prost(bool, tag = 6)]
    pub is_learner: bool,
}

#[derive(Message)]
pub struct PathRequest {
    #[prost(string, tag = 1)]
    pub path: String,
}

#[derive(Message)]
pub struct FileInfo {
    #[prost(message, tag = 1)]
    pub metadata: Option<Metadata>,
    #[prost(string, tag = 2)]
    pub name: String,
    #[prost(string, tag = 7)]
    pub error: String,
}

#[derive(Message)]
pub struct Data {
    #[prost(message, tag = 1)]
    pub metadata: Option<Metadata>,
    #[prost(bytes, tag = 2)]
    pub bytes: Vec<u8>,
}

reply!(DiskLists of DiskList {
    #[prost(message, repeated, tag = 2)]
    disks: Vec<Disk>,
});

#[derive(Message)]
pub struct Disk {
    #[prost(uint64, tag = 1)]
    pub size: u64,
    #[prost(string, tag = 2)]
    pub model: String,
    #[prost(string, tag = 3)]
    pub device_name: String,
    #[prost(string, tag = 5)]
    pub serial: String,
    #[prost(string, tag = 6)]
    pub modalias: String,
    #[prost(string, tag = 7)]
    pub uuid: String,
    #[prost(string, tag = 8)]
    pub wwid: String,
    /// 1 SSD, 2 HDD, 3 NVMe, 4 SD, 5 CD.
    #[prost(int32, tag = 9)]
    pub kind: i32,
    #[prost(string, tag = 10)]
    pub bus_path: String,
    #[prost(bool, tag = 11)]
    pub system_disk: bool,
    #[prost(bool, tag = 13)]
    pub readonly: bool,
}

/// For `Get` and, with no id, for `List`.
#[derive(Message)]
pub struct ResourceRequest {
    #[prost(string, tag = 1)]
    pub namespace: String,
    #[prost(string, tag = 2)]
    pub kind: String,
    #[prost(string, tag = 3)]
    pub id: String,
}

#[derive(Message)]
#[prost(skip_debug)]
pub struct ResourceReply {
    #[prost(message, tag = 1)]
    pub resource: Option<Resource>,
}

#[derive(Message)]
#[prost(skip_debug)]
pub struct Resource {
    #[prost(message, tag = 1)]
    pub metadata: Option<ResourceMetadata>,
    #[prost(message, tag = 2)]
    pub spec: Option<Spec>,
}

#[derive(Message)]
pub struct ResourceMetadata {
    #[prost(string, tag = 3)]
    pub id: String,
    /// Starts at 1, and increases with each update of the resource.
    #[prost(string, tag = 4)]
    pub version: String,
}

#[derive(Message)]
#[prost(skip_debug)]
pub struct Spec {
    #[prost(bytes, tag = 1)]
    pub proto: Vec<u8>,
    #[prost(string, tag = 2)]
    pub yaml: String,
}

#[derive(Message)]
#[prost(skip_debug)]
pub struct MachineConfigSpec {
    #[prost(string, tag = 1)]
    pub text: String,
}

/// Take care: an empty request wipes every disk and switches the machine off.
#[derive(Message)]
pub struct ResetRequest {
    #[prost(bool, tag = 2)]
    pub reboot: bool,
    #[prost(message, repeated, tag = 3)]
    pub partitions: Vec<Partition>,
    #[prost(int32, tag = 5)]
    pub mode: i32,
}

pub const MODE_SYSTEM_DISK: i32 = 1;

#[derive(Message)]
pub struct Partition {
    #[prost(string, tag = 1)]
    pub label: String,
    #[prost(bool, tag = 2)]
    pub wipe: bool,
}

#[derive(Message)]
pub struct UpgradeRequest {
    #[prost(string, tag = 1)]
    pub image: String,
    #[prost(bool, tag = 2)]
    pub preserve: bool,
}

#[derive(Message)]
pub struct RemoveMemberRequest {
    #[prost(uint64, tag = 1)]
    pub id: u64,
}

#[derive(Message)]
pub struct ServiceRequest {
    #[prost(string, tag = 1)]
    pub id: String,
}

#[derive(Message)]
pub struct BootstrapRequest {
    #[prost(bool, tag = 1)]
    pub recover: bool,
    #[prost(bool, tag = 2)]
    pub skip_hash_check: bool,
}

reply!(EtcdStatuses of EtcdStatus {
    #[prost(message, tag = 2)]
    status: Option<MemberStatus>,
});

#[derive(Message)]
pub struct MemberStatus {
    #[prost(string, tag = 1)]
    pub version: String,
    #[prost(uint64, tag = 2)]
    pub size: u64,
    #[prost(uint64, tag = 3)]
    pub size_in_use: u64,
    #[prost(uint64, tag = 4)]
    pub leader: u64,
    #[prost(string, repeated, tag = 8)]
    pub errors: Vec<String>,
    #[prost(uint64, tag = 10)]
    pub id: u64,
}

reply!(AlarmLists of AlarmList {
    #[prost(message, repeated, tag = 2)]
    alarms: Vec<Alarm>,
});

#[derive(Message)]
pub struct Alarm {
    #[prost(uint64, tag = 1)]
    pub member: u64,
    #[prost(int32, tag = 2)]
    pub kind: i32,
}

#[derive(Message)]
pub struct OldPullRequest {
    #[prost(int32, tag = 1)]
    pub namespace: i32,
    #[prost(string, tag = 2)]
    pub image: String,
}

pub const DRIVER_CRI: i32 = 1;

#[derive(Message)]
pub struct Containerd {
    #[prost(int32, tag = 1)]
    pub driver: i32,
    #[prost(int32, tag = 2)]
    pub namespace: i32,
}

#[derive(Message)]
pub struct PullRequest {
    #[prost(message, tag = 1)]
    pub containerd: Option<Containerd>,
    #[prost(string, tag = 3)]
    pub image: String,
}

#[derive(Message)]
pub struct InstallerRequest {
    #[prost(message, tag = 1)]
    pub containerd: Option<Containerd>,
    #[prost(message, tag = 2)]
    pub source: Option<ImageSource>,
}

#[derive(Message)]
pub struct ImageSource {
    #[prost(string, tag = 1)]
    pub image: String,
}

#[derive(Message)]
pub struct InstallerReply {
    #[prost(message, tag = 1)]
    pub progress: Option<InstallerProgress>,
}

/// Each message has one of the two fields.
#[derive(Message)]
pub struct InstallerProgress {
    #[prost(string, tag = 1)]
    pub output: String,
    #[prost(int32, optional, tag = 2)]
    pub exit_code: Option<i32>,
}
