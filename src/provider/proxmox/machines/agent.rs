//! Learns from a VM's guest agent which address DHCP has given it.

use std::net::IpAddr;

use serde_json::Value;

use super::vm::Vm;
use crate::deadline::Deadline;
use crate::error::{Kind, Result};
use crate::model::Mac;
use crate::progress::{self, Task};

/// The privilege to ask the agent. Proxmox VE 8 has only the older one.
pub const PRIVILEGE: &str = "VM.GuestAgent.Audit";
pub const OLDER_PRIVILEGE: &str = "VM.Monitor";

impl Vm<'_> {
    /// None while the agent does not answer, or the link has no lease.
    pub async fn reported_address(&self, mac: Mac) -> Option<IpAddr> {
        let reply = self.api.read(&self.path("/agent/network-get-interfaces"), Value::Null).await;
        leased_address(&reply.ok()?, mac)
    }

    /// A VM that stays silent does not stop the run. It is then reported as an unreachable node.
    pub async fn await_address(&self, mac: Mac, task: &Task) -> Result<()> {
        task.step("waiting for its guest agent to report an address");
        let mut deadline = Deadline::minutes(
            3,
            format!("the guest agent of VM {} to report an address", self.vmid),
        );
        while self.reported_address(mac).await.is_none() {
            match deadline.pause().await {
                Err(error) if error.kind != Kind::Interrupted => {
                    progress::warn(error.replace_hint(
                        "check the DHCP server on its bridge, and look at its console",
                    ));
                    break;
                }
                paused => paused?,
            }
        }
        Ok(())
    }
}

/// The first IPv4 address on a link with this MAC, or else an IPv6 one. A /32 is a VIP.
fn leased_address(reply: &Value, mac: Mac) -> Option<IpAddr> {
    let links = reply["result"].as_array()?.iter();
    let own = links.filter(|link| {
        link["hardware-address"].as_str().and_then(|text| text.parse().ok()) == Some(mac)
    });
    let addresses = own.filter_map(|link| link["ip-addresses"].as_array()).flatten();
    let usable = addresses.filter_map(|own| match own["ip-address"].as_str()?.parse().ok()? {
        IpAddr::V4(ip) if ip.is_link_local() || own["prefix"] == 32 => None,
        IpAddr::V6(ip) if ip.is_unicast_link_local() => None,
        ip => Some(ip),
    });
    usable.min_by_key(IpAddr::is_ipv6)
}
