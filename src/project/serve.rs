//! The keys of `serve`. Doc comments here become the JSON Schema's descriptions.

use std::net::Ipv4Addr;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The LAN's boot and nocloud server.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ServeSpec {
    /// This host's interface on the machines' LAN. Nothing is served on any other.
    pub interface: Option<String>,
    /// The address that machines are given for this host. Default: the interface's first.
    pub advertise: Option<Ipv4Addr>,
    /// Default: 8480.
    pub http_port: Option<u16>,
    /// Default: proxy.
    pub dhcp: Option<DhcpMode>,
    /// A folder with iPXE binaries to use first.
    pub ipxe_dir: Option<PathBuf>,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum DhcpMode {
    /// Beside the router's DHCP server: name the boot file, and hand out no address
    #[default]
    Proxy,
    /// On a network with no DHCP server: give listed machines their listed address
    Static,
    /// Leave all of it to the router, and print what to set there
    Off,
}
