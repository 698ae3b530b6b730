//! The lock file, `talosimg.lock`. Every later release must be able to read what this one writes,
//! so do not rename or remove a key.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{FORMAT_VERSION, check_version};
use crate::error::{Error, Result};
use crate::files::{Access, StagingDir};
use crate::model::{
    Fingerprint, KubernetesVersion, Minor, Name, NodeName, SchematicId, TalosVersion,
    VersionRequest,
};
use crate::yaml::{self, Document};

const HEADER: &str = "# Written by talosimg. Keep it in version control.\n";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lock {
    version: u32,
    /// The release that each `talos:` of the project resolved to.
    #[serde(default)]
    pub talos: BTreeMap<VersionRequest, TalosVersion>,
    #[serde(default)]
    pub images: BTreeMap<Name, LockedImage>,
    #[serde(default)]
    pub downloads: BTreeMap<PinKey, Fingerprint>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<LockedCluster>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LockedCluster {
    /// A short hash of the cluster id in the cluster's secrets.
    pub id: String,
    /// The chart version of each preset. None in a lock from before these were recorded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub charts: Option<BTreeMap<String, String>>,
    /// The Talos minor version whose config format is generated for the nodes.
    pub contract: Minor,
    /// The contract that the cluster had before it moved to the shape of v1.14.
    #[serde(rename = "movedFrom", skip_serializing_if = "Option::is_none")]
    pub moved_from: Option<Minor>,
    /// The Kubernetes version to use if the project names none.
    pub kubernetes: KubernetesVersion,
    /// The targets that may hold machines of the cluster. A target stays listed after its last pool
    /// has left the project, so that its machines can still be found.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub targets: BTreeSet<Name>,
    /// The node addresses that talosimg chose.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub addresses: BTreeMap<NodeName, IpAddr>,
    /// The addresses that talosimg chose for further links. The keys are `NODE/NUMBER`.
    #[serde(default, rename = "linkAddresses", skip_serializing_if = "BTreeMap::is_empty")]
    pub link_addresses: BTreeMap<String, IpAddr>,
    /// Values that a cloud chose, such as the endpoint's address. The keys are `TARGET/KEY`.
    #[serde(default, rename = "assigned", skip_serializing_if = "BTreeMap::is_empty")]
    pub outputs: BTreeMap<String, String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LockedImage {
    /// The schematic id that the Factory returned.
    pub schematic: SchematicId,
    /// The id that talosimg computed from the schematic as the user wrote it. It is set only if the
    /// Factory's id differs.
    #[serde(skip_serializing_if = "Option::is_none")]
    written: Option<SchematicId>,
}

/// Names a download as `SCHEMATIC_ID/VERSION/FILE`. The key has no host in it, so a pin also
/// applies to a mirror of the Factory.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct PinKey(String);

impl PinKey {
    pub fn new(schematic: SchematicId, version: &TalosVersion, file: &str) -> Self {
        Self(format!("{schematic}/{version}/{file}"))
    }

    pub fn file(&self) -> &str {
        self.0.rsplit('/').next().unwrap_or_default()
    }

    pub fn is_of(&self, schematic: SchematicId) -> bool {
        self.0.starts_with(&format!("{schematic}/"))
    }

    /// The file's name, if the key belongs to this schematic and version.
    pub fn file_of(&self, schematic: SchematicId, version: &TalosVersion) -> Option<&str> {
        self.0.strip_prefix(&Self::new(schematic, version, "").0)
    }
}

impl fmt::Display for PinKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Default for Lock {
    fn default() -> Self {
        let (talos, images, downloads) = Default::default();
        Self { version: FORMAT_VERSION, talos, images, downloads, cluster: None }
    }
}

impl Lock {
    /// The pinned schematic id of an image. Returns None if the schematic has been edited since it
    /// was pinned.
    pub fn schematic(&self, image: &Name, written: SchematicId) -> Option<SchematicId> {
        let locked = self.images.get(image)?;
        (locked.written.unwrap_or(locked.schematic) == written).then_some(locked.schematic)
    }

    pub fn pin_schematic(&mut self, image: Name, written: SchematicId, schematic: SchematicId) {
        let written = Some(written).filter(|&written| written != schematic);
        self.images.insert(image, LockedImage { schematic, written });
    }

    /// Whether the lock pins both this schematic and this version.
    pub fn pins(&self, schematic: SchematicId, version: &TalosVersion) -> bool {
        self.images.values().any(|image| image.schematic == schematic)
            && self.talos.values().any(|pinned| pinned == version)
    }

    /// Drops the pins that the project no longer uses. `images` pairs each image's name with a
    /// Talos version that is requested for it.
    pub fn retain(&mut self, images: &[(Name, VersionRequest)]) {
        self.images.retain(|name, _| images.iter().any(|(image, _)| image == name));
        self.talos.retain(|request, _| images.iter().any(|(_, wanted)| wanted == request));
        self.downloads.retain(|key, _| {
            images.iter().any(|(name, request)| {
                let pinned = self.images.get(name).zip(self.talos.get(request));
                pinned.is_some_and(|(image, talos)| key.file_of(image.schematic, talos).is_some())
            })
        });
    }
}

pub struct LockFile {
    pub path: PathBuf,
}

impl LockFile {
    pub fn read(&self) -> Result<Lock> {
        crate::watch::note_read(&self.path);
        if !self.path.exists() {
            return Ok(Lock::default());
        }
        let restore = |error: Error| error.replace_hint("restore the lock from version control");
        let document = Document::read(&self.path).map_err(restore)?;
        check_version(&document)?;
        document.decode().map_err(restore)
    }

    /// Applies `edit` to the file's current contents, so that parallel runs keep each other's pins.
    /// Returns whether anything changed.
    pub fn update(&self, edit: impl Fn(&mut Lock)) -> Result<bool> {
        let changed = || {
            let before = self.read()?;
            let mut after = before.clone();
            edit(&mut after);
            Ok::<_, Error>(Some(after).filter(|after| *after != before))
        };
        // Check for a change first, so that a run that changes nothing needs no write access.
        if !StagingDir::exists_beside(&self.path) && changed()?.is_none() {
            return Ok(false);
        }
        let stage = StagingDir::beside(&self.path)?;
        let Some(lock) = changed()? else { return Ok(false) };
        let fields = serde_json::to_value(&lock).map_err(Error::failed)?;
        let text = format!("{HEADER}{}", yaml::emit(&fields.into()));
        stage.replace(&self.path, text.as_bytes(), Access::Umask).map(|()| true)
    }
}
