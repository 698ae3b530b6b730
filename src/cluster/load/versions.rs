//! Chooses the config contract and the Kubernetes version.

use crate::cluster::desired::{NodeList, Versions};
use crate::error::{self, Error, Result};
use crate::model::{Minor, TalosVersion};
use crate::progress;
use crate::project::LockedCluster;
use crate::talos::config::DOCUMENTS_SINCE;
use crate::talos::releases::{self, NEWEST_DEFAULT_CONTRACT, OLDEST_CONTRACT};

/// Once the lock has the contract and the Kubernetes version, a Talos upgrade changes neither.
pub fn choose(
    node_list: &NodeList,
    talos: &[&TalosVersion],
    locked: Option<&LockedCluster>,
) -> Result<Versions> {
    let (Some(oldest), Some(newest)) = (talos.iter().min(), talos.iter().max()) else {
        return Err(Error::input("the cluster has no pools"));
    };
    if newest.minor() > releases::newest_known() {
        progress::warn_once(format!(
            "Talos {newest} is newer than this talosimg knows, so patches are checked as for Talos {}",
            releases::newest_known()
        ));
    }
    let kubernetes = (node_list.spec.kubernetes.clone())
        .or(locked.map(|locked| locked.kubernetes.clone()))
        .unwrap_or_else(|| releases::default_kubernetes(oldest));
    let checks = talos.iter().map(|talos| releases::check_kubernetes(&kubernetes, talos));
    let checked = error::all(checks).map_err(|error| error.at(node_list.locate(&["kubernetes"])));
    let contract = contract(node_list, oldest, locked)?;
    let earlier = locked.map(|locked| locked.moved_from.unwrap_or(locked.contract));
    let moved_from =
        earlier.filter(|earlier| *earlier < DOCUMENTS_SINCE && contract >= DOCUMENTS_SINCE);
    if let Some(earlier) = moved_from.filter(|_| locked.is_some_and(|own| own.moved_from.is_none()))
    {
        progress::note_once(format!(
            "the lock has contract {earlier}, so the configs move a running cluster from it; if no \
             node has been configured yet, set `contract: {contract}` in the lock too"
        ));
    }
    checked.map(|_| Versions { contract, moved_from, kubernetes })
}

fn contract(
    node_list: &NodeList,
    oldest: &TalosVersion,
    locked: Option<&LockedCluster>,
) -> Result<Minor> {
    let known = OLDEST_CONTRACT..=releases::newest_known();
    let refuse =
        |message: String, hint: String| Err(node_list.refuse(&["contract"], message, hint));
    match (node_list.spec.contract, locked.map(|locked| locked.contract)) {
        (Some(contract), _) if !known.contains(&contract) => refuse(
            format!("this talosimg does not know the contract {contract}"),
            format!("choose one from {} to {}; a newer Talos reads these too", known.start(), known.end()),
        ),
        (Some(contract), locked) if contract > oldest.minor() && locked == Some(contract) => refuse(
            format!("Talos {oldest} cannot read the cluster's contract {contract}"),
            format!("give every pool Talos {contract} or later"),
        ),
        (Some(contract), _) if contract > oldest.minor() => refuse(
            format!("Talos {oldest} cannot read the contract {contract}"),
            format!("give every pool Talos {contract} or later, or set `contract: {}`", oldest.minor()),
        ),
        (None, Some(contract)) if !known.contains(&contract) => {
            Err(Error::input(format!("the lock has config contract {contract}, which this talosimg does not know"))
                .hint("upgrade talosimg"))
        }
        (None, Some(contract)) if contract > oldest.minor() => {
            Err(Error::input(format!("the lock has config contract {contract}, which Talos {oldest} cannot read"))
                .hint("use a newer Talos; or, if no node has been configured yet, remove `cluster` from the lock"))
        }
        (chosen, locked) => Ok(chosen.or(locked).unwrap_or(oldest.minor().min(NEWEST_DEFAULT_CONTRACT))),
    }
}
