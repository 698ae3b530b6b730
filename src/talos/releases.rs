//! Which config contract and which Kubernetes versions go with each Talos release.

use crate::error::{Error, Result};
use crate::model::{KubernetesVersion, Minor, TalosVersion};

pub const OLDEST_CONTRACT: Minor = Minor(1, 7);
/// Later Talos versions still accept this contract's config. Their own contracts would split it
/// into many documents.
pub const NEWEST_CONTRACT: Minor = Minor(1, 12);
pub const NEWEST_KNOWN: Minor = Minor(1, 14);

/// For each Talos minor version, pairs of a Talos patch number and the patch number of the default
/// Kubernetes from that Talos patch on.
const DEFAULT_PATCHES: [(u64, &[(u64, u64)]); 7] = [
    (7, &[(0, 0), (2, 1), (6, 3), (7, 5)]),
    (8, &[(0, 1), (2, 2), (4, 4)]),
    (9, &[(0, 0), (3, 1), (4, 2), (5, 3), (6, 4)]),
    (10, &[(0, 0), (3, 1), (5, 2), (6, 3), (7, 4), (8, 6)]),
    (11, &[(0, 0), (2, 1)]),
    (12, &[(0, 0), (5, 2), (7, 4)]),
    (13, &[(0, 0), (3, 1), (5, 2), (9, 3)]),
];

/// Talos 1.7 came with Kubernetes 1.30, and each Talos minor version since has come with the next
/// one.
fn newest_kubernetes(talos: Minor) -> Minor {
    Minor(1, talos.1 + 23)
}

/// The Kubernetes version that talosctl would choose. None for a Talos version that is newer than
/// we know.
pub fn default_kubernetes(talos: &TalosVersion) -> Option<KubernetesVersion> {
    // The only default that we know for Talos 1.14 is a pre-release, so use the last default of
    // Talos 1.13.
    let (minor, patch) = match talos.minor() {
        NEWEST_KNOWN => (Minor(1, 13), u64::MAX),
        minor => (minor, talos.patch()),
    };
    let (_, patches) = DEFAULT_PATCHES.iter().find(|(known, _)| Minor(1, *known) == minor)?;
    let (_, default) = patches.iter().rfind(|(since, _)| *since <= patch)?;
    Some(KubernetesVersion(semver::Version::new(1, newest_kubernetes(minor).1, *default)))
}

pub fn check_kubernetes(kubernetes: &KubernetesVersion, talos: &TalosVersion) -> Result<()> {
    let newest = newest_kubernetes(talos.minor());
    let oldest = Minor(1, newest.1 - 5);
    if talos.minor() > NEWEST_KNOWN || (oldest..=newest).contains(&kubernetes.minor()) {
        return Ok(());
    }
    Err(Error::input(format!("Talos {talos} does not run Kubernetes {kubernetes}"))
        .hint(format!("set `kubernetes:` to a release from {oldest} to {newest}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn defaults_follow_the_talos_patch_and_are_never_pre_releases() {
        for (talos, kubernetes) in [
            ("v1.7.0", Some("v1.30.0")),
            ("v1.12.6", Some("v1.35.2")),
            ("v1.12.99", Some("v1.35.4")),
            ("v1.14.0-rc.1", Some("v1.36.3")),
            ("v1.15.0", None),
        ] {
            let default = default_kubernetes(&talos.parse().unwrap());
            assert_eq!(default.map(|version| version.to_string()).as_deref(), kubernetes);
        }
    }
}
