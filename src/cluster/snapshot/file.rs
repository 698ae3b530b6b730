//! Checks a snapshot file before anything is wiped for it.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use memchr::memmem;
use sha2::{Digest as _, Sha256};

use super::SnapshotName;
use crate::error::{Error, IoContext, Result};
use crate::model::Digest;

const CHECKSUM_BYTES: usize = 32;
const PIECE_BYTES: usize = 1 << 20;
/// The first page of etcd's database has this at offset 16.
const MAGIC: u32 = 0xED0C_DAED;
/// The key under which the API server publishes its CA in a ConfigMap, as protobuf encodes it.
const AUTHORITY_KEY: &[u8] = b"\x0a\x0eclient-ca-file\x12";

/// etcd ends a snapshot with its SHA-256. Nothing else shows that the snapshot is complete.
#[derive(Default)]
pub struct Checksum {
    hasher: Sha256,
    tail: Vec<u8>,
}

impl Checksum {
    pub fn update(&mut self, bytes: &[u8]) {
        self.tail.extend_from_slice(bytes);
        self.hasher.update(self.tail.drain(..self.tail.len().saturating_sub(CHECKSUM_BYTES)));
    }

    pub fn matches(self) -> bool {
        self.hasher.finalize()[..] == self.tail[..]
    }
}

/// The little-endian number in these bytes of the file's header.
fn number(head: &[u8; 64], at: usize, length: usize) -> u64 {
    head[at..at + length].iter().rev().fold(0, |value, byte| value << 8 | u64::from(*byte))
}

/// None unless the file starts as etcd's database does.
fn header(file: &File) -> io::Result<Option<[u8; 64]>> {
    let mut head = [0; 64];
    file.read_at(&mut head, 0)?;
    Ok((number(&head, 16, 4) == u64::from(MAGIC)).then_some(head))
}

/// A new snapshot may take the place of an older one or of an empty file, and of nothing else.
pub fn check_replaceable(path: &Path) -> Result<()> {
    let Ok(found) = path.symlink_metadata() else { return Ok(()) };
    let is_snapshot =
        || File::open(path).and_then(|file| header(&file)).is_ok_and(|head| head.is_some());
    (found.is_file() && (found.len() == 0 || is_snapshot())).then_some(()).ok_or_else(|| {
        Error::input(format!("{} exists, and is not a snapshot", path.display()))
            .hint("name another file, or a folder")
    })
}

pub struct SnapshotFile {
    pub path: PathBuf,
    pub name: Option<SnapshotName>,
    pub sha256: Digest,
    pub size: u64,
    /// False for a plain copy of etcd's database.
    pub has_checksum: bool,
    /// Whether the data names a Kubernetes CA, and ours is nowhere in it.
    pub has_other_authority: bool,
    /// It stays open, so that the file that was checked is the one that is uploaded.
    file: Arc<File>,
}

impl SnapshotFile {
    /// `authority` is the PEM text of the cluster's Kubernetes CA.
    pub fn open(path: &Path, authority: &str, may_lack_checksum: bool) -> Result<Self> {
        let refuse =
            |why: &str, hint: &str| Error::input(format!("{} {why}", path.display())).hint(hint);
        let unreadable =
            |result: io::Result<usize>| result.cannot("read", path).map_err(Error::into_input);
        if !path.is_file() {
            return Err(refuse("is not a file", "name a snapshot from `talosimg etcd snapshot`"));
        }
        let mut file = File::open(path).cannot("read", path).map_err(Error::into_input)?;
        let head = header(&file).cannot("read", path).map_err(Error::into_input)?;
        let head = head.ok_or_else(|| {
            refuse("is not a snapshot of etcd", "if it is compressed or encrypted, unpack it first")
        })?;

        // The last whole line of a certificate is part of its signature, which no other has.
        let ours = authority.lines().rfind(|line| line.len() == 64).unwrap_or(authority).as_bytes();
        let (mut checksum, mut whole, mut size) = (Checksum::default(), Sha256::new(), 0);
        let (mut window, mut found) = (Vec::new(), [false; 2]);
        loop {
            // Some bytes stay, because a text may cross from one piece into the next.
            window.drain(..window.len().saturating_sub(ours.len()));
            let start = window.len();
            match unreadable(file.by_ref().take(PIECE_BYTES as u64).read_to_end(&mut window))? {
                0 => break,
                count => size += count as u64,
            }
            checksum.update(&window[start..]);
            whole.update(&window[start..]);
            for (is_found, text) in found.iter_mut().zip([AUTHORITY_KEY, ours]) {
                *is_found = *is_found || memmem::find(&window, text).is_some();
            }
        }
        let has_checksum = checksum.matches();
        // The header gives the size of a page, and the number of pages in use.
        let is_whole_database =
            size % 512 == 0 && size >= number(&head, 24, 4).saturating_mul(number(&head, 56, 8));
        if !has_checksum && !is_whole_database {
            return Err(refuse(
                "is damaged: it does not match its checksum",
                "copy it again, or use an older snapshot",
            ));
        }
        if !has_checksum && !may_lack_checksum {
            return Err(refuse(
                "has no checksum, so it may be damaged",
                "if it is a copy of etcd's database file, add --skip-hash-check",
            ));
        }
        Ok(Self {
            path: path.into(),
            name: SnapshotName::of(path),
            sha256: Digest::from(whole),
            size,
            has_checksum,
            has_other_authority: found == [true, false],
            file: file.into(),
        })
    }

    /// The file's contents, from its start.
    pub fn pieces(&self) -> impl Iterator<Item = io::Result<Vec<u8>>> + Send + use<> {
        let (file, size) = (self.file.clone(), self.size);
        (0..size).step_by(PIECE_BYTES).map(move |offset| {
            let mut piece = vec![0; (size - offset).min(PIECE_BYTES as u64) as usize];
            file.read_exact_at(&mut piece, offset).map(|()| piece)
        })
    }
}
