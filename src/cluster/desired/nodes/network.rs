//! The cluster's subnets and its endpoint, with their defaults.

use std::net::IpAddr;

use super::NodeList;
use super::entry::NodeEntry;
use crate::error::{Error, Result};
use crate::model::{Host, Subnet};
use crate::provider::{Endpoint, PrivateNetwork, PublicAddress};

const DEFAULT_PODS: Subnet = Subnet::ipv4([10, 244, 0, 0], 16);
const DEFAULT_SERVICES: Subnet = Subnet::ipv4([10, 96, 0, 0], 12);

impl NodeList<'_> {
    /// A cluster has at most one private network. Its target refuses a second one.
    pub fn private_network(&self) -> Option<&PrivateNetwork> {
        self.entries.iter().find_map(|entry| entry.private_network.as_ref())
    }

    pub fn node_subnet(&self) -> Option<Subnet> {
        self.private_network().map(|network| network.nodes).or(self.spec.network.first_subnet())
    }

    pub fn pods(&self) -> Vec<Subnet> {
        or_default(&self.spec.network.pods.0, DEFAULT_PODS)
    }

    pub fn services(&self) -> Vec<Subnet> {
        or_default(&self.spec.network.services.0, DEFAULT_SERVICES)
    }

    /// The endpoint that the control planes' target offers.
    pub fn target_endpoint(&self) -> Option<Endpoint> {
        self.control_planes().find_map(|entry| self.endpoint_at(entry))
    }

    pub(super) fn endpoint_at(&self, entry: &NodeEntry) -> Option<Endpoint> {
        let outputs = self.allocations.outputs_of(&entry.target.as_ref()?.name);
        entry.provider()?.endpoint(self.spec, &outputs)
    }

    /// The private address of an endpoint that a target creates.
    pub fn shared_address(&self) -> Option<IpAddr> {
        self.target_endpoint()?.private
    }

    pub fn public_endpoint(&self) -> PublicAddress {
        self.target_endpoint().map_or(PublicAddress::None, |endpoint| endpoint.public)
    }

    /// Where the nodes reach the Kubernetes API.
    pub fn endpoint(&self) -> Result<Host> {
        let spec = &self.spec.endpoint;
        // With a private network, the nodes cannot use `host`. It leads to a public address, which
        // the firewall closes to them.
        let host = spec.host.clone().filter(|_| self.private_network().is_none());
        let given = self.shared_address().map(Host::from).or(host).or(spec.vip.map(Host::from));
        match (given, &self.control_planes().collect::<Vec<_>>()[..]) {
            (_, []) => Err(self.refuse(
                &["pools"],
                "the cluster has no control plane",
                "give a pool with nodes `role: controlplane`",
            )),
            (Some(host), _) => Ok(host),
            // Other nodes reach the control plane at its own `ip`, even if we dial it through NAT.
            (None, [only]) => only.fixed_host().ok_or_else(|| self.no_address(only)),
            (None, _) => {
                let on_a_lan = "add `endpoint: {vip: ADDRESS}` or `endpoint: {host: NAME}`";
                let hint = self.target_endpoint().map_or(on_a_lan, |endpoint| endpoint.hint);
                Err(self.refuse(&["endpoint"], "several control planes need one endpoint", hint))
            }
        }
    }

    /// Where users reach the Kubernetes API. None if that is only at a control plane's public address.
    pub fn user_endpoint(&self) -> Result<Option<Host>> {
        match self.private_network() {
            Some(_) => {
                Ok(self.spec.endpoint.host.clone().or(self.public_endpoint().ip().map(Host::from)))
            }
            None => self.endpoint().map(Some),
        }
    }

    pub fn no_address(&self, entry: &NodeEntry) -> Error {
        self.refuse(
            &entry.path(),
            format!("node {} has no address", entry.name),
            match entry.pool.nodes.contains_key(&entry.name) {
                true => "add `ip` to give it a static one, or `address` for the one it has",
                false => "give its pool an `ipRange`",
            },
        )
    }
}

fn or_default(given: &[Subnet], default: Subnet) -> Vec<Subnet> {
    if given.is_empty() { vec![default] } else { given.into() }
}
