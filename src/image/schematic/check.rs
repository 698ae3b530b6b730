//! Checks a schematic early. The Factory would report these mistakes only at download time.

use super::Schematic;
use crate::error::{Error, Problems, Result};
use crate::model::{Arch, Minor, TalosVersion};
use crate::suggest;

pub const OVERLAYS_SINCE: Minor = Minor(1, 7);

/// Old extension names that the Factory still accepts, each with the current name.
const ALIASES: [(&str, &str); 11] = [
    ("amdgpu-firmware", "amdgpu"),
    ("gasket", "gasket-driver"),
    ("i915-ucode", "i915"),
    ("nonfree-kmod-nvidia", "nonfree-kmod-nvidia-lts"),
    ("nvidia-container-toolkit", "nvidia-container-toolkit-lts"),
    ("nvidia-fabricmanager", "nvidia-fabric-manager-lts"),
    ("nvidia-open-gpu-kernel-modules", "nvidia-open-gpu-kernel-modules-lts"),
    ("talos-vmtoolsd", "vmtoolsd-guest-agent"),
    ("usb-modem", "usb-modem-drivers"),
    ("v4l-uvc", "v4l-uvc-drivers"),
    ("xe-guest-utilities", "xen-guest-agent"),
];

/// Refuses `feature` if `version` is older than `since`.
pub fn needs(feature: &str, since: Minor, version: &TalosVersion) -> Result<()> {
    if version.minor() >= since {
        return Ok(());
    }
    Err(Error::input(format!("{feature} needs Talos {since} or later, not {version}"))
        .hint(format!("choose {since} or later with --talos or `talos:`")))
}

impl Schematic {
    pub fn has_overlay(&self) -> bool {
        !self.overlay.name.is_empty()
    }

    /// Checks that the schematic suits this Talos version and architecture. It needs no network.
    pub fn check_fit(&self, version: &TalosVersion, arch: Arch) -> Result<()> {
        let mut problems = Problems::default();
        let at_overlay = |error: Error| error.at(self.locations.overlay.clone());
        if self.has_overlay() {
            problems.keep(needs("an overlay", OVERLAYS_SINCE, version).map_err(at_overlay));
            if arch != Arch::Arm64 {
                let name = &self.overlay.name;
                let error =
                    Error::input(format!("overlay `{name}` is for arm64 boards, not {arch}"));
                problems.add(at_overlay(error).hint("use --arch arm64, or `arch: arm64`"));
            }
        } else if !self.overlay.image.is_empty() {
            let error = Error::input("the overlay has no `name`, so the Factory would ignore it");
            problems.add(error.hint("add the board's name from `talosimg factory overlays`"));
        }
        let sector_size = self.customization.disk_image.sector_size;
        if ![0, 512, 1024, 2048, 4096].contains(&sector_size) {
            let error = Error::input(format!("no disk has sectors of {sector_size} bytes"));
            problems.add(error.hint("set the sector size to 512 or 4096"));
        }
        if self.holds_secrets() {
            let fits = needs("embeddedMachineConfiguration", Minor(1, 12), version);
            problems.keep(fits.map_err(|error| error.at(self.locations.embedded_config.clone())));
        }
        problems.finish()
    }

    pub fn check_extensions(&self, version: &TalosVersion, offered: &[&str]) -> Result<()> {
        let missing = self.extensions().iter().filter(|name| {
            let alias =
                ALIASES.iter().find(|(old, _)| name.strip_prefix("siderolabs/") == Some(old));
            let renamed = alias.map(|(_, new)| format!("siderolabs/{new}"));
            !offered.iter().any(|offer| offer == name || Some(*offer) == renamed.as_deref())
        });
        let mut problems = Problems::default();
        for name in missing {
            let error = not_offered("extension", name, version, offered);
            problems.add(error.at(self.locations.extensions.get(name).cloned()));
        }
        problems.finish()
    }

    /// The Factory picks an overlay by its name alone.
    pub fn check_overlay(&self, version: &TalosVersion, offered: &[&str]) -> Result<()> {
        let name = self.overlay.name.as_str();
        if offered.contains(&name) {
            return Ok(());
        }
        Err(not_offered("overlay", name, version, offered).at(self.locations.overlay.clone()))
    }
}

fn not_offered(kind: &str, name: &str, version: &TalosVersion, offered: &[&str]) -> Error {
    let listing = format!("`talosimg factory {kind}s --talos {version}` lists them");
    Error::input(format!("Talos {version} has no {kind} `{name}`")).hint(
        match suggest::nearest(name, offered.iter().copied()) {
            Some(nearest) => format!("did you mean `{nearest}`? {listing}"),
            None => listing,
        },
    )
}
