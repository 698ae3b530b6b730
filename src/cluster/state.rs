//! `.talosimg/`: what is worth remembering about the cluster, and safe to lose.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{Error, IoContext, Result};
use crate::files::{self, Access};
use crate::model::{self, Address, Mac, NodeName};
use crate::project::Project;
use crate::talos::bootstrap::Record;

const FORMAT_VERSION: u32 = 1;
const SERVED: &str = "served.json";
const BOOTSTRAP: &str = "bootstrap.json";
const RECORDING: &str = "recording.json";

#[derive(Clone)]
pub struct State {
    pub dir: PathBuf,
    cluster: Option<String>,
}

/// A file about another cluster, from before the secrets were replaced, counts as missing.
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
    /// The fingerprint of its hardware.
    pub machine: String,
    /// The one that the project listed.
    pub mac: Option<Mac>,
}

/// What it takes to reset a node once the project no longer lists it, and Kubernetes cannot tell.
#[derive(Default, Serialize, Deserialize)]
pub struct Reach {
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
    /// A mark of what each is given.
    pub nodes: BTreeMap<NodeName, String>,
}

/// A file that says all by being there.
#[derive(Serialize, Deserialize)]
struct Flag {}

#[derive(Serialize, Deserialize)]
struct Upgrading {
    boot: String,
}

/// The sole right to change the cluster, for as long as the file is open.
pub fn exclude_other_runs(project: &Project) -> Result<File> {
    try_lock(project, "run.lock")?.ok_or_else(|| {
        Error::input("another talosimg is changing this cluster").hint("wait for it to end")
    })
}

/// None if another process serves the project's nodes.
pub fn exclude_other_servers(project: &Project) -> Result<Option<File>> {
    try_lock(project, "serve.lock")
}

/// The folder holds keys, and the project's own .gitignore may not list it.
fn keep_out_of_git(dir: &Path) -> Result<()> {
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

    /// For facts about the LAN, which may be learnt before there are secrets.
    fn of_any_cluster(&self) -> Self {
        Self { dir: self.dir.clone(), cluster: None }
    }

    pub fn bootstrap(&self) -> Result<Option<Record>> {
        self.read(BOOTSTRAP)
    }

    pub fn record_bootstrap(&self, record: &Record) -> Result<()> {
        self.write(BOOTSTRAP, record)
    }

    /// Comes before any other record of a run. If the cluster is older than this folder, the folder
    /// was lost, and any of `nodes` may be installed without a record of that.
    pub fn begin_records(&self, is_new_cluster: bool, nodes: &[&NodeName]) -> Result<()> {
        if nodes.is_empty() || self.read::<Flag>(RECORDING)?.is_some() {
            return Ok(());
        }
        keep_out_of_git(&self.dir)?;
        // talosimg 0.1.0 wrote these, and not the flag.
        let has_records = self.bootstrap()?.is_some() || !self.served()?.url.is_empty();
        if !is_new_cluster && !has_records {
            nodes.iter().try_for_each(|node| self.write(&unknown_file(node), &Flag {}))?;
        }
        self.write(RECORDING, &Flag {})
    }

    /// Whether the node may have been installed before this folder was lost.
    pub fn is_in_doubt(&self, node: &NodeName) -> Result<bool> {
        Ok(self.read::<Flag>(&unknown_file(node))?.is_some())
    }

    pub fn end_doubt(&self, node: &NodeName) -> Result<()> {
        files::remove(&self.dir.join(unknown_file(node)))
    }

    /// A node that is listed with another MAC now is another machine.
    pub fn installed(&self, node: &NodeName, mac: Option<Mac>) -> Result<Option<Installed>> {
        let installed: Option<Installed> = self.read(&installed_file(node))?;
        Ok(installed.filter(|known| known.mac.zip(mac).is_none_or(|(old, new)| old == new)))
    }

    /// A rearmed node is still running what it had, and that does not count.
    pub fn record_installed(&self, node: &NodeName, installed: &Installed) -> Result<()> {
        match self.read(&rearmed_file(node))? {
            Some(Flag {}) => Ok(()),
            None => self.write(&installed_file(node), installed),
        }
    }

    /// These take the node's name in Kubernetes. talosimg 0.1.0 kept only its first label, so
    /// such a record counts only if `is_sole` says that no other Node has that label.
    pub fn reach(&self, node: &NodeName, is_sole: bool) -> Result<Reach> {
        let mut reach = self.read(&reach_file(node.as_ref()))?;
        if reach.is_none() && is_sole {
            reach = self.read(&reach_file(model::first_label(node.as_ref())))?;
        }
        Ok(reach.unwrap_or_default())
    }

    pub fn all_reaches(&self) -> Result<BTreeMap<NodeName, Reach>> {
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
                all.extend(self.read(&reach_file(node.as_ref()))?.map(|reach| (node, reach)));
            }
        }
        Ok(all)
    }

    pub fn record_reach(&self, node: &str, reach: &Reach) -> Result<()> {
        self.write(&reach_file(node), reach)
    }

    pub fn forget_reach(&self, node: &NodeName) -> Result<()> {
        files::remove(&self.dir.join(reach_file(node.as_ref())))
    }

    /// The boot that an upgrade was ordered in, if no run has seen that through.
    pub fn upgrading(&self, node: &NodeName) -> Result<Option<Vec<u8>>> {
        Ok(self.read(&upgrading_file(node))?.map(|Upgrading { boot }| boot.into_bytes()))
    }

    pub fn record_upgrade(&self, node: &NodeName, boot: &[u8]) -> Result<()> {
        self.write(&upgrading_file(node), &Upgrading { boot: String::from_utf8_lossy(boot).into() })
    }

    pub fn end_upgrade(&self, node: &NodeName) -> Result<()> {
        files::remove(&self.dir.join(upgrading_file(node)))
    }

    /// Its machine is gone or wiped.
    pub fn forget(&self, node: &NodeName) -> Result<()> {
        [installed_file(node), rearmed_file(node), upgrading_file(node), unknown_file(node)]
            .iter()
            .try_for_each(|name| files::remove(&self.dir.join(name)))
    }

    pub fn clear_bootstrap(&self) -> Result<()> {
        files::remove(&self.dir.join(BOOTSTRAP))
    }

    pub fn rearm(&self, node: &NodeName) -> Result<()> {
        self.write(&rearmed_file(node), &Flag {})?;
        self.end_doubt(node)?;
        files::remove(&self.dir.join(installed_file(node)))
    }

    /// The node has booted afresh.
    pub fn end_rearm(&self, node: &NodeName) -> Result<()> {
        files::remove(&self.dir.join(rearmed_file(node)))
    }

    /// Only a lead, which the node's MAC has to confirm, so a damaged one is none.
    pub fn lease(&self, mac: Mac) -> Option<IpAddr> {
        self.of_any_cluster().read(&lease_file(mac)).ok()?.map(|Lease { address }| address)
    }

    pub fn record_lease(&self, mac: Mac, address: IpAddr) -> Result<()> {
        self.of_any_cluster().write(&lease_file(mac), &Lease { address })
    }

    /// What the last server was started with.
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

fn reach_file(node: &str) -> String {
    format!("reach/{node}.json")
}

fn rearmed_file(node: &NodeName) -> String {
    format!("rearmed/{node}.json")
}

fn unknown_file(node: &NodeName) -> String {
    format!("unknown/{node}.json")
}

fn lease_file(mac: Mac) -> String {
    format!("leases/{}.json", mac.joined_by("-"))
}

fn upgrading_file(node: &NodeName) -> String {
    format!("upgrading/{node}.json")
}
