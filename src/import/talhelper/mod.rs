//! Reads talhelper's `talconfig.yaml`.

mod contents;
mod env;
mod nodes;

use std::path::Path;

use self::env::Env;
use super::draft::{self, Draft};
use super::output::Output;
use super::patch_text::{self, Carried};
use crate::error::{Error, Result};
use crate::model::{Minor, Name, TalosVersion};
use crate::talos::releases::OLDEST_CONTRACT;
use crate::talos::talhelper::{self as documents, ClusterKeys};
use crate::yaml::{self, Document, Value};

/// The Talos version that talhelper's last release assumes.
const DEFAULT_TALOS: &str = "v1.13.9";
/// talhelper was archived before the config shape of Talos 1.14 was settled.
const NEWEST_CONTRACT: Minor = Minor(1, 13);
const SECRET_FILES: [&str; 4] =
    ["talsecret.yaml", "talsecret.sops.yaml", "talsecret.yml", "talsecret.sops.yml"];
const KEYS: &str = "clusterName talosVersion kubernetesVersion endpoint domain allowSchedulingOnMasters \
    allowSchedulingOnControlPlanes additionalMachineCertSans additionalApiServerCertSans inlineManifests \
    clusterPodNets clusterSvcNets cniConfig patches nodes imageFactory controlPlane worker";

struct Reader<'a> {
    config: &'a Document,
    /// The folder of talconfig.yaml, which its paths start from.
    dir: &'a Path,
    env: Env,
    output: &'a mut Output,
}

pub async fn read(config: &Document, dir: &Path, output: &mut Output) -> Result<Draft> {
    let mut reader = Reader { config, dir, env: Env::read(dir, output)?, output };
    reader.report_unknown_keys(config, |key| KEYS.split_whitespace().any(|known| known == key));
    let (mut draft, keys) = reader.cluster()?;
    let base = patch_text::generated(
        "cluster",
        &documents::cluster_documents(keys, draft.contract),
        reader.output,
    );
    draft.patches.extend(base.map(|base| base.path));
    reader.add_nodes(&mut draft).await?;
    let Env { files, mut built, undefined, defaults, .. } = reader.env;
    built.extend(
        defaults.into_iter().map(|(name, text)| (Value::String(name), default_value(text))),
    );
    Ok(Draft { vars: built, vars_from: files, vars_from_env: Vec::from_iter(undefined), ..draft })
}

/// talhelper puts a default into the patch as it is written, so YAML gives it its type.
fn default_value(text: String) -> Value {
    Some(Value::from_plain(&text))
        .filter(|typed| typed.text() == text && *typed != Value::Null)
        .unwrap_or(Value::String(text))
}

impl Reader<'_> {
    /// The project's own keys, and the settings that take a patch instead.
    fn cluster(&mut self) -> Result<(Draft, ClusterKeys)> {
        let (config, talos) = (self.config, self.talos()?);
        let mut keys = ClusterKeys {
            cni: self.for_patch(config, "cniConfig"),
            machine_sans: self.for_patch(config, "additionalMachineCertSans"),
            ..ClusterKeys::default()
        };
        let name = self
            .resolved(config, "clusterName")
            .map(|own| own.text())
            .filter(|own| own.parse::<Name>().is_ok());
        keys.name = name.is_none().then(|| self.for_patch(config, "clusterName")).flatten();
        let url = self
            .resolved(config, "endpoint")
            .map(|url| draft::endpoint(&url.text(), config.locate(&["endpoint"]), self.output));
        let endpoint = url.transpose()?;
        if endpoint.as_ref().is_none_or(|(_, differs)| *differs) {
            keys.endpoint = self.for_patch(config, "endpoint");
        }
        let mut network = Vec::new();
        let settings = [
            ("domain", "domain", &mut keys.domain),
            ("clusterPodNets", "pods", &mut keys.pods),
            ("clusterSvcNets", "services", &mut keys.services),
        ];
        for (theirs, ours, patched) in settings {
            match self.resolved(config, theirs) {
                None => *patched = self.for_patch(config, theirs),
                value => network.push((ours, value)),
            }
        }
        let mut manifests = Vec::new();
        keys.manifests = self.inline_manifests(&mut manifests)?;
        let schedules = ["allowSchedulingOnMasters", "allowSchedulingOnControlPlanes"]
            .map(|key| self.is_on(config, key));
        let draft = Draft {
            name: name.unwrap_or("cluster".into()),
            kubernetes: self.required(config, "kubernetesVersion"),
            contract: talos.minor().clamp(OLDEST_CONTRACT, NEWEST_CONTRACT),
            factory: self.factory(),
            secrets: self.secrets()?,
            endpoint: endpoint.map(|(host, _)| host),
            network: Value::map(network),
            schedules_on_control_planes: schedules.contains(&true),
            talos,
            manifests,
            vars: Vec::new(),
            vars_from: Vec::new(),
            vars_from_env: Vec::new(),
            patches: Vec::new(),
            role_patches: Default::default(),
            nodes: Vec::new(),
        };
        Ok((draft, keys))
    }

    fn talos(&mut self) -> Result<TalosVersion> {
        let (text, place) =
            (self.required(self.config, "talosVersion"), self.config.locate(&["talosVersion"]));
        let talos: TalosVersion = text
            .as_deref()
            .unwrap_or(DEFAULT_TALOS)
            .parse()
            .map_err(|why| Error::input(why).at(place.clone()))?;
        if place.is_none() {
            let what = format!("the project names no Talos version, so {talos} is assumed");
            self.output.skip(
                self.config.locate(&[]),
                what,
                "set `talos` and `cluster.contract` to what the nodes run",
            );
        } else if talos.minor() > NEWEST_CONTRACT {
            let what = format!(
                "talhelper knows no final config shape after Talos {NEWEST_CONTRACT}, so the project has that contract"
            );
            self.output.skip(
                place,
                what,
                "read the first plan closely; `render` names each patch that needs contract v1.14",
            );
        }
        Ok(talos)
    }

    fn factory(&mut self) -> Option<String> {
        let factory = self.config.child(&["imageFactory"])?;
        self.report_unknown_keys(&factory, |key| ["registryURL", "protocol"].contains(&key));
        let protocol = self.required(&factory, "protocol").unwrap_or("https".into());
        Some(format!("{protocol}://{}", self.required(&factory, "registryURL")?))
    }

    fn secrets(&mut self) -> Result<Option<String>> {
        // talhelper takes the last of them.
        let Some(path) =
            SECRET_FILES.map(|name| self.dir.join(name)).into_iter().rfind(|path| path.exists())
        else {
            let hint = "set `cluster.secrets` to the running cluster's file; otherwise talosimg makes new secrets";
            self.output.skip(self.config.locate(&[]), "there is no talsecret file beside it", hint);
            return Ok(None);
        };
        let documents = Document::parse_all(&path, yaml::read_text(&path)?)?;
        if let Some(document) = documents.iter().find(|document| document.mentions("${")) {
            let hint = "put the values themselves into the file, and encrypt it with sops";
            self.output.skip(
                document.locate(&[]),
                "talosimg fills in no variables in the secrets file",
                hint,
            );
        }
        self.output.reference(&path).map(Some)
    }

    fn report_unknown_keys(&mut self, map: &Document, is_known: impl Fn(&str) -> bool) {
        // talhelper ignores unknown keys, and people keep YAML anchors under them.
        for (key, _) in map.children(&[]).into_iter().filter(|(key, _)| !is_known(key)) {
            self.output.skip(
                map.locate_key(&[&key]),
                format!("`{key}` is left out"),
                "talosimg has no such key; if it matters, write a patch for it",
            );
        }
    }

    /// The value with its variables filled in. None if it is not set, or if a variable is encrypted.
    fn resolved(&self, map: &Document, key: &str) -> Option<Value> {
        let (value, _) = map.child(&[key])?.as_written();
        self.env.resolve_all(&value).filter(|own| *own != Value::Null && own.as_str() != Some(""))
    }

    /// Like [`Self::resolved`], for a text that no patch can stand in for.
    fn required(&mut self, map: &Document, key: &str) -> Option<String> {
        let value = self.resolved(map, key).map(|value| value.text());
        if value.is_none() && map.child(&[key]).is_some_and(|own| own.mentions("$")) {
            let what = format!("`{key}` is left out, because its variable is encrypted or not set");
            self.output.skip(map.locate(&[key]), what, "write its value into talosimg.yaml");
        }
        value
    }

    fn is_on(&self, map: &Document, key: &str) -> bool {
        self.resolved(map, key).and_then(|value| Value::from_plain(&value.text()).as_bool())
            == Some(true)
    }

    /// The value for use in a patch, where its variables stay variables.
    fn for_patch(&mut self, map: &Document, key: &str) -> Option<Value> {
        let written = map.child(&[key])?;
        patch_text::report_templates(&written, self.output);
        let value =
            patch_text::convert(&written.as_written().0, &mut |text| self.env.respell(text));
        value.filter(|own| *own != Value::Null)
    }

    /// The file that an `@PATH` names. None, with a report, if its variables are not known.
    fn path(&mut self, written: &Document) -> Option<std::path::PathBuf> {
        let path = self.env.resolve(&written.as_written().0.text());
        if path.is_none() {
            let hint =
                "set the variable in the environment for the import, or add the file by hand";
            self.output.skip(
                written.locate(&[]),
                "this file is left out, because a variable in its path is encrypted or not set",
                hint,
            );
        }
        Some(self.dir.join(path?.trim_start_matches('@').trim()))
    }

    /// The `patches` of the cluster, of a role or of a node. `stem` names those that have no file.
    async fn patches(&mut self, map: &Document, stem: &str) -> Result<Vec<Carried>> {
        let mut patches = Vec::new();
        for (number, item) in (1..).zip(map.items(&["patches"])) {
            let (value, place) = item.as_written();
            let text = value.text();
            // Talos takes a single word as a path, and talhelper fills in no variables in that file.
            let is_bare_path = !text.contains([' ', '\n']) && !text.starts_with(['@', '[', '{']);
            let carried = if is_bare_path {
                let Some(path) = self.path(&item) else { continue };
                patch_text::file(&path, Some(place), &mut patch_text::escape, self.output).await?
            } else if text.starts_with('@') {
                let Some(path) = self.path(&item) else { continue };
                let documents =
                    yaml::read_text(&path).and_then(|text| Document::parse_all(&path, text));
                documents
                    .iter()
                    .flatten()
                    .for_each(|own| self.env.report_changed_types(own, self.output));
                let respell = &mut |text: &str| self.env.respell(text);
                patch_text::file(&path, Some(place), respell, self.output).await?
            } else {
                let stem = format!("{stem}-patch-{number}");
                let documents = Document::parse_nested(text.clone(), &place);
                documents
                    .iter()
                    .flatten()
                    .for_each(|own| self.env.report_changed_types(own, self.output));
                patch_text::inline(
                    &stem,
                    text,
                    &place,
                    &mut |text| self.env.respell(text),
                    self.output,
                )
            };
            patches.extend(carried);
        }
        Ok(patches)
    }
}
