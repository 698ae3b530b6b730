//! A node's machine config. Only `talos` knows its paths and document kinds; other code asks by
//! meaning, as with [`MachineConfig::installer`].

mod field;
mod fixups;
pub(super) mod links;
mod own_link;
mod pattern;
mod settings;
pub(super) mod subnets;
mod v1alpha1;

use std::net::IpAddr;

pub(super) use self::field::{DocumentId, Field, MAIN};
use self::links::Links;
pub(super) use self::pattern::matches;
pub use self::settings::{Cluster, Link, Node};
use crate::error::Result;
use crate::model::first_label;
use crate::secret::Secret;
use crate::yaml::{self, Document, Value};

/// Config paths that the hints of other modules name.
pub const REGISTER_WITH_FQDN: &str = "machine.kubelet.registerWithFQDN";
pub const ETCD_IMAGE: &str = "cluster.etcd.image";
/// A partial config that only repeats a default. Talos loads it, and goes on to maintenance mode.
pub const PLACEHOLDER_CONFIG: &str =
    "apiVersion: v1alpha1\nkind: NetworkDefaultActionConfig\ningress: accept\n";
pub const CLUSTER_LABEL: &str = "talosimg/cluster";
/// The label that holds a node's own name. On a node that was made from a copy of another's config,
/// the label differs from the node's name.
pub const NODE_LABEL: &str = "talosimg/node";
pub const BALANCER_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

/// The v1alpha1 document first, then the others.
pub struct MachineConfig(pub(super) Vec<Value>);

impl MachineConfig {
    /// Parses the config that a node runs. Another tool may have written it.
    pub fn parse(text: &Secret) -> Result<Self> {
        let documents = Document::parse_all("the node's config".as_ref(), text.expose().into())?;
        let mut documents: Vec<Value> =
            documents.iter().map(|document| document.as_written().0).collect();
        documents.sort_by_key(|document| document.get("kind").is_some());
        Ok(Self(documents))
    }

    /// Whether the installer builds GRUB's command line from the config. It does unless the config
    /// tells it to use the image's command line.
    pub fn makes_grub_command_line(&self) -> bool {
        self.get(&["machine", "install", "grubUseUKICmdline"]) != Some(&Value::Bool(true))
    }

    /// Adds kernel arguments before those that patches have added.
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
    pub(super) fn get(&self, path: &[&str]) -> Option<&Value> {
        self.0.first()?.at(path)
    }

    /// The items of the list at `path` in the v1alpha1 document.
    pub(super) fn items(&self, path: &[&str]) -> &[Value] {
        self.get(path).map_or(&[], Value::items)
    }

    /// Whether the boolean at `path` in the v1alpha1 document is true.
    pub(super) fn is_on(&self, path: &[&str]) -> bool {
        self.get(path).and_then(Value::as_bool) == Some(true)
    }

    /// One of the `extraArgs` of a component below `cluster`.
    pub(super) fn flag(&self, component: &str, name: &str) -> Option<String> {
        self.get(&["cluster", component, "extraArgs", name]).map(Value::text)
    }

    pub(super) fn kubelet_flag(&self, name: &str) -> Option<String> {
        self.get(&["machine", "kubelet", "extraArgs", name]).map(Value::text)
    }

    pub(super) fn documents(&self) -> &[Value] {
        &self.0
    }

    pub fn hostname(&self) -> Option<&str> {
        let document =
            self.document("HostnameConfig").and_then(|document| document.get("hostname"));
        document.or(self.get(&["machine", "network", "hostname"]))?.as_str()
    }

    /// The first label of the host name, which is the node's member name in etcd.
    pub fn short_hostname(&self) -> Option<&str> {
        self.hostname().map(first_label)
    }

    pub fn kubernetes_name(&self) -> Option<&str> {
        match self.get(&["machine", "kubelet", "registerWithFQDN"]) {
            Some(Value::Bool(true)) => self.hostname(),
            _ => self.short_hostname(),
        }
    }

    pub fn installer(&self) -> Option<&str> {
        self.get(&["machine", "install", "image"])?.as_str()
    }

    /// Whether a patch chooses etcd's image, so that a Talos upgrade leaves etcd's version alone.
    pub fn pins_etcd_image(&self) -> bool {
        self.get(&["cluster", "etcd", "image"]).is_some()
    }

    /// Whether this config assigns `ip` to the node, as opposed to DHCP or the platform assigning
    /// it.
    pub fn has_static_address(&self, ip: IpAddr) -> bool {
        Links::of(self).iter().any(|link| link.ips().any(|own| own == ip))
    }

    /// Whether Talos installs a network plug-in, without which no node becomes Ready.
    pub fn has_cni(&self) -> bool {
        self.get(&["cluster", "network", "cni", "name"]).and_then(Value::as_str) != Some("none")
    }

    pub(super) fn document(&self, kind: &str) -> Option<&Value> {
        self.0.iter().find(|document| kind_of(document) == kind)
    }

    pub(super) fn documents_of(&self, kind: &'static str) -> impl Iterator<Item = &Value> {
        self.0.iter().filter(move |document| kind_of(document) == kind)
    }

    pub fn text(&self) -> Secret {
        Secret::new(self.0.iter().map(yaml::emit).collect::<Vec<_>>().join("---\n"))
    }
}

/// A document's `kind`. It is empty for the v1alpha1 document.
pub(super) fn kind_of(document: &Value) -> &str {
    document.get("kind").and_then(Value::as_str).unwrap_or_default()
}
