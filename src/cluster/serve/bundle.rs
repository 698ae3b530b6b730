//! Lists what an offline bundle needs, so that `build` and `serve` work without the Factory.

use std::sync::Arc;

use super::machines;
use crate::cluster::load;
use crate::error::Result;
use crate::image::bundle::Manifest;
use crate::image::{self, Fetcher, LockEntries, Overrides};
use crate::netboot::{BootImageRequest, Loaders};
use crate::project::Project;
use crate::provider::Boot;

pub async fn bundle(project: &Project, fetcher: &Arc<Fetcher>) -> Result<Manifest> {
    let (mut requests, mut lock_entries) = (Vec::new(), LockEntries::default());
    let entries = machines::served_entries(project)?;
    let mut booted: Vec<_> = entries.iter().filter(|entry| entry.boot() == Boot::Network).collect();
    booted.sort_by_key(|entry| entry.image_key());
    booted.dedup_by_key(|entry| entry.image_key());
    for entry in booted {
        let definition = load::image_of(project, entry.pool, entry.node.image.as_ref())?;
        requests.push(BootImageRequest::resolve(fetcher, definition, &mut lock_entries).await?);
    }
    let firmwares = requests.iter().flat_map(BootImageRequest::firmwares);
    Loaders::find(firmwares, project.serve().ipxe_dir.as_deref(), fetcher).await?;
    let images = image::select(Some(project), &[], &Overrides::default())?;
    let assets = requests.iter().flat_map(BootImageRequest::assets).collect();
    let mut manifest = Manifest::of_images(fetcher, &images, assets, lock_entries).await?;
    manifest.downloads.extend(Loaders::in_cache(&fetcher.cache));
    Ok(manifest)
}
