//! The machines that `up` makes, on all of the project's targets.

mod images;

pub use self::images::publish_images;
use super::desired::RunFacts;
use crate::cluster::desired::nodes::{Allocations, NodeList};
use crate::cluster::desired::{DesiredCluster, DesiredNode};
use crate::concurrent;
use crate::error::{self, Error, Result};
use crate::model::{Name, NodeName};
use crate::project::Project;
use crate::provider::{Cloud, DesiredTarget, Inventory, Machine, Owner, TargetPlan};

#[derive(Default)]
pub struct Targets(pub Vec<(Name, Box<dyn Inventory>)>);

impl Targets {
    /// Adds what it finds to `known`.
    pub async fn observe(
        project: &Project,
        has_new_secrets: bool,
        allocations: &mut Allocations,
    ) -> Result<Self> {
        let node_list = NodeList::new(project)?;
        let owner = Owner { id: allocations.cluster_id.clone(), ..node_list.owner() };
        let names: Vec<NodeName> =
            node_list.entries.iter().map(|entry| entry.name.clone()).collect();
        for gone in
            allocations.targets.iter().filter(|name| !project.file.targets.contains_key(*name))
        {
            crate::progress::warn_once(format!(
                "the target {gone} has left the project, so any machines there are unseen and may \
                 be billed: put it back, or if they are gone, delete it from `cluster.targets` in \
                 the lock"
            ));
        }
        let holds_ours = |name: &Name| {
            node_list.allocations.targets.contains(name) || allocations.targets.contains(name)
        };
        let targets = project
            .file
            .targets
            .iter()
            .filter(|(name, spec)| spec.makes_machines() && holds_ours(name));
        let estates = concurrent::join(targets.map(async |(name, spec)| {
            let inventory =
                async { Cloud::configure(spec, project.dir())?.inventory(&owner, &names).await };
            Ok((name.clone(), inventory.await.map_err(|error: Error| error.context(name))?))
        }));
        let targets = Self(error::all(estates.await)?);
        allocations.is_complete = targets.is_complete().is_ok();
        for (target, inventory) in &targets.0 {
            if has_new_secrets && inventory.name_conflicts() > 0 {
                return Err(Error::input(format!(
                    "{target} has machines of a cluster {}, and the project has no secrets",
                    owner.name
                ))
                .hint(
                    "restore its secrets file, or give this cluster another name; new secrets \
                     were not made",
                ));
            }
            allocations
                .machines
                .extend(inventory.machines().into_iter().map(|found| (target.clone(), found)));
            allocations.sharing_secrets.extend(inventory.sharing_secrets());
            allocations.outputs.retain(|key, _| !key.starts_with(&format!("{target}/")));
            allocations.outputs.extend(
                inventory
                    .outputs()
                    .into_iter()
                    .map(|(key, value)| (format!("{target}/{key}"), value)),
            );
        }

        Ok(targets)
    }

    pub fn is_complete(&self) -> Result<()> {
        error::all(
            self.0.iter().map(|(name, inventory)| {
                inventory.is_complete().map_err(|error| error.context(name))
            }),
        )
        .map(drop)
    }

    /// The target, kind and name of each resource that our machines share.
    pub fn shared(&self) -> Vec<(Name, &'static str, String)> {
        let shared = self.0.iter().flat_map(|(target, inventory)| {
            inventory.shared().into_iter().map(|(kind, name)| (target.clone(), kind, name))
        });
        shared.collect()
    }

    pub fn check_destroy_shared(&self) -> Result<()> {
        error::all(self.0.iter().map(|(_, inventory)| inventory.check_destroy_shared())).map(drop)
    }

    fn orders<'a>(
        &'a self,
        desired: &'a DesiredCluster,
        facts: &'a RunFacts,
    ) -> impl Iterator<Item = (&'a Name, &'a dyn Inventory, DesiredTarget)> {
        self.0
            .iter()
            .map(move |(name, inventory)| (name, &**inventory, desired.target(name, facts)))
    }

    /// No I/O.
    pub fn plan(&self, desired: &DesiredCluster, facts: &RunFacts) -> Result<TargetPlan> {
        let mut all = TargetPlan::default();
        for TargetPlan { changes, notes } in error::all(
            self.orders(desired, facts).map(|(_, inventory, order)| inventory.plan(&order)),
        )? {
            all.changes.extend(changes);
            all.notes.extend(notes);
        }
        Ok(all)
    }

    pub async fn check(&self, desired: &DesiredCluster, facts: &RunFacts) -> Result<()> {
        let checks = self.orders(desired, facts).map(async |(name, inventory, order)| {
            inventory.check(&order).await.map_err(|error| error.context(name))
        });
        concurrent::all(checks).await.map(drop)
    }

    pub async fn apply(&self, desired: &DesiredCluster, facts: &RunFacts) -> Result<()> {
        let work = self
            .orders(desired, facts)
            .map(async |(_, inventory, order)| inventory.apply(&order).await);
        concurrent::all(work).await.map(drop)
    }

    pub async fn restart(&self, desired: &DesiredCluster, node: &DesiredNode) -> Result<()> {
        let facts =
            RunFacts { configured: vec![node.node_ref.name.clone()], ..RunFacts::default() };
        let is_its = |target: &Name| node.machine.as_ref().is_some_and(|own| own.target == *target);
        for (_, inventory, order) in
            self.orders(desired, &facts).filter(|(target, ..)| is_its(target))
        {
            inventory
                .restart(&order, &node.node_ref.name)
                .await
                .map_err(|error| error.context(&node.node_ref.name))?;
        }
        Ok(())
    }

    fn shares<'a>(
        &'a self,
        machines: &'a [(Name, Machine)],
    ) -> impl Iterator<Item = (&'a dyn Inventory, Vec<Machine>)> {
        self.0.iter().map(move |(target, inventory)| {
            let own =
                machines.iter().filter(|(own, _)| own == target).map(|(_, found)| found.clone());
            (&**inventory, own.collect())
        })
    }

    pub async fn check_destroy(&self, machines: &[(Name, Machine)]) -> Result<()> {
        self.is_complete()?;
        let checks =
            self.shares(machines).map(async |(inventory, own)| inventory.check_destroy(&own).await);
        concurrent::all(checks).await.map(drop)
    }

    pub async fn destroy(&self, machines: &[(Name, Machine)]) -> Result<()> {
        let work =
            self.shares(machines).map(async |(inventory, own)| inventory.destroy(&own).await);
        concurrent::all(work).await.map(drop)
    }
}
