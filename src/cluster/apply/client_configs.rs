//! Writes the cluster's admin talosconfig and kubeconfig.

use std::path::{Path, PathBuf};

use super::user_config::{ConfigKind, UserFile};
use crate::cluster::desired::DesiredCluster;
use crate::error::{self, Result};
use crate::files::{self, Access};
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
        let secrets = &desired.secrets;
        Ok(Self {
            name: desired.cluster.name.to_string(),
            cluster_id: secrets.cluster_id(),
            talos: secrets.talos_admin()?,
            kubernetes: secrets.kubernetes_admin()?,
            talosconfig: dir.join("talosconfig"),
            kubeconfig: dir.join("kubeconfig"),
        })
    }

    /// The endpoints must be the control planes' own addresses. A VIP exists only while etcd is
    /// healthy, so it would fail just when talosctl is needed.
    pub fn write_talosconfig(&self, control_planes: &[Address]) -> Result<()> {
        write(&self.talosconfig, &self.talos.talosconfig(&self.name, control_planes))
    }

    pub fn write_kubeconfig(&self, server: &Host) -> Result<()> {
        write(&self.kubeconfig, &self.kubernetes.kubeconfig(&self.name, server))
    }

    /// Checks that the user's own files can be merged into, before the run changes anything.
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
    files::update(path, yaml::emit(config).as_bytes(), Access::OwnerOnly)
}
