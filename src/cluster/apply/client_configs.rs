//! Writes the cluster's admin talosconfig and kubeconfig.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::user_config::{ConfigKind, UserFile};
use crate::error::{self, Result};
use crate::files::{self, Access};
use crate::model::{Address, Host, Name};
use crate::progress;
use crate::talos::{Admin, Secrets};
use crate::yaml::{self, Value};

pub struct ClientConfigs {
    name: String,
    cluster_id: String,
    talos: Admin,
    kubernetes: Admin,
    /// The nodes that talosctl addresses by default, if the user has chosen any.
    pub nodes: Vec<Host>,
    pub talosconfig: PathBuf,
    pub kubeconfig: PathBuf,
}

impl ClientConfigs {
    pub fn new(name: &Name, secrets: &Secrets, dir: &Path, lifetime: Duration) -> Result<Self> {
        Ok(Self {
            name: name.to_string(),
            cluster_id: secrets.cluster_id(),
            talos: secrets.talos_admin(lifetime)?,
            kubernetes: secrets.kubernetes_admin(lifetime)?,
            nodes: Vec::new(),
            talosconfig: dir.join("talosconfig"),
            kubeconfig: dir.join("kubeconfig"),
        })
    }

    /// The endpoints must be the control planes' own addresses. A VIP exists only while etcd is
    /// healthy, so it would fail just when talosctl is needed.
    pub fn talosconfig(&self, name: &str, control_planes: &[Address]) -> Value {
        self.talos.talosconfig(name, control_planes, &self.nodes)
    }

    pub fn kubeconfig(&self, name: &str, server: &Host) -> Value {
        self.kubernetes.kubeconfig(name, server)
    }

    pub fn write_talosconfig(&self, control_planes: &[Address]) -> Result<()> {
        write(&self.talosconfig, &self.talosconfig(&self.name, control_planes))
    }

    pub fn write_kubeconfig(&self, server: &Host) -> Result<()> {
        write(&self.kubeconfig, &self.kubeconfig(&self.name, server))
    }

    /// Checks that the user's own files can be merged into, before the run changes anything.
    pub fn check_merge() -> Result<()> {
        error::all([ConfigKind::Talos, ConfigKind::Kubernetes].map(UserFile::open)).map(drop)
    }

    pub fn merge(&self, control_planes: &[Address], server: &Host) -> Result<()> {
        self.merge_one(ConfigKind::Talos, &|name| self.talosconfig(name, control_planes))?;
        self.merge_one(ConfigKind::Kubernetes, &|name| self.kubeconfig(name, server)).map(drop)
    }

    /// `config` gets the name that the cluster has in the user's file. Returns that file's path.
    pub fn merge_one(&self, kind: ConfigKind, config: &dyn Fn(&str) -> Value) -> Result<PathBuf> {
        let mut file = UserFile::open(kind)?;
        let admin = match kind {
            ConfigKind::Talos => &self.talos,
            ConfigKind::Kubernetes => &self.kubernetes,
        };
        let name = match file.is_taken(&self.name, &admin.authority) {
            true => format!("{}-{}", self.name, self.cluster_id),
            false => self.name.clone(),
        };
        if let Some(context) =
            file.contents.at_mut(&["contexts", &name]).filter(|_| !self.nodes.is_empty())
        {
            context.remove("nodes");
        }
        file.add(&config(&name));
        write(&file.path, &file.contents)?;
        progress::note(format_args!(
            "added cluster {name} to {}, as the current context",
            file.path.display()
        ));
        Ok(file.path)
    }
}

fn write(path: &Path, config: &Value) -> Result<()> {
    files::update(path, yaml::emit(config).as_bytes(), Access::OwnerOnly)
}
