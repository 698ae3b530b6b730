//! The values and Secrets of presets that depend on the cluster.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value as Json, json};

use super::Addons;
use crate::cluster::desired::nodes::{NodeEntry, NodeList};
use crate::error::{Error, Result};
use crate::model::{Digest, Subnet};
use crate::project::{AddonSpec, Project, Role, TargetSpec};
use crate::secret::Secret;
use crate::talos::config::Cluster;
use crate::yaml::{self, Value};
use crate::{progress, provider};

type SecretData = BTreeMap<&'static str, Secret>;

/// Hetzner's private network takes no more.
const HETZNER_MTU: u32 = 1450;
/// The operator's tolerations in Cilium's chart from 1.18.2. Charts before 1.18 tolerate every taint.
const CILIUM_OPERATOR_TOLERATIONS: [&str; 4] = [
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/master",
    "node.kubernetes.io/not-ready",
    "node.cloudprovider.kubernetes.io/uninitialized",
];

pub struct Context<'a> {
    pub project: &'a Project,
    pub node_list: &'a NodeList<'a>,
    pub cluster: &'a Cluster,
    pub addons: &'a Addons<'a>,
    pub spec: &'a AddonSpec,
    /// The project's values for each add-on that has some.
    pub own_values: &'a BTreeMap<&'a str, Value>,
}

/// As Helm does it: maps merge, and anything else is replaced.
pub fn merge(base: &mut Value, over: Value) {
    match (base, over) {
        (base @ Value::Map(_), Value::Map(entries)) => {
            for (key, value) in entries {
                match base.get_mut(&key.text()) {
                    Some(old) => merge(old, value),
                    None => base.set(&key.text(), value),
                }
            }
        }
        (base, over) => *base = over,
    }
}

fn is_true(value: Option<&Value>) -> bool {
    value.is_some_and(|value| value.text() == "true")
}

impl Context<'_> {
    pub fn for_preset(&self, name: &str) -> Result<(Json, SecretData)> {
        let (mut values, secret) = self.derive(name)?;
        if !secret.is_empty() {
            // The controllers read their Secret once, so a new one must restart them.
            let exposed: Vec<&str> = secret.values().map(Secret::expose).collect();
            let digest =
                Digest::of(format!("{} {exposed:?}", self.node_list.allocations.cluster_id));
            let pods = if name.ends_with("-csi") { &mut values["controller"] } else { &mut values };
            pods["podAnnotations"] =
                json!({"talosimg/secret": format!("sha256-{}", digest.short(16))});
        }
        Ok((values, secret))
    }

    fn derive(&self, name: &str) -> Result<(Json, SecretData)> {
        match name {
            "cilium" => Ok((self.cilium(), SecretData::new())),
            "proxmox-ccm" | "proxmox-csi" => self.proxmox(name),
            "hcloud-ccm" | "hcloud-csi" => self.hetzner(name),
            "local-path" if self.is_hcloud_class_default() => {
                Ok((json!({"storageClass": {"defaultClass": false}}), SecretData::new()))
            }
            _ => Ok((json!({}), SecretData::new())),
        }
    }

    fn own_value(&self, addon: &str, path: &[&str]) -> Option<&Value> {
        self.own_values.get(addon)?.at(path)
    }

    /// Both charts would make their class the default. Hetzner's volumes outlive a node, so they
    /// come first, unless the project's values say otherwise.
    fn is_hcloud_class_default(&self) -> bool {
        let is_default = |class: &Value| is_true(class.get("defaultStorageClass"));
        match self.own_value("hcloud-csi", &["storageClasses"]) {
            Some(classes) => classes.items().iter().any(is_default),
            None => self.addons.has("hcloud-csi") && !self.is_local_class_chosen(),
        }
    }

    fn is_local_class_chosen(&self) -> bool {
        is_true(self.own_value("local-path", &["storageClass", "defaultClass"]))
    }

    /// Hetzner's network routes the pods itself if they lie inside it and a controller tells it how.
    /// The project's own `pods` must ask for that, so that a patch cannot switch a running Cilium.
    fn is_routed(&self) -> bool {
        let is_inside = |pods: &Subnet| self.node_list.range().0.contains(&pods.0);
        self.addons.has("hcloud-ccm")
            && self.addons.has("cilium")
            && self.node_list.entries.iter().all(NodeEntry::is_on_hetzner)
            && self.node_list.pods().iter().chain(&self.cluster.pods).all(is_inside)
    }

    /// The pods' IPv4 subnet and their IPv6 one.
    fn pod_subnets(&self) -> [Option<&Subnet>; 2] {
        [true, false]
            .map(|is_ipv4| self.cluster.pods.iter().find(|pods| pods.0.addr().is_ipv4() == is_ipv4))
    }

    /// In two charts, Cilium's operator waits for the cloud controller to remove its taint, while
    /// the controller waits for the pod network.
    fn is_operator_blocked(&self) -> bool {
        let version = self.spec.version.as_deref().map(|version| version.trim_start_matches('v'));
        matches!(version, Some("1.18.0" | "1.18.1"))
            && self.node_list.entries.iter().any(|entry| self.addons.may_have_controller(entry))
    }

    fn cilium(&self) -> Json {
        let [ipv4, ipv6] = self.pod_subnets();
        let mut values = json!({
            "kubeProxyReplacement": !self.cluster.has_kube_proxy,
            "ipv4": {"enabled": ipv4.is_some()},
            "ipv6": {"enabled": ipv6.is_some()},
            // Its two replicas cannot share a node.
            "operator": {"replicas": self.node_list.entries.len().min(2)},
        });
        if self.is_operator_blocked() {
            values["operator"]["tolerations"] = CILIUM_OPERATOR_TOLERATIONS
                .iter()
                .map(|key| json!({"key": key, "operator": "Exists"}))
                .collect();
        }
        if self.node_list.is_on_hetzner() {
            values["MTU"] = HETZNER_MTU.into();
        }
        if self.is_routed() {
            values["routingMode"] = "native".into();
            values["ipv4NativeRoutingCIDR"] = json!(self.node_list.range());
        }
        values
    }

    fn hetzner(&self, name: &str) -> Result<(Json, SecretData)> {
        let target = self
            .node_list
            .entries
            .iter()
            .find(|entry| entry.is_on_hetzner())
            .and_then(|entry| entry.target);
        let (_, target) = target.ok_or_else(|| Error::input("no node is on Hetzner"))?;
        let token = provider::cluster_token(target, self.spec.token_env.as_deref(), name)?;
        if name == "hcloud-csi" {
            let mut values = json!({});
            if self.is_local_class_chosen() {
                // Helm replaces a list whole, so this repeats the chart's own class.
                values["storageClasses"] = json!([{"name": "hcloud-volumes", "defaultStorageClass": false, "reclaimPolicy": "Delete"}]);
            }
            return Ok((values, [("token", token)].into()));
        }
        let [ipv4_pods, ipv6_pods] = self.pod_subnets();
        let has_ipv6 = matches!(target, TargetSpec::Hetzner(spec) if spec.ipv6);
        if ipv6_pods.is_some() && !has_ipv6 {
            return Err(Error::input(
                "hcloud-ccm would find no IPv6 address for the nodes of IPv6 pods",
            )
            .hint("give the target `ipv6: true`"));
        }
        let on_hetzner = || self.node_list.entries.iter().filter(|entry| entry.is_on_hetzner());
        let home = on_hetzner().min_by_key(|entry| entry.pool.role != Role::ControlPlane);
        let settings = [
            ("NETWORK_ROUTES_ENABLED", self.is_routed().to_string()),
            (
                "INSTANCES_ADDRESS_FAMILY",
                if ipv6_pods.is_some() { "dualstack" } else { "ipv4" }.into(),
            ),
            (
                "LOAD_BALANCERS_LOCATION",
                home.and_then(|entry| entry.place.as_ref())
                    .map(ToString::to_string)
                    .unwrap_or_default(),
            ),
            // The firewall closes the node ports on the public addresses.
            ("LOAD_BALANCERS_USE_PRIVATE_IP", "true".into()),
            ("LOAD_BALANCERS_DISABLE_PRIVATE_INGRESS", "true".into()),
        ];
        let env: Json = settings
            .into_iter()
            .map(|(key, value)| (format!("HCLOUD_{key}"), json!({"value": value})))
            .collect();
        let mut values = json!({"networking": {"clusterCIDR": ipv4_pods}, "env": env});
        if on_hetzner().count() < self.node_list.entries.len() {
            // It would delete the Node of any machine that Hetzner does not know.
            values["args"] = json!({"controllers": "*,-cloud-node-lifecycle"});
        }
        Ok((
            values,
            [("token", token), ("network", Secret::new(self.cluster.name.to_string()))].into(),
        ))
    }

    fn proxmox(&self, name: &str) -> Result<(Json, SecretData)> {
        let entries: Vec<&NodeEntry> =
            self.node_list.entries.iter().filter(|entry| entry.is_on_proxmox()).collect();
        let targets: BTreeSet<_> =
            entries.iter().filter_map(|entry| Some(entry.target?.0)).collect();
        let sole = entries
            .first()
            .filter(|_| targets.len() == 1)
            .and_then(|entry| entry.target.zip(self.node_list.topology(entry)));
        let Some(((_, target @ TargetSpec::Proxmox(spec)), (region, _))) = sole else {
            return Err(Error::input(format!("{name} serves one Proxmox target"))
                .hint("for more, list its chart under another name"));
        };
        if spec.fingerprint.is_some() {
            return Err(Error::input(format!("{name} cannot check a fingerprint"))
                .hint("give the target `ca` instead"));
        }
        let token = provider::cluster_token(target, self.spec.token_env.as_deref(), name)?;
        let (id, secret) =
            token.expose().trim_start_matches("PVEAPIToken=").split_once('=').ok_or_else(|| {
                Error::input(format!("the token for {name} is not a whole API token"))
                    .hint("it is USER@REALM!NAME=SECRET")
            })?;
        let (url, insecure) = provider::proxmox_api(spec)?;
        let config = json!({"clusters": [{"url": url, "insecure": insecure, "token_id": id, "token_secret": secret, "region": region}]});
        let mut data: SecretData =
            [("config.yaml", Secret::new(yaml::emit(&config.into())))].into();
        let mut values = json!({});
        if let Some(ca) = &spec.ca {
            // Go trusts every file in that folder.
            data.insert("ca.crt", Secret::new(yaml::read_text(&self.project.dir().join(ca))?));
            values["extraVolumes"] =
                json!([{"name": "proxmox-ca", "secret": {"secretName": name}}]);
            values["extraVolumeMounts"] = json!([{"name": "proxmox-ca", "mountPath": "/etc/ssl/certs/proxmox.crt", "subPath": "ca.crt", "readOnly": true}]);
        }
        if name == "proxmox-csi" {
            values["node"] = json!({"nodeSelector": {"topology.kubernetes.io/region": region}});
            values["storageClass"] = spec
                .storage
                .iter()
                .map(|storage| json!({"name": "proxmox", "storage": storage}))
                .collect();
        } else if self.addons.has("talos-ccm") {
            values["enabledControllers"] = json!(["cloud-node-lifecycle"]);
            self.warn_of_foreign_provider_ids();
        }
        Ok((values, data))
    }

    /// proxmox-ccm skips a Node whose provider id does not begin with `proxmox`. Two values of
    /// talos-ccm can change who sets that id, and a project that has either is taken to see to it.
    fn warn_of_foreign_provider_ids(&self) {
        let is_set = |key| self.own_value("talos-ccm", &[key]).is_some();
        if !is_set("transformations") && !is_set("enabledControllers") {
            progress::warn_once(
                "proxmox-ccm does nothing beside talos-ccm, which gives each Node a `talos://` \
                 provider id, and proxmox-ccm looks only at `proxmox://` ones. Keep one of the \
                 two; a Node that exists keeps its id until it is replaced"
                    .into(),
            );
        }
    }
}
