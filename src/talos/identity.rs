//! Compares the settings and secrets that a running cluster cannot change.
//!
//! Talos 1.14 moves most of the v1alpha1 document into separate documents, so each setting is read
//! from either shape.

use std::rc::Rc;

use super::config::{Field, MachineConfig, subnets};
use super::patch::{self, Patch};
use crate::error::Location;
use crate::yaml::Value;

/// A setting's path in the v1alpha1 document, and the document kind and key that replace that path
/// in Talos 1.14.
type Setting = (&'static [&'static str], &'static str, &'static str);

const NAME: Setting = (&["cluster", "clusterName"], "KubeClusterConfig", "clusterName");
const KUBELET_IMAGE: Setting = (&["machine", "kubelet", "image"], "KubeletConfig", "image");
const API_SERVER_IMAGE: Setting =
    (&["cluster", "apiServer", "image"], "KubeAPIServerConfig", "image");

/// The settings that are fixed when a cluster is created. Changing one breaks the cluster.
const FIXED: [(&str, Setting); 5] = [
    ("endpoint", (&["cluster", "controlPlane", "endpoint"], "KubeClusterConfig", "endpoint")),
    ("name", NAME),
    ("domain", (&["cluster", "network", "dnsDomain"], "KubeNetworkConfig", "dnsDomain")),
    ("pod subnets", (&["cluster", "network", "podSubnets"], "KubeNetworkConfig", "podSubnets")),
    (
        "service subnets",
        (&["cluster", "network", "serviceSubnets"], "KubeNetworkConfig", "serviceSubnets"),
    ),
];

/// The documents that hold the cluster's keys in the shape of Talos 1.14.
const KEY_DOCUMENTS: [&str; 5] = [
    "DiscoveryIdentityConfig",
    "KubeAPIServerCAConfig",
    "KubeAggregatorCAConfig",
    "KubeEtcdEncryptionConfig",
    "KubeServiceAccountConfig",
];

/// The path of each CA, key and token in a config, with its name in the secrets file.
const SECRETS: [(&[&str], &str); 11] = [
    (&["machine", "token"], "trustdinfo.token"),
    (&["machine", "ca"], "certs.os"),
    (&["cluster", "id"], "cluster.id"),
    (&["cluster", "secret"], "cluster.secret"),
    (&["cluster", "token"], "secrets.bootstraptoken"),
    (&["cluster", "ca"], "certs.k8s"),
    (&["cluster", "aggregatorCA"], "certs.k8saggregator"),
    (&["cluster", "serviceAccount"], "certs.k8sserviceaccount"),
    (&["cluster", "etcd", "ca"], "certs.etcd"),
    (&["cluster", "secretboxEncryptionSecret"], "secrets.secretboxencryptionsecret"),
    (&["cluster", "aescbcEncryptionSecret"], AESCBC),
];
const AESCBC: &str = "secrets.aescbcencryptionsecret";

/// A secret that differs between two configs.
pub struct ChangedSecret {
    /// The secret's path in a config, or the kind of its document.
    pub field: String,
    /// The secret's name in the secrets file.
    pub source: Option<&'static str>,
    /// Where a patch sets the new value, if one does.
    pub patched_at: Option<Location>,
}

/// A setting that both configs have, with different values.
pub struct Difference {
    pub what: &'static str,
    pub from: String,
    pub to: String,
}

fn read(config: &MachineConfig, (path, kind, key): Setting) -> Option<String> {
    let value = config.document(kind).and_then(|document| document.get(key)).or(config.get(path))?;
    Some(match value {
        Value::List(items) => items.iter().map(Value::text).collect::<Vec<_>>().join(", "),
        scalar => scalar.text(),
    })
}

fn version(config: &MachineConfig, image: Setting) -> Option<String> {
    let image = read(config, image)?;
    Some(image.split('@').next()?.rsplit_once(':')?.1.split('-').next()?.into())
}

fn difference(what: &'static str, [from, to]: [Option<String>; 2]) -> Option<Difference> {
    from.zip(to).filter(|(from, to)| from != to).map(|(from, to)| Difference { what, from, to })
}

/// The cluster's name. A worker's config for Talos 1.7 has none.
pub fn name(config: &MachineConfig) -> Option<String> {
    read(config, NAME)
}

pub fn kubelet_version(config: &MachineConfig) -> Option<String> {
    version(config, KUBELET_IMAGE)
}

pub fn changed_settings(old: &MachineConfig, new: &MachineConfig) -> Vec<Difference> {
    let compare =
        |(what, setting)| difference(what, [old, new].map(|config| read(config, setting)));
    // If the old subnets cannot work, Kubernetes has never started with them. Nothing depends on
    // them, so they may change.
    let matters =
        |changed: &Difference| !(changed.what.ends_with("subnets") && subnets::cannot_work(old));
    FIXED.into_iter().filter_map(compare).filter(matters).collect()
}

pub fn changed_kubernetes(old: &MachineConfig, new: &MachineConfig) -> Option<Difference> {
    let compare = |image| difference("Kubernetes", [old, new].map(|config| version(config, image)));
    [KUBELET_IMAGE, API_SERVER_IMAGE].into_iter().find_map(compare)
}

/// Finds a Talos 1.14 document that defines the cluster, and that `old` has but `new` lacks.
pub fn lost_document(old: &MachineConfig, new: &MachineConfig) -> Option<&'static str> {
    let mut kinds = ["KubeClusterConfig"].into_iter().chain(KEY_DOCUMENTS);
    kinds.find(|kind| old.document(kind).is_some() && new.document(kind).is_none())
}

/// Lists the secrets that differ. `patches` are the patches that `new` was made with.
pub fn changed_secrets(
    old: &MachineConfig,
    new: &MachineConfig,
    patches: &[Rc<Patch>],
) -> Vec<ChangedSecret> {
    // A worker has an empty key, or none, beside each certificate.
    let parts = |config: &MachineConfig, path| match config.get(path) {
        Some(pair @ Value::Map(_)) => ["crt", "key"].map(|key| pair.get(key).map(Value::text)),
        other => [other.filter(|value| **value != Value::Null).map(Value::text), None],
    };
    let fields = SECRETS.into_iter().filter(|&(path, source)| {
        let [from, to] =
            [old, new].map(|config| parts(config, path).map(Option::unwrap_or_default));
        // Adding the AES-CBC key is harmless. Beside the secretbox key, it only lets the API server
        // read older Secrets.
        let is_added_for_reading = source == AESCBC && from.concat().is_empty();
        from != to && !is_added_for_reading
    });
    let documents = KEY_DOCUMENTS.into_iter().filter(|kind| {
        old.document(kind).is_some_and(|document| new.document(kind) != Some(document))
    });
    fields
        .map(|(path, source)| ChangedSecret {
            field: path.join("."),
            source: Some(source),
            patched_at: patch::locate(patches, &Field::main(path)),
        })
        .chain(documents.map(|kind| ChangedSecret {
            field: kind.into(),
            source: None,
            patched_at: None,
        }))
        .collect()
}
