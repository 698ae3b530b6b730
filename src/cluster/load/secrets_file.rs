//! Reads and creates the secrets file. It is the only file that cannot be made again if it is lost.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use crate::cluster::state::State;
use crate::error::{Error, Result};
use crate::files::{Access, StagingDir};
use crate::project::{self, LockedCluster, Project};
use crate::secret::Secret;
use crate::talos::Secrets;
use crate::yaml::Document;
use crate::{process, progress, sops};

pub struct SecretsFile {
    pub secrets: Rc<Secrets>,
    path: PathBuf,
    project_dir: PathBuf,
    /// The text of newly generated secrets, until it has been saved.
    unsaved: RefCell<Option<Secret>>,
}

fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

impl SecretsFile {
    /// Reads the secrets, or makes new ones in memory if the project never had any.
    pub async fn open(project: &Project, locked: Option<&LockedCluster>) -> Result<Self> {
        let path = project.secrets_path();
        crate::watch::note_read(&path);
        let restore = "restore this cluster's secrets; only if it is gone for good, remove \
                       `cluster` from the lock to start a new one";
        let unsaved = match (exists(&path), locked) {
            (true, _) => None,
            (false, None) => Some(process::blocking(Secrets::generate).await?),
            (false, Some(LockedCluster { id, .. })) => {
                return Err(Error::input(format!(
                    "{} is missing, and the lock says that cluster {id} has secrets",
                    path.display()
                ))
                .hint(restore));
            }
        };
        let text = match &unsaved {
            Some(text) => text.expose().into(),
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
            None => Ok(Self {
                secrets: secrets.into(),
                path,
                project_dir: project.dir().into(),
                unsaved: unsaved.into(),
            }),
        }
    }

    /// Secrets that unlock nothing, and that are never saved.
    pub fn placeholder(project: &Project) -> Self {
        let (path, project_dir) = (project.secrets_path(), project.dir().into());
        Self { secrets: Secrets::placeholder().into(), path, project_dir, unsaved: None.into() }
    }

    pub fn is_new(&self) -> bool {
        self.unsaved.borrow().is_some()
    }

    /// Whether another run has saved its own new secrets since these were made.
    pub fn is_outdated(&self) -> bool {
        self.is_new() && exists(&self.path)
    }

    /// Refuses a new cluster that has the secrets of another project. A cluster is new if neither
    /// the lock nor the state folder knows it.
    pub fn refuse_shared_if_unlocked(&self, project: &Project) -> Result<()> {
        let state = State::new(project, self.secrets.cluster_id());
        if project.lock_file().read()?.cluster.is_some() || state.bootstrap()?.is_some() {
            return Ok(());
        }
        project.check_secrets_are_own(&self.secrets.cluster_id())
    }

    pub async fn save(&self) -> Result<()> {
        let Some(plain) = self.unsaved.borrow().clone() else { return Ok(()) };
        let text = if sops::is_meant_for(&self.path) {
            sops::encrypt(plain.expose(), &self.path).await?
        } else {
            project::ignore_secrets(&self.project_dir, &self.path)?;
            plain.expose().into()
        };
        let path = self.path.clone();
        process::blocking(move || {
            let stage = StagingDir::beside(&path)?;
            if exists(&path) {
                let message = format!("another talosimg has just made {}", path.display());
                return Err(Error::input(message).hint("run it again, to use those secrets"));
            }
            stage.replace(&path, text.as_bytes(), Access::OwnerOnly)
        })
        .await?;
        self.unsaved.take();
        progress::warn(format_args!(
            "made {}; back it up, since the cluster cannot be managed without it",
            self.path.display()
        ));
        Ok(())
    }
}
