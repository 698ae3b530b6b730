//! The command `publish`.

use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use serde_json::json;

use super::flags::{GlobalFlags, ImageFlags, NetworkFlags, key_value};
use super::output::cell;
use super::table::{MaxWidth, table};
use super::targets::PublishTargetFlags;
use crate::error::Result;
use crate::image;
use crate::publish::{self, Naming, Options, Row};

/// Publish images to each cloud that does not have them yet
#[derive(Args)]
#[command(after_help = "Examples:
  talosimg publish --to hetzner --arch amd64,arm64 --label os=talos
  talosimg publish --to proxmox --schematic proxmox --template
  talosimg publish --to openstack --os-region GRA9,SBG5 --dry-run")]
pub struct Command {
    /// Show what would be published, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Set the image's name. It may contain the placeholders {talos}, {arch} and {schematic}
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    name: Option<String>,
    /// Add a label where the cloud has them, such as a Hetzner label or a Glance property. The
    /// value may contain the placeholders of --name; repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_value)]
    label: Vec<(String, String)>,
    /// Like --label, but also remove the label from talosimg's other images of the same
    /// architecture
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_value)]
    move_label: Vec<(String, String)>,
    /// How many images to publish at once
    #[arg(long, value_name = "N", default_value_t = 6)]
    #[arg(value_parser = clap::value_parser!(u8).range(1..))]
    parallel: u8,
    #[command(flatten)]
    image: ImageFlags,
    #[command(flatten)]
    targets: PublishTargetFlags,
    #[command(flatten)]
    network: NetworkFlags,
}

impl Command {
    pub async fn run(self, global: &GlobalFlags) -> Result<()> {
        let project = global.project()?;
        // Unlike `images`, `publish` never picks its targets from the environment. Publishing costs
        // money, and the credentials may be there by chance.
        if self.targets.to.is_empty()
            && project.as_ref().is_none_or(|project| project.file.targets.is_empty())
        {
            return Err(publish::no_target());
        }
        let definitions =
            image::select(project.as_ref(), &self.image.names, &self.image.overrides()?);
        let targets = publish::select(project.as_ref(), &self.targets.to, &self.targets.providers);
        let (definitions, targets) = crate::error::both(definitions, targets)?;
        let fetcher = global.fetcher(project.as_ref(), &self.network)?;
        let (labels, moved_labels) =
            (self.label.into_iter().collect(), self.move_label.into_iter().collect());
        let naming = Naming { name: self.name, labels, moved_labels };
        let options = Options { naming, dry_run: self.dry_run, parallel: self.parallel.into() };

        let (rows, outcome) = publish::publish(&fetcher, &definitions, &targets, &options).await?;
        global.print(&json!({"images": rows}), || result_table(&rows))?;
        outcome
    }
}

fn result_table(rows: &[Row]) -> String {
    let header = ["TARGET", "LOCATION", "KIND", "TALOS", "ARCH", "SCHEMATIC", "STATUS", "ID"];
    let cells = |row: &Row| {
        let schematic = row.schematic.map(|id| id.0.short(8));
        [
            cell(&row.target),
            cell(&row.location),
            cell(&row.kind),
            cell(&row.talos),
            cell(&row.arch),
            cell(&schematic),
            cell(&row.status),
            cell(&row.id),
        ]
    };
    table(header, rows.iter().map(cells), MaxWidth::of_stdout())
}
