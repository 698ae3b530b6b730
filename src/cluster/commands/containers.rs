//! `containers`: lists the container images that the cluster will pull. It needs no secrets.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::cluster::apply;
use crate::cluster::load::{FactoryAccess, Loaded};
use crate::error::{self, Result};
use crate::image::Fetcher;
use crate::project::Project;
use crate::talos::container_images;
use crate::{concurrent, progress};

pub async fn container_images(
    project: &Project,
    fetcher: &Arc<Fetcher>,
) -> Result<BTreeSet<String>> {
    // The Factory serves an installer only once it knows the schematic.
    let loaded = Loaded::read_without_secrets(project, fetcher, FactoryAccess::Post).await?;
    let (desired, node_list) = loaded.desire(loaded.locked_allocations())?;
    let of_nodes = desired.nodes.iter().map(|node| {
        let talos = &node.image.release.version;
        if let Some(known) = container_images::assumed_release(talos) {
            progress::warn_once(format!(
                "the images of etcd, CoreDNS, Flannel and the sandbox are those of Talos {known}; \
                 compare them with `talosctl image k8s-bundle` of {talos}"
            ));
        }
        if !node.config.external_manifests().is_empty() {
            progress::warn_once(
                "the images in manifests that Talos fetches from a URL are not listed",
            );
        }
        container_images::of_node(&node.config, talos)
    });
    let releases = loaded.releases(&desired, &node_list).await?;
    let of_addons = releases.iter().map(async |release| {
        let objects = apply::helm_template(release, &desired.cluster.kubernetes).await;
        objects
            .and_then(|text| container_images::of_manifest(release.name(), text))
            .map_err(|error| error.context(release.name()))
    });
    let lists = error::all(of_nodes.chain(concurrent::join(of_addons).await))?;
    Ok(lists.into_iter().flatten().collect())
}
