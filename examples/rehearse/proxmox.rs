use crate::clouds;
use crate::lab::proxmox::Proxmox;
use crate::lab::server::own_subnet;
use crate::stage::{Outcome, Stage, expect};

fn homelab(wants_real_api: bool) -> Outcome<(Stage, Proxmox)> {
    let (mut stage, net) = (Stage::new(wants_real_api)?, own_subnet());
    let (cloud, variables) = clouds::start_proxmox(&stage.lan);
    stage.env = variables;
    stage.write("ca.pem", &cloud.ca)?;
    stage.write_project(&format!(
        "version: 1
talos: v1.12.6
images:
  node: {{platform: nocloud, extensions: [qemu-guest-agent]}}
targets:
  pve: {{type: proxmox, ca: ca.pem, storage: local-lvm}}
cluster:
  name: home
  endpoint: {{vip: {net}.9}}
  network: {{nodes: {net}.0/24, gateway: {net}.1}}
  pools:
    cp:
      role: controlplane
      count: {{pve1: 2, pve2: 1}}
      ipRange: {net}.10-{net}.19
    workers:
      machine: {{cores: 4, memory: 8GiB}}
      count: {{pve2: 2}}
      ipRange: {net}.20-{net}.39
"
    ))?;
    Ok((stage, cloud))
}

pub fn play() -> Outcome {
    let (stage, cloud) = homelab(true)?;
    for command in ["build", "publish", "up --yes --timeout 3m", "status", "plan --check"] {
        stage.talosimg(command)?;
    }
    stage.kubectl("get nodes")?;
    stage.expect_one_cluster()?;
    stage.talosimg("down --yes")?;
    expect(cloud.state().vms.is_empty(), "down has left a VM")
}

/// No controller runs beside a real API server, so none would notice a node going down.
pub fn play_day_two() -> Outcome {
    let (stage, cloud) = homelab(false)?;
    stage.talosimg("up --yes --quiet --timeout 3m")?;
    stage.edit_project("v1.12.6", "v1.12.10")?;
    stage.talosimg("plan")?;
    stage.talosimg("upgrade --yes --parallel 2 --timeout 3m")?;
    stage.edit_project("pve2: 2", "pve2: 1")?;
    stage.talosimg("up --yes --prune --timeout 3m")?;
    stage.talosimg("up --yes --replace home-cp-pve1-1 --timeout 3m")?;
    stage.talosimg("plan --check")?;
    let guests: Vec<_> = cloud.state().vms.values().filter_map(|vm| vm.guest.clone()).collect();
    let upgraded = guests.iter().filter(|guest| guest.machine().version == "v1.12.10").count();
    expect((guests.len(), upgraded) == (4, 4), "there are not four upgraded nodes")?;
    expect(!stage.lan.has_lost_quorum(), "etcd lost its quorum")?;
    stage.expect_one_cluster()
}
