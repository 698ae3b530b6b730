//! Corrects a config after the patches are applied. Each correction is made only if the config
//! could not work without it.

use std::collections::HashSet;

use serde_json::json;

use super::subnets::{self, Masks, PodRange};
use super::{MachineConfig, kind_of};
use crate::yaml::Value;

impl MachineConfig {
    /// Moves the name servers of the v1alpha1 document into the ResolverConfig, if there is one.
    /// Talos rejects a config that has both. The moved servers come first, as they would if a patch
    /// had appended to one list.
    pub fn join_name_servers(&mut self) {
        if self.has_documents_shape() {
            return;
        }
        let Some((main, others)) = self.0.split_first_mut() else { return };
        let Some(resolver) = others.iter_mut().find(|other| kind_of(other) == "ResolverConfig")
        else {
            return;
        };
        let old = main.at_mut(&["machine", "network"]).and_then(|old| old.remove("nameservers"));
        let Some(old) = old.filter(|old| !old.items().is_empty()) else { return };
        let own = resolver.get("nameservers").map_or(&[][..], Value::items);
        let listed: HashSet<String> =
            own.iter().filter_map(|server| server.get("address")).map(Value::text).collect();
        let moved = old.items().iter().map(Value::text).filter(|ip| !listed.contains(ip));
        let moved = moved.map(|ip| json!({"address": ip}).into());
        resolver.set("nameservers", Value::List(moved.chain(own.to_vec()).collect()));
    }

    /// Sets the size of each node's IPv6 pod range if the default of /64 does not fit the pod
    /// subnet. The controller manager would otherwise exit.
    pub fn fit_node_mask(&mut self) {
        if self.document("KubeNetworkConfig").is_some() {
            return self.fit_network_document();
        }
        let Some(masks) = Masks::of(self) else { return };
        let unfit = masks.ranges.iter().find(|range| {
            range.subnet.addr().is_ipv6() && range.flag.is_none() && !range.is_valid()
        });
        let Some(size) = unfit.and_then(|range| subnets::fitting_ipv6_mask(range.subnet)) else {
            return;
        };
        let manager =
            self.0.first_mut().and_then(|main| main.at_mut(&["cluster", "controllerManager"]));
        let Some(manager) = manager else { return };
        let mut flags = Value::Map(manager.get("extraArgs").map_or(&[][..], Value::entries).into());
        flags.set(subnets::IPV6_MASK, size.to_string().as_str().into());
        manager.set("extraArgs", flags);
    }

    /// Talos checks this document's mask on every node, whatever the controller manager's flags say.
    fn fit_network_document(&mut self) {
        let unfit = subnets::listed(self, &subnets::PODS)
            .into_iter()
            .find(|subnet| subnet.addr().is_ipv6() && !PodRange::fits_document(*subnet, 64));
        let network = self.0.iter_mut().find(|own| kind_of(own) == "KubeNetworkConfig");
        if let Some((network, size)) = network.zip(unfit.and_then(subnets::fitting_ipv6_mask))
            && network.get(subnets::IPV6_MASK_KEY).is_none()
        {
            network.set(subnets::IPV6_MASK_KEY, Value::Integer(size.into()));
        }
    }

    /// Talos's guides show patches that repeat `kube-system`, and the API server refuses a repeat.
    pub fn drop_repeated_exemptions(&mut self) {
        for plugin in self.0.iter_mut().filter(|own| kind_of(own) == "KubeAdmissionControlConfig") {
            if let Some(Value::List(names)) =
                plugin.at_mut(&["configuration", "exemptions", "namespaces"])
            {
                let mut seen = HashSet::new();
                names.retain(|name| seen.insert(name.text()));
            }
        }
    }

    /// Talos's guides show `auto: stable`, which Talos rejects beside the node's own name.
    pub fn keep_hostname(&mut self) {
        let is_named =
            |own: &&mut Value| kind_of(own) == "HostnameConfig" && own.get("hostname").is_some();
        if self.has_documents_shape() {
            let auto = self.0.iter_mut().find(is_named).and_then(|own| own.get_mut("auto"));
            auto.into_iter().for_each(|auto| *auto = "off".into());
        }
    }

    /// The older shape issues tokens under the endpoint's URL, even if a patch sets that. Every pod's
    /// token would be void under another issuer. `generated` is the URL before the patches.
    pub fn keep_token_issuer(&mut self, generated: &str) {
        let endpoint = self.get(&["cluster", "controlPlane", "endpoint"]).cloned();
        let account = self.0.iter_mut().find(|own| kind_of(own) == "KubeServiceAccountConfig");
        let issuer = account.and_then(|account| account.at_mut(&["issuer", "issuerURL"]));
        if let Some((issuer, endpoint)) =
            issuer.filter(|url| url.as_str() == Some(generated)).zip(endpoint)
        {
            *issuer = endpoint;
        }
    }
}
