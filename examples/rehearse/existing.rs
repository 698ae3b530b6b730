//! The flow in which machines in maintenance mode become a cluster.

use std::time::Duration;

use crate::lab::server::own_loopback_address;
use crate::workspace::{AnyResult, Workspace, blank_machine};

#[derive(clap::Args)]
pub struct Options {
    /// How many workers join the three control planes
    #[arg(long, default_value_t = 2)]
    workers: usize,
    /// How long each node takes to install
    #[arg(long, default_value_t = 2)]
    install_seconds: u64,
    /// Use a stand-in for etcd and kube-apiserver even if they are installed
    #[arg(long)]
    stand_in_api: bool,
}

pub fn run(options: &Options) -> AnyResult {
    let workspace = Workspace::new(!options.stand_in_api)?;
    let boot = |pool: &str, count: usize| -> String {
        let lines = (1..=count).map(|number| {
            let node = blank_machine(&workspace.lan);
            node.machine().install_time = Duration::from_secs(options.install_seconds);
            node.power_on();
            format!("\n        {pool}-{number}: {{address: {}}}", node.lease())
        });
        lines.collect()
    };
    let (vip, control_planes, workers) =
        (own_loopback_address(), boot("cp", 3), boot("worker", options.workers));
    workspace.write_project(&format!(
        "version: 1
talos: v1.14.7
images:
  node: {{extensions: [iscsi-tools]}}
targets:
  booted: {{type: existing}}
cluster:
  name: lab
  contract: v1.14
  endpoint: {{vip: {vip}}}
  pools:
    cp:
      role: controlplane
      installDisk: /dev/sda
      nodes:{control_planes}
    workers:
      installDisk: /dev/sda
      nodes:{workers}
"
    ))?;
    workspace.talosimg("status")?;
    workspace.talosimg("render")?;
    let took = workspace.talosimg("up --yes --timeout 3m")?;
    println!("\nup took {:.2} s", took.as_secs_f64());
    workspace.kubectl("get nodes")?;
    workspace.talosimg("plan --check")?;
    workspace.expect_one_cluster()
}
