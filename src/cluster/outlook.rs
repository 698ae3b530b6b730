//! One round of observing and planning, across the clouds, the nodes and the add-ons.

use std::sync::Arc;

use super::addons::{self, Release};
use super::blueprint::{Blueprint, Draft};
use super::fleet::{self, Circumstances, Fleet};
use super::observe::{Observer, Survey};
use super::plan::{self, Plan, Standing};
use crate::error::{self, Result};
use crate::image::Supply;
use crate::provider::{Deed, Job};

pub struct Outlook {
    pub fleet: Fleet,
    pub blueprint: Blueprint,
    pub observer: Observer,
    pub survey: Survey,
    pub circumstances: Circumstances,
    pub jobs: Vec<Job>,
    pub releases: Vec<Release>,
    pub plan: Plan,
    pub standing: Standing,
}

impl Outlook {
    /// It changes nothing.
    pub async fn take(draft: &Draft<'_>, supply: &Arc<Supply>, may_recreate: bool) -> Result<Self> {
        let (project, mut known) = (draft.project, draft.known(supply));
        let fleet = Fleet::observe(project, &draft.credentials, &mut known).await?;
        let (blueprint, layout) = draft.complete(known, supply)?;
        let releases = draft.addons.releases(project, &layout, &blueprint.cluster).await;
        let mut circumstances = Circumstances::default();
        let (releases, jobs) = error::both(releases, fleet.plan(&blueprint, &circumstances))?;

        let observer = Observer::of(project, &blueprint)?;
        let mut survey = match jobs.jobs.iter().any(|job| job.guards_nodes) {
            true => observer
                .survey_unseen(&blueprint, "it is not dialled before the firewall is updated")?,
            false => observer.survey(&blueprint).await?,
        };
        for (node, sight) in blueprint.nodes.iter().zip(&survey.sights) {
            let seat = &node.seat;
            if jobs
                .jobs
                .iter()
                .any(|job| job.deed == Deed::Create && job.name == seat.name.as_ref())
            {
                survey.absent.push(seat.name.clone());
                survey.unbooted.extend(node.is_served.then(|| seat.name.clone()));
            } else if sight.running().is_some()
                || observer.state.installed(&seat.name, seat.mac)?.is_some()
            {
                circumstances.configured.push(seat.name.clone());
            }
        }
        let jobs = fleet.plan(&blueprint, &circumstances)?;
        let (checked, images, changes) = tokio::join!(
            fleet.check(&blueprint, &circumstances),
            fleet::publish_images(project, supply, &blueprint, &jobs.jobs, true),
            addons::survey(&releases, &observer.kubernetes, survey.has_etcd()),
        );
        let (((), images), (changes, (nodes, standing))) = error::both(
            error::both(checked, images),
            error::both(changes, plan::plan(&blueprint, &survey, may_recreate)),
        )?;
        let plan = plan::whole(&images, &jobs, nodes, &changes);
        Ok(Self {
            fleet,
            blueprint,
            observer,
            survey,
            circumstances,
            jobs: jobs.jobs,
            releases,
            plan,
            standing,
        })
    }

    pub fn has_machines_to_provide(&self) -> bool {
        self.jobs.iter().any(|job| matches!(job.deed, Deed::Create | Deed::Start | Deed::Change))
    }
}
