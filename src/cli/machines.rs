//! The command `machines`.

use bytesize::ByteSize;
use clap::Args;
use serde_json::json;

use super::flags::GlobalFlags;
use super::output::cell;
use super::table::{MaxWidth, table};
use crate::cluster::{self, DiscoveredMachine};
use crate::error::Result;
use crate::talos::inventory::DiskFacts;
use crate::{interrupt, printable, progress};

/// List the machines that have asked the boot server to boot them
///
/// `serve` and `up` remember each machine that is not a node of the project. `machines` also reads
/// the disks, links, processors and memory of those that wait in maintenance mode.
#[derive(Args)]
#[command(after_help = "Example:\n  talosimg machines --as-nodes")]
pub struct Command {
    /// Print each machine that the project lacks as a node, to paste under a pool's `nodes`
    #[arg(long, conflicts_with = "json")]
    as_nodes: bool,
}

impl Command {
    pub async fn run(self, global: &GlobalFlags) -> Result<()> {
        let project = global.project()?;
        let file = global.sightings_file(project.as_ref())?;
        let machines = progress::while_doing(
            "asking the machines",
            cluster::machines(project.as_ref(), &file),
        );
        let machines = interrupt::command(machines).await?;
        if machines.is_empty() {
            progress::note(
                "no machine has asked yet; run `talosimg serve --any`, and boot one from the network",
            );
        } else if self.as_nodes && machines.iter().all(|machine| machine.node.is_some()) {
            progress::note("the project lists all of these machines already");
        }
        global.print(&json!({"machines": machines}), || match self.as_nodes {
            true => machines.iter().filter(|machine| machine.node.is_none()).map(as_node).collect(),
            false if machines.is_empty() => String::new(),
            false => as_table(&machines),
        })
    }
}

fn disk_size(disk: &DiskFacts) -> String {
    ByteSize(disk.bytes).display().si().to_string()
}

fn as_table(machines: &[DiscoveredMachine]) -> String {
    let header = [
        "MAC",
        "UUID",
        "ADDRESS",
        "LAST CONTACT",
        "NODE",
        "ARCH",
        "CORES",
        "MEMORY",
        "LINKS",
        "DISKS",
    ];
    let rows = machines.iter().map(|DiscoveredMachine { sighting, node, hardware, .. }| {
        let known =
            |text: Option<String>| text.filter(|text| !text.is_empty()).unwrap_or("-".into());
        let (capacity, hardware) = (hardware.as_ref().map(|own| &own.capacity), hardware.iter());
        let links = hardware.clone().flat_map(|own| &own.links).map(|link| link.name.clone());
        let disks = hardware
            .flat_map(|own| &own.disks)
            .map(|disk| format!("{} {}", disk.path, disk_size(disk)));
        [
            sighting.mac.to_string(),
            cell(&sighting.uuid),
            cell(&sighting.address),
            sighting.last_seen.to_string(),
            cell(node),
            cell(&sighting.arch),
            known(capacity.and_then(|own| Some(own.cores?.to_string()))),
            known(capacity.and_then(|own| Some(ByteSize(own.memory_bytes?).to_string()))),
            known(Some(Vec::from_iter(links).join(", "))),
            known(Some(Vec::from_iter(disks).join(", "))),
        ]
    });
    table(header, rows, MaxWidth::of_stdout())
}

/// JSON is valid YAML, so a machine's own texts stay text. A comment is kept to one line.
fn as_node(DiscoveredMachine { sighting, hardware, detail, .. }: &DiscoveredMachine) -> String {
    let mut lines = vec![
        format!("node-{}:", &sighting.mac.joined_by("")[6..]),
        format!("  mac: \"{}\"", sighting.mac),
    ];
    lines.extend(sighting.uuid.map(|uuid| format!("  # uuid: {uuid}")));
    for (at, disk) in hardware.iter().flat_map(|own| &own.disks).enumerate() {
        let (start, about) = (
            if at == 0 { "" } else { "# " },
            [&*disk.path, &disk_size(disk), &disk.transport, &disk.model].join(" "),
        );
        lines.push(format!("  {start}installDisk: {} # {}", disk.install_disk, about.trim_end()));
    }
    lines.extend(detail.as_ref().map(|why| format!("  # installDisk: unknown, because {why}")));
    lines.iter().map(|line| format!("{}\n", printable::line(line))).collect()
}
