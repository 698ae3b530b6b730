//! The command `images prune`. It first decides what to delete, and deletes it only once that plan
//! is approved.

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
    /// It will be deleted if the plan is approved.
    Planned,
    Deleted,
    Spared,
    Failed,
}

/// What happens to an image that `--keep` does not cover, and why.
#[derive(Serialize)]
pub struct PruneDecision {
    #[serde(flatten)]
    pub entry: Entry,
    pub status: Status,
    pub reason: &'static str,
}

/// An expired temporary resource, such as a builder server that a killed run left behind.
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
    /// Counts the images and resources that are to be deleted.
    pub fn planned(&self) -> usize {
        let statuses = self
            .images
            .iter()
            .map(|image| image.status)
            .chain(self.builders.iter().map(|swept| swept.status));
        statuses.filter(|&status| status == Status::Planned).count()
    }
}

/// The key by which images are grouped. `--keep` applies to each group separately.
fn series(image: &PublishedImage) -> (Option<SchematicId>, Arch, bool, Option<Format>) {
    (image.identity.schematic(), image.identity.arch, image.identity.secureboot, image.format)
}

/// Returns the images that are older than the newest `keep` of their group, and the unfinished
/// images that a run has abandoned. `images` must be sorted newest first.
fn surplus(images: &[PublishedImage], keep: usize) -> Vec<&PublishedImage> {
    let mut seen = HashMap::new();
    let is_surplus = |image: &&PublishedImage| {
        // Copies of the same image count as one and are kept together, because `publish` may have
        // printed the id of any of them.
        let kept: &mut Vec<_> = seen.entry(series(image)).or_default();
        if image.state == State::Ready && kept.len() < keep && !kept.contains(&image.identity) {
            kept.push(image.identity.clone());
        }
        image.is_abandoned() || image.state == State::Ready && !kept.contains(&image.identity)
    };
    images.iter().filter(is_surplus).collect()
}

/// Whether the image has the highest Talos version in its group. Such an image is kept, so that
/// publishing an older release does not cause the newest one to be pruned.
fn has_highest_version(image: &PublishedImage, images: &[PublishedImage]) -> bool {
    let rivals =
        images.iter().filter(|other| other.state == State::Ready && series(other) == series(image));
    image.identity.talos().is_some()
        && rivals.map(|other| other.identity.talos()).max() == Some(image.identity.talos())
}

/// Decides whether to delete a surplus image, and gives the reason.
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

/// What to delete in one store.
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

/// Shows the plan to `approve`, and deletes only if that returns true. The inner result has the
/// errors of single stores, which do not stop the others.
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
