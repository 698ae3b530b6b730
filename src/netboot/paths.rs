//! The names that the server serves. They must never change, because routers and VMs have them in
//! their settings.
//!
//! ```text
//! boot/MAC/ARCH/   boot.ipxe  undionly.kpxe  snponly.efi  kernel  initramfs.xz  uki.efi
//! n/TOKEN/         meta-data  network-config  user-data  config.yaml  boot-ARCH.ipxe
//! ipxe/ARCH/       undionly.kpxe  snponly.efi  autoexec.ipxe      only with `--dhcp off`
//! boot.ipxe
//! autoexec.ipxe                                                   only with `--dhcp off`
//! ```
//!
//! A machine's `boot.ipxe` takes `?uuid=UUID`. `boot-ARCH.ipxe` takes `?mac=MAC`, for a node that
//! boots from another MAC than its first.

use super::loaders::Firmware;
use super::{Machine, Token};
use crate::model::{Arch, Mac};

pub const ENTRY_SCRIPT: &str = "boot.ipxe";
pub const UKI: &str = "uki.efi";

pub fn machine_folder(mac: Mac, arch: Arch) -> String {
    format!("boot/{}/{arch}", mac.joined_by("-"))
}

pub fn node_folder(token: &Token) -> String {
    format!("n/{}", token.expose())
}

pub fn shared_loader(firmware: Firmware) -> String {
    format!("ipxe/{}/{}", firmware.arch(), firmware.loader_name())
}

/// The name of a machine's own script. A script that contains the config's URL must be as hard to
/// guess as that URL, so its name has the token.
pub fn own_script(machine: &Machine, mac: Mac, arch: Arch) -> String {
    match machine.token.as_ref().filter(|_| machine.config.is_some()) {
        Some(token) if machine.machine_id.mac == Some(mac) => {
            format!("{}/boot-{arch}.ipxe", node_folder(token))
        }
        Some(token) => {
            format!("{}/boot-{arch}.ipxe?mac={}", node_folder(token), mac.joined_by("-"))
        }
        None => format!("{}/{ENTRY_SCRIPT}", machine_folder(mac, arch)),
    }
}
