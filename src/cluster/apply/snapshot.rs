//! Saves etcd's data before an upgrade.

use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use time::OffsetDateTime;

use crate::error::{Error, Result};
use crate::files::{Access, StagingDir};
use crate::progress::{self, Task};
use crate::talos::api::Connection;

const CHECKSUM_BYTES: usize = 32;

/// etcd ends the stream with its SHA-256. Nothing else shows that the snapshot is complete.
pub async fn save(connection: &Connection, state_dir: &Path) -> Result<PathBuf> {
    let now = OffsetDateTime::now_utc();
    let name = format!(
        "etcd-{}T{:02}{:02}{:02}Z.snapshot",
        now.date(),
        now.hour(),
        now.minute(),
        now.second()
    );
    let path = state_dir.join("snapshots").join(&name);
    let (stage, task) = (StagingDir::beside(&path)?, Task::new("etcd"));
    let file = stage.create(&name, Access::OwnerOnly)?;
    task.transfer("saving a snapshot", None);
    let (mut hasher, mut tail, mut size, mut written) = (Sha256::new(), Vec::new(), 0, Ok(()));
    let received = connection.etcd_snapshot(|bytes| {
        if written.is_ok() {
            written = file.write_at(size, bytes);
        }
        size += bytes.len() as u64;
        task.reach(size);
        tail.extend_from_slice(bytes);
        hasher.update(tail.drain(..tail.len().saturating_sub(CHECKSUM_BYTES)));
    });
    received.await.map_err(|error| Error::from(error).context("cannot save a snapshot of etcd"))?;
    written?;
    if hasher.finalize()[..] != tail[..] {
        return Err(Error::failed("the snapshot of etcd does not match its checksum")
            .hint("nothing was upgraded; run it again"));
    }
    file.commit(&path)?;
    progress::note(format_args!("saved {}", path.display()));
    Ok(path)
}
