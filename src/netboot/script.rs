//! Writes iPXE scripts. iPXE has no quoting, so a kernel argument that it would read as syntax is
//! refused.

use std::fmt;
use std::net::IpAddr;

use super::StaticNetwork;
use crate::error::{self, Error, Result};
use crate::model::Mac;

pub const INSTALLED: &str = include_str!("../../pxe/installed.ipxe");
const CONFIG_KEY: &str = "talos.config=";

/// A kernel command line that contains no iPXE syntax.
#[derive(Clone)]
pub struct Arguments(Vec<String>);

impl Arguments {
    pub fn parse(line: &str) -> Result<Self> {
        let words = line.trim_end_matches('\n').split(' ').filter(|word| !word.is_empty());
        error::all(words.map(check_argument)).map(Self)
    }

    /// Adds the `ip=` argument. It names the link as `enx` and its MAC, a name that Talos accepts
    /// for every link.
    pub fn add_address(&mut self, network: &StaticNetwork, mac: Mac) {
        let field = |ip: IpAddr| if ip.is_ipv6() { format!("[{ip}]") } else { ip.to_string() };
        let dns: String = network.dns.iter().take(2).map(|&ip| format!(":{}", field(ip))).collect();
        self.0.push(format!(
            "ip={}::{}:{}::enx{}:off{dns}",
            field(network.address.addr()),
            network.gateway.map(field).unwrap_or_default(),
            field(network.address.netmask()),
            mac.joined_by("")
        ));
    }

    pub fn set_config(&mut self, url: &str) {
        self.0.retain(|word| !word.starts_with(CONFIG_KEY));
        self.0.push(format!("{CONFIG_KEY}{url}"));
    }
}

impl fmt::Display for Arguments {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0.join(" "))
    }
}

fn check_argument(word: &str) -> Result<String> {
    // Hide the `$` of Talos's own variables, such as ${uuid}, from iPXE. Talos decodes the query
    // before it fills them in.
    let word = match word.split_once('?').filter(|_| word.starts_with(CONFIG_KEY)) {
        Some((url, query)) => format!("{url}?{}", query.replace("${", "%24{")),
        None => word.into(),
    };
    let meaning = match word.as_str() {
        "&&" | "||" | ";" => "start another command",
        _ if word.contains(char::is_control) => "end the line",
        _ if word.starts_with('#') => "start a comment",
        _ if word.contains("${") => "name a variable",
        _ if word.contains('\\') => "escape what follows",
        _ => return Ok(word),
    };
    Err(Error::input(format!("iPXE would take the kernel argument {word:?} to {meaning}"))
        .hint("leave it out of an image that boots from the network"))
}

/// The script that boots Talos. `folder` is the URL of the machine's files. It must be absolute,
/// because iPXE might ask the router for a relative URL.
pub fn boot(folder: &str, is_uki: bool, arguments: &Arguments) -> String {
    let template = match is_uki {
        true => include_str!("../../pxe/uki.ipxe"),
        false => include_str!("../../pxe/linux.ipxe"),
    };
    // Insert the user's arguments last, so that no placeholder inside them is replaced.
    template.replace("@FOLDER@", folder).replace("@ARGUMENTS@", &arguments.to_string())
}

/// The script that sends any machine on to its own script. `folder` is the URL that contains every
/// machine's folder.
pub fn entry(folder: &str) -> String {
    include_str!("../../pxe/entry.ipxe").replace("@FOLDER@", folder)
}
