use std::time::Duration;

use crate::clouds;
use crate::stage::{Outcome, Stage, expect};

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

pub fn play(options: &Options) -> Outcome {
    let mut stage = Stage::new(!options.stand_in_api)?;
    let (cloud, variables) = clouds::start_hetzner(&stage.lan);
    stage.env = variables;
    cloud.state().action_time = Duration::from_secs(options.action_seconds);
    // The stand-in's rescue system would need an SSH server and root.
    println!("The snapshots count as published already. The prices are made up.");
    clouds::add_snapshots(&cloud, "v1.12.6");
    let (near, far) = (options.workers.div_ceil(2), options.workers / 2);
    stage.write_project(&format!(
        "version: 1
talos: v1.12.6
images:
  node: {{arch: [amd64, arm64]}}
targets:
  hcloud: {{type: hetzner, allowFrom: [203.0.113.7]}}
cluster:
  name: prod
  endpoint: {{loadBalancer: {{}}}}
  pools:
    cp:
      role: controlplane
      machine: {{type: cax11}}
      count: {{fsn1: 1, nbg1: 1, hel1: 1}}
    workers:
      machine: {{type: cx23}}
      count: {{fsn1: {near}, hel1: {far}}}
"
    ))?;
    let took = stage.talosimg("up --yes --timeout 5m")?;
    println!("\nup took {:.2} s and {} requests", took.as_secs_f64(), cloud.take_log().len());
    stage.kubectl("get nodes")?;
    stage.talosimg("plan --check")?;
    stage.expect_one_cluster()?;
    stage.talosimg("down --yes")?;
    let state = cloud.state();
    expect(state.servers.is_empty() && state.shared.is_empty(), "down has left something")
}
