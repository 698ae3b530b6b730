//! Publishes the images that new machines need.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::cluster::desired::{DesiredCluster, DesiredNode};
use crate::cluster::observed::MissingImage;
use crate::concurrent;
use crate::error::{self, Result};
use crate::image::{Definition, Fetcher};
use crate::model::Name;
use crate::project::{Project, TargetSpec};
use crate::provider::{Cloud, ResourceAction, ResourceChange};
use crate::publish::{self, Naming, Target};

const UPLOADS_AT_ONCE: usize = 4;

/// Publishes the images that the jobs need, where they are needed. Returns a line for each that is,
/// or in a dry run would be, uploaded.
pub async fn publish_images(
    project: &Project,
    fetcher: &Arc<Fetcher>,
    desired: &DesiredCluster,
    jobs: &[ResourceChange],
    dry_run: bool,
) -> Result<Vec<MissingImage>> {
    let mut batches: Vec<(&Name, &_, &DesiredNode, BTreeSet<Name>)> = Vec::new();
    for job in jobs.iter().filter(|job| job.action != ResourceAction::Blocked) {
        let node = desired.nodes.iter().find(|node| job.subject.is_node(node.name()));
        let Some(((node, provision), (identity, place))) =
            node.and_then(|node| Some((node, node.machine.as_ref()?))).zip(job.image.as_ref())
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
                new.map(|row| MissingImage {
                    name: identity.title(),
                    place: publish::place_name(&row.target, row.location.as_deref()),
                })
                .collect()
            })
        }));
    Ok(error::all(results.await)?.concat())
}
