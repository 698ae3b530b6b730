//! Remembering machines, the command `machines`, and nodes that are known by a UUID or several MACs.

use serde_json::{Value, json};

use super::nodes::{PxeFixture, start_talos, switch_on};
use super::{MAC, OTHER_MAC, Server, is_isolated, sandbox};
use crate::lab::pxe::{DhcpRequest, get, netboot, run_script};
use crate::lab::talos::{Disk, Kubernetes, Lan};
use crate::sandbox::{Sandbox, columns, wait_until};
use crate::up::UP;

fn machines(sandbox: &Sandbox) -> Vec<Value> {
    sandbox.run("machines --json").succeeds().json()["machines"].as_array().unwrap().clone()
}

/// Option 97, which has the first three fields of the UUID with their low byte first.
fn guid(uuid: &str) -> Vec<u8> {
    [&[0][..], &uuid::Uuid::parse_str(uuid).unwrap().to_bytes_le()].concat()
}

#[test]
fn a_machine_is_remembered_and_printed_as_a_node_that_works() {
    if !is_isolated() {
        return;
    }
    let fixture = PxeFixture::new();
    let (sandbox, stranger) = (&fixture.sandbox, fixture.lan.machine());
    stranger.machine().disks = vec![
        Disk { name: "sda", gigabytes: 8, transport: "usb", serial: "STICK" },
        Disk { name: "sdb", gigabytes: 4000, transport: "sata", serial: "DATA\nx: y" },
        Disk { name: "sdc", gigabytes: 250, transport: "sata", serial: "0123" },
    ];
    let server = Server::start(sandbox, "--any plain");
    switch_on(&stranger);
    wait_until("it is remembered", || {
        machines(sandbox).iter().any(|own| own["hardware"].is_object())
    });
    server.stop();
    let server = Server::start(sandbox, "");
    assert!(
        DhcpRequest::firmware(OTHER_MAC, 11)
            .with(97, guid("01020304-0506-4708-890a-525400000002"))
            .try_exchange()
            .is_none()
    );
    wait_until("both are remembered", || machines(sandbox).len() == 2);

    let listed = machines(sandbox);
    let (mac, uuid) = (stranger.mac(), stranger.machine().uuid.clone());
    assert_eq!(
        columns(&listed, "mac uuid arch address"),
        [
            format!("{mac} {uuid} amd64 {}", stranger.lease()),
            format!("{OTHER_MAC} 01020304-0506-4708-890a-525400000002 arm64 -")
        ]
    );
    assert_eq!([&listed[0]["booted"], &listed[1]["booted"]], [true, false]);
    let hardware = &listed[0]["hardware"];
    assert_eq!((&hardware["cores"], &hardware["memoryBytes"]), (&json!(8), &json!(16u64 << 30)));
    assert_eq!(
        columns(hardware["disks"].as_array().unwrap(), "path"),
        ["/dev/sdc", "/dev/sdb", "/dev/sda"]
    );
    assert!(sandbox.run("machines").succeeds().stdout.contains("/dev/sdc 250.0 GB"));

    let printed = sandbox.run("machines --as-nodes").succeeds().stdout;
    let nodes: serde_json::Map<String, Value> = yaml_serde::from_str(&printed).unwrap();
    let (name, node) = nodes.iter().next().unwrap();
    assert_eq!(*node, json!({"mac": mac, "installDisk": {"serial": "0123"}}));
    sandbox.edit_project(
        &format!("web-1: {{mac: '{}'}}", fixture.worker.mac()),
        &format!("{name}: {node}"),
    );
    server.wait_for_event("reloaded", "");
    assert_eq!(columns(&machines(sandbox), "node"), [name.as_str(), "-"]);
    switch_on(&fixture.control_plane);
    sandbox.run(UP).succeeds();
    assert_eq!(stranger.machine().system_disk, Some("sdc"));
}

#[test]
fn made_up_macs_push_out_no_machine_that_has_booted() {
    if !is_isolated() {
        return;
    }
    let (sandbox, lan) = (sandbox(), Lan::new(Kubernetes::StandIn));
    let (server, real) = (Server::without_project(&sandbox, "--any"), lan.machine());
    switch_on(&real);
    for number in 0..1500u16 {
        let [high, low] = number.to_be_bytes();
        DhcpRequest::firmware(&format!("06:00:00:00:{high:02x}:{low:02x}"), 7).exchange();
    }
    wait_until("the last is remembered", || {
        columns(&machines(&sandbox), "mac").contains(&"06:00:00:00:05:db".into())
    });
    server.stop();
    let listed = machines(&sandbox);
    assert_eq!((listed.len(), &listed[0]["mac"]), (1024, &json!(real.mac())));
}

#[test]
fn a_node_is_known_by_its_uuid() {
    if !is_isolated() {
        return;
    }
    let fixture = PxeFixture::new();
    let (sandbox, worker) = (&fixture.sandbox, &fixture.worker);
    let (mac, uuid) = (worker.mac(), worker.machine().uuid.clone());
    sandbox.edit_project(&format!("mac: '{mac}'"), &format!("uuid: {}", uuid.to_uppercase()));
    let server = Server::start(sandbox, "");
    assert!(DhcpRequest::firmware(&mac, 7).try_exchange().is_none());
    assert_eq!(get(&format!("{}boot/{MAC}/amd64/boot.ipxe?uuid={uuid}", server.url)).status, 200);
    DhcpRequest::firmware(&mac, 7).with(97, guid(&uuid)).exchange().fetch();
    let booted = run_script(&DhcpRequest::ipxe(&mac, 7).with(97, guid(&uuid)).exchange().fetch());
    assert_eq!(booted.argument("pool"), Some("web"));
    start_talos(worker, &booted);
    switch_on(&fixture.control_plane);
    server.wait_for_event("maintenance", "web-1");
    sandbox.run(UP).succeeds();
    assert!(DhcpRequest::firmware(&mac, 7).with(97, guid(&uuid)).try_exchange().is_none());

    sandbox.edit_project("cp-1: {", &format!("cp-1: {{uuid: {}, ", uuid.replace("4c4c", "5d5d")));
    sandbox.run("plan").exits(2).says("does not have the UUID 5d5d");
}

#[test]
fn a_node_boots_from_any_of_its_macs() {
    if !is_isolated() {
        return;
    }
    let fixture = PxeFixture::new();
    let (sandbox, first) = (&fixture.sandbox, fixture.control_plane.mac());
    // A MAC of digits alone must not be read as a number.
    sandbox.edit_project(&format!("'{}'", fixture.worker.mac()), "001122334455");
    sandbox.edit_project(&format!("'{first}'"), &format!("['{first}', '{OTHER_MAC}']"));
    let server = Server::start(sandbox, "--serve-configs");
    for mac in [&first, OTHER_MAC] {
        let booted = netboot(mac);
        assert!(booted.argument("ip").unwrap().contains(&format!("enx{}", mac.replace(':', ""))));
        let config = get(booted.argument("talos.config").unwrap()).text();
        assert!(config.contains(&first) && !config.contains(OTHER_MAC), "{config}");
    }
    assert_eq!(netboot("00:11:22:33:44:55").argument("pool"), Some("web"));
    assert_eq!(server.event_names(OTHER_MAC), "");
}

#[test]
fn an_installed_machine_stays_installed_under_any_of_its_names() {
    if !is_isolated() {
        return;
    }
    let fixture = PxeFixture::new();
    let (sandbox, worker) = (&fixture.sandbox, &fixture.worker);
    let (mac, uuid) = (worker.mac(), worker.machine().uuid.clone());
    let mut key = format!("mac: ['{OTHER_MAC}', '{mac}'], uuid: {uuid}");
    sandbox.edit_project(&format!("mac: '{mac}'"), &key);
    let server = Server::start(sandbox, "");
    // This is another board with the same UUID.
    assert!(DhcpRequest::firmware(MAC, 7).with(97, guid(&uuid)).try_exchange().is_none());
    switch_on(worker);
    switch_on(&fixture.control_plane);
    server.wait_for_event("maintenance", "web-1");
    sandbox.run(UP).succeeds();
    server.stop();

    worker.power_off();
    let other = uuid.replace("4c4c", "5d5d");
    for (new_key, uuid, boots) in [
        (format!("mac: '{mac}'"), &uuid, false),
        (format!("uuid: {uuid}"), &uuid, false),
        (format!("uuid: {other}"), &other, true),
    ] {
        sandbox.edit_project(&key, &new_key);
        key = new_key;
        let server = Server::start(sandbox, "");
        let offer = DhcpRequest::firmware(&mac, 7).with(97, guid(uuid)).try_exchange();
        assert_eq!(offer.is_some(), boots, "{key}");
        server.stop();
    }
    sandbox.run(&format!("serve --mac {mac}")).exits(2).says("only by its `uuid`");
}
