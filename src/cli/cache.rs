//! The commands `cache dir`, `cache prune`, `cache export` and `cache import`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Subcommand;
use indicatif::HumanBytes;
use serde_json::json;

use super::flags::{GlobalFlags, NetworkFlags};
use crate::error::Result;
use crate::image::bundle::{self, Manifest};
use crate::image::cache::{self, Cache};
use crate::model::Digest;
use crate::{cluster, progress};

const NO_CONTAINERS: &str = "a bundle holds no container images: nodes still need a registry with \
                             the installer and Kubernetes images";

#[derive(Subcommand)]
pub enum Command {
    /// Print the cache's folder
    #[command(after_help = "Example:\n  du -sh \"$(talosimg cache dir)\"")]
    Dir,
    /// Remove downloads that have not been used lately, except those in this project's lock file
    #[command(after_help = "Example:\n  talosimg cache prune --unused-days 7")]
    Prune {
        /// Remove a download if it has not been used for this many days
        #[arg(long, value_name = "DAYS", default_value_t = 30)]
        unused_days: u32,
        /// Remove all downloads
        #[arg(long, conflicts_with = "unused_days")]
        all: bool,
    },
    /// Write the project's downloads to a bundle
    ///
    /// Without a project, the bundle gets the whole cache. A bundle holds no container images.
    #[command(after_help = "Example:\n  talosimg cache export site.tar.zst")]
    Export {
        /// The file to write
        bundle: PathBuf,
        #[command(flatten)]
        network: NetworkFlags,
    },
    /// Check a bundle and add its downloads to the cache
    #[command(after_help = "Example:\n  talosimg cache import site.tar.zst")]
    Import {
        /// The file that `cache export` wrote
        bundle: PathBuf,
    },
}

impl Command {
    pub async fn run(self, global: &GlobalFlags) -> Result<()> {
        let dir = global.cache_dir()?;
        match self {
            Self::Dir => {
                let dir = dir.display().to_string();
                global.print(&json!({"dir": dir}), || format!("{dir}\n"))
            }
            Self::Prune { unused_days, all } => {
                let idle =
                    Duration::from_secs(if all { 0 } else { u64::from(unused_days) * 86_400 });
                let spared = if all { Vec::new() } else { pinned_digests(global)? };
                let pruned = cache::prune(&dir, idle, &spared)?;
                let text = || format!("removed {}\n", count_and_size(pruned.removed, pruned.size));
                global.print(&pruned, text)
            }
            Self::Export { bundle, network } => {
                let project = global.project()?;
                let fetcher = global.fetcher(project.as_ref(), &network)?;
                let manifest = match &project {
                    Some(project) => cluster::bundle(project, &fetcher).await?,
                    None => Manifest::of_cache(&fetcher.cache),
                };
                bundle::export(&fetcher.cache, &manifest, &bundle)?;
                print_bundle(global, "exported", &manifest, &bundle)
            }
            Self::Import { bundle } => {
                let manifest = bundle::import(&Cache::open(&dir)?, &bundle)?;
                print_bundle(global, "imported", &manifest, &bundle)
            }
        }
    }
}

fn pinned_digests(global: &GlobalFlags) -> Result<Vec<Digest>> {
    let lock = global.project()?.map(|project| project.lock_file().read()).transpose()?;
    Ok(lock.unwrap_or_default().downloads.values().map(|content| content.sha256).collect())
}

fn print_bundle(
    global: &GlobalFlags,
    verb: &str,
    manifest: &Manifest,
    bundle: &Path,
) -> Result<()> {
    progress::note(NO_CONTAINERS);
    let path = bundle.display().to_string();
    let sources = manifest.downloads.iter().map(|download| {
        let content = &download.content;
        json!({"url": download.url, "sha256": content.sha256, "size": content.size})
    });
    let bytes = manifest.downloads.iter().map(|download| download.content.size).sum();
    let text =
        || format!("{path}: {verb} {}\n", count_and_size(manifest.downloads.len() as u64, bytes));
    global.print(&json!({"path": path, "downloads": sources.collect::<Vec<_>>()}), text)
}

fn count_and_size(downloads: u64, bytes: u64) -> String {
    let plural = if downloads == 1 { "" } else { "s" };
    format!("{downloads} download{plural}, {}", HumanBytes(bytes))
}
