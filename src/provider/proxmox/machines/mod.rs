//! A cluster's VMs, as a source of machines.

mod check;
mod create;
mod desired;
mod diff;
mod mark;
mod observe;
mod plan;
mod settings;
mod validate;
mod vm;

use async_trait::async_trait;

use self::desired::Design;
use self::mark::Mark;
use self::settings::{SYSTEM_DISK, Settings};
use self::vm::{Stock, Vm};
use super::cluster::Cluster;
use super::hosts::Host;
use super::machine_keys::{BootMode, VmSpec};
use super::nodes::REGION_OUTPUT;
use super::volumes::Volumes;
use crate::error::{self, Error, Result};
use crate::model::NodeName;
use crate::progress::Task;
use crate::provider::machines::TargetState;
use crate::provider::{
    DesiredMachine, DesiredTarget, Inventory, Machine, Owner, ResourceAction, TargetPlan,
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
        self.plan_changes(&self.decode(order)?)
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
