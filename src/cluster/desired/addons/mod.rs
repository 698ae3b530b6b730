//! Add-ons: Helm releases, and for presets the machine config that they need.

mod values;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::LazyLock;

use serde::Deserialize;
use serde::de::IgnoredAny;

use self::values::Context;
use super::DesiredNode;
use super::nodes::{NodeEntry, NodeList};
use crate::error::{self, Error, Result};
use crate::model::{Digest, Name, is_dns_name};
use crate::project::{AddonSpec, Cni, Role};
use crate::secret::Secret;
use crate::suggest;
use crate::talos::config::Cluster;
use crate::talos::patch::Patch;
use crate::yaml::{self, Document, Value};

macro_rules! presets {
    ($($name:literal)*) => { [$(($name, include_str!(concat!("../../../../images/addons/", $name, ".yaml")))),*] };
}

/// In the order in which they are installed.
const PRESETS: [(&str, &str); 9] = presets!("cilium" "talos-ccm" "proxmox-ccm" "hcloud-ccm" "metrics-server" "kubelet-csr-approver" "proxmox-csi" "hcloud-csi" "local-path");
pub const CONTROLLERS: [&str; 3] = ["talos-ccm", "proxmox-ccm", "hcloud-ccm"];
const APPROVER: &str = "kubelet-csr-approver";
/// The entry of an add-on that another brings along.
static UNLISTED: LazyLock<AddonSpec> = LazyLock::new(AddonSpec::default);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Preset {
    /// The type of target whose nodes it is for.
    target: Option<String>,
    release: Chart,
    #[serde(rename = "patch")]
    _patch: Option<IgnoredAny>,
    #[serde(rename = "controlPlanePatch")]
    _control_plane_patch: Option<IgnoredAny>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Chart {
    #[serde(skip)]
    pub name: String,
    pub chart: String,
    pub repo: Option<String>,
    pub version: Option<String>,
    pub namespace: String,
    pub privileged: bool,
    /// The name of the Secret that holds its cloud token.
    pub secret: Option<String>,
    #[serde(rename = "values")]
    _values: Option<IgnoredAny>,
}

pub struct Addon<'a> {
    pub name: &'a str,
    spec: &'a AddonSpec,
    preset: Option<(Preset, Document)>,
}

pub struct Addons<'a>(Vec<Addon<'a>>);

/// What the load stage has read from the files that add-ons name, by add-on.
#[derive(Default)]
pub struct AddonFiles<'a> {
    pub values: BTreeMap<&'a str, Value>,
    pub charts: BTreeMap<&'a str, LocalChart>,
}

pub struct LocalChart {
    /// Absolute, because helm runs in another folder.
    pub path: String,
    /// It covers the names and contents of all of the chart's files.
    pub digest: String,
}

pub struct Release {
    pub chart: Chart,
    pub values: Secret,
    pub secret: BTreeMap<&'static str, Secret>,
    /// Of all of the above, and of a local chart's files.
    pub digest: String,
    /// Nodes may not get healthy without it. Any other may have hooks that need them to be.
    pub is_early: bool,
}

impl Release {
    pub fn name(&self) -> &str {
        &self.chart.name
    }

    /// Whether it is a cloud controller for that node. A cloud's own knows only its own machines.
    pub fn initialises(&self, node: &DesiredNode) -> bool {
        CONTROLLERS.contains(&self.name()) && (self.name() == "talos-ccm" || node.machine.is_some())
    }
}

impl<'a> Addons<'a> {
    pub fn read(node_list: &NodeList<'a>) -> Result<Self> {
        let mut entries: BTreeMap<&str, &AddonSpec> =
            node_list.spec.addons.iter().map(|(name, spec)| (name.as_ref(), spec)).collect();
        let needs_approver =
            entries.contains_key("metrics-server") && !entries.contains_key("talos-ccm");
        if needs_approver {
            entries.entry(APPROVER).or_insert(&UNLISTED);
        }
        let rank = |name: &str| PRESETS.iter().position(|(preset, _)| *preset == name);
        let mut addons = error::all(entries.into_iter().map(|(name, spec)| {
            // Projects have listed a chart of their own under this name, in a namespace of its own.
            let is_own_chart = name == APPROVER && spec.chart.is_some() && !needs_approver;
            let text = rank(name).filter(|_| !is_own_chart).map(|at| PRESETS[at].1);
            let document = text
                .map(|text| Document::parse(&format!("the preset {name}"), text.into()))
                .transpose()?;
            let preset = document
                .map(|document| Ok::<_, Error>((document.decode()?, document)))
                .transpose()?;
            let addon = Addon { name, spec, preset };
            addon
                .check(node_list)
                .map(|()| addon)
                .map_err(|error| error.at(node_list.locate(&["addons", name])))
        }))?;
        addons.sort_by_key(|addon| {
            addon.preset.as_ref().and(rank(addon.name)).unwrap_or(PRESETS.len())
        });
        let addons = Self(addons);
        let controllers: Vec<&str> =
            CONTROLLERS.into_iter().filter(|name| addons.has(name)).collect();
        match controllers[..] {
            _ if addons.has("cilium") && node_list.spec.network.cni == Some(Cni::Flannel) => {
                Err(node_list.refuse(
                    &["network", "cni"],
                    "Cilium and Flannel would fight over the pods",
                    "remove `cni`",
                ))
            }
            ["talos-ccm", "hcloud-ccm"] => Err(node_list.refuse(
                &["addons"],
                "talos-ccm and hcloud-ccm would both initialise the nodes",
                "keep hcloud-ccm",
            )),
            _ => Ok(addons),
        }
    }

    pub fn has(&self, preset: &str) -> bool {
        self.0.iter().any(|addon| addon.name == preset)
    }

    /// A chart that is no preset may be one, for all we know.
    pub fn may_have_controller(&self, entry: &NodeEntry) -> bool {
        self.0.iter().any(|addon| {
            addon.preset.is_none() || CONTROLLERS.contains(&addon.name) && addon.is_for(entry)
        })
    }

    pub fn may_have_approver(&self) -> bool {
        self.has("talos-ccm")
            || self.has(APPROVER)
            || self.0.iter().any(|addon| addon.preset.is_none())
    }

    /// They come before the project's own.
    pub fn patches(&self, entry: &NodeEntry) -> Result<Vec<Rc<Patch>>> {
        let keys = &["patch", "controlPlanePatch"]
            [..if entry.pool.role == Role::ControlPlane { 2 } else { 1 }];
        let documents = self
            .0
            .iter()
            .filter(|addon| addon.is_for(entry))
            .filter_map(|addon| addon.preset.as_ref());
        let written = documents.flat_map(|(_, document)| {
            keys.iter().filter_map(|key| document.value(&[key]).zip(document.locate(&[key])))
        });
        written.map(|patch| Patch::new([patch]).map(Rc::new)).collect()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Addon<'a>> {
        self.0.iter()
    }

    pub fn releases(
        &self,
        node_list: &NodeList,
        cluster: &Cluster,
        files: &AddonFiles,
    ) -> Result<Vec<Release>> {
        error::all(self.0.iter().map(|addon| {
            let (project, spec, own_values) = (node_list.project, addon.spec, &files.values);
            let context = Context { project, node_list, cluster, addons: self, spec, own_values };
            let release = addon.release(&context, files.charts.get(addon.name));
            release.map_err(|error| error.at(node_list.locate(&["addons", addon.name])))
        }))
    }
}

impl Addon<'_> {
    fn is_for(&self, entry: &NodeEntry) -> bool {
        let kind = self.preset.as_ref().and_then(|(recipe, _)| recipe.target.as_ref());
        kind.is_none_or(|kind| entry.target.is_some_and(|(_, target)| target.type_name() == kind))
    }

    fn check(&self, node_list: &NodeList) -> Result<()> {
        let (name, spec) = (self.name, self.spec);
        let is_label = |text: &str| {
            is_dns_name(text) && !text.contains(|c: char| c == '.' || c.is_ascii_uppercase())
        };
        if self.preset.is_none() && spec.chart.is_none() {
            let hint = suggest::choice(name, PRESETS.map(|(preset, _)| preset));
            return Err(
                Error::input(format!("`{name}` is no preset, and has no `chart`")).hint(hint)
            );
        }
        if !is_label(name)
            || !spec.namespace.as_ref().is_none_or(|namespace| is_label(namespace.as_ref()))
        {
            return Err(Error::input("Kubernetes does not take that name or namespace")
                .hint("use lower-case letters, digits and `-`"));
        }
        match node_list.entries.iter().any(|entry| self.is_for(entry)) {
            true => Ok(()),
            false => {
                Err(Error::input(format!("{name} is for a cloud that no node is on"))
                    .hint("remove it"))
            }
        }
    }

    fn release(&self, context: &Context, local: Option<&LocalChart>) -> Result<Release> {
        let Context { node_list, own_values, .. } = context;
        let mut chart = self.chart();
        let is_pinned = chart.version.is_some() || chart.chart.ends_with(".tgz");
        if let Some(local) = local {
            (chart.chart, chart.version) = (local.path.clone(), None);
        } else if !chart.is_local() && !is_pinned {
            return Err(Error::input(format!("{} needs its `version`", self.name))
                .hint("without one, each run could install another"));
        }
        let values =
            self.preset.as_ref().and_then(|(_, document)| document.value(&["release", "values"]));
        let (derived, secret) = context.for_preset(self.name)?;
        let mut values = values.unwrap_or(Value::Map(Vec::new()));
        values::merge(&mut values, derived.into());
        if let Some(own) = own_values.get(self.name) {
            values::merge(&mut values, own.clone());
        }
        let values = Secret::new(yaml::emit(&values));
        let exposed: Vec<_> =
            secret.iter().map(|(key, value)| (key, Secret::expose(value))).collect();
        // A local chart counts by its files, so that another checkout does not upgrade it.
        let source = local
            .map(|local| &local.digest)
            .filter(|digest| !digest.is_empty())
            .unwrap_or(&chart.chart);
        let inputs = serde_json::json!([
            source,
            chart.repo,
            chart.version,
            chart.privileged,
            values.expose(),
            exposed
        ]);
        let digest = Digest::of(format!("{} {inputs}", node_list.allocations.cluster_id)).short(32);
        Ok(Release { chart, values, secret, digest, is_early: self.preset.is_some() })
    }

    /// The preset's chart, with the project's keys laid over it.
    pub fn chart(&self) -> Chart {
        let (spec, name) = (self.spec, self.name.to_owned());
        let mut chart = match &self.preset {
            Some((preset, _)) => Chart { name, ..preset.release.clone() },
            None => Chart { namespace: name.clone(), name, ..Chart::default() },
        };
        if let Some(own) = &spec.chart {
            (chart.chart, chart.repo) = (own.clone(), None);
        }
        chart.repo = spec.repo.clone().or(chart.repo.take());
        chart.version = spec.version.clone().or(chart.version.take());
        chart.namespace = spec.namespace.as_ref().map_or(chart.namespace.clone(), Name::to_string);
        chart.privileged = spec.privileged.unwrap_or(chart.privileged);
        chart
    }
}

impl Chart {
    /// Whether `chart` is a path, and not the name of a chart in a repository or registry.
    pub fn is_local(&self) -> bool {
        self.repo.is_none() && !self.chart.contains("://")
    }
}
