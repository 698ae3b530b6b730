//! Writes a schematic as the text that the Factory hashes. Every id depends on the order of the
//! fields here.

use super::{Meta, Schematic};
use crate::yaml::{self, Value};

impl Schematic {
    pub fn canonical(&self) -> String {
        let mut top = set_fields([("owner", text(&self.owner)), ("overlay", self.overlay_value())]);
        top.push(("customization".into(), self.customization_value()));
        yaml::emit(&Value::Map(top))
    }

    fn overlay_value(&self) -> Value {
        let overlay = &self.overlay;
        let options = set_fields([("options", Value::Map(overlay.options.clone()).sorted())]);
        if overlay.image.is_empty() && overlay.name.is_empty() && options.is_empty() {
            return Value::Null;
        }
        let always = [("image".into(), text(&overlay.image)), ("name".into(), text(&overlay.name))];
        Value::Map(always.into_iter().chain(options).collect())
    }

    fn customization_value(&self) -> Value {
        let custom = &self.customization;
        let meta = |Meta { key, value }: &Meta| {
            let key = Value::Integer((*key).into());
            Value::Map(vec![("key".into(), key), ("value".into(), text(value))])
        };
        let bootloader = Some(custom.bootloader.to_lowercase()).filter(|name| name != "auto");
        let well_known = Value::Bool(custom.secureboot.include_well_known_certificates);
        let secureboot = map([
            ("enrollKeys", text(&custom.secureboot.enroll_keys)),
            ("includeWellKnownCertificates", well_known),
        ]);
        let sector_size = Value::Integer(custom.disk_image.sector_size.into());
        map([
            ("embeddedMachineConfiguration", text(&custom.embedded_machine_configuration)),
            ("extraKernelArgs", texts(&custom.extra_kernel_args)),
            ("meta", Value::List(custom.meta.iter().map(meta).collect())),
            ("systemExtensions", map([("officialExtensions", texts(self.extensions()))])),
            ("bootloader", bootloader.map_or(Value::Null, Value::String)),
            ("secureboot", secureboot),
            ("diskImage", map([("sectorSize", sector_size)])),
        ])
    }
}

fn text(value: &str) -> Value {
    value.into()
}

fn texts(values: &[String]) -> Value {
    Value::List(values.iter().map(|value| text(value)).collect())
}

fn map<const N: usize>(fields: [(&str, Value); N]) -> Value {
    Value::Map(set_fields(fields))
}

/// Leaves out the fields that are not set, so that adding a field to the format does not change
/// existing ids.
fn set_fields<const N: usize>(fields: [(&str, Value); N]) -> Vec<(Value, Value)> {
    let is_set = |value: &Value| match value {
        Value::Null | Value::Bool(false) | Value::Integer(0) => false,
        Value::String(text) => !text.is_empty(),
        Value::List(items) => !items.is_empty(),
        Value::Map(entries) => !entries.is_empty(),
        _ => true,
    };
    let set = fields.into_iter().filter(|(_, value)| is_set(value));
    set.map(|(name, value)| (name.into(), value)).collect()
}
