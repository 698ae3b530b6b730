//! `lock`: brings the lock file up to date with the project file. It needs no secrets.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use crate::cluster::load::{FactoryAccess, Loaded};
use crate::error::{self, Result};
use crate::image::build::Plan;
use crate::image::{
    self, Asset, Delivery, Fetcher, LockEntries, Origin, Overrides, PostPolicy, Release,
};
use crate::model::{Name, SchematicId, TalosVersion};
use crate::process;
use crate::progress::Task;
use crate::project::{Lock, Project};

#[derive(Serialize)]
pub struct LockReport {
    pub path: String,
    pub changed: bool,
    pub images: Vec<LockedRelease>,
}

#[derive(Serialize)]
pub struct LockedRelease {
    pub name: Name,
    pub talos: TalosVersion,
    pub schematic: SchematicId,
}

/// `pins_builds` also pins every file that `build` needs.
pub async fn lock(
    project: &Project,
    fetcher: &Arc<Fetcher>,
    pins_builds: bool,
) -> Result<LockReport> {
    let file = project.lock_file();
    let before = file.read()?;
    let mut entries = cluster_entries(project, fetcher).await?;
    let (mut assets, mut images) = (Vec::new(), Vec::new());
    for (name, release) in releases(project, fetcher, &mut entries).await? {
        assets.extend(pinned_files(&before, &name).map(|file| release.asset(file.into())));
        images.push(LockedRelease { name, talos: release.version.clone(), schematic: release.id });
    }
    if pins_builds {
        let definitions = image::select(Some(project), &[], &Overrides::default())?;
        let plan = Plan::new(fetcher, &definitions, PostPolicy::IfUnknown, |_| true).await?;
        assets.extend(plan.assets().into_iter().cloned());
    }
    let mut missing: BTreeMap<_, Asset> =
        assets.into_iter().map(|asset| (asset.pin_key(), asset)).collect();
    missing.retain(|key, _| !before.downloads.contains_key(key));
    // The public Factory publishes no digests, so a file's digest takes its download.
    for asset in missing.into_values() {
        let (fetcher, own) = (fetcher.clone(), asset.clone());
        let deliver = move || fetcher.deliver(&own, Delivery::CacheOnly, &Task::new(&own.file));
        entries.download(&asset, process::blocking(deliver).await?.content);
    }
    fetcher.pins.save(&entries, true)?;
    Ok(LockReport {
        changed: file.read()? != before,
        path: file.path.display().to_string(),
        images,
    })
}

/// Each image at each Talos version that the project requests for it.
async fn releases(
    project: &Project,
    fetcher: &Fetcher,
    entries: &mut LockEntries,
) -> Result<Vec<(Name, Arc<Release>)>> {
    let (mut requests, mut releases) = (project.file.image_versions(), Vec::new());
    requests.sort();
    requests.dedup();
    for (name, talos) in requests {
        let resolve = async {
            let flags = Overrides { talos: Some(talos), ..Overrides::default() };
            let definition = image::select(Some(project), &[name.to_string()], &flags)?.pop();
            let Some(Origin::Factory(request)) = definition.map(|own| own.origin) else {
                return Ok(None);
            };
            let mut release = Release::recall(&request, &fetcher.factory, &fetcher.pins).await?;
            release.check_offered(&fetcher.factory).await?;
            release.register(&fetcher.factory, PostPolicy::IfUnknown).await?;
            entries.release(&request, &release);
            Ok(Some((name, Arc::new(release))))
        };
        releases.push(resolve.await);
    }
    Ok(error::all(releases)?.into_iter().flatten().collect())
}

/// The files that the lock pins for this image, at any version. `--locked` needs their successors.
fn pinned_files<'a>(lock: &'a Lock, image: &Name) -> impl Iterator<Item = &'a str> + use<'a> {
    let schematic = lock.images.get(image).map(|image| image.schematic);
    lock.downloads
        .keys()
        .filter(move |key| schematic.is_some_and(|id| key.is_of(id)))
        .map(|key| key.file())
}

/// A cluster gets its entry together with its secrets, so this only updates one that exists.
async fn cluster_entries(project: &Project, fetcher: &Arc<Fetcher>) -> Result<LockEntries> {
    if project.file.cluster.is_none() || fetcher.pins.cluster().is_none() {
        return Ok(LockEntries::default());
    }
    let loaded = Loaded::read_without_secrets(project, fetcher, FactoryAccess::VersionOnly).await?;
    let (desired, _) = loaded.desire(loaded.locked_allocations())?;
    let mut entries = loaded.lock_entries_with(&desired);
    entries.add_missing_charts(desired.locked.charts.unwrap_or_default());
    Ok(entries)
}
