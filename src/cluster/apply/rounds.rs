//! The rounds of `up`: out with what is in the way, in with the machines, then the nodes, and last
//! out with what has left. Each begins with a new look.

use std::sync::Arc;

use super::client_configs::ClientConfigs;
use super::consent::{Confirm, Consent};
use super::removal::Removal;
use super::{Options, Outcome, Run};
use crate::cluster::commands::look::{Outlook, PlanOptions};
use crate::cluster::desired::Sources;
use crate::cluster::load::images::FactoryAccess;
use crate::cluster::observe::NodeState;
use crate::cluster::observe::targets::{self, Circumstances};
use crate::cluster::plan::{self, Plan};
use crate::cluster::{serve, state};
use crate::error::{self, Error, Result};
use crate::image::Fetcher;
use crate::netboot::Event;
use crate::project::Project;
use crate::{concurrent, interrupt};

/// The inner result is that of single nodes, whose failure does not stop the others.
pub async fn up(
    project: &Project,
    fetcher: &Arc<Fetcher>,
    options: &Options,
    approve: impl AsyncFn(&Plan) -> Result<()>,
) -> Result<(Outcome, Result<()>)> {
    let _sole_run = state::exclude_other_runs(project)?;
    let mergeable = if options.merge { ClientConfigs::check_merge() } else { Ok(()) };
    let (mut sources, ()) =
        error::both(Sources::new(project, fetcher, FactoryAccess::Post).await, mergeable)?;
    let mut first = Outlook::take(&sources, fetcher, &options.intent).await?;
    approve(&first.plan).await?;
    // A `render` in another terminal may have made the secrets while the question was open.
    if sources.secrets_file.is_outdated() {
        sources = Sources::new(project, fetcher, FactoryAccess::Post).await?;
        let confirmed = first.plan;
        first = Outlook::take(&sources, fetcher, &options.intent).await?;
        if first.plan.is_beyond(&confirmed) {
            approve(&first.plan).await?;
        }
    }

    let state = &first.observer.state;
    serve::begin_records(project, &first.desired, fetcher)?;
    let serving =
        serve::serve_for_up(project, &first.desired, &first.observed, state, fetcher).await?;
    let consent = Consent::new(first.plan.clone(), approve);
    let rounds = Rounds { sources: &sources, fetcher, options, first: &first, consent: &consent };
    let work = async {
        if first.in_the_way.is_empty() && !first.has_machines_to_provide() {
            return rounds.finish(&first).await;
        }
        if !first.in_the_way.is_empty() {
            rounds.check_successors().await?;
        }
        // No machine may carry the id of secrets that could be lost.
        first.desired.save(fetcher).await?;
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
    sources: &'a Sources<'a>,
    fetcher: &'a Arc<Fetcher>,
    options: &'a Options,
    /// Its plan is what the user agreed to.
    first: &'a Outlook,
    consent: &'a dyn Confirm,
}

impl Rounds<'_> {
    async fn look_again(&self) -> Result<Outlook> {
        let intent =
            PlanOptions { recreate: self.options.intent.recreate, ..PlanOptions::default() };
        Outlook::take(self.sources, self.fetcher, &intent).await
    }

    async fn remove(&self, outlook: &Outlook, removals: &[Removal]) -> Result<()> {
        let remover = outlook.remover(self.options.timeout);
        let has_cluster = outlook.phase.is_live || outlook.observer.state.bootstrap()?.is_some();
        remover.remove_all(removals, has_cluster).await
    }

    /// Asks of each node that is yet to be configured what its first config will ask, so that no
    /// node is given up for a successor that cannot be installed.
    async fn check_successors(&self) -> Result<()> {
        let Outlook { desired, observer, observed, .. } = self.first;
        let nodes = desired.nodes.iter().zip(&observed.node_states);
        let checks = nodes.filter(|(_, node_state)| node_state.running().is_none()).map(
            async |(node, _)| {
                if node.has_own_installer() {
                    node.image.check_installer(&self.fetcher.factory).await?;
                }
                let NodeState::Maintenance(machine) = observer.look(&node.node_ref).await? else {
                    return Ok(());
                };
                match machine.connection.dry_run_first(&node.config.text()).await {
                    Err(error) if !error.is_transient() => {
                        Err(plan::refusal(desired, node, &error).context(&node.node_ref))
                    }
                    _ => Ok(()),
                }
            },
        );
        concurrent::all(checks).await.map(drop)
    }

    async fn make_machines(&self) -> Result<Outlook> {
        let (first, state) = (self.first, &self.first.observer.state);
        // Before a node is given up for a successor that could not be made.
        targets::publish_images(
            self.sources.project,
            self.fetcher,
            &first.desired,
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
        now.observed.absent.iter().try_for_each(|node| state.forget(node))?;
        let server_url = Some(state.served()?.url).filter(|url| !url.is_empty());
        now.targets
            .apply(&now.desired, &Circumstances { server_url, ..now.circumstances.clone() })
            .await?;
        self.look_again().await
    }

    async fn finish(&self, outlook: &Outlook) -> Result<(Outcome, Result<()>)> {
        let (outcome, nodes) = Run::new(outlook, self.fetcher, self.options, self.consent)?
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
