//! `.talosimg/`: what is worth remembering about the cluster, and safe to lose.

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{Error, IoContext, Result};
use crate::files::{self, Access};
use crate::model::NodeName;
use crate::project::Project;
use crate::talos::bootstrap::Record;

const FORMAT_VERSION: u32 = 1;
const BOOTSTRAP: &str = "bootstrap.json";

#[derive(Clone)]
pub struct State {
    pub dir: PathBuf,
    cluster: String,
}

/// A file about another cluster, from before the secrets were replaced, counts as missing.
#[derive(Serialize, Deserialize)]
struct Stored<T> {
    version: u32,
    cluster: String,
    #[serde(flatten)]
    value: T,
}

#[derive(Serialize, Deserialize)]
pub struct Installed {
    /// The fingerprint of its hardware.
    pub machine: String,
}

/// The sole right to change the cluster, for as long as the file is open.
pub fn exclude_other_runs(project: &Project) -> Result<File> {
    let dir = project.state_dir();
    // It holds keys, and the project's own .gitignore may not list it.
    files::update(&dir.join(".gitignore"), b"*\n", Access::Umask)?;
    let path = dir.join("run.lock");
    let file = files::open_lock(&path).cannot("create", &path)?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::Error(cause)) => Err(cause).cannot("lock", &path),
        Err(TryLockError::WouldBlock) => {
            Err(Error::input("another talosimg is changing this cluster")
                .hint("wait for it to end"))
        }
    }
}

impl State {
    pub fn new(project: &Project, cluster: String) -> Self {
        Self { dir: project.state_dir(), cluster }
    }

    pub fn bootstrap(&self) -> Result<Option<Record>> {
        self.read(BOOTSTRAP)
    }

    pub fn record_bootstrap(&self, record: &Record) -> Result<()> {
        self.write(BOOTSTRAP, record)
    }

    pub fn installed(&self, node: &NodeName) -> Result<Option<Installed>> {
        self.read(&installed_file(node))
    }

    pub fn record_installed(&self, node: &NodeName, installed: &Installed) -> Result<()> {
        self.write(&installed_file(node), installed)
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
