//! `plan`: shows what `up` would do.

use std::sync::Arc;

use super::stages::{self, Planned};
use crate::cluster::load::{FactoryAccess, Loaded};
use crate::cluster::observed::NodeState;
use crate::cluster::plan::{self, Action, Plan, PlanOptions};
use crate::error::{Error, Problems, Result};
use crate::image::Fetcher;
use crate::project::Project;

/// The inner result fails if the plan may be incomplete, because something could not be observed.
pub async fn preview(
    project: &Project,
    fetcher: &Arc<Fetcher>,
    options: &PlanOptions,
) -> Result<(Plan, Result<()>)> {
    let loaded = Loaded::read(project, fetcher, FactoryAccess::Check).await?;
    let Planned { targets, desired, observed, up, .. } = stages::plan_up(&loaded, options).await?;
    up.upgrade_check.map_err(|error| error.context("`talosimg upgrade` would refuse"))?;
    let mut unseen = Problems::default();
    unseen.keep(targets.is_complete());
    let were_dialled = observed.targets.precondition().is_none();
    for (node, state) in desired.nodes.iter().zip(&observed.nodes.states).filter(|_| were_dialled) {
        let is_awaited = up
            .plan
            .steps
            .iter()
            .any(|step| step.action == Action::Wait && step.subject.is_node(node.name()));
        match state {
            NodeState::Foreign => unseen.add(plan::foreign(node)),
            NodeState::Unreachable(unreachable) if is_awaited => unseen.add(
                Error::failed(format!("{node} does not answer, so the plan is not complete"))
                    .hint(unreachable.cause.unwrap_or("check that it is booted, and its address")),
            ),
            _ => {}
        }
    }
    Ok((up.plan, unseen.finish()))
}
