//! Compares an existing VM with the one that its node should have. This file does no I/O.

use super::desired::{Design, Disk};
use super::mark::Mark;
use super::settings::{SYSTEM_DISK, Settings, disk_size, family, satisfies};
use crate::error::{Error, Problems, Result};
use crate::model::ByteSize;
use crate::provider::proxmox::machine_keys::BootMode;
use crate::provider::proxmox::properties;

/// The keys whose change takes a restart of QEMU, or would cut a running node off.
const NEEDS_RESTART: [&str; 10] =
    ["agent", "cores", "cpu", "hostpci", "ipconfig", "memory", "net", "scsi", "smbios", "sockets"];

pub struct Difference {
    pub key: String,
    pub from: Option<String>,
    pub to: Option<String>,
}

impl Difference {
    pub fn needs_restart(&self) -> bool {
        NEEDS_RESTART.contains(&family(&self.key))
    }
}

impl Design<'_> {
    /// In settings other than disks.
    pub fn differences(&self, found: &Settings) -> Vec<Difference> {
        let mut desired = self.managed();
        if self.boot() == BootMode::Nocloud && !self.machine.is_configured {
            // Its seed stays until it has a config. After that it would only stall each boot.
            desired.remove("smbios1");
        }
        let default = |key: &str| match key {
            "onboot" | "agent" => Some("0".into()),
            "cores" | "sockets" => Some("1".into()),
            _ => None,
        };
        let is_surplus = |key: &&String| {
            ["net", "hostpci", "ipconfig"].contains(&family(key)) && !desired.contains_key(*key)
        };
        let mut differences = Vec::new();
        for key in desired.keys().chain(found.keys().filter(is_surplus)) {
            let (from, to) =
                (found.get(key).cloned().or_else(|| default(key)), desired.get(key).cloned());
            if !from.as_ref().zip(to.as_ref()).is_some_and(|(from, to)| satisfies(from, to)) {
                differences.push(Difference { key: key.clone(), from, to });
            }
        }
        // Other people's tags stay.
        let from = found.get("tags").cloned();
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

    /// The disks that are missing or too small. Talos grows into its own only as it boots.
    pub fn growth(&self, found: &Settings) -> Vec<Difference> {
        let grown = self.disks().into_iter().filter_map(|Disk { key, size, .. }| {
            // One that does not say its size is left alone, or each run would restart its VM.
            let has = found.get(&key).map(|value| disk_size(value).unwrap_or(u64::MAX));
            has.is_none_or(|has| has < size.bytes()).then(|| Difference {
                from: has.map(|has| ByteSize::at_least(has).to_string()),
                to: Some(size.to_string()),
                key,
            })
        });
        grown.collect()
    }

    pub fn refuse_fixed(&self, mark: &Mark, found: &Settings) -> Result<()> {
        let (desired, mut problems) =
            (Mark::new(self.owner, self.machine, mark.vmid), Problems::default());
        let mut refuse = |what: String| {
            let hint = format!(
                "put it back, or rebuild the node with `talosimg up --replace {}`",
                mark.node
            );
            problems.add(Error::input(what).hint(hint));
        };
        let is_made = found.contains_key(SYSTEM_DISK);
        let own_id = self.spec().vmid.filter(|_| self.machine.spec.has_own_vmid);
        let fixed = [
            ("role", mark.role != desired.role),
            ("way to boot", mark.boot != desired.boot),
            ("address", mark.ip != desired.ip),
            ("VMID", own_id.is_some_and(|vmid| u64::from(vmid) != mark.vmid)),
            ("firmware", found.get("bios").is_some_and(|bios| bios == "ovmf") != self.is_uefi()),
            ("TPM", is_made && found.contains_key("tpmstate0") != self.has_tpm()),
        ];
        for (what, _) in fixed.into_iter().filter(|(_, differs)| *differs) {
            refuse(format!("its {what} cannot change in place"));
        }
        let disks = self.disks();
        for (Disk { key, size, storage }, value) in
            disks.iter().filter_map(|disk| Some((disk, found.get(&disk.key)?)))
        {
            // Proxmox makes disks in whole GiB.
            if let Some(has) =
                disk_size(value).filter(|has| *has > size.bytes().next_multiple_of(1 << 30))
            {
                refuse(format!(
                    "its disk {key} cannot shrink from {} to {size}",
                    ByteSize::at_least(has)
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
        let is_dropped =
            |key: &&String| family(key) == "virtio" && !disks.iter().any(|disk| disk.key == **key);
        for key in found.keys().filter(is_dropped) {
            refuse(format!("its disk {key} is not in the project, and only you may detach it"));
        }
        problems.finish()
    }
}
