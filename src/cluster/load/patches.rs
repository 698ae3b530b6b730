//! Reads the patches of the cluster, its pools and its nodes.

use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;

use crate::cluster::desired::{NodeEntry, NodeList};
use crate::error::{self, Result};
use crate::project::Project;
use crate::secret::Secret;
use crate::talos::patch::{self, Patch};
use crate::yaml::{Document, Value};
use crate::{progress, sops};

/// Reads patches, and remembers each file so that it is read and decrypted only once.
#[derive(Default)]
pub struct Patches {
    files: HashMap<PathBuf, Result<Rc<Patch>>>,
    /// The values in the patch files that were encrypted.
    pub encrypted: Vec<Secret>,
}

impl Patches {
    /// The cluster's patches, then the pool's, then the node's own.
    pub async fn of_node(
        &mut self,
        project: &Project,
        entry: &NodeEntry<'_>,
    ) -> [Result<Vec<Rc<Patch>>>; 3] {
        let path = entry.path();
        [
            self.at(project, &[]).await,
            self.at(project, &path[..2]).await,
            self.at(project, &path).await,
        ]
    }

    /// Whether a patch gives the cluster another name than the project does. It skips the patches
    /// that cannot be read, so that they do not stop `down`.
    pub async fn rename_the_cluster(node_list: &NodeList<'_>) -> bool {
        let mut reader = Self::default();
        for entry in &node_list.entries {
            let levels = reader.of_node(node_list.project, entry).await;
            if levels.iter().flatten().any(|patches| patch::sets_cluster_name(patches)) {
                return true;
            }
        }
        false
    }

    /// The patches that are listed at `path` below `cluster`.
    async fn at(&mut self, project: &Project, path: &[&str]) -> Result<Vec<Rc<Patch>>> {
        let mut patches = Vec::new();
        for item in project.document.items(&[&["cluster"], path, &["patches"]].concat()) {
            patches.push(match item.as_written() {
                // talosctl marks a file with `@`.
                (Value::String(name), place) if !name.contains('\n') => self
                    .file(project.dir().join(name.trim_start_matches('@')))
                    .await
                    .map_err(|error| error.at(Some(place))),
                (Value::String(text), place) => {
                    Document::parse_nested(text, &place).and_then(Patch::read).map(Rc::new)
                }
                _ => Patch::read(vec![item]).map(Rc::new),
            });
        }
        error::all(patches)
    }

    async fn file(&mut self, path: PathBuf) -> Result<Rc<Patch>> {
        if let Some(known) = self.files.get(&path) {
            return known.clone();
        }
        let patch = sops::open(&path).await.and_then(|opened| {
            let documents = Document::parse_all(&path, opened.text)?;
            if documents.is_empty() {
                progress::warn(format_args!("the patch {} is empty", path.display()));
            }
            for (value, _) in
                documents.iter().filter(|_| opened.was_encrypted).map(Document::as_written)
            {
                self.encrypted
                    .extend(value.leaves().into_iter().map(|leaf| Secret::new(leaf.text())));
            }
            Patch::read(documents).map(Rc::new)
        });
        self.files.entry(path).or_insert(patch).clone()
    }
}
