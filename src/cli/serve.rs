use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::PathBuf;

use clap::Args;
use serde::Serialize;
use serde_json::json;

use super::flags::{Global, ImageFlags, NetworkFlags};
use super::output;
use crate::cluster::{self, Guest, Guests, ServeOptions};
use crate::error::{Error, Result};
use crate::interrupt;
use crate::model::NodeName;
use crate::netboot::{Event, Happening, Seed, Server, Who, router_settings};
use crate::progress::{self, Task};
use crate::project::{DhcpMode, Project, ServeSpec};

/// Further machines get plain lines.
const MOST_ROWS: usize = 40;

/// Boot machines from the network, and serve nocloud seeds
///
/// In a project it answers only the listed nodes, each with its pool's image, until they are
/// installed. The image flags are for other machines, which --any and --mac let in.
#[derive(Args)]
#[command(after_help = "Examples:
  sudo talosimg serve --interface eth0 --any --extension iscsi-tools
  sudo talosimg serve                      # the project's nodes
  sudo talosimg serve --rearm worker-1")]
pub struct Command {
    /// This host's interface on the machines' LAN
    #[arg(short, long, value_name = "NAME")]
    interface: Option<String>,
    /// Boot any machine into maintenance mode
    #[arg(long)]
    any: bool,
    /// Serve only this machine, with its address under static DHCP; repeatable
    #[arg(long, value_name = "MAC[=IP]", value_delimiter = ',')]
    mac: Vec<Guest>,
    /// [default: proxy]
    #[arg(long, value_name = "MODE")]
    dhcp: Option<DhcpMode>,
    /// The address that machines are given for this host [default: the interface's]
    #[arg(long, value_name = "IP")]
    advertise: Option<Ipv4Addr>,
    /// [default: 8480]
    #[arg(long, value_name = "PORT")]
    http_port: Option<u16>,
    /// A folder with iPXE binaries to use first
    #[arg(long, value_name = "DIR")]
    ipxe_dir: Option<PathBuf>,
    /// Hand out machine configs, keys and all, to whoever claims a node's MAC before it is installed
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
    pub async fn run(self, global: &Global) -> Result<()> {
        if !self.rearm.is_empty() {
            cluster::rearm(&global.cluster_project()?, &self.rearm)?;
            return self.rearm.iter().try_for_each(|node| {
                let text = format!("{node} is served again, by `talosimg serve` or `up`\n");
                print(global, &json!({"event": "rearmed", "node": node}), &text)
            });
        }
        let project = global.project()?;
        let written = project.as_ref().map(Project::serve).unwrap_or_default();
        let spec = ServeSpec {
            interface: self.interface.or(written.interface),
            advertise: self.advertise.or(written.advertise),
            http_port: self.http_port.or(written.http_port),
            dhcp: self.dhcp.or(written.dhcp),
            ipxe_dir: self.ipxe_dir.or(written.ipxe_dir),
        };
        let image_flags = self.image.overrides()?;
        let guests =
            Guests { any: self.any, listed: self.mac, image_names: self.image.names, image_flags };
        let options = ServeOptions { spec, guests, serve_configs: self.serve_configs };
        let supply = global.supply(project.as_ref(), &self.network)?;
        let table = std::cell::RefCell::new(Table::default());
        let ready = |server: &Server| {
            announce(global, server)?;
            if !global.json && progress::has_bars() {
                table.borrow_mut().open(server);
            }
            Ok(())
        };
        let tell = |event: &Event| match global.json {
            true => print(global, event, ""),
            false => {
                table.borrow_mut().show(event);
                Ok(())
            }
        };
        let serving = cluster::serve(project.as_ref(), supply, options, ready, tell);
        interrupt::abortable(serving).await.map_err(|_| Error::stopped())?
    }
}

/// Under `--json`, one event a line.
fn print(global: &Global, event: &impl Serialize, text: &str) -> Result<()> {
    match global.json {
        true => output::text(&(serde_json::to_string(event).map_err(Error::failed)? + "\n")),
        false => output::text(text),
    }
}

fn announce(global: &Global, server: &Server) -> Result<()> {
    let (endpoint, site) = (server.endpoint(), server.site());
    for seed in site.machines.iter().filter_map(|machine| Seed::of(machine, endpoint)) {
        let text = format!(
            "{}\n  SMBIOS serial  {}\n  on Proxmox     {}\n",
            seed.who, seed.serial, seed.qm
        );
        let Seed { who: Who { node, mac }, url, serial, qm } = seed;
        let event = json!({"event": "seed", "node": node, "mac": mac, "url": url, "serial": serial, "qm": qm});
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

/// On a terminal, a live row for each machine.
#[derive(Default)]
struct Table {
    rows: Option<BTreeMap<Who, Row>>,
    name_width: usize,
}

struct Row {
    task: Task,
    reached: Vec<Happening>,
    state: String,
}

impl Table {
    fn open(&mut self, server: &Server) {
        let site = server.site();
        let widths = site.machines.iter().map(|machine| machine.who.to_string().len());
        let mac_width = site.anyone.as_ref().map(|_| "00:00:00:00:00:00".len());
        self.name_width = widths.chain(mac_width).max().unwrap_or_default();
        self.rows = Some(BTreeMap::new());
        for machine in &site.machines {
            self.row(&machine.who).inspect(|row| row.draw());
        }
    }

    fn row(&mut self, who: &Who) -> Option<&mut Row> {
        let rows =
            self.rows.as_mut().filter(|rows| rows.len() < MOST_ROWS || rows.contains_key(who))?;
        Some(rows.entry(who.clone()).or_insert_with(|| Row {
            task: Task::new(format_args!("{:1$}", who.to_string(), self.name_width)),
            reached: Vec::new(),
            state: "not seen yet".into(),
        }))
    }

    fn show(&mut self, event: &Event) {
        let is_news_of_a_machine = event.event != Happening::Unknown && event.who != Who::default();
        let row = if is_news_of_a_machine { self.row(&event.who) } else { None };
        if event.event.needs_attention() || event.event == Happening::Skipped || row.is_none() {
            event.report();
        }
        let Some(row) = row else { return };
        if event.event.is_stage() {
            row.reached.retain(|stage| *stage < event.event);
            row.reached.push(event.event);
        }
        let is_installed = row.reached.last() == Some(&Happening::Installed);
        row.state = match event.event {
            _ if is_installed => "installed".into(),
            happening if happening.needs_attention() => output::cell(&happening),
            _ => event.detail.clone(),
        };
        row.draw();
    }
}

impl Row {
    fn draw(&self) {
        use Happening::{Config, Kernel, Loader, Offered, Script};
        let cells = [Offered, Loader, Script, Kernel, Config].map(|stage| {
            let name = output::cell(&stage);
            if self.reached.contains(&stage) { name } else { ".".repeat(name.len()) }
        });
        self.task.rest(format_args!("{}  {}", cells.join(" "), self.state));
    }
}
