//! What each target should hold.

use super::cluster::DesiredCluster;
use crate::model::{Name, NodeName};
use crate::netboot::Seed;
use crate::provider::{DesiredMachine, DesiredTarget};
use crate::talos::config::PLACEHOLDER_CONFIG;

/// What a run has learnt about the nodes, as far as their machines depend on it.
#[derive(Clone, Default)]
pub struct RunFacts {
    /// The nodes that have a config already.
    pub configured: Vec<NodeName>,
    /// The nodes of `--replace`.
    pub replaced: Vec<NodeName>,
    /// The boot server's URL, if it runs.
    pub server_url: Option<String>,
}

impl DesiredCluster {
    pub fn target(&self, target: &Name, facts: &RunFacts) -> DesiredTarget {
        let machines = self.nodes.iter().filter_map(|node| {
            let (request, name) =
                (node.machine.as_ref().filter(|own| own.target == *target)?, node.name());
            Some(DesiredMachine {
                name: name.clone(),
                pool: node.pool.clone(),
                role: node.node_ref.role,
                place: request.place.clone(),
                spec: request.keys.clone(),
                address: request.address,
                link_addresses: request.link_addresses.clone(),
                reports_address: request.reports_address,
                images: node.image.variants(),
                seed: facts.server_url.as_ref().map(|url| Seed::serial(url, &self.token(name))),
                is_configured: facts.configured.contains(name),
                is_replaced: facts.replaced.contains(name),
            })
        });
        DesiredTarget {
            machines: machines.collect(),
            network: self.network.clone(),
            placeholder_config: PLACEHOLDER_CONFIG,
        }
    }
}
