//! The sequences of stages that several commands share. They change nothing.

use futures_util::future::LocalBoxFuture;

use crate::cluster::apply;
use crate::cluster::desired::{Allocations, DesiredCluster, NodeList};
use crate::cluster::load::{Loaded, SecretsFile};
use crate::cluster::observe::{self, Connections, Observer};
use crate::cluster::observed::Observed;
use crate::cluster::plan::{self, PlanOptions, UpPlan};
use crate::cluster::targets::Targets;
use crate::error::{self, Problems, Result};
use crate::progress;
use crate::project::Project;

/// The outputs of every stage up to the plan.
pub struct Planned {
    pub targets: Targets,
    pub desired: DesiredCluster,
    pub observer: Observer,
    pub observed: Observed,
    pub connections: Connections,
    pub up: UpPlan,
}

/// Loads only what identifies the cluster, for the commands that must work without the Factory.
pub async fn load_secrets(project: &Project) -> Result<(SecretsFile, Allocations)> {
    let lock = project.lock_file().read()?;
    let secrets_file = SecretsFile::open(project, lock.cluster.as_ref()).await?;
    let allocations = Allocations::new(secrets_file.secrets.cluster_id(), lock.cluster.as_ref());
    Ok((secrets_file, allocations))
}

/// Adds what the targets hold to `allocations`.
pub async fn observe_targets(
    project: &Project,
    secrets_file: &SecretsFile,
    allocations: &mut Allocations,
) -> Result<Targets> {
    let targets = Box::pin(Targets::observe(project, secrets_file.is_new(), allocations)).await?;
    if allocations.machines.is_empty() {
        secrets_file.refuse_shared_if_unlocked(project)?;
    }
    Ok(targets)
}

/// Observes the targets, and runs the desire stage with what they hold.
pub async fn desire<'a>(loaded: &Loaded<'a>) -> Result<(Targets, DesiredCluster, NodeList<'a>)> {
    let mut allocations = loaded.locked_allocations();
    let targets =
        observe_targets(loaded.sources.project, &loaded.secrets_file, &mut allocations).await?;
    let (desired, node_list) = loaded.desire(allocations)?;
    Ok((targets, desired, node_list))
}

/// Runs every stage after `load`, up to the plan and the targets' checks of it.
pub fn plan_up<'a>(
    loaded: &'a Loaded<'_>,
    options: &'a PlanOptions,
) -> LocalBoxFuture<'a, Result<Planned>> {
    Box::pin(progress::while_doing("looking at the cluster", async move {
        let (targets, mut desired, node_list) = desire(loaded).await?;
        loaded.check_may_create(&node_list)?;
        if let Some(name) = &options.replace {
            plan::replaceable(&desired, name)?;
        }
        let releases = loaded.releases(&desired, &node_list).await;
        let (releases, first_plan) =
            error::both(releases, targets.plan(&desired, &options.facts(&[])))?;
        desired.releases = releases;

        let observer = Observer::of(node_list.project, &desired)?;
        let observe = observe::cluster(
            &observer,
            &targets,
            &desired,
            &node_list,
            &loaded.fetcher,
            &first_plan,
            options,
        );
        let (observed, connections) = Box::pin(observe).await?;
        // These refusals come alone, so that a failing check of a target does not hide them.
        plan::check_removal_options(&desired, &observed, options)?;
        let up = plan::up(&desired, &observed, options);

        let mut checks = Problems::default();
        checks.keep(targets.check(&desired, &options.facts(&observed.configured)).await);
        if observed
            .releases
            .as_ref()
            .is_ok_and(|revisions| plan::installs_any(&desired.releases, revisions))
        {
            checks.keep(apply::check_helm_version().await);
        }
        let ((), up) = error::both(checks.finish(), up)?;
        // This also needs complete listings. A node that seems to have no machine may have one
        // that was not seen.
        if up.removals.iter().next().is_some() {
            let machines: Vec<_> =
                up.removals.iter().filter_map(|removal| removal.machine.clone()).collect();
            targets.check_destroy(&machines).await?;
        }
        Ok(Planned { targets, desired, observer, observed, connections, up })
    }))
}
