//! A cluster's VMs, as a source of machines.

mod check;
mod create;
mod mark;
mod observe;
mod settings;
mod vm;

use async_trait::async_trait;

use self::mark::Mark;
use self::settings::{Design, Difference, SYSTEM_DISK, Settings};
use self::vm::{Stock, Vm};
use super::cluster::Cluster;
use super::machine_keys::{BootMode, VmSpec};
use super::nodes::REGION_OUTPUT;
use super::sites::Host;
use super::volumes::Volumes;
use crate::error::{self, Error, Problems, Result};
use crate::model::NodeName;
use crate::progress::Task;
use crate::provider::machines::TargetState;
use crate::provider::{
    DesiredMachine, DesiredTarget, Inventory, Machine, Owner, ResourceAction, ResourceChange,
    TargetPlan,
};
use crate::{concurrent, suggest};

pub struct Vms {
    cluster: Cluster,
    owner: Owner,
    hosts: Vec<Host>,
    ours: Vec<OwnVm>,
    /// Each VM that has one of our nodes' names and is not ours, with its VMID.
    strangers: Vec<(String, u64)>,
    name_conflicts: usize,
    sharing_secrets: Vec<(String, Machine)>,
    /// Why there may be more of ours.
    doubt: Option<Error>,
    /// None if the target names it.
    region: Option<String>,
}

struct OwnVm {
    host: String,
    mark: Mark,
    /// As it will be at its next start.
    next: Settings,
    /// None if it is off.
    running: Option<Settings>,
}

impl Vms {
    fn decode(&self, desired: &DesiredTarget) -> Result<DesiredTarget<VmSpec>> {
        desired.decode(|keys| self.cluster.spec.vm(keys))
    }

    fn own(&self, node: &NodeName) -> Option<&OwnVm> {
        self.ours.iter().find(|vm| vm.mark.node == *node)
    }

    fn kept(&self, machine: &DesiredMachine<VmSpec>) -> Option<&OwnVm> {
        self.own(&machine.name).filter(|_| !machine.is_replaced)
    }

    fn vm<'a>(&'a self, own: &'a OwnVm) -> Vm<'a> {
        Vm { api: &self.cluster.api, host: &own.host, vmid: own.mark.vmid }
    }

    fn host(&self, name: &str) -> Result<&Host> {
        self.hosts.iter().find(|host| host.name == name).ok_or_else(|| {
            Error::input(format!("the cluster has no host `{name}`"))
                .hint(suggest::choice(name, self.hosts.iter().map(|host| &host.name)))
        })
    }

    fn job(&self, design: &Design) -> Option<ResourceChange> {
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

    async fn stock(&self, design: &Design<'_>, host: &str, found: &Settings) -> Result<Stock> {
        let (host, mut stock) = (self.host(host)?, Stock::default());
        if design
            .disks()
            .iter()
            .any(|disk| disk.storage.is_none() && !found.contains_key(&disk.key))
        {
            stock.storage = self.cluster.vm_storage(host)?.name;
        }
        if design.boot() != BootMode::Pxe && !found.contains_key(SYSTEM_DISK) {
            let storage = host.storage(self.cluster.storage_names(host).0)?;
            let volumes =
                Volumes { api: self.cluster.api.clone(), host: host.name.clone(), storage };
            let missing = || {
                Error::failed(format!("{} does not have its image", host.name)).hint("run it again")
            };
            stock.image =
                Some(volumes.find_ready(&design.image.identity).await?.ok_or_else(missing)?.id);
        }
        Ok(stock)
    }

    async fn bring_up(&self, design: &Design<'_>, task: &Task) -> Result<()> {
        let (own, api) = (self.own(&design.machine.name), &self.cluster.api);
        let host = own.map_or(design.machine.place.as_ref(), |own| &own.host);
        let stock =
            self.stock(design, host, &own.map(|own| own.next.clone()).unwrap_or_default()).await?;
        let vmid = match own {
            Some(own) => own.mark.vmid,
            None => {
                task.step("creating its VM");
                self.create(design).await?
            }
        };
        Vm { api, host, vmid }.converge(design, &stock, task).await
    }
}

#[async_trait(?Send)]
impl Inventory for Vms {
    fn state(&self) -> TargetState {
        TargetState {
            machines: self.ours.iter().map(|vm| vm.mark.machine_on(&vm.host)).collect(),
            shared: Vec::new(),
            outputs: self
                .region
                .iter()
                .map(|region| (REGION_OUTPUT.into(), region.clone()))
                .collect(),
            completeness: self.doubt.clone().map_or(Ok(()), Err),
            name_conflicts: self.name_conflicts,
            sharing_secrets: self.sharing_secrets.clone(),
        }
    }

    fn plan(&self, order: &DesiredTarget) -> Result<TargetPlan> {
        let order = &self.decode(order)?;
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

    async fn check(&self, order: &DesiredTarget) -> Result<()> {
        self.check_order(&self.decode(order)?).await
    }

    async fn apply(&self, order: &DesiredTarget) -> Result<()> {
        let order = &self.decode(order)?;
        let results = concurrent::join(order.machines.iter().map(async |machine| {
            let design = Design::new(&self.owner, order, machine)?;
            match self.job(&design).map(|job| job.action) {
                None | Some(ResourceAction::Blocked | ResourceAction::Restart) => Ok(()),
                Some(_) => self
                    .bring_up(&design, &Task::new(&machine.name))
                    .await
                    .map_err(|error| error.context(&machine.name)),
            }
        }));
        error::all(results.await).map(drop)
    }

    async fn restart(&self, order: &DesiredTarget, node: &NodeName) -> Result<()> {
        let order = &self.decode(order)?;
        let machine = order.machines.iter().find(|machine| machine.name == *node);
        let (machine, own) = machine
            .zip(self.own(node))
            .ok_or_else(|| Error::failed(format!("{node} has no VM")))?;
        let (design, task) = (Design::new(&self.owner, order, machine)?, Task::new(node));
        task.step("shutting its VM down");
        self.vm(own).shut_down(&design).await?;
        self.bring_up(&design, &task).await
    }

    async fn check_destroy(&self, machines: &[Machine]) -> Result<()> {
        self.check_destruction(machines).await
    }

    async fn destroy(&self, machines: &[Machine]) -> Result<()> {
        let doomed = machines.iter().filter_map(|machine| self.own(&machine.name));
        let results = concurrent::join(doomed.map(async |own| {
            let task = Task::new(&own.mark.node);
            task.step(format_args!("destroying VM {}", own.mark.vmid));
            self.vm(own).destroy(&self.owner).await.map_err(|error| error.context(&own.mark.node))
        }));
        if error::all(results.await)?.is_empty() {
            return Ok(());
        }
        // Its old host answers for a VM that has migrated as for one that is gone.
        let now = self.cluster.vms(&self.owner, &[]).await?;
        let moved = machines.iter().filter_map(|machine| now.own(&machine.name)).map(|vm| {
            Err::<(), _>(
                Error::failed(format!(
                    "{} has moved to {}, and is not destroyed",
                    vm.mark.node, vm.host
                ))
                .hint("run it again"),
            )
        });
        error::all(moved).map(drop)
    }

    fn check_destroy_shared(&self) -> Result<()> {
        Ok(())
    }

    /// VMs share nothing of ours. A CSI driver's volumes cannot be told from another cluster's.
    async fn destroy_shared(&self) -> Result<Vec<String>> {
        let values = self.ours.iter().flat_map(|vm| vm.next.values());
        let volumes = values
            .filter_map(|value| value.split(',').next())
            .filter(|volume| volume.contains("-pvc-"));
        Ok(volumes.map(|volume| format!("volume {volume}")).collect())
    }
}
