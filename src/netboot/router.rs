//! Describes the settings that a router's own DHCP server needs under `--dhcp off`.

use super::loaders::Firmware;
use super::{BootConfig, Endpoint, paths};
use crate::model::Arch;
use crate::project::DhcpMode;

/// Returns the instructions for the user. They are empty if the router needs no settings.
pub fn router_settings(endpoint: &Endpoint, config: &BootConfig) -> String {
    let boots =
        config.anyone.is_some() || config.machines.iter().any(|machine| machine.image.is_some());
    if endpoint.dhcp != DhcpMode::Off || !boots {
        return String::new();
    }
    let (server, script) = (endpoint.address, endpoint.url(paths::ENTRY_SCRIPT));
    let mut rules = format!("  {:34}{server}\n", "next server (option 66)");
    let mut dnsmasq = String::new();
    let kinds = [
        (Firmware::Bios, "x86 BIOS (option 93 is 0)", "bios", &[0][..]),
        (Firmware::Uefi(Arch::Amd64), "x86-64 UEFI (7 or 9)", "amd64", &[7, 9]),
        (Firmware::Uefi(Arch::Arm64), "arm64 UEFI (11)", "arm64", &[11]),
    ];
    for (firmware, client, tag, numbers) in kinds {
        if config.loaders.get(firmware).is_some() {
            let file = paths::shared_loader(firmware);
            rules += &format!("  {client:34}{file}\n");
            for number in numbers {
                dnsmasq += &format!("  dhcp-match=set:{tag},option:client-arch,{number}\n");
            }
            dnsmasq += &format!("  dhcp-boot=tag:!ipxe,tag:{tag},{file},,{server}\n");
        }
    }
    let mut text = format!(
        "Set the next server and these boot files (option 67) on the router:\n{rules}  \
         {:34}{script}\nUEFI machines with iPXE from 2022 on can do without the last rule.\nThe \
         same for dnsmasq:\n{dnsmasq}  dhcp-userclass=set:ipxe,iPXE\n  \
         dhcp-boot=tag:ipxe,{script}\n",
        "iPXE (user class, option 77)"
    );
    for machine in &config.machines {
        let Some((mac, image)) = machine.machine_id.mac.zip(machine.image.as_ref()) else {
            continue;
        };
        for arch in image.arches_booted_as_uki() {
            let file = format!("{}/{}", paths::machine_folder(mac, arch), paths::UKI);
            text += &format!(
                "{} cannot use iPXE, and needs its own boot file: {file}\n",
                machine.machine_id
            );
        }
    }
    text
}
