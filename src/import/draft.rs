//! The new project while it is put together, and its text.

use url::Url;

use super::output::Output;
use super::patch_text::Carried;
use crate::error::{Error, Location, Result};
use crate::model::{Host, KUBERNETES_PORT, Minor, TalosVersion};
use crate::project::{FORMAT_VERSION, Role, SCHEMA_FILE};
use crate::yaml::{self, Value};

pub struct Draft {
    pub name: String,
    pub talos: TalosVersion,
    pub kubernetes: Option<String>,
    pub contract: Minor,
    pub factory: Option<String>,
    pub secrets: Option<String>,
    pub endpoint: Option<Host>,
    pub network: Value,
    pub schedules_on_control_planes: bool,
    pub manifests: Vec<String>,
    pub vars: Vec<(Value, Value)>,
    pub vars_from: Vec<String>,
    pub vars_from_env: Vec<String>,
    pub patches: Vec<String>,
    /// The patches of the control planes' pools, and those of the workers' pools.
    pub role_patches: [Vec<String>; 2],
    pub nodes: Vec<Node>,
}

pub struct Node {
    pub name: String,
    pub role: Role,
    pub address: Option<String>,
    pub platform: String,
    /// Set if it is not the project's.
    pub talos: Option<TalosVersion>,
    pub image: Image,
    pub install_disk: Option<Value>,
    pub vars: Vec<(Value, Value)>,
    pub patches: Vec<String>,
}

#[derive(Clone, PartialEq)]
pub struct Image {
    /// A file or an id. None for the empty schematic.
    pub schematic: Option<String>,
    pub arch: Option<String>,
    pub secureboot: bool,
}

/// The architecture that a schematic implies. Every overlay is for an arm64 board.
pub fn arch_of(schematic: &Value) -> Option<String> {
    schematic.get("overlay")?.get("name").map(|_| "arm64".into())
}

pub fn paths(patches: &[Carried]) -> Vec<String> {
    patches.iter().map(|patch| patch.path.clone()).collect()
}

/// Splits the endpoint's URL into its host, and whether talosimg would spell the URL differently.
pub fn endpoint(url: &str, place: Option<Location>, output: &mut Output) -> Result<(Host, bool)> {
    let invalid =
        || Error::input("the endpoint is not a URL like https://192.0.2.10:6443").at(place.clone());
    let parsed = Url::parse(url).map_err(|_| invalid())?;
    let host =
        parsed.host_str().and_then(|host| host.trim_matches(['[', ']']).parse::<Host>().ok());
    let host = host.ok_or_else(invalid)?;
    if parsed.port() != Some(KUBERNETES_PORT) {
        let what = format!(
            "the nodes keep this endpoint, and talosimg's own kubeconfig uses its port {KUBERNETES_PORT}"
        );
        output.skip(
            place,
            what,
            "if that port is closed there, set `endpoint.host` to a control plane",
        );
    }
    let differs = url != format!("https://{}", host.with_port(KUBERNETES_PORT));
    Ok((host, differs))
}

/// Splits `patches` into those that may run before all of `others`, and those that must stay after.
pub fn split_by_order(patches: Vec<Carried>, others: &[&Carried]) -> (Vec<Carried>, Vec<Carried>) {
    let (mut early, mut late) = (Vec::new(), Vec::<Carried>::new());
    for patch in patches {
        let may_move =
            others.iter().copied().chain(&late).all(|other| patch.is_independent_of(other));
        if may_move { &mut early } else { &mut late }.push(patch);
    }
    (early, late)
}

fn text(text: impl ToString) -> Option<Value> {
    Some(Value::String(text.to_string()))
}

fn texts(items: &[String]) -> Option<Value> {
    (!items.is_empty()).then(|| Value::List(items.iter().cloned().map(Value::String).collect()))
}

fn unless_empty(entries: Vec<(Value, Value)>) -> Option<Value> {
    (!entries.is_empty()).then_some(Value::Map(entries))
}

fn distinct<T: PartialEq>(items: impl Iterator<Item = T>) -> Vec<T> {
    items.fold(Vec::new(), |mut seen, item| {
        if !seen.contains(&item) {
            seen.push(item);
        }
        seen
    })
}

impl Draft {
    pub fn has_workers(&self) -> bool {
        self.nodes.iter().any(|node| node.role == Role::Worker)
    }

    pub fn text(&self, source: &str, needs_variables: bool) -> String {
        let images = distinct(self.nodes.iter().map(|node| &node.image));
        let image_name = |image: &Image| {
            let number = images.iter().position(|own| *own == image).filter(|_| images.len() > 1);
            number.map(|number| format!("node-{}", number + 1))
        };
        let image_entries = images.iter().map(|image| {
            let keys = [
                ("schematic", image.schematic.as_ref().and_then(text)),
                ("arch", image.arch.as_ref().and_then(text)),
                ("secureboot", image.secureboot.then_some(Value::Bool(true))),
            ];
            (Value::String(image_name(image).unwrap_or("node".into())), Value::map(keys))
        });
        let platforms = distinct(self.nodes.iter().map(|node| node.platform.as_str()));
        let targets = platforms.iter().map(|own| {
            (*own, Some(Value::map([("type", text("existing")), ("platform", text(own))])))
        });
        let has_no_source = self.vars_from.is_empty() && self.vars_from_env.is_empty();
        let vars = unless_empty(self.vars.clone())
            .or((needs_variables && has_no_source).then(|| Value::Map(Vec::new())));
        let is_default = self.schedules_on_control_planes != self.has_workers();
        let cluster = Value::map([
            ("name", text(&self.name)),
            ("kubernetes", self.kubernetes.as_ref().and_then(text)),
            ("contract", text(self.contract)),
            ("secrets", self.secrets.as_ref().and_then(text)),
            ("endpoint", self.endpoint.as_ref().map(|host| Value::map([("host", text(host))]))),
            ("network", unless_empty(self.network.entries().into())),
            (
                "allowSchedulingOnControlPlanes",
                (!is_default).then_some(Value::Bool(self.schedules_on_control_planes)),
            ),
            ("manifests", texts(&self.manifests)),
            ("vars", vars),
            ("varsFrom", texts(&self.vars_from)),
            ("varsFromEnv", texts(&self.vars_from_env)),
            ("patches", texts(&self.patches)),
            ("pools", Some(self.pools(platforms.len() > 1, &image_name))),
        ]);
        let project = Value::map([
            ("version", Some(Value::Integer(FORMAT_VERSION.into()))),
            ("talos", text(&self.talos)),
            ("factory", self.factory.as_ref().and_then(text)),
            ("images", Some(Value::Map(image_entries.collect()))),
            ("targets", Some(Value::map(targets))),
            ("cluster", Some(cluster)),
        ]);
        format!(
            "# yaml-language-server: $schema={SCHEMA_FILE}\n# Imported from {source}.\n{}",
            yaml::emit(&project)
        )
    }

    /// The nodes of a pool share their role, their platform and their Talos version.
    fn pools(&self, names_target: bool, image_name: &dyn Fn(&Image) -> Option<String>) -> Value {
        let kind_of = |node: &Node| (node.role, node.platform.clone(), node.talos.clone());
        let kinds = distinct(self.nodes.iter().map(kind_of));
        let pools = kinds.iter().enumerate().map(|(at, kind @ (role, platform, talos))| {
            let nodes = Vec::from_iter(self.nodes.iter().filter(|node| kind_of(node) == *kind));
            let image = nodes.first().and_then(|first| image_name(&first.image));
            let entries = nodes.iter().map(|node| {
                let keys = [
                    ("address", node.address.as_ref().and_then(text)),
                    (
                        "image",
                        image_name(&node.image)
                            .filter(|own| Some(own) != image.as_ref())
                            .and_then(text),
                    ),
                    ("installDisk", node.install_disk.clone()),
                    ("vars", unless_empty(node.vars.clone())),
                    ("patches", texts(&node.patches)),
                ];
                (node.name.as_str().into(), Value::map(keys))
            });
            let pool = Value::map([
                ("role", text(role.as_str())),
                ("target", text(platform).filter(|_| names_target)),
                ("talos", talos.as_ref().and_then(text)),
                ("image", image.as_ref().and_then(text)),
                ("patches", texts(&self.role_patches[usize::from(*role == Role::Worker)])),
                ("nodes", Some(Value::Map(entries.collect()))),
            ]);
            let earlier = kinds[..at].iter().filter(|(own, ..)| own == role).count();
            let suffix = if earlier == 0 { String::new() } else { format!("-{}", earlier + 1) };
            (Value::String(format!("{}{suffix}", role.as_str())), pool)
        });
        Value::Map(pools.collect())
    }
}
