//! Remembers the machines that asked to boot and are no nodes of the project.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Event, EventKind, MAX_UNNAMED_MACHINES};
use crate::error::{Error, IoContext, Result};
use crate::files::{self, Access};
use crate::model::{Arch, Mac, MachineUuid, Timestamp};

const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sighting {
    pub mac: Mac,
    pub uuid: Option<MachineUuid>,
    pub arch: Option<Arch>,
    /// The name that its system gave to the DHCP server.
    pub hostname: Option<String>,
    pub address: Option<IpAddr>,
    /// Whether it has fetched Talos from the server.
    pub booted: bool,
    pub first_seen: Timestamp,
    pub last_seen: Timestamp,
}

#[derive(Default)]
pub struct Sightings(BTreeMap<Mac, Sighting>);

/// The file that keeps the sightings across restarts.
#[derive(Clone)]
pub struct SightingsFile(PathBuf);

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    machines: Vec<Sighting>,
}

impl Sightings {
    pub(super) fn record(&mut self, event: &Event) {
        let Some(mac) = event.machine_id.mac.filter(|_| event.machine_id.node.is_none()) else {
            return;
        };
        self.add(Sighting {
            mac,
            uuid: event.uuid,
            arch: event.arch,
            hostname: event.hostname.clone(),
            address: event.address,
            booted: event.event == EventKind::Kernel,
            first_seen: event.time,
            last_seen: event.time,
        });
    }

    fn add(&mut self, mut new: Sighting) {
        if let Some(old) = self.0.remove(&new.mac) {
            new = Sighting {
                uuid: new.uuid.or(old.uuid),
                arch: new.arch.or(old.arch),
                hostname: new.hostname.or(old.hostname),
                address: new.address.or(old.address),
                booted: new.booted || old.booted,
                first_seen: old.first_seen,
                ..new
            };
        }
        // A made-up MAC takes one packet and a boot takes a download, so machines that booted stay.
        if self.0.len() >= MAX_UNNAMED_MACHINES {
            let least =
                self.0.values().min_by_key(|own| (own.booted, own.last_seen)).map(|own| own.mac);
            least.and_then(|mac| self.0.remove(&mac));
        }
        self.0.insert(new.mac, new);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl SightingsFile {
    pub fn in_folder(dir: &Path) -> Self {
        Self(dir.join("machines.json"))
    }

    pub fn read(&self) -> Result<Vec<Sighting>> {
        let bytes = match std::fs::read(&self.0) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            read => read.cannot("read", &self.0)?,
        };
        match serde_json::from_slice(&bytes) {
            Ok(Stored { version: FORMAT_VERSION, machines }) => Ok(machines),
            _ => Err(Error::input(format!(
                "{} is damaged, or from a newer talosimg",
                self.0.display()
            ))
            .hint("upgrade talosimg, or remove the file")),
        }
    }

    pub fn add(&self, new: Sightings) -> Result<()> {
        let mut all = Sightings::default();
        self.read()?.into_iter().chain(new.0.into_values()).for_each(|sighting| all.add(sighting));
        let stored = Stored { version: FORMAT_VERSION, machines: all.0.into_values().collect() };
        let text = serde_json::to_string(&stored).map_err(Error::failed)? + "\n";
        files::write(&self.0, text.as_bytes(), Access::Umask)
    }
}
