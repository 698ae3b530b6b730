//! A VM's settings as Proxmox spells them, and the parsing of their values.

use std::collections::BTreeMap;

pub type Settings = BTreeMap<String, String>;

pub const SYSTEM_DISK: &str = "scsi0";
/// The properties that talosimg controls even when it does not set them. If a VM has one that the
/// desired value lacks, the setting differs.
const MANAGED_PROPERTIES: [&str; 6] = ["gw", "gw6", "mtu", "pcie", "serial", "tag"];

/// Turns `net0` into `net`, for example.
pub fn key_without_index(key: &str) -> &str {
    key.trim_end_matches(|c: char| c.is_ascii_digit())
}

/// Splits a property string such as `local:vm-100-disk-0,size=20G`. A property that has no name,
/// such as a disk's volume, gets the empty name.
pub fn parse_properties(value: &str) -> BTreeMap<&str, &str> {
    value.split(',').map(|part| part.split_once('=').unwrap_or(("", part))).collect()
}

/// Reads the `size` property of a disk's setting, in bytes.
pub fn disk_size(value: &str) -> Option<u64> {
    let size = *parse_properties(value).get("size")?;
    let shift = ["K", "M", "G", "T"]
        .iter()
        .position(|unit| size.ends_with(unit))
        .map_or(0, |at| 10 * (at + 1));
    let number: f64 = size.trim_end_matches(char::is_alphabetic).parse().ok()?;
    Some((number * (1u64 << shift) as f64) as u64)
}

/// Whether a setting's actual value means the same as the desired one. The texts cannot be compared
/// directly, because Proxmox reorders properties and adds some. It may also spell a single property
/// with or without its name.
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
