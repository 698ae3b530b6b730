//! The commands `kubeconfig` and `talosconfig`.

use std::time::Duration;

use clap::Args;
use serde_json::json;

use super::cluster::duration;
use super::flags::GlobalFlags;
use crate::cluster::{self, ConfigKind, CredentialOptions};
use crate::error::Result;
use crate::model::NodeName;
use crate::yaml::{self, Document};

/// The cluster's certificate authorities last no longer.
const LONGEST_LIFETIME: Duration = Duration::from_secs(3650 * 24 * 3600);

#[derive(Args)]
pub struct CredentialFlags {
    /// Add the cluster to your own config file, and print nothing
    #[arg(long)]
    merge: bool,
    /// How long the certificate is valid, such as 8h or 30d. It cannot be revoked
    #[arg(long, value_name = "TIME", default_value = "365d", value_parser = lifetime)]
    lifetime: Duration,
}

fn lifetime(text: &str) -> Result<Duration, &'static str> {
    let lifetime = duration(text).ok().filter(|own| !own.is_zero() && *own <= LONGEST_LIFETIME);
    lifetime.ok_or("expected a time such as 8h or 30d, of at most 3650d")
}

impl CredentialFlags {
    pub async fn run(
        self,
        global: &GlobalFlags,
        kind: ConfigKind,
        nodes: Vec<NodeName>,
    ) -> Result<()> {
        let options = CredentialOptions { kind, lifetime: self.lifetime, merge: self.merge, nodes };
        match cluster::credentials(&global.cluster_project()?, &options).await? {
            (_, Some(path)) => global.print(&json!({"merged": path}), String::new),
            (config, None) => {
                let text = yaml::emit(&config);
                let config: serde_json::Value =
                    Document::parse("the config", text.clone())?.decode()?;
                global.print(&config, || text)
            }
        }
    }
}
