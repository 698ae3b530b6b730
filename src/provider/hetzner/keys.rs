//! The keys and flags of a Hetzner target. Doc comments here become the JSON Schema's descriptions.

use clap::Args;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::error::Result;
use crate::model::Name;
use crate::project::OneOrMany;
use crate::provider::common::firewall::RuleSpec;
use crate::provider::machines::MachineKeys;

/// A Hetzner Cloud project.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct HetznerSpec {
    /// The variable that holds the API token. Default: HCLOUD_TOKEN.
    pub token_env: Option<String>,
    /// The hcloud CLI context to take the token from instead.
    pub context: Option<String>,
    /// Limits the choice of the temporary server that writes an image.
    pub builder: BuilderSpec,
    /// How to reach the rescue system.
    pub rescue: RescueSpec,
    /// Who may reach the nodes' Talos and Kubernetes APIs: addresses, subnets, or `current`, which asks a public service for yours. A cluster needs it.
    pub allow_from: OneOrMany<String>,
    /// What else the nodes' firewall lets in.
    pub rules: Vec<RuleSpec>,
    /// Give new servers a public IPv6 address too.
    pub ipv6: bool,
    /// The defaults of its pools.
    pub machine: ServerSpec,
}

/// What a Hetzner server is made of.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ServerSpec {
    /// The server type, such as cax11.
    #[serde(rename = "type")]
    pub server_type: Option<Name>,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct BuilderSpec {
    /// Default: all.
    pub locations: Vec<String>,
    /// Server types. Default: all.
    pub types: Vec<String>,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RescueSpec {
    /// The SSH port. Default: 22.
    pub port: u16,
    /// The disk that is wiped and written. Default: /dev/sda.
    pub disk: String,
}

impl Default for RescueSpec {
    fn default() -> Self {
        Self { port: 22, disk: "/dev/sda".into() }
    }
}

#[derive(Args, Default)]
pub struct PublishFlags {
    /// Order Hetzner's temporary server only here; repeatable
    #[arg(long, value_name = "LOCATION", value_delimiter = ',')]
    hetzner_location: Vec<String>,
    /// Order Hetzner's temporary server only of this type; repeatable
    #[arg(long, value_name = "TYPE", value_delimiter = ',')]
    hetzner_server_type: Vec<String>,
}

impl HetznerSpec {
    pub fn with_flags(mut self, flags: PublishFlags) -> Self {
        if !flags.hetzner_location.is_empty() {
            self.builder.locations = flags.hetzner_location;
        }
        if !flags.hetzner_server_type.is_empty() {
            self.builder.types = flags.hetzner_server_type;
        }
        self
    }

    /// A node's keys replace its pool's, and a pool's replace the target's.
    pub fn server(&self, keys: &MachineKeys) -> Result<ServerSpec> {
        let [pool, node]: [ServerSpec; 2] = keys.decode()?;
        Ok(ServerSpec {
            server_type: node.server_type.or(pool.server_type).or(self.machine.server_type.clone()),
        })
    }
}
