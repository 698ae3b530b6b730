//! The marks by which a project names one physical or virtual machine.

use std::fmt;
use std::str::FromStr;

use super::Mac;

/// A machine's SMBIOS UUID.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct MachineUuid(uuid::Uuid);

impl MachineUuid {
    /// SMBIOS and PXE store the first three fields with their low byte first.
    pub fn from_firmware(bytes: [u8; 16]) -> Option<Self> {
        Self::unless_blank(uuid::Uuid::from_bytes_le(bytes))
    }

    /// SMBIOS reserves all zeros and all ones for a machine that has no UUID.
    fn unless_blank(uuid: uuid::Uuid) -> Option<Self> {
        (!uuid.is_nil() && !uuid.is_max()).then_some(Self(uuid))
    }
}

impl FromStr for MachineUuid {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let uuid = text.parse().map_err(|_| {
            format!("`{text}` is not a UUID like 4c4c4544-0042-3010-8054-b7c04f4e3732")
        })?;
        Self::unless_blank(uuid)
            .ok_or_else(|| format!("`{text}` means that the machine has no UUID; use its `mac`"))
    }
}

impl fmt::Display for MachineUuid {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

spelled_as_text!(MachineUuid, {"type": "string"});

/// What a project says about a node's hardware. It may say nothing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MachineIds {
    pub macs: Vec<Mac>,
    pub uuid: Option<MachineUuid>,
}

impl MachineIds {
    pub fn is_empty(&self) -> bool {
        self.macs.is_empty() && self.uuid.is_none()
    }

    pub fn first_mac(&self) -> Option<Mac> {
        self.macs.first().copied()
    }

    /// Whether a request from this MAC and this UUID is the machine's. The UUID counts only if no
    /// MAC is listed, because some boards share one UUID.
    pub fn matches(&self, mac: Mac, uuid: Option<MachineUuid>) -> bool {
        self.macs.contains(&mac) || self.has_only_uuid() && self.uuid == uuid
    }

    pub fn has_only_uuid(&self) -> bool {
        self.macs.is_empty() && self.uuid.is_some()
    }

    /// Whether a machine with these MACs and this UUID cannot be the one that is meant.
    pub fn rules_out(&self, macs: &[Mac], uuid: Option<MachineUuid>) -> bool {
        !macs.is_empty() && !self.macs.is_empty() && !macs.iter().any(|mac| self.macs.contains(mac))
            || uuid.zip(self.uuid).is_some_and(|(theirs, own)| theirs != own)
    }
}

impl fmt::Display for MachineIds {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let macs = self.macs.iter().map(Mac::to_string);
        f.write_str(&Vec::from_iter(macs.chain(self.uuid.map(|uuid| uuid.to_string()))).join(", "))
    }
}
