//! The manifests that a control plane's config asks for, by the ids that Talos gives them. A listed
//! URL is its own id, because the number that Talos puts before it differs between versions.

use std::collections::BTreeMap;

use super::MachineConfig;
use crate::yaml::Value;

pub const FLANNEL_MANIFEST: &str = "05-flannel";
/// Every control plane has this manifest, once it has generated any.
const BOOTSTRAP_TOKEN_MANIFEST: &str = "00-kubelet-bootstrapping-token";

const URL_LISTS: [&[&str]; 3] = [
    &["cluster", "network", "cni", "urls"],
    &["cluster", "externalCloudProvider", "manifests"],
    &["cluster", "extraManifests"],
];

impl MachineConfig {
    /// The text of each inline manifest.
    pub fn inline_manifests(&self) -> BTreeMap<String, String> {
        let listed =
            self.items(&["cluster", "inlineManifests"]).iter().map(|own| (own, "contents"));
        let documents = self.documents_of("KubeInlineManifestConfig").map(|own| (own, "manifest"));
        let entries = listed.chain(documents).map(|(manifest, key)| {
            let text = |key| manifest.get(key).map(Value::text).unwrap_or_default();
            (format!("99-{}", text("name")), text(key))
        });
        entries.collect()
    }

    /// The manifests that the node downloads.
    pub fn external_manifests(&self) -> Vec<String> {
        let listed = URL_LISTS.iter().flat_map(|path| self.items(path)).map(Value::text);
        let documents =
            self.documents_of("KubeExternalManifestConfig").filter_map(|own| own.get("name"));
        listed.chain(documents.map(|name| format!("99-{}", name.text()))).collect()
    }

    /// The manifests that a control plane with this config is sure to have. It has some more, which
    /// depend on its Talos version.
    pub fn manifests(&self) -> Vec<String> {
        let built_in = [
            (BOOTSTRAP_TOKEN_MANIFEST, true),
            (FLANNEL_MANIFEST, self.has_flannel()),
            ("10-kube-proxy", self.runs("proxy", "KubeProxyConfig")),
            ("11-core-dns", self.runs("coreDNS", "KubeCoreDNSConfig")),
            ("11-core-dns-svc", self.runs("coreDNS", "KubeCoreDNSConfig")),
        ];
        let built_in = built_in.into_iter().filter(|(_, is_on)| *is_on).map(|(id, _)| id.into());
        built_in
            .chain(self.inline_manifests().into_keys())
            .chain(self.external_manifests())
            .collect()
    }

    /// In the shape of contract v1.14, a missing document may mean either on or off.
    fn runs(&self, section: &str, kind: &str) -> bool {
        let is_named = !self.has_documents_shape()
            || self.document(kind).is_some()
            || self.main().at(&["cluster", section]).is_some();
        is_named && !self.is_on(&["cluster", section, "disabled"])
    }
}
