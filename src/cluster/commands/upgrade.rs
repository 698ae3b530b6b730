//! `upgrade`: moves nodes to the project's version and schematic, in place.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::stages;
use crate::cluster::apply::{self, Run, UpgradePolicy};
use crate::cluster::commands::status::{self, NodeStatus};
use crate::cluster::desired::{DesiredCluster, DesiredNode};
use crate::cluster::load::{FactoryAccess, Loaded};
use crate::cluster::observe::{self, Observer};
use crate::cluster::plan::{self, Plan};
use crate::cluster::state;
use crate::error::{self, Error, Result};
use crate::image::Fetcher;
use crate::model::{Name, NodeName};
use crate::project::Project;
use crate::{concurrent, progress, suggest};

pub struct UpgradeOptions {
    /// If both `pools` and `nodes` are empty, every node is upgraded.
    pub pools: Vec<Name>,
    pub nodes: Vec<NodeName>,
    /// How many workers are upgraded at once.
    pub parallel: usize,
    /// Leaves the drain to Talos, which overrides a disruption budget after five minutes.
    pub overrides_budgets: bool,
    pub timeout: Duration,
}

#[derive(Serialize)]
pub struct UpgradeReport {
    #[serde(flatten)]
    pub plan: Plan,
    pub nodes: Vec<NodeStatus>,
    pub snapshot: Option<PathBuf>,
}

impl UpgradeOptions {
    fn check(&self, desired: &DesiredCluster) -> Result<()> {
        let unknown = |kind: &str, typed: &str, known: Vec<&str>| match known.contains(&typed) {
            true => Ok(()),
            false => Err(Error::input(format!("the cluster has no {kind} `{typed}`"))
                .hint(suggest::choice(typed, known))),
        };
        let all = |name: fn(&DesiredNode) -> &str| desired.nodes.iter().map(name).collect();
        let pools = self
            .pools
            .iter()
            .map(|pool| unknown("pool", pool.as_ref(), all(|node| node.pool.as_ref())));
        error::all(pools.chain(
            self.nodes.iter().map(|name| {
                unknown("node", name.as_ref(), all(|node| node.node_ref.name.as_ref()))
            }),
        ))
        .map(drop)
    }

    fn covers(&self, node: &DesiredNode) -> bool {
        self.pools.is_empty() && self.nodes.is_empty()
            || self.pools.contains(&node.pool)
            || self.nodes.contains(&node.node_ref.name)
    }
}

/// The inner result is that of the nodes. The first node that fails stops the rest.
pub async fn upgrade(
    project: &Project,
    fetcher: &Arc<Fetcher>,
    options: &UpgradeOptions,
    approve: impl AsyncFnOnce(&Plan) -> Result<()>,
) -> Result<(UpgradeReport, Result<()>)> {
    let _sole_run = state::exclude_other_runs(project)?;
    let loaded = Loaded::read(project, fetcher, FactoryAccess::Post).await?;
    let (targets, desired, _) = stages::desire(&loaded).await?;
    options.check(&desired)?;
    let observer = Observer::of(project, &desired)?;
    let run = Run::new(&loaded, &desired, &observer, &targets, options.timeout);
    Box::pin(run.await_interrupted_upgrades()).await?;

    let (observed, connections) =
        progress::while_doing("looking at the cluster", observe::nodes(&observer, &desired))
            .await?;
    let registered = observer.kubernetes.nodes().await;
    let plan =
        plan::upgrades(&desired, &observed, registered.as_deref().unwrap_or_default(), |node| {
            options.covers(node)
        });
    let expects_ready = run.expects_ready(&observed.states).await;
    let healthy = run.check_all_healthy(&observed.states, &connections, expects_ready).await;
    // An empty plan is trusted only if every node was seen, because an unseen node may be due.
    let all_are_running = observed.states.iter().all(|state| state.running().is_some());
    let plan = match plan {
        Ok(plan) if plan.steps.is_empty() && all_are_running => plan,
        plan => error::both(plan, healthy)?.0,
    };
    // The pods of a cluster's only node have nowhere to go.
    let drains = registered?.len() > 1 && expects_ready && !options.overrides_budgets;
    let due = desired.nodes.iter().filter(|node| plan.has_step_for(node.name()));
    concurrent::all(due.map(|node| loaded.check_installer(&node.image))).await?;
    approve(&plan).await?;

    let (mut snapshot, mut outcome) = (None, Ok(()));
    if !plan.steps.is_empty() {
        loaded.save(&desired).await?;
        let source = desired.control_planes().find_map(|node| connections.get(node.name()));
        let source = source.ok_or_else(|| Error::failed("no control plane answers"))?;
        snapshot = Some(apply::snapshot::save(source, &observer.state.dir).await?);
        let policy = UpgradePolicy { workers_at_once: options.parallel, expects_ready, drains };
        outcome = run.upgrade(&plan, policy).await.map_err(Error::after_changes);
    }
    let nodes = status::report(&observer, &desired.node_refs()).await?;
    Ok((UpgradeReport { plan, nodes, snapshot }, outcome))
}
