//! A VM's settings as Proxmox spells them.

use std::collections::BTreeMap;

pub type Settings = BTreeMap<String, String>;

pub const SYSTEM_DISK: &str = "scsi0";
/// The parts of a value that we decide even where we leave them out.
const OWN_PARTS: [&str; 6] = ["gw", "gw6", "mtu", "pcie", "serial", "tag"];

pub fn family(key: &str) -> &str {
    key.trim_end_matches(|c: char| c.is_ascii_digit())
}

/// The parts of a property string. One without a name, such as a disk's volume, goes by "".
pub fn parts(value: &str) -> BTreeMap<&str, &str> {
    value.split(',').map(|part| part.split_once('=').unwrap_or(("", part))).collect()
}

pub fn disk_size(value: &str) -> Option<u64> {
    let size = *parts(value).get("size")?;
    let shift = ["K", "M", "G", "T"]
        .iter()
        .position(|unit| size.ends_with(unit))
        .map_or(0, |at| 10 * (at + 1));
    let number: f64 = size.trim_end_matches(char::is_alphabetic).parse().ok()?;
    Some((number * (1u64 << shift) as f64) as u64)
}

/// Proxmox reorders and adds parts, and spells a lone part with or without its name.
pub fn satisfies(found: &str, desired: &str) -> bool {
    let (found, desired) = (parts(found), parts(desired));
    let part = |name: &str| match name {
        "" => ["", "cputype", "enabled", "current"].iter().find_map(|name| found.get(name)),
        _ => found.get(name),
    };
    desired
        .iter()
        .all(|(name, value)| part(name).is_some_and(|found| found.eq_ignore_ascii_case(value)))
        && OWN_PARTS.iter().all(|name| {
            desired.contains_key(name) || found.get(name).is_none_or(|value| *value == "0")
        })
}
