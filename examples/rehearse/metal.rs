//! The flow in which a rack of machines that are off is discovered, listed and made a cluster.

use std::process::Command;
use std::time::Duration;

use crate::lab::pxe::{DhcpRequest, INSIDE};
use crate::lab::redfish::{Bmc, PASSWORD};
use crate::lab::server::{own_subnet, wait_until};
use crate::workspace::{AnyResult, Workspace, blank_machine, expect};

/// DHCP must reach no real network, so the flow runs again in a network namespace of its own.
pub fn run() -> AnyResult {
    if std::env::var_os(INSIDE).is_some() {
        return run_isolated();
    }
    let mut unshare = Command::new("unshare");
    unshare.args([
        "--net",
        "--map-root-user",
        "sh",
        "-c",
        "ip link set lo up && exec \"$0\" metal",
    ]);
    let status = unshare.arg(std::env::current_exe()?).env(INSIDE, "1").status();
    expect(
        status.is_ok_and(|own| own.success()),
        "the flow failed; it needs `unshare`, `ip` and user namespaces",
    )
}

fn run_isolated() -> AnyResult {
    let (mut workspace, net) = (Workspace::new(false)?, own_subnet());
    workspace.set_env("TALOSIMG_BMC_PASSWORD", PASSWORD);
    workspace.write_stand_in_ipxe()?;
    let rack = [(); 3].map(|()| blank_machine(&workspace.lan)).map(|node| (Bmc::of(&node), node));
    let head = "version: 1
talos: v1.14.7
targets:
  lan: {type: pxe}
serve: {interface: lo, ipxeDir: .}
";
    workspace.write_project(head)?;
    let _server = workspace.start_talosimg("serve --any")?;
    wait_until("the server answers", || {
        DhcpRequest::ipxe(&rack[0].1.mac(), 7).try_exchange().is_some()
    });

    println!("\nEach machine is switched on once, so that it can be discovered.");
    rack.iter().for_each(|(_, node)| node.power_on());
    std::thread::sleep(Duration::from_secs(2));
    workspace.talosimg("machines")?;
    workspace.talosimg("machines --as-nodes")?;
    println!("\nThe machines are switched off again, and listed with their BMCs.");
    rack.iter().for_each(|(_, node)| node.power_off());

    let nodes = (1..).zip(&rack).map(|(number, (bmc, node))| {
        format!("\n        cp-{number}:\n          mac: \"{}\"\n          ip: {net}.1{number}\n          power: {{{}}}", node.mac(), bmc.keys())
    });
    workspace.write_project(&format!(
        "{head}cluster:
  name: rack
  contract: v1.14
  endpoint: {{vip: {net}.9}}
  network: {{nodes: {net}.0/24}}
  pools:
    cp:
      role: controlplane
      installDisk: {{serial: SYSTEM1}}
      power: {{type: redfish, username: admin}}
      nodes:{}
",
        String::from_iter(nodes)
    ))?;
    wait_until("the server has reloaded", || {
        workspace.has_file("talosimg.lock") && workspace.has_file("secrets.yaml")
    });
    workspace.talosimg("power status")?;
    workspace.talosimg("up --yes --timeout 3m")?;
    workspace.talosimg("plan --check")?;
    expect(
        rack.iter().all(|(bmc, _)| bmc.state().resets == ["On Pxe"]),
        "a machine was not switched on exactly once",
    )?;
    workspace.expect_one_cluster()
}
