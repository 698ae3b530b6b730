//! Reads topf's `topf.yaml` and its folders of patches.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::draft::{self, Draft, Image, Node};
use super::output::Output;
use super::patch_text::{self, Carried};
use crate::error::{Error, IoContext, Location, Result};
use crate::model::{Name, NodeName, TalosVersion};
use crate::project::Role;
use crate::sops;
use crate::talos::patch;
use crate::talos::releases::{self, OLDEST_CONTRACT};
use crate::talos::talhelper::{self as documents, ClusterKeys};
use crate::yaml::{self, Document, Value, variables};

/// The Talos version that topf assumes.
const DEFAULT_TALOS: &str = "v1.13.7";
const MAX_FOLDER_DEPTH: usize = 16;
const SHARED_KEYS: [&str; 5] = ["talosVersion", "schematicId", "platform", "secureboot", "data"];
const CLUSTER_KEYS: [&str; 8] = [
    "clusterName",
    "clusterEndpoint",
    "kubernetesVersion",
    "factory",
    "patchesDir",
    "secretsPath",
    "nodes",
    "sops",
];
const NODE_KEYS: [&str; 3] = ["host", "ip", "role"];
/// The fields of a template that are built-in variables.
const BUILT_IN: [(&str, &str); 5] = [
    (".ClusterName", "cluster.name"),
    (".ClusterEndpoint", "cluster.endpoint"),
    (".SchematicID", "node.schematic"),
    (".Node.Host", "node.name"),
    (".Node.IP", "node.address"),
];

struct Reader<'a> {
    config: &'a Document,
    dir: &'a Path,
    output: &'a mut Output,
    /// The variables that templates use, other than the built-in ones.
    used: BTreeSet<String>,
    from_environment: BTreeSet<String>,
    sets_hostname: bool,
}

pub async fn read(config: &Document, dir: &Path, output: &mut Output) -> Result<Draft> {
    let (used, from_environment) = Default::default();
    let mut reader = Reader { config, dir, output, used, from_environment, sets_hostname: false };
    reader.report_unknown_keys(config, &CLUSTER_KEYS);
    let (items, talos) = (config.items(&["nodes"]), reader.talos(config)?);
    if talos.is_none() {
        let what = format!("the project names no Talos version, so {DEFAULT_TALOS} is assumed");
        reader.output.skip(
            config.locate(&[]),
            what,
            "set `talos` and `cluster.contract` to what the nodes run",
        );
    }
    let talos = talos.map_or_else(|| DEFAULT_TALOS.parse().map_err(Error::input), Ok)?;
    let folder = dir.join(reader.text(config, "patchesDir").unwrap_or_default());
    let (all, control_plane) = (
        reader.folder(&folder.join("all")).await?,
        reader.folder(&folder.join("control-plane")).await?,
    );
    let (of_roles, mut nodes) =
        ([control_plane, reader.folder(&folder.join("worker")).await?], Vec::new());
    for item in &items {
        let mut node = reader.node(item, &talos)?;
        let host = reader.text(item, "host").unwrap_or_default();
        let own = reader.folder(&folder.join("node").join(host)).await?;
        let levels = [&all, &of_roles[usize::from(node.role == Role::Worker)], &own];
        let patches = Vec::from_iter(
            levels.iter().flat_map(|level| &level.patches).filter_map(Carried::patch),
        );
        if !patch::sets_install_disk(&patches) && node.platform == "metal" {
            reader.output.skip(
                item.locate(&[]),
                "no patch that was carried names this node's install disk",
                "give it an `installDisk`",
            );
        }
        node.patches = own.listed;
        nodes.push(node);
    }
    let oldest = nodes.iter().map(|node| node.talos.as_ref().unwrap_or(&talos).minor()).min();
    let oldest = oldest.ok_or_else(|| {
        Error::input("the project has no nodes")
            .at(config.locate(&[]))
            .hint("list them under `nodes`")
    })?;
    for (node, item) in nodes.iter_mut().zip(&items) {
        node.vars = reader.vars(item, "nodeData", &[("nodeRole", "role")]);
    }
    reader.draft(
        talos,
        oldest.clamp(OLDEST_CONTRACT, releases::newest_known()),
        nodes,
        all,
        of_roles,
    )
}

/// The patches of one folder.
struct Level {
    patches: Vec<Carried>,
    /// The folder itself if its files need no change, and otherwise each patch.
    listed: Vec<String>,
}

impl Reader<'_> {
    fn draft(
        mut self,
        talos: TalosVersion,
        contract: crate::model::Minor,
        nodes: Vec<Node>,
        all: Level,
        [control_plane, worker]: [Level; 2],
    ) -> Result<Draft> {
        let (config, place) = (self.config, self.config.locate(&["clusterEndpoint"]));
        let url = self.text(config, "clusterEndpoint");
        let endpoint =
            url.as_ref().map(|url| draft::endpoint(url, place, self.output)).transpose()?;
        let name = self.text(config, "clusterName").unwrap_or("cluster".into());
        let is_usable = name.parse::<Name>().is_ok();
        let keys = ClusterKeys {
            name: (!is_usable).then(|| name.as_str().into()),
            endpoint: url
                .filter(|_| endpoint.as_ref().is_some_and(|(_, differs)| *differs))
                .map(Value::String),
            ..ClusterKeys::default()
        };
        let endpoint = endpoint.map(|(host, _)| host);
        let host = endpoint.as_ref().map(|host| Value::String(host.to_string()));
        let mut of_role = documents::api_server_documents(&[], host, contract);
        of_role.extend(documents::balancer_label(
            true,
            nodes.iter().any(|node| node.role == Role::Worker),
            contract,
        ));
        let base = patch_text::generated(
            "cluster",
            &documents::cluster_documents(keys, contract),
            self.output,
        );
        let of_role = Vec::from_iter(patch_text::generated("controlplane", &of_role, self.output));
        // The base patch of the control planes must come before topf's patches, if they touch the same.
        let (early, late) = draft::split_by_order(all.patches, &Vec::from_iter(&of_role));
        let (early, late) = if late.is_empty() {
            (all.listed, Vec::new())
        } else {
            (draft::paths(&early), draft::paths(&late))
        };
        if !self.sets_hostname {
            let hint = "make each node's key the name that it has now, or `plan` refuses it";
            self.output.skip(
                config.locate_key(&["nodes"]),
                "talosimg writes each node's name into its config, and no patch did",
                hint,
            );
        }
        Ok(Draft {
            name: if is_usable { name } else { "cluster".into() },
            kubernetes: self.text(config, "kubernetesVersion"),
            factory: self.text(config, "factory").map(|host| format!("https://{host}")),
            secrets: self.secrets()?,
            network: Value::Null,
            schedules_on_control_planes: false,
            manifests: Vec::new(),
            vars: self.vars(
                config,
                "data",
                &[("kubernetesVersion", "kubernetesVersion"), ("talosVersion", "talosVersion")],
            ),
            vars_from: Vec::new(),
            vars_from_env: Vec::from_iter(self.from_environment),
            patches: base.map(|base| base.path).into_iter().chain(early).collect(),
            role_patches: [
                [draft::paths(&of_role), late.clone(), control_plane.listed].concat(),
                [late, worker.listed].concat(),
            ],
            talos,
            contract,
            endpoint,
            nodes,
        })
    }

    fn secrets(&mut self) -> Result<Option<String>> {
        let path =
            self.dir.join(self.text(self.config, "secretsPath").unwrap_or("secrets.yaml".into()));
        if !path.exists() {
            let hint = "set `cluster.secrets` to the running cluster's file; otherwise talosimg makes new secrets";
            self.output.skip(
                self.config.locate(&[]),
                format!("there is no {}", path.display()),
                hint,
            );
        }
        self.output.reference(&path).map(Some)
    }

    fn report_unknown_keys(&mut self, map: &Document, own: &[&str]) {
        for (key, _) in map.children(&[]) {
            if !own.contains(&key.as_str()) && !SHARED_KEYS.contains(&key.as_str()) {
                self.output.skip(
                    map.locate_key(&[&key]),
                    format!("`{key}` is left out"),
                    "talosimg has no such key there",
                );
            }
        }
    }

    /// Reports a value that topf would decrypt or look up.
    fn is_plain(&mut self, value: &Value, place: Option<Location>) -> bool {
        let texts = Vec::from_iter(value.leaves().into_iter().map(Value::text));
        let is_hidden =
            texts.iter().any(|text| sops::is_ciphertext(text) || text.starts_with("ref+"));
        if is_hidden {
            let hint = "write it into talosimg.yaml, or for a variable into an encrypted file in `varsFrom`";
            self.output.skip(
                place,
                "this value is left out, because it is encrypted or a `vals` reference",
                hint,
            );
        }
        !is_hidden
    }

    fn text(&mut self, map: &Document, key: &str) -> Option<String> {
        let (value, place) = map.child(&[key])?.as_written();
        (value != Value::Null && self.is_plain(&value, Some(place))).then(|| value.text())
    }

    fn talos(&mut self, map: &Document) -> Result<Option<TalosVersion>> {
        let version = self.text(map, "talosVersion").map(|text| text.parse()).transpose();
        version.map_err(|why: String| Error::input(why).at(map.locate(&["talosVersion"])))
    }

    fn node(&mut self, item: &Document, talos: &TalosVersion) -> Result<Node> {
        self.report_unknown_keys(item, &NODE_KEYS);
        let name = self.text(item, "host").unwrap_or_default();
        name.parse::<NodeName>()
            .map_err(|why| Error::input(why).at(item.locate(&["host"])).at(item.locate(&[])))?;
        let config = self.config;
        let owner = |key| if item.locate(&[key]).is_some() { item } else { config };
        let mut arch = None;
        let schematic = match self.text(owner("schematicId"), "schematicId") {
            Some(file) if file.ends_with(".tpl") => {
                let hint = "give each image its own schematic file";
                self.output.skip(
                    owner("schematicId").locate(&["schematicId"]),
                    "this schematic is left out, because it is a Go template",
                    hint,
                );
                None
            }
            Some(file) if file.starts_with('@') => {
                let path = self.dir.join(&file[1..]);
                arch = draft::arch_of(&Document::read(&path)?.as_written().0);
                Some(self.output.reference(&path)?)
            }
            id => id,
        };
        let secureboot =
            [item, config].iter().any(|map| map.value(&["secureboot"]) == Some(Value::Bool(true)));
        let is_control_plane = self.text(item, "role").is_some_and(|role| role == "control-plane");
        Ok(Node {
            role: if is_control_plane { Role::ControlPlane } else { Role::Worker },
            address: self
                .text(item, "ip")
                .or_else(|| item.locate(&["ip"]).is_none().then(|| name.clone())),
            platform: self.text(owner("platform"), "platform").unwrap_or("metal".into()),
            talos: self.talos(item)?.filter(|own| own != talos),
            image: Image { schematic, arch, secureboot },
            install_disk: None,
            vars: Vec::new(),
            patches: Vec::new(),
            name,
        })
    }

    /// The variables of one level that templates use. `keys` pairs further names with the level's keys.
    fn vars(
        &mut self,
        map: &Document,
        data_prefix: &str,
        keys: &[(&str, &str)],
    ) -> Vec<(Value, Value)> {
        let mut vars = Vec::new();
        for name in self.used.clone() {
            let path = match name.strip_prefix(data_prefix).and_then(|rest| rest.strip_prefix('.'))
            {
                Some(rest) => ["data"].into_iter().chain(rest.split('.')).collect(),
                None => {
                    Vec::from_iter(keys.iter().filter(|(own, _)| *own == name).map(|(_, key)| *key))
                }
            };
            let Some((value, place)) =
                map.child(&path).filter(|_| !path.is_empty()).map(|own| own.as_written())
            else {
                continue;
            };
            if self.is_plain(&value, Some(place)) {
                vars.push((name.as_str().into(), value));
            }
        }
        vars
    }

    async fn folder(&mut self, folder: &Path) -> Result<Level> {
        let (files, mut patches, mut is_unchanged) = (patch_files(folder, 0)?, Vec::new(), true);
        for path in &files {
            let text = yaml::read_text(path)?;
            self.sets_hostname |= text.contains("hostname:");
            if let Some(at) = text
                .find("ref+")
                .filter(|at| text[*at..].lines().next().is_some_and(|line| line.contains("://")))
            {
                let place = Location { bytes: at..at + 4, ..Location::whole(path, &text) };
                self.output.skip(
                    Some(place),
                    "talosimg looks up no `vals` reference, so this text would go to Talos",
                    "use a variable from `varsFrom` or `varsFromEnv`",
                );
            }
            let carried = match path.extension().is_some_and(|ending| ending == "tpl") {
                true => {
                    let text = self.without_templates(&patch_text::escape(&text));
                    patch_text::of_text(path, text, None, &mut |text| text.into(), self.output)
                }
                false => patch_text::file(path, None, &mut patch_text::escape, self.output).await?,
            };
            let reference = self.output.reference(path)?;
            is_unchanged &= carried.as_ref().is_some_and(|own| own.path == reference);
            patches.extend(carried);
        }
        let is_whole = is_unchanged && !files.is_empty() && yaml::files_in(folder)? == files;
        let listed =
            if is_whole { vec![self.output.reference(folder)?] } else { draft::paths(&patches) };
        Ok(Level { patches, listed })
    }

    /// Turns each template that only inserts one value into a placeholder.
    fn without_templates(&mut self, mut text: &str) -> String {
        let mut converted = String::new();
        while let Some((before, (action, rest))) = text
            .split_once("{{")
            .and_then(|(before, after)| Some((before, after.split_once("}}")?)))
        {
            let quoted = action
                .split_once('|')
                .filter(|(_, filter)| filter.trim() == "quote")
                .map(|(field, _)| field);
            let quote = if quoted.is_some() { "\"" } else { "" };
            converted += before;
            converted += &self
                .variable(quoted.unwrap_or(action).trim())
                .map_or(format!("{{{{{action}}}}}"), |name| format!("{quote}${{{name}}}{quote}"));
            text = rest;
        }
        converted + text
    }

    fn variable(&mut self, field: &str) -> Option<String> {
        if let Some((_, name)) = BUILT_IN.iter().find(|(own, _)| *own == field) {
            return Some(name.to_string());
        }
        if let Some(name) = field.strip_prefix("env ").map(|name| name.trim().trim_matches('"')) {
            return variables::is_name(name)
                .then(|| self.from_environment.insert(name.into()))
                .map(|_| name.into());
        }
        let name = match field {
            ".KubernetesVersion" => "kubernetesVersion".into(),
            ".TalosVersion" => "talosVersion".into(),
            ".Node.Role" => "nodeRole".into(),
            _ => (field.strip_prefix(".Data.").map(|key| format!("data.{key}"))).or_else(|| {
                field.strip_prefix(".Node.Data.").map(|key| format!("nodeData.{key}"))
            })?,
        };
        variables::is_name(&name).then(|| self.used.insert(name.clone())).map(|_| name)
    }
}

/// The patches in a folder and in those below it, in topf's order.
fn patch_files(folder: &Path, depth: usize) -> Result<Vec<PathBuf>> {
    if !folder.is_dir() || depth > MAX_FOLDER_DEPTH {
        return Ok(Vec::new());
    }
    let entries = std::fs::read_dir(folder).and_then(Iterator::collect::<std::io::Result<Vec<_>>>);
    let mut files = Vec::new();
    for path in
        BTreeSet::from_iter(entries.cannot("list", folder)?.iter().map(|entry| entry.path()))
    {
        let name = path
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .trim_end_matches(".tpl")
            .to_owned();
        match path.is_dir() {
            true => files.extend(patch_files(&path, depth + 1)?),
            false => {
                files.extend((name.ends_with(".yaml") || name.ends_with(".yml")).then_some(path))
            }
        }
    }
    Ok(files)
}
