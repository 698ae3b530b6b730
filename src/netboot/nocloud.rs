//! Writes the nocloud seed, and the SMBIOS serial that tells a VM where to fetch it.

use base64::prelude::*;
use serde_json::json;

use super::{Endpoint, Machine, MachineId, Token, paths};
use crate::model::Digest;

use crate::yaml;

/// The settings for a VM that the user creates by hand.
pub struct Seed {
    pub machine_id: MachineId,
    pub url: String,
    pub serial: String,
    /// The Proxmox command that sets the serial.
    pub qm: String,
}

impl Seed {
    /// `server` is the URL of the server's root.
    pub fn serial(server: &str, token: &Token) -> String {
        format!("ds=nocloud-net;s={server}{}", paths::node_folder(token))
    }

    /// None for a machine that boots from the network.
    pub fn of(machine: &Machine, endpoint: &Endpoint) -> Option<Self> {
        let token = machine.token.as_ref().filter(|_| machine.image.is_none())?;
        let (url, serial) =
            (endpoint.url(&paths::node_folder(token)), Self::serial(&endpoint.url(""), token));
        // Setting the serial removes the VM's UUID, and Talos would then read only zeros. So set a
        // UUID too.
        let uuid = Digest::of(format!("uuid {}", token.expose())).as_uuid();
        let encoded = BASE64_STANDARD.encode(&serial);
        let qm = format!("qm set VMID --smbios1 base64=1,serial={encoded},uuid={uuid}");
        Some(Self { machine_id: machine.machine_id.clone(), url, serial, qm })
    }
}

pub fn meta_data(machine: &Machine) -> String {
    let fields = |name| json!({"instance-id": name, "hostname": name, "local-hostname": name});
    yaml::emit(&machine.machine_id.node.as_ref().map_or(json!({}), fields).into())
}

/// The seed's network config. It is never empty, because Talos cannot decode an empty one. If it
/// lists no link, DHCP stays on.
pub fn network_config(machine: &Machine) -> String {
    let mut config = json!({"version": 2});
    if let Some(network) = &machine.network {
        let mut link = json!({"addresses": [network.address.to_string()]});
        if let Some(mac) = machine.machine_id.mac {
            link["match"] = json!({"macaddress": mac});
        }
        if let Some(gateway) = network.gateway {
            link[if gateway.is_ipv4() { "gateway4" } else { "gateway6" }] = json!(gateway);
        }
        if !network.dns.is_empty() {
            link["nameservers"] = json!({"addresses": network.dns});
        }
        // nocloud images boot with net.ifnames=0, so the first link is eth0.
        config["ethernets"] = json!({network.link.as_deref().unwrap_or("eth0"): link});
    }
    yaml::emit(&config.into())
}
