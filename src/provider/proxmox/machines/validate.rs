//! Refuses `machine` keys that cannot work on any Proxmox cluster. This file does no I/O.

use super::desired::DesiredVm;
use crate::error::{Error, Problems, Result};
use crate::provider::proxmox::properties;

const MIN_DISK_BYTES: u64 = 10 << 30;
const MIN_MEMORY_BYTES: u64 = 1 << 30;

impl DesiredVm<'_> {
    /// Reports every setting that Talos or Proxmox is known to refuse.
    pub fn validate(&self) -> Result<()> {
        let (spec, nics, disks) = (self.spec(), self.spec().nics(), self.disks());
        let cpu = spec.cpu.as_ref().map_or("", AsRef::as_ref);
        let checks = [
            (
                ["kvm64", "qemu64", "kvm32", "qemu32"].contains(&cpu),
                "Talos needs x86-64-v2, and would reboot for ever on that `cpu`",
                "use x86-64-v2-AES, or host",
            ),
            (
                self.image.needs_uefi && !self.is_uefi(),
                "its image boots only with UEFI",
                "remove `firmware: bios`",
            ),
            (
                spec.cores == Some(0) || spec.sockets == Some(0),
                "it has no cores",
                "give it 2 or more",
            ),
            (
                self.memory().bytes() < MIN_MEMORY_BYTES,
                "Talos needs 1GiB of memory",
                "raise `memory`",
            ),
            (disks[0].size.bytes() < MIN_DISK_BYTES, "Talos needs a disk of 10GiB", "raise `disk`"),
            (disks.len() > 16, "a VM can have at most 15 extra disks", "list fewer"),
            (
                !(1..=32).contains(&nics.len()),
                "a VM needs from 1 to 32 `nics`",
                "the default is one on vmbr0",
            ),
            (
                nics.first().is_some_and(|nic| nic.ip.is_some()),
                "its first NIC has an `ip`",
                "remove that `ip`, because the first NIC gets the node's own address",
            ),
            (
                nics.iter().filter_map(|nic| nic.vlan).any(|vlan| !properties::is_vlan(vlan)),
                "a `vlan` is out of range",
                "choose one from 1 to 4094",
            ),
            (
                spec.vmid.is_some_and(|vmid| !(100..=999_999_999).contains(&vmid)),
                "its `vmid` is out of range",
                "choose one from 100 to 999999999",
            ),
        ];
        let mut problems = Problems::default();
        for (_, message, hint) in checks.into_iter().filter(|(applies, ..)| *applies) {
            problems.add(Error::input(message).hint(hint));
        }
        problems.finish()
    }
}
