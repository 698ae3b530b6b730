//! Chooses the config contract and the Kubernetes version.

use crate::cluster::desired::NodeList;
use crate::error::{self, Error, Result};
use crate::model::{KubernetesVersion, Minor, TalosVersion};
use crate::progress;
use crate::project::LockedCluster;
use crate::talos::releases::{self, NEWEST_CONTRACT, NEWEST_KNOWN};

/// Returns the config contract and the Kubernetes version. Once the lock has them, a Talos upgrade
/// changes neither.
pub fn choose(
    node_list: &NodeList,
    versions: &[&TalosVersion],
    locked: Option<&LockedCluster>,
) -> Result<(Minor, KubernetesVersion)> {
    let (Some(oldest), Some(newest)) = (versions.iter().min(), versions.iter().max()) else {
        return Err(Error::input("the cluster has no pools"));
    };
    let contract = locked.map_or(oldest.minor().min(NEWEST_CONTRACT), |locked| locked.contract);
    if contract > oldest.minor() {
        return Err(Error::input(format!(
            "the lock has config contract {contract}, which Talos {oldest} cannot read"
        ))
        .hint(
            "use a newer Talos; or, if no node has been configured yet, remove `cluster` from the \
             lock",
        ));
    }
    let is_unknown = newest.minor() > NEWEST_KNOWN;
    if is_unknown {
        progress::warn(format_args!("Talos {newest} is newer than this talosimg knows"));
    }
    let default = || {
        locked
            .map(|locked| locked.kubernetes.clone())
            .or(releases::default_kubernetes(oldest))
            .filter(|_| !is_unknown)
    };
    let kubernetes = node_list.spec.kubernetes.clone().or_else(default).ok_or_else(|| {
        node_list.refuse(
            &[],
            format!("the default Kubernetes of Talos {newest} is not known"),
            "set `kubernetes:` to one that its release notes name",
        )
    })?;
    let checks = versions.iter().map(|talos| releases::check_kubernetes(&kubernetes, talos));
    error::all(checks).map_err(|error| error.at(node_list.locate(&["kubernetes"])))?;
    Ok((contract, kubernetes))
}
