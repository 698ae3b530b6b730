//! The nocloud seed, and the SMBIOS serial that leads a VM to it.

use base64::prelude::*;
use serde_json::json;

use super::{Endpoint, Machine, MachineId, Token, paths};
use crate::model::Digest;

use crate::yaml;

/// What to set on a VM that is made by hand.
pub struct Seed {
    pub machine_id: MachineId,
    pub url: String,
    pub serial: String,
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
        // Setting the serial drops the VM's UUID, and Talos would then see only zeros.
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

/// Never empty, which Talos cannot decode. With no link in it, DHCP stays on.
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
        // nocloud images boot with net.ifnames=0.
        config["ethernets"] = json!({network.link.as_deref().unwrap_or("eth0"): link});
    }
    yaml::emit(&config.into())
}
