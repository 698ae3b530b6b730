//! Adds a cluster to the user's own talosconfig or kubeconfig, and keeps all that is there.

use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::secret::env;
use crate::yaml::{self, Document, Value};

#[derive(Clone, Copy)]
pub enum ConfigKind {
    Talos,
    Kubernetes,
}

pub struct UserFile {
    kind: ConfigKind,
    pub path: PathBuf,
    pub contents: Value,
    /// The later files in `KUBECONFIG`. An entry of ours would hide theirs of the same name.
    others: Vec<Value>,
}

impl UserFile {
    pub fn open(kind: ConfigKind) -> Result<Self> {
        let (variable, default) = match kind {
            ConfigKind::Talos => ("TALOSCONFIG", ".talos/config"),
            ConfigKind::Kubernetes => ("KUBECONFIG", ".kube/config"),
        };
        let listed = env(variable).unwrap_or_default();
        let mut paths: Vec<PathBuf> =
            std::env::split_paths(&listed).filter(|path| *path != PathBuf::new()).collect();
        paths.sort_by_key(|path| !path.exists());
        let path = paths.first().cloned().or_else(|| Some(std::env::home_dir()?.join(default)));
        let path = path.ok_or_else(|| {
            Error::input("there is no home folder").hint(format!("set {variable}"))
        })?;
        let others = paths.iter().skip(1).map(|path| read(path, kind)).collect::<Result<_>>()?;
        // Write through a symbolic link, so that a link into the user's dotfiles stays a link.
        let path = path.canonicalize().unwrap_or(path);
        Ok(Self { kind, contents: read(&path, kind)?, path, others })
    }

    /// Whether a cluster with another certificate authority already has this name.
    pub fn is_taken(&self, name: &str, authority: &str) -> bool {
        let is_other = |entry: &Value, path: &[&str]| {
            entry.at(path).and_then(Value::as_str) != Some(authority)
        };
        self.others.iter().chain([&self.contents]).any(|file| match self.kind {
            ConfigKind::Talos => {
                file.at(&["contexts", name]).is_some_and(|context| is_other(context, &["ca"]))
            }
            ConfigKind::Kubernetes => {
                let find = |list, name: &str| {
                    file.get(list)?
                        .items()
                        .iter()
                        .find(|item| item.get("name") == Some(&name.into()))
                };
                let user = format!("admin@{name}");
                match find("clusters", name) {
                    Some(cluster) => is_other(cluster, &["cluster", "certificate-authority-data"]),
                    None => find("users", &user).or(find("contexts", &user)).is_some(),
                }
            }
        })
    }

    pub fn add(&mut self, ours: &Value) {
        overlay(&mut self.contents, ours);
    }
}

/// List items are paired by their names. A namespace or nodes that the user has chosen stay.
fn overlay(theirs: &mut Value, ours: &Value) {
    match (theirs, ours) {
        (theirs @ Value::Map(_), Value::Map(entries)) => {
            for (key, value) in entries {
                match (key.text().as_str(), theirs.get_mut(&key.text())) {
                    ("namespace" | "nodes", Some(_)) => {}
                    // Replace the user whole: kubectl refuses one that has both a key file and key data.
                    ("user", Some(old)) => *old = value.clone(),
                    (_, Some(old)) => overlay(old, value),
                    (key, None) => theirs.set(key, value.clone()),
                }
            }
        }
        (Value::List(theirs), Value::List(items)) if !items.iter().all(Value::is_scalar) => {
            for item in items {
                match theirs.iter_mut().find(|old| old.get("name") == item.get("name")) {
                    Some(old) => overlay(old, item),
                    None => theirs.push(item.clone()),
                }
            }
        }
        (theirs, ours) => *theirs = ours.clone(),
    }
}

fn read(path: &Path, kind: ConfigKind) -> Result<Value> {
    let text = if path.exists() { yaml::read_text(path)? } else { String::new() };
    let documents = Document::parse_all(path, text)?;
    let fits = |config: &Value| match (kind, config.get("contexts")) {
        (ConfigKind::Talos, Some(Value::Map(_)))
        | (ConfigKind::Kubernetes, Some(Value::List(_))) => true,
        (_, contexts) => matches!((config, contexts), (Value::Map(_), None | Some(Value::Null))),
    };
    match &documents.iter().map(|document| document.as_written().0).collect::<Vec<_>>()[..] {
        [] => Ok(Value::Map(Vec::new())),
        [config] if fits(config) => Ok(config.clone()),
        _ => Err(Error::input(format!("{} is not a config that can be added to", path.display()))
            .hint("mend it, or leave out --merge")),
    }
}
