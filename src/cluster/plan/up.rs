//! The whole plan of `up`: images, machines, nodes, add-ons and removals.

use super::bootstrap::ClusterPhase;
use super::removals::{self, Removals};
use super::steps::Plan;
use super::{addons, machines, nodes, power, successor, upgrades};
use crate::cluster::desired::{DesiredCluster, RunFacts};
use crate::cluster::observed::Observed;
use crate::error::{self, Error, Result};
use crate::model::NodeName;

/// What the user allows beyond creating and changing.
#[derive(Default)]
pub struct PlanOptions {
    pub recreate: bool,
    pub prune: bool,
    pub replace: Option<NodeName>,
}

pub struct UpPlan {
    /// What the user is shown.
    pub plan: Plan,
    pub phase: ClusterPhase,
    pub removals: Removals,
}

impl PlanOptions {
    pub fn facts(&self, configured: &[NodeName]) -> RunFacts {
        RunFacts { configured: configured.into(), replaced: self.replace.clone(), server_url: None }
    }
}

/// Refuses a `--prune` or `--replace` that cannot work, whatever the rest of the plan is.
pub fn check_removal_options(
    desired: &DesiredCluster,
    observed: &Observed,
    options: &PlanOptions,
) -> Result<()> {
    let replaced =
        options.replace.as_ref().map(|name| successor::replaceable(desired, name)).transpose()?;
    if observed.targets.must_precede_connections() && (options.prune || replaced.is_some()) {
        return Err(Error::input("no node can be removed before the firewall is updated")
            .hint("run `talosimg up` first"));
    }
    if let Some((node, old)) = replaced.zip(observed.replaced.as_ref()) {
        successor::check(desired, node, &old.state)?;
    }
    Ok(())
}

pub fn up(desired: &DesiredCluster, observed: &Observed, options: &PlanOptions) -> Result<UpPlan> {
    check_removal_options(desired, observed, options)?;
    let node_list_error = (observed.registered.as_ref().err())
        .map(|error| error.clone().context("cannot tell which nodes have left the project"));
    // Only a prune needs the list. Plain `up` must be able to repair a cluster whose API is down.
    if let Some(error) = node_list_error.as_ref().filter(|_| options.prune) {
        return Err(error.clone());
    }
    let (images, (revisions, (node_plan, phase))) = error::both(
        observed.missing_images.clone(),
        error::both(
            observed.releases.clone(),
            nodes::nodes(desired, &observed.nodes, options.recreate),
        ),
    )?;
    if !phase.is_live && observed.nodes.record.is_none() {
        observed.secrets_are_own.clone()?;
    }

    let releases = desired.releases.iter().zip(&revisions);
    error::all(releases.map(|(release, last)| addons::check_version_step(release, last.as_ref())))?;

    let mut plan = machines::plan(&images, &observed.targets);
    let steps = node_plan.steps.into_iter();
    plan.steps.extend(steps.filter(|step| !machines::explains(&observed.targets, step)));
    plan.notes.extend(node_plan.notes);
    plan.pending = node_plan.pending;
    power::add(&mut plan, observed, options.replace.as_ref())?;
    addons::add(&mut plan, &desired.releases, &revisions);
    if let Some(error) = node_list_error {
        plan.note(desired.subject(), error.to_string());
        plan.lacks_pending = true;
    }
    let staying = desired.nodes.iter().filter(|node| options.replace.as_ref() != Some(node.name()));
    upgrades::add_left_cordoned(
        &mut plan.pending,
        staying,
        observed.registered.as_deref().unwrap_or_default(),
    );
    let removals = removals::add(&mut plan, desired, observed, options.prune)?;
    Ok(UpPlan { plan, phase, removals })
}
