//! The machines that `up` makes, on all of the project's targets.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::future::join_all;

use super::blueprint::{Blueprint, Wanted};
use super::credentials::Credentials;
use super::layout::{Known, Layout};
use crate::error::{self, Error, Result};
use crate::image::{Definition, Supply};
use crate::model::{Name, NodeName};
use crate::netboot::Seed;
use crate::project::{Project, TargetSpec};
use crate::provider::{Cloud, Deed, Estate, Found, Job, Jobs, MachineOrder, Order, Owner};
use crate::publish::{self, Naming, Target};

const UPLOADS_AT_ONCE: usize = 4;

#[derive(Default)]
pub struct Fleet(pub Vec<(Name, Box<dyn Estate>)>);

/// What an order depends on besides the blueprint.
#[derive(Clone, Default)]
pub struct Circumstances {
    pub configured: Vec<NodeName>,
    pub replaced: Option<NodeName>,
    /// The boot server's, if it runs.
    pub server_url: Option<String>,
}

impl Fleet {
    /// Adds what it finds to `known`.
    pub async fn observe(
        project: &Project,
        credentials: &Credentials,
        known: &mut Known,
    ) -> Result<Self> {
        let layout = Layout::new(project)?;
        let owner = Owner { id: known.cluster_id.clone(), ..layout.owner() };
        let names: Vec<NodeName> =
            layout.members.iter().map(|member| member.name.clone()).collect();
        for gone in known.targets.iter().filter(|name| !project.file.targets.contains_key(*name)) {
            crate::progress::warn_once(format!(
                "the target {gone} has left the project, so any machines there are unseen and may \
                 be billed: put it back, or if they are gone, delete it from `cluster.targets` in \
                 the lock"
            ));
        }
        let holds_ours =
            |name: &Name| layout.known.targets.contains(name) || known.targets.contains(name);
        let targets = project
            .file
            .targets
            .iter()
            .filter(|(name, spec)| spec.makes_machines() && holds_ours(name));
        let estates = join_all(targets.map(async |(name, spec)| {
            let estate =
                async { Cloud::configure(spec, project.dir())?.estate(&owner, &names).await };
            Ok((name.clone(), estate.await.map_err(|error: Error| error.context(name))?))
        }));
        let fleet = Self(error::all(estates.await)?);
        known.is_whole = fleet.is_whole().is_ok();
        for (target, estate) in &fleet.0 {
            if credentials.is_new() && estate.namesakes() > 0 {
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
                .extend(estate.machines().into_iter().map(|found| (target.clone(), found)));
            known.sharing_secrets.extend(estate.sharing_secrets());
            known.assigned.retain(|key, _| !key.starts_with(&format!("{target}/")));
            known.assigned.extend(
                estate
                    .assigned()
                    .into_iter()
                    .map(|(key, value)| (format!("{target}/{key}"), value)),
            );
        }
        if known.machines.is_empty() {
            credentials.refuse_shared_if_unlocked(project)?;
        }
        Ok(fleet)
    }

    pub fn is_whole(&self) -> Result<()> {
        error::all(
            self.0
                .iter()
                .map(|(name, estate)| estate.is_whole().map_err(|error| error.context(name))),
        )
        .map(drop)
    }

    fn orders<'a>(
        &'a self,
        blueprint: &'a Blueprint,
        now: &'a Circumstances,
    ) -> impl Iterator<Item = (&'a Name, &'a dyn Estate, Order)> {
        self.0.iter().map(move |(target, estate)| {
            let machines = blueprint
                .nodes
                .iter()
                .filter_map(|node| machine_order(node, target, blueprint, now));
            (
                target,
                &**estate,
                Order { machines: machines.collect(), network: blueprint.network.clone() },
            )
        })
    }

    /// No I/O.
    pub fn plan(&self, blueprint: &Blueprint, now: &Circumstances) -> Result<Jobs> {
        let mut all = Jobs::default();
        for Jobs { jobs, notes } in
            error::all(self.orders(blueprint, now).map(|(_, estate, order)| estate.plan(&order)))?
        {
            all.jobs.extend(jobs);
            all.notes.extend(notes);
        }
        Ok(all)
    }

    pub async fn check(&self, blueprint: &Blueprint, now: &Circumstances) -> Result<()> {
        let checks = self.orders(blueprint, now).map(async |(name, estate, order)| {
            estate.check(&order).await.map_err(|error| error.context(name))
        });
        error::all(join_all(checks).await).map(drop)
    }

    pub async fn provide(&self, blueprint: &Blueprint, now: &Circumstances) -> Result<()> {
        let work = self
            .orders(blueprint, now)
            .map(async |(_, estate, order)| estate.provide(&order).await);
        error::all(join_all(work).await).map(drop)
    }

    pub async fn restart(&self, blueprint: &Blueprint, node: &Wanted) -> Result<()> {
        let now =
            Circumstances { configured: vec![node.seat.name.clone()], ..Circumstances::default() };
        let is_its =
            |target: &Name| node.provision.as_ref().is_some_and(|own| own.target == *target);
        for (_, estate, order) in self.orders(blueprint, &now).filter(|(target, ..)| is_its(target))
        {
            estate
                .restart(&order, &node.seat.name)
                .await
                .map_err(|error| error.context(&node.seat.name))?;
        }
        Ok(())
    }

    fn shares<'a>(
        &'a self,
        machines: &'a [(Name, Found)],
    ) -> impl Iterator<Item = (&'a dyn Estate, Vec<Found>)> {
        self.0.iter().map(move |(target, estate)| {
            let own =
                machines.iter().filter(|(own, _)| own == target).map(|(_, found)| found.clone());
            (&**estate, own.collect())
        })
    }

    pub async fn check_destroy(&self, machines: &[(Name, Found)]) -> Result<()> {
        self.is_whole()?;
        let checks =
            self.shares(machines).map(async |(estate, own)| estate.check_destroy(&own).await);
        error::all(join_all(checks).await).map(drop)
    }

    pub async fn destroy(&self, machines: &[(Name, Found)]) -> Result<()> {
        let work = self.shares(machines).map(async |(estate, own)| estate.destroy(&own).await);
        error::all(join_all(work).await).map(drop)
    }
}

fn machine_order(
    node: &Wanted,
    target: &Name,
    blueprint: &Blueprint,
    now: &Circumstances,
) -> Option<MachineOrder> {
    let (provision, name) =
        (node.provision.as_ref().filter(|own| own.target == *target)?, &node.seat.name);
    Some(MachineOrder {
        name: name.clone(),
        pool: node.pool.clone(),
        role: node.seat.role,
        place: provision.place.clone(),
        spec: provision.spec.clone(),
        has_own_id: provision.has_own_id,
        address: provision.address,
        images: node.image.variants(),
        seed: now.server_url.as_ref().map(|url| Seed::serial(url, &blueprint.token(name))),
        is_configured: now.configured.contains(name),
        is_replaced: now.replaced.as_ref() == Some(name),
    })
}

/// Publishes the images that the jobs need, where they are needed. Returns a line for each that is,
/// or in a dry run would be, uploaded.
pub async fn publish_images(
    project: &Project,
    supply: &Arc<Supply>,
    blueprint: &Blueprint,
    jobs: &[Job],
    dry_run: bool,
) -> Result<Vec<(String, String)>> {
    let mut batches: Vec<(&Name, &_, &Wanted, BTreeSet<Name>)> = Vec::new();
    for job in jobs.iter().filter(|job| job.deed != Deed::Blocked) {
        let node = blueprint.nodes.iter().find(|node| job.is_for(&node.seat.name));
        let Some(((node, provision), (inputs, place))) =
            node.and_then(|node| Some((node, node.provision.as_ref()?))).zip(job.image.as_ref())
        else {
            continue;
        };
        let place = place.parse::<Name>().ok();
        match batches
            .iter_mut()
            .find(|(target, known, ..)| **target == provision.target && *known == inputs)
        {
            Some((.., places)) => places.extend(place),
            None => batches.push((&provision.target, inputs, node, place.into_iter().collect())),
        }
    }
    let options =
        publish::Options { naming: Naming::default(), dry_run, parallel: UPLOADS_AT_ONCE };
    let results = join_all(batches.into_iter().map(async |(target, inputs, node, places)| {
        let Some(mut spec) = project.file.targets.get(target).cloned() else {
            return Ok(Vec::new());
        };
        if let TargetSpec::Proxmox(spec) = &mut spec {
            (spec.only_hosts, spec.template) = (places.into_iter().collect(), false);
        }
        let targets =
            [Target { name: target.to_string(), cloud: Cloud::configure(&spec, project.dir())? }];
        let images = [Definition { arches: vec![inputs.arch], ..node.image.definition.clone() }];
        let (rows, outcome) = publish::publish(supply, &images, &targets, &options).await?;
        let new = rows.into_iter().filter(|row| row.status != publish::Status::Unchanged);
        outcome.map(|()| {
            new.map(|row| {
                (
                    inputs.title(),
                    format!("to {}", publish::place_name(&row.target, row.location.as_deref())),
                )
            })
            .collect()
        })
    }));
    Ok(error::all(results.await)?.concat())
}
