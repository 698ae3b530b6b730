//! The command `lock`.

use clap::Args;

use super::flags::{GlobalFlags, NetworkFlags};
use super::table::{MaxWidth, list};
use crate::cluster;
use crate::error::Result;

/// Bring the lock file up to date with the project file
///
/// `lock` pins each image's Talos version and schematic, and needs no secrets. It downloads a file
/// only if the lock pinned that file's digest for an earlier version or schematic.
#[derive(Args)]
#[command(after_help = "Example:\n  talosimg lock --refresh")]
pub struct Command {
    /// Also download and pin every file that `build` needs
    #[arg(long)]
    downloads: bool,
    /// Move `latest` and each minor version to its newest release
    #[arg(long, conflicts_with = "offline")]
    refresh: bool,
    /// Use only the cache, and never contact the Image Factory
    #[arg(long)]
    offline: bool,
}

impl Command {
    pub async fn run(self, global: &GlobalFlags) -> Result<()> {
        let project = global.cluster_project()?;
        let network = NetworkFlags { offline: self.offline, refresh: self.refresh, locked: false };
        let fetcher = global.fetcher(Some(&project), &network)?;
        let report = cluster::lock(&project, &fetcher, self.downloads).await?;
        global.print(&report, || {
            let rows = report.images.iter().map(|image| {
                [image.name.to_string(), image.talos.to_string(), image.schematic.to_string()]
            });
            list(rows, MaxWidth::of_stdout())
        })
    }
}
