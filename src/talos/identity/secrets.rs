//! Compares the keys and tokens of two configs, each of either shape.

use std::rc::Rc;

use crate::error::Location;
use crate::talos::config::{Field, MachineConfig};
use crate::talos::patch::{self, Patch};
use crate::talos::pki::pem_text;
use crate::talos::schema::successors::MovedField;
use crate::yaml::Value;

/// The path of each CA, key and token in a v1alpha1 document, with its name in the secrets file.
const SECRETS: [(&[&str], &str); 9] = [
    (&["machine", "token"], "trustdinfo.token"),
    (&["machine", "ca"], "certs.os"),
    (&["cluster", "id"], "cluster.id"),
    (&["cluster", "secret"], "cluster.secret"),
    (&["cluster", "token"], "secrets.bootstraptoken"),
    (&["cluster", "ca"], "certs.k8s"),
    (&["cluster", "aggregatorCA"], "certs.k8saggregator"),
    (&["cluster", "serviceAccount"], "certs.k8sserviceaccount"),
    (&["cluster", "etcd", "ca"], "certs.etcd"),
];

/// The keys that encrypt Secrets, in the order in which Talos lists them. Each has its provider, its
/// name there, its path in a v1alpha1 document, and its name in the secrets file.
const ENCRYPTION: [(&str, &str, [&str; 2], &str); 2] = [
    (
        "secretbox",
        "key2",
        ["cluster", "secretboxEncryptionSecret"],
        "secrets.secretboxencryptionsecret",
    ),
    ("aescbc", "key1", ["cluster", "aescbcEncryptionSecret"], "secrets.aescbcencryptionsecret"),
];

/// A secret that differs between two configs.
pub struct ChangedSecret {
    /// The secret's path in the new config.
    pub field: String,
    /// The secret's name in the secrets file.
    pub source: &'static str,
    /// Where a patch sets the new value, if one does.
    pub patched_at: Option<Location>,
}

/// One way in which the API server can read the stored objects of one resource.
#[derive(PartialEq)]
struct EncryptionKey {
    resource: String,
    provider: String,
    name: String,
    secret: String,
}

/// Lists the secrets that differ. `patches` are the patches that `new` was made with.
pub fn changed_secrets(
    old: &MachineConfig,
    new: &MachineConfig,
    patches: &[Rc<Patch>],
) -> Vec<ChangedSecret> {
    let fields = SECRETS.into_iter().filter(|(path, _)| parts(old, path) != parts(new, path));
    let [from, to] = [old, new].map(encryption_keys);
    let keys = ENCRYPTION.iter().filter(|(provider, name, ..)| {
        let is_this = |key: &&EncryptionKey| key.provider == *provider && key.name == *name;
        // An added key is harmless unless it comes first, and so encrypts what other control planes
        // cannot read yet.
        from.iter().filter(is_this).any(|key| !to.contains(key))
            || !from.is_empty() && to.first().filter(is_this).is_some_and(|key| !from.contains(key))
    });
    let changed = fields.chain(keys.map(|(_, _, path, source)| (&path[..], *source)));
    changed
        .map(|(path, source)| ChangedSecret {
            field: new.spelling(path),
            source,
            patched_at: patch::locate(patches, &Field::main(path)),
        })
        .collect()
}

/// Names a provider or key, other than those of the secrets file, that only `old` can read with.
pub fn lost_encryption_key(old: &MachineConfig, new: &MachineConfig) -> Option<String> {
    let kept = encryption_keys(new);
    let is_own = |key: &EncryptionKey| {
        ENCRYPTION.iter().any(|(provider, name, ..)| key.provider == *provider && key.name == *name)
    };
    let lost = encryption_keys(old).into_iter().find(|key| !is_own(key) && !kept.contains(key))?;
    let key =
        if lost.name.is_empty() { String::new() } else { format!(" with the key {}", lost.name) };
    Some(format!("{} through the provider {}{key}", lost.resource, lost.provider))
}

/// Names a key that `new` would encrypt with, although a control plane with `old` cannot read it.
pub fn unreadable_first_key(old: &MachineConfig, new: &MachineConfig) -> Option<String> {
    let [from, mut firsts] = [old, new].map(encryption_keys);
    firsts.dedup_by(|later, first| later.resource == first.resource);
    let is_readable = |key: &EncryptionKey| {
        let is_plain_already = from.iter().all(|own| own.resource != key.resource);
        from.is_empty() || from.contains(key) || key.provider == "identity" && is_plain_already
    };
    let key = firsts.into_iter().find(|key| !is_readable(key))?;
    Some(format!("{} with {} {}", key.resource, key.provider, key.name).trim_end().into())
}

pub fn has_same_encryption(old: &MachineConfig, new: &MachineConfig) -> bool {
    encryption_keys(old) == encryption_keys(new)
}

/// Every config of the older shape can, and so can that of a cluster that has moved.
pub fn reads_plain_secrets(config: &MachineConfig) -> bool {
    encryption_keys(config).iter().any(|key| key.provider == "identity")
}

/// A certificate and its key as PEM, or else a token. A worker has no keys beside its certificates.
fn parts(config: &MachineConfig, path: &[&str]) -> [String; 2] {
    let text = |value: Option<&Value>| {
        value.filter(|it| **it != Value::Null).map(Value::text).unwrap_or_default()
    };
    let moved = MovedField::of(path).map(|(field, _)| field);
    let document = moved.and_then(|field| config.document(&field.document.kind));
    let parts = match (config.get(path), document) {
        (Some(pair @ Value::Map(_)), _) => ["crt", "key"].map(|key| pem_text(&text(pair.get(key)))),
        (None, Some(document)) => {
            let accepted = document.get("acceptedCAs").and_then(|list| list.items().first());
            let key = document.at(&["issuingCA", "key"]).or(document.at(&["issuer", "privateKey"]));
            [text(document.at(&["issuingCA", "cert"]).or(accepted)), text(key)]
        }
        (token, _) => [text(token), String::new()],
    };
    parts.map(|part| part.trim().into())
}

fn encryption_keys(config: &MachineConfig) -> Vec<EncryptionKey> {
    if !config.is_control_plane() {
        return Vec::new();
    }
    let key = |resource: &str, provider: &str, name: &str, secret: String| EncryptionKey {
        resource: resource.into(),
        provider: provider.into(),
        name: name.into(),
        secret,
    };
    let Some(document) = config.document("KubeEtcdEncryptionConfig") else {
        let own = ENCRYPTION.iter().filter_map(|(provider, name, path, _)| {
            let secret = config.get(path)?.as_str().filter(|secret| !secret.is_empty())?;
            Some(key("secrets", provider, name, secret.into()))
        });
        return own.chain([key("secrets", "identity", "", String::new())]).collect();
    };
    let items = |value: &'_ Value, key: &str| value.get(key).map_or(&[][..], Value::items).to_vec();
    let text = |value: &Value, key| value.get(key).map(Value::text).unwrap_or_default();
    let mut keys = Vec::new();
    for rule in document.get("config").map(|config| items(config, "resources")).unwrap_or_default()
    {
        let providers = items(&rule, "providers");
        for resource in items(&rule, "resources") {
            for (provider, settings) in providers.iter().flat_map(Value::entries) {
                // A provider with no keys, such as `identity` or `kms`, counts as one.
                let own = settings.get("keys").map_or(std::slice::from_ref(settings), Value::items);
                keys.extend(own.iter().map(|own| {
                    key(&resource.text(), &provider.text(), &text(own, "name"), text(own, "secret"))
                }));
            }
        }
    }
    keys
}
