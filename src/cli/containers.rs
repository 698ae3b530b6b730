//! The command `containers`.

use clap::Args;
use serde_json::json;

use super::flags::{ClusterNetworkFlags, GlobalFlags};
use crate::error::Result;
use crate::{cluster, interrupt};

/// List the container images that the cluster will pull, one on each line
///
/// The list has the installers, Kubernetes, Talos's own components, and the images that manifests
/// and add-ons name. Add-ons need `helm`, and access to their charts.
#[derive(Args)]
#[command(after_help = "Example:\n  talosimg containers > images.txt")]
pub struct Command {
    #[command(flatten)]
    network: ClusterNetworkFlags,
}

impl Command {
    pub async fn run(self, global: &GlobalFlags) -> Result<()> {
        let project = global.cluster_project()?;
        let fetcher = global.fetcher(Some(&project), &self.network.into())?;
        let images = interrupt::command(cluster::container_images(&project, &fetcher)).await?;
        global.print(&json!({"images": images}), || {
            images.iter().map(|image| format!("{image}\n")).collect()
        })
    }
}
