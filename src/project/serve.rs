//! The keys of `serve`. Doc comments here become the JSON Schema's descriptions.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::spelled_as_text;

/// The server that boots machines from the network and serves nocloud seeds.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ServeSpec {
    /// This host's network interface on the machines' LAN. Nothing is served on any other
    /// interface.
    pub interface: Option<String>,
    /// The address at which the machines reach this host. Default: the interface's first address.
    pub advertise: Option<Ipv4Addr>,
    /// The HTTP port for boot scripts, kernels and seeds. Default: 8480.
    pub http_port: Option<u16>,
    /// Which DHCP server hands out the addresses. Default: proxy.
    pub dhcp: Option<DhcpMode>,
    /// A folder with your own iPXE binaries, which take precedence over any others.
    pub ipxe_dir: Option<PathBuf>,
    /// The ADDRESS:PORT of the read-only status page, /healthz and /metrics. Default: none.
    pub status: Option<ListenAddress>,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum DhcpMode {
    /// The router hands out the addresses, and talosimg only names the boot file
    #[default]
    Proxy,
    /// For a network with no DHCP server: talosimg gives each listed machine its listed address
    Static,
    /// The router does all of DHCP, and talosimg prints the settings that it needs
    Off,
}

/// One of this computer's IP addresses, with a port.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ListenAddress(pub SocketAddr);

impl FromStr for ListenAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse().map(Self).map_err(|_| {
            format!("`{text}` is not an IP address and a port, like 127.0.0.1:8481 or 0.0.0.0:8481")
        })
    }
}

impl fmt::Display for ListenAddress {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

spelled_as_text!(ListenAddress, {"type": "string"});
