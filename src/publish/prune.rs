//! `images prune`: deciding what goes, apart from deleting it.

use std::collections::{HashMap, HashSet};

use serde::Serialize;

use super::inventory::{Entry, ImageStores, StoreContents};
use super::naming::HELD;
use super::target::ImageTarget;
use crate::concurrent;
use crate::error::{Error, Problems, Result};
use crate::model::{Arch, Format, SchematicId};
use crate::project::Lock;
use crate::provider::{Contents, Deletion, Operation, PublishedImage, State, TemporaryResource};

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// To be deleted.
    Planned,
    Deleted,
    Spared,
    Failed,
}

/// An image beyond those to keep.
#[derive(Serialize)]
pub struct PruneDecision {
    #[serde(flatten)]
    pub entry: Entry,
    pub status: Status,
    pub reason: &'static str,
}

#[derive(Serialize)]
pub struct Swept {
    pub target: String,
    #[serde(flatten)]
    pub leftover: TemporaryResource,
    pub status: Status,
}

#[derive(Default, Serialize)]
pub struct Report {
    pub images: Vec<PruneDecision>,
    pub builders: Vec<Swept>,
}

impl Report {
    pub fn planned(&self) -> usize {
        let statuses = self
            .images
            .iter()
            .map(|image| image.status)
            .chain(self.builders.iter().map(|swept| swept.status));
        statuses.filter(|&status| status == Status::Planned).count()
    }
}

fn series(image: &PublishedImage) -> (Option<SchematicId>, Arch, bool, Option<Format>) {
    (image.identity.schematic(), image.identity.arch, image.identity.secureboot, image.format)
}

/// The images beyond the newest `keep` of each series, and those abandoned half-made. `images` is
/// newest first.
fn surplus(images: &[PublishedImage], keep: usize) -> Vec<&PublishedImage> {
    let mut seen = HashMap::new();
    let is_surplus = |image: &&PublishedImage| {
        // Copies share a place, since any of them may be the one that `publish` named.
        let kept: &mut Vec<_> = seen.entry(series(image)).or_default();
        if image.state == State::Ready && kept.len() < keep && !kept.contains(&image.identity) {
            kept.push(image.identity.clone());
        }
        image.is_abandoned() || image.state == State::Ready && !kept.contains(&image.identity)
    };
    images.iter().filter(is_surplus).collect()
}

/// Publishing an earlier release must not cost the latest its place.
fn has_highest_version(image: &PublishedImage, images: &[PublishedImage]) -> bool {
    let rivals =
        images.iter().filter(|other| other.state == State::Ready && series(other) == series(image));
    image.identity.talos().is_some()
        && rivals.map(|other| other.identity.talos()).max() == Some(image.identity.talos())
}

fn judge(
    image: &PublishedImage,
    in_use: &HashSet<String>,
    lock: &Lock,
    is_highest: bool,
) -> (Status, &'static str) {
    let is_locked = matches!(&image.identity.contents, Contents::Factory(version, id) if lock.pins(*id, version));
    match image.state {
        _ if image.is_protected => (Status::Spared, "protected"),
        _ if in_use.contains(&image.id) => (Status::Spared, "used"),
        State::Unfinished => (Status::Planned, "unfinished"),
        _ if image.labels.keys().any(|key| key.starts_with(HELD)) => (Status::Spared, "held"),
        _ if is_locked => (Status::Spared, "locked"),
        _ if is_highest => (Status::Spared, "highest"),
        _ => (Status::Planned, "older"),
    }
}

struct PrunePlan<'a> {
    holding: &'a StoreContents<'a>,
    images: Vec<(&'a PublishedImage, Status, &'static str)>,
    leftovers: Vec<(TemporaryResource, Status)>,
}

impl<'a> PrunePlan<'a> {
    async fn pass(holding: &'a StoreContents<'a>, keep: usize, lock: &Lock) -> Result<Self> {
        let (store, surplus) = (holding.store, surplus(&holding.images, keep));
        let in_use =
            if surplus.is_empty() { HashSet::new() } else { store.in_use(&holding.images).await? };
        let images: Vec<_> = (surplus.into_iter())
            .map(|image| {
                let is_highest = keep > 0 && has_highest_version(image, &holding.images);
                let (status, reason) = judge(image, &in_use, lock, is_highest);
                (image, status, reason)
            })
            .collect();
        if images.iter().any(|(_, status, _)| *status == Status::Planned) {
            store.check(Operation::Delete).await?;
        }
        let expired = store.expired().await?;
        let leftovers = expired.into_iter().map(|leftover| (leftover, Status::Planned)).collect();
        Ok(Self { holding, images, leftovers })
    }

    async fn carry_out(&mut self) -> Result<()> {
        let (store, mut problems) = (self.holding.store, Problems::default());
        for (leftover, status) in &mut self.leftovers {
            *status = problems
                .keep(store.delete_expired(leftover).await)
                .map_or(Status::Failed, |()| Status::Deleted);
        }
        for (image, status, reason) in
            self.images.iter_mut().filter(|(_, status, _)| *status == Status::Planned)
        {
            match problems.keep(store.delete(image).await) {
                Some(Deletion::Deleted) => *status = Status::Deleted,
                Some(Deletion::InUse) => (*status, *reason) = (Status::Spared, "used"),
                None => *status = Status::Failed,
            }
        }
        problems.finish().map_err(|error| self.holding.blame(error))
    }
}

fn report(sentences: &[PrunePlan]) -> Report {
    let mut report = Report::default();
    for PrunePlan { holding, images, leftovers } in sentences {
        let verdict = |&(image, status, reason)| PruneDecision {
            entry: holding.entry(image),
            status,
            reason,
        };
        let swept =
            |(leftover, status)| Swept { target: holding.target.name.clone(), leftover, status };
        report.images.extend(images.iter().map(verdict));
        report.builders.extend(leftovers.iter().cloned().map(swept));
    }
    report
}

/// Deletes only if `approve`, shown the plan, says so.
pub async fn prune(
    targets: &[ImageTarget],
    keep: usize,
    lock: &Lock,
    approve: impl AsyncFnOnce(&Report) -> Result<bool>,
) -> Result<(Report, Result<()>)> {
    let (inventory, mut problems) = (ImageStores::connect(targets).await, Problems::default());
    let holdings = inventory.holdings(&mut problems).await;
    let passed =
        concurrent::join(holdings.iter().map(|holding| PrunePlan::pass(holding, keep, lock))).await;
    let kept = holdings.iter().zip(passed).filter_map(|(holding, sentence)| {
        problems.keep(sentence.map_err(|error| holding.blame(error)))
    });
    let mut sentences: Vec<PrunePlan> = kept.collect();

    let plan = report(&sentences);
    if plan.planned() == 0 || !approve(&plan).await? {
        return Ok((plan, problems.finish()));
    }
    for done in concurrent::join(sentences.iter_mut().map(PrunePlan::carry_out)).await {
        problems.keep(done);
    }
    Ok((report(&sentences), problems.finish().map_err(Error::after_changes)))
}
