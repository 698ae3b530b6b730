//! The flows on the stand-in for Proxmox. One creates and deletes a cluster. The other upgrades a
//! cluster, and removes and replaces nodes.

use crate::clouds;
use crate::lab::proxmox::Proxmox;
use crate::lab::server::own_subnet;
use crate::workspace::{AnyResult, Workspace, expect};

fn set_up(wants_real_api: bool) -> AnyResult<(Workspace, Proxmox)> {
    let (mut workspace, net) = (Workspace::new(wants_real_api)?, own_subnet());
    let cloud = clouds::start_proxmox(&workspace.lan);
    workspace.connect(&cloud)?;
    workspace.write_project(&format!(
        "version: 1
talos: v1.14.6
images:
  node: {{platform: nocloud, extensions: [qemu-guest-agent]}}
targets:
  pve: {{type: proxmox, ca: ca.pem, storage: local-lvm}}
cluster:
  name: home
  contract: v1.14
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
    Ok((workspace, cloud))
}

pub fn run() -> AnyResult {
    let (workspace, cloud) = set_up(true)?;
    for command in ["build", "publish", "up --yes --timeout 3m", "status", "plan --check"] {
        workspace.talosimg(command)?;
    }
    workspace.kubectl("get nodes")?;
    workspace.expect_one_cluster()?;
    workspace.talosimg("down --yes")?;
    expect(cloud.state().vms.is_empty(), "down has left a VM")
}

/// This flow uses the stand-in API server. A real one would never mark a stopped node NotReady,
/// because no controller manager runs beside it.
pub fn run_day_two() -> AnyResult {
    let (workspace, cloud) = set_up(false)?;
    workspace.talosimg("up --yes --quiet --timeout 3m")?;
    workspace.edit_project("v1.14.6", "v1.14.7")?;
    workspace.talosimg("plan")?;
    workspace.talosimg("upgrade --yes --parallel 2 --timeout 3m")?;
    workspace.edit_project("pve2: 2", "pve2: 1")?;
    workspace.talosimg("up --yes --prune --timeout 3m")?;
    workspace.talosimg("up --yes --replace home-cp-pve1-1 --timeout 3m")?;
    workspace.talosimg("plan --check")?;
    let guests: Vec<_> = cloud.state().vms.values().filter_map(|vm| vm.guest.clone()).collect();
    let upgraded = guests.iter().filter(|guest| guest.machine().version == "v1.14.7").count();
    expect((guests.len(), upgraded) == (4, 4), "there are not four upgraded nodes")?;
    expect(!workspace.lan.has_lost_quorum(), "etcd lost its quorum")?;
    workspace.expect_one_cluster()
}
