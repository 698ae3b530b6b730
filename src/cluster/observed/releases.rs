//! What Helm has recorded about the add-ons' releases.

use crate::kubernetes::ObjectId;
use crate::yaml::Value;

/// A release's last revision.
#[derive(Clone)]
pub struct Revision {
    /// The name of the Secret that holds the record.
    pub secret: String,
    pub number: u64,
    pub status: String,
    /// The digest of what the revision was made from. None if talosimg did not make it.
    pub inputs: Option<String>,
    pub had_encrypted_values: bool,
    /// It is read only for a release that is about to change, and for `status`.
    pub record: Option<ReleaseRecord>,
}

#[derive(Clone)]
pub struct ReleaseRecord {
    pub chart_version: String,
    pub values: Value,
    pub objects: Vec<ObjectId>,
}

/// A release that talosimg has installed at some time.
#[derive(Clone)]
pub struct InstalledRelease {
    pub name: String,
    pub namespace: String,
    pub last: Revision,
    /// Each of its workloads, with the reason why it is not ready.
    pub workloads: Vec<(ObjectId, Option<String>)>,
    /// A tool that has taken its workloads over without making a revision.
    pub manager: Option<&'static str>,
}
