//! Removes what has not been used for a while from the cache.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use serde::Serialize;

use super::{Answer, BLOBS, Cache, Downloaded, OUTPUTS, Record};
use crate::error::{IoContext, Result};
use crate::model::Digest;

#[derive(Default, Serialize)]
pub struct Pruned {
    /// The number of downloads that were removed.
    pub removed: u64,
    pub size: u64,
}

/// Removes what killed runs left behind, and everything that has been unused for `idle`. The blobs
/// in `spared` stay.
pub fn prune(dir: &Path, idle: Duration, spared: &[Digest]) -> Result<Pruned> {
    let cache = Cache::lock(dir, File::try_lock)?;
    let mut pruned = Pruned::default();
    for folder in [BLOBS, Downloaded::FOLDER, Answer::FOLDER, OUTPUTS] {
        for entry in fs::read_dir(cache.root.join(folder)).into_iter().flatten().flatten() {
            let (path, name) = (entry.path(), entry.file_name().to_string_lossy().into_owned());
            let metadata = entry.metadata().cannot("inspect", &path)?;
            let age = metadata.modified().ok().and_then(|time| time.elapsed().ok());
            let is_idle = age.unwrap_or_default() >= idle;
            let is_due = match folder {
                _ if name.ends_with(".partial") => true,
                BLOBS => is_idle && name.parse().is_ok_and(|digest| !spared.contains(&digest)),
                // A download's record stays as long as its blob does. The blobs were pruned first.
                Downloaded::FOLDER => super::read_record::<Downloaded>(&path)
                    .is_none_or(|record| !cache.blob_path(record.content.sha256).exists()),
                _ => is_idle,
            };
            if !is_due {
                continue;
            }
            pruned.size += allocated(&path);
            if metadata.is_dir() {
                fs::remove_dir_all(&path).cannot("remove", &path)?;
            } else {
                fs::remove_file(&path).cannot("remove", &path)?;
                pruned.removed += u64::from(folder == BLOBS);
            }
        }
    }
    Ok(pruned)
}

fn allocated(path: &Path) -> u64 {
    match fs::symlink_metadata(path) {
        Ok(metadata) if metadata.is_dir() => fs::read_dir(path)
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| allocated(&entry.path()))
            .sum(),
        Ok(metadata) => metadata.len().min(metadata.blocks() * 512),
        Err(_) => 0,
    }
}
