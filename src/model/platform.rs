//! Talos's platforms. `images/platforms.yaml` lists them.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use serde::Deserialize;

use super::{Format, Minor};
use crate::yaml;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PlatformInfo {
    format: Format,
    since: Option<Minor>,
}

static PLATFORMS: LazyLock<BTreeMap<String, PlatformInfo>> =
    LazyLock::new(|| yaml::built_in(include_str!("../../images/platforms.yaml")));

/// Where a Talos image boots. It decides how the node finds its network and config.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Platform(&'static str);

impl Platform {
    pub const METAL: Self = Self("metal");
    pub const NOCLOUD: Self = Self("nocloud");

    /// For a provider's own platform. The name must be one in `images/platforms.yaml`.
    pub const fn named(name: &'static str) -> Self {
        Self(name)
    }

    pub fn all() -> Vec<Self> {
        PLATFORMS.keys().map(|name| Self(name)).collect()
    }

    /// The image format that the platform's cloud imports.
    pub fn format(self) -> Format {
        PLATFORMS.get(self.0).map_or(Format::Raw, |info| info.format)
    }

    /// The first Talos version that has the platform, unless all versions have it.
    pub fn since(self) -> Option<Minor> {
        PLATFORMS.get(self.0)?.since
    }

    /// The platform's name in an installer reference. Registry names must be lower case, so Equinix
    /// Metal uses its old name, which Talos still accepts.
    pub fn registry_name(self) -> &'static str {
        if self.0 == "equinixMetal" { "packet" } else { self.0 }
    }
}

impl FromStr for Platform {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let meant = match text.to_ascii_lowercase().as_str() {
            "proxmox" | "qemu" | "kvm" => "nocloud",
            "hetzner" => "hcloud",
            "linode" => "akamai",
            _ => return super::parse_name("platform", text, &Self::all()),
        };
        Err(format!("unknown platform `{text}`; Talos's platform for it is `{meant}`"))
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.0)
    }
}

spelled_as_text!(Platform, {"enum": Platform::all()});
