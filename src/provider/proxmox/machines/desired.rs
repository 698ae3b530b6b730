//! The VM that a node should have, in Proxmox's terms. This file does no I/O.

use std::collections::BTreeSet;
use std::net::IpAddr;

use base64::prelude::*;
use ipnet::IpNet;

use super::mark::{self, Mark};
use super::settings::{SYSTEM_DISK, Settings};
use crate::error::{Error, Result};
use crate::model::{Arch, ByteSize, Name};
use crate::provider::proxmox::machine_keys::{BootMode, Firmware, VmSpec};
use crate::provider::proxmox::properties;
use crate::provider::{DesiredImage, DesiredMachine, DesiredTarget, Owner};

pub struct DesiredVm<'a> {
    pub owner: &'a Owner,
    pub target: &'a DesiredTarget<VmSpec>,
    pub machine: &'a DesiredMachine<VmSpec>,
    pub image: &'a DesiredImage,
}

pub struct Disk<'a> {
    pub key: String,
    pub size: ByteSize,
    /// None means the default storage of the host or of the target.
    pub storage: Option<&'a Name>,
}

fn ipconfig(address: Option<IpNet>, gateway: Option<IpAddr>) -> String {
    let Some(address) = address else { return "ip=dhcp".into() };
    let suffix = if address.addr().is_ipv6() { "6" } else { "" };
    gateway.iter().fold(format!("ip{suffix}={address}"), |text, gateway| {
        format!("{text},gw{suffix}={gateway}")
    })
}

impl<'a> DesiredVm<'a> {
    pub fn new(
        owner: &'a Owner,
        target: &'a DesiredTarget<VmSpec>,
        machine: &'a DesiredMachine<VmSpec>,
    ) -> Result<Self> {
        let image = machine.images.iter().find(|image| image.identity.arch == Arch::Amd64);
        let image = image.ok_or_else(|| {
            Error::input(
                "its image is not amd64, and Proxmox lets only root give a VM another architecture",
            )
            .hint("add amd64 to the image's `arch`")
        })?;
        Ok(Self { owner, target, machine, image })
    }

    pub fn spec(&self) -> &'a VmSpec {
        &self.machine.spec
    }

    pub fn boot(&self) -> BootMode {
        self.spec().boot.unwrap_or_default()
    }

    pub fn is_uefi(&self) -> bool {
        self.spec().firmware.unwrap_or_default() == Firmware::Uefi
    }

    pub fn has_tpm(&self) -> bool {
        self.spec().tpm.unwrap_or(self.image.identity.secureboot)
    }

    pub fn memory(&self) -> ByteSize {
        self.spec().memory.unwrap_or(ByteSize::gibibytes(4))
    }

    /// The system disk, followed by the extra disks. Extra disks use virtio, so that the system
    /// disk is always /dev/sda and the other SCSI slots stay free for a CSI driver.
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

    /// Describes the VM in the plan's step that creates it.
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

    /// The settings that `up` also corrects on an existing VM.
    pub fn managed_settings(&self) -> Settings {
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
        for (index, nic) in spec.nics().iter().enumerate() {
            let mac = self.owner.mac(&machine.name, index);
            settings.insert(format!("net{index}"), properties::net(nic, Some(mac)));
            if self.boot() == BootMode::Disk {
                let node_address = || ipconfig(machine.address, self.target.network.gateway);
                let config = if index == 0 {
                    node_address()
                } else {
                    ipconfig(
                        nic.ip
                            .map(|address| address.0)
                            .or(machine.link_addresses.get(&index).copied()),
                        None,
                    )
                };
                settings.insert(format!("ipconfig{index}"), config);
            }
        }
        for (index, device) in spec.pci.iter().flatten().enumerate() {
            settings.insert(format!("hostpci{index}"), device.setting(self.owner, &machine.name));
        }
        settings
    }

    pub fn tags(&self) -> Vec<String> {
        let from_project =
            self.spec().tags.iter().flatten().map(|tag| tag.as_ref().to_ascii_lowercase());
        mark::tags(self.owner).into_iter().chain(from_project).collect()
    }

    /// The parameters of the call that creates the VM.
    ///
    /// They include no disks. While Proxmox creates a VM, its config holds only a lock and no mark.
    /// If the creation included the import, nobody could tell whose VM it is for that long.
    pub fn create_parameters(&self, vmid: u64, replaces: BTreeSet<u64>) -> Settings {
        let mut settings = self.managed_settings();
        let mut set = |key: &str, value: &str| drop(settings.insert(key.into(), value.into()));
        set("vmid", &vmid.to_string());
        set(
            "description",
            &Mark { replaces, ..Mark::new(self.owner, self.machine, vmid) }.description(),
        );
        set("tags", &self.tags().join(";"));
        set("bios", if self.is_uefi() { "ovmf" } else { "seabios" });
        // virtio-scsi-single and ballooning are known to hang Talos.
        set("scsihw", "virtio-scsi-pci");
        set("balloon", "0");
        set("machine", "q35");
        set("ostype", "l26");
        set("serial0", "socket");
        // OVMF cannot boot from the network without a random number generator.
        set("rng0", "source=/dev/urandom");
        if let Some(pool) = &self.spec().pool {
            set("pool", pool.as_ref());
        }
        if self.boot() == BootMode::Disk && !self.target.network.dns.is_empty() {
            set(
                "nameserver",
                &self
                    .target
                    .network
                    .dns
                    .iter()
                    .map(IpAddr::to_string)
                    .collect::<Vec<_>>()
                    .join(" "),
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

    /// The settings that add the disks that `actual` lacks. `storage` is the default storage, and
    /// `volume` is the image to import as the system disk.
    pub fn new_disks(&self, actual: &Settings, storage: &str, volume: Option<&str>) -> Settings {
        let mut settings = Settings::new();
        for Disk { key, size, storage: disk_storage } in self.disks() {
            let storage = disk_storage.map_or(storage, AsRef::as_ref);
            let contents = match volume.filter(|_| key == SYSTEM_DISK) {
                Some(volume) => format!("0,import-from={volume}"),
                None => size.bytes().div_ceil(1 << 30).to_string(),
            };
            settings.insert(key, format!("{storage}:{contents},discard=on"));
        }
        let storage = self.spec().storage.as_ref().map_or(storage, AsRef::as_ref);
        let is_pxe = self.boot() == BootMode::Pxe;
        let others = [
            // Proxmox's pre-enrolled Secure Boot keys do not cover Talos, and would keep Talos from
            // enrolling its own.
            self.is_uefi()
                .then(|| ("efidisk0", format!("{storage}:1,efitype=4m,pre-enrolled-keys=0"))),
            self.has_tpm().then(|| ("tpmstate0", format!("{storage}:1,version=v2.0"))),
            (self.boot() == BootMode::Disk).then(|| ("ide2", format!("{storage}:cloudinit"))),
        ];
        settings.extend(others.into_iter().flatten().map(|(key, value)| (key.into(), value)));
        settings.retain(|key, _| !actual.contains_key(key));
        // Proxmox saves a config one key at a time. So a failed task may have created the disk
        // without setting the boot order.
        if actual.get("boot").is_none_or(|boot| !boot.contains(SYSTEM_DISK)) {
            settings.insert(
                "boot".into(),
                if is_pxe { "order=scsi0;net0" } else { "order=scsi0" }.into(),
            );
        }
        settings
    }
}
