//! Tests of `serve` and `up` with a project's nodes, from their first DHCP broadcast to a cluster.

use std::net::{Ipv4Addr, TcpStream};
use std::sync::Arc;

use base64::prelude::*;
use rustix::process::Signal;

use super::{SERVER, Server, is_isolated, sandbox};
use crate::lab::pxe::{BootPayload, DISCOVER, DhcpRequest, get, netboot, run_script, tftp};
use crate::lab::server::own_loopback_address;
use crate::lab::talos::config::Config;
use crate::lab::talos::{Kubernetes, Lan, Node};
use crate::sandbox::{Running, Sandbox, columns, text, wait_until};
use crate::up::{SECRETS, UP};

/// A project with two PXE nodes. `cp-1` has a static `ip`. `web-1` has only a MAC, and uses another
/// image.
pub(super) struct PxeFixture {
    pub sandbox: Sandbox,
    pub lan: Lan,
    pub control_plane: Arc<Node>,
    pub worker: Arc<Node>,
    ip: Ipv4Addr,
}

impl PxeFixture {
    pub fn new() -> Self {
        let (sandbox, lan, ip) = (sandbox(), Lan::new(Kubernetes::StandIn), own_loopback_address());
        let (control_plane, worker) = (lan.machine(), lan.machine());
        let (first, second) = (control_plane.mac(), worker.mac());
        sandbox.write("secrets.yaml", SECRETS);
        sandbox.write(
            "talosimg.yaml",
            format!(
                "version: 1\ntalos: v1.12.6\nimages: {{plain: {{}}, disks: {{kernelArgs: [pool=web]}}}}\n\
                 targets: {{lan: {{type: pxe}}}}\nserve: {{interface: lo, ipxeDir: ipxe}}\n\
                 cluster:\n  name: lab\n  network: {{nodes: 127.0.0.0/8}}\n  pools:\n    \
                 cp: {{role: controlplane, image: plain, installDisk: /dev/sda, nodes: {{cp-1: {{mac: '{first}', ip: {ip}}}}}}}\n    \
                 web: {{image: disks, installDisk: /dev/sda, nodes: {{web-1: {{mac: '{second}'}}}}}}\n"
            ),
        );
        Self { sandbox, lan, control_plane, worker, ip }
    }

    fn start_up(&self) -> Running {
        let mut up = self.sandbox.start(UP);
        wait_until("up serves", || {
            up.has_ended() || DhcpRequest::firmware(&self.worker.mac(), 7).try_exchange().is_some()
        });
        up
    }

    fn states(&self) -> Vec<String> {
        let status = self.sandbox.run("status --json").succeeds().json();
        columns(status["nodes"].as_array().unwrap(), "state address")
    }
}

fn take_lease(node: &Node) {
    DhcpRequest::new(DISCOVER, &node.mac()).requesting(node.lease()).broadcast();
}

/// Starts the node with the address and config that its kernel arguments give, as Talos would.
pub(super) fn start_talos(node: &Arc<Node>, booted: &BootPayload) {
    match booted.address() {
        Some(address) => node.machine().lease = address,
        None => take_lease(node),
    }
    if let Some(url) = booted.argument("talos.config") {
        node.machine().saved = Some(Config::parse(get(url).text(), 12).unwrap());
    }
    node.power_on();
}

pub(super) fn switch_on(node: &Arc<Node>) -> BootPayload {
    let booted = netboot(&node.mac());
    start_talos(node, &booted);
    booted
}

#[test]
fn up_takes_machines_from_a_dhcp_request_to_a_cluster() {
    if !is_isolated() {
        return;
    }
    let fixture = PxeFixture::new();
    let (sandbox, worker) = (&fixture.sandbox, &fixture.worker);
    let plan = sandbox.run("plan --json").succeeds().json();
    assert_eq!(
        columns(plan["steps"].as_array().unwrap(), "action name"),
        ["boot cp-1", "boot web-1", "bootstrap lab"]
    );
    assert!(text(&plan["steps"][0]["detail"]).ends_with("wipes /dev/sda"));

    // A foreign machine waits in maintenance mode. The boot server then gets two requests for that
    // machine's address, both with the worker's MAC. The first is from iPXE, and the second is from
    // an operating system.
    let foreign = fixture.lan.machine();
    foreign.power_on();
    let up = fixture.start_up();
    DhcpRequest::ipxe(&worker.mac(), 7).requesting(foreign.lease()).broadcast();
    DhcpRequest::new(DISCOVER, &worker.mac()).requesting(foreign.lease()).broadcast();
    let booted = switch_on(&fixture.control_plane);
    wait_until("the stranger is looked at", || {
        fixture.lan.take_calls().iter().any(|call| call.node == foreign.lease())
    });
    let link = fixture.control_plane.mac().replace(':', "");
    assert_eq!(booted.argument("ip"), Some(&*format!("{}:::255.0.0.0::enx{link}:off", fixture.ip)));
    assert_eq!((booted.argument("pool"), booted.argument("talos.config")), (None, None));
    assert_eq!(switch_on(worker).argument("pool"), Some("web"));
    DhcpRequest::ipxe(&worker.mac(), 7).requesting(foreign.lease()).broadcast();
    up.finish().succeeds().says("web-1: took the address");
    assert_eq!((fixture.lan.bootstraps(), foreign.machine().boot.stage), (1, "maintenance"));

    let running = [format!("running {}", fixture.ip), format!("running {}", worker.lease())];
    assert_eq!(fixture.states(), running);
    sandbox.run("plan --check").succeeds();
    sandbox.run(UP).succeeds().never_says("serving on");
    std::fs::remove_dir_all(sandbox.path(".talosimg")).unwrap();
    assert_eq!(fixture.states(), running, "Kubernetes knows the lease");
    std::fs::remove_dir_all(sandbox.path(".talosimg")).unwrap();
    let server = Server::start(sandbox, "");
    server.wait_for_event("installed", "web-1");
    server.stop();

    sandbox.edit_project(&worker.mac(), "52:54:00:00:00:99");
    let _server = Server::start(sandbox, "");
    assert_eq!(netboot("52:54:00:00:00:99").argument("pool"), Some("web"), "it is another machine");
}

#[test]
fn an_installed_node_gets_no_offer_until_it_is_rearmed() {
    if !is_isolated() {
        return;
    }
    let fixture = PxeFixture::new();
    let (sandbox, mac) = (&fixture.sandbox, fixture.worker.mac());
    let server = Server::start(sandbox, "");
    sandbox.run("serve").exits(2).says("another talosimg is serving this project");
    assert!(DhcpRequest::firmware("52:54:00:ab:cd:ef", 7).try_exchange().is_none());
    let unknown = server.wait_for_event("unknown", "");
    assert!(text(&unknown["detail"]).ends_with("  node-abcdef: {mac: \"52:54:00:ab:cd:ef\"}"));
    switch_on(&fixture.worker);
    server.wait_for_event("maintenance", &mac);
    assert_eq!(server.event_names(&mac), "offered loader script kernel lease maintenance");
    server.stop();

    // The new server remembers the worker's lease. `up` uses the running server and starts none of
    // its own.
    let server = Server::start(sandbox, "");
    sandbox.edit_project("lo, ipxeDir", "lo, httpPort: 8000, ipxeDir");
    sandbox.edit_project("plain: {}", "plain: {extensions: [zfs]}");
    server.wait_for_event("reload-failed", "restart it");
    sandbox.run(UP).exits(2).says("does not serve cp-1 as the project has it now");
    sandbox.edit_project("plain: {extensions: [zfs]}", "plain: {}");
    sandbox.edit_project("httpPort: 8000, ", "");
    let up = sandbox.start(UP);
    wait_until("up has looked", || sandbox.path(".talosimg/run.lock").exists());
    switch_on(&fixture.control_plane);
    up.finish().succeeds();
    server.wait_for_event("installed", "web-1");
    server.process.signal(Signal::TERM);
    server.process.finish().exits(143).says("the project was not reloaded");

    let server = Server::start(sandbox, "");
    assert!(DhcpRequest::firmware(&mac, 7).try_exchange().is_none());
    server.wait_for_event("skipped", "talosimg serve --rearm web-1");
    assert!(
        get(&format!("{}boot/{mac}/amd64/boot.ipxe", server.url)).text().ends_with("\nexit 1\n")
    );
    sandbox.run("serve --rearm web-1").succeeds();
    // The rearmed node still runs and answers. `up` must not mark it as installed again.
    sandbox.run(UP).succeeds();
    let booted = netboot(&mac);
    fixture.worker.wipe();
    take_lease(&fixture.worker);
    assert_eq!(booted.argument("pool"), Some("web"));
    server.wait_for_event("maintenance", &mac);
    sandbox.run(UP).succeeds();
    assert!(DhcpRequest::firmware(&mac, 7).try_exchange().is_none());
}

#[test]
fn a_uki_is_found_at_its_lease_and_then_moves_to_its_ip() {
    if !is_isolated() {
        return;
    }
    let fixture = PxeFixture::new();
    fixture.sandbox.edit_project("plain: {}", "plain: {secureboot: true}");
    let server = Server::start(&fixture.sandbox, "--serve-configs");
    assert_eq!(netboot(&fixture.control_plane.mac()).argument("talos.config"), None);
    server.stop().says("cp-1 gets no config");
    let up = fixture.start_up();
    assert!(
        DhcpRequest::firmware(&fixture.control_plane.mac(), 7)
            .exchange()
            .file
            .ends_with("/uki.efi")
    );
    take_lease(&fixture.control_plane);
    fixture.control_plane.power_on();
    switch_on(&fixture.worker);
    up.finish().succeeds();
    assert_eq!(fixture.states()[0], format!("running {}", fixture.ip));
}

#[test]
fn configs_are_served_at_a_secret_url_until_the_node_is_installed() {
    if !is_isolated() {
        return;
    }
    let fixture = PxeFixture::new();
    let (sandbox, mac) = (&fixture.sandbox, fixture.control_plane.mac());
    sandbox.run("render").succeeds();
    let server = Server::start(sandbox, "--serve-configs");
    let guessed = run_script(&get(&format!("{}boot/{mac}/amd64/boot.ipxe", server.url)).ok());
    assert_eq!(guessed.argument("talos.config"), None);
    let booted = netboot(&mac);
    let url = booted.argument("talos.config").unwrap();
    assert_eq!(get(url).text(), sandbox.text("out/cp-1.yaml"));
    let name = url.strip_prefix(&server.url).unwrap();
    assert_eq!(tftp(SERVER, name), Err(1));
    assert_eq!(get(&format!("{}n/cp-1/config.yaml", server.url)).status, 404);
    assert_ne!(netboot(&fixture.worker.mac()).argument("talos.config"), Some(url));

    start_talos(&fixture.control_plane, &booted);
    server.wait_for_event("installed", "cp-1");
    assert!(fixture.control_plane.machine().boots > 1);
    let is_withheld =
        || get(url).status == 404 && get(&url.replace("config.yaml", "user-data")).ok().is_empty();
    assert!(is_withheld());
    server.wait_for_event("refused", "--rearm once it is installed");
    sandbox
        .edit_project("image: disks, installDisk: /dev/sda", "image: disks, installDisk: /dev/sdb");
    server.wait_for_event("reloaded", "");
    let reloaded = netboot(&fixture.worker.mac());
    assert!(get(reloaded.argument("talos.config").unwrap()).text().contains("/dev/sdb"));
    let token = name.split('/').nth(1).unwrap();
    assert!(!format!("{:?}", server.events.lock().unwrap()).contains(token));
    server.stop().never_says(token);

    std::fs::remove_dir_all(sandbox.path(".talosimg")).unwrap();
    let server = Server::start(sandbox, "--serve-configs");
    assert!(is_withheld(), "a lost record must not open it again");
    server.stop();

    fixture.control_plane.power_off();
    std::fs::remove_dir_all(sandbox.path(".talosimg")).unwrap();
    for _ in 0..2 {
        let server = Server::start(sandbox, "--serve-configs");
        assert!(is_withheld(), "nor while the node is off");
        assert_eq!(netboot(&mac).argument("talos.config"), None);
        server.stop().says("talosimg serve --rearm cp-1");
    }
    let _server = Server::start(sandbox, "--serve-configs");
    sandbox.run("serve --rearm cp-1").succeeds();
    assert_eq!(get(url).text(), sandbox.text("out/cp-1.yaml"));
}

#[test]
fn a_hand_made_vm_gets_its_nocloud_seed() {
    if !is_isolated() {
        return;
    }
    let fixture = PxeFixture::new();
    let (sandbox, vm) = (&fixture.sandbox, &fixture.control_plane);
    sandbox.edit_project("type: pxe", "type: existing, platform: nocloud");
    sandbox.edit_project(
        "nodes: 127.0.0.0/8",
        "nodes: 127.0.0.0/8, gateway: 127.0.0.254, dns: 127.0.0.53",
    );
    sandbox.edit_project("web-1: {", &format!("web-1: {{address: {}, ", fixture.worker.lease()));
    // A server that only serves nocloud seeds must not need the DHCP and TFTP ports.
    let _taken = [67, 69].map(|port| std::net::UdpSocket::bind(("0.0.0.0", port)).unwrap());
    let server = Server::start(sandbox, "");
    let seed = server.wait_for_event("seed", "cp-1");
    let (serial, url) = (text(&seed["serial"]), text(&seed["url"]));
    assert_eq!(serial, format!("ds=nocloud-net;s={url}"));
    assert!(serial.replace("127.0.0.1:8480", "255.255.255.255:65535").len() <= 64);
    assert!(text(&seed["qm"]).starts_with(&format!(
        "qm set VMID --smbios1 base64=1,serial={},uuid=",
        BASE64_STANDARD.encode(serial)
    )));
    // Existing VMs have these values in their settings. So every release must derive the same ones
    // from the same secrets.
    assert_eq!(
        (url, text(&seed["qm"]).rsplit('=').next().unwrap()),
        ("http://127.0.0.1:8480/n/t2mnggy67c6r3utu", "7bf64695-d68a-4f50-8e71-5c72f816ff91")
    );
    let files = |url: &str| {
        ["meta-data", "network-config", "user-data"]
            .map(|file| get(&format!("{url}/{file}")).text())
    };
    let masked =
        files(url).join("---\n").replace(&fixture.ip.to_string(), "IP").replace(&vm.mac(), "MAC");
    insta::assert_snapshot!(masked.replace('"', ""));
    assert_eq!(
        files(text(&server.wait_for_event("seed", "web-1")["url"]))[1..],
        ["version: 2\n", ""]
    );
    assert_eq!(files(&format!("{}n/wrong", server.url)), ["{}\n", "version: 2\n", ""]);
    server.wait_for_event("seeded", "cp-1");
    server.wait_for_event("refused", "set its SMBIOS serial again");
    server.stop();

    let server = Server::start(sandbox, "--serve-configs");
    assert!(files(url)[2].contains("type: controlplane"));
    server.stop();

    let up = sandbox.start(UP);
    wait_until("up serves", || TcpStream::connect((SERVER, 8480)).is_ok());
    assert_eq!(files(url)[2], "");
    vm.machine().lease = fixture.ip;
    for node in [vm, &fixture.worker] {
        node.machine().platform = "nocloud";
        node.power_on();
    }
    up.finish().succeeds().says(serial);
}
