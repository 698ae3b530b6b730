//! The flow that creates and deletes a cluster on the stand-in for Hetzner.

use std::time::Duration;

use crate::clouds;
use crate::workspace::{AnyResult, Workspace, expect};

#[derive(clap::Args)]
pub struct Options {
    /// How many workers join the three control planes
    #[arg(long, default_value_t = 2)]
    workers: usize,
    /// How long each of Hetzner's actions takes
    #[arg(long, default_value_t = 1)]
    action_seconds: u64,
    /// Use a stand-in for etcd and kube-apiserver even if they are installed
    #[arg(long)]
    stand_in_api: bool,
}

pub fn run(options: &Options) -> AnyResult {
    let mut workspace = Workspace::new(!options.stand_in_api)?;
    let cloud = clouds::start_hetzner(&workspace.lan);
    workspace.connect(&cloud)?;
    cloud.state().action_time = Duration::from_secs(options.action_seconds);
    // The flow skips publishing, because the stand-in's rescue system needs an SSH server and root.
    println!("The snapshots count as published already. The prices are made up.");
    clouds::add_snapshots(&cloud, "v1.14.7");
    let (in_fsn1, in_hel1) = (options.workers.div_ceil(2), options.workers / 2);
    workspace.write_project(&format!(
        "version: 1
talos: v1.14.7
images:
  node: {{arch: [amd64, arm64]}}
targets:
  hcloud: {{type: hetzner, allowFrom: [203.0.113.7]}}
cluster:
  name: prod
  contract: v1.14
  endpoint: {{loadBalancer: {{}}}}
  pools:
    cp:
      role: controlplane
      machine: {{type: cax11}}
      count: {{fsn1: 1, nbg1: 1, hel1: 1}}
    workers:
      machine: {{type: cx23}}
      count: {{fsn1: {in_fsn1}, hel1: {in_hel1}}}
"
    ))?;
    let took = workspace.talosimg("up --yes --timeout 5m")?;
    println!("\nup took {:.2} s and {} requests", took.as_secs_f64(), cloud.take_log().len());
    workspace.kubectl("get nodes")?;
    workspace.talosimg("plan --check")?;
    workspace.expect_one_cluster()?;
    workspace.talosimg("down --yes")?;
    let state = cloud.state();
    expect(state.servers.is_empty() && state.shared.is_empty(), "down has left something")
}
