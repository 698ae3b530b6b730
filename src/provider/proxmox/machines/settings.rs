//! A VM's settings as Proxmox spells them.

use std::collections::BTreeMap;

pub type Settings = BTreeMap<String, String>;

pub const SYSTEM_DISK: &str = "scsi0";
/// The parts of a value that we decide even where we leave them out.
const MANAGED_PROPERTIES: [&str; 6] = ["gw", "gw6", "mtu", "pcie", "serial", "tag"];

pub fn key_without_index(key: &str) -> &str {
    key.trim_end_matches(|c: char| c.is_ascii_digit())
}

/// The parts of a property string. One without a name, such as a disk's volume, goes by "".
pub fn parse_properties(value: &str) -> BTreeMap<&str, &str> {
    value.split(',').map(|part| part.split_once('=').unwrap_or(("", part))).collect()
}

pub fn disk_size(value: &str) -> Option<u64> {
    let size = *parse_properties(value).get("size")?;
    let shift = ["K", "M", "G", "T"]
        .iter()
        .position(|unit| size.ends_with(unit))
        .map_or(0, |at| 10 * (at + 1));
    let number: f64 = size.trim_end_matches(char::is_alphabetic).parse().ok()?;
    Some((number * (1u64 << shift) as f64) as u64)
}

/// Proxmox reorders and adds parts, and spells a lone part with or without its name.
pub fn satisfies(actual: &str, desired: &str) -> bool {
    let (actual, desired) = (parse_properties(actual), parse_properties(desired));
    let part = |name: &str| match name {
        "" => ["", "cputype", "enabled", "current"].iter().find_map(|name| actual.get(name)),
        _ => actual.get(name),
    };
    desired
        .iter()
        .all(|(name, value)| part(name).is_some_and(|actual| actual.eq_ignore_ascii_case(value)))
        && MANAGED_PROPERTIES.iter().all(|name| {
            desired.contains_key(name) || actual.get(name).is_none_or(|value| *value == "0")
        })
}
