//! `plan`: what `up` would do.

use std::sync::Arc;

use super::look::{Outlook, PlanOptions};
use crate::cluster::desired::Sources;
use crate::cluster::load::images::FactoryAccess;
use crate::cluster::observe::NodeState;
use crate::cluster::plan::{self, Action, Plan};
use crate::error::{Error, Problems, Result};
use crate::image::Fetcher;
use crate::project::Project;

/// The plan, and what it could not see.
pub async fn preview(
    project: &Project,
    fetcher: &Arc<Fetcher>,
    intent: &PlanOptions,
) -> Result<(Plan, Result<()>)> {
    let sources = Sources::new(project, fetcher, FactoryAccess::Check).await?;
    let Outlook { targets, desired, observed, plan, jobs, .. } =
        Outlook::take(&sources, fetcher, intent).await?;
    let mut unseen = Problems::default();
    unseen.keep(targets.is_complete());
    let was_dialled = !jobs.iter().any(|job| job.guards_nodes);
    for (node, node_state) in
        desired.nodes.iter().zip(&observed.node_states).filter(|_| was_dialled)
    {
        let is_awaited = plan
            .steps
            .iter()
            .any(|step| step.action == Action::Wait && step.name == node.node_ref.name.as_ref());
        match node_state {
            NodeState::Foreign => unseen.add(plan::foreign(node)),
            NodeState::Unreachable(unreachable) if is_awaited => unseen.add(
                Error::failed(format!(
                    "{} does not answer, so the plan is not complete",
                    node.node_ref
                ))
                .hint(unreachable.cause.unwrap_or("check that it is booted, and its address")),
            ),
            _ => {}
        }
    }
    Ok((plan, unseen.finish()))
}
