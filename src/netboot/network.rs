//! The static network settings that a machine is given before it has a config.

use std::net::IpAddr;

use ipnet::IpNet;

#[derive(Clone)]
pub struct StaticNetwork {
    /// The machine's address, with the prefix length of its subnet.
    pub address: IpNet,
    pub gateway: Option<IpAddr>,
    pub dns: Vec<IpAddr>,
    /// The link's name, for a machine whose MAC is not known.
    pub link: Option<String>,
}
