//! Real SeaBIOS, OVMF, AAVMF and iPXE under QEMU. A Debian kernel stands in for Talos's.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use super::{MAC, Server, is_in_namespace};
use crate::sandbox::{Run, Sandbox, installed, skip, text};
use crate::up::SECRETS;

const LAB: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/lab/netboot-lab");
const AMD64: &str = "--kernel-arg console=ttyS0 --kernel-arg no_timer_check";

fn assets() -> PathBuf {
    std::env::var_os("TALOSIMG_TEST_NETBOOT").unwrap_or_default().into()
}

/// Like `is_isolated`, but the test runs on the netboot lab's server host, which has 10.77.0.2 on
/// eth0.
fn is_in_lab(flags: &str) -> bool {
    // Two emulators at once would starve each other of CPU.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    if !assets().join("vmlinuz-arm64").exists() || !Path::new("/dev/net/tun").exists() {
        skip("TALOSIMG_TEST_NETBOOT and /dev/net/tun");
        return false;
    }
    let _turn = ONE_AT_A_TIME.lock();
    installed(&["qemu-system-x86_64", "qemu-system-aarch64", "dnsmasq", "ethtool"])
        && is_in_namespace(&format!(
            "mount -t tmpfs none /run; '{LAB}' up {flags}; '{LAB}' exec \"$@\""
        ))
}

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    for arch in ["amd64", "arm64"] {
        for (served, made) in
            [(format!("kernel-{arch}"), "vmlinuz"), (format!("initramfs-{arch}.xz"), "initramfs")]
        {
            let file = std::fs::read(assets().join(format!("{made}-{arch}"))).unwrap();
            sandbox.factory.state().files.insert(served, file);
        }
    }
    std::os::unix::fs::symlink(assets().join("ipxe"), sandbox.path("ipxe")).unwrap();
    sandbox
}

fn boot(kind: &str) -> Command {
    let mut command = Command::new(LAB);
    command.args(["boot", kind, MAC]).env("TIMEOUT", "400");
    command
}

fn console(command: &mut Command) -> String {
    Run::from(command.output().unwrap()).succeeds().stdout
}

fn assert_boots(kind: &str, flags: &str, event_names: &str) {
    let sandbox = sandbox();
    let server = Server::start(
        &sandbox,
        &format!("--interface eth0 --talos v1.12.6 --ipxe-dir ipxe {flags}"),
    );
    let console = console(&mut boot(kind));
    let last = console.lines().last().unwrap();
    assert!(
        last.contains("NETBOOT-LAB-OK")
            && last.contains("talos.platform=metal slab_nomerge pti=on"),
        "{console}"
    );
    // Ignore `stalled` events, because a busy host can delay any stage of the boot.
    assert_eq!(server.event_names(MAC).replace(" stalled", ""), event_names);
}

fn assert_boots_beside_a_router(kind: &str, flags: &str, event_names: &str) {
    if is_in_lab("--router") {
        assert_boots(kind, &format!("--any {flags}"), event_names);
    }
}

#[test]
fn bios() {
    assert_boots_beside_a_router("bios", AMD64, "offered script kernel");
}

#[test]
fn uefi() {
    assert_boots_beside_a_router("uefi", AMD64, "offered loader script kernel");
}

#[test]
fn uefi_http() {
    assert_boots_beside_a_router("uefi-http", AMD64, "offered loader script kernel");
}

#[test]
fn uefi_ipxe() {
    assert_boots_beside_a_router("uefi-ipxe", AMD64, "offered script kernel");
}

#[test]
fn arm64() {
    assert_boots_beside_a_router(
        "arm64",
        "--arch arm64 --kernel-arg console=ttyAMA0",
        "offered loader script kernel",
    );
}

#[test]
fn with_no_router() {
    if is_in_lab("") {
        let flags = format!("--dhcp static --mac {MAC}=10.77.0.50 {AMD64}");
        assert_boots("uefi", &flags, "offered loader script kernel");
    }
}

#[test]
fn with_the_printed_settings_on_the_router() {
    if !is_in_lab("") {
        return;
    }
    let sandbox = sandbox();
    let server = Server::start(
        &sandbox,
        &format!("--interface eth0 --talos v1.12.6 --ipxe-dir ipxe --any --dhcp off {AMD64}"),
    );
    let printed = server.wait_for_event("listening", "")["router"].clone();
    // Leave out the rule for iPXE, as on a router that can name only one boot file.
    let rules = text(&printed)
        .lines()
        .map(str::trim)
        .filter(|line| line.starts_with("dhcp-") && !line.contains("userclass"));
    sandbox.write("dnsmasq.conf", rules.collect::<Vec<_>>().join("\n"));
    let dnsmasq = "dnsmasq -C dnsmasq.conf --user= --group= --port=0 --no-ping --leasefile-ro --dhcp-range=10.77.0.100,10.77.0.199";
    sandbox.shell(&format!("'{LAB}' client {dnsmasq}")).succeeds();
    assert!(console(&mut boot("uefi")).contains("talos.platform=metal"));
    assert_eq!(server.event_names(MAC).replace(" stalled", ""), "script kernel");
}

fn project(target: &str, node: &str) -> Sandbox {
    let sandbox = sandbox();
    sandbox.write("secrets.yaml", SECRETS);
    sandbox.write(
        "talosimg.yaml",
        format!(
            "version: 1\ntalos: v1.12.6\nimages: {{node: {{kernelArgs: [console=ttyS0, no_timer_check]}}}}\n\
             targets: {{lan: {target}}}\nserve: {{interface: eth0, ipxeDir: ipxe}}\n\
             cluster:\n  name: lab\n  endpoint: {{vip: 10.77.0.9}}\n  network: {{nodes: 10.77.0.0/24}}\n  \
             pools: {{cp: {{role: controlplane, installDisk: /dev/sda, nodes: {{cp-1: {{mac: '{MAC}', {node}}}}}}}}}\n"
        ),
    );
    sandbox
}

#[test]
fn a_vm_follows_its_smbios_serial_to_its_seed() {
    if !is_in_lab("--router") {
        return;
    }
    let sandbox = project("{type: existing, platform: nocloud}", "ip: 10.77.0.50");
    let server = Server::start(&sandbox, "");
    let serial =
        format!("type=1,serial={}", text(&server.wait_for_event("seed", "cp-1")["serial"]));
    let (kernel, initramfs) = (assets().join("vmlinuz-amd64"), assets().join("initramfs-amd64"));
    let mut from_its_disk = boot("bios");
    from_its_disk.arg("-kernel").arg(kernel).arg("-initrd").arg(initramfs);
    let console = console(from_its_disk.args([
        "-append",
        "console=ttyS0 no_timer_check",
        "-smbios",
        &serial,
    ]));
    assert!(console.contains("hostname: cp-1") && console.contains("- 10.77.0.50/24"), "{console}");
    server.wait_for_event("seeded", "cp-1");
}

#[test]
fn a_node_fetches_its_config_and_once_installed_gets_no_offer() {
    if !is_in_lab("--router") {
        return;
    }
    let sandbox = project("{type: pxe}", "");
    let server = Server::start(&sandbox, "--serve-configs");
    assert!(console(&mut boot("bios")).contains("type: controlplane"));
    assert_eq!(
        server.event_names(MAC).replace(" stalled", ""),
        "offered script kernel lease config"
    );
    assert!(text(&server.wait_for_event("lease", "cp-1")["address"]).starts_with("10.77.0.1"));
    server.stop();

    let cluster = sandbox.cluster_id();
    sandbox.write(
        ".talosimg/installed/cp-1.json",
        format!(r#"{{"version":1,"cluster":"{cluster}","machine":"0"}}"#),
    );
    let server = Server::start(&sandbox, "");
    console(boot("bios").env("MARKER", "No bootable device"));
    assert_eq!(server.event_names(MAC), "installed skipped");
}

#[test]
fn up_switches_a_machine_on_by_ipmi_and_knows_it_by_its_uuid() {
    if !installed(&["ipmi_sim", "ipmitool"]) || !is_in_lab("--router") {
        return;
    }
    let power = "power: {type: ipmi, address: '127.0.0.1:6230', username: admin, cipherSuite: 3}";
    let mut sandbox = project("{type: pxe}", power);
    sandbox.edit_project(&format!("mac: '{MAC}'"), "uuid: 01020304-0506-4708-890a-525400000001");
    sandbox.set_env("TALOSIMG_BMC_PASSWORD", crate::lab::redfish::PASSWORD);
    let _bmc = sandbox.start_ipmi_sim(
        [127, 0, 0, 1].into(),
        &format!("TIMEOUT=400 '{LAB}' boot uefi {MAC}; touch ended"),
    );
    let up = sandbox.start("up --yes");
    for _ in 0..4000 {
        if !sandbox.path("ended").exists() {
            std::thread::sleep(std::time::Duration::from_millis(100));
        }
    }
    up.signal(rustix::process::Signal::TERM);
    up.finish().says("switch it on for one network boot").says("cp-1: fetched the kernel");
    assert_eq!(sandbox.text("chassis.log"), "set boot pxe\nset power 1\n");
    assert!(sandbox.text("console.log").contains("NETBOOT-LAB-OK x86_64"));
}
