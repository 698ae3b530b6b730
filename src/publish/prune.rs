//! The command `images prune`. It first decides what to delete, and deletes it only once that plan
//! is approved.

use std::collections::{HashMap, HashSet};

use serde::Serialize;

use super::listing::{Entry, ImageStores, StoreContents};
use super::naming::MARKER_PREFIX;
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
pub struct ExpiredResource {
    pub target: String,
    #[serde(flatten)]
    pub resource: TemporaryResource,
    pub status: Status,
}

#[derive(Default, Serialize)]
pub struct Report {
    pub images: Vec<PruneDecision>,
    pub builders: Vec<ExpiredResource>,
}

impl Report {
    /// Counts the images and resources that are to be deleted.
    pub fn planned(&self) -> usize {
        let statuses = self
            .images
            .iter()
            .map(|image| image.status)
            .chain(self.builders.iter().map(|expired| expired.status));
        statuses.filter(|&status| status == Status::Planned).count()
    }
}

/// The key by which images are grouped. `--keep` applies to each group separately.
fn group(image: &PublishedImage) -> (Option<SchematicId>, Arch, bool, Option<Format>) {
    (image.identity.schematic(), image.identity.arch, image.identity.secureboot, image.format)
}

/// Returns the images that are older than the newest `keep` of their group, and the unfinished
/// images that a run has abandoned. `images` must be sorted newest first.
fn surplus(images: &[PublishedImage], keep: usize) -> Vec<&PublishedImage> {
    let mut seen = HashMap::new();
    let is_surplus = |image: &&PublishedImage| {
        // Copies of the same image count as one and are kept together, because `publish` may have
        // printed the id of any of them.
        let kept: &mut Vec<_> = seen.entry(group(image)).or_default();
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
    let same_group =
        images.iter().filter(|other| other.state == State::Ready && group(other) == group(image));
    image.identity.talos().is_some()
        && same_group.map(|other| other.identity.talos()).max() == Some(image.identity.talos())
}

/// Decides whether to delete a surplus image, and gives the reason.
fn decide(
    image: &PublishedImage,
    in_use: &HashSet<String>,
    lock: &Lock,
    is_highest: bool,
) -> (Status, &'static str) {
    let is_locked = match &image.identity.contents {
        Contents::Factory(version, id) => lock.pins(*id, version),
        Contents::Disk(_) => false,
    };
    match image.state {
        _ if image.is_protected => (Status::Spared, "protected"),
        _ if in_use.contains(&image.id) => (Status::Spared, "used"),
        State::Unfinished => (Status::Planned, "unfinished"),
        _ if image.labels.keys().any(|key| key.starts_with(MARKER_PREFIX)) => {
            (Status::Spared, "held")
        }
        _ if is_locked => (Status::Spared, "locked"),
        _ if is_highest => (Status::Spared, "highest"),
        _ => (Status::Planned, "older"),
    }
}

/// What to delete in one store.
struct PrunePlan<'a> {
    contents: &'a StoreContents<'a>,
    images: Vec<(&'a PublishedImage, Status, &'static str)>,
    resources: Vec<(TemporaryResource, Status)>,
}

impl<'a> PrunePlan<'a> {
    async fn new(contents: &'a StoreContents<'a>, keep: usize, lock: &Lock) -> Result<Self> {
        let (store, surplus) = (contents.store, surplus(&contents.images, keep));
        let in_use = if surplus.is_empty() {
            HashSet::new()
        } else {
            store.in_use(&contents.images).await?
        };
        let images: Vec<_> = (surplus.into_iter())
            .map(|image| {
                let is_highest = keep > 0 && has_highest_version(image, &contents.images);
                let (status, reason) = decide(image, &in_use, lock, is_highest);
                (image, status, reason)
            })
            .collect();
        if images.iter().any(|(_, status, _)| *status == Status::Planned) {
            store.check(Operation::Delete).await?;
        }
        let expired = store.expired().await?;
        let resources = expired.into_iter().map(|resource| (resource, Status::Planned)).collect();
        Ok(Self { contents, images, resources })
    }

    async fn apply(&mut self) -> Result<()> {
        let (store, mut problems) = (self.contents.store, Problems::default());
        for (resource, status) in &mut self.resources {
            *status = problems
                .keep(store.delete_expired(resource).await)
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
        problems.finish().map_err(|error| self.contents.add_context(error))
    }
}

fn report(plans: &[PrunePlan]) -> Report {
    let mut report = Report::default();
    for PrunePlan { contents, images, resources } in plans {
        let decision = |&(image, status, reason)| PruneDecision {
            entry: contents.entry(image),
            status,
            reason,
        };
        let expired = |(resource, status)| ExpiredResource {
            target: contents.target.name.clone(),
            resource,
            status,
        };
        report.images.extend(images.iter().map(decision));
        report.builders.extend(resources.iter().cloned().map(expired));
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
    let (stores, mut problems) = (ImageStores::connect(targets).await, Problems::default());
    let all_contents = stores.list(&mut problems).await;
    let results =
        concurrent::join(all_contents.iter().map(|contents| PrunePlan::new(contents, keep, lock)))
            .await;
    let plans = all_contents.iter().zip(results).filter_map(|(contents, plan)| {
        problems.keep(plan.map_err(|error| contents.add_context(error)))
    });
    let mut plans: Vec<PrunePlan> = plans.collect();

    let preview = report(&plans);
    if preview.planned() == 0 || !approve(&preview).await? {
        return Ok((preview, problems.finish()));
    }
    for result in concurrent::join(plans.iter_mut().map(PrunePlan::apply)).await {
        problems.keep(result);
    }
    Ok((report(&plans), problems.finish().map_err(Error::after_changes)))
}
