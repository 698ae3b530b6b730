//! The secrets file: the one thing that cannot be made again.

use std::cell::RefCell;
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::files::{Access, Stage};
use crate::project::{ClusterSpec, LockedCluster, Project};
use crate::secret::Secret;
use crate::talos::Secrets;
use crate::yaml::Document;
use crate::{process, progress, sops};

pub struct Credentials {
    pub secrets: Secrets,
    path: PathBuf,
    /// The text of new secrets, and the sole right to write them.
    unsaved: RefCell<Option<(Secret, Stage)>>,
}

impl Credentials {
    /// Reads the secrets, or makes new ones in memory if the project never had any.
    pub async fn open(
        project: &Project,
        spec: &ClusterSpec,
        locked: Option<&LockedCluster>,
    ) -> Result<Self> {
        let path = project.dir().join(spec.secrets.as_deref().unwrap_or(Path::new("secrets.yaml")));
        let restore = "restore this cluster's secrets; only if it is gone for good, remove \
                       `cluster` from the lock to start a new one";
        let exists = || path.symlink_metadata().is_ok();
        let mut unsaved = None;
        if !exists() {
            if let Some(LockedCluster { id, .. }) = locked {
                return Err(Error::input(format!(
                    "{} is missing, and the lock says that cluster {id} has secrets",
                    path.display()
                ))
                .hint(restore));
            }
            let stage = Stage::beside(&path)?;
            // A parallel run may have made them while we waited.
            if !exists() {
                unsaved = Some((process::blocking(Secrets::generate).await?, stage));
            }
        }
        let text = match &unsaved {
            Some((text, _)) => text.expose().into(),
            None => sops::read(&path).await?,
        };
        let secrets = Secrets::parse(&Document::parse_secret(&path, text)?)?;
        match locked.filter(|locked| locked.id != secrets.cluster_id()) {
            Some(LockedCluster { id, .. }) => Err(Error::input(format!(
                "{} belongs to cluster {}, and the lock to cluster {id}",
                path.display(),
                secrets.cluster_id()
            ))
            .hint(restore)),
            None => Ok(Self { secrets, path, unsaved: unsaved.into() }),
        }
    }

    pub fn is_new(&self) -> bool {
        self.unsaved.borrow().is_some()
    }

    pub async fn save(&self) -> Result<()> {
        let Some((plain, stage)) = self.unsaved.take() else { return Ok(()) };
        let text = if sops::is_meant_for(&self.path) {
            sops::encrypt(plain.expose(), &self.path).await?
        } else {
            plain.expose().into()
        };
        stage.replace(&self.path, text.as_bytes(), Access::OwnerOnly)?;
        progress::warn(format_args!(
            "made {}; back it up, since the cluster cannot be managed without it",
            self.path.display()
        ));
        Ok(())
    }
}
