//! The changes that flags and project keys make to a schematic.

use std::collections::BTreeMap;

use super::{Meta, Schematic};
use crate::error::{Error, Location, Result};
use crate::suggest;
use crate::yaml::{self, Value};

/// A text, with its location if it came from a file.
pub type Written = (String, Option<Location>);

#[derive(Clone, Default)]
pub struct Edits {
    pub extensions: Vec<Written>,
    pub kernel_args: Vec<String>,
    /// `NAME` or `IMAGE:NAME`.
    pub overlay: Option<Written>,
    pub overlay_options: Vec<(String, String)>,
    pub meta: Vec<Meta>,
    pub embedded_config: Option<String>,
    pub bootloader: Option<String>,
    pub enroll_keys: Option<String>,
    pub well_known_certificates: bool,
    pub sector_size: Option<u64>,
}

impl Edits {
    pub fn is_empty(&self) -> bool {
        let untouched = Schematic::default();
        self.bootloader.is_none()
            && self.apply(untouched.clone()).is_ok_and(|edited| edited.id() == untouched.id())
    }

    pub fn apply(&self, mut schematic: Schematic) -> Result<Schematic> {
        let (custom, locations) = (&mut schematic.customization, &mut schematic.locations);
        for (name, location) in &self.extensions {
            let name = name.trim();
            let name = if name.contains('/') { name.into() } else { format!("siderolabs/{name}") };
            if !custom.system_extensions.official_extensions.contains(&name) {
                locations.extensions.extend(location.clone().map(|place| (name.clone(), place)));
                custom.system_extensions.official_extensions.push(name);
            }
        }
        custom.extra_kernel_args.extend_from_slice(&self.kernel_args);
        custom.meta.extend_from_slice(&self.meta);
        let replace = |field: &mut String, new: &Option<String>| {
            new.iter().for_each(|new| field.clone_from(new));
        };
        replace(&mut custom.embedded_machine_configuration, &self.embedded_config);
        replace(&mut custom.bootloader, &self.bootloader);
        replace(&mut custom.secureboot.enroll_keys, &self.enroll_keys);
        custom.secureboot.include_well_known_certificates |= self.well_known_certificates;
        custom.disk_image.sector_size = self.sector_size.unwrap_or(custom.disk_image.sector_size);

        let overlay = &mut schematic.overlay;
        if let Some((reference, location)) = &self.overlay {
            (overlay.image, overlay.name) =
                split_overlay(reference).map_err(|error| error.at(location.clone()))?;
            locations.overlay = location.clone();
        }
        for (key, value) in &self.overlay_options {
            if overlay.name.is_empty() {
                return Err(Error::input("--overlay-option needs an overlay").hint("add --overlay"));
            }
            let key = Value::from(key.as_str());
            overlay.options.retain(|(existing, _)| *existing != key);
            overlay.options.push((key, Value::from_plain(value)));
        }
        Ok(schematic)
    }
}

/// Returns the overlay's image and name.
fn split_overlay(reference: &str) -> Result<(String, String)> {
    if let Some((image, name)) = reference.rsplit_once(':').filter(|(_, name)| !name.is_empty()) {
        return Ok((image.into(), name.into()));
    }
    let boards: BTreeMap<String, Vec<String>> =
        yaml::built_in(include_str!("../../../images/overlays.yaml"));
    match boards.iter().find(|(_, names)| names.iter().any(|name| name == reference)) {
        Some((image, _)) => Ok((image.clone(), reference.into())),
        None => Err(Error::input(format!("unknown overlay `{reference}`")).hint(format!(
            "{}\nfor a newer board, write IMAGE:NAME as `talosimg factory overlays` shows them",
            suggest::choice(reference, boards.values().flatten())
        ))),
    }
}
