//! `reboot`: drains and reboots nodes, one after another.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::stages;
use super::status::{self, NodeStatus};
use crate::cluster::apply::{Drains, Run};
use crate::cluster::load::{FactoryAccess, Loaded};
use crate::cluster::observe::{self, Observer};
use crate::cluster::plan::{self, Plan};
use crate::cluster::state;
use crate::concurrent;
use crate::error::{self, Error, Result};
use crate::image::Fetcher;
use crate::model::NodeName;
use crate::project::Project;

#[derive(Serialize)]
pub struct RebootReport {
    #[serde(flatten)]
    pub plan: Plan,
    pub nodes: Vec<NodeStatus>,
}

/// The inner result is that of the nodes. The first node that fails stops the rest.
pub async fn reboot(
    project: &Project,
    fetcher: &Arc<Fetcher>,
    names: &[NodeName],
    (drains, timeout): (Drains, Duration),
    approve: impl AsyncFnOnce(&Plan) -> Result<()>,
) -> Result<(RebootReport, Result<()>)> {
    let _sole_run = state::exclude_other_runs(project)?;
    let loaded = Loaded::read(project, fetcher, FactoryAccess::Never).await?;
    stages::require_secrets(&loaded.secrets_file)?;
    let (targets, desired, _) = stages::desire(&loaded, &[]).await?;
    stages::refuse_stale_machines(&targets)?;
    error::all(names.iter().map(|name| desired.named(name)))?;
    let observer = Observer::of(project, &desired)?;
    let run = Run::new(&loaded, &desired, &observer, &targets, timeout, drains);
    Box::pin(run.await_interrupted_reboots(names)).await?;
    let observations = concurrent::join(
        desired.nodes.iter().map(|node| observer.observe_at_address(&node.node_ref)),
    )
    .await;
    let states = Vec::from_iter(observations.into_iter().map(|(state, _)| state));
    let (etcd, _) = observer.membership(&observe::control_planes(&desired, &[])).await;
    let plan = plan::reboots(&desired, &states, &etcd, names, drains != Drains::Never)?;
    if drains != Drains::Never {
        observer.kubernetes.nodes().await.map_err(|error| {
            error
                .into_input()
                .context("no node can be drained")
                .replace_hint("add --skip-drain to reboot without the Kubernetes API")
        })?;
    }
    approve(&plan).await?;

    let outcome =
        run.reboot(names, run.expects_ready(&states).await).await.map_err(Error::after_changes);
    let nodes = status::report(&observer, &desired.node_refs()).await?;
    Ok((RebootReport { plan, nodes }, outcome))
}
