//! Parses, edits and checks Image Factory schematics, and computes their ids.

mod canonical;
pub mod check;
mod edits;
mod source;

use std::collections::HashMap;

use serde::Deserialize;

pub use self::edits::Edits;
pub use self::source::{Base, preset_names};
use crate::error::{Error, Location, Result};
use crate::model::{Digest, SchematicId};
use crate::suggest;
use crate::yaml::{Document, Value};

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Schematic {
    owner: String,
    overlay: Overlay,
    customization: Customization,
    #[serde(skip)]
    locations: Locations,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Overlay {
    image: String,
    name: String,
    /// `Schematic::parse` fills this from the document, because serde cannot represent YAML's
    /// timestamps.
    #[serde(deserialize_with = "skip_map")]
    options: Vec<(Value, Value)>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Customization {
    embedded_machine_configuration: String,
    extra_kernel_args: Vec<String>,
    meta: Vec<Meta>,
    system_extensions: SystemExtensions,
    bootloader: String,
    secureboot: SecureBoot,
    disk_image: DiskImage,
}

/// A value in the META partition.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Meta {
    pub key: u8,
    pub value: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct SystemExtensions {
    official_extensions: Vec<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct SecureBoot {
    enroll_keys: String,
    include_well_known_certificates: bool,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct DiskImage {
    sector_size: u64,
}

/// Where some values were written, so that later checks can point at them.
#[derive(Clone, Default)]
struct Locations {
    extensions: HashMap<String, Location>,
    overlay: Option<Location>,
    embedded_config: Option<Location>,
}

pub const BOOTLOADERS: [&str; 4] = ["auto", "sd-boot", "grub", "dual-boot"];
pub const ENROLL_MODES: [&str; 4] = ["off", "manual", "if-safe", "force"];

impl Schematic {
    pub fn parse(document: &Document) -> Result<Self> {
        let mut schematic: Self = document.decode()?;
        schematic.overlay.options = document.entries(&["overlay", "options"]);
        let list = ["customization", "systemExtensions", "officialExtensions"];
        schematic.locations = Locations {
            extensions: document.locate_items(&list).into_iter().collect(),
            overlay: document.locate(&["overlay", "name"]),
            embedded_config: document
                .locate_key(&["customization", "embeddedMachineConfiguration"]),
        };

        let custom = &mut schematic.customization;
        if custom.bootloader.eq_ignore_ascii_case("none") {
            custom.bootloader.clear();
        }
        let check = |value: &str, allowed: [&str; 4], path: &[&str]| {
            if value.is_empty() || allowed.contains(&value.to_lowercase().as_str()) {
                return Ok(());
            }
            let error = Error::input(format!("unknown value `{value}`"));
            Err(error.at(document.locate(path)).hint(suggest::choice(value, allowed)))
        };
        check(&custom.bootloader, BOOTLOADERS, &["customization", "bootloader"])?;
        let enroll_keys = ["customization", "secureboot", "enrollKeys"];
        check(&custom.secureboot.enroll_keys, ENROLL_MODES, &enroll_keys)?;
        Ok(schematic)
    }

    /// The id that a Factory without authentication gives this schematic.
    pub fn id(&self) -> SchematicId {
        SchematicId(Digest::of(self.canonical()))
    }

    pub fn extensions(&self) -> &[String] {
        &self.customization.system_extensions.official_extensions
    }

    pub fn kernel_args(&self) -> &[String] {
        &self.customization.extra_kernel_args
    }

    pub fn needs_uefi(&self) -> bool {
        self.customization.bootloader.eq_ignore_ascii_case("sd-boot")
    }

    /// An embedded machine config may hold the cluster's keys.
    pub fn holds_secrets(&self) -> bool {
        !self.customization.embedded_machine_configuration.is_empty()
    }
}

fn skip_map<'de, D: serde::Deserializer<'de>, T>(deserializer: D) -> Result<Vec<T>, D::Error> {
    HashMap::<String, serde::de::IgnoredAny>::deserialize(deserializer).map(|_| Vec::new())
}

#[cfg(test)]
mod tests;
