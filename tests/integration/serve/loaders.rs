//! The order in which `serve` looks for iPXE: the user's folder, the pinned download, the
//! distribution.

use super::{MAC, Server, asset, efi, is_in_namespace};
use crate::lab::disk;
use crate::lab::pxe::{DhcpRequest, netboot};
use crate::lab::server::{Response, Server as Mirror};
use crate::sandbox::Sandbox;

const FLAGS: &str = "--interface lo --any --talos v1.12.6";

/// Like `is_isolated`, and the distribution's iPXE folders are empty.
fn is_without_system_ipxe() -> bool {
    let hide = "for dir in /usr/lib/ipxe /usr/share/ipxe; do [ ! -d $dir ] || mount -t tmpfs none $dir; done";
    if !std::path::Path::new("/usr/lib/ipxe").is_dir() {
        crate::sandbox::skip("/usr/lib/ipxe");
        return false;
    }
    is_in_namespace(&format!("{hide}; ip link set lo up; \"$@\""))
}

fn pin_download(sandbox: &mut Sandbox) -> Mirror {
    let archive = disk::gz(&disk::tar(&[
        ("ipxeboot/x86_64/ipxe.efi", &efi(0x8664, "all drivers")),
        ("ipxeboot/x86_64/undionly.kpxe", b"pinned"),
        ("ipxeboot/x86_64/snponly.efi", &efi(0x8664, "pinned")),
        ("ipxeboot/arm64/snponly.efi", &efi(0xaa64, "pinned")),
    ]));
    sandbox.set_env("TALOSIMG_IPXE_SHA256", disk::sha256(&archive));
    let mirror = Mirror::start(move |_| Response::new(200, archive.clone()));
    sandbox.set_env("TALOSIMG_IPXE_URL", format!("{}/ipxeboot.tar.gz", mirror.url()));
    mirror
}

fn offered(arch: u16) -> Vec<u8> {
    DhcpRequest::firmware(MAC, arch).exchange().fetch()
}

#[test]
fn the_users_folder_comes_before_the_download_and_that_before_the_distribution() {
    if !is_without_system_ipxe() {
        return;
    }
    let mut sandbox = Sandbox::new();
    let mirror = pin_download(&mut sandbox);
    std::fs::write("/usr/lib/ipxe/undionly.kpxe", "debian").unwrap();
    sandbox.write("own/ipxe.efi", efi(0x8664, "own"));
    let server = Server::start(&sandbox, &format!("{FLAGS} --arch amd64,arm64 --ipxe-dir own"));
    assert!(
        [0, 7, 11].map(offered) == [b"pinned".into(), efi(0x8664, "own"), efi(0xaa64, "pinned")]
    );
    server.stop();

    mirror.stop();
    let server = Server::start(&sandbox, FLAGS);
    assert!(offered(7) == efi(0x8664, "pinned"));
    server.stop().never_says("warning");
}

#[test]
fn a_download_with_another_hash_falls_back_to_the_distribution_and_then_the_uki() {
    if !is_without_system_ipxe() {
        return;
    }
    let mut sandbox = Sandbox::new();
    let _mirror = pin_download(&mut sandbox);
    sandbox.set_env("TALOSIMG_IPXE_SHA256", disk::sha256("other"));
    // On an arm64 host, the distribution's `snponly.efi` is built for arm64.
    std::fs::write("/usr/lib/ipxe/snponly.efi", efi(0xaa64, "debian")).unwrap();
    let server = Server::start(&sandbox, &format!("{FLAGS} --arch amd64,arm64"));
    assert!(offered(11) == efi(0xaa64, "debian"));
    assert!(offered(7) == asset(&sandbox, "metal-amd64-uki.efi"));
    assert!(DhcpRequest::firmware(MAC, 0).try_exchange().is_none());
    server.wait_for_event(
        "refused",
        "there is no undionly.kpxe for x86 BIOS; install the package ipxe",
    );
    server.stop().says("cannot download iPXE").says(&format!("not {}", disk::sha256("other")));
}

#[test]
fn a_bundle_carries_all_that_a_netboot_needs() {
    if !is_without_system_ipxe() {
        return;
    }
    let mut sandbox = Sandbox::new();
    let mirror = pin_download(&mut sandbox);
    sandbox.factory.add_current_versions();
    sandbox
        .shell("$0 init --for metal && sed -i 's/eth0/lo/' talosimg.yaml && $0 render")
        .succeeds();
    sandbox.run("cache export site.tar.zst").succeeds();
    sandbox.delete_cache();
    sandbox.factory.stop();
    mirror.stop();
    sandbox.run("cache import site.tar.zst").succeeds();
    let server = Server::start(&sandbox, "--offline --locked");
    let mac = "3c:ec:ef:00:00:01";
    assert_eq!(DhcpRequest::firmware(mac, 0).exchange().fetch(), b"pinned");
    let address = "192.0.2.11::192.0.2.1:255.255.255.0::enx3cecef000001:off";
    assert_eq!(netboot(mac).argument("ip"), Some(address));
    server.stop();
}
