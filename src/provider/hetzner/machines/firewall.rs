//! The rules of the nodes' public side.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;

use super::resources::Rule;
use crate::error::{self, Error, Result};
use crate::http::{self, Client, Method, Request};
use crate::project::{HetznerSpec, Protocol};
use crate::secret::env;

/// It has no IPv6 address, and nodes are dialled over IPv4.
const ADDRESS_SERVICE: &str = "https://ipv4.icanhazip.com";
const CURRENT: &str = "current";

pub async fn rules(spec: &HetznerSpec) -> Result<Vec<Rule>> {
    if spec.allow_from.0.is_empty() {
        return Err(Error::input(
            "the target needs `allowFrom`, since a new node takes its config from whoever asks \
             first",
        )
        .hint("list your addresses, or write `allowFrom: [current]`"));
    }
    let mut written =
        spec.allow_from.0.iter().chain(spec.rules.iter().flat_map(|rule| &rule.from.0));
    let current = match written.any(|source| source == CURRENT) {
        true => Some(current_address().await?),
        false => None,
    };
    let sources = |written: &[String]| {
        let parsed = written.iter().map(|text| {
            let single = text.parse::<IpAddr>().ok().or(current.filter(|_| text == CURRENT));
            single
                .map(IpNet::from)
                .or(text.parse::<IpNet>().ok().map(|net| net.trunc()))
                .ok_or_else(|| {
                    Error::input(format!("`{text}` is not an address, a subnet or `{CURRENT}`"))
                        .hint("write it like 203.0.113.7/32")
                })
        });
        error::all(parsed).map(BTreeSet::from_iter)
    };
    let rule = |protocol: &str, port: Option<&str>, from: &[String], description: Option<&str>| {
        let (port, description) = (port.map(String::from), description.map(String::from));
        Ok(Rule {
            direction: "in".into(),
            protocol: protocol.into(),
            port,
            source_ips: sources(from)?,
            description,
        })
    };
    let own = [("50000", "Talos API"), ("6443", "Kubernetes API")]
        .map(|(port, what)| rule("tcp", Some(port), &spec.allow_from.0, Some(what)));
    let more = spec.rules.iter().map(|more| {
        let protocol = match more.protocol {
            Protocol::Tcp => "tcp",
            Protocol::Udp => "udp",
            Protocol::Icmp => "icmp",
        };
        let is_port = |text: &String| {
            text.splitn(2, '-').all(|number| number.parse::<u16>().is_ok_and(|number| number > 0))
        };
        if more.from.0.is_empty()
            || more.port.as_ref().map(is_port) != (protocol != "icmp").then_some(true)
        {
            return Err(Error::input(format!("a firewall rule for {protocol} is not whole")).hint(
                "each needs `from`; tcp and udp need a `port` such as 443 or 30000-32767, and \
                 icmp has none",
            ));
        }
        rule(protocol, more.port.as_deref(), &more.from.0, more.description.as_deref())
    });
    error::all(own.into_iter().chain(more))
}

async fn current_address() -> Result<IpAddr> {
    let url = http::base_url(&env("TALOSIMG_ADDRESS_URL").unwrap_or(ADDRESS_SERVICE.into()))?;
    // Nodes are dialled with no proxy, so it is our own address that counts.
    let reply =
        Client::for_nodes(&Default::default())?.send(&Request::new(Method::GET, url.clone())).await;
    let said = reply.map_err(Error::from).and_then(|reply| {
        let address = String::from_utf8_lossy(&reply.body).trim().parse::<Ipv4Addr>();
        address.map_err(|_| Error::failed(format!("{url} did not answer with an IPv4 address")))
    });
    said.map(IpAddr::from)
        .map_err(|error| error.replace_hint("write your address in place of `current`"))
}
