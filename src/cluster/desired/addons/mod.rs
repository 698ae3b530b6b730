//! Add-ons: Helm releases, and for presets the machine config that they need.

mod helm;
mod values;

use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;
use std::sync::LazyLock;

use serde::Deserialize;
use serde::de::IgnoredAny;

pub use self::helm::{Change, Installer, survey};
use self::values::Context;
use super::DesiredNode;
use super::nodes::{NodeEntry, NodeList};
use crate::error::{self, Error, IoContext, Problems, Result};
use crate::model::{Digest, Name, is_dns_name};
use crate::project::{AddonSpec, Cni, Project, Role};
use crate::secret::Secret;
use crate::talos::config::Cluster;
use crate::talos::patch::Patch;
use crate::yaml::{self, Document, Value};
use crate::{sops, suggest};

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
struct Chart {
    #[serde(skip)]
    name: String,
    chart: String,
    repo: Option<String>,
    version: Option<String>,
    namespace: String,
    privileged: bool,
    /// The name of the Secret that holds its cloud token.
    secret: Option<String>,
    #[serde(rename = "values")]
    _values: Option<IgnoredAny>,
}

struct Addon<'a> {
    name: &'a str,
    spec: &'a AddonSpec,
    preset: Option<(Preset, Document)>,
}

pub struct Addons<'a>(Vec<Addon<'a>>);

pub struct Release {
    chart: Chart,
    values: Secret,
    secret: BTreeMap<&'static str, Secret>,
    /// Of all of the above, and of a local chart's files.
    digest: String,
    /// Nodes may not get healthy without it. Any other may have hooks that need them to be.
    pub is_early: bool,
}

impl Release {
    pub fn name(&self) -> &str {
        &self.chart.name
    }

    /// Whether it is a cloud controller for that node. A cloud's own knows only its own machines.
    pub fn initialises(&self, node: &DesiredNode) -> bool {
        CONTROLLERS.contains(&self.name())
            && (self.name() == "talos-ccm" || node.provision.is_some())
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

    pub async fn releases(
        &self,
        project: &Project,
        node_list: &NodeList<'_>,
        cluster: &Cluster,
    ) -> Result<Vec<Release>> {
        let at = |addon: &Addon, error: Error| error.at(node_list.locate(&["addons", addon.name]));
        let (mut own_values, mut problems) = (BTreeMap::new(), Problems::default());
        for addon in &self.0 {
            let own = addon.own_values(project).await.map_err(|error| at(addon, error));
            own_values.extend(problems.keep(own).flatten().map(|own| (addon.name, own)));
        }
        let releases = self.0.iter().map(|addon| {
            let (spec, own_values) = (addon.spec, &own_values);
            let context = Context { project, node_list, cluster, addons: self, spec, own_values };
            addon.release(&context).map_err(|error| at(addon, error))
        });
        error::both(error::all(releases), problems.finish()).map(|(releases, ())| releases)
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

    fn release(&self, context: &Context) -> Result<Release> {
        let Context { project, node_list, own_values, .. } = context;
        let (mut chart, values) = match &self.preset {
            Some((recipe, document)) => {
                (recipe.release.clone(), document.value(&["release", "values"]))
            }
            None => (Chart { namespace: self.name.into(), ..Chart::default() }, None),
        };
        chart.name = self.name.into();
        let files = self.customise(&mut chart, project.dir())?;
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
        let source = if files.is_empty() { &chart.chart } else { &files };
        let inputs = serde_json::json!([
            source,
            chart.repo,
            chart.version,
            chart.privileged,
            values.expose(),
            exposed
        ]);
        let digest = Digest::of(format!("{} {inputs}", node_list.known.cluster_id)).short(32);
        Ok(Release { chart, values, secret, digest, is_early: self.preset.is_some() })
    }

    /// Returns the digests of a local chart's files.
    fn customise(&self, chart: &mut Chart, dir: &Path) -> Result<String> {
        let spec = self.spec;
        if let Some(own) = &spec.chart {
            (chart.chart, chart.repo) = (own.clone(), None);
        }
        chart.repo = spec.repo.clone().or(chart.repo.take());
        chart.version = spec.version.clone().or(chart.version.take());
        chart.namespace = spec.namespace.as_ref().map_or(chart.namespace.clone(), Name::to_string);
        chart.privileged = spec.privileged.unwrap_or(chart.privileged);
        if chart.repo.is_some() || chart.chart.contains("://") {
            let is_pinned = chart.version.is_some() || chart.chart.ends_with(".tgz");
            let unpinned = || {
                Error::input(format!("{} needs its `version`", self.name))
                    .hint("without one, each run could install another")
            };
            return is_pinned.then(String::new).ok_or_else(unpinned);
        }
        let path = std::path::absolute(dir.join(&chart.chart)).cannot("find", dir)?;
        if !path.is_file() && !path.join("Chart.yaml").is_file() {
            return Err(Error::input(format!(
                "there is no chart at {}",
                dir.join(&chart.chart).display()
            ))
            .hint("give a folder or archive, an oci:// reference, or a name with its `repo`"));
        }
        (chart.chart, chart.version) = (path.display().to_string(), None);
        digests(&path, 0)
    }

    async fn own_values(&self, project: &Project) -> Result<Option<Value>> {
        let values = match project.document.value(&["cluster", "addons", self.name, "values"]) {
            Some(Value::String(name)) => {
                let path = project.dir().join(name);
                Document::parse_all(&path, sops::read(&path).await?)?
                    .first()
                    .and_then(|document| document.value(&[]))
            }
            inline => inline,
        };
        match values {
            None | Some(Value::Null) => Ok(None),
            Some(Value::Map(_)) => Ok(values),
            Some(_) => Err(Error::input(format!("the values of {} are not a map", self.name))
                .hint("give a file's path, or the values themselves")),
        }
    }
}

fn digests(path: &Path, depth: usize) -> Result<String> {
    // Links can form a circle.
    if !path.is_dir() || depth > 16 {
        return Ok(Digest::of(std::fs::read(path).cannot("read", path)?).to_string());
    }
    let mut names: Vec<_> = std::fs::read_dir(path)
        .cannot("read", path)?
        .flatten()
        .map(|entry| entry.file_name())
        .collect();
    names.retain(|name| name != ".git");
    names.sort();
    names
        .iter()
        .map(|name| Ok(format!("{}({})", name.display(), digests(&path.join(name), depth + 1)?)))
        .collect()
}
