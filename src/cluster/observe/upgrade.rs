//! Observes what a Kubernetes upgrade must know beyond the project's nodes.

use super::{Connections, Observer};
use crate::cluster::desired::{DesiredCluster, DesiredNode};
use crate::cluster::observed::{ObservedNodes, UpgradeFacts};
use crate::concurrent;
use crate::error::Result;
use crate::kubernetes::{NodeReport, is_same_host, removed};
use crate::model::{Component, KubernetesVersion};
use crate::talos::api::Connection;
use crate::talos::config::MachineConfig;
use crate::talos::identity;

/// The Nodes that no node of the project stands for, such as an autoscaler's.
pub fn unlisted<'a>(desired: &DesiredCluster, registered: &'a [NodeReport]) -> Vec<&'a NodeReport> {
    let names = Vec::from_iter(desired.nodes.iter().map(DesiredNode::name).cloned());
    let listed =
        Vec::from_iter(names.iter().filter_map(|name| NodeReport::find(registered, name, &names)));
    registered.iter().filter(|node| listed.iter().all(|own| own.name != node.name)).collect()
}

pub async fn upgrade_facts(
    observer: &Observer,
    desired: &DesiredCluster,
    (nodes, connections): (&ObservedNodes, &Connections),
    registered: &[NodeReport],
) -> Result<UpgradeFacts> {
    let to = desired.kubernetes();
    let mut control_planes =
        desired.nodes.iter().zip(&nodes.states).filter(|(node, _)| node.is_control_plane());
    let relay =
        control_planes.find_map(|(node, state)| state.running().and(connections.get(node.name())));
    let mut others = unlisted(desired, registered);
    others.retain(|node| KubernetesVersion::of_tag(&node.kubelet).is_some_and(|own| own != to));
    let unlisted = concurrent::join(others.into_iter().map(async |node| {
        let config = match relay {
            Some(relay) => observer.read_unlisted(relay, node).await.map(|(_, config)| config),
            None => Err("no control plane answers".into()),
        };
        (node.clone(), config)
    }));
    let mut facts = UpgradeFacts { unlisted: unlisted.await, removed_resources: Vec::new() };
    let from =
        nodes.running().filter_map(|running| running.config.version_of(Component::ApiServer)).min();
    let steps = removed::between(from.map_or(to.minor(), |from| from.minor()), to.minor());
    for resource in
        steps.flat_map(|(_, removed)| &removed.resources).filter(|_| !registered.is_empty())
    {
        if observer.kubernetes.has_objects_of(resource).await? {
            facts.removed_resources.push(resource);
        }
    }
    Ok(facts)
}

impl Observer {
    /// Reaches a Node that the project does not list through a control plane, and reads its config.
    pub async fn read_unlisted(
        &self,
        relay: &Connection,
        node: &NodeReport,
    ) -> Result<(Connection, MachineConfig), String> {
        let talos = node.talos.as_ref().ok_or("it does not run Talos")?;
        let connection = relay.forwarded_to(*node.addresses.first().ok_or("it has no address")?);
        let talos = talos.to_string();
        let (hostname, configs) =
            tokio::try_join!(connection.hostname(), connection.configs(&talos))
                .map_err(|error| format!("it does not answer: {error}"))?;
        let config =
            MachineConfig::parse(&configs.active).map_err(|_| "its config cannot be read")?;
        if !hostname.is_some_and(|hostname| is_same_host(&hostname, &node.name)) {
            return Err("another node answers at its address".into());
        }
        match identity::name(&config)
            .filter(|name| self.cluster_name.as_ref().is_some_and(|ours| ours != name))
        {
            Some(other) => Err(format!("it is a node of cluster {other}")),
            None => Ok((connection, config)),
        }
    }
}
