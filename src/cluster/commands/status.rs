//! `status`: shows each node as it is now. It needs no Factory, and works with broken patches.

use serde::Serialize;

use super::stages;
use crate::cluster::desired::nodes::{NodeList, NodeRef};
use crate::cluster::observe::Observer;
use crate::cluster::observed::{NodeState, ON_TRIAL};
use crate::concurrent;
use crate::error::Result;
use crate::kubernetes::NodeReport;
use crate::model::{Address, NodeName, SchematicId};
use crate::project::{Project, Role};
use crate::talos::bootstrap::Etcd;

#[derive(Serialize)]
pub struct NodeStatus {
    pub name: NodeName,
    pub role: Role,
    pub address: Option<Address>,
    pub state: String,
    pub talos: Option<String>,
    pub kubernetes: Option<String>,
    pub schematic: Option<SchematicId>,
    pub etcd: Option<&'static str>,
    /// None if the Kubernetes API cannot tell.
    pub ready: Option<bool>,
    /// Why the node is unreachable or not ready.
    pub detail: Option<String>,
}

pub async fn status(project: &Project) -> Result<Vec<NodeStatus>> {
    let node_list = NodeList::new(project)?;
    let (secrets_file, mut allocations) = stages::load_secrets(project).await?;
    if node_list.needs_targets_for_addresses(&allocations) {
        stages::observe_targets(project, &secrets_file, &mut allocations).await?;
    }
    let node_list = NodeList::with_allocations(project, allocations)?;
    report(
        &Observer::new(project, &secrets_file.secrets, node_list.user_endpoint()?)?,
        &node_list.node_refs(),
    )
    .await
}

pub async fn report(observer: &Observer, node_refs: &[NodeRef]) -> Result<Vec<NodeStatus>> {
    let observe = || concurrent::try_join(node_refs.iter().map(|node| observer.observe(node)));
    let mut observations = observe().await?;
    if observer.refresh_leases(node_refs, &observations).await? {
        observations = observe().await?;
    }
    let states: Vec<NodeState> = observations.into_iter().map(|(state, _)| state).collect();
    let may_have_api =
        states.iter().any(|node_state| !matches!(node_state, NodeState::Maintenance(_)));
    let registered = if may_have_api { observer.kubernetes.nodes().await.ok() } else { None };
    let names: Vec<NodeName> = node_refs.iter().map(|node_ref| node_ref.name.clone()).collect();
    let rows = node_refs.iter().zip(&states).map(|(node_ref, node_state)| {
        let node = registered.as_ref().map(|all| NodeReport::find(all, &node_ref.name, &names));
        row(observer, node_ref, node_state, node)
    });
    Ok(rows.collect())
}

/// `node` is None if the Kubernetes API does not answer, and holds None if it has no such Node.
fn row(
    observer: &Observer,
    node_ref: &NodeRef,
    node_state: &NodeState,
    node: Option<Option<&NodeReport>>,
) -> NodeStatus {
    let (info, running) = (node_state.info(), node_state.running());
    let trouble = node.flatten().and_then(|node| node.trouble.clone().or(node.taint_trouble()));
    let (state, detail) = match node_state {
        NodeState::Unreachable(unreachable) => {
            ("unreachable".into(), Some(unreachable.error.clone()))
        }
        NodeState::Foreign => {
            ("foreign".into(), Some("it is configured with other secrets".into()))
        }
        NodeState::Maintenance(_) => ("maintenance".into(), None),
        NodeState::Busy(stage) => (stage.to_string(), None),
        NodeState::Configured(_, running) => {
            let trial = running.is_on_trial.then(|| ON_TRIAL.into());
            (running.status.stage.to_string(), trial.or(trouble).or(running.status.unmet(true)))
        }
    };
    let etcd = running.and_then(|running| {
        Some(match running.service("etcd")? {
            etcd if etcd.is_healthy => "healthy",
            _ if running.etcd == Etcd::HasData => "unhealthy",
            _ => "waiting",
        })
    });
    NodeStatus {
        name: node_ref.name.clone(),
        role: node_ref.role,
        address: info.map(|info| info.address.clone()).or_else(|| observer.address_of(node_ref)),
        state,
        talos: info.and_then(|info| info.version.clone()),
        schematic: info.and_then(|info| info.schematic),
        etcd,
        ready: node.map(|node| node.is_some_and(|node| node.trouble.is_none())),
        kubernetes: node.flatten().map(|node| node.kubelet.clone()),
        detail,
    }
}
