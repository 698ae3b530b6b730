//! Compares the settings and secrets that a running cluster cannot change.
//!
//! Talos 1.14 moves most of the v1alpha1 document into separate documents, so each setting is read
//! from either shape.

mod secrets;

pub use self::secrets::{
    ChangedSecret, changed_secrets, has_same_encryption, lost_encryption_key, reads_plain_secrets,
    unreadable_first_key,
};
use super::config::{MachineConfig, subnets};
use crate::yaml::Value;

type Setting = &'static [&'static str];

const NAME: Setting = &["cluster", "clusterName"];
const ENDPOINT: Setting = &["cluster", "controlPlane", "endpoint"];

/// The settings that are fixed when a cluster is created. Changing one breaks the cluster.
const FIXED: [(&str, Setting); 5] = [
    ("endpoint", ENDPOINT),
    ("name", NAME),
    ("domain", &["cluster", "network", "dnsDomain"]),
    ("pod subnets", &subnets::PODS),
    ("service subnets", &subnets::SERVICES),
];

/// A setting that both configs have, with different values.
pub struct Difference {
    pub what: &'static str,
    pub from: String,
    pub to: String,
}

fn read(config: &MachineConfig, path: Setting) -> Option<String> {
    Some(match config.get(path)? {
        Value::List(items) => items.iter().map(Value::text).collect::<Vec<_>>().join(", "),
        scalar => scalar.text(),
    })
}

fn difference(what: &'static str, [from, to]: [Option<String>; 2]) -> Option<Difference> {
    from.zip(to).filter(|(from, to)| from != to).map(|(from, to)| Difference { what, from, to })
}

/// The cluster's name. A worker's config for Talos 1.7 has none.
pub fn name(config: &MachineConfig) -> Option<String> {
    read(config, NAME)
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

/// The issuer of service account tokens, if `new` would reject the tokens that `old` has issued.
pub fn changed_token_issuer(old: &MachineConfig, new: &MachineConfig) -> Option<Difference> {
    let account = new.document("KubeServiceAccountConfig");
    let issuer = |config: &MachineConfig| match config.document("KubeServiceAccountConfig") {
        Some(account) => account.at(&["issuer", "issuerURL"]).map(Value::text),
        None => read(config, ENDPOINT).filter(|_| account.is_some() && config.is_control_plane()),
    };
    let accepted = account.and_then(|account| account.at(&["accepted", "issuers"]));
    let is_accepted = |url: &str| accepted.is_some_and(|list| list.items().contains(&url.into()));
    difference("token issuer", [old, new].map(issuer)).filter(|changed| !is_accepted(&changed.from))
}

/// The audiences of service account tokens, if `new` accepts none of those that `old` gives them.
pub fn changed_token_audiences(old: &MachineConfig, new: &MachineConfig) -> Option<Difference> {
    let audiences = |config: &MachineConfig| {
        let Some(account) = config.document("KubeServiceAccountConfig") else {
            return Vec::from_iter(read(config, ENDPOINT).filter(|_| config.is_control_plane()));
        };
        match account.at(&["accepted", "audiences"]).map_or(&[][..], Value::items) {
            [] => Vec::from_iter(account.at(&["issuer", "issuerURL"]).map(Value::text)),
            listed => listed.iter().map(Value::text).collect(),
        }
    };
    let [from, to] = [old, new].map(audiences);
    let are_lost = !from.is_empty() && !to.is_empty() && from.iter().all(|own| !to.contains(own));
    are_lost.then(|| Difference {
        what: "token audiences",
        from: from.join(", "),
        to: to.join(", "),
    })
}
