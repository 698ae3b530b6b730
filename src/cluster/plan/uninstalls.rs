//! Decides which add-ons to uninstall, and keeps Flannel away from a running Cilium.

use super::manifests::SyncOptions;
use super::steps::{Action, Plan, Step};
use crate::cluster::desired::DesiredCluster;
use crate::cluster::desired::addons::{CILIUM, preset_kind};
use crate::cluster::observed::{InstalledRelease, Observed};
use crate::error::{Error, Result};
use crate::model::Subject;
use crate::provider::PresetKind;

#[derive(Default)]
pub struct Uninstalls {
    /// The releases to uninstall before any config changes or any release is installed.
    pub first: Vec<InstalledRelease>,
    /// Those to uninstall once all nodes are healthy.
    pub last: Vec<InstalledRelease>,
}

/// Why the release is uninstalled only if its name is confirmed.
fn danger(release: &InstalledRelease) -> Option<&'static str> {
    let (kind, objects) =
        (preset_kind(&release.name), release.last.record.as_ref().map(|record| &record.objects));
    let has_kind =
        |kinds: &[&str]| objects.into_iter().flatten().any(|id| kinds.contains(&&*id.kind));
    if kind == Some(PresetKind::Network) {
        Some("the pods lose their network without it")
    } else if matches!(kind, Some(PresetKind::Storage | PresetKind::LocalStorage))
        || has_kind(&["CSIDriver", "StorageClass", "PersistentVolumeClaim"])
    {
        Some("volumes depend on it")
    } else if objects.into_iter().flatten().any(|id| id.holds_others()) {
        Some("it has a Namespace or CRD, which goes with all that it holds")
    } else if has_kind(&["DaemonSet"]) && kind.is_none() {
        Some("it runs on every node, as a network or storage plug-in does")
    } else {
        objects.is_none().then_some("its contents cannot be read")
    }
}

pub fn add(
    plan: &mut Plan,
    desired: &DesiredCluster,
    observed: &Observed,
    options: &SyncOptions,
) -> Result<Uninstalls> {
    let mut uninstalls = Uninstalls::default();
    let left = observed.left_releases.as_deref().unwrap_or_else(|error| {
        plan.note_unknown(
            desired.subject(),
            &error.clone().context("cannot tell which add-ons have left the project"),
        );
        &[]
    });
    let runs_cilium = observed.runs_cilium.clone().map_err(|error| {
        error
            .context("the configs would turn Flannel on, and it is unknown whether Cilium runs")
            .hint("try again once Kubernetes answers, or set `network.cni: none`")
    })?;
    // Someone else has made the last revision of the others.
    for release in left.iter().filter(|release| release.last.inputs.is_some()) {
        let subject = Subject::Addon(release.name.clone());
        if let Some(tool) = release.manager {
            plan.note(subject, format!("it has left the project, and is left to {tool}"));
            continue;
        }
        let step = Step::new(
            Action::Uninstall,
            subject,
            format!("its release in {} has left the project", release.namespace),
        );
        // A release that moves to another namespace would clash with its own cluster-wide objects.
        let is_in_the_way = release.name == CILIUM && runs_cilium
            || desired.releases.iter().any(|own| own.name() == release.name);
        if options.add(plan, step, danger(release)) {
            if is_in_the_way { &mut uninstalls.first } else { &mut uninstalls.last }
                .push(release.clone());
        }
    }
    let is_ours = |releases: &[InstalledRelease]| {
        releases
            .iter()
            .any(|own| own.name == CILIUM && own.last.inputs.is_some() && own.manager.is_none())
    };
    if runs_cilium && !is_ours(&uninstalls.first) {
        let remove = if is_ours(left) {
            "run `talosimg up --prune --confirm cilium`"
        } else {
            "uninstall it first"
        };
        return Err(Error::input("the configs would turn Flannel on, and Cilium still runs the pod network")
            .hint(format!("to keep Cilium, list it again or set `network: {{cni: none, kubeProxy: false}}`; to go back to Flannel, {remove}")));
    }
    Ok(uninstalls)
}
