//! The plan of `down`.

use super::steps::{Action, Plan};
use crate::cluster::observed::ObservedTeardown;
use crate::model::{Name, Subject};
use crate::provider::Machine;

pub fn teardown(cluster: &Name, observed: &ObservedTeardown, resets: bool) -> Plan {
    let (mut plan, cluster) = (Plan::default(), || Subject::Cluster(cluster.clone()));
    if let Some(other) = &observed.other_cluster {
        plan.note(
            cluster(),
            format!("the machines of cluster {other} have its secrets, and are left alone"),
        );
    }
    if let Some(error) = &observed.node_list_error {
        let message = format!(
            "Kubernetes does not list its Nodes ({error}), so a node that has left the project is \
             reset only if .talosimg/ knows it; any other keeps the cluster's keys"
        );
        plan.note(cluster(), message);
    }
    for node in &observed.unmanaged {
        match resets {
            true => plan.step(Action::Reset, &node.name, node.wipe().to_string()),
            false => plan.note(&node.name, "talosimg did not make it, so only --reset touches it"),
        }
    }
    for (target, Machine { name, id, place, .. }) in &observed.machines {
        plan.step(Action::Destroy, name, format!("{id} on {place} ({target}), with its disks"));
    }
    for (target, kind, name) in &observed.shared {
        plan.step(Action::Destroy, Subject::Resource(name.clone()), format!("{kind} ({target})"));
    }
    if !observed.other_members.is_empty() {
        let others = observed.other_members.join(", ");
        plan.note(
            cluster(),
            format!("its control planes first leave the etcd that they share with {others}"),
        );
    }
    plan
}
