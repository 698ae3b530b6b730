//! Describes nodes on Hetzner without contacting it: their private network, their links and their
//! endpoint. It also reports the project keys that cannot work on Hetzner.

use std::net::IpAddr;

use ipnet::IpNet;

use super::account::PLATFORM;
use super::config;
use super::keys::HetznerSpec;
use crate::error::Result;
use crate::model::{AddressRange, DhcpLink, Platform, Subnet, Vip};
use crate::project::{ClusterSpec, EndpointSpec, NetworkSpec, Role};
use crate::provider::Outputs;
use crate::provider::machines::MachineKeys;
use crate::provider::nodes::{
    Endpoint, KeyProblem, MissingTpm, NodeFacts, NodeKeys, NodeProvider, PrivateNetwork,
    PublicAddress,
};

const DEFAULT_RANGE: Subnet = Subnet::ipv4([10, 0, 0, 0], 16);
const DEFAULT_NODES: Subnet = Subnet::ipv4([10, 0, 1, 0], 24);

/// The output that holds the endpoint's public address.
pub const ENDPOINT_OUTPUT: &str = "endpoint";

/// The range of the private network: the project's `network.range`, or else the default.
pub fn range(configured: Option<Subnet>) -> IpNet {
    configured.unwrap_or(DEFAULT_RANGE).0
}

fn network(spec: &NetworkSpec) -> PrivateNetwork {
    let nodes = spec.first_subnet().unwrap_or(DEFAULT_NODES);
    PrivateNetwork { nodes, assignable: upper_half(nodes) }
}

/// The addresses that talosimg may assign. They are the upper half of the subnet, because Hetzner
/// gives the lowest free address to anything else that joins, such as a controller's load balancer.
fn upper_half(nodes: Subnet) -> Option<AddressRange> {
    let IpNet::V4(nodes) = nodes.0 else { return None };
    let (first, last) = (nodes.network().to_bits(), nodes.broadcast().to_bits());
    let middle = first + (last - first).div_ceil(2);
    Some(AddressRange(middle.into(), last.saturating_sub(1).into()))
}

/// The private address of the load balancer or of the alias IP.
fn private_endpoint(ClusterSpec { endpoint, network: spec, .. }: &ClusterSpec) -> Option<IpAddr> {
    let default = network(spec)
        .assignable
        .filter(|_| endpoint.created_kinds() > 0)
        .map(|range| range.0.into());
    endpoint.alias_ip.as_ref().and_then(|alias| alias.ip).or(default)
}

impl NodeProvider for HetznerSpec {
    fn platform(&self, _: &MachineKeys) -> Result<Platform> {
        Ok(PLATFORM)
    }

    fn node(&self, NodeKeys { spec, place, machine, .. }: &NodeKeys) -> Result<NodeFacts> {
        let problems = KeyProblem::those_that_apply(&[
            (
                place.is_none() || spec.host.is_some(),
                "host",
                "needs its Hetzner `location`",
                "add `location: NAME`",
            ),
            (
                self.server(machine)?.server_type.is_none(),
                "machine",
                "needs a server type",
                "add `machine: {type: NAME}`",
            ),
            (
                spec.maintenance_address.is_some(),
                "maintenanceAddress",
                "cannot have a `maintenanceAddress`, because talosimg uses its public address",
                "remove `maintenanceAddress`",
            ),
        ]);
        let missing_tpm = MissingTpm {
            cause: "Hetzner's servers have no TPM and take no `secureboot` image",
            hint: "use a `nodeID`, `kms` or `static` key in place of `tpm`",
            unless_secureboot: false,
        };
        Ok(NodeFacts { problems, missing_tpm: Some(missing_tpm), ..NodeFacts::default() })
    }

    fn private_network(&self, spec: &NetworkSpec) -> Option<PrivateNetwork> {
        Some(network(spec))
    }

    fn endpoint(&self, spec: &ClusterSpec, outputs: &Outputs) -> Option<Endpoint> {
        let EndpointSpec { load_balancer, floating_ip, .. } = &spec.endpoint;
        let is_public =
            floating_ip.is_some() || load_balancer.as_ref().is_some_and(|balancer| balancer.public);
        let public = match outputs.get(ENDPOINT_OUTPUT).and_then(|ip| ip.parse().ok()) {
            _ if !is_public => PublicAddress::None,
            Some(ip) => PublicAddress::Assigned(ip),
            None => PublicAddress::Pending,
        };
        let hint = "add `endpoint: {loadBalancer: {}}`, or `floatingIp` or `aliasIp`";
        Some(Endpoint { private: private_endpoint(spec), public, hint })
    }

    /// A cluster with a floating IP has an alias IP too, because the firewall keeps the nodes from
    /// reaching the public address.
    fn dhcp_links(
        &self,
        spec: &EndpointSpec,
        endpoint: Option<&Endpoint>,
        role: Role,
    ) -> Result<Option<Vec<DhcpLink>>> {
        let floating = spec.floating_ip.as_ref().map(|floating| &floating.token_env);
        let variable = floating.or(spec.alias_ip.as_ref().map(|alias| &alias.token_env));
        let consumer =
            "the endpoint, which Talos moves with an API token in the control planes' configs,";
        let token = variable
            .filter(|_| role == Role::ControlPlane)
            .map(|variable| config::cluster_token(self, variable.as_deref(), consumer));
        let token = token.transpose()?;
        let link = |name: &str, ip: Option<IpAddr>| DhcpLink {
            name: name.into(),
            vip: ip.zip(token.clone()).map(|(ip, token)| Vip { ip, hcloud_token: Some(token) }),
        };
        let public = link("eth0", endpoint.and_then(|endpoint| endpoint.public.ip()));
        let private = link("eth1", endpoint.and_then(|endpoint| endpoint.private));
        Ok(Some(
            Some(public).filter(|link| link.vip.is_some()).into_iter().chain([private]).collect(),
        ))
    }

    fn check_cluster(&self, spec: &ClusterSpec, has_other_targets: bool) -> Vec<KeyProblem> {
        let (range, nodes) = (range(spec.network.range), network(&spec.network).nodes.0);
        let is_valid_range = match range {
            IpNet::V4(range) => range.addr().is_private() && range.prefix_len() <= 24,
            IpNet::V6(_) => false,
        };
        KeyProblem::those_that_apply(&[
            (
                spec.endpoint.vip.is_some(),
                "endpoint",
                "Hetzner's network cannot carry a `vip`",
                "use `loadBalancer`, `floatingIp` or `aliasIp`",
            ),
            (
                has_other_targets,
                "pools",
                "nodes on Hetzner share a private network that no other target can join",
                "put all pools on one target; only pools on a `type: existing` target can be added",
            ),
            (
                spec.network.second_subnet().is_some(),
                "network",
                "Hetzner's private network has only IPv4, so `nodes` takes one subnet",
                "remove the other; the servers get their public IPv6 addresses by themselves",
            ),
            (
                !spec.network.gateway.0.is_empty(),
                "network",
                "`gateway` cannot be set, because Hetzner's DHCP sets the gateway",
                "remove `gateway`",
            ),
            (
                !is_valid_range,
                "network",
                "`range` must be a private IPv4 range that is at least as large as a /24",
                "the default is 10.0.0.0/16",
            ),
            (
                !range.contains(&nodes),
                "network",
                "`nodes` is outside `range`",
                "widen `range`, whose default is 10.0.0.0/16",
            ),
            (
                private_endpoint(spec).is_some_and(|ip| !nodes.contains(&ip)),
                "endpoint",
                "the alias IP is outside `network.nodes`",
                "leave `ip` out to have one chosen",
            ),
        ])
    }
}
