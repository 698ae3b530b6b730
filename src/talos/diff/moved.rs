//! Leaves out of a move's diff what has only changed its place.

use super::SHAPE;
use super::flatten::{Paths, Scalar};
use crate::talos::config::manifest_name;
use crate::talos::schema::successors::{Form, MovedField};

/// These hold the cluster's keys in another encoding. The plan's guards compare them.
const KEYS: [&str; 9] = [
    "cluster.aescbcEncryptionSecret",
    "cluster.aggregatorCA.",
    "cluster.ca.",
    "cluster.secretboxEncryptionSecret",
    "cluster.serviceAccount.",
    "KubeAPIServerCAConfig.",
    "KubeAggregatorCAConfig.",
    "KubeEtcdEncryptionConfig.",
    "KubeServiceAccountConfig.issuer.",
];

/// Gives each setting of `from` its path in the shape of contract v1.14, unless `to` keeps the old one.
pub fn align(from: &mut Paths, to: &mut Paths) {
    for (path, values) in std::mem::take(from) {
        let path = new_path(&path).filter(|_| !to.contains_key(&path)).unwrap_or(path);
        from.insert(path, values);
    }
    for (side, shape) in [(from, "v1alpha1"), (to, "v1.14")] {
        side.retain(|path, _| !is_header(path) && !KEYS.iter().any(|key| path.starts_with(key)));
        side.insert(SHAPE.into(), vec![Scalar::new(&shape.into(), None)]);
    }
}

fn is_header(path: &str) -> bool {
    let own_key = path.rsplit_once('.').filter(|(document, _)| {
        document.starts_with(char::is_uppercase)
            && !document.split('[').next().unwrap_or_default().contains('.')
            && (document.ends_with(']') || !document.contains('['))
    });
    own_key.is_some_and(|(_, key)| matches!(key, "apiVersion" | "kind" | "name"))
}

fn new_path(path: &str) -> Option<String> {
    if let Some(rest) = path.strip_prefix("cluster.apiServer.admissionControl") {
        return Some(format!("KubeAdmissionControlConfig{rest}"));
    }
    if let Some((name, key)) =
        path.strip_prefix("cluster.inlineManifests[").and_then(|it| it.rsplit_once("]."))
    {
        let key = key.replace("contents", "manifest");
        return Some(format!("KubeInlineManifestConfig[{}].{key}", manifest_name(name)));
    }
    MovedField::all().filter(|field| field.form == Form::Same).find_map(|field| {
        let rest = path.strip_prefix(&field.old.to_string())?;
        let dot = if field.new.keys().is_empty() { "" } else { "." };
        (rest.is_empty() || rest.starts_with(['.', '[']))
            .then(|| format!("{}{dot}{}{rest}", field.document.kind, field.new))
    })
}
