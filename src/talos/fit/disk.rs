//! Finds the disk that a config's install settings select among the node's disks.

use indicatif::DecimalBytes;

use super::disk_expression::DiskExpression;
use crate::error::{Error, Result};
use crate::talos::api::Disk;
use crate::talos::config::{MachineConfig, SizeCondition, matches};
use crate::yaml::Value;

/// An expression that has one of these words means one particular disk, even if that is on USB.
const NAMING_WORDS: [&str; 9] =
    ["dev_path", "symlinks", "serial", "model", "modalias", "uuid", "wwid", "bus_path", "usb"];

fn expression(config: &MachineConfig) -> Option<String> {
    let install = config.document("UnattendedInstallConfig")?;
    Some(
        install.at(&["provisioning", "diskSelector", "match"]).map(Value::text).unwrap_or_default(),
    )
}

/// Checks that the config's expression, if it has one, can be evaluated.
pub fn check_expression(config: &MachineConfig) -> Result<()> {
    let Some(text) = expression(config) else { return Ok(()) };
    DiskExpression::parse(&text)?.matches(&Disk::default()).map(drop)
}

/// Whether the install disk may be a RAID array, which Talos makes only once it has the config.
pub fn may_be_new_array(config: &MachineConfig, disks: &[Disk]) -> bool {
    let matches_none =
        |parsed: DiskExpression| disks.iter().all(|disk| matches!(parsed.matches(disk), Ok(false)));
    config.document("RAIDArrayConfig").is_some()
        && expression(config)
            .is_some_and(|text| DiskExpression::parse(&text).is_ok_and(matches_none))
}

/// The config's disk selector as text, or else its disk path.
pub fn wanted(config: &MachineConfig) -> String {
    if let Some(text) = expression(config) {
        let quoted =
            text.strip_prefix("disk.dev_path == ").or(text.strip_suffix(" in disk.symlinks"));
        let path = quoted.and_then(|quoted| serde_json::from_str(quoted).ok());
        return path.unwrap_or(format!("`{}`", text.trim().replace(char::is_control, " ")));
    }
    let install = |key| config.get(&["machine", "install", key]);
    let Some(Value::Map(fields)) = install("diskSelector") else {
        return install("disk").map(Value::text).unwrap_or_default();
    };
    let shown = fields.iter().map(|(key, value)| format!("{}: {}", key.text(), value.text()));
    format!("{{{}}}", shown.collect::<Vec<_>>().join(", "))
}

/// Returns the disk that Talos would install to. Fails unless exactly one disk matches.
pub fn resolve<'a>(config: &MachineConfig, disks: &'a [Disk]) -> Result<&'a Disk> {
    let install = |key| config.get(&["machine", "install", key]);
    let is_writable = |disk: &&Disk| !disk.readonly && !disk.cdrom;
    let wanted = wanted(config);
    let (found, is_deliberate): (Vec<&Disk>, bool) =
        match (expression(config), install("diskSelector")) {
            (Some(text), _) => {
                // Talos takes the first match, even if it cannot write to that disk.
                let (parsed, mut found) = (DiskExpression::parse(&text)?, Vec::new());
                for disk in disks {
                    found.extend(parsed.matches(disk)?.then_some(disk));
                }
                if !found.iter().any(is_writable) {
                    found.clear();
                }
                (found, NAMING_WORDS.iter().any(|word| text.contains(word)))
            }
            (None, Some(Value::Map(fields))) => {
                let fields: Vec<(String, String)> =
                    fields.iter().map(|(key, value)| (key.text(), value.text())).collect();
                let fits = |disk: &&Disk| fields.iter().all(|(key, value)| has(disk, key, value));
                let real =
                    disks.iter().filter(is_writable).filter(|disk| !disk.transport.is_empty());
                let names_a_disk = fields.iter().any(|(key, _)| key != "size" && key != "type");
                (real.filter(fits).collect(), names_a_disk)
            }
            _ => {
                let is_named =
                    |disk: &&Disk| disk.dev_path == wanted || disk.symlinks.contains(&wanted);
                (disks.iter().filter(is_writable).filter(is_named).collect(), true)
            }
        };
    let problem = match found[..] {
        [disk] if is_deliberate || disk.transport != "usb" => return Ok(disk),
        [disk] => format!("matches only the USB disk {}", disk.dev_path),
        [] if wanted.starts_with("/dev/disk/")
            && disks.iter().all(|disk| disk.symlinks.is_empty()) =>
        {
            "cannot be checked, since Talos shows such links only from 1.10".into()
        }
        [] => "matches no writable disk".into(),
        _ => {
            let paths: Vec<&str> = found.iter().map(|disk| disk.dev_path.as_str()).collect();
            format!("matches several disks: {}", paths.join(", "))
        }
    };
    let listed = disks.iter().filter(|disk| !disk.dev_path.starts_with("/dev/loop"));
    let listed: String = listed.map(|disk| format!("\n{}", describe(disk))).collect();
    Err(Error::input(format!("the install disk {wanted} {problem}. The node has:{listed}"))
        .hint("name one disk, preferably by its serial: `installDisk: {serial: ...}`"))
}

pub fn describe(disk: &Disk) -> String {
    let serial = format!("serial {}", disk.serial);
    let facts: [&str; 5] = [
        &DecimalBytes(disk.size).to_string(),
        &disk.transport,
        &disk.model,
        if disk.serial.is_empty() { "" } else { &serial },
        if disk.cdrom {
            "CD"
        } else if disk.readonly {
            "read-only"
        } else {
            ""
        },
    ];
    let facts: Vec<&str> = facts.into_iter().filter(|fact| !fact.is_empty()).collect();
    format!("{} ({})", disk.dev_path, facts.join(", ")).replace(char::is_control, " ")
}

fn has(disk: &Disk, key: &str, wanted: &str) -> bool {
    match (key, wanted) {
        (_, "") => true,
        ("size", _) => SizeCondition::parse(wanted).is_some_and(|size| size.admits(disk.size)),
        ("type", "nvme") => disk.transport == "nvme",
        ("type", "sd") => disk.transport == "mmc",
        ("type", "hdd") => disk.rotational,
        // As in Talos, `ssd` matches NVMe disks too. That is a common way to wipe a data disk by
        // mistake.
        ("type", "ssd") => !disk.rotational,
        ("model", _) => matches(wanted, &disk.model),
        ("serial", _) => matches(wanted, &disk.serial),
        ("modalias", _) => matches(wanted, &disk.modalias),
        ("uuid", _) => matches(wanted, &disk.uuid),
        ("wwid", _) => matches(wanted, &disk.wwid),
        ("busPath", _) => matches(wanted, &disk.bus_path),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::secret::Secret;
    use crate::talos::config::disk_expression;
    use crate::yaml::Document;
    use serde_json::json;

    #[test]
    fn an_install_disk_is_one_disk_or_a_refusal() {
        let disk = |name: &str, gigabytes: u64, transport: &str, serial: &str| Disk {
            dev_path: format!("/dev/{name}"),
            size: gigabytes * 1_000_000_000,
            transport: transport.into(),
            serial: serial.into(),
            symlinks: vec![format!("/dev/disk/by-id/{serial}")],
            ..Disk::default()
        };
        let disks = [
            disk("loop0", 1, "", ""),
            disk("nvme0n1", 2000, "nvme", "DATA"),
            disk("sda", 250, "sata", "0123"),
            Disk { rotational: true, ..disk("sdb", 16, "usb", "STICK") },
            Disk { cdrom: true, ..disk("sr0", 1, "sata", "CD") },
        ];
        for (install, expected) in [
            ("disk: /dev/sda", "/dev/sda"),
            ("disk: /dev/disk/by-id/DATA", "/dev/nvme0n1"),
            ("disk: /dev/sr0", "no writable disk"),
            ("disk: /dev/sda, diskSelector: {type: nvme}", "/dev/nvme0n1"),
            ("diskSelector: {type: ssd}", "several disks: /dev/nvme0n1, /dev/sda."),
            ("diskSelector: {type: ssd, size: '< 1 TiB'}", "/dev/sda"),
            ("diskSelector: {size: 250GB}", "/dev/sda"),
            ("diskSelector: {size: '<= 1GB'}", "no writable disk"),
            ("diskSelector: {size: '< 100G'}", "only the USB disk /dev/sdb"),
            ("diskSelector: {serial: 'S*K'}", "/dev/sdb"),
            ("diskSelector: {serial: 0123}", "/dev/sda"),
        ] {
            // Each selector must mean the same as the expression that is made from it.
            let fields = Document::parse("", format!("{{{install}}}")).unwrap();
            let disk = fields.child(&["diskSelector"]).or(fields.child(&["disk"])).unwrap();
            let selector = json!({"match": disk_expression::of(&disk.decode().unwrap())});
            let document = json!({"kind": "UnattendedInstallConfig", "provisioning": {"diskSelector": selector}});
            for text in [format!("machine: {{install: {{{install}}}}}"), document.to_string()]
                .map(Secret::new)
            {
                match resolve(&MachineConfig::parse(&text).unwrap(), &disks) {
                    Ok(disk) => assert_eq!(disk.dev_path, expected, "{install}"),
                    Err(error) => assert!(
                        error.to_string().contains(&format!("matches {expected}")),
                        "{install}: {error}"
                    ),
                }
            }
        }
    }
}
