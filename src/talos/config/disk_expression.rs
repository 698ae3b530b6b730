//! Writes an `installDisk` as the CEL expression that contract v1.14 takes.

use std::cmp::Ordering;

use serde_json::{Value as Json, json};

use crate::project::{InstallDisk, TextOr};

/// Each key of a selector that takes a pattern, and the disk's field that it matches.
const PATTERNS: [(&str, &str); 6] = [
    ("uuid", "uuid"),
    ("wwid", "wwid"),
    ("model", "model"),
    ("serial", "serial"),
    ("modalias", "modalias"),
    ("busPath", "bus_path"),
];

/// A condition on a disk's size, such as `>= 1TB`. As in Talos, `1T` is decimal and `1Ti` is binary.
pub struct SizeCondition {
    operator: &'static str,
    bytes: u64,
}

impl SizeCondition {
    pub fn parse(condition: &str) -> Option<Self> {
        let amount = condition.trim().trim_start_matches(['<', '>', '=']);
        let written = condition.trim().strip_suffix(amount)?;
        let operator = match written {
            "" => "==",
            _ => ["==", ">=", "<=", ">", "<"].into_iter().find(|known| *known == written)?,
        };
        let limit: bytesize::ByteSize = amount.trim().replace(',', "").parse().ok()?;
        Some(Self { operator, bytes: limit.as_u64() })
    }

    pub fn admits(&self, size: u64) -> bool {
        self.operator.contains(match size.cmp(&self.bytes) {
            Ordering::Less => '<',
            Ordering::Equal => '=',
            Ordering::Greater => '>',
        })
    }
}

/// A JSON string is also a CEL string, so the user's text stays text.
pub fn of(disk: &InstallDisk) -> String {
    let selector = match disk {
        TextOr::Text(link) if link.starts_with("/dev/disk/") => {
            return format!("{} in disk.symlinks", json!(link));
        }
        TextOr::Text(path) => return format!("disk.dev_path == {}", json!(path)),
        TextOr::Map(selector) => json!(selector),
    };
    let text = |key: &str| selector.get(key).and_then(Json::as_str).filter(|text| !text.is_empty());
    // A size that cannot be read is refused earlier. Here it must at least match no disk.
    let size = text("size").map(|size| match SizeCondition::parse(size) {
        Some(SizeCondition { operator, bytes }) => format!("disk.size {operator} {bytes}u"),
        None => "false".into(),
    });
    let patterns = PATTERNS
        .iter()
        .filter_map(|(key, field)| Some(format!("glob({}, disk.{field})", json!(text(key)?))));
    let kind = text("type").map(|kind| match kind {
        "nvme" => r#"disk.transport == "nvme""#,
        "sd" => r#"disk.transport == "mmc""#,
        "hdd" => "disk.rotational",
        _ => "!disk.rotational",
    });
    let is_real = [r#"disk.transport != """#, "!disk.readonly", "!disk.cdrom"];
    let fixed = kind.into_iter().chain(is_real).map(String::from);
    Vec::from_iter(size.into_iter().chain(patterns).chain(fixed)).join(" && ")
}
