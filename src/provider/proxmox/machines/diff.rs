//! Compares an existing VM with the one that its node should have. This file does no I/O.

use super::desired::{DesiredVm, Disk};
use super::mark::Mark;
use super::settings::{SYSTEM_DISK, Settings, disk_size, key_without_index, satisfies};
use crate::error::{Error, Problems, Result};
use crate::model::ByteSize;
use crate::provider::proxmox::machine_keys::BootMode;
use crate::provider::proxmox::properties;

/// A change to one of these settings either needs a restart of QEMU, or would cut a running node
/// off from the network.
const NEEDS_RESTART: [&str; 10] =
    ["agent", "cores", "cpu", "hostpci", "ipconfig", "memory", "net", "scsi", "smbios", "sockets"];

pub struct Difference {
    pub key: String,
    pub from: Option<String>,
    pub to: Option<String>,
}

impl Difference {
    pub fn needs_restart(&self) -> bool {
        NEEDS_RESTART.contains(&key_without_index(&self.key))
    }
}

impl DesiredVm<'_> {
    /// The differences in all settings except the disks.
    pub fn differences(&self, actual: &Settings) -> Vec<Difference> {
        let mut desired = self.managed_settings();
        if self.boot() == BootMode::Nocloud && !self.machine.is_configured {
            // `smbios1` holds the seed's URL, which the node needs until it has a config. After
            // that the URL is removed, because it would only stall each boot.
            desired.remove("smbios1");
        }
        let default = |key: &str| match key {
            "onboot" | "agent" => Some("0".into()),
            "cores" | "sockets" => Some("1".into()),
            _ => None,
        };
        let is_surplus = |key: &&String| {
            ["net", "hostpci", "ipconfig"].contains(&key_without_index(key))
                && !desired.contains_key(*key)
        };
        let mut differences = Vec::new();
        for key in desired.keys().chain(actual.keys().filter(is_surplus)) {
            let (from, to) =
                (actual.get(key).cloned().or_else(|| default(key)), desired.get(key).cloned());
            if !from.as_ref().zip(to.as_ref()).is_some_and(|(from, to)| satisfies(from, to)) {
                differences.push(Difference { key: key.clone(), from, to });
            }
        }
        // Only add tags, so that those that other people have set stay.
        let from = actual.get("tags").cloned();
        let old: Vec<&str> = from.iter().flat_map(|tags| properties::split_tags(tags)).collect();
        let new: Vec<String> = self
            .tags()
            .into_iter()
            .filter(|tag| !old.iter().any(|old| old.eq_ignore_ascii_case(tag)))
            .collect();
        if !new.is_empty() {
            let to = Some(from.iter().cloned().chain(new).collect::<Vec<_>>().join(";"));
            differences.push(Difference { key: "tags".into(), from, to });
        }
        differences
    }

    /// The disks that are missing or too small. A larger system disk needs a restart, because Talos
    /// grows into it only at boot.
    pub fn disk_growth(&self, actual: &Settings) -> Vec<Difference> {
        let grown = self.disks().into_iter().filter_map(|Disk { key, size, .. }| {
            // Treat a disk that reports no size as large enough. Otherwise every run would restart
            // its VM.
            let bytes = actual.get(&key).map(|value| disk_size(value).unwrap_or(u64::MAX));
            bytes.is_none_or(|bytes| bytes < size.bytes()).then(|| Difference {
                from: bytes.map(|bytes| ByteSize::at_least(bytes).to_string()),
                to: Some(size.to_string()),
                key,
            })
        });
        grown.collect()
    }

    /// Refuses the differences that `up` cannot correct on an existing VM.
    pub fn check_immutable(&self, mark: &Mark, actual: &Settings) -> Result<()> {
        let (desired_mark, mut problems) =
            (Mark::new(self.owner, self.machine, mark.vmid), Problems::default());
        let mut refuse = |what: String| {
            let hint = format!(
                "undo the change, or rebuild the node with `talosimg up --replace {}`",
                mark.node
            );
            problems.add(Error::input(what).hint(hint));
        };
        let has_system_disk = actual.contains_key(SYSTEM_DISK);
        let exact_vmid = self.spec().vmid.filter(|_| self.machine.spec.has_own_vmid);
        let immutable = [
            ("role", mark.role != desired_mark.role),
            ("boot mode", mark.boot != desired_mark.boot),
            ("address", mark.ip != desired_mark.ip),
            ("VMID", exact_vmid.is_some_and(|vmid| u64::from(vmid) != mark.vmid)),
            ("firmware", actual.get("bios").is_some_and(|bios| bios == "ovmf") != self.is_uefi()),
            ("TPM", has_system_disk && actual.contains_key("tpmstate0") != self.has_tpm()),
        ];
        for (what, _) in immutable.into_iter().filter(|(_, differs)| *differs) {
            refuse(format!("its {what} cannot change in place"));
        }
        let disks = self.disks();
        for (Disk { key, size, storage }, value) in
            disks.iter().filter_map(|disk| Some((disk, actual.get(&disk.key)?)))
        {
            // Proxmox creates disks in whole GiB, so a disk may exceed the desired size up to the
            // next GiB.
            if let Some(bytes) =
                disk_size(value).filter(|bytes| *bytes > size.bytes().next_multiple_of(1 << 30))
            {
                refuse(format!(
                    "its disk {key} cannot shrink from {} to {size}",
                    ByteSize::at_least(bytes)
                ));
            }
            if let Some(storage) =
                storage.filter(|storage| !value.starts_with(&format!("{storage}:")))
            {
                refuse(format!(
                    "its disk {key} is not on {storage}, and only `qm disk move` can move it"
                ));
            }
        }
        let is_unlisted = |key: &&String| {
            key_without_index(key) == "virtio" && !disks.iter().any(|disk| disk.key == **key)
        };
        for key in actual.keys().filter(is_unlisted) {
            refuse(format!(
                "its disk {key} is not in the project, and talosimg never detaches a disk"
            ));
        }
        problems.finish()
    }
}
