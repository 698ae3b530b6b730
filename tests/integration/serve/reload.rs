//! Reloading the project while the server runs.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixDatagram;
use std::process::Stdio;

use rustix::process::Signal;

use super::nodes::PxeFixture;
use super::{MAC, SERVER, Server, is_isolated, sandbox};
use crate::lab::pxe::{DhcpRequest, netboot, receive, tftp_socket};
use crate::lab::server::{Fault, Response};
use crate::lab::{disk, images};
use crate::sandbox::{BINARY, text, wait_until};

#[test]
fn an_edit_takes_effect_and_transfers_under_way_end_whole() {
    if !is_isolated() {
        return;
    }
    let fixture = PxeFixture::new();
    let (sandbox, mac) = (&fixture.sandbox, fixture.control_plane.mac());
    // This is more than the sockets' buffers hold, so the transfer stays open.
    let kernel = images::kernel("large", "amd64", false, 24 << 20);
    sandbox.factory.state().files.insert("kernel-amd64".into(), kernel.clone());
    let server = Server::start(sandbox, "");
    let mut http = TcpStream::connect((SERVER, 8480)).unwrap();
    write!(http, "GET /boot/{mac}/amd64/kernel HTTP/1.0\r\n\r\n").unwrap();
    http.read_exact(&mut [0; 12]).unwrap();
    let tftp =
        tftp_socket(SERVER, format!("\0\x01boot/{mac}/amd64/undionly.kpxe\0octet\0").as_bytes());
    let (first, peer) = receive(&tftp);

    sandbox.edit_project(&mac, MAC);
    sandbox.edit_project("pool=web", "pool=new");
    server.wait_for_event("reloaded", "");
    let (mut loader, mut packet) = (Vec::<u8>::new(), first);
    while packet.len() == 516 {
        if usize::from(packet[3]) == loader.len() / 512 + 1 {
            loader.extend(&packet[4..]);
        }
        tftp.send_to(&[0, 4, packet[2], packet[3]], peer).unwrap();
        packet = receive(&tftp).0;
    }
    assert_eq!(loader, disk::random_bytes("bios", 10_240));
    let mut rest = Vec::new();
    http.read_to_end(&mut rest).unwrap();
    assert!(rest.ends_with(&kernel));

    assert!(DhcpRequest::firmware(&mac, 7).try_exchange().is_none());
    assert!(netboot(MAC).address().is_some());
    sandbox.factory.take_log();
    assert_eq!(netboot(&fixture.worker.mac()).argument("pool"), Some("new"));
    assert_eq!(sandbox.factory.count(""), 0);
    // The server's own write of the lock is no edit.
    assert_eq!(server.all("reloaded").len(), 1);
    assert!(server.events.lock().unwrap().iter().all(|event| text(&event["time"]).ends_with('Z')));
}

#[test]
fn a_broken_edit_is_reported_and_the_last_good_project_stays() {
    if !is_isolated() {
        return;
    }
    let fixture = PxeFixture::new();
    let (sandbox, mac) = (&fixture.sandbox, fixture.worker.mac());
    sandbox.write("p.yaml", "debug: false");
    sandbox.edit_project("  pools:", "  patches: [p.yaml]\n  pools:");
    let (server, project) = (Server::start(sandbox, "--any plain"), sandbox.text("talosimg.yaml"));
    let stays = |phrase: &str| {
        server.wait_for_event("reload-failed", phrase);
        assert_eq!(netboot(&mac).argument("pool"), Some("web"));
    };
    sandbox.write("p.yaml", "debgu: false");
    stays("debgu");
    sandbox.write("p.yaml", "debug: true");
    server.wait_for_event("reloaded", "");
    std::fs::remove_file(sandbox.path("talosimg.yaml")).unwrap();
    stays("cannot read talosimg.yaml");
    sandbox
        .write("talosimg.yaml", project.replace("interface: lo", "interface: lo, httpPort: 8000"));
    stays("restart it");

    sandbox.factory.inject("/image/", 999, Fault::Reply(Response::new(404, "gone")));
    sandbox.write("talosimg.yaml", project.replace("pool=web", "pool=new"));
    stays("gone");
    sandbox.factory.clear_faults();
    server.process.signal(Signal::HUP);
    wait_until("it has reloaded", || server.all("reloaded").len() == 2);
    assert_eq!(netboot(&mac).argument("pool"), Some("new"));

    std::fs::rename(sandbox.path("secrets.yaml"), sandbox.path("away")).unwrap();
    server.wait_for_event("reload-failed", "secrets.yaml is missing");
    std::fs::rename(sandbox.path("away"), sandbox.path("secrets.yaml")).unwrap();
    wait_until("it has reloaded", || server.all("reloaded").len() == 3);
}

#[test]
fn systemd_is_told_once_the_server_answers_and_each_log_line_has_its_time() {
    if !is_isolated() {
        return;
    }
    let mut sandbox = sandbox();
    let socket = UnixDatagram::bind(sandbox.path("notify")).unwrap();
    sandbox.set_env("NOTIFY_SOCKET", sandbox.path("notify").display());
    let server = sandbox.start("serve --interface lo --talos v1.12.6 --ipxe-dir ipxe --any");
    let mut message = [0; 7];
    socket.set_read_timeout(Some(std::time::Duration::from_secs(60))).unwrap();
    socket.recv(&mut message).unwrap();
    assert_eq!(&message, b"READY=1");
    netboot(MAC);
    wait_until("it is remembered", || sandbox.cache().join("machines.json").exists());
    server.signal(Signal::TERM);
    let log = server.finish().says("fetched its script").stderr;
    assert!(
        log.lines().all(|line| line
            .split(' ')
            .next()
            .is_some_and(|time| time.len() == 20 && time.ends_with('Z'))),
        "{log}"
    );
}

#[test]
fn closing_its_terminal_still_stops_the_server() {
    if !is_isolated() {
        return;
    }
    let sandbox = sandbox();
    let mut terminal = sandbox.peer("terminal.py");
    let arguments = "serve --interface lo --talos v1.12.6 --ipxe-dir ipxe --any".split(' ');
    let quiet = ["/bin/sh", "-c", r#"exec "$0" "$@" 2>/dev/null"#, BINARY];
    let mut terminal = terminal.args(quiet).args(arguments).stdin(Stdio::piped()).spawn().unwrap();
    wait_until("it serves", || DhcpRequest::firmware(MAC, 7).try_exchange().is_some());
    drop(terminal.stdin.take());
    assert_eq!(terminal.wait().unwrap().code(), Some(129));
}
