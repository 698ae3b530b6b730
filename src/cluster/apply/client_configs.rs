//! The talosconfig and kubeconfig that let the user in.

use std::path::{Path, PathBuf};

use super::merge::{ConfigKind, UserFile};
use crate::cluster::desired::DesiredCluster;
use crate::error::{self, Result};
use crate::files::{self, Access as Mode};
use crate::model::{Address, Host};
use crate::progress;
use crate::talos::Admin;
use crate::yaml::{self, Value};

pub struct ClientConfigs {
    name: String,
    cluster_id: String,
    talos: Admin,
    kubernetes: Admin,
    pub talosconfig: PathBuf,
    pub kubeconfig: PathBuf,
}

impl ClientConfigs {
    pub fn new(desired: &DesiredCluster, dir: &Path) -> Result<Self> {
        let secrets = &desired.secrets_file.secrets;
        Ok(Self {
            name: desired.cluster.name.to_string(),
            cluster_id: secrets.cluster_id(),
            talos: secrets.talos_admin()?,
            kubernetes: secrets.kubernetes_admin()?,
            talosconfig: dir.join("talosconfig"),
            kubeconfig: dir.join("kubeconfig"),
        })
    }

    /// Never give it the VIP, which exists only while etcd is healthy.
    pub fn write_talosconfig(&self, control_planes: &[Address]) -> Result<()> {
        write(&self.talosconfig, &self.talos.talosconfig(&self.name, control_planes))
    }

    pub fn write_kubeconfig(&self, server: &Host) -> Result<()> {
        write(&self.kubeconfig, &self.kubernetes.kubeconfig(&self.name, server))
    }

    /// Whether the user's own files can be merged into.
    pub fn check_merge() -> Result<()> {
        error::all([ConfigKind::Talos, ConfigKind::Kubernetes].map(UserFile::open)).map(drop)
    }

    pub fn merge(&self, control_planes: &[Address], server: &Host) -> Result<()> {
        self.merge_one(ConfigKind::Talos, &self.talos, |name| {
            self.talos.talosconfig(name, control_planes)
        })?;
        self.merge_one(ConfigKind::Kubernetes, &self.kubernetes, |name| {
            self.kubernetes.kubeconfig(name, server)
        })
    }

    fn merge_one(
        &self,
        kind: ConfigKind,
        admin: &Admin,
        config: impl Fn(&str) -> Value,
    ) -> Result<()> {
        let mut file = UserFile::open(kind)?;
        let name = match file.is_taken(&self.name, &admin.authority) {
            true => format!("{}-{}", self.name, self.cluster_id),
            false => self.name.clone(),
        };
        file.add(&config(&name));
        write(&file.path, &file.contents)?;
        progress::note(format_args!(
            "added cluster {name} to {}, as the current context",
            file.path.display()
        ));
        Ok(())
    }
}

fn write(path: &Path, config: &Value) -> Result<()> {
    files::update(path, yaml::emit(config).as_bytes(), Mode::OwnerOnly)
}
