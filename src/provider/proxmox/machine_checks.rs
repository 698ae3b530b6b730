//! Finds the `machine` keys that cannot work on any Proxmox cluster. This file does no I/O.

use super::machine_keys::{NicSpec, VmSpec};
use super::pci::PciSpec;
use super::properties;
use crate::model::ByteSize;
use crate::provider::nodes::KeyProblem;

const MIN_DISK_BYTES: u64 = 10 << 30;
const MIN_MEMORY_BYTES: u64 = 1 << 30;

impl VmSpec {
    /// Reports every setting that Talos or Proxmox is known to refuse.
    pub fn problems(&self) -> Vec<KeyProblem> {
        let (nics, pci) = (self.nics(), self.pci.as_deref().unwrap_or_default());
        let cpu = self.cpu.as_ref().map_or("", AsRef::as_ref);
        let is_below =
            |size: Option<ByteSize>, least| size.is_some_and(|size| size.bytes() < least);
        let addresses =
            |nic: &NicSpec| usize::from(nic.ip.is_some()) + usize::from(nic.ip_range.is_some());
        let is_unclear = |device: &PciSpec| device.mapping.is_some() == device.id.is_some();
        let rows = [
            (
                ["kvm64", "qemu64", "kvm32", "qemu32"].contains(&cpu),
                "has a `cpu` on which Talos would reboot for ever, because it needs x86-64-v2",
                "use x86-64-v2-AES, or host",
            ),
            (self.cores == Some(0) || self.sockets == Some(0), "has no cores", "give it 2 or more"),
            (
                is_below(self.memory, MIN_MEMORY_BYTES),
                "has less than the 1GiB of memory that Talos needs",
                "raise `memory`",
            ),
            (
                is_below(self.disk, MIN_DISK_BYTES),
                "has less than the disk of 10GiB that Talos needs",
                "raise `disk`",
            ),
            (
                self.extra_disks.as_ref().is_some_and(|disks| disks.len() > 15),
                "has more than 15 extra disks",
                "list fewer",
            ),
            (
                !(1..=32).contains(&nics.len()),
                "needs from 1 to 32 `nics`",
                "the default is one on vmbr0",
            ),
            (
                nics.first().is_some_and(|nic| addresses(nic) > 0),
                "has an `ip` or `ipRange` on its first NIC",
                "remove it, because the first NIC gets the node's own address",
            ),
            (
                nics.iter().any(|nic| addresses(nic) > 1),
                "has a NIC with both `ip` and `ipRange`",
                "keep one",
            ),
            (
                nics.iter().filter_map(|nic| nic.vlan).any(|vlan| !properties::is_vlan(vlan)),
                "has a `vlan` that is out of range",
                "choose one from 1 to 4094",
            ),
            (
                pci.iter().any(is_unclear),
                "has a `pci` device with both or neither of `mapping` and `id`",
                "give each device one",
            ),
            (pci.len() > 16, "has more than 16 `pci` devices", "list fewer"),
            (
                self.vmid.is_some_and(|vmid| !(100..=999_999_999).contains(&vmid)),
                "has a `vmid` that is out of range",
                "choose one from 100 to 999999999",
            ),
        ];
        KeyProblem::those_that_apply(
            &rows.map(|(applies, message, hint)| (applies, "machine", message, hint)),
        )
    }
}
