//! Reading the patches of the cluster, its pools and its nodes.

use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;

use crate::error::{self, Result};
use crate::project::Project;
use crate::sops;
use crate::talos::patch::Patch;
use crate::yaml::{Document, Value};

/// Each file is read, and decrypted, once.
#[derive(Default)]
pub struct Patches(HashMap<PathBuf, Result<Rc<Patch>>>);

impl Patches {
    /// Those that are listed at `path` below `cluster`.
    pub async fn at(&mut self, project: &Project, path: &[&str]) -> Result<Vec<Rc<Patch>>> {
        let mut patches = Vec::new();
        for item in project.document.items(&[&["cluster"], path, &["patches"]].concat()) {
            patches.push(match item.as_written() {
                // talosctl marks a file with `@`.
                (Value::String(name), place) if !name.contains('\n') => self
                    .file(project.dir().join(name.trim_start_matches('@')))
                    .await
                    .map_err(|error| error.at(Some(place))),
                (Value::String(text), place) => {
                    parse(format!("the patch at {place}").as_ref(), text)
                }
                inline => Patch::new([inline]).map(Rc::new),
            });
        }
        error::all(patches)
    }

    async fn file(&mut self, path: PathBuf) -> Result<Rc<Patch>> {
        if let Some(known) = self.0.get(&path) {
            return known.clone();
        }
        let patch = sops::read(&path).await.and_then(|text| parse(&path, text));
        self.0.entry(path).or_insert(patch).clone()
    }
}

fn parse(name: &std::path::Path, text: String) -> Result<Rc<Patch>> {
    Patch::new(Document::parse_all(name, text)?.iter().map(Document::as_written)).map(Rc::new)
}
