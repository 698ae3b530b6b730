//! The container images that a node pulls because of its config.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::LazyLock;

use serde::Deserialize;

use super::config::MachineConfig;
use crate::error::Result;
use crate::model::TalosVersion;
use crate::yaml::{self, Document, Value};

#[derive(Deserialize)]
struct Defaults {
    checked: Vec<TalosVersion>,
    since: BTreeMap<TalosVersion, BTreeMap<String, String>>,
}

static DEFAULTS: LazyLock<Defaults> =
    LazyLock::new(|| yaml::built_in(include_str!("default_images.yaml")));

/// The release whose default images stand in for those of `talos`, if talosimg does not know them.
pub fn assumed_release(talos: &TalosVersion) -> Option<&'static TalosVersion> {
    let checked = DEFAULTS.checked.iter().rfind(|own| own.minor() <= talos.minor())?;
    (checked < talos).then_some(checked)
}

/// Adds the value of every `image` key in some YAML, such as a Kubernetes object.
fn add_named_in(value: &Value, images: &mut BTreeSet<String>) {
    for (key, value) in value.entries() {
        let image = value.as_str().filter(|text| key.as_str() == Some("image") && !text.is_empty());
        images.extend(image.map(String::from));
        add_named_in(value, images);
    }
    value.items().iter().for_each(|item| add_named_in(item, images));
}

/// The images that the objects in a manifest name.
pub fn of_manifest(name: &str, text: String) -> Result<BTreeSet<String>> {
    let mut images = BTreeSet::new();
    for document in Document::parse_all(Path::new(name), text)? {
        // A schema describes an `image` field, and may have an example of one.
        let object = document.as_written().0;
        if object.get("kind").and_then(Value::as_str) != Some("CustomResourceDefinition") {
            add_named_in(&object, &mut images);
        }
    }
    Ok(images)
}

pub fn of_node(config: &MachineConfig, talos: &TalosVersion) -> Result<BTreeSet<String>> {
    let mut images = BTreeSet::new();
    config.documents().iter().for_each(|document| add_named_in(document, &mut images));
    if config.is_on(&["cluster", "proxy", "disabled"]) {
        config.get(&["cluster", "proxy", "image"]).map(|image| images.remove(&image.text()));
    }
    for (id, text) in config.inline_manifests() {
        images.extend(of_manifest(&id, text)?);
    }
    let is_control_plane = config.is_control_plane();
    let has_flannel = is_control_plane && config.has_flannel();
    let is_pulled = |name: &str| match name {
        "etcd" => is_control_plane && !config.pins_etcd_image(),
        "coredns" => {
            is_control_plane
                && !config.is_on(&["cluster", "coreDNS", "disabled"])
                && config.get(&["cluster", "coreDNS", "image"]).is_none()
        }
        "flannel" | "flannelPlugins" => has_flannel,
        "networkPolicies" => {
            has_flannel
                && config.is_on(&[
                    "cluster",
                    "network",
                    "cni",
                    "flannel",
                    "kubeNetworkPoliciesEnabled",
                ])
        }
        _ => true,
    };
    let defaults =
        BTreeMap::from_iter(DEFAULTS.since.range(..=talos).flat_map(|(_, changes)| changes));
    let pulled = defaults.into_iter().filter(|(name, image)| !image.is_empty() && is_pulled(name));
    images.extend(pulled.map(|(_, image)| image.clone()));
    Ok(images)
}
