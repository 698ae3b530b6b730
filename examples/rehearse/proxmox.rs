//! The flows on the stand-in for Proxmox. One creates and deletes a cluster. The other takes a cluster
//! through upgrades, the loss of its control planes, and a restore.

use serde_json::json;

use crate::clouds;
use crate::lab::proxmox::Proxmox;
use crate::lab::server::own_subnet;
use crate::workspace::{AnyResult, Workspace, expect};

/// `keys` are the lines of the `cluster` section that say which versions it has.
fn set_up(wants_real_api: bool, talos: &str, keys: &str) -> AnyResult<(Workspace, Proxmox)> {
    let (mut workspace, net) = (Workspace::new(wants_real_api)?, own_subnet());
    let cloud = clouds::start_proxmox(&workspace.lan);
    workspace.connect(&cloud)?;
    workspace.write_project(&format!(
        "version: 1
talos: {talos}
images:
  node: {{platform: nocloud, extensions: [qemu-guest-agent]}}
targets:
  pve: {{type: proxmox, ca: ca.pem, storage: local-lvm}}
cluster:
  name: home
  {keys}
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
    let (workspace, cloud) = set_up(true, "v1.14.6", "contract: v1.14")?;
    for command in ["build", "publish", "up --yes --timeout 3m", "status", "plan --check"] {
        workspace.talosimg(command)?;
    }
    workspace.kubectl("get nodes")?;
    workspace.expect_one_cluster()?;
    workspace.talosimg("down --yes")?;
    expect(cloud.state().vms.is_empty(), "down has left a VM")
}

/// This flow uses the stand-in API server, because a real one has only one version.
pub fn run_day_two() -> AnyResult {
    let (workspace, cloud) = set_up(false, "v1.12.6", "kubernetes: v1.34.2")?;
    workspace.talosimg("up --yes --quiet --timeout 3m")?;
    let objects = || workspace.lan.cluster().store.objects.clone();
    let (path, data) =
        ("/api/v1/namespaces/default/secrets/kept", json!({"data": {"word": "a2VwdA=="}}));
    println!("\n(Someone stores a Secret in the cluster.)");
    objects().lock().unwrap().insert(path.into(), data.clone());
    for edits in [
        [("v1.12.6", "v1.13.9"), ("v1.34.2", "v1.35.4")],
        [("v1.13.9", "v1.14.7"), ("v1.35.4", "v1.36.3")],
    ] {
        edits.iter().try_for_each(|(from, to)| workspace.edit_project(from, to))?;
        workspace.talosimg("upgrade --yes --parallel 2 --timeout 3m")?;
    }
    workspace.talosimg("etcd status")?;
    workspace.talosimg("etcd snapshot --out etcd.snapshot")?;
    expect(!workspace.lan.has_lost_quorum(), "etcd lost its quorum")?;

    println!("\n(Someone deletes the VMs of all three control planes.)");
    let vms = cloud.state().vms.clone();
    for (vmid, _) in vms.iter().filter(|(_, vm)| vm.config["name"].contains("-cp-")) {
        cloud.state().destroy_by_hand(*vmid);
    }
    workspace.talosimg("etcd restore etcd.snapshot --yes --timeout 3m")?;
    workspace.talosimg("plan --check")?;
    let nodes = workspace.lan.cluster().store.nodes.lock().unwrap().clone();
    let wanted = json!({"kubeletVersion": "v1.36.3", "osImage": "Talos (v1.14.7)"});
    let upgraded = nodes.values().filter(|node| node["status"]["nodeInfo"] == wanted).count();
    expect((nodes.len(), upgraded) == (5, 5), "there are not five upgraded nodes")?;
    let is_back =
        workspace.lan.cluster().is_restored && objects().lock().unwrap().get(path) == Some(&data);
    expect(is_back, "the Secret is not back")?;
    println!("\n(The Secret is back.)");
    expect(workspace.lan.stale_kubelets().is_empty(), "a kubelet still watches the old etcd")?;
    workspace.expect_one_cluster()
}
