//! Which config contract and which Kubernetes versions go with each Talos release.

use super::schema::RULES;
use crate::error::{Error, Result};
use crate::model::{KubernetesVersion, Minor, TalosVersion};

pub const OLDEST_CONTRACT: Minor = Minor(1, 7);
/// The contract of a project that names none stops here. Later Talos versions still accept it.
pub const NEWEST_DEFAULT_CONTRACT: Minor = Minor(1, 12);
/// Talos 1.14 also runs a newer Kubernetes, which Cilium does not support yet.
const DEFAULT_LIKE_PREVIOUS: Minor = Minor(1, 14);

/// The newest Talos whose config talosimg knows, which is also the newest contract.
pub fn newest_known() -> Minor {
    RULES.newest
}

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

/// The minor version of the etcd that a Talos release brings.
pub fn etcd_of(talos: Minor) -> Minor {
    Minor(
        3,
        5 + [Minor(1, 11), Minor(1, 14)].iter().filter(|since| **since <= talos).count() as u64,
    )
}

/// Talos 1.7 came with Kubernetes 1.30, and each Talos minor version since has come with the next
/// one.
fn newest_kubernetes(talos: Minor) -> Minor {
    Minor(1, talos.1.saturating_add(23))
}

/// The Kubernetes version that talosctl would choose. For a Talos that is newer than we know, it is
/// the first release of the newest Kubernetes that this Talos runs.
pub fn default_kubernetes(talos: &TalosVersion) -> KubernetesVersion {
    let (minor, patch) = match talos.minor() {
        DEFAULT_LIKE_PREVIOUS => (Minor(1, DEFAULT_LIKE_PREVIOUS.1 - 1), u64::MAX),
        // A pre-release of Talos may be older than the first release of its Kubernetes.
        Minor(1, minor) if talos.minor() > newest_known() && !talos.is_stable() => {
            (Minor(1, minor - 1), 0)
        }
        minor => (minor, talos.patch()),
    };
    let patches = DEFAULT_PATCHES.iter().find(|(known, _)| Minor(1, *known) == minor);
    let default =
        patches.and_then(|(_, patches)| patches.iter().rfind(|(since, _)| *since <= patch));
    let patch = default.map_or(0, |(_, default)| *default);
    KubernetesVersion(semver::Version::new(1, newest_kubernetes(minor).1, patch))
}

pub fn check_kubernetes(kubernetes: &KubernetesVersion, talos: &TalosVersion) -> Result<()> {
    let newest = newest_kubernetes(talos.minor());
    let oldest = Minor(1, newest.1 - 5);
    if (oldest..=newest).contains(&kubernetes.minor()) {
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
            ("v1.7.0", "v1.30.0"),
            ("v1.12.6", "v1.35.2"),
            ("v1.12.99", "v1.35.4"),
            ("v1.14.0-rc.1", "v1.36.3"),
            ("v1.15.0-beta.1", "v1.37.0"),
            ("v1.15.0", "v1.38.0"),
        ] {
            let default = default_kubernetes(&talos.parse().unwrap());
            assert_eq!(default.to_string(), kubernetes);
        }
    }
}
