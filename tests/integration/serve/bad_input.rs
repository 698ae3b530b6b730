//! Mistakes that keep the boot server from starting. Each error names the fix.

use std::net::{TcpListener, UdpSocket};

use super::{MAC, Server, is_isolated, sandbox};
use crate::lab::pxe::netboot;
use crate::sandbox::{Run, installed};

const ANY: &str = "serve --interface lo --any --talos v1.12.6 --ipxe-dir ipxe";

#[test]
fn bad_flags_and_projects_are_explained() {
    if !is_isolated() {
        return;
    }
    let sandbox = sandbox();
    sandbox.factory.add_current_versions();
    let transcript = |commands: &[&str]| -> String {
        commands.iter().map(|flags| sandbox.transcript(&format!("serve -q {flags}"))).collect()
    };
    let mut text = transcript(&[
        "--interface lo",
        "--any",
        "--any --interface l0",
        "--any --interface lo --advertise 0.0.0.0",
        "--any --interface lo --dhcp static",
        "--any --interface lo --serve-configs",
        "--any --interface lo --from disk.raw",
        "--any --interface lo --talos v1.12.6 --ipxe-dir nowhere",
        "--mac 52:54:00:00:00 --interface lo",
        "--interface lo --dhcp static --mac 525400000001,525400000002=192.0.2.9,525400000003=127.0.0.1",
    ]);
    sandbox.shell("$0 init --for metal && sed -i 's/eth0/lo/' talosimg.yaml").succeeds();
    text += &transcript(&[
        "--extension zfs",
        "--dhcp static",
        "--rearm cp1",
        "--mac 3cecef000001=127.0.0.9",
    ]);
    sandbox.edit_project("mac: \"3c:ec:ef:00:00:01\", ip: 192.0.2.11", "");
    text += &transcript(&[""]);
    sandbox.edit_project("role: controlplane", "role: controlplane\n      target: lna");
    text += &transcript(&["--any"]);
    sandbox.run("cache export site.tar.zst").exits(2).says("no target `lna`");
    insta::assert_snapshot!(text.replace("--- stdout\n", ""));
    assert!(!sandbox.path("secrets.yaml").exists());
}

#[test]
fn taken_ports_and_missing_privileges_come_before_any_download() {
    if !installed(&["setpriv"]) || !is_isolated() {
        return;
    }
    let sandbox = sandbox();
    let taken = (
        UdpSocket::bind("0.0.0.0:67"),
        UdpSocket::bind("0.0.0.0:69"),
        TcpListener::bind("0.0.0.0:8480"),
    );
    let run = sandbox.run(ANY).exits(2).says("UDP port 67").says("--dhcp off");
    run.says("`sudo ss -lnpu sport = :69`").says("--http-port");
    drop(taken);
    let unprivileged =
        format!("setpriv --bounding-set -net_bind_service --inh-caps -net_bind_service $0 {ANY}");
    sandbox.shell(&unprivileged).exits(2).says("sudo setcap cap_net_bind_service");
    assert_eq!(sandbox.blobs(), [""; 0]);
}

#[test]
fn a_kernel_argument_cannot_change_the_script() {
    if !is_isolated() {
        return;
    }
    let sandbox = sandbox();
    for argument in ["a\nshell", "&&", "x || shell", "a=${net0/ip}", ";", "#a", "a\\"] {
        let mut command = sandbox.command(ANY);
        let run: Run = command.args(["--kernel-arg", argument]).output().unwrap().into();
        run.exits(2).says("iPXE would take the kernel argument");
    }
    let flags =
        "--any --kernel-arg talos.config=http://c.invalid/?u=${uuid} --kernel-arg a=b&&c;@FOLDER@";
    let _server = Server::without_project(&sandbox, flags);
    let booted = netboot(MAC);
    assert_eq!(booted.argument("talos.config"), Some("http://c.invalid/?u=%24{uuid}"));
    assert_eq!(booted.argument("a"), Some("b&&c;@FOLDER@"));
}
