//! A machine's hardware, as a user needs it to list the machine as a node.

use serde::Serialize;

use super::api::{Capacity, Disk, Hardware};
use crate::model::{Mac, MachineUuid};

#[derive(Serialize)]
pub struct Inventory {
    #[serde(skip)]
    pub uuid: Option<MachineUuid>,
    #[serde(flatten)]
    pub capacity: Capacity,
    pub links: Vec<LinkFacts>,
    /// The disks that Talos can be installed on, with the likeliest choice first.
    pub disks: Vec<DiskFacts>,
}

#[derive(Serialize)]
pub struct LinkFacts {
    pub name: String,
    pub mac: Mac,
    pub driver: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DiskFacts {
    pub path: String,
    pub bytes: u64,
    pub model: String,
    pub transport: String,
    pub rotational: bool,
    /// A value for `installDisk` that names this disk, whatever order the kernel finds the disks in.
    /// It is the path only if nothing else tells the disk from the others.
    pub install_disk: serde_json::Value,
}

fn selector(disk: &Disk, all: &[Disk]) -> serde_json::Value {
    type Mark = fn(&Disk) -> &String;
    let marks: [(&str, Mark); 3] = [
        ("serial", |own| &own.serial),
        ("wwid", |own| &own.wwid),
        ("busPath", |own| &own.bus_path),
    ];
    let is_unique = |mark: &Mark| {
        // A selector is a pattern, in which `*` would match other disks too.
        !mark(disk).is_empty()
            && !mark(disk).contains('*')
            && all.iter().filter(|other| mark(other) == mark(disk)).count() == 1
    };
    let found = marks.iter().find(|(_, mark)| is_unique(mark));
    found.map_or(disk.dev_path.as_str().into(), |(key, mark)| serde_json::json!({*key: mark(disk)}))
}

impl Inventory {
    pub fn new(hardware: &Hardware, capacity: Capacity) -> Self {
        let links = hardware.links.iter().filter(|link| link.is_physical()).filter_map(|link| {
            Some(LinkFacts {
                name: link.name.clone(),
                mac: link.hardware_addr.parse().ok()?,
                driver: link.driver.clone(),
            })
        });
        let is_usable = |disk: &&Disk| {
            !disk.transport.is_empty() && !disk.readonly && !disk.cdrom && disk.size > 0
        };
        let mut disks = Vec::from_iter(hardware.disks.iter().filter(is_usable));
        // Larger disks usually hold data, and one on USB is usually an installer.
        disks.sort_by_key(|disk| {
            (
                hardware.system_disk.as_ref() != Some(&disk.dev_path),
                disk.transport == "usb",
                disk.size,
            )
        });
        let facts = |disk: &Disk| DiskFacts {
            path: disk.dev_path.clone(),
            bytes: disk.size,
            model: disk.model.clone(),
            transport: disk.transport.clone(),
            rotational: disk.rotational,
            install_disk: selector(disk, &hardware.disks),
        };
        Self {
            uuid: hardware.uuid.parse().ok(),
            capacity,
            links: links.collect(),
            disks: disks.into_iter().map(facts).collect(),
        }
    }
}
