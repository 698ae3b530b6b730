//! Turns talhelper's typed keys into patches that give the configs that talhelper makes. topf starts
//! from the same base as talhelper, so its projects use some of these too.

mod links;

use super::config::{BALANCER_LABEL, DOCUMENTS_SINCE, kind_of};
use crate::model::Minor;
use crate::yaml::Value;

/// From this Talos version on, talhelper writes a node's network as documents.
const NETWORK_DOCUMENTS_SINCE: Minor = Minor(1, 12);

/// The keys of a node that are a field of the v1alpha1 document as they stand.
const NODE_FIELDS: [(&str, &[&str]); 7] = [
    ("certSANs", &["machine", "certSANs"]),
    ("kernelModules", &["machine", "kernel", "modules"]),
    ("machineDisks", &["machine", "disks"]),
    ("machineFiles", &["machine", "files"]),
    ("nodeAnnotations", &["machine", "nodeAnnotations"]),
    ("nodeLabels", &["machine", "nodeLabels"]),
    ("nodeTaints", &["machine", "nodeTaints"]),
];
const OLD_NETWORK_FIELDS: [(&str, &[&str]); 3] = [
    ("disableSearchDomain", &["machine", "network", "disableSearchDomain"]),
    ("nameservers", &["machine", "network", "nameservers"]),
    ("networkInterfaces", &["machine", "network", "interfaces"]),
];
/// The keys of a node whose items are each one document as they stand.
const NODE_DOCUMENTS: [(&str, &str); 3] = [
    ("extensionServices", "ExtensionServiceConfig"),
    ("userVolumes", "UserVolumeConfig"),
    ("volumes", "VolumeConfig"),
];

/// The settings of a whole cluster that have no key of their own in a talosimg project.
#[derive(Default)]
pub struct ClusterKeys {
    pub name: Option<Value>,
    pub endpoint: Option<Value>,
    pub domain: Option<Value>,
    pub pods: Option<Value>,
    pub services: Option<Value>,
    pub cni: Option<Value>,
    pub manifests: Option<Value>,
    pub machine_sans: Option<Value>,
}

/// The booleans among a node's keys that decide which documents it gets.
pub const SWITCHES: [&str; 6] =
    ["dhcp", "ipv4", "ipv6", "physical", "vlanFiltering", "disableSearchDomain"];

/// Whether [`node_documents`] makes anything of this key.
pub fn is_node_key(key: &str) -> bool {
    let fields = NODE_FIELDS.iter().chain(&OLD_NETWORK_FIELDS).map(|(own, _)| *own);
    fields
        .chain(NODE_DOCUMENTS.map(|(own, _)| own))
        .chain(["ingressFirewall"])
        .any(|own| own == key)
}

/// Whether a document that all nodes of a pool have may come before their others. The first alias
/// that matches a link wins, so aliases keep their order.
pub fn may_be_shared(document: &Value) -> bool {
    kind_of(document) != "LinkAliasConfig"
}

fn document(kind: &str, fields: Value) -> Value {
    let header = [("apiVersion".into(), "v1alpha1".into()), ("kind".into(), kind.into())];
    Value::Map(header.into_iter().chain(fields.entries().to_vec()).collect())
}

fn deletion(path: &[&str]) -> Value {
    Value::from("delete").nested_at(&[path, &["$patch"]].concat())
}

/// The patch for every node. talosimg adds each node's address to its certificates, and the other
/// tools do not, so it begins by taking that out.
pub fn cluster_documents(keys: ClusterKeys, contract: Minor) -> Vec<Value> {
    let ClusterKeys { name, endpoint, domain, pods, services, cni, manifests, machine_sans } = keys;
    let cleared = deletion(&["machine", "certSANs"]);
    if contract >= DOCUMENTS_SINCE {
        let fields = Value::map([("clusterName", name), ("endpoint", endpoint)]);
        let own = (!fields.entries().is_empty()).then(|| document("KubeClusterConfig", fields));
        return [cleared].into_iter().chain(own).collect();
    }
    let fields: [(Option<Value>, &[&str]); 8] = [
        (machine_sans, &["machine", "certSANs"]),
        (name, &["cluster", "clusterName"]),
        (endpoint, &["cluster", "controlPlane", "endpoint"]),
        (cni, &["cluster", "network", "cni"]),
        (domain, &["cluster", "network", "dnsDomain"]),
        (pods, &["cluster", "network", "podSubnets"]),
        (services, &["cluster", "network", "serviceSubnets"]),
        (manifests, &["cluster", "inlineManifests"]),
    ];
    let set = fields.into_iter().filter_map(|(value, path)| Some(value?.nested_at(path)));
    [cleared].into_iter().chain(set).collect()
}

/// The patch that gives the API server's certificate exactly these names.
pub fn api_server_documents(
    sans: &[Value],
    endpoint_host: Option<Value>,
    contract: Minor,
) -> Vec<Value> {
    if contract >= DOCUMENTS_SINCE {
        return vec![document("KubeAPIServerConfig", deletion(&["certExtraSANs"]))];
    }
    let path = ["cluster", "apiServer", "certSANs"];
    let endpoint = endpoint_host.filter(|_| contract < NETWORK_DOCUMENTS_SINCE);
    let sans = Vec::from_iter(endpoint.into_iter().chain(sans.to_vec()));
    let set = (!sans.is_empty()).then(|| Value::List(sans).nested_at(&path));
    [deletion(&path)].into_iter().chain(set).collect()
}

/// The patch that gives a control plane the label that keeps it out of load balancers, or takes it
/// away. None if talosimg's own choice, which depends on `has_workers`, is the wanted one.
pub fn balancer_label(is_wanted: bool, has_workers: bool, contract: Minor) -> Option<Value> {
    let value = if is_wanted { Value::from("") } else { deletion(&[]) };
    (contract >= Minor(1, 8) && is_wanted != has_workers).then(|| {
        match contract >= DOCUMENTS_SINCE {
            true => document("KubeNodeConfig", value.nested_at(&["labels", BALANCER_LABEL])),
            false => value.nested_at(&["machine", "nodeLabels", BALANCER_LABEL]),
        }
    })
}

pub fn installer(image: String) -> Value {
    Value::String(image).nested_at(&["machine", "install", "image"])
}

pub fn install_disk(path: Value) -> Value {
    path.nested_at(&["machine", "install", "disk"])
}

pub fn install_disk_selector(selector: Value) -> Value {
    selector.nested_at(&["machine", "install", "diskSelector"])
}

/// The documents for the typed keys of one node.
pub fn node_documents(node: &Value, talos: Minor) -> Vec<Value> {
    let has_documents = talos >= NETWORK_DOCUMENTS_SINCE;
    let items = |key| node.get(key).map_or(&[][..], Value::items);
    let fields = NODE_FIELDS.iter().chain(OLD_NETWORK_FIELDS.iter().filter(|_| !has_documents));
    let mut documents = Vec::from_iter(
        fields.filter_map(|(key, path)| Some(node.get(key)?.clone().nested_at(path))),
    );
    for (key, kind) in NODE_DOCUMENTS {
        documents.extend(items(key).iter().map(|item| document(kind, item.clone())));
    }
    if let Some(firewall) = node.get("ingressFirewall") {
        let action = firewall.get("defaultAction").cloned().unwrap_or("accept".into());
        documents.push(document("NetworkDefaultActionConfig", action.nested_at(&["ingress"])));
        let rules = firewall.get("rules").map_or(&[][..], Value::items);
        documents.extend(rules.iter().map(|rule| document("NetworkRuleConfig", rule.clone())));
    }
    if has_documents {
        let servers = Vec::from_iter(
            items("nameservers").iter().map(|own| own.clone().nested_at(&["address"])),
        );
        let no_search =
            node.get("disableSearchDomain").and_then(Value::as_bool).unwrap_or_default();
        documents.extend((no_search || !servers.is_empty()).then(|| {
            let search = Value::Bool(no_search).nested_at(&["disableDefault"]);
            let servers = (!servers.is_empty()).then_some(Value::List(servers));
            document(
                "ResolverConfig",
                Value::map([("nameservers", servers), ("searchDomains", Some(search))]),
            )
        }));
        documents.extend(links::documents(items("networkInterfaces")));
    }
    documents
}
