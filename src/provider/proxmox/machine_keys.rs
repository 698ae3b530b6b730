//! The keys of `machine` on Proxmox. Doc comments here become the JSON Schema's descriptions.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{ByteSize, LinkAddress, Name};

/// What a Proxmox VM is made of.
#[derive(Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct VmSpec {
    /// For each socket. Default: 2.
    pub cores: Option<u16>,
    /// Default: 1.
    pub sockets: Option<u16>,
    /// Default: x86-64-v2-AES.
    pub cpu: Option<Name>,
    /// Default: 4GiB.
    pub memory: Option<ByteSize>,
    /// The system disk. Default: 20GiB.
    pub disk: Option<ByteSize>,
    /// They appear as /dev/vda and on.
    pub extra_disks: Option<Vec<DiskSpec>>,
    /// Default: the host's or the target's.
    pub storage: Option<Name>,
    /// The first gets the node's `ip`. Default: one on vmbr0.
    pub nics: Option<Vec<NicSpec>>,
    pub pci: Option<Vec<PciSpec>>,
    /// Default: uefi.
    pub firmware: Option<Firmware>,
    /// Default: only with a Secure Boot image.
    pub tpm: Option<bool>,
    /// The resource pool that a new VM joins.
    pub pool: Option<Name>,
    pub tags: Option<Vec<Name>>,
    /// On a node its VMID; elsewhere the lowest to use. Default: the next free one.
    pub vmid: Option<u32>,
    /// Start with the host. Default: true.
    pub on_boot: Option<bool>,
    /// Not on a single node. Default: disk.
    pub boot: Option<BootMode>,
    /// Whether `vmid` is the node's own, and not the lowest one for its pool.
    #[serde(skip)]
    pub has_own_vmid: bool,
}

#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DiskSpec {
    pub size: ByteSize,
    /// Default: the system disk's.
    pub storage: Option<Name>,
}

#[derive(Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NicSpec {
    /// Default: vmbr0.
    pub bridge: Option<Name>,
    pub vlan: Option<u16>,
    /// Default: virtio.
    pub model: Option<NicModel>,
    pub mtu: Option<u16>,
    /// Such as 192.0.2.5/24, for any but the first. Default: DHCP.
    pub ip: Option<LinkAddress>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum NicModel {
    #[default]
    Virtio,
    E1000,
    E1000e,
    Vmxnet3,
}

#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PciSpec {
    /// The name of one of the datacenter's resource mappings.
    pub mapping: Name,
    /// Default: true.
    pub pcie: Option<bool>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Firmware {
    #[default]
    Uefi,
    Bios,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum BootMode {
    /// The imported image, with its address from Proxmox's cloud-init drive.
    #[default]
    Disk,
    /// The imported image, with its address from talosimg's server.
    Nocloud,
    /// An empty disk, and talosimg's boot server.
    Pxe,
}

impl VmSpec {
    pub fn over(&self, base: &Self) -> Self {
        macro_rules! merged {
            ($($key:ident)*) => { Self { $($key: self.$key.clone().or(base.$key.clone()),)* has_own_vmid: false } };
        }
        merged!(cores sockets cpu memory disk extra_disks storage nics pci firmware tpm
            pool tags vmid on_boot boot)
    }

    pub fn nics(&self) -> Vec<NicSpec> {
        self.nics.clone().unwrap_or_else(|| vec![NicSpec::default()])
    }
}

impl NicSpec {
    pub fn bridge(&self) -> &str {
        self.bridge.as_ref().map_or("vmbr0", AsRef::as_ref)
    }
}
