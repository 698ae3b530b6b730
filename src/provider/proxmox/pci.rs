//! Passes a PCI device through by its address. Proxmox lets no API token put an address into a VM,
//! not even root's. So talosimg makes a resource mapping for the device, and the VM uses that.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::api::Api;
use crate::error::{Error, Result};
use crate::model::{Name, NodeName, spelled_as_text};
use crate::provider::Owner;
use crate::suggest;

const MAPPINGS: &str = "/cluster/mapping/pci";

#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PciSpec {
    /// The name of one of the datacenter's resource mappings.
    pub mapping: Option<Name>,
    /// The device's address on the host, such as 0000:01:00.0, in place of `mapping`. Without the
    /// last digit, it means all of the device's functions.
    pub id: Option<PciAddress>,
    /// Whether the device is passed through as PCI Express. Default: true.
    pub pcie: Option<bool>,
    /// Whether the guest sees the device's ROM. Default: Proxmox's, which is true.
    pub rombar: Option<bool>,
    /// Whether the device is the VM's primary GPU. Default: Proxmox's, which is false.
    pub xvga: Option<bool>,
}

/// As in `0000:01:00.0`, or without the function.
#[derive(Clone, PartialEq)]
pub struct PciAddress(String);

impl FromStr for PciAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let domain = if text.matches(':').count() == 1 { "0000:" } else { "" };
        let address = format!("{domain}{}", text.to_ascii_lowercase());
        let pattern = address.replace(|c: char| c.is_ascii_hexdigit(), "0");
        match pattern.as_str() {
            "0000:00:00" | "0000:00:00.0" => Ok(Self(address)),
            _ => Err(format!("`{text}` is not a PCI address like 0000:01:00.0")),
        }
    }
}

impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

spelled_as_text!(PciAddress, {"type": "string"});

/// The start of the name of each mapping that talosimg has made for this node. Later versions must
/// recognise these names, so their spelling never changes.
fn prefix(owner: &Owner, node: &NodeName) -> String {
    format!("talosimg-{}-{}_", owner.id, node.as_ref().replace('.', "-"))
}

impl PciSpec {
    pub fn mapping_name(&self, owner: &Owner, node: &NodeName) -> String {
        let own = self.id.as_ref().map(|id| prefix(owner, node) + &id.0.replace([':', '.'], "-"));
        own.or(self.mapping.as_ref().map(ToString::to_string)).unwrap_or_default()
    }

    /// The value of the VM's `hostpci` setting. A property that the project leaves out is left to
    /// whoever has set it by hand.
    pub fn setting(&self, owner: &Owner, node: &NodeName) -> String {
        let pcie = self.pcie.unwrap_or(true).then_some(true);
        let flags = [("pcie", pcie), ("rombar", self.rombar), ("x-vga", self.xvga)].into_iter();
        let flags: String =
            flags.filter_map(|(name, on)| Some(format!(",{name}={}", u8::from(on?)))).collect();
        format!("mapping={}{flags}", self.mapping_name(owner, node))
    }
}

impl PciAddress {
    /// The device as a mapping describes it. Proxmox compares this with the hardware at each start.
    pub async fn describe(&self, api: &Api, host: &str) -> Result<String> {
        let devices = api.host(host).hardware().pci().get(Default::default()).await?;
        let wanted = if self.0.contains('.') { self.0.clone() } else { format!("{}.0", self.0) };
        let device = devices.iter().find(|device| device.id == wanted).ok_or_else(|| {
            Error::input(format!("{host} has no PCI device {self}"))
                .hint(suggest::choice(&wanted, devices.iter().map(|device| &device.id)))
        })?;
        let pair = |vendor: &str, product: &str| format!("{vendor}:{product}").replace("0x", "");
        let group = u64::try_from(device.iommugroup).map_err(|_| {
            Error::input(format!("the PCI device {self} of {host} is in no IOMMU group"))
                .hint("turn the IOMMU on, in the host's firmware and kernel")
        })?;
        let subsystem = device.subsystem_vendor.as_ref().zip(device.subsystem_device.as_ref());
        let subsystem =
            subsystem.map(|(vendor, product)| format!(",subsystem-id={}", pair(vendor, product)));
        let id = pair(&device.vendor, &device.device);
        Ok(format!(
            "node={host},path={self},id={id},iommugroup={group}{}",
            subsystem.unwrap_or_default()
        ))
    }
}

async fn own_mappings(api: &Api, owner: &Owner, node: &NodeName) -> Result<Vec<String>> {
    let listed: Vec<Value> = api.read(MAPPINGS, Value::Null).await?;
    let names = listed.iter().filter_map(|mapping| mapping["id"].as_str());
    Ok(names.filter(|name| name.starts_with(&prefix(owner, node))).map(String::from).collect())
}

/// Makes a mapping for each device that has an `id`, or brings it up to date with the hardware.
pub async fn add_mappings(
    api: &Api,
    host: &str,
    owner: &Owner,
    node: &NodeName,
    devices: &[PciSpec],
) -> Result<()> {
    let existing = own_mappings(api, owner, node).await?;
    for (device, address) in devices.iter().filter_map(|device| Some((device, device.id.as_ref()?)))
    {
        let (name, map) = (device.mapping_name(owner, node), address.describe(api, host).await?);
        if existing.contains(&name) {
            api.put_task(&format!("{MAPPINGS}/{name}"), &json!({"map": map})).await?;
        } else {
            let description = format!("Made by talosimg for {node} of cluster {}", owner.name);
            api.post_task(MAPPINGS, &json!({"id": name, "map": map, "description": description}))
                .await?;
        }
    }
    Ok(())
}

/// Deletes the node's own mappings, except those that its VM's `settings` use.
pub async fn delete_mappings(
    api: &Api,
    owner: &Owner,
    node: &NodeName,
    settings: &BTreeMap<String, String>,
) -> Result<()> {
    for name in own_mappings(api, owner, node).await? {
        if settings.values().flat_map(|value| value.split([',', '='])).all(|part| part != name) {
            api.delete_task(&format!("{MAPPINGS}/{name}"), &Value::Null).await?;
        }
    }
    Ok(())
}

/// Whether any of a VM's settings uses a mapping that talosimg has made for it.
pub fn is_used_by<'a>(
    mut settings: impl Iterator<Item = &'a String>,
    owner: &Owner,
    node: &NodeName,
) -> bool {
    settings.any(|value| value.contains(&format!("mapping={}", prefix(owner, node))))
}
