//! A snapshot's file name, which says whose it is, and which versions can read it.

use std::fmt;
use std::path::{Path, PathBuf};

use crate::error::{IoContext, Result};
use crate::files;
use crate::model::{KubernetesVersion, TalosVersion, Timestamp};

/// Why a snapshot was taken. Each kind is counted by itself when old ones are deleted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    Requested,
    BeforeUpgrade,
    BeforeRestore,
}

const PREFIXES: [(Purpose, &str); 3] = [
    (Purpose::Requested, "etcd"),
    (Purpose::BeforeUpgrade, "upgrade"),
    (Purpose::BeforeRestore, "restore"),
];

#[derive(Debug, PartialEq)]
pub struct SnapshotName {
    pub purpose: Purpose,
    pub cluster_id: String,
    /// In UTC, and without the colons that some file systems refuse.
    time: String,
    pub talos: TalosVersion,
    pub kubernetes: KubernetesVersion,
}

impl SnapshotName {
    pub fn now(
        purpose: Purpose,
        cluster_id: String,
        talos: TalosVersion,
        kubernetes: KubernetesVersion,
    ) -> Self {
        let time = Timestamp::now().to_string().replace([':', '-'], "");
        Self { purpose, cluster_id, time, talos, kubernetes }
    }

    /// Reads a name that starts as ours do, whatever has been added to its end.
    pub fn of(path: &Path) -> Option<Self> {
        let (start, versions) = path.file_name()?.to_str()?.split_once("-talos-")?;
        let [prefix, cluster_id, time] = *start.split('-').collect::<Vec<_>>() else { return None };
        let (talos, rest) = versions.split_once("-k8s-")?;
        let kubernetes = Vec::from_iter(rest.splitn(4, ['.', '-', '_', ' ']).take(3)).join(".");
        Some(Self {
            purpose: PREFIXES.into_iter().find(|(_, own)| *own == prefix)?.0,
            cluster_id: cluster_id.into(),
            time: time.into(),
            talos: talos.parse().ok()?,
            kubernetes: kubernetes.parse().ok()?,
        })
    }

    pub fn file_name(&self) -> String {
        format!("{self}.snapshot")
    }
}

impl fmt::Display for SnapshotName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { purpose, cluster_id, time, talos, kubernetes } = self;
        let prefix =
            PREFIXES.into_iter().find(|(own, _)| own == purpose).map_or("", |(_, prefix)| prefix);
        write!(f, "{prefix}-{cluster_id}-{time}-talos-{talos}-k8s-{kubernetes}")
    }
}

/// Keeps `newest` and the `keep - 1` latest others of its cluster and purpose, and returns the files
/// that it has deleted. A file that was renamed stays.
pub fn delete_old(folder: &Path, newest: &SnapshotName, keep: usize) -> Result<Vec<PathBuf>> {
    let mut others = Vec::new();
    for entry in std::fs::read_dir(folder).cannot("list", folder)? {
        let path = entry.cannot("list", folder)?.path();
        let is_alike = |own: &SnapshotName| {
            (own.purpose, &own.cluster_id) == (newest.purpose, &newest.cluster_id)
                && own != newest
                && path.ends_with(own.file_name())
        };
        others.extend(SnapshotName::of(&path).filter(is_alike));
    }
    others.sort_by(|one, other| other.time.cmp(&one.time));
    // Reruns of a troubled upgrade must not push out the last snapshot from before it.
    let ways_back = [
        others.iter().position(|own| own.kubernetes.minor() < newest.kubernetes.minor()),
        others.iter().position(|own| own.talos < newest.talos),
    ];
    let is_way_back =
        |at: usize| newest.purpose == Purpose::BeforeUpgrade && ways_back.contains(&Some(at));
    let old =
        others.iter().enumerate().skip(keep.saturating_sub(1)).filter(|(at, _)| !is_way_back(*at));
    let paths = Vec::from_iter(old.map(|(_, own)| folder.join(own.file_name())));
    paths.iter().try_for_each(|path| files::remove(path)).map(|()| paths)
}
