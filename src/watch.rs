//! Remembers which files a run has read, so that a long-running command can notice an edit.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

const POLL: Duration = Duration::from_millis(400);

/// A file's inode, size and time of change. None if it is missing.
type Stamp = Option<(u64, u64, i64, i64)>;

/// None until a command asks for the record.
static READ: Mutex<Option<BTreeMap<PathBuf, Stamp>>> = Mutex::new(None);

fn stamp(path: &Path) -> Stamp {
    path.metadata().ok().map(|own| (own.ino(), own.size(), own.ctime(), own.ctime_nsec()))
}

fn with_record<T>(work: impl FnOnce(&mut BTreeMap<PathBuf, Stamp>) -> T) -> Option<T> {
    READ.lock().ok()?.as_mut().map(work)
}

/// Starts an empty record.
pub fn begin() {
    READ.lock().map(|mut read| *read = Some(BTreeMap::new())).ok();
}

/// Call this just before a file or a folder is read.
pub fn note_read(path: &Path) {
    with_record(|read| _ = read.entry(path.into()).or_insert_with(|| stamp(path)));
}

/// This process's own write is not an edit.
pub fn note_written(path: &Path) {
    with_record(|read| read.get_mut(path).map(|own| *own = stamp(path)));
}

/// Whether another process has changed the file since it was read.
pub fn is_outdated(path: &Path) -> bool {
    with_record(|read| read.get(path).is_some_and(|own| *own != stamp(path))).unwrap_or(false)
}

/// Waits until a recorded file has changed, and then until none changes any more. It polls, because
/// change notifications miss network file systems and the swapped links of mounted volumes.
pub async fn edited() {
    let changed = || {
        let now = |read: &mut BTreeMap<PathBuf, Stamp>| {
            let stamps = read.iter().map(|(path, old)| (*old, stamp(path)));
            Vec::from_iter(stamps.filter(|(old, new)| old != new))
        };
        with_record(now).unwrap_or_default()
    };
    let mut last = Vec::new();
    loop {
        tokio::time::sleep(POLL).await;
        let now = changed();
        if !now.is_empty() && now == last {
            return;
        }
        last = now;
    }
}
