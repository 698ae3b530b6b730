//! A node's machine config before patches. What a contract gives never changes, or a newer
//! talosimg would want to reconfigure clusters that an older one made.

mod amend;
pub mod links;
mod network;
pub mod subnets;

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde_json::{Value as Json, json};

use super::Secrets;
use crate::error::Result;
use crate::model::{
    Host, KubernetesVersion, LinkAddress, Mac, Minor, Name, NodeName, Subnet, Taint, first_label,
};
use crate::project::{Cni, InstallDisk, Role, TextOr};
use crate::secret::Secret;
use crate::yaml::{self, Document, Value};

pub const KUBERNETES_PORT: u16 = 6443;
pub const CLUSTER_LABEL: &str = "talosimg/cluster";
/// Its own name, which a node that is made from a copy of its config does not have.
pub const NODE_LABEL: &str = "talosimg/node";
pub const BALANCER_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
/// From here on the host name is a document of its own, and several old switches are gone.
const HOSTNAME_DOCUMENT_SINCE: Minor = Minor(1, 12);

pub struct Cluster {
    pub name: Name,
    pub contract: Minor,
    pub kubernetes: KubernetesVersion,
    pub endpoint: Host,
    pub vip: Option<IpAddr>,
    pub sans: Vec<Host>,
    pub node_subnet: Option<Subnet>,
    pub gateway: Option<IpAddr>,
    pub dns: Vec<IpAddr>,
    pub pods: Vec<Subnet>,
    pub services: Vec<Subnet>,
    pub domain: String,
    pub cni: Cni,
    pub has_kube_proxy: bool,
    pub has_workers: bool,
    pub hcloud: Option<Hcloud>,
    /// Each with its name.
    pub manifests: Vec<(String, Secret)>,
}

pub struct Hcloud {
    /// The addresses that control planes move through the API, on the public and the private link.
    pub vips: [Option<IpAddr>; 2],
    pub token: Option<Secret>,
}

#[derive(Clone)]
pub struct Node {
    pub name: NodeName,
    pub role: Role,
    pub installer: String,
    pub install_disk: InstallDisk,
    pub link: Link,
    pub ip: Option<IpAddr>,
    /// Further links with a static address.
    pub more_links: Vec<(Mac, LinkAddress)>,
    /// Where it is dialled, if that is not an address of its own.
    pub dialled_as: Option<Host>,
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
}

#[derive(Clone)]
pub enum Link {
    Mac(Mac),
    Named(String),
    Physical,
    /// A public and a private one, both on DHCP.
    Hcloud,
}

/// The v1alpha1 document first, then the others.
pub struct MachineConfig(pub(super) Vec<Value>);

impl MachineConfig {
    pub fn new(cluster: &Cluster, node: &Node, secrets: &Secrets) -> Self {
        let main = json!({
            "version": "v1alpha1",
            "debug": false,
            "persist": true,
            "machine": machine(cluster, node, secrets),
            "cluster": cluster_section(cluster, node, secrets),
        });
        let hostname = (cluster.contract >= HOSTNAME_DOCUMENT_SINCE).then(|| {
            json!({
                "apiVersion": "v1alpha1",
                "kind": "HostnameConfig",
                "auto": "off",
                "hostname": node.name,
            })
        });
        Self(
            [main]
                .into_iter()
                .chain(hostname)
                .map(|document| without_nulls(document).into())
                .collect(),
        )
    }

    /// A node's own, whoever wrote it.
    pub fn parse(text: &Secret) -> Result<Self> {
        let documents = Document::parse_all("the node's config".as_ref(), text.expose().into())?;
        let mut documents: Vec<Value> =
            documents.iter().map(|document| document.as_written().0).collect();
        documents.sort_by_key(|document| document.get("kind").is_some());
        Ok(Self(documents))
    }

    /// Unless it is told to use the image's, an installer makes GRUB's command line from the config.
    pub fn makes_grub_command_line(&self) -> bool {
        self.get(&["machine", "install", "grubUseUKICmdline"]) != Some(&Value::Bool(true))
    }

    /// Ahead of any that patches have added.
    pub fn add_kernel_args(&mut self, kernel_args: &[String]) {
        let machine = self.0.first_mut().and_then(|main| main.get_mut("machine"));
        let install = machine.and_then(|machine| machine.get_mut("install"));
        let Some(install) = install.filter(|_| !kernel_args.is_empty()) else { return };
        let patched = install.get("extraKernelArgs").map_or(&[][..], Value::items);
        let missing = kernel_args
            .iter()
            .map(|arg| Value::from(arg.as_str()))
            .filter(|arg| !patched.contains(arg));
        install.set("extraKernelArgs", Value::List(missing.chain(patched.to_vec()).collect()));
    }

    /// The value at `path` in the v1alpha1 document.
    pub fn get(&self, path: &[&str]) -> Option<&Value> {
        self.0.first()?.at(path)
    }

    /// The items of the list at `path` in the v1alpha1 document.
    pub fn items(&self, path: &[&str]) -> &[Value] {
        self.get(path).map_or(&[], Value::items)
    }

    /// Whether the switch at `path` in the v1alpha1 document is on.
    pub fn is_on(&self, path: &[&str]) -> bool {
        self.get(path).and_then(Value::as_bool) == Some(true)
    }

    /// One of the `extraArgs` of a component below `cluster`.
    pub fn flag(&self, component: &str, name: &str) -> Option<String> {
        self.get(&["cluster", component, "extraArgs", name]).map(Value::text)
    }

    pub fn kubelet_flag(&self, name: &str) -> Option<String> {
        self.get(&["machine", "kubelet", "extraArgs", name]).map(Value::text)
    }

    pub fn documents(&self) -> &[Value] {
        &self.0
    }

    pub fn hostname(&self) -> Option<&str> {
        let document =
            self.document("HostnameConfig").and_then(|document| document.get("hostname"));
        document.or(self.get(&["machine", "network", "hostname"]))?.as_str()
    }

    /// Its name in etcd.
    pub fn short_hostname(&self) -> Option<&str> {
        self.hostname().map(first_label)
    }

    pub fn kubernetes_name(&self) -> Option<&str> {
        match self.get(&["machine", "kubelet", "registerWithFQDN"]) {
            Some(Value::Bool(true)) => self.hostname(),
            _ => self.short_hostname(),
        }
    }

    /// Whether Talos installs a network plug-in, without which no node becomes Ready.
    pub fn has_cni(&self) -> bool {
        self.get(&["cluster", "network", "cni", "name"]).and_then(Value::as_str) != Some("none")
    }

    pub fn document(&self, kind: &str) -> Option<&Value> {
        self.0.iter().find(|document| kind_of(document) == kind)
    }

    pub fn documents_of(&self, kind: &'static str) -> impl Iterator<Item = &Value> {
        self.0.iter().filter(move |document| kind_of(document) == kind)
    }

    pub fn text(&self) -> Secret {
        Secret::new(self.0.iter().map(yaml::emit).collect::<Vec<_>>().join("---\n"))
    }
}

/// Empty for the v1alpha1 document.
pub fn kind_of(document: &Value) -> &str {
    document.get("kind").and_then(Value::as_str).unwrap_or_default()
}

/// Null stands for a key that this config does not have.
fn without_nulls(value: Json) -> Json {
    match value {
        Json::Object(fields) => fields
            .into_iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(key, value)| (key, without_nulls(value)))
            .collect(),
        Json::Array(items) => items.into_iter().map(without_nulls).collect(),
        other => other,
    }
}

fn unless_empty<T: serde::Serialize>(items: impl IntoIterator<Item = T>) -> Json {
    let items: Vec<T> = items.into_iter().collect();
    if items.is_empty() { Json::Null } else { json!(items) }
}

fn distinct(hosts: impl IntoIterator<Item = Host>) -> Vec<Host> {
    let mut seen = std::collections::HashSet::new();
    hosts.into_iter().filter(|host| seen.insert(host.clone())).collect()
}

/// A worker gets the certificate alone.
fn authority(pair: &super::pki::Pair, role: Role) -> Json {
    if role == Role::ControlPlane { pair.exposed() } else { json!({"crt": pair.crt, "key": ""}) }
}

fn machine(cluster: &Cluster, node: &Node, secrets: &Secrets) -> Json {
    let is_control_plane = node.role == Role::ControlPlane;
    let old_switch = (cluster.contract < HOSTNAME_DOCUMENT_SINCE).then_some(true);
    let (disk, selector) = match &node.install_disk {
        TextOr::Text(path) => (Some(path), None),
        TextOr::Map(selector) => (None, Some(selector)),
    };
    let mut labels = node.labels.clone();
    labels.insert(CLUSTER_LABEL.into(), secrets.cluster_id());
    labels.insert(NODE_LABEL.into(), first_label(node.name.as_ref()).into());
    if is_control_plane && cluster.has_workers && cluster.contract >= Minor(1, 8) {
        labels.insert(BALANCER_LABEL.into(), String::new());
    }
    // Kubernetes lets a worker set taints only as it registers, so Talos's `nodeTaints` fail there.
    let registered = node.taints.iter().filter(|_| !is_control_plane);
    let registered =
        unless_empty(registered.map(
            |Taint { key, value, effect }| json!({"key": key, "value": value, "effect": effect}),
        ));
    let taints: Json = node
        .taints
        .iter()
        .map(|Taint { key, value, effect }| (key, format!("{value}:{effect}")))
        .collect();
    json!({
        "type": node.role,
        "token": secrets.trustdinfo.token.expose(),
        "ca": authority(&secrets.certs.os, node.role),
        "certSANs": distinct(cluster.sans.iter().chain(&node.dialled_as).cloned()),
        "kubelet": {
            "image": format!("ghcr.io/siderolabs/kubelet:{}", cluster.kubernetes),
            "extraConfig": (!registered.is_null()).then(|| json!({"registerWithTaints": registered})),
            "defaultRuntimeSeccompProfileEnabled": true,
            "nodeIP": cluster.node_subnet.map(|subnet| json!({"validSubnets": kubelet_subnets(cluster, subnet)})),
            "disableManifestsDirectory": true,
        },
        "network": {
            "hostname": old_switch.map(|_| &node.name),
            "interfaces": unless_empty(network::interfaces(cluster, node)),
            "nameservers": unless_empty(&cluster.dns),
        },
        "install": {
            "disk": disk,
            "diskSelector": selector,
            "image": node.installer,
            "wipe": false,
            "grubUseUKICmdline": old_switch.is_none().then_some(true),
        },
        "features": {
            "rbac": old_switch,
            "stableHostname": old_switch,
            "apidCheckExtKeyUsage": old_switch,
            "diskQuotaSupport": true,
            "kubePrism": {"enabled": true, "port": 7445},
            "hostDNS": {"enabled": true, "forwardKubeDNSToHost": (cluster.contract >= Minor(1, 8)).then_some(true)},
        },
        "nodeLabels": labels,
        "nodeTaints": (is_control_plane && !node.taints.is_empty()).then_some(taints),
    })
}

/// A dual-stack kubelet needs an address of the other family too.
fn kubelet_subnets(cluster: &Cluster, nodes: Subnet) -> Vec<String> {
    let is_v4 = |subnet: &Subnet| subnet.0.addr().is_ipv4();
    let other = cluster.services.iter().find(|services| is_v4(services) != is_v4(&nodes));
    [nodes.to_string()]
        .into_iter()
        .chain(other.map(|other| network::everything(other.0.addr()).into()))
        .collect()
}

fn cluster_section(cluster: &Cluster, node: &Node, secrets: &Secrets) -> Json {
    let Secrets { secrets: tokens, certs, .. } = secrets;
    let is_control_plane = node.role == Role::ControlPlane;
    let mut section = json!({
        "id": secrets.cluster.id,
        "secret": secrets.cluster.secret.expose(),
        "controlPlane": {"endpoint": format!("https://{}", cluster.endpoint.with_port(KUBERNETES_PORT))},
        "clusterName": (is_control_plane || cluster.contract >= Minor(1, 8)).then_some(&cluster.name),
        "network": {
            "cni": network::cni(cluster),
            "dnsDomain": cluster.domain,
            "podSubnets": cluster.pods,
            "serviceSubnets": cluster.services,
        },
        "token": tokens.bootstraptoken.expose(),
        "ca": authority(&certs.k8s, node.role),
        "discovery": {"enabled": true, "registries": {"kubernetes": {"disabled": true}, "service": {}}},
    });
    if !is_control_plane {
        return section;
    }
    let image =
        |component: &str| format!("registry.k8s.io/kube-{component}:{}", cluster.kubernetes);
    let manifests = cluster
        .manifests
        .iter()
        .map(|(name, contents)| json!({"name": name, "contents": contents.expose()}));
    let more = [
        (
            "aescbcEncryptionSecret",
            json!(tokens.aescbcencryptionsecret.as_ref().map(Secret::expose)),
        ),
        (
            "secretboxEncryptionSecret",
            json!(tokens.secretboxencryptionsecret.as_ref().map(Secret::expose)),
        ),
        ("aggregatorCA", certs.k8saggregator.exposed()),
        ("serviceAccount", json!({"key": certs.k8sserviceaccount.key.expose()})),
        ("apiServer", api_server(cluster, node, image("apiserver"))),
        ("controllerManager", json!({"image": image("controller-manager")})),
        (
            "proxy",
            json!({"disabled": (!cluster.has_kube_proxy).then_some(true), "image": image("proxy")}),
        ),
        ("scheduler", json!({"image": image("scheduler")})),
        (
            "etcd",
            json!({"ca": certs.etcd.exposed(), "advertisedSubnets": unless_empty(cluster.node_subnet)}),
        ),
        ("inlineManifests", unless_empty(manifests)),
        ("allowSchedulingOnControlPlanes", json!((!cluster.has_workers).then_some(true))),
    ];
    more.into_iter().for_each(|(key, value)| section[key] = value);
    section
}

fn api_server(cluster: &Cluster, node: &Node, image: String) -> Json {
    let is_old = cluster.contract < HOSTNAME_DOCUMENT_SINCE;
    // Newer nodes add the endpoint by themselves.
    let endpoint = is_old.then(|| cluster.endpoint.clone());
    let others = cluster
        .sans
        .iter()
        .cloned()
        .chain(cluster.vip.map(Host::from))
        .chain(node.dialled_as.clone());
    let pod_security = json!({
        "apiVersion": "pod-security.admission.config.k8s.io/v1alpha1",
        "defaults": {
            "audit": "restricted", "audit-version": "latest",
            "enforce": "baseline", "enforce-version": "latest",
            "warn": "restricted", "warn-version": "latest",
        },
        "exemptions": {"namespaces": ["kube-system"], "runtimeClasses": [], "usernames": []},
        "kind": "PodSecurityConfiguration",
    });
    json!({
        "image": image,
        "certSANs": unless_empty(distinct(endpoint.into_iter().chain(others))),
        "disablePodSecurityPolicy": is_old.then_some(true),
        "admissionControl": [{"name": "PodSecurity", "configuration": pod_security}],
        "auditPolicy": {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [{"level": "Metadata"}]},
    })
}
