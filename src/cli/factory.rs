//! The commands `factory versions`, `factory extensions` and `factory overlays`.

use clap::{Args, Subcommand};
use serde_json::json;

use super::flags::{GlobalFlags, NetworkFlags};
use super::table::{MaxWidth, list};
use crate::error::Result;
use crate::image::Fetcher;
use crate::image::factory::{Extension, Overlay};
use crate::model::{TalosVersion, VersionRequest};
use crate::progress;

#[derive(Subcommand)]
pub enum Command {
    /// List Talos versions, oldest first
    #[command(after_help = "Example:\n  talosimg factory versions 1.12")]
    Versions(Search),
    /// List the official system extensions
    #[command(after_help = "Example:\n  talosimg factory extensions nvidia --talos v1.14")]
    Extensions(VersionedSearch),
    /// List the overlays for single-board computers
    #[command(after_help = "Example:\n  talosimg factory overlays rock")]
    Overlays(VersionedSearch),
}

#[derive(Args)]
pub struct Search {
    /// Show only the entries that contain this word
    word: Option<String>,
    /// Use the Image Factory's cached answer, and do not contact it
    #[arg(long)]
    offline: bool,
}

#[derive(Args)]
pub struct VersionedSearch {
    /// The Talos version [default: the project's, or the latest stable]
    #[arg(long, value_name = "VERSION")]
    talos: Option<VersionRequest>,
    #[command(flatten)]
    search: Search,
}

impl Command {
    pub async fn run(self, global: &GlobalFlags) -> Result<()> {
        let project = global.project()?;
        let (Self::Versions(search)
        | Self::Extensions(VersionedSearch { search, .. })
        | Self::Overlays(VersionedSearch { search, .. })) = &self;
        let network = NetworkFlags { offline: search.offline, ..NetworkFlags::default() };
        let fetcher = global.fetcher(project.as_ref(), &network)?;
        let default_version = project.map(|project| project.file.talos).unwrap_or_default();
        match &self {
            Self::Versions(_) => {
                let versions =
                    search.filter(fetcher.factory.versions().await?, ToString::to_string);
                let text = || {
                    list(
                        versions.iter().map(|version| [version.to_string()]),
                        MaxWidth::of_stdout(),
                    )
                };
                global.print(&json!({"versions": versions}), text)
            }
            Self::Extensions(flags) => {
                let talos = flags.version(&fetcher, default_version).await?;
                let found = search.filter(fetcher.factory.extensions(&talos).await?, |extension| {
                    format!("{} {}", extension.name, extension.description)
                });
                let text = || list(found.iter().map(extension_row), MaxWidth::of_stdout());
                global.print(&json!({"talos": talos, "extensions": found}), text)
            }
            Self::Overlays(flags) => {
                let talos = flags.version(&fetcher, default_version).await?;
                let row = |overlay: &Overlay| [overlay.name.clone(), overlay.image.clone()];
                let offered = fetcher.factory.overlays(&talos).await?;
                let found = search.filter(offered, |overlay| row(overlay).join(" "));
                global.print(&json!({"talos": talos, "overlays": found}), || {
                    list(found.iter().map(row), MaxWidth::of_stdout())
                })
            }
        }
    }
}

impl Search {
    fn filter<T>(&self, mut items: Vec<T>, text: impl Fn(&T) -> String) -> Vec<T> {
        let word = self.word.as_deref().unwrap_or_default().to_lowercase();
        items.retain(|item| text(item).to_lowercase().contains(&word));
        if items.is_empty() {
            progress::note("nothing matches");
        }
        items
    }
}

impl VersionedSearch {
    async fn version(
        &self,
        fetcher: &Fetcher,
        default_version: VersionRequest,
    ) -> Result<TalosVersion> {
        let request = self.talos.clone().unwrap_or(default_version);
        let version = match fetcher.pins.version(&request) {
            Some(pinned) => pinned,
            None => fetcher.factory.newest(&request).await?,
        };
        progress::note(format_args!("Talos {version}"));
        Ok(version)
    }
}

fn extension_row(extension: &Extension) -> [String; 3] {
    let tag = extension.reference.rsplit_once(':').map_or("", |(_, tag)| tag);
    let description = extension.description.split_whitespace().collect::<Vec<_>>().join(" ");
    [extension.name.clone(), tag.into(), description]
}
