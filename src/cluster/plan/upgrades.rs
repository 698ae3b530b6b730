//! Decides which nodes need a Talos upgrade, and refuses an upgrade that is unsafe.

use super::contract;
use super::{Action, Plan, Step, guards};
use crate::cluster::desired::{DesiredCluster, DesiredNode};
use crate::cluster::observed::{END_TRIAL, NodeInfo, NodeState, ON_TRIAL, ObservedNodes, Running};
use crate::error::{Error, Problems, Result};
use crate::kubernetes::{Cordon, NodeReport};
use crate::model::{Minor, TalosVersion};
use crate::talos::api::EtcdMember;
use crate::talos::config::{DOCUMENTS_SINCE, ETCD_IMAGE};
use crate::talos::diff::{self, Change};
use crate::talos::{identity, releases};

/// The Talos releases that bring a new minor version of etcd.
const NEWER_ETCD: [Minor; 2] = [Minor(1, 11), Minor(1, 14)];

/// Says how the node differs from its image, if an upgrade would remove that difference.
pub fn due(node: &DesiredNode, info: &NodeInfo, running: &Running) -> Option<String> {
    info.upgrade_needed(node).filter(|_| running.is_installed())
}

/// The plan of `upgrade`. It lists the control planes first.
pub fn upgrades(
    desired: &DesiredCluster,
    observed: &ObservedNodes,
    registered: &[NodeReport],
    is_chosen: impl Fn(&DesiredNode) -> bool,
) -> Result<Plan> {
    let (mut plan, mut problems) = (Plan::default(), Problems::default());
    let mut nodes: Vec<_> =
        desired.nodes.iter().zip(&observed.states).filter(|(node, _)| is_chosen(node)).collect();
    nodes.sort_by_key(|(node, _)| !node.is_control_plane());
    for (node, state) in nodes {
        let (name, NodeState::Configured(info, running)) = (node.name(), state) else {
            continue;
        };
        let identity = guards::check_machine(node, info)
            .and_then(|()| guards::check_hostname(node, running))
            .and_then(|()| guards::check_cluster_name(&running.config, &node.config));
        if problems.keep(identity.map_err(|error| error.context(&node.node_ref))).is_none() {
            continue;
        }
        if !node.has_own_installer() {
            plan.note(name, "a patch names its installer, so it is left to talosctl");
        }
        let Some(difference) = due(node, info, running) else { continue };
        if running.is_on_trial {
            problems.add(Error::input(ON_TRIAL).hint(END_TRIAL).context(name));
        }
        for check in [check_path(node, info, running), check_kernel_args(node, running)] {
            problems.keep(check.map_err(|error| error.context(name)));
        }
        if node.is_control_plane() {
            problems.keep(check_etcd_size(observed.etcd_members.as_deref()));
        }
        plan.step(Action::Upgrade, name, difference);
    }
    add_left_cordoned(
        &mut plan.steps,
        desired.nodes.iter().filter(|node| is_chosen(node)),
        registered,
    );
    problems.finish().map(|()| plan)
}

/// Checks that etcd keeps running while one control plane upgrades. None means that the members are
/// unknown.
pub fn check_etcd_size(members: Option<&[EtcdMember]>) -> Result<()> {
    match members {
        None => Err(Error::failed("etcd's members are unknown, so no control plane is upgraded")
            .hint("run it again once `talosimg status` shows a healthy etcd")),
        Some([_, _]) => {
            Err(Error::input("etcd has two members, and would stop while either is upgraded")
                .hint("add a third control plane first"))
        }
        Some(_) => Ok(()),
    }
}

/// Adds a step for each node that a stopped upgrade has left cordoned.
pub fn add_left_cordoned<'a>(
    steps: &mut Vec<Step>,
    nodes: impl Iterator<Item = &'a DesiredNode>,
    registered: &[NodeReport],
) {
    for DesiredNode { node_ref, config, .. } in nodes {
        let mut reports =
            registered.iter().filter(|node| Some(&*node.name) == config.kubernetes_name());
        let name = &node_ref.name;
        if reports.any(|node| node.cordon == Some(Cordon::Ours))
            && steps.iter().all(|step| !step.subject.is_node(name))
        {
            let detail = "a stopped run left it cordoned, which `talosimg upgrade` undoes";
            steps.push(Step::new(Action::Upgrade, name, detail));
        }
    }
}

/// The kernel arguments in the node's config may come from its schematic. So none may be removed
/// while the schematic cannot be read.
pub fn keep_unknown_kernel_args(node: &DesiredNode, changes: &[Change]) -> Result<()> {
    let drops_some =
        changes.iter().any(|change| change.is_to_kernel_args() && change.from.is_some());
    if drops_some && node.image.kernel_args().is_none() && node.config.makes_grub_command_line() {
        return Err(Error::input(
            "its kernel arguments would be lost, since its schematic cannot be read",
        )
        .hint("try again once the Factory answers, or give the schematic as a file"));
    }
    Ok(())
}

/// The installer takes the kernel arguments from the node's config, so the config must be updated
/// before the upgrade.
fn check_kernel_args(node: &DesiredNode, running: &Running) -> Result<()> {
    let changes = diff::changes(&running.config, &node.config, &[]);
    keep_unknown_kernel_args(node, &changes)?;
    if changes.iter().all(Change::comes_with_image)
        || !changes.iter().any(Change::is_to_kernel_args)
    {
        return Ok(());
    }
    let hint = match contract::is_move(&running.config, &node.config) {
        true => "change `contract` only after the upgrade",
        false => "run `talosimg up` first",
    };
    Err(Error::input("its kernel arguments have changed, along with more of its config").hint(hint))
}

fn check_path(node: &DesiredNode, info: &NodeInfo, running: &Running) -> Result<()> {
    let to = &node.image.release.version;
    let from = info.version.as_ref().and_then(|version| version.parse::<TalosVersion>().ok());
    if running.config.has_documents_shape() && to.minor() < DOCUMENTS_SINCE {
        return Err(Error::input(format!(
            "Talos {to} cannot read its config, which has the contract v1.14"
        ))
        .hint("stay on Talos 1.14 or later"));
    }
    if let Some(from) = &from
        && to.minor() < from.minor()
        && NEWER_ETCD.contains(&from.minor())
        && node.is_control_plane()
        && !node.config.pins_etcd_image()
    {
        return Err(Error::input(format!(
            "the etcd of Talos {to} cannot read the data that the etcd of Talos {from} wrote"
        ))
        .hint(format!("see `talosctl etcd downgrade`, or pin `{ETCD_IMAGE}` in a patch")));
    }
    if let Some(from) = from
        && from.minor().1.abs_diff(to.minor().1) > 1
    {
        let next = Minor(1, if from < *to { from.minor().1 + 1 } else { from.minor().1 - 1 });
        return Err(Error::input(format!(
            "Talos upgrades by one minor at a time, so it cannot go from {from} to {to}"
        ))
        .hint(format!(
            "set `talos: v{}` and upgrade to that first",
            next.to_string().trim_start_matches('v')
        )));
    }
    // The project's Kubernetes version has been checked already, but the node may still run an
    // older one.
    let kubernetes = identity::kubelet_version(&running.config).and_then(|tag| tag.parse().ok());
    kubernetes
        .map_or(Ok(()), |version| releases::check_kubernetes(&version, to))
        .map_err(|error| error.replace_hint("move the cluster with `talosctl upgrade-k8s` first"))
}
