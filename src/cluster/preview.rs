//! `plan`: what `up` would do.

use std::sync::Arc;

use super::blueprint::Draft;
use super::desired::Lookup;
use super::observe::Sight;
use super::outlook::{Intent, Outlook};
use super::plan::{self, Action, Plan};
use crate::error::{Error, Problems, Result};
use crate::image::Supply;
use crate::project::Project;

/// The plan, and what it could not see.
pub async fn preview(
    project: &Project,
    supply: &Arc<Supply>,
    intent: &Intent,
) -> Result<(Plan, Result<()>)> {
    let draft = Draft::new(project, supply, Lookup::Check).await?;
    let Outlook { fleet, blueprint, survey, plan, jobs, .. } =
        Outlook::take(&draft, supply, intent).await?;
    let mut unseen = Problems::default();
    unseen.keep(fleet.is_whole());
    let was_dialled = !jobs.iter().any(|job| job.guards_nodes);
    for (node, sight) in blueprint.nodes.iter().zip(&survey.sights).filter(|_| was_dialled) {
        let is_awaited = plan
            .steps
            .iter()
            .any(|step| step.action == Action::Wait && step.name == node.seat.name.as_ref());
        match sight {
            Sight::Foreign => unseen.add(plan::foreign(node)),
            Sight::Unknown(silence) if is_awaited => unseen.add(
                Error::failed(format!(
                    "{} does not answer, so the plan is not complete",
                    node.seat
                ))
                .hint(silence.cause.unwrap_or("check that it is booted, and its address")),
            ),
            _ => {}
        }
    }
    Ok((plan, unseen.finish()))
}
