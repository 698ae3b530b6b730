//! Carries talhelper's nodes, with the keys that they inherit from `controlPlane` and `worker`.

use super::Reader;
use crate::error::{Error, Result};
use crate::import::draft::{self, Draft, Image, Node};
use crate::import::patch_text::{self, Carried};
use crate::model::{Digest, NodeName};
use crate::project::{InstallDisk, Role};
use crate::talos::talhelper as documents;
use crate::yaml::{self, Document, Value};

const PUBLIC_FACTORY: &str = "factory.talos.dev";
/// The keys that are handled here, beside those that only become documents.
const KEYS: &str = "hostname ipAddress controlPlane installDisk installDiskSelector ignoreHostname \
    overridePatches overrideExtraManifests overrideMachineCertSANs extraManifests patches talosImageURL \
    noSchematicValidate schematic machineSpec filenameTmpl";

fn is_known(key: &str) -> bool {
    documents::is_node_key(key) || KEYS.split_whitespace().any(|known| known == key)
}

/// A node of talconfig.yaml, and the section of its role.
struct Entry {
    own: Document,
    shared: Option<Document>,
}

/// A node, with the patches that are not yet placed.
struct Pending {
    node: Node,
    /// What its typed keys have become.
    documents: Vec<Value>,
    patches: Vec<Carried>,
    inherits_patches: bool,
    /// talhelper adds these after all patches.
    extra_manifests: Vec<Carried>,
}

impl Entry {
    /// The map that the node takes `key` from. A node's key replaces its role's as a whole.
    fn owner(&self, key: &str) -> &Document {
        let is_set = self
            .own
            .value(&[key])
            .is_some_and(|own| !matches!(own, Value::Null | Value::Bool(false)));
        self.shared.as_ref().filter(|_| !is_set).unwrap_or(&self.own)
    }
}

impl Reader<'_> {
    /// talhelper applies a node's typed keys, then its role's patches, then its own, and the
    /// cluster's last. talosimg goes from the cluster to the node. So a patch moves to its role's or
    /// the cluster's list only if that changes no config.
    pub(super) async fn add_nodes(&mut self, draft: &mut Draft) -> Result<()> {
        let items = self.config.items(&["nodes"]);
        let has_workers = items.iter().any(|node| !self.is_on(node, "controlPlane"));
        let (mut placed, mut of_pools) = (Vec::new(), Vec::new());
        for (at, (role, section)) in
            [(Role::ControlPlane, "controlPlane"), (Role::Worker, "worker")].into_iter().enumerate()
        {
            let shared = self.config.child(&[section]);
            let mut nodes = Vec::new();
            for (number, own) in (1..)
                .zip(&items)
                .filter(|(_, own)| self.is_on(own, "controlPlane") == (at == 0))
                .collect::<Vec<_>>()
            {
                let entry = Entry { own: own.clone(), shared: shared.clone() };
                nodes.push(self.node(&entry, role, number, has_workers, draft).await?);
            }
            let role_patches = match shared.filter(|_| !nodes.is_empty()) {
                Some(shared) => {
                    self.report_unknown_keys(&shared, is_known);
                    self.patches(&shared, role.as_str()).await?
                }
                None => Vec::new(),
            };
            let of_pool = self.place_role(role, nodes, role_patches, &mut placed);
            draft.role_patches[at] = draft::paths(&of_pool);
            of_pools.extend(of_pool);
        }
        let Some((first, ..)) = placed.first() else {
            return Err(Error::input("the project has no nodes")
                .at(self.config.locate(&[]))
                .hint("list them under `nodes`"));
        };
        if draft.endpoint.is_none() {
            draft.endpoint = first.address.as_ref().and_then(|address| address.parse().ok());
            let hint = "the nodes get it from a patch; set `endpoint.host`, which talosimg's kubeconfig uses";
            self.output.skip(
                self.config.locate(&["endpoint"]),
                "the endpoint is not copied, because its variable is encrypted or not set",
                hint,
            );
        }
        let of_cluster = self.patches(self.config, "cluster").await?;
        let others = Vec::from_iter(placed.iter().flat_map(|(_, own, _)| own).chain(&of_pools));
        let (early, late) = draft::split_by_order(of_cluster, &others);
        draft.patches.extend(draft::paths(&early));
        for (node, own, extra_manifests) in placed {
            let patches = draft::paths(&[own, late.clone(), extra_manifests].concat());
            draft.nodes.push(Node { patches, ..node });
        }
        Ok(())
    }

    /// Adds each node to `placed` with its own patches and its extra manifests, and returns the
    /// patches of its pool.
    fn place_role(
        &mut self,
        role: Role,
        mut nodes: Vec<Pending>,
        role_patches: Vec<Carried>,
        placed: &mut Vec<(Node, Vec<Carried>, Vec<Carried>)>,
    ) -> Vec<Carried> {
        let mut common = nodes.first().map(|first| first.documents.clone()).unwrap_or_default();
        common.retain(|document| {
            documents::may_be_shared(document)
                && nodes.iter().all(|node| node.documents.contains(document))
        });
        let mut typed = Vec::new();
        for Pending { node, documents, .. } in &mut nodes {
            documents.retain(|document| !common.contains(document));
            typed.push(patch_text::generated(&node.name, documents, self.output));
        }
        let (early, late) = match nodes.iter().all(|node| node.inherits_patches) {
            true => draft::split_by_order(role_patches, &Vec::from_iter(typed.iter().flatten())),
            false => (Vec::new(), role_patches),
        };
        for (Pending { node, patches, inherits_patches, extra_manifests, .. }, typed) in
            nodes.into_iter().zip(typed)
        {
            let inherited = late.iter().filter(|_| inherits_patches).cloned();
            placed.push((
                node,
                typed.into_iter().chain(inherited).chain(patches).collect(),
                extra_manifests,
            ));
        }
        patch_text::generated(role.as_str(), &common, self.output)
            .into_iter()
            .chain(early)
            .collect()
    }

    async fn node(
        &mut self,
        entry: &Entry,
        role: Role,
        number: usize,
        has_workers: bool,
        draft: &Draft,
    ) -> Result<Pending> {
        let own = &entry.own;
        self.report_unknown_keys(own, is_known);
        let name = self.required(own, "hostname").unwrap_or(format!("node-{number}"));
        name.parse::<NodeName>().map_err(|why| Error::input(why).at(own.locate(&["hostname"])))?;
        if self.is_on(own, "ignoreHostname") {
            let hint = "make the node's key the name that it has now, or `plan` refuses it";
            self.output.skip(
                own.locate_key(&["ignoreHostname"]),
                "talosimg writes each node's name into its config",
                hint,
            );
        }
        let typed = self.typed_keys(entry)?;
        let mut documents = Vec::new();
        if role == Role::ControlPlane {
            let sans = self.for_patch(self.config, "additionalApiServerCertSans");
            let host = draft.endpoint.as_ref().map(|host| Value::String(host.to_string()));
            documents = documents::api_server_documents(
                sans.as_ref().map_or(&[], Value::items),
                host,
                draft.contract,
            );
            // talhelper's `nodeLabels` replace the labels that a node would have.
            documents.extend(documents::balancer_label(
                typed.get("nodeLabels").is_none(),
                has_workers,
                draft.contract,
            ));
        }
        documents.extend(documents::node_documents(&typed, draft.talos.minor()));
        let install_disk = self.install_disk(own, &mut documents);
        let (platform, image) = self.image(entry, draft, &mut documents);
        let addresses = self.required(own, "ipAddress");
        if let Some((_, others)) = addresses.as_ref().and_then(|list| list.split_once(',')) {
            self.output.skip(
                own.locate(&["ipAddress"]),
                format!("only the first address is carried, and not {}", others.trim()),
                "if the others are further machines, add a node for each",
            );
        }
        let address =
            addresses.and_then(|list| list.split(',').next().map(|first| first.trim().to_owned()));
        let address =
            address.or_else(|| own.locate(&["ipAddress"]).is_none().then(|| name.clone()));
        let mut extra_manifests = Vec::new();
        let inherited = entry.shared.iter().filter(|_| !self.is_on(own, "overrideExtraManifests"));
        for item in Vec::from_iter(
            [own].into_iter().chain(inherited).flat_map(|map| map.items(&["extraManifests"])),
        ) {
            let Some(path) = self.path(&item) else { continue };
            extra_manifests.extend(
                patch_text::file(&path, item.locate(&[]), &mut patch_text::escape, self.output)
                    .await?,
            );
        }
        Ok(Pending {
            patches: self.patches(own, &name).await?,
            inherits_patches: !self.is_on(own, "overridePatches")
                || own.items(&["patches"]).is_empty(),
            node: Node {
                name,
                role,
                address,
                platform,
                talos: None,
                image,
                install_disk,
                vars: Vec::new(),
                patches: Vec::new(),
            },
            documents,
            extra_manifests,
        })
    }

    /// The node's keys that only become documents, with those of its role.
    fn typed_keys(&mut self, entry: &Entry) -> Result<Value> {
        let mut typed = Value::Map(Vec::new());
        let keys = entry.shared.iter().chain([&entry.own]).flat_map(|map| map.children(&[]));
        for (key, _) in keys.filter(|(key, _)| documents::is_node_key(key)) {
            let value = match key.as_str() {
                "machineFiles" => Some(self.machine_files(entry.owner(&key))?),
                "certSANs" if !self.is_on(&entry.own, "overrideMachineCertSANs") => {
                    let lists = [&entry.own]
                        .into_iter()
                        .chain(&entry.shared)
                        .filter_map(|map| self.for_patch(map, &key));
                    Some(Value::List(lists.flat_map(|list| list.items().to_vec()).collect()))
                }
                _ => self.for_patch(entry.owner(&key), &key),
            };
            value.into_iter().for_each(|value| typed.set(&key, value));
        }
        self.settle_switches(&mut typed, &entry.own);
        Ok(typed)
    }

    /// Some booleans decide which documents there are, so they cannot stay variables.
    fn settle_switches(&mut self, value: &mut Value, node: &Document) {
        let entries = match value {
            Value::List(items) => {
                return items.iter_mut().for_each(|item| self.settle_switches(item, node));
            }
            Value::Map(entries) => entries,
            _ => return,
        };
        for (key, value) in entries {
            let Some(text) = value.as_str().filter(|_| documents::SWITCHES.contains(&&*key.text()))
            else {
                self.settle_switches(value, node);
                continue;
            };
            match self.env.resolve(text) {
                Some(text) => *value = Value::from_plain(&text),
                None => self.output.skip(
                    node.locate(&[]),
                    format!(
                        "`{}` is left out, because its variable is encrypted or not set",
                        key.text()
                    ),
                    "write `true` or `false` there, and import again",
                ),
            }
        }
    }

    /// The node's `installDisk`. What that key cannot hold goes into `documents`.
    fn install_disk(&mut self, own: &Document, documents: &mut Vec<Value>) -> Option<Value> {
        let fits = |value: &Value| {
            let written = Document::parse("", yaml::emit(value));
            written.and_then(|written| written.decode::<InstallDisk>()).is_ok()
        };
        let selector = self.resolved(own, "installDiskSelector").filter(fits);
        let has_selector = own.locate(&["installDiskSelector"]).is_some();
        let path = self.resolved(own, "installDisk").filter(|_| !has_selector);
        if selector.is_none() {
            documents.extend(
                self.for_patch(own, "installDiskSelector").map(documents::install_disk_selector),
            );
        }
        if path.is_none() {
            documents.extend(self.for_patch(own, "installDisk").map(documents::install_disk));
        }
        selector.or(path)
    }

    /// The node's platform and image. An installer that talosimg would name differently goes into
    /// `documents`.
    fn image(
        &mut self,
        entry: &Entry,
        draft: &Draft,
        documents: &mut Vec<Value>,
    ) -> (String, Image) {
        let spec = self.resolved(entry.owner("machineSpec"), "machineSpec").unwrap_or(Value::Null);
        let text = |key| spec.get(key).map(Value::text).filter(|text| !text.is_empty());
        let (mut platform, arch) =
            (text("mode").unwrap_or("metal".into()), text("arch").filter(|arch| arch != "amd64"));
        let mut image = Image {
            schematic: None,
            arch,
            secureboot: text("secureboot").is_some_and(|on| on == "true"),
        };
        let owner = entry.owner("talosImageURL");
        let Some(written) = self
            .for_patch(owner, "talosImageURL")
            .map(|url| url.text())
            .filter(|url| !url.is_empty())
        else {
            let owner = entry.owner("schematic");
            self.required(owner, "schematic");
            if let Some(own) = self.resolved(owner, "schematic") {
                image.arch = draft::arch_of(&own).or(image.arch);
                image.schematic = Some(self.output.add("schematic", yaml::emit(&own)));
            }
            return (platform, image);
        };
        let url = self.resolved(owner, "talosImageURL").map(|url| url.text()).unwrap_or_default();
        let factory = draft
            .factory
            .as_deref()
            .and_then(|url| url.split_once("://"))
            .map_or(PUBLIC_FACTORY, |own| own.1);
        let parts =
            url.strip_prefix(factory).and_then(|path| path.strip_prefix('/')?.split_once('/'));
        let parts = parts.filter(|(_, id)| id.parse::<Digest>().is_ok());
        match parts.and_then(|(name, id)| Some((name.split_once("installer")?, id))) {
            Some(((prefix, suffix), id)) if !prefix.is_empty() || platform == "metal" => {
                (image.schematic, image.secureboot) = (Some(id.into()), !suffix.is_empty());
                platform = prefix.strip_suffix('-').map_or(platform, String::from);
                let older_name =
                    format!("{factory}/installer{suffix}/${{node.schematic}}:${{node.talos}}");
                documents.extend(prefix.is_empty().then(|| documents::installer(older_name)));
            }
            _ => {
                documents.push(documents::installer(format!("{written}:${{node.talos}}")));
                let hint = "a patch keeps it; give the node's image a schematic and remove that patch, so that `upgrade` works";
                self.output.skip(
                    owner.locate(&["talosImageURL"]),
                    "this installer is not known to be one of the project's Factory",
                    hint,
                );
            }
        }
        (platform, image)
    }
}
