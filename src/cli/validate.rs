//! The command `validate`.

use clap::Args;

use super::flags::{GlobalFlags, NetworkFlags};
use crate::cluster;
use crate::error::Result;

/// Check the project, with no network, secrets or tokens
///
/// `validate` checks the images, the nodes, the patches and the add-ons, and writes nothing. It
/// decrypts nothing, so it checks only the keys of an encrypted file. It suits a pull request.
#[derive(Args)]
#[command(after_help = "Example:\n  talosimg validate --locked")]
pub struct Command {
    /// Also fail if the lock file does not match the project file
    #[arg(long)]
    locked: bool,
}

impl Command {
    pub async fn run(self, global: &GlobalFlags) -> Result<()> {
        let project = global.cluster_project()?;
        let network = NetworkFlags { offline: true, refresh: false, locked: self.locked };
        let checked =
            cluster::validate(&project, &global.fetcher(Some(&project), &network)?).await?;
        let count = |number: usize, noun: &str| {
            format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
        };
        global.print(&checked, || {
            let (images, nodes) =
                (count(checked.images.len(), "image"), count(checked.nodes.len(), "node"));
            format!("{} is valid: {images}, {nodes}\n", project.path.display())
        })
    }
}
