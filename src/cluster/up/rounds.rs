//! The rounds of `up`: out with what is in the way, in with the machines, then the nodes, and last
//! out with what has left. Each begins with a new look.

use std::sync::Arc;

use futures_util::future::join_all;

use super::consent::{Confirm, Consent};
use super::{Options, Outcome, Run};
use crate::cluster::access::Access;
use crate::cluster::blueprint::Draft;
use crate::cluster::desired::Lookup;
use crate::cluster::fleet::{self, Circumstances};
use crate::cluster::observe::Sight;
use crate::cluster::outlook::{Intent, Outlook};
use crate::cluster::plan::{self, Plan};
use crate::cluster::removal::Removal;
use crate::cluster::{serve, state};
use crate::error::{self, Error, Result};
use crate::image::Supply;
use crate::interrupt;
use crate::netboot::Event;
use crate::project::Project;

/// The inner result is that of single nodes, whose failure does not stop the others.
pub async fn up(
    project: &Project,
    supply: &Arc<Supply>,
    options: &Options,
    approve: impl AsyncFn(&Plan) -> Result<()>,
) -> Result<(Outcome, Result<()>)> {
    let _sole_run = state::exclude_other_runs(project)?;
    let mergeable = if options.merge { Access::check_merge() } else { Ok(()) };
    let (mut draft, ()) = error::both(Draft::new(project, supply, Lookup::Post).await, mergeable)?;
    let mut first = Outlook::take(&draft, supply, &options.intent).await?;
    approve(&first.plan).await?;
    // A `render` in another terminal may have made the secrets while the question was open.
    if draft.credentials.is_outdated() {
        draft = Draft::new(project, supply, Lookup::Post).await?;
        let confirmed = first.plan;
        first = Outlook::take(&draft, supply, &options.intent).await?;
        if first.plan.is_beyond(&confirmed) {
            approve(&first.plan).await?;
        }
    }

    let state = &first.observer.state;
    serve::begin_records(project, &first.blueprint, supply)?;
    let serving =
        serve::serve_for_up(project, &first.blueprint, &first.survey, state, supply).await?;
    let consent = Consent::new(first.plan.clone(), approve);
    let rounds = Rounds { draft: &draft, supply, options, first: &first, consent: &consent };
    let work = async {
        if first.in_the_way.is_empty() && !first.has_machines_to_provide() {
            return rounds.finish(&first).await;
        }
        if !first.in_the_way.is_empty() {
            rounds.check_successors().await?;
        }
        // No machine may carry the id of secrets that could be lost.
        first.blueprint.save(supply).await?;
        let rest = async {
            let last = rounds.make_machines().await?;
            consent.confirm(&last.plan).await?;
            rounds.finish(&last).await
        };
        rest.await.map_err(Error::after_changes)
    };
    let Some(serving) = &serving else { return work.await };
    let report = |event: &Event| {
        event.report();
        Ok(())
    };
    // It serves to the end, since a node may take another lease when it reboots.
    let failure = async {
        match serving.relay(report).await {
            Err(error) => error.after_changes(),
            Ok(()) => std::future::pending().await,
        }
    };
    interrupt::until(failure, work).await
}

struct Rounds<'a> {
    draft: &'a Draft<'a>,
    supply: &'a Arc<Supply>,
    options: &'a Options,
    /// Its plan is what the user agreed to.
    first: &'a Outlook,
    consent: &'a dyn Confirm,
}

impl Rounds<'_> {
    async fn look_again(&self) -> Result<Outlook> {
        let intent = Intent { recreate: self.options.intent.recreate, ..Intent::default() };
        Outlook::take(self.draft, self.supply, &intent).await
    }

    async fn remove(&self, outlook: &Outlook, removals: &[Removal]) -> Result<()> {
        let remover = outlook.remover(self.options.timeout);
        let has_cluster = outlook.standing.is_live || outlook.observer.state.bootstrap()?.is_some();
        remover.remove_all(removals, has_cluster).await
    }

    /// Asks of each node that is yet to be configured what its first config will ask, so that no
    /// node is given up for a successor that cannot be installed.
    async fn check_successors(&self) -> Result<()> {
        let Outlook { blueprint, observer, survey, .. } = self.first;
        let nodes = blueprint.nodes.iter().zip(&survey.sights);
        let checks = nodes.filter(|(_, sight)| sight.running().is_none()).map(async |(node, _)| {
            if node.has_own_installer() {
                node.image.check_installer(&self.supply.factory).await?;
            }
            let Sight::Maintenance(machine) = observer.look(&node.seat).await? else {
                return Ok(());
            };
            match machine.connection.dry_run_first(&node.config.text()).await {
                Err(fault) if !fault.is_passing() => {
                    Err(plan::refusal(blueprint, node, &fault).context(&node.seat))
                }
                _ => Ok(()),
            }
        });
        error::all(join_all(checks).await).map(drop)
    }

    async fn make_machines(&self) -> Result<Outlook> {
        let (first, state) = (self.first, &self.first.observer.state);
        // Before a node is given up for a successor that could not be made.
        fleet::publish_images(
            self.draft.project,
            self.supply,
            &first.blueprint,
            &first.jobs,
            false,
        )
        .await?;
        // Publishing may have ended well in spite of a signal.
        interrupt::check()?;
        self.remove(first, &first.in_the_way).await?;
        let cleared =
            if first.in_the_way.is_empty() { None } else { Some(self.look_again().await?) };
        let now = cleared.as_ref().unwrap_or(first);
        now.survey.absent.iter().try_for_each(|node| state.forget(node))?;
        let server_url = Some(state.served()?.url).filter(|url| !url.is_empty());
        now.fleet
            .provide(&now.blueprint, &Circumstances { server_url, ..now.circumstances.clone() })
            .await?;
        self.look_again().await
    }

    async fn finish(&self, outlook: &Outlook) -> Result<(Outcome, Result<()>)> {
        let (outcome, nodes) = Run::new(outlook, self.supply, self.options, self.consent)?
            .finish(outlook, &self.first.plan)
            .await?;
        let pruned = &self.first.pruned;
        let result = match nodes {
            Ok(()) => self.remove(outlook, pruned).await,
            Err(error) if pruned.is_empty() => Err(error),
            Err(error) => Err(error.and(Error::failed(
                "nothing is pruned while the nodes that stay are not all healthy",
            ))),
        };
        Ok((outcome, result))
    }
}
