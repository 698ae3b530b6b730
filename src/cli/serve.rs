//! The command `serve`.

use std::cell::RefCell;
use std::net::Ipv4Addr;
use std::path::PathBuf;

use clap::Args;
use serde::Serialize;
use serde_json::json;

use super::boot_table::BootTable;
use super::flags::{GlobalFlags, ImageFlags, NetworkFlags};
use super::output;
use crate::cluster::{self, ExtraMachine, ExtraMachines, ServeOptions};
use crate::error::{Error, Result};
use crate::interrupt;
use crate::model::NodeName;
use crate::netboot::{Event, MachineId, Seed, Server, router_settings};
use crate::progress::{self, Panel};
use crate::project::{DhcpMode, Project, ServeSpec};

/// Boot machines from the network, and serve nocloud seeds
///
/// In a project, `serve` answers only the project's nodes. Each node gets its pool's image until it
/// is installed. Use --any or --mac to boot other machines too. The image flags apply only to those
/// other machines.
#[derive(Args)]
#[command(after_help = "Examples:
  sudo talosimg serve --interface eth0 --any --extension iscsi-tools
  sudo talosimg serve                      # the project's nodes
  sudo talosimg serve --rearm worker-1")]
#[command(mut_arg("from", |flag| flag.hide(true)))]
pub struct Command {
    /// This host's network interface on the machines' LAN
    #[arg(short, long, value_name = "NAME")]
    interface: Option<String>,
    /// Boot any machine into maintenance mode
    #[arg(long)]
    any: bool,
    /// Serve only the machines listed with this flag. IP is the address that the machine gets with
    /// --dhcp static; repeatable
    #[arg(long, value_name = "MAC[=IP]", value_delimiter = ',')]
    mac: Vec<ExtraMachine>,
    /// Which DHCP server hands out the addresses [default: proxy]
    #[arg(long, value_name = "MODE")]
    dhcp: Option<DhcpMode>,
    /// The address at which the machines reach this host [default: the interface's address]
    #[arg(long, value_name = "IP")]
    advertise: Option<Ipv4Addr>,
    /// The HTTP port for boot scripts, kernels and seeds [default: 8480]
    #[arg(long, value_name = "PORT")]
    http_port: Option<u16>,
    /// A folder with your own iPXE binaries, which take precedence over any others
    #[arg(long, value_name = "DIR")]
    ipxe_dir: Option<PathBuf>,
    /// Also serve machine configs, including their keys. Until a node is installed, anyone who
    /// claims its MAC can read its config
    #[arg(long)]
    serve_configs: bool,
    /// Let an installed node boot from the network again, and exit; repeatable
    #[arg(long, value_name = "NODE", conflicts_with_all = ["any", "mac", "serve_configs"])]
    rearm: Vec<NodeName>,
    #[command(flatten)]
    image: ImageFlags,
    #[command(flatten)]
    network: NetworkFlags,
}

impl Command {
    pub async fn run(self, global: &GlobalFlags) -> Result<()> {
        if !self.rearm.is_empty() {
            cluster::rearm(&global.cluster_project()?, &self.rearm)?;
            return self.rearm.iter().try_for_each(|node| {
                let text =
                    format!("`talosimg serve` or `up` will boot {node} from the network again\n");
                print(global, &json!({"event": "rearmed", "node": node}), &text)
            });
        }
        let project = global.project()?;
        let from_project = project.as_ref().map(Project::serve).unwrap_or_default();
        let spec = ServeSpec {
            interface: self.interface.or(from_project.interface),
            advertise: self.advertise.or(from_project.advertise),
            http_port: self.http_port.or(from_project.http_port),
            dhcp: self.dhcp.or(from_project.dhcp),
            ipxe_dir: self.ipxe_dir.or(from_project.ipxe_dir),
        };
        let image_flags = self.image.overrides()?;
        let extras = ExtraMachines {
            any: self.any,
            listed: self.mac,
            image_names: self.image.names,
            image_flags,
        };
        let options = ServeOptions { spec, extras, serve_configs: self.serve_configs };
        let fetcher = global.fetcher(project.as_ref(), &self.network)?;
        let live_table = RefCell::new(None);
        let draw = |(table, panel): &(BootTable, Panel)| {
            // The table takes at most two thirds of the screen, so that the latest warnings stay
            // visible.
            panel.show(&table.lines(progress::screen().0 * 2 / 3));
        };
        let on_ready = |server: &Server| {
            print_startup(global, server)?;
            let listed = server.site().machines.iter().map(|machine| machine.machine_id.clone());
            let panel = if global.json { None } else { Panel::open() };
            live_table.replace(panel.map(|panel| (BootTable::new(listed), panel)).inspect(draw));
            Ok(())
        };
        let on_event = |event: &Event| {
            match &mut *live_table.borrow_mut() {
                _ if global.json => return print(global, event, ""),
                Some(live_table) => {
                    if !live_table.0.record(event) {
                        event.report();
                    }
                    draw(live_table);
                }
                None => event.report(),
            }
            Ok(())
        };
        let serving = cluster::serve(project.as_ref(), fetcher, options, on_ready, on_event);
        interrupt::abortable(serving).await.map_err(|_| Error::stopped())?
    }
}

/// Prints the event as one line of JSON under `--json`, and prints `text` otherwise.
fn print(global: &GlobalFlags, event: &impl Serialize, text: &str) -> Result<()> {
    match global.json {
        true => output::json_line(event),
        false => output::text(text),
    }
}

/// Prints each machine's nocloud seed, any settings for the router, and the server's address.
fn print_startup(global: &GlobalFlags, server: &Server) -> Result<()> {
    let (endpoint, site) = (server.endpoint(), server.site());
    for seed in site.machines.iter().filter_map(|machine| Seed::of(machine, endpoint)) {
        let text = format!(
            "{}\n  SMBIOS serial  {}\n  set it with    {}\n",
            seed.machine_id, seed.serial, seed.qm
        );
        let Seed { machine_id: MachineId { node, mac }, url, serial, qm } = seed;
        let event = json!({
            "event": "seed",
            "node": node,
            "mac": mac,
            "url": url,
            "serial": serial,
            "qm": qm,
        });
        print(global, &event, &text)?;
    }
    let router = router_settings(endpoint, site);
    let event = json!({
        "event": "listening",
        "interface": endpoint.interface,
        "address": endpoint.address,
        "url": endpoint.url(""),
        "dhcp": endpoint.dhcp,
        "router": Some(&router).filter(|text| !text.is_empty()),
    });
    print(global, &event, &format!("{router}{endpoint}\n"))
}
