//! Generates a node's base config in the v1alpha1 shape.
//!
//! The output for a given contract must never change. Otherwise a newer talosimg would want to
//! reconfigure the clusters that an older one made.

use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::{Value as Json, json};

use super::{BALANCER_LABEL, CLUSTER_LABEL, Cluster, Link, MachineConfig, NODE_LABEL, Node};
use crate::model::{DhcpLink, Host, KUBERNETES_PORT, Mac, Minor, Subnet, Taint, Vip, first_label};
use crate::project::{Cni, Role, TextOr};
use crate::secret::Secret;
use crate::talos::Secrets;
use crate::talos::pki::CertAndKey;

/// From this contract on, the host name is a document of its own, and several old switches are gone.
const HOSTNAME_DOCUMENT_SINCE: Minor = Minor(1, 12);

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
}

/// Removes the keys whose value is null. The generator uses null for a key that this config must
/// not have.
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

/// A CA as the config holds it. A worker gets the certificate without the key.
fn authority(pair: &CertAndKey, role: Role) -> Json {
    if role == Role::ControlPlane { pair.exposed() } else { json!({"crt": pair.crt, "key": ""}) }
}

fn machine(cluster: &Cluster, node: &Node, secrets: &Secrets) -> Json {
    let is_control_plane = node.role == Role::ControlPlane;
    let legacy_flag = (cluster.contract < HOSTNAME_DOCUMENT_SINCE).then_some(true);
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
    // Kubernetes lets a worker set taints only when it registers, so Talos's `nodeTaints` fail on a
    // worker.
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
            "hostname": legacy_flag.map(|_| &node.name),
            "interfaces": unless_empty(interfaces(cluster, node)),
            "nameservers": unless_empty(&cluster.dns),
        },
        "install": {
            "disk": disk,
            "diskSelector": selector,
            "image": node.installer,
            "wipe": false,
            "grubUseUKICmdline": legacy_flag.is_none().then_some(true),
        },
        "features": {
            "rbac": legacy_flag,
            "stableHostname": legacy_flag,
            "apidCheckExtKeyUsage": legacy_flag,
            "diskQuotaSupport": true,
            "kubePrism": {"enabled": true, "port": 7445},
            "hostDNS": {"enabled": true, "forwardKubeDNSToHost": (cluster.contract >= Minor(1, 8)).then_some(true)},
        },
        "nodeLabels": labels,
        "nodeTaints": (is_control_plane && !node.taints.is_empty()).then_some(taints),
    })
}

/// The subnets from which the kubelet picks its addresses. In a dual-stack cluster it needs an
/// address of the other family too.
fn kubelet_subnets(cluster: &Cluster, nodes: Subnet) -> Vec<String> {
    let is_v4 = |subnet: &Subnet| subnet.0.addr().is_ipv4();
    let other = cluster.services.iter().find(|services| is_v4(services) != is_v4(&nodes));
    [nodes.to_string()]
        .into_iter()
        .chain(other.map(|other| default_route_network(other.0.addr()).into()))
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
            "cni": cni(cluster),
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
    // From that contract on, Talos adds the endpoint to the certificate by itself.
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

fn interfaces(cluster: &Cluster, node: &Node) -> Vec<Json> {
    if let Link::Dhcp(links) = &node.link {
        return links.iter().map(dhcp_interface).collect();
    }
    let more = node.more_links.iter().map(|(mac, address)| json!({"deviceSelector": by_mac(*mac), "addresses": [address], "dhcp": false}));
    interface(cluster, node).into_iter().chain(more).collect()
}

/// Selects a link by its MAC. `physical` is needed because a VLAN or bridge on that link has the
/// same MAC.
fn by_mac(mac: Mac) -> Json {
    json!({"hardwareAddr": mac, "physical": true})
}

fn cni(cluster: &Cluster) -> Json {
    match (cluster.cni, cluster.node_subnet.filter(|_| cluster.has_private_link)) {
        (Cni::None, _) => json!({"name": "none"}),
        // By default Flannel uses the link of the default route, where the firewall would block it.
        (Cni::Flannel, Some(nodes)) => {
            let reach =
                format!("--iface-can-reach={}", nodes.0.hosts().next().unwrap_or(nodes.0.addr()));
            json!({"name": "flannel", "flannel": {"extraArgs": [reach]}})
        }
        (Cni::Flannel, None) => Json::Null,
    }
}

fn default_route_network(family: IpAddr) -> &'static str {
    if family.is_ipv4() { "0.0.0.0/0" } else { "::/0" }
}

/// The default route. A gateway outside the subnet needs a route of its own first. A link-local
/// IPv6 gateway does not, because that route always exists.
fn routes(cluster: &Cluster, gateway: IpAddr) -> impl Iterator<Item = Json> {
    let is_on_link = cluster.node_subnet.is_some_and(|subnet| subnet.0.contains(&gateway))
        || matches!(gateway, IpAddr::V6(ip) if ip.is_unicast_link_local());
    let to_gateway = (!is_on_link).then(|| json!({"network": IpNet::from(gateway)}));
    to_gateway
        .into_iter()
        .chain([json!({"network": default_route_network(gateway), "gateway": gateway})])
}

/// The node's link as an entry of `machine.network.interfaces`. Unlike a link document, an entry
/// works on every Talos version and leaves DHCP on for the other links.
fn interface(cluster: &Cluster, node: &Node) -> Option<Json> {
    let vip = cluster.vip.filter(|_| node.role == Role::ControlPlane);
    let address = node
        .ip
        .zip(cluster.node_subnet)
        .map(|(ip, subnet)| format!("{ip}/{}", subnet.0.prefix_len()));
    let gateway = cluster.gateway.filter(|_| address.is_some());
    let (name, selector) = match &node.link {
        Link::Named(name) => (Some(name), None),
        Link::Mac(mac) => (None, Some(by_mac(*mac))),
        Link::Physical | Link::Dhcp(_) => (None, Some(json!({"physical": true}))),
    };
    (vip.is_some() || address.is_some()).then(|| {
        json!({
            "interface": name,
            "deviceSelector": selector,
            "addresses": unless_empty(&address),
            "routes": unless_empty(gateway.into_iter().flat_map(|gateway| routes(cluster, gateway))),
            "dhcp": address.is_none(),
            "vip": vip.map(|ip| json!({"ip": ip})),
        })
    })
}

fn dhcp_interface(DhcpLink { name, vip }: &DhcpLink) -> Json {
    let vip = vip.as_ref().map(|Vip { ip, hcloud_token }| {
        let hcloud = hcloud_token.as_ref().map(|token| json!({"apiToken": token.expose()}));
        json!({"ip": ip, "hcloud": hcloud})
    });
    json!({"interface": name, "dhcp": true, "vip": vip})
}
