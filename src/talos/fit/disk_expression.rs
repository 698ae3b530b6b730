//! Evaluates the CEL expression with which a config of contract v1.14 selects its install disk.

use std::collections::HashMap;
use std::sync::Arc;

use cel::{Context, Program, Value};

use crate::error::{Error, Result};
use crate::talos::api::Disk;
use crate::talos::config::matches;

/// The parser is recursive, so the length of an expression is limited.
const MAX_LENGTH: usize = 2000;
const DECIMAL_UNITS: [&str; 6] = ["kB", "MB", "GB", "TB", "PB", "EB"];
const BINARY_UNITS: [&str; 6] = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];

pub struct DiskExpression(Program);

impl DiskExpression {
    pub fn parse(text: &str) -> Result<Self> {
        let invalid = |why: &str| {
            Error::input(format!("the install disk's `match` {why}")).hint(
                r#"write a CEL expression such as `disk.serial == "S123"`, or use `installDisk`"#,
            )
        };
        if text.len() > MAX_LENGTH {
            return Err(invalid(&format!("is longer than the limit of {MAX_LENGTH} characters")));
        }
        Program::compile(text).map(Self).map_err(|_| invalid("is not a CEL expression"))
    }

    pub fn matches(&self, disk: &Disk) -> Result<bool> {
        let unusable = |why: &dyn std::fmt::Display| {
            Error::input(format!("the install disk's `match` cannot be evaluated: {why}"))
                .hint("use the fields that `talosctl get disks -o yaml` shows")
        };
        let mut context = Context::default();
        let glob = |pattern: Arc<String>, text: Arc<String>| matches(&pattern, &text);
        context.add_function("glob", glob).map_err(|error| unusable(&error))?;
        for (base, units) in [(1000u64, DECIMAL_UNITS), (1024, BINARY_UNITS)] {
            for (power, unit) in (1..).zip(units) {
                context.add_variable_from_value(unit, base.pow(power));
            }
        }
        context.add_variable_from_value("system_disk", false);
        context.add_variable_from_value("disk", fields(disk));
        match self.0.execute(&context).map_err(|error| unusable(&error))? {
            Value::Bool(is_match) => Ok(is_match),
            _ => Err(unusable(&"it gives neither true nor false")),
        }
    }
}

fn fields(disk: &Disk) -> HashMap<&'static str, Value> {
    let disk = disk.clone();
    HashMap::from([
        ("bus_path", disk.bus_path.into()),
        ("cdrom", disk.cdrom.into()),
        ("dev_path", disk.dev_path.into()),
        ("firmware_version", disk.firmware_version.into()),
        ("io_size", disk.io_size.into()),
        ("modalias", disk.modalias.into()),
        ("model", disk.model.into()),
        ("pretty_size", disk.pretty_size.into()),
        ("readonly", disk.readonly.into()),
        ("rotational", disk.rotational.into()),
        ("secondary_disks", disk.secondary_disks.into()),
        ("sector_size", disk.sector_size.into()),
        ("serial", disk.serial.into()),
        ("size", disk.size.into()),
        ("sub_system", disk.sub_system.into()),
        ("symlinks", disk.symlinks.into()),
        ("transport", disk.transport.into()),
        ("uuid", disk.uuid.into()),
        ("wwid", disk.wwid.into()),
    ])
}
