//! The command `serve`.

use std::cell::OnceCell;
use std::net::Ipv4Addr;
use std::path::PathBuf;

use clap::Args;
use sd_notify::NotifyState;
use serde::Serialize;
use serde_json::json;

use super::flags::{GlobalFlags, ImageFlags, NetworkFlags};
use super::{boot_table, error_text, json_error, output};
use crate::cluster::{self, ExtraMachine, ExtraMachines, Notice, ServeInputs, ServeOptions};
use crate::error::{Error, Result};
use crate::interrupt;
use crate::model::NodeName;
use crate::netboot::{MachineId, Seed, Server};
use crate::progress::{self, Panel};
use crate::project::{DhcpMode, ListenAddress, Project, ServeSpec};

/// Boot machines from the network, and serve nocloud seeds
///
/// In a project, `serve` answers only the project's nodes. Each node gets its pool's image until it
/// is installed. Use --any or --mac to boot other machines too. The image flags apply only to those
/// other machines. An edit of the project's files, or SIGHUP, reloads the project.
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
    /// Also serve a read-only status page, /healthz and /metrics, such as at 127.0.0.1:8481
    #[arg(long, value_name = "ADDRESS:PORT")]
    status: Option<ListenAddress>,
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
        let (sightings, path) =
            (global.sightings_file(project.as_ref())?, project.map(|own| own.path));
        progress::show_times();
        // A reload reads the same file, so one that is missing for a moment is an error. With no
        // project, --any would boot the installed nodes too.
        let open = |is_first| {
            let project =
                path.as_deref().map(|path| GlobalFlags::project_at(Some(path))).transpose()?;
            self.inputs(global, project.flatten(), is_first)
        };
        let panel = OnceCell::new();
        let tell = |server: &Server, notice: Notice| {
            let has_table = panel.get().is_some_and(Option::is_some);
            print_notice(global, server, notice, has_table)?;
            if let Some(panel) = panel.get_or_init(|| Panel::open().filter(|_| !global.json)) {
                // The table takes at most two thirds of the screen, so that the latest warnings stay
                // visible.
                panel.show(&boot_table::lines(server.rows(), progress::screen().0 * 2 / 3));
            }
            Ok(())
        };
        interrupt::abortable(cluster::serve(open, &sightings, tell))
            .await
            .map_err(|_| Error::stopped())?
    }

    fn inputs(
        &self,
        global: &GlobalFlags,
        project: Option<Project>,
        is_first: bool,
    ) -> Result<ServeInputs> {
        let from_project = project.as_ref().map(Project::serve).unwrap_or_default();
        let spec = ServeSpec {
            interface: self.interface.clone().or(from_project.interface),
            advertise: self.advertise.or(from_project.advertise),
            http_port: self.http_port.or(from_project.http_port),
            dhcp: self.dhcp.or(from_project.dhcp),
            ipxe_dir: self.ipxe_dir.clone().or(from_project.ipxe_dir),
            status: self.status.or(from_project.status),
        };
        let extras = ExtraMachines {
            any: self.any,
            listed: self.mac.clone(),
            image_names: self.image.names.clone(),
            image_flags: self.image.overrides()?,
        };
        // An edit must not move the nodes to a newer Talos as a side effect.
        let network = NetworkFlags { refresh: self.network.refresh && is_first, ..self.network };
        let fetcher = global.fetcher(project.as_ref(), &network)?;
        Ok(ServeInputs {
            project,
            fetcher,
            options: ServeOptions { spec, extras, serve_configs: self.serve_configs },
        })
    }
}

fn print_notice(
    global: &GlobalFlags,
    server: &Server,
    notice: Notice,
    has_table: bool,
) -> Result<()> {
    match notice {
        Notice::Listening => {
            print_startup(global, server)?;
            // This does nothing unless systemd has started the process.
            sd_notify::notify(&[NotifyState::Ready]).map_err(|cause| {
                Error::failed(format!("cannot tell systemd that the server is ready: {cause}"))
            })
        }
        Notice::Reloaded => {
            print_seeds(global, server)?;
            progress::note("reloaded the project");
            print(global, &json!({"event": "reloaded"}), "")
        }
        Notice::NotReloaded(error) => {
            progress::warn("the project was not reloaded, and the earlier one is still served");
            progress::line(error_text::render(error, false));
            let problems = Vec::from_iter(error.problems.iter().map(json_error::of_problem));
            print(
                global,
                &json!({"event": "reload-failed", "error": error.to_string(), "problems": problems}),
                "",
            )
        }
        Notice::Event(event) if global.json => output::json_line(event),
        Notice::Event(event) if has_table && boot_table::shows(event) => Ok(()),
        Notice::Event(event) => {
            event.report();
            Ok(())
        }
    }
}

/// Prints the event as one line of JSON under `--json`, and prints `text` otherwise.
fn print(global: &GlobalFlags, event: &impl Serialize, text: &str) -> Result<()> {
    match global.json {
        true => output::json_line(event),
        false => output::text(text),
    }
}

fn print_seeds(global: &GlobalFlags, server: &Server) -> Result<()> {
    for seed in server.seeds() {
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
    Ok(())
}

/// Prints each machine's nocloud seed, any settings for the router, and the server's address.
fn print_startup(global: &GlobalFlags, server: &Server) -> Result<()> {
    print_seeds(global, server)?;
    let (endpoint, router) = (server.endpoint(), server.router_settings());
    let event = json!({
        "event": "listening",
        "interface": endpoint.interface,
        "address": endpoint.address,
        "url": endpoint.url(""),
        "dhcp": endpoint.dhcp,
        "status": endpoint.status.map(|address| format!("http://{address}/")),
        "router": Some(&router).filter(|text| !text.is_empty()),
    });
    print(global, &event, &format!("{router}{endpoint}\n"))
}
