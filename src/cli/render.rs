//! The command `render`.

use std::path::PathBuf;

use clap::Args;

use super::flags::{ClusterNetworkFlags, GlobalFlags};
use super::output::cell;
use super::table::{MaxWidth, list};
use crate::cluster;
use crate::error::Result;

/// Write each node's machine config and a talosconfig, without using the network
///
/// `render` creates the cluster's secrets if there are none yet. It contacts the Image Factory only
/// to resolve a Talos version that is not exact and is not in the lock file.
#[derive(Args)]
#[command(after_help = "Example:\n  talosimg render --out configs")]
pub struct Command {
    /// The folder to write to [default: out, beside the project file]
    #[arg(short, long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    network: ClusterNetworkFlags,
}

impl Command {
    pub async fn run(self, global: &GlobalFlags) -> Result<()> {
        let project = global.cluster_project()?;
        let fetcher = global.fetcher(Some(&project), &self.network.into())?;
        let rendered = cluster::render(&project, &fetcher, self.out).await?;
        global.print(&rendered, || {
            let nodes = rendered
                .nodes
                .iter()
                .map(|node| [node.path.clone(), cell(&node.role), cell(&node.address)]);
            let talosconfig = [rendered.talosconfig.clone(), String::new(), String::new()];
            list(nodes.chain([talosconfig]), MaxWidth::of_stdout())
        })
    }
}
