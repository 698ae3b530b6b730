//! The events that the server reports about machines.

use std::fmt;
use std::net::IpAddr;

use serde::Serialize;

use crate::model::{Arch, Mac, MachineUuid, NodeName, Timestamp};
use crate::progress;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct MachineId {
    pub node: Option<NodeName>,
    pub mac: Option<Mac>,
}

/// The kinds up to `Installed` are the stages of a boot, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum EventKind {
    Offered,
    Loader,
    Script,
    Kernel,
    /// The machine fetched a nocloud seed that has no config.
    Seeded,
    Config,
    Maintenance,
    Installed,
    /// The booted system asked the DHCP server for an address.
    Lease,
    /// An installed node tried to boot from the network, and is left to boot from its disk.
    Skipped,
    Unknown,
    Refused,
    Stalled,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Event {
    pub event: EventKind,
    #[serde(flatten)]
    pub machine_id: MachineId,
    pub uuid: Option<MachineUuid>,
    pub address: Option<IpAddr>,
    pub detail: String,
    pub time: Timestamp,
    /// The name that a booted system gave to the DHCP server.
    #[serde(skip)]
    pub(super) hostname: Option<String>,
    #[serde(skip)]
    pub(super) arch: Option<Arch>,
    /// Whether the server expects to hear from the machine again. After `Kernel`, that depends on
    /// whether it can see the machine's DHCP request or its Talos API.
    #[serde(skip)]
    pub(super) expects_more: bool,
    /// Set for an offer to iPXE. If the machine has just loaded iPXE, the offer continues that boot
    /// and does not start a new one.
    #[serde(skip)]
    pub(super) is_to_ipxe: bool,
    /// Set for an offer of a UKI. That is all of Talos in one file, so the next stage comes only
    /// after a long transfer.
    #[serde(skip)]
    pub(super) is_of_uki: bool,
}

impl EventKind {
    pub const ALL: [Self; 13] = [
        Self::Offered,
        Self::Loader,
        Self::Script,
        Self::Kernel,
        Self::Seeded,
        Self::Config,
        Self::Maintenance,
        Self::Installed,
        Self::Lease,
        Self::Skipped,
        Self::Unknown,
        Self::Refused,
        Self::Stalled,
    ];

    pub fn is_stage(self) -> bool {
        self <= Self::Installed
    }

    pub fn needs_attention(self) -> bool {
        self >= Self::Unknown
    }
}

impl Event {
    pub fn new(event: EventKind, machine_id: MachineId, detail: impl ToString) -> Self {
        let (detail, expects_more) = (detail.to_string(), event < EventKind::Kernel);
        Self {
            event,
            machine_id,
            uuid: None,
            address: None,
            time: Timestamp::now(),
            hostname: None,
            arch: None,
            detail,
            expects_more,
            is_to_ipxe: false,
            is_of_uki: false,
        }
    }

    pub fn report(&self) {
        if self.event.needs_attention() { progress::line(self) } else { progress::note(self) }
    }

    pub fn at(self, address: IpAddr) -> Self {
        Self { address: Some(address), ..self }
    }
}

impl fmt::Display for MachineId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self { node: Some(node), .. } => node.fmt(f),
            Self { mac: Some(mac), .. } => mac.fmt(f),
            _ => f.write_str("a machine"),
        }
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", self.machine_id, self.detail)
    }
}
