//! A node's VM in Proxmox's terms, and how an existing one differs. No I/O.

use std::collections::BTreeMap;
use std::net::IpAddr;

use base64::prelude::*;
use ipnet::IpNet;

use super::mark::{self, Mark};
use crate::error::{Error, Problems, Result};
use crate::model::{Arch, ByteSize, Name};
use crate::provider::proxmox::machine_keys::{BootMode, Firmware, VmSpec};
use crate::provider::proxmox::properties;
use crate::provider::{DesiredImage, DesiredMachine, DesiredTarget, Owner};

pub type Settings = BTreeMap<String, String>;

pub const SYSTEM_DISK: &str = "scsi0";
/// The keys whose change takes a restart of QEMU, or would cut a running node off.
const NEEDS_RESTART: [&str; 10] =
    ["agent", "cores", "cpu", "hostpci", "ipconfig", "memory", "net", "scsi", "smbios", "sockets"];
/// The parts of a value that we decide even where we leave them out.
const OWN_PARTS: [&str; 6] = ["gw", "gw6", "mtu", "pcie", "serial", "tag"];
const SMALLEST_DISK: u64 = 10 << 30;
const SMALLEST_MEMORY: u64 = 1 << 30;

pub struct Design<'a> {
    pub owner: &'a Owner,
    pub order: &'a DesiredTarget<VmSpec>,
    pub machine: &'a DesiredMachine<VmSpec>,
    pub image: &'a DesiredImage,
}

pub struct Disk<'a> {
    pub key: String,
    pub size: ByteSize,
    /// None for the host's or the target's.
    pub storage: Option<&'a Name>,
}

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

fn family(key: &str) -> &str {
    key.trim_end_matches(|c: char| c.is_ascii_digit())
}

/// The parts of a property string. One without a name, such as a disk's volume, goes by "".
pub fn parts(value: &str) -> BTreeMap<&str, &str> {
    value.split(',').map(|part| part.split_once('=').unwrap_or(("", part))).collect()
}

pub fn disk_size(value: &str) -> Option<u64> {
    let size = *parts(value).get("size")?;
    let shift = ["K", "M", "G", "T"]
        .iter()
        .position(|unit| size.ends_with(unit))
        .map_or(0, |at| 10 * (at + 1));
    let number: f64 = size.trim_end_matches(char::is_alphabetic).parse().ok()?;
    Some((number * (1u64 << shift) as f64) as u64)
}

/// Proxmox reorders and adds parts, and spells a lone part with or without its name.
fn satisfies(found: &str, desired: &str) -> bool {
    let (found, desired) = (parts(found), parts(desired));
    let part = |name: &str| match name {
        "" => ["", "cputype", "enabled", "current"].iter().find_map(|name| found.get(name)),
        _ => found.get(name),
    };
    desired
        .iter()
        .all(|(name, value)| part(name).is_some_and(|found| found.eq_ignore_ascii_case(value)))
        && OWN_PARTS.iter().all(|name| {
            desired.contains_key(name) || found.get(name).is_none_or(|value| *value == "0")
        })
}

fn ipconfig(address: Option<IpNet>, gateway: Option<IpAddr>) -> String {
    let Some(address) = address else { return "ip=dhcp".into() };
    let six = if address.addr().is_ipv6() { "6" } else { "" };
    gateway
        .iter()
        .fold(format!("ip{six}={address}"), |text, gateway| format!("{text},gw{six}={gateway}"))
}

impl<'a> Design<'a> {
    pub fn new(
        owner: &'a Owner,
        order: &'a DesiredTarget<VmSpec>,
        machine: &'a DesiredMachine<VmSpec>,
    ) -> Result<Self> {
        let image = machine.images.iter().find(|image| image.identity.arch == Arch::Amd64);
        let image = image.ok_or_else(|| {
            Error::input("its image is not amd64, and only root may give a VM another architecture")
                .hint("add amd64 to the image's `arch`")
        })?;
        Ok(Self { owner, order, machine, image })
    }

    fn spec(&self) -> &'a VmSpec {
        &self.machine.spec
    }

    pub fn boot(&self) -> BootMode {
        self.spec().boot.unwrap_or_default()
    }

    fn is_uefi(&self) -> bool {
        self.spec().firmware.unwrap_or_default() == Firmware::Uefi
    }

    fn has_tpm(&self) -> bool {
        self.spec().tpm.unwrap_or(self.image.identity.secureboot)
    }

    fn memory(&self) -> ByteSize {
        self.spec().memory.unwrap_or(ByteSize::gibibytes(4))
    }

    /// Extra ones are virtio, so that the system disk is always /dev/sda, and SCSI stays a CSI driver's.
    pub fn disks(&self) -> Vec<Disk<'a>> {
        let (spec, storage) = (self.spec(), self.spec().storage.as_ref());
        let system = Disk {
            key: SYSTEM_DISK.into(),
            size: spec.disk.unwrap_or(ByteSize::gibibytes(20)),
            storage,
        };
        let extra = spec.extra_disks.iter().flatten().zip(1..).map(|(disk, number)| Disk {
            key: format!("virtio{number}"),
            size: disk.size,
            storage: disk.storage.as_ref().or(storage),
        });
        [system].into_iter().chain(extra).collect()
    }

    pub fn summary(&self) -> String {
        let cores =
            u32::from(self.spec().cores.unwrap_or(2)) * u32::from(self.spec().sockets.unwrap_or(1));
        let at = self
            .machine
            .address
            .map(|address| format!(" at {}", address.addr()))
            .unwrap_or_default();
        format!(
            "VM on {}{at}: {cores} cores, {} memory, {} disk",
            self.machine.place,
            self.memory(),
            self.disks()[0].size
        )
    }

    /// What Talos or Proxmox is known to refuse.
    pub fn check(&self) -> Result<()> {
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
                self.memory().bytes() < SMALLEST_MEMORY,
                "Talos needs 1GiB of memory",
                "raise `memory`",
            ),
            (disks[0].size.bytes() < SMALLEST_DISK, "Talos needs a disk of 10GiB", "raise `disk`"),
            (disks.len() > 16, "a VM takes 15 extra disks", "list fewer"),
            (
                !(1..=32).contains(&nics.len()),
                "a VM needs from 1 to 32 `nics`",
                "the default is one on vmbr0",
            ),
            (
                nics.first().is_some_and(|nic| nic.ip.is_some()),
                "its first NIC has an `ip`",
                "that one gets the node's own",
            ),
            (
                nics.iter().filter_map(|nic| nic.vlan).any(|vlan| !properties::is_vlan(vlan)),
                "a `vlan` is out of range",
                "choose one from 1 to 4094",
            ),
            (
                spec.vmid.is_some_and(|vmid| !(100..=999_999_999).contains(&vmid)),
                "its `vmid` is out of range",
                "choose one from 100 on",
            ),
        ];
        let mut problems = Problems::default();
        for (_, message, hint) in checks.into_iter().filter(|(applies, ..)| *applies) {
            problems.add(Error::input(message).hint(hint));
        }
        problems.finish()
    }

    /// What is kept in line with the project.
    fn managed(&self) -> Settings {
        let (spec, machine) = (self.spec(), self.machine);
        let mut settings: Settings = [
            ("name", machine.name.to_string()),
            ("cores", spec.cores.unwrap_or(2).to_string()),
            ("sockets", spec.sockets.unwrap_or(1).to_string()),
            ("cpu", spec.cpu.as_ref().map_or("x86-64-v2-AES".into(), Name::to_string)),
            ("memory", (self.memory().bytes() >> 20).to_string()),
            ("onboot", u8::from(spec.on_boot != Some(false)).to_string()),
            ("agent", u8::from(self.image.has_guest_agent).to_string()),
            ("smbios1", format!("uuid={}", self.owner.uuid(&machine.name))),
        ]
        .map(|(key, value)| (key.into(), value))
        .into();
        for (at, nic) in spec.nics().iter().enumerate() {
            let mac = self.owner.mac(&machine.name, at);
            settings.insert(format!("net{at}"), properties::net(nic, Some(mac)));
            if self.boot() == BootMode::Disk {
                let own = || ipconfig(machine.address, self.order.network.gateway);
                let config =
                    if at == 0 { own() } else { ipconfig(nic.ip.map(|address| address.0), None) };
                settings.insert(format!("ipconfig{at}"), config);
            }
        }
        for (at, device) in spec.pci.iter().flatten().enumerate() {
            let pcie = if device.pcie == Some(false) { "" } else { ",pcie=1" };
            settings.insert(format!("hostpci{at}"), format!("mapping={}{pcie}", device.mapping));
        }
        settings
    }

    fn tags(&self) -> Vec<String> {
        let own = self.spec().tags.iter().flatten().map(|tag| tag.as_ref().to_ascii_lowercase());
        mark::tags(self.owner).into_iter().chain(own).collect()
    }

    /// With no disks: while `create` runs the config holds only a lock, and nobody could tell whose
    /// VM it is for as long as an import takes.
    pub fn creation(&self, vmid: u64) -> Settings {
        let mut settings = self.managed();
        let mut set = |key: &str, value: &str| drop(settings.insert(key.into(), value.into()));
        set("vmid", &vmid.to_string());
        set("description", &Mark::new(self.owner, self.machine, vmid).description());
        set("tags", &self.tags().join(";"));
        set("bios", if self.is_uefi() { "ovmf" } else { "seabios" });
        // virtio-scsi-single and ballooning are known to hang Talos.
        set("scsihw", "virtio-scsi-pci");
        set("balloon", "0");
        set("machine", "q35");
        set("ostype", "l26");
        set("serial0", "socket");
        // OVMF has no network boot without it.
        set("rng0", "source=/dev/urandom");
        if let Some(pool) = &self.spec().pool {
            set("pool", pool.as_ref());
        }
        if self.boot() == BootMode::Disk && !self.order.network.dns.is_empty() {
            set(
                "nameserver",
                &self.order.network.dns.iter().map(IpAddr::to_string).collect::<Vec<_>>().join(" "),
            );
        }
        if let Some(seed) = self.machine.seed.as_ref().filter(|_| self.boot() == BootMode::Nocloud)
        {
            let (uuid, serial) =
                (self.owner.uuid(&self.machine.name), BASE64_STANDARD.encode(seed));
            set("smbios1", &format!("uuid={uuid},base64=1,serial={serial}"));
        }
        settings
    }

    /// The disks that `found` lacks. `volume` is the image to import.
    pub fn new_disks(&self, found: &Settings, storage: &str, volume: Option<&str>) -> Settings {
        let mut settings = Settings::new();
        for Disk { key, size, storage: own } in self.disks() {
            let storage = own.map_or(storage, AsRef::as_ref);
            let contents = match volume.filter(|_| key == SYSTEM_DISK) {
                Some(volume) => format!("0,import-from={volume}"),
                None => size.bytes().div_ceil(1 << 30).to_string(),
            };
            settings.insert(key, format!("{storage}:{contents},discard=on"));
        }
        let storage = self.spec().storage.as_ref().map_or(storage, AsRef::as_ref);
        let is_pxe = self.boot() == BootMode::Pxe;
        let others = [
            // The pre-enrolled keys do not cover Talos, and would keep it from enrolling its own.
            self.is_uefi()
                .then(|| ("efidisk0", format!("{storage}:1,efitype=4m,pre-enrolled-keys=0"))),
            self.has_tpm().then(|| ("tpmstate0", format!("{storage}:1,version=v2.0"))),
            (self.boot() == BootMode::Disk).then(|| ("ide2", format!("{storage}:cloudinit"))),
        ];
        settings.extend(others.into_iter().flatten().map(|(key, value)| (key.into(), value)));
        settings.retain(|key, _| !found.contains_key(key));
        // Proxmox saves key by key, so a failed task may have made the disk and not set this.
        if found.get("boot").is_none_or(|order| !order.contains(SYSTEM_DISK)) {
            settings.insert(
                "boot".into(),
                if is_pxe { "order=scsi0;net0" } else { "order=scsi0" }.into(),
            );
        }
        settings
    }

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
