//! A node that is to be replaced: could it be made again?

use super::{Plan, check_hostname, check_mac, first_config, foreign, guards, later_config};
use crate::cluster::apply::removal::wipe_of;
use crate::cluster::desired::{DesiredCluster, DesiredNode};
use crate::cluster::observe::NodeState;
use crate::error::{Problems, Result};
use crate::talos::api::Wipe;
use crate::talos::fit::{disk, links};

/// Judges the new config by the machine that answers in its place now. The cloud judges the
/// hardware of a machine that `up` makes anew.
pub fn check(desired: &DesiredCluster, node: &DesiredNode, node_state: &NodeState) -> Result<()> {
    let (mut problems, keeps_machine) = (Problems::default(), node.provision.is_none());
    match node_state {
        NodeState::Foreign if keeps_machine => return Err(foreign(node).into_input()),
        NodeState::Maintenance(machine) if keeps_machine => {
            problems.keep(check_mac(node, machine));
            problems.keep(first_config::add(&mut Plan::default(), node, machine));
        }
        // With another MAC this is the old machine, and its successor has yet to boot.
        NodeState::Configured(machine, running) if check_mac(node, machine).is_ok() => {
            if keeps_machine {
                problems.keep(check_hostname(node, running));
                problems.keep(guards::check_cluster_name(&running.config, &node.config));
                problems.keep(links::check(&node.config, &machine.hardware.links));
            }
            if keeps_machine && wipe_of(&node.node_ref) == Wipe::SystemDisk {
                problems.keep(disk::resolve(&node.config, &machine.hardware.disks));
            }
            // Another Talos version may take what this one refuses.
            if let Some(Err(error)) = &running.dry_run
                && machine.version == Some(node.image.release.version.to_string())
            {
                problems.add(later_config::refusal(desired, node, error));
            }
        }
        _ => {}
    }
    problems.finish().map_err(|error| error.context(&node.node_ref))
}
