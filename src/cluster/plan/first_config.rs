//! Plans the first config for a machine in maintenance mode, and checks that it fits the hardware.

use super::{Action, Plan};
use crate::cluster::desired::DesiredNode;
use crate::cluster::observed::NodeInfo;
use crate::error::{Error, Problems, Result};
use crate::model::Platform;
use crate::provider::Boot;
use crate::talos::fit::{disk, links};

pub fn add(plan: &mut Plan, node: &DesiredNode, info: &NodeInfo) -> Result<()> {
    let (name, hardware, address) = (node.name(), &info.hardware, &info.address);
    let mut problems = Problems::default();
    problems.keep(links::check(&node.config, &hardware.links));
    add_link_notes(plan, node, info);
    let wanted = node.image.variant.platform;
    match hardware.platform.filter(|platform| *platform != wanted) {
        // A metal ISO is the usual way to install any platform by hand.
        Some(Platform::METAL) => {
            plan.note(name, format!("it runs on metal, and gets the installer for {wanted}"))
        }
        Some(actual) if node.has_own_installer() => problems.add(
            Error::input(format!(
                "it runs on {actual}, and the installer for {wanted} would cut it off from that \
                 platform's settings"
            ))
            .hint(format!("set `platform: {actual}` on its target")),
        ),
        _ => {}
    }
    let target = disk::resolve(&node.config, &hardware.disks);
    let detail = match &hardware.system_disk {
        Some(system) => {
            match target {
                _ if !node.names_install_disk => {}
                Ok(disk) if disk.dev_path == *system => {}
                Ok(disk) => plan.note(
                    name,
                    format!(
                        "Talos is on {system} already and stays there; the install disk {} is \
                         ignored",
                        disk.dev_path
                    ),
                ),
                Err(_) => plan.note(
                    name,
                    format!(
                        "Talos is on {system} already and stays there; `installDisk` is ignored, \
                         and names no single disk"
                    ),
                ),
            }
            if let Some(difference) = info.difference_from(&node.image) {
                plan.note(
                    name,
                    format!("{difference}, and being installed already, it keeps that"),
                );
            }
            Some(format!("at {address}; Talos is on {system} already"))
        }
        None if !node.names_install_disk => {
            let error =
                Error::input("Talos is not on any of its disks, and it has no `installDisk`");
            problems.keep(Err(error.hint("name the disk to wipe")))
        }
        None if disk::may_be_new_array(&node.config, &hardware.disks) => Some(format!(
            "at {address}; wipes the disks of its RAID array, and installs to {}",
            disk::wanted(&node.config)
        )),
        None => problems
            .keep(target)
            .map(|disk| format!("at {address}; wipes {}", disk::describe(disk))),
    };
    plan.step(Action::Configure, name, detail.unwrap_or_default());
    problems.finish()
}

pub fn add_link_notes(plan: &mut Plan, node: &DesiredNode, info: &NodeInfo) {
    for warning in links::warnings(&node.config, &node.patches, &info.hardware.links) {
        plan.note(node.name(), warning.to_string());
    }
}

pub fn add_boot(plan: &mut Plan, node: &DesiredNode) {
    let detail = match node.node_ref.boot {
        Boot::Network => format!(
            "{} from the network, then configure it; wipes {}",
            node.node_ref.ids,
            disk::wanted(&node.config)
        ),
        _ => "with our nocloud seed, then configure it".into(),
    };
    plan.step(Action::Boot, node.name(), detail);
}
