//! `plan`: what `up` would do.

use super::blueprint::Blueprint;
use super::desired::Lookup;
use super::observe::{Observer, Sight};
use super::plan::{self, Plan};
use crate::error::{Error, Problems, Result};
use crate::image::Supply;
use crate::project::Project;

/// The plan, and what it could not see.
pub async fn preview(
    project: &Project,
    supply: &Supply,
    may_recreate: bool,
) -> Result<(Plan, Result<()>)> {
    let blueprint = Blueprint::draw(project, supply, Lookup::Check).await?;
    let survey = Observer::of(project, &blueprint)?.survey(&blueprint).await?;
    let (plan, _) = plan::plan(&blueprint, &survey, may_recreate)?;
    let mut unseen = Problems::default();
    for (node, sight) in blueprint.nodes.iter().zip(&survey.sights) {
        match sight {
            Sight::Foreign => unseen.add(plan::foreign(node)),
            Sight::Unknown(_) if survey.unbooted.contains(&node.seat.name) => {}
            Sight::Unknown(silence) => unseen.add(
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
