//! The command `build`.

use std::fmt::Write;
use std::path::PathBuf;

use clap::Args;
use serde_json::json;

use super::choices::Choices;
use super::flags::{GlobalFlags, ImageFlags, NetworkFlags};
use crate::error::Result;
use crate::image::build::{Artifact, build};
use crate::image::{self, Overrides};
use crate::model::{ByteSize, Format, Platform};

/// Build images, and verify them
#[derive(Args)]
#[command(after_help = "Examples:
  talosimg build --arch arm64
  talosimg build --platform nocloud --format qcow2 --extension qemu-guest-agent
  talosimg build --from metal-amd64.raw.xz --format vmdk --size 20GiB")]
pub struct Command {
    /// A Talos platform; repeatable [default: metal]
    #[arg(long, value_delimiter = ',', value_parser = Choices(Platform::all()))]
    platform: Vec<Platform>,
    /// The file format; repeatable [default: the format that the platform imports]
    #[arg(long, value_delimiter = ',', value_parser = Choices(Format::ALL.into()))]
    format: Vec<Format>,
    /// Grow the disk to this size, such as 20GiB
    #[arg(long)]
    size: Option<ByteSize>,
    /// The folder to write to [default: out, beside the project file if there is one]
    #[arg(short, long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    image: ImageFlags,
    #[command(flatten)]
    network: NetworkFlags,
}

impl Command {
    pub async fn run(self, global: &GlobalFlags) -> Result<()> {
        let project = global.project()?;
        let (platforms, formats, size) = (self.platform, self.format, self.size);
        let flags = Overrides { platforms, formats, size, ..self.image.overrides()? };
        let definitions = image::select(project.as_ref(), &self.image.names, &flags)?;
        let fetcher = global.fetcher(project.as_ref(), &self.network)?;
        let beside_project = project.map(|project| project.dir().join("out"));
        let out = self.out.or(beside_project).unwrap_or_else(|| "out".into());

        let (artifacts, outcome) = build(&fetcher, &definitions, &out).await?;
        global.print(&json!({"artifacts": artifacts}), || describe_all(&artifacts))?;
        outcome
    }
}

/// Consecutive files of the same release share their Talos version, schematic and installer. Those
/// are printed once, after the last such file.
fn describe_all(artifacts: &[Artifact]) -> String {
    let next = |index: usize| artifacts.get(index + 1);
    let described = artifacts.iter().enumerate().map(|(index, artifact)| {
        let is_last = next(index).is_none_or(|next| next.installer != artifact.installer);
        describe(artifact, is_last)
    });
    described.collect()
}

fn describe(artifact: &Artifact, with_release: bool) -> String {
    let source = &artifact.source;
    let file = source.url.path().rsplit('/').next().unwrap_or_default();
    let details = [
        ("talos", artifact.talos.as_ref().map(ToString::to_string)),
        ("schematic", artifact.schematic.map(|id| id.to_string())),
        ("installer", artifact.installer.clone()),
        ("source", Some(format!("sha256:{} ({file})", source.content.sha256))),
    ];
    let mut text = format!("{}\n", artifact.path);
    for (name, value) in details.into_iter().filter(|(name, _)| with_release || *name == "source") {
        value.map(|value| writeln!(text, "  {name:10} {value}"));
    }
    text
}
