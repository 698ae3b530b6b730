//! The download cache. Its layout is private, and it can be deleted at any time. Parallel processes
//! share it.
//!
//! ```text
//! v1/lock         shared while in use, exclusive to prune
//! v1/blobs/       downloads, named by digest and checked against it on every use
//! v1/downloads/   which blob each URL gave
//! v1/answers/     the Factory's listings and ids
//! v1/outputs/     what each built file was made from
//! ```

mod prune;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use self::prune::prune;
use crate::error::{Error, IoContext, Result};
use crate::files::{self, Access, StagingDir};
use crate::model::{Digest, Fingerprint};
use crate::secret::env;

const LAYOUT: &str = "v1";
const BLOBS: &str = "blobs";
pub const OUTPUTS: &str = "outputs";

/// A small JSON file, found by its key.
pub trait Record: Serialize + DeserializeOwned {
    const FOLDER: &str;

    fn key(&self) -> &str;

    fn access(&self) -> Access;
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Downloaded {
    pub url: String,
    #[serde(flatten)]
    pub content: Fingerprint,
    /// Whether the file embeds a machine config.
    pub secret: bool,
}

impl Record for Downloaded {
    const FOLDER: &str = "downloads";

    fn key(&self) -> &str {
        &self.url
    }

    fn access(&self) -> Access {
        Access::for_secrets(self.secret)
    }
}

/// A reply of the Factory, kept for when it cannot be reached. `question` identifies the request.
#[derive(Clone, Serialize, Deserialize)]
pub struct Answer {
    pub question: String,
    pub body: String,
}

impl Record for Answer {
    const FOLDER: &str = "answers";

    fn key(&self) -> &str {
        &self.question
    }

    fn access(&self) -> Access {
        Access::for_secrets(self.body.contains("embeddedMachineConfiguration"))
    }
}

pub struct Cache {
    root: PathBuf,
    _lock: File,
}

/// Returns the cache's folder: `chosen`, or else `TALOSIMG_CACHE_DIR`, or else a folder in the
/// user's cache.
pub fn locate(chosen: Option<&Path>) -> Result<PathBuf> {
    let usual = if cfg!(target_os = "macos") { "Library/Caches" } else { ".cache" };
    let xdg = env("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let users = xdg.or_else(|| Some(std::env::home_dir()?.join(usual)));
    let dir = (chosen.map(PathBuf::from))
        .or_else(|| env("TALOSIMG_CACHE_DIR").map(PathBuf::from))
        .or_else(|| Some(users?.join("talosimg")))
        .ok_or_else(|| Error::input("there is no home folder").hint("set TALOSIMG_CACHE_DIR"))?;
    std::path::absolute(&dir).cannot("find", &dir)
}

impl Cache {
    pub fn open(dir: &Path) -> Result<Self> {
        Self::lock(dir, File::try_lock_shared)
    }

    fn lock(dir: &Path, try_lock: fn(&File) -> Result<(), fs::TryLockError>) -> Result<Self> {
        let root = dir.join(LAYOUT);
        let lock = files::create_dir(&root.join(BLOBS))
            .and_then(|()| files::open_lock(&root.join("lock")).cannot("write in", &root))
            .map_err(|error| error.hint("choose another folder with TALOSIMG_CACHE_DIR"))?;
        files::wait_for_lock(dir, || try_lock(&lock))?;
        Ok(Self { root, _lock: lock })
    }

    fn record_path<R: Record>(&self, key: &str) -> PathBuf {
        self.root.join(R::FOLDER).join(format!("{}.json", Digest::of(key)))
    }

    /// A damaged record counts as absent.
    pub fn get<R: Record>(&self, key: &str) -> Option<R> {
        let path = self.record_path::<R>(key);
        read_record(&path).filter(|record: &R| record.key() == key).inspect(|_| mark_used(&path))
    }

    pub fn put<R: Record>(&self, record: &R) -> Result<()> {
        let path = self.record_path::<R>(record.key());
        let json = serde_json::to_vec(record).map_err(Error::failed)?;
        if fs::read(&path).is_ok_and(|stored| stored == json) {
            return Ok(());
        }
        files::write(&path, &json, record.access())
    }

    pub fn all<R: Record>(&self) -> Vec<R> {
        let entries = fs::read_dir(self.root.join(R::FOLDER)).into_iter().flatten().flatten();
        let mut records: Vec<R> = entries.filter_map(|entry| read_record(&entry.path())).collect();
        records.sort_by(|left, right| left.key().cmp(right.key()));
        records
    }

    pub fn blob_path(&self, digest: Digest) -> PathBuf {
        self.root.join(BLOBS).join(digest.to_string())
    }

    /// Whether the blob seems to be there. Its digest is checked when it is read.
    pub fn has(&self, content: Fingerprint) -> bool {
        let path = self.blob_path(content.sha256);
        mark_used(&path);
        fs::metadata(path).is_ok_and(|metadata| metadata.len() == content.size)
    }

    /// Stores a small file that did not come from the Factory.
    pub fn put_bytes(&self, key: &str, bytes: &[u8]) -> Result<()> {
        let content = Fingerprint { sha256: Digest::of(bytes), size: bytes.len() as u64 };
        files::update(&self.blob_path(content.sha256), bytes, Access::Umask)?;
        mark_used(&self.blob_path(content.sha256));
        self.put(&Downloaded { url: key.into(), content, secret: false })
    }

    /// Reads a file that `put_bytes` stored. A damaged file counts as absent.
    pub fn get_bytes(&self, key: &str) -> Option<Bytes> {
        let content = self.get::<Downloaded>(key)?.content;
        let bytes = self.has(content).then(|| fs::read(self.blob_path(content.sha256)))?.ok()?;
        (Digest::of(&bytes) == content.sha256).then(|| bytes.into())
    }

    /// Returns a staging folder for whatever `key` names. One process at a time can hold it.
    pub fn stage(&self, key: &str) -> Result<StagingDir> {
        StagingDir::beside(&self.blob_path(Digest::of(key)))
    }
}

fn read_record<R: Record>(path: &Path) -> Option<R> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

/// Records a use in the file's modification time, which pruning reads. Many systems keep no access
/// time.
fn mark_used(path: &Path) {
    File::open(path).and_then(|file| file.set_modified(SystemTime::now())).ok();
}
