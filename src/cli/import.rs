//! The command `import`.

use std::path::PathBuf;

use clap::Args;
use serde_json::json;

use super::flags::GlobalFlags;
use super::json_error;
use crate::error::{Error, Kind, Result};
use crate::import::{self, Imported};
use crate::{progress, provider};

/// Write a project from one of talhelper or topf
///
/// `import` reads the other tool's project file, its variables and its patches. It overwrites
/// nothing, writes no decrypted value, and lists whatever it could not carry over.
#[derive(Args)]
#[command(after_help = "Example:\n  talosimg import talconfig.yaml")]
pub struct Command {
    /// A talconfig.yaml or a topf.yaml, or the folder that has it
    #[arg(value_name = "FILE")]
    source: PathBuf,
    /// The new project's folder [default: that of FILE]
    #[arg(short, long, value_name = "DIR")]
    out: Option<PathBuf>,
}

impl Command {
    pub async fn run(self, global: &GlobalFlags) -> Result<()> {
        let Imported { files, not_carried } =
            import::import(&self.source, self.out.as_deref(), &provider::project_schema()).await?;
        let paths = Vec::from_iter(files.iter().map(|path| path.display().to_string()));
        let report = json!({"files": paths, "notCarried": Vec::from_iter(not_carried.iter().map(json_error::of_problem))});
        global.print(&report, || paths.iter().map(|path| format!("wrote {path}\n")).collect())?;
        for problem in not_carried {
            progress::warn(Error { kind: Kind::Input, problems: vec![problem] });
        }
        progress::note("next: run `talosimg validate`, and then `talosimg plan`");
        Ok(())
    }
}
