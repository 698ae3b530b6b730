//! The keys of `machine` on Proxmox. Doc comments here become the JSON Schema's descriptions.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::pci::PciSpec;
use crate::model::{ByteSize, LinkAddress, LinkRange, Name};

/// The settings of a Proxmox VM.
#[derive(Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct VmSpec {
    /// The number of cores in each socket. Default: 2.
    pub cores: Option<u16>,
    /// The number of CPU sockets. Default: 1.
    pub sockets: Option<u16>,
    /// The CPU type. Default: x86-64-v2-AES.
    pub cpu: Option<Name>,
    /// The amount of memory. Default: 4GiB.
    pub memory: Option<ByteSize>,
    /// The size of the system disk. Default: 20GiB.
    pub disk: Option<ByteSize>,
    /// Further disks. They appear as /dev/vda, /dev/vdb and so on.
    pub extra_disks: Option<Vec<DiskSpec>>,
    /// The storage for the VM's disks. Default: the host's `storage` in the target's `hosts`, or
    /// else the target's `storage`.
    pub storage: Option<Name>,
    /// The network cards. The first one gets the node's `ip`. Default: one card on vmbr0.
    pub nics: Option<Vec<NicSpec>>,
    /// The PCI devices to pass through to the VM.
    pub pci: Option<Vec<PciSpec>>,
    /// The VM's firmware. Default: uefi.
    pub firmware: Option<Firmware>,
    /// Whether the VM has a TPM. Default: only with a Secure Boot image.
    pub tpm: Option<bool>,
    /// The resource pool that a new VM joins.
    pub pool: Option<Name>,
    /// Tags to add to the VM.
    pub tags: Option<Vec<Name>>,
    /// On a node, the exact VMID. On a pool or a target, the lowest VMID to use. Default: the next
    /// free VMID.
    pub vmid: Option<u32>,
    /// Whether the VM starts with its host. Default: true.
    pub on_boot: Option<bool>,
    /// How the VM first boots. It cannot be set on a single node. Default: disk.
    pub boot: Option<BootMode>,
    /// Whether the node itself sets `vmid`. If not, `vmid` is only the lowest id to use.
    #[serde(skip)]
    pub has_own_vmid: bool,
}

#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DiskSpec {
    pub size: ByteSize,
    /// The storage for this disk. Default: the system disk's storage.
    pub storage: Option<Name>,
}

#[derive(Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct NicSpec {
    /// The bridge that the card is attached to. Default: vmbr0.
    pub bridge: Option<Name>,
    pub vlan: Option<u16>,
    /// The model of the card. Default: virtio.
    pub model: Option<NicModel>,
    pub mtu: Option<u16>,
    /// A static address, such as 192.0.2.5/24. The first card cannot have one, because it gets the
    /// node's `ip`. Default: DHCP.
    pub ip: Option<LinkAddress>,
    /// A range from which each VM's card gets a static address, such as 192.0.2.50-192.0.2.69/24.
    /// The first card cannot have one.
    pub ip_range: Option<LinkRange>,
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
    /// Boots the imported image. The node gets its address from Proxmox's cloud-init drive.
    #[default]
    Disk,
    /// Boots the imported image. The node gets its address from talosimg's server.
    Nocloud,
    /// Starts with an empty disk, and boots from talosimg's boot server.
    Pxe,
}

impl VmSpec {
    /// Takes each key from `self`, or from `base` if `self` does not set it.
    pub fn over(&self, base: &Self) -> Self {
        macro_rules! merged {
            ($($key:ident)*) => {
                Self { $($key: self.$key.clone().or(base.$key.clone()),)* has_own_vmid: false }
            };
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
