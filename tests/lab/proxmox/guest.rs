//! Boots a stand-in Talos node when a VM starts, in the way that the VM's settings ask for.

use std::net::Ipv4Addr;
use std::sync::Arc;

use base64::prelude::*;
use serde_json::json;

use super::routes::{ApiResult, Parameters, failure};
use super::{State, Vm};
use crate::lab::pxe;
use crate::lab::talos::Node;

pub fn property<'a>(value: &'a str, name: &str) -> Option<&'a str> {
    value.split(',').find_map(|property| property.strip_prefix(name)?.strip_prefix('='))
}

/// Fetches the nocloud seed that an SMBIOS serial names, and returns the static address in it, if
/// any. The outer None means that the serial names no seed, or that its server is not reachable.
fn seed_address(serial: &str) -> Option<Option<Ipv4Addr>> {
    let url = serial.strip_prefix("ds=nocloud-net;s=")?;
    std::net::TcpStream::connect(url.split('/').nth(2)?).ok()?;
    let [_, network, user] = ["meta-data", "network-config", "user-data"]
        .map(|file| pxe::get(&format!("{url}/{file}")).text());
    assert_eq!(user, "");
    let network: serde_json::Value = yaml_serde::from_str(&network).unwrap();
    let address = network["ethernets"]["eth0"]["addresses"][0].as_str();
    Some(address.map(|address| address.split('/').next().unwrap().parse().unwrap()))
}

/// Simulates the VM's boot, and returns whether Talos got as far as setting up its network.
/// `config` is the one that the VM started with, because QEMU keeps that until it stops.
fn firmware(config: &Parameters, node: &Node) -> bool {
    let value = |key: &str| config.get(key).map_or("", String::as_str);
    if ["", "kvm64", "qemu64"].contains(&value("cpu")) || value("scsihw") != "virtio-scsi-pci" {
        return false;
    }
    let address = if node.machine().system_disk.is_none() || !value("boot").contains("scsi0") {
        let has_network_boot = value("boot").contains("net0")
            && (value("bios") != "ovmf" || config.contains_key("rng0"));
        if !has_network_boot {
            return false;
        }
        let Some(booted) = pxe::try_netboot("lo", &node.mac()) else { return false };
        let address = booted.address();
        if address.is_none() {
            pxe::DhcpRequest::new(pxe::DISCOVER, &node.mac()).requesting(node.lease()).broadcast();
        }
        address
    } else if let Some(serial) = property(value("smbios1"), "serial") {
        assert_eq!(property(value("smbios1"), "base64"), Some("1"));
        let Some(address) =
            seed_address(str::from_utf8(&BASE64_STANDARD.decode(serial).unwrap()).unwrap())
        else {
            return false;
        };
        address
    } else {
        let written =
            property(value("ipconfig0"), "ip").filter(|_| value("ide2").contains("cloudinit"));
        written.and_then(|address| address.split('/').next()?.parse().ok())
    };
    address.into_iter().for_each(|address| node.machine().lease = address);
    true
}

impl Vm {
    pub(super) fn agent_interfaces(&self) -> ApiResult {
        if !self.config.contains_key("agent") {
            return Err(failure("No QEMU guest agent configured"));
        }
        let is_up = |node: &&Arc<Node>| self.is_running && !node.machine().boot.stage.is_empty();
        let node = self.guest.as_ref().filter(is_up);
        let node = node.ok_or_else(|| failure("QEMU guest agent is not running"))?;
        let link = |name: &str, mac: &str, address: String, prefix: u8| {
            let addresses =
                [json!({"ip-address-type": "ipv4", "ip-address": address, "prefix": prefix})];
            json!({"name": name, "hardware-address": mac, "ip-addresses": addresses})
        };
        let loopback = link("lo", "00:00:00:00:00:00", "127.0.0.1".into(), 8);
        Ok(json!({"result": [loopback, link("eth0", &node.mac(), node.lease().to_string(), 24)]}))
    }
}

impl State {
    pub(super) fn start_guest(&mut self, vmid: u64) {
        let Vm { config, pending, is_running, guest, image, .. } = self.vms.get_mut(&vmid).unwrap();
        config.append(pending);
        *is_running = true;
        let Some(lan) = &self.lan else { return };
        let node = guest.get_or_insert_with(|| {
            let node = lan.machine();
            if let [_, version, .., schematic, _] = image.split('-').collect::<Vec<_>>()[..] {
                let mut machine = node.machine();
                (machine.platform, machine.system_disk) = ("nocloud", Some("sda"));
                (machine.version, machine.schematic) = (version.into(), schematic.into());
            }
            node
        });
        let (mut machine, config) = (node.machine(), config.clone());
        let nics = config
            .iter()
            .filter_map(|(key, nic)| Some((format!("eth{}", key.strip_prefix("net")?), nic)));
        machine.links = nics
            .map(|(name, nic)| (name, nic.split([',', '=']).nth(1).unwrap().to_lowercase()))
            .collect();
        machine.uuid = property(&config["smbios1"], "uuid").unwrap().into();
        machine.firmware = Some(Arc::new(move |node| firmware(&config, node)));
        drop(machine);
        node.switch_on();
    }

    /// Takes a host down with its VMs, or brings it back with those that start with it.
    pub fn set_host_online(&mut self, name: &str, is_online: bool) {
        let (_, status) = self.hosts.iter_mut().find(|(own, _)| *own == name).unwrap();
        *status = if is_online { "online" } else { "offline" };
        for (vmid, vm) in self.vms.clone().into_iter().filter(|(_, vm)| vm.host == name) {
            if !is_online {
                self.stop_guest(vmid);
            } else if !vm.is_running && vm.config.get("onboot").is_some_and(|flag| flag == "1") {
                // Two guests cannot listen on one loopback address, so a stale VM runs without its own.
                let has_twin = self
                    .vms
                    .values()
                    .any(|own| own.is_running && own.config.get("name") == vm.config.get("name"));
                match self.vms.get_mut(&vmid).filter(|_| has_twin) {
                    Some(stale) => stale.is_running = true,
                    None => self.start_guest(vmid),
                }
            }
        }
    }

    /// Deletes a VM and its disks, as someone could in the web interface.
    pub fn destroy_by_hand(&mut self, vmid: u64) {
        self.stop_guest(vmid);
        self.vms.remove(&vmid);
        self.volumes.retain(|volume| !volume.id.contains(&format!(":vm-{vmid}-")));
    }

    pub fn stop_guest(&mut self, vmid: u64) {
        let vm = self.vms.get_mut(&vmid).unwrap();
        vm.is_running = false;
        vm.guest.iter().for_each(|node| node.power_off());
    }
}
