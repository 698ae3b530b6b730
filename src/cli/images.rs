//! The commands `images list` and `images prune`.

use clap::Subcommand;
use serde_json::json;

use super::flags::Global;
use super::output::{cell, confirm};
use super::table::{Room, table};
use super::targets::TargetFlags;
use crate::error::Result;
use crate::progress;
use crate::publish::inventory::{self, Entry};
use crate::publish::prune::{self, Report};
use crate::publish::select;

#[derive(Subcommand)]
pub enum Command {
    /// List the images that talosimg has published
    #[command(after_help = "Example:\n  talosimg images list --to hetzner")]
    List(TargetFlags<false>),
    /// Delete older published images, and anything that a killed run has left behind
    ///
    /// Only images that talosimg published are deleted. An image is kept if it is in use,
    /// protected, or pinned by the project's lock file. The image with the highest Talos version is
    /// also kept, unless --keep is 0.
    #[command(after_help = "Example:\n  talosimg images prune --keep 3 --to hetzner --yes")]
    Prune {
        /// How many of the most recently published images to keep, for each schematic and
        /// architecture in each location
        #[arg(long, value_name = "N")]
        keep: usize,
        /// Show what would be deleted, and delete nothing
        #[arg(long)]
        dry_run: bool,
        /// Do not ask for confirmation
        #[arg(short, long)]
        yes: bool,
        #[command(flatten)]
        targets: TargetFlags<false>,
    },
}

impl Command {
    pub async fn run(self, global: &Global) -> Result<()> {
        let project = global.project()?;
        let (Self::List(flags) | Self::Prune { targets: flags, .. }) = &self;
        let targets = select(project.as_ref(), &flags.to, &flags.providers)?;
        let Self::Prune { keep, dry_run, yes, .. } = self else {
            let (entries, outcome) = inventory::list(&targets).await;
            global.print(&json!({"images": entries}), || listing(&entries))?;
            return outcome;
        };
        let lock =
            project.map(|project| project.lock_file().read()).transpose()?.unwrap_or_default();
        let approve = async |plan: &Report| {
            if dry_run || yes {
                return Ok(!dry_run);
            }
            progress::line(verdicts(plan, Room::on_stderr()));
            confirm(&format!("Delete the {} marked as planned?", plan.planned()))
                .await
                .map(|()| true)
        };
        let (report, outcome) = prune::prune(&targets, keep, &lock, approve).await?;
        global.print(&report, || verdicts(&report, Room::on_stdout()))?;
        outcome
    }
}

const HEAD: [&str; 9] =
    ["TARGET", "LOCATION", "KIND", "TALOS", "ARCH", "SCHEMATIC", "CREATED", "STATUS", "ID"];

fn line(entry: &Entry, status: String) -> [String; 9] {
    let arch = format!("{}{}", entry.arch, if entry.secureboot { "-secureboot" } else { "" });
    let schematic = entry.schematic.map(|id| id.0.short(8));
    let created = entry.created.date().to_string();
    [
        entry.target.clone(),
        entry.location.clone(),
        cell(&entry.kind),
        cell(&entry.talos),
        arch,
        cell(&schematic),
        created,
        status,
        entry.id.clone(),
    ]
}

fn tabulate(lines: Vec<[String; 9]>, if_empty: &str, room: Room) -> String {
    if lines.is_empty() {
        progress::note(if_empty);
        return String::new();
    }
    table(HEAD, lines, room)
}

fn listing(entries: &[Entry]) -> String {
    tabulate(
        entries.iter().map(|entry| line(entry, cell(&entry.state))).collect(),
        "no images were found",
        Room::on_stdout(),
    )
}

fn verdicts(report: &Report, room: Room) -> String {
    let images = report
        .images
        .iter()
        .map(|image| line(&image.entry, format!("{} ({})", cell(&image.status), image.reason)));
    let builders = report.builders.iter().map(|swept| {
        let status = format!("{} (expired)", cell(&swept.status));
        [&swept.target, "-", swept.leftover.kind, "-", "-", "-", "-", &status, &swept.leftover.id]
            .map(String::from)
    });
    tabulate(images.chain(builders).collect(), "there is nothing to prune", room)
}
