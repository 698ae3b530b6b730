//! Decides which change each node's VM needs. This file does no I/O.

use super::VmInventory;
use super::desired::DesiredVm;
use super::diff::Difference;
use super::settings::SYSTEM_DISK;
use crate::error::{self, Problems, Result};
use crate::provider::proxmox::machine_keys::{BootMode, VmSpec};
use crate::provider::{DesiredTarget, ResourceAction, ResourceChange, TargetPlan};

impl VmInventory {
    pub(super) fn plan_changes(&self, target: &DesiredTarget<VmSpec>) -> Result<TargetPlan> {
        let (mut plan, mut problems) = (TargetPlan::default(), Problems::default());
        for machine in &target.machines {
            let (name, existing) = (&machine.name, self.kept_vm(machine));
            let desired = DesiredVm::new(&self.owner, target, machine).and_then(|desired| {
                let compatibility = match existing {
                    Some(vm) => desired.check_immutable(&vm.mark, &vm.configured),
                    None => self.host(machine.place.as_ref()).map(drop),
                };
                error::both(desired.validate(), compatibility).map(|_| desired)
            });
            let Some(desired) = problems.keep(desired.map_err(|error| error.context(name))) else {
                continue;
            };
            plan.changes.extend(self.change_for(&desired));
            let mut note = |text| plan.notes.push((name.into(), text));
            match existing {
                Some(vm) if vm.host != machine.place.as_ref() => {
                    note(format!("its VM is on {} now, and stays there", vm.host))
                }
                Some(_) => {}
                None => {
                    for (_, vmid) in
                        self.foreign_vms.iter().filter(|(other, _)| other == name.as_ref())
                    {
                        note(format!(
                            "VM {vmid} has its name and is not this cluster's, so it is left alone"
                        ));
                    }
                }
            }
        }
        problems.finish().map(|()| plan)
    }

    /// Returns None if the VM is running and needs no change.
    pub(super) fn change_for(&self, desired: &DesiredVm) -> Option<ResourceChange> {
        let name = &desired.machine.name;
        let host = self
            .kept_vm(desired.machine)
            .map_or(desired.machine.place.to_string(), |vm| vm.host.clone());
        let image =
            (desired.boot() != BootMode::Pxe).then(|| (desired.image.identity.clone(), host));
        let Some(vm) = self.kept_vm(desired.machine) else {
            return Some(
                match self.listing_error.clone().or_else(|| self.check_absent(desired).err()) {
                    Some(listing_error) => ResourceChange::for_machine(
                        ResourceAction::Blocked,
                        name,
                        format!("its VM may exist unseen: {listing_error}"),
                    ),
                    None => ResourceChange {
                        image,
                        ..ResourceChange::for_machine(
                            ResourceAction::Create,
                            name,
                            desired.summary(),
                        )
                    },
                },
            );
        };
        let place = format!("VM {} on {}", vm.mark.vmid, vm.host);
        let can_boot = vm.configured.get("boot").is_some_and(|boot| boot.contains(SYSTEM_DISK));
        if !vm.configured.contains_key(SYSTEM_DISK) || !can_boot && vm.running.is_none() {
            return Some(ResourceChange {
                image,
                ..ResourceChange::for_machine(
                    ResourceAction::Start,
                    name,
                    format!("{place}, which is half-made"),
                )
            });
        }
        let mut differences = desired.differences(&vm.configured);
        // A setting may be right in the VM's config and still wait for a restart to take effect.
        for pending in vm.running.iter().flat_map(|running| desired.differences(running)) {
            if !differences.iter().any(|known| known.key == pending.key) {
                differences.push(pending);
            }
        }
        differences.extend(desired.disk_growth(&vm.configured));
        let action = match &vm.running {
            None => ResourceAction::Start,
            Some(_) if differences.iter().any(Difference::needs_restart) => ResourceAction::Restart,
            Some(_)
                if differences.is_empty()
                    && desired.machine.reports_address
                    && vm.reported.is_none() =>
            {
                let detail = format!("{place}, whose guest agent has yet to report an address");
                return Some(ResourceChange::for_machine(ResourceAction::Start, name, detail));
            }
            Some(_) if differences.is_empty() => return None,
            Some(_) => ResourceAction::Change,
        };
        // Hide the seed's URL, because whoever knows it can fetch the node's config.
        let shown = |key: &str, value: Option<String>| match value {
            Some(value) if key == "smbios1" && value.contains("serial=") => {
                Some("with a nocloud seed".into())
            }
            value => value,
        };
        let differences = differences
            .into_iter()
            .map(|Difference { key, from, to }| (key.clone(), shown(&key, from), to));
        Some(ResourceChange {
            differences: differences.collect(),
            ..ResourceChange::for_machine(action, name, place)
        })
    }
}
