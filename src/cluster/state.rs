//! The state folder, `.talosimg/`. It records what talosimg has learnt about the cluster.
//!
//! Every command must also work safely after the folder has been lost.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{Error, IoContext, Result};
use crate::files::{self, Access};
use crate::model::{self, Address, Digest, Mac, MachineIds, MachineUuid, NodeName};
use crate::project::Project;
use crate::talos::api::Hardware;
use crate::talos::bootstrap::Record;

const FORMAT_VERSION: u32 = 1;
const SERVED: &str = "served.json";
const BOOTSTRAP: &str = "bootstrap.json";
const RESTORE: &str = "restore.json";
const RECORDING: &str = "recording.json";

#[derive(Clone)]
pub struct State {
    pub dir: PathBuf,
    cluster: Option<String>,
}

/// The content of a state file. If `cluster` is another cluster's id, the secrets have been
/// replaced, and the file counts as missing.
#[derive(Serialize, Deserialize)]
struct Stored<T> {
    version: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    cluster: Option<String>,
    #[serde(flatten)]
    value: T,
}

#[derive(Serialize, Deserialize)]
pub struct Installed {
    /// The fingerprint of the machine's hardware.
    pub machine: String,
    /// The first MAC that the project listed for the node.
    mac: Option<Mac>,
    /// Its other MACs, so that it stays the same machine when the project names it by another.
    #[serde(default, rename = "otherMacs", skip_serializing_if = "Vec::is_empty")]
    other_macs: Vec<Mac>,
    #[serde(skip_serializing_if = "Option::is_none")]
    uuid: Option<MachineUuid>,
}

impl Installed {
    pub fn new(hardware: &Hardware, ids: &MachineIds) -> Self {
        let links = hardware.links.iter().filter(|link| link.is_physical() && !ids.is_empty());
        let mut other_macs =
            BTreeSet::from_iter(links.filter_map(|link| link.hardware_addr.parse().ok()));
        other_macs.extend(&ids.macs);
        other_macs.retain(|mac| Some(*mac) != ids.first_mac());
        Self {
            machine: hardware.fingerprint(),
            mac: ids.first_mac(),
            other_macs: Vec::from_iter(other_macs),
            uuid: hardware.uuid.parse().ok().filter(|_| !ids.is_empty()),
        }
    }

    fn macs(&self) -> Vec<Mac> {
        self.mac.iter().chain(&self.other_macs).copied().collect()
    }
}

/// How to reach and reset a node. It is used once the project no longer lists the node.
#[derive(Default, Serialize, Deserialize)]
pub struct NodeRecord {
    pub address: Option<Address>,
    pub netboots: bool,
}

#[derive(Serialize, Deserialize)]
struct Lease {
    address: IpAddr,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Served {
    pub url: String,
    pub configs: bool,
    /// For each node, a digest of what the server gives it.
    pub nodes: BTreeMap<NodeName, String>,
    /// True while the server reads an edited project, and downloads its images.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reloading: bool,
}

/// A file with no content. Only its presence matters.
#[derive(Serialize, Deserialize)]
struct Marker {}

#[derive(Serialize, Deserialize)]
struct Upgrading {
    boot: String,
}

/// An installer that has run, and whose system waits for a reboot.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct StagedUpgrade {
    pub boot: String,
    pub installer: String,
}

/// A restore of etcd that has begun and has not ended.
#[derive(Clone, Serialize, Deserialize)]
pub struct Restoring {
    pub file: PathBuf,
    pub sha256: Digest,
    pub stage: RestoreStage,
    /// The nodes that are set up anew, and whose Nodes in the snapshot stand for other machines.
    pub remade: BTreeSet<NodeName>,
    /// Set once those Nodes are deleted. Later ones of the same names are those of the new machines.
    pub has_deleted_nodes: bool,
    /// For each worker that has run through the restore, the id of that boot.
    pub boots: BTreeMap<NodeName, String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RestoreStage {
    Wiping,
    /// A control plane may have been told to start etcd from the snapshot.
    Recovering,
    Restored,
}

/// Takes the lock that every command needs to change the cluster. Closing the file releases it.
pub fn exclude_other_runs(project: &Project) -> Result<File> {
    try_lock(project, "run.lock")?.ok_or_else(|| {
        Error::input("another talosimg is changing this cluster").hint("wait for it to end")
    })
}

/// Takes the lock for serving the project's nodes. None if another process has it.
pub fn exclude_other_servers(project: &Project) -> Result<Option<File>> {
    try_lock(project, "serve.lock")
}

/// The folder holds keys, and the project's own .gitignore may not list it.
pub fn keep_out_of_git(dir: &Path) -> Result<()> {
    files::update(&dir.join(".gitignore"), b"*\n", Access::Umask)
}

fn try_lock(project: &Project, name: &str) -> Result<Option<File>> {
    let dir = project.state_dir();
    keep_out_of_git(&dir)?;
    let path = dir.join(name);
    let file = files::open_lock(&path).cannot("create", &path)?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::Error(cause)) => Err(cause).cannot("lock", &path),
        Err(TryLockError::WouldBlock) => Ok(None),
    }
}

impl State {
    pub fn new(project: &Project, cluster: String) -> Self {
        Self { dir: project.state_dir(), cluster: Some(cluster) }
    }

    /// The same folder without the cluster's id. Facts about the LAN can be learnt before the
    /// cluster has secrets.
    fn of_any_cluster(&self) -> Self {
        Self { dir: self.dir.clone(), cluster: None }
    }

    pub fn bootstrap(&self) -> Result<Option<Record>> {
        self.read(BOOTSTRAP)
    }

    pub fn record_bootstrap(&self, record: &Record) -> Result<()> {
        self.write(BOOTSTRAP, record)
    }

    /// Call this before a run records anything else. If the cluster is older than this folder, the
    /// folder was lost. Each of `nodes` is then marked as possibly installed.
    pub fn begin_records(&self, is_new_cluster: bool, nodes: &[&NodeName]) -> Result<()> {
        if nodes.is_empty() || self.read::<Marker>(RECORDING)?.is_some() {
            return Ok(());
        }
        keep_out_of_git(&self.dir)?;
        // A folder from talosimg 0.1.0 has these records, but no `recording.json`.
        let has_records = self.bootstrap()?.is_some() || !self.served()?.url.is_empty();
        if !is_new_cluster && !has_records {
            nodes.iter().try_for_each(|node| self.write(&unknown_file(node), &Marker {}))?;
        }
        self.write(RECORDING, &Marker {})
    }

    /// Whether the node may have been installed before this folder was lost.
    pub fn may_be_installed(&self, node: &NodeName) -> Result<bool> {
        Ok(self.read::<Marker>(&unknown_file(node))?.is_some())
    }

    pub fn clear_may_be_installed(&self, node: &NodeName) -> Result<()> {
        files::remove(&self.dir.join(unknown_file(node)))
    }

    /// The record that Talos is installed on the node. It does not count if the project now gives
    /// the node another MAC or UUID, because that is another machine.
    pub fn installed(&self, node: &NodeName, ids: &MachineIds) -> Result<Option<Installed>> {
        Ok(self.last_installed(node)?.filter(|known| !ids.rules_out(&known.macs(), known.uuid)))
    }

    /// The same record, whichever machine it is of.
    pub fn last_installed(&self, node: &NodeName) -> Result<Option<Installed>> {
        self.read(&installed_file(node))
    }

    /// Records nothing for a rearmed node. That node still runs its old installation, which the
    /// user wants to replace.
    pub fn record_installed(&self, node: &NodeName, installed: &Installed) -> Result<()> {
        match self.read(&rearmed_file(node))? {
            Some(Marker {}) => Ok(()),
            None => self.write(&installed_file(node), installed),
        }
    }

    /// `node` is the node's name in Kubernetes. talosimg 0.1.0 stored the record under the first
    /// label of that name. Such a record is used only if `is_label_unique` says that no other Node
    /// has the same first label.
    pub fn node_record(&self, node: &NodeName, is_label_unique: bool) -> Result<NodeRecord> {
        let mut record = self.read(&node_record_file(node.as_ref()))?;
        if record.is_none() && is_label_unique {
            record = self.read(&node_record_file(model::first_label(node.as_ref())))?;
        }
        Ok(record.unwrap_or_default())
    }

    pub fn node_records(&self) -> Result<BTreeMap<NodeName, NodeRecord>> {
        let (dir, mut all) = (self.dir.join("reach"), BTreeMap::new());
        let entries = match fs::read_dir(&dir) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(all),
            entries => entries.cannot("list", &dir)?,
        };
        for entry in entries {
            let file = entry.cannot("list", &dir)?.file_name();
            let node =
                file.to_str().and_then(|file| file.strip_suffix(".json")?.parse::<NodeName>().ok());
            if let Some(node) = node {
                all.extend(
                    self.read(&node_record_file(node.as_ref()))?.map(|record| (node, record)),
                );
            }
        }
        Ok(all)
    }

    pub fn record_node(&self, node: &str, record: &NodeRecord) -> Result<()> {
        self.write(&node_record_file(node), record)
    }

    pub fn forget_node_record(&self, node: &NodeName) -> Result<()> {
        files::remove(&self.dir.join(node_record_file(node.as_ref())))
    }

    /// The node's boot id at the time when its upgrade began. None if no upgrade is unfinished.
    pub fn upgrading(&self, node: &NodeName) -> Result<Option<Vec<u8>>> {
        Ok(self.read(&upgrading_file(node))?.map(|Upgrading { boot }| boot.into_bytes()))
    }

    pub fn record_upgrade(&self, node: &NodeName, boot: &[u8]) -> Result<()> {
        self.write(&upgrading_file(node), &Upgrading { boot: String::from_utf8_lossy(boot).into() })
    }

    pub fn end_upgrade(&self, node: &NodeName) -> Result<()> {
        files::remove(&self.dir.join(upgrading_file(node)))
    }

    pub fn staged_upgrade(&self, node: &NodeName) -> Result<Option<StagedUpgrade>> {
        self.read(&staged_file(node))
    }

    pub fn record_staged_upgrade(&self, node: &NodeName, staged: &StagedUpgrade) -> Result<()> {
        self.write(&staged_file(node), staged)
    }

    pub fn restoring(&self) -> Result<Option<Restoring>> {
        self.read(RESTORE)
    }

    pub fn record_restore(&self, restoring: &Restoring) -> Result<()> {
        self.write(RESTORE, restoring)
    }

    pub fn end_restore(&self) -> Result<()> {
        files::remove(&self.dir.join(RESTORE))
    }

    /// Deletes the records of a node whose machine is destroyed or wiped.
    pub fn forget(&self, node: &NodeName) -> Result<()> {
        [
            installed_file(node),
            rearmed_file(node),
            upgrading_file(node),
            staged_file(node),
            unknown_file(node),
        ]
        .iter()
        .try_for_each(|name| files::remove(&self.dir.join(name)))
    }

    pub fn clear_bootstrap(&self) -> Result<()> {
        self.end_restore()?;
        files::remove(&self.dir.join(BOOTSTRAP))
    }

    pub fn rearm(&self, node: &NodeName) -> Result<()> {
        self.write(&rearmed_file(node), &Marker {})?;
        self.clear_may_be_installed(node)?;
        files::remove(&self.dir.join(installed_file(node)))
    }

    /// Call this once the rearmed node has booted from our server again.
    pub fn end_rearm(&self, node: &NodeName) -> Result<()> {
        files::remove(&self.dir.join(rearmed_file(node)))
    }

    /// The machine's last DHCP address. A damaged record counts as none, because the address is
    /// only a guess that the caller confirms by the hardware.
    pub fn lease(&self, ids: &MachineIds) -> Option<IpAddr> {
        self.of_any_cluster().read(&lease_file(ids)?).ok()?.map(|Lease { address }| address)
    }

    pub fn record_lease(&self, ids: &MachineIds, address: IpAddr) -> Result<()> {
        lease_file(ids)
            .iter()
            .try_for_each(|file| self.of_any_cluster().write(file, &Lease { address }))
    }

    /// The settings with which the boot server was last started.
    pub fn served(&self) -> Result<Served> {
        Ok(self.of_any_cluster().read(SERVED)?.unwrap_or_default())
    }

    pub fn record_served(&self, served: &Served) -> Result<()> {
        self.of_any_cluster().write(SERVED, served)
    }

    fn read<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let path = self.dir.join(name);
        let bytes = match fs::read(&path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
            read => read.cannot("read", &path)?,
        };
        match serde_json::from_slice(&bytes) {
            Ok(Stored { version: FORMAT_VERSION, cluster, value }) => {
                Ok((cluster == self.cluster).then_some(value))
            }
            _ => Err(Error::input(format!(
                "{} is damaged, or from a newer talosimg",
                path.display()
            ))
            .hint("upgrade talosimg, or remove the file")),
        }
    }

    fn write(&self, name: &str, value: &impl Serialize) -> Result<()> {
        let stored = Stored { version: FORMAT_VERSION, cluster: self.cluster.clone(), value };
        let text = serde_json::to_string(&stored).map_err(Error::failed)? + "\n";
        files::update(&self.dir.join(name), text.as_bytes(), Access::Umask)
    }
}

fn installed_file(node: &NodeName) -> String {
    format!("installed/{node}.json")
}

fn node_record_file(node: &str) -> String {
    format!("reach/{node}.json")
}

fn rearmed_file(node: &NodeName) -> String {
    format!("rearmed/{node}.json")
}

fn unknown_file(node: &NodeName) -> String {
    format!("unknown/{node}.json")
}

fn lease_file(ids: &MachineIds) -> Option<String> {
    let name =
        ids.first_mac().map(|mac| mac.joined_by("-")).or(ids.uuid.map(|uuid| uuid.to_string()))?;
    Some(format!("leases/{name}.json"))
}

fn upgrading_file(node: &NodeName) -> String {
    format!("upgrading/{node}.json")
}

fn staged_file(node: &NodeName) -> String {
    format!("staged/{node}.json")
}
