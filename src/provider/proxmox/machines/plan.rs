//! Decides which change each node's VM needs. This file does no I/O.

use super::Vms;
use super::desired::Design;
use super::diff::Difference;
use super::settings::SYSTEM_DISK;
use crate::error::{self, Problems, Result};
use crate::provider::proxmox::machine_keys::{BootMode, VmSpec};
use crate::provider::{DesiredTarget, ResourceAction, ResourceChange, TargetPlan};

impl Vms {
    pub(super) fn plan_changes(&self, order: &DesiredTarget<VmSpec>) -> Result<TargetPlan> {
        let (mut jobs, mut problems) = (TargetPlan::default(), Problems::default());
        for machine in &order.machines {
            let (name, own) = (&machine.name, self.kept(machine));
            let design = Design::new(&self.owner, order, machine).and_then(|design| {
                let fits = match own {
                    Some(vm) => design.refuse_fixed(&vm.mark, &vm.next),
                    None => self.host(machine.place.as_ref()).map(drop),
                };
                error::both(design.check(), fits).map(|_| design)
            });
            let Some(design) = problems.keep(design.map_err(|error| error.context(name))) else {
                continue;
            };
            jobs.changes.extend(self.job(&design));
            let mut note = |text| jobs.notes.push((name.into(), text));
            match own {
                Some(vm) if vm.host != machine.place.as_ref() => {
                    note(format!("its VM is on {} now, and stays there", vm.host))
                }
                Some(_) => {}
                None => {
                    for (_, vmid) in
                        self.strangers.iter().filter(|(other, _)| other == name.as_ref())
                    {
                        note(format!(
                            "VM {vmid} has its name and is not this cluster's, so it is left alone"
                        ));
                    }
                }
            }
        }
        problems.finish().map(|()| jobs)
    }

    pub(super) fn job(&self, design: &Design) -> Option<ResourceChange> {
        let name = &design.machine.name;
        let host = self
            .kept(design.machine)
            .map_or(design.machine.place.to_string(), |vm| vm.host.clone());
        let image = (design.boot() != BootMode::Pxe).then(|| (design.image.identity.clone(), host));
        let Some(vm) = self.kept(design.machine) else {
            return Some(match &self.doubt {
                Some(doubt) => ResourceChange::for_machine(
                    ResourceAction::Blocked,
                    name,
                    format!("its VM may exist unseen: {doubt}"),
                ),
                None => ResourceChange {
                    image,
                    ..ResourceChange::for_machine(ResourceAction::Create, name, design.summary())
                },
            });
        };
        let place = format!("VM {} on {}", vm.mark.vmid, vm.host);
        let can_boot = vm.next.get("boot").is_some_and(|order| order.contains(SYSTEM_DISK));
        if !vm.next.contains_key(SYSTEM_DISK) || !can_boot && vm.running.is_none() {
            return Some(ResourceChange {
                image,
                ..ResourceChange::for_machine(
                    ResourceAction::Start,
                    name,
                    format!("{place}, which is half-made"),
                )
            });
        }
        let mut differences = design.differences(&vm.next);
        // What is set already may still be pending.
        for pending in vm.running.iter().flat_map(|running| design.differences(running)) {
            if !differences.iter().any(|known| known.key == pending.key) {
                differences.push(pending);
            }
        }
        differences.extend(design.growth(&vm.next));
        let action = match &vm.running {
            None => ResourceAction::Start,
            Some(_) if differences.iter().any(Difference::needs_restart) => ResourceAction::Restart,
            Some(_) if differences.is_empty() => return None,
            Some(_) => ResourceAction::Change,
        };
        // A seed's URL is the key to its node's config.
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
