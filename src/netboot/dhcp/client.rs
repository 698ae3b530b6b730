//! Recognises which kind of firmware sent a DHCP request.

use dhcproto::v4::OptionCode;

use super::packet::Request;
use crate::model::Arch;
use crate::netboot::loaders::Firmware;

const IPXE_OPTION: u8 = 175;
const FEATURE_HTTP: u8 = 0x13;
const FEATURE_BZIMAGE: u8 = 0x18;
const FEATURE_EFI: u8 = 0x24;
/// The MAC prefixes of the Raspberry Pi. They are needed because its bootloader claims to be an x86
/// BIOS.
const RASPBERRY_PI: [[u8; 3]; 7] = [
    [0xb8, 0x27, 0xeb],
    [0xdc, 0xa6, 0x32],
    [0xe4, 0x5f, 0x01],
    [0x28, 0xcd, 0xc1],
    [0xd8, 0x3a, 0xdd],
    [0x2c, 0xcf, 0x67],
    [0x88, 0xa2, 0x9e],
];
const NO_PI: &str = "a Raspberry Pi's bootloader cannot run iPXE; write `talosimg build \
                     --schematic rpi --arch arm64` to its card, and list it under a target of \
                     `type: existing`";

#[derive(Clone, Copy, PartialEq)]
pub enum Agent {
    Pxe,
    HttpBoot,
    /// An iPXE build that cannot fetch or start Talos, and so must load our iPXE first.
    LimitedIpxe,
    Ipxe,
}

#[derive(Clone, Copy)]
pub struct Client {
    pub firmware: Firmware,
    pub agent: Agent,
}

impl Client {
    /// None if the request comes from an operating system. An error says why this firmware cannot
    /// be booted.
    pub fn of(request: &Request) -> Option<Result<Self, String>> {
        let class = request.option(OptionCode::ClassIdentifier);
        let number = match request.option(OptionCode::ClientSystemArchitecture).first_chunk() {
            Some(number) => u16::from_be_bytes(*number),
            // The oldest ROMs send no architecture, and are x86 BIOS.
            None if class.starts_with(b"PXEClient") => 0,
            None => return None,
        };
        let (firmware, agent) = match number {
            41 => return Some(Err(NO_PI.into())),
            0 if is_raspberry_pi(request) => return Some(Err(NO_PI.into())),
            0 => (Firmware::Bios, Agent::Pxe),
            7 | 9 => (Firmware::Uefi(Arch::Amd64), Agent::Pxe),
            11 | 22 => (Firmware::Uefi(Arch::Arm64), Agent::Pxe),
            16 => (Firmware::Uefi(Arch::Amd64), Agent::HttpBoot),
            19 | 24 => (Firmware::Uefi(Arch::Arm64), Agent::HttpBoot),
            _ => {
                return Some(Err(format!(
                    "its firmware is of type {number}, and Talos needs 64-bit x86 or ARM"
                )));
            }
        };
        Some(Ok(Self { firmware, agent: ipxe(request, firmware).unwrap_or(agent) }))
    }
}

/// A Pi's MAC can be changed, so this checks the GUID too. From the Pi 4 on, the GUID starts with
/// `RPi` and the model's digit.
fn is_raspberry_pi(request: &Request) -> bool {
    let guid = request.option(OptionCode::ClientMachineIdentifier);
    matches!(guid, [0, b'R', b'P', b'i', b'0'..=b'9', ..])
        || RASPBERRY_PI.iter().any(|prefix| request.mac.octets().starts_with(prefix))
}

/// Recognises iPXE, and tells from its features whether it can boot Talos. The version cannot tell
/// a ROM's iPXE from ours, because many builds report 1.0.0.
fn ipxe(request: &Request, firmware: Firmware) -> Option<Agent> {
    let mut features = Vec::new();
    let mut rest = request.option(IPXE_OPTION);
    while let [code, length, data @ ..] = rest {
        features.push(*code);
        rest = data.get(usize::from(*length)..).unwrap_or_default();
    }
    let format = if firmware == Firmware::Bios { FEATURE_BZIMAGE } else { FEATURE_EFI };
    if features.contains(&FEATURE_HTTP) && features.contains(&format) {
        return Some(Agent::Ipxe);
    }
    let is_ipxe = !features.is_empty() || request.option(OptionCode::UserClass) == b"iPXE";
    is_ipxe.then_some(Agent::LimitedIpxe)
}
