//! The machines that `up` makes, on all of the project's targets.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::cluster::desired::nodes::{Allocations, NodeList};
use crate::cluster::desired::{DesiredCluster, DesiredNode};
use crate::cluster::load::secrets_file::SecretsFile;
use crate::concurrent;
use crate::error::{self, Error, Result};
use crate::image::{Definition, Fetcher};
use crate::model::{Name, NodeName};
use crate::netboot::Seed;
use crate::project::{Project, TargetSpec};
use crate::provider::{
    Cloud, DesiredMachine, DesiredTarget, Inventory, Machine, Owner, ResourceAction,
    ResourceChange, TargetPlan,
};
use crate::publish::{self, Naming, Target};

const UPLOADS_AT_ONCE: usize = 4;

#[derive(Default)]
pub struct Targets(pub Vec<(Name, Box<dyn Inventory>)>);

/// What an order depends on besides the blueprint.
#[derive(Clone, Default)]
pub struct Circumstances {
    pub configured: Vec<NodeName>,
    pub replaced: Option<NodeName>,
    /// The boot server's, if it runs.
    pub server_url: Option<String>,
}

impl Targets {
    /// Adds what it finds to `known`.
    pub async fn observe(
        project: &Project,
        secrets_file: &SecretsFile,
        known: &mut Allocations,
    ) -> Result<Self> {
        let node_list = NodeList::new(project)?;
        let owner = Owner { id: known.cluster_id.clone(), ..node_list.owner() };
        let names: Vec<NodeName> =
            node_list.entries.iter().map(|entry| entry.name.clone()).collect();
        for gone in known.targets.iter().filter(|name| !project.file.targets.contains_key(*name)) {
            crate::progress::warn_once(format!(
                "the target {gone} has left the project, so any machines there are unseen and may \
                 be billed: put it back, or if they are gone, delete it from `cluster.targets` in \
                 the lock"
            ));
        }
        let holds_ours =
            |name: &Name| node_list.known.targets.contains(name) || known.targets.contains(name);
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
        known.is_complete = targets.is_complete().is_ok();
        for (target, inventory) in &targets.0 {
            if secrets_file.is_new() && inventory.name_conflicts() > 0 {
                return Err(Error::input(format!(
                    "{target} has machines of a cluster {}, and the project has no secrets",
                    owner.name
                ))
                .hint(
                    "restore its secrets file, or give this cluster another name; new secrets \
                     were not made",
                ));
            }
            known
                .machines
                .extend(inventory.machines().into_iter().map(|found| (target.clone(), found)));
            known.sharing_secrets.extend(inventory.sharing_secrets());
            known.outputs.retain(|key, _| !key.starts_with(&format!("{target}/")));
            known.outputs.extend(
                inventory
                    .outputs()
                    .into_iter()
                    .map(|(key, value)| (format!("{target}/{key}"), value)),
            );
        }
        if known.machines.is_empty() {
            secrets_file.refuse_shared_if_unlocked(project)?;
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

    fn orders<'a>(
        &'a self,
        desired: &'a DesiredCluster,
        now: &'a Circumstances,
    ) -> impl Iterator<Item = (&'a Name, &'a dyn Inventory, DesiredTarget)> {
        self.0.iter().map(move |(target, inventory)| {
            let machines =
                desired.nodes.iter().filter_map(|node| machine_order(node, target, desired, now));
            (
                target,
                &**inventory,
                DesiredTarget { machines: machines.collect(), network: desired.network.clone() },
            )
        })
    }

    /// No I/O.
    pub fn plan(&self, desired: &DesiredCluster, now: &Circumstances) -> Result<TargetPlan> {
        let mut all = TargetPlan::default();
        for TargetPlan { jobs, notes } in error::all(
            self.orders(desired, now).map(|(_, inventory, order)| inventory.plan(&order)),
        )? {
            all.jobs.extend(jobs);
            all.notes.extend(notes);
        }
        Ok(all)
    }

    pub async fn check(&self, desired: &DesiredCluster, now: &Circumstances) -> Result<()> {
        let checks = self.orders(desired, now).map(async |(name, inventory, order)| {
            inventory.check(&order).await.map_err(|error| error.context(name))
        });
        concurrent::all(checks).await.map(drop)
    }

    pub async fn apply(&self, desired: &DesiredCluster, now: &Circumstances) -> Result<()> {
        let work = self
            .orders(desired, now)
            .map(async |(_, inventory, order)| inventory.apply(&order).await);
        concurrent::all(work).await.map(drop)
    }

    pub async fn restart(&self, desired: &DesiredCluster, node: &DesiredNode) -> Result<()> {
        let now = Circumstances {
            configured: vec![node.node_ref.name.clone()],
            ..Circumstances::default()
        };
        let is_its =
            |target: &Name| node.provision.as_ref().is_some_and(|own| own.target == *target);
        for (_, inventory, order) in
            self.orders(desired, &now).filter(|(target, ..)| is_its(target))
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

fn machine_order(
    node: &DesiredNode,
    target: &Name,
    desired: &DesiredCluster,
    now: &Circumstances,
) -> Option<DesiredMachine> {
    let (provision, name) =
        (node.provision.as_ref().filter(|own| own.target == *target)?, &node.node_ref.name);
    Some(DesiredMachine {
        name: name.clone(),
        pool: node.pool.clone(),
        role: node.node_ref.role,
        place: provision.place.clone(),
        spec: provision.spec.clone(),
        has_own_id: provision.has_own_id,
        address: provision.address,
        images: node.image.variants(),
        seed: now.server_url.as_ref().map(|url| Seed::serial(url, &desired.token(name))),
        is_configured: now.configured.contains(name),
        is_replaced: now.replaced.as_ref() == Some(name),
    })
}

/// Publishes the images that the jobs need, where they are needed. Returns a line for each that is,
/// or in a dry run would be, uploaded.
pub async fn publish_images(
    project: &Project,
    fetcher: &Arc<Fetcher>,
    desired: &DesiredCluster,
    jobs: &[ResourceChange],
    dry_run: bool,
) -> Result<Vec<(String, String)>> {
    let mut batches: Vec<(&Name, &_, &DesiredNode, BTreeSet<Name>)> = Vec::new();
    for job in jobs.iter().filter(|job| job.action != ResourceAction::Blocked) {
        let node = desired.nodes.iter().find(|node| job.is_for(&node.node_ref.name));
        let Some(((node, provision), (identity, place))) =
            node.and_then(|node| Some((node, node.provision.as_ref()?))).zip(job.image.as_ref())
        else {
            continue;
        };
        let place = place.parse::<Name>().ok();
        match batches
            .iter_mut()
            .find(|(target, known, ..)| **target == provision.target && *known == identity)
        {
            Some((.., places)) => places.extend(place),
            None => batches.push((&provision.target, identity, node, place.into_iter().collect())),
        }
    }
    let options =
        publish::Options { naming: Naming::default(), dry_run, parallel: UPLOADS_AT_ONCE };
    let results =
        concurrent::join(batches.into_iter().map(async |(target, identity, node, places)| {
            let Some(mut spec) = project.file.targets.get(target).cloned() else {
                return Ok(Vec::new());
            };
            if let TargetSpec::Proxmox(spec) = &mut spec {
                (spec.only_hosts, spec.template) = (places.into_iter().collect(), false);
            }
            let targets = [Target {
                name: target.to_string(),
                cloud: Cloud::configure(&spec, project.dir())?,
            }];
            let images =
                [Definition { arches: vec![identity.arch], ..node.image.definition.clone() }];
            let (rows, outcome) = publish::publish(fetcher, &images, &targets, &options).await?;
            let new = rows.into_iter().filter(|row| row.status != publish::Status::Unchanged);
            outcome.map(|()| {
                new.map(|row| {
                    (
                        identity.title(),
                        format!("to {}", publish::place_name(&row.target, row.location.as_deref())),
                    )
                })
                .collect()
            })
        }));
    Ok(error::all(results.await)?.concat())
}
