//! The keys of `talosimg.yaml`. Doc comments here become the JSON Schema's descriptions.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use super::one_or_many::OneOrMany;
use super::{ClusterSpec, ServeSpec, TargetSection};
use crate::model::{Arch, ByteSize, Format, Name, Platform, VersionRequest};

/// A talosimg project.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(title = "talosimg.yaml")]
pub struct ProjectFile {
    /// The version of this file's format.
    #[serde(rename = "version")]
    #[schemars(extend("const" = super::FORMAT_VERSION))]
    _version: u32,
    /// The Talos version: exact (v1.12.6), a minor (v1.12) or latest. The lock file pins the
    /// release that it resolves to.
    #[serde(default)]
    pub talos: VersionRequest,
    /// The Image Factory's URL, if it is not the public one.
    pub factory: Option<String>,
    /// Images, by name. A project that lists none has one image with the empty schematic.
    #[serde(default)]
    images: BTreeMap<Name, ImageSpec>,
    /// Targets, by name. A target is a cloud to publish images to, a source of machines, or both.
    #[serde(default)]
    pub targets: BTreeMap<Name, TargetSection>,
    pub serve: Option<ServeSpec>,
    pub cluster: Option<ClusterSpec>,
}

/// An image. It is built once for each combination of its platforms, architectures and formats.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ImageSpec {
    /// The schematic to start from: a file, a preset's name or an id.
    pub schematic: Option<String>,
    /// Official system extensions to add. The `siderolabs/` prefix is optional.
    #[serde(default)]
    pub extensions: Vec<String>,
    /// Kernel arguments to add.
    #[serde(default)]
    pub kernel_args: Vec<String>,
    /// The overlay for a single-board computer, as NAME or IMAGE:NAME.
    pub overlay: Option<String>,
    /// Overrides the project's Talos version.
    pub talos: Option<VersionRequest>,
    /// The architectures. Default: amd64.
    #[serde(default)]
    pub arch: OneOrMany<Arch>,
    /// The Talos platforms that `build` builds for. Default: metal.
    #[serde(default)]
    pub platform: OneOrMany<Platform>,
    /// The file formats that `build` writes. Default: the format that the platform imports.
    #[serde(default)]
    pub format: OneOrMany<Format>,
    /// Use the Secure Boot variant.
    #[serde(default)]
    pub secureboot: bool,
    /// Grow the disk that `build` writes to this size, such as 20GiB.
    pub size: Option<ByteSize>,
    /// A local disk image to use instead of the Image Factory's.
    pub from: Option<PathBuf>,
}

impl ProjectFile {
    pub fn images(&self) -> BTreeMap<Name, ImageSpec> {
        if self.images.is_empty() {
            return [(Name::default_image(), ImageSpec::default())].into();
        }
        self.images.clone()
    }

    /// Pairs the name of each image with each Talos version that the project requests for it.
    /// Images from a local disk are left out, because they do not come from the Factory.
    pub fn image_versions(&self) -> Vec<(Name, VersionRequest)> {
        let mut releases = Vec::new();
        for (name, spec) in self.images().into_iter().filter(|(_, spec)| spec.from.is_none()) {
            let pools = self.cluster.iter().flat_map(|cluster| cluster.pools.values());
            let pools_with_image = pools.filter(|pool| {
                pool.image.as_ref().is_none_or(|image| *image == name)
                    || pool.nodes.values().any(|node| node.image.as_ref() == Some(&name))
            });
            let requests = pools_with_image
                .filter_map(|pool| pool.talos.clone())
                .chain([spec.talos.unwrap_or(self.talos.clone())]);
            releases.extend(requests.map(|request| (name.clone(), request)));
        }
        releases
    }
}
