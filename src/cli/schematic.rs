//! The command `schematic`.

use std::path::Path;

use clap::Args;
use serde_json::json;

use super::flags::{GlobalFlags, SchematicFlags};
use crate::error::{Error, Result};
use crate::image::schematic::Base;

/// Print a schematic's id, without using the network
#[derive(Args)]
#[command(after_help = "Examples:
  talosimg schematic schematic.yaml
  talosimg schematic --extension iscsi-tools --kernel-arg console=ttyS0 --json")]
pub struct Command {
    /// A schematic file in YAML or JSON, a preset, or - for standard input
    #[arg(value_name = "FILE", conflicts_with = "schematic")]
    source: Option<String>,
    #[command(flatten)]
    flags: SchematicFlags,
}

impl Command {
    pub fn run(self, global: &GlobalFlags) -> Result<()> {
        let edits = self.flags.edits()?;
        let reference = self.source.or(self.flags.schematic);
        let base = reference.map(|reference| Base::load(&reference, Path::new(""))).transpose()?;
        let (id, canonical) = match base.unwrap_or_default() {
            Base::Known(schematic) => {
                let schematic = edits.apply(*schematic)?;
                (schematic.id(), Some(schematic.canonical()))
            }
            Base::Id(id) if edits.is_empty() => (id, None),
            Base::Id(_) => {
                return Err(Error::input(
                    "cannot add to a schematic id, because only the Factory knows its contents",
                )
                .hint(
                    "start from the schematic's file, or use `talosimg build`, which asks the \
                     Factory",
                ));
            }
        };
        global.print(&json!({"id": id, "canonical": canonical}), || format!("{id}\n"))
    }
}
