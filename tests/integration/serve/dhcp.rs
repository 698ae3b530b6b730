//! The DHCP reply that each kind of client gets. Every file that a reply names can be fetched.

use std::net::Ipv4Addr;

use super::{MAC, OTHER_MAC, SERVER, Server, asset, is_isolated, sandbox};
use crate::lab::pxe::{ACK, DISCOVER, DhcpRequest, NAK, OFFER, get, netboot, run_script, tftp};
use crate::sandbox::{text, wait_until};

#[test]
fn each_firmware_is_offered_a_loader_that_it_can_fetch() {
    if !is_isolated() {
        return;
    }
    let sandbox = sandbox();
    let server = Server::without_project(&sandbox, "--any --arch amd64,arm64");
    let (bios, amd64, arm64) = ("undionly.kpxe", "snponly.efi", "arm64/snponly.efi");
    for (arch, loader) in [
        (0, bios),
        (7, amd64),
        (9, amd64),
        (11, arm64),
        (22, arm64),
        (16, amd64),
        (19, arm64),
        (24, arm64),
    ] {
        let (request, by_http) = (DhcpRequest::firmware(MAC, arch), matches!(arch, 16 | 19 | 24));
        let offer = request.exchange();
        assert_eq!(
            (offer.kind(), offer.lease, offer.next_server),
            (OFFER, Ipv4Addr::UNSPECIFIED, SERVER)
        );
        assert_eq!(offer.options[&54], SERVER.octets());
        assert_eq!(offer.options[&60], if by_http { &b"HTTPClient"[..] } else { b"PXEClient" });
        assert_eq!(offer.options[&97].len(), 17);
        assert_eq!(offer.options.get(&43), (arch == 0).then_some(&vec![6, 1, 8, 255]));
        assert_eq!(offer.file.starts_with("http://127.0.0.1:8480/"), by_http);
        assert!(offer.fetch() == sandbox.read(&format!("ipxe/{loader}")), "{arch}");
        let again = request.exchange_on_port_4011(SERVER);
        assert_eq!(
            (again.kind(), again.lease, again.file),
            (ACK, Ipv4Addr::UNSPECIFIED, offer.file)
        );
    }
    server.stop();
}

#[test]
fn ipxe_gets_a_script_with_absolute_urls_even_with_the_factory_down() {
    if !is_isolated() {
        return;
    }
    let sandbox = sandbox();
    Server::without_project(&sandbox, "--any --arch amd64,arm64").stop();
    let expected = ["amd64", "arm64"].map(|arch| {
        [format!("kernel-{arch}"), format!("initramfs-{arch}.xz")]
            .map(|file| asset(&sandbox, &file))
    });
    sandbox.factory.stop();
    let server = Server::without_project(&sandbox, "--any --arch amd64,arm64");
    let offer = DhcpRequest::ipxe(MAC, 0).exchange();
    assert_eq!(offer.file, "http://127.0.0.1:8480/boot/52-54-00-00-00-01/amd64/boot.ipxe");
    assert!(!offer.options.contains_key(&43));
    insta::assert_snapshot!(get(&offer.file).text(), @r"
    #!ipxe
    imgfree
    kernel http://127.0.0.1:8480/boot/52-54-00-00-00-01/amd64/kernel initrd=initramfs.xz talos.platform=metal slab_nomerge pti=on || exit 1
    initrd http://127.0.0.1:8480/boot/52-54-00-00-00-01/amd64/initramfs.xz || exit 1
    boot || exit 1
    ");
    assert!(run_script(&offer.fetch()).files == expected[0]);
    assert!(run_script(&DhcpRequest::ipxe(MAC, 11).exchange().fetch()).files == expected[1]);

    netboot(OTHER_MAC);
    server.wait_for_event("kernel", OTHER_MAC);
    DhcpRequest::new(DISCOVER, "52:54:00:00:00:09").requesting([127, 0, 0, 9].into()).broadcast();
    DhcpRequest::new(DISCOVER, OTHER_MAC).requesting([127, 0, 0, 7].into()).broadcast();
    assert_eq!(server.wait_for_event("lease", "")["address"], "127.0.0.7");
    assert_eq!(server.event_names(OTHER_MAC), "offered loader script kernel lease");
}

#[test]
fn an_ipxe_without_http_gets_ours_and_a_loop_is_named() {
    if !is_isolated() {
        return;
    }
    let sandbox = sandbox();
    let server = Server::without_project(&sandbox, "--any");
    for _ in 0..3 {
        let offer = DhcpRequest::ipxe(MAC, 0).with(175, [0x18, 1, 1]).exchange();
        assert_eq!(offer.file, "tftp://127.0.0.1/boot/52-54-00-00-00-01/amd64/undionly.kpxe");
        offer.fetch();
    }
    server.wait_for_event("stalled", "keeps loading iPXE");
}

#[test]
fn a_machine_that_fetches_nothing_gets_the_usual_causes() {
    if !is_isolated() {
        return;
    }
    let sandbox = sandbox();
    let server = Server::without_project(&sandbox, "--any");
    DhcpRequest::firmware(MAC, 7).exchange();
    DhcpRequest::firmware(MAC, 7).exchange();
    server.wait_for_event("stalled", "a firewall on this host drops UDP 69 or 4011");
    assert_eq!(server.event_names(MAC), "offered stalled");
}

#[test]
fn proxy_dhcp_ignores_clients_that_it_cannot_boot() {
    if !is_isolated() {
        return;
    }
    let sandbox = sandbox();
    let pi = "dc:a6:32:00:00:01";
    let server = Server::without_project(&sandbox, "--mac 52-54-00-00-00-01 --mac DCA6.3200.0001");
    let silent = [
        DhcpRequest::new(DISCOVER, MAC),
        DhcpRequest::firmware(MAC, 7).requesting([127, 0, 0, 7].into()),
        DhcpRequest::firmware(MAC, 6),
        DhcpRequest::firmware(MAC, 11),
        DhcpRequest::firmware(pi, 0),
        DhcpRequest::firmware(OTHER_MAC, 7),
        DhcpRequest::firmware(OTHER_MAC, 7),
    ];
    for (at, request) in silent.iter().enumerate() {
        assert!(request.try_exchange().is_none(), "{at}");
    }
    // A host name that is not text must not hide the options after it.
    assert!(
        DhcpRequest::firmware(MAC, 7)
            .with(12, [0xff, 0xfe])
            .exchange()
            .file
            .ends_with("snponly.efi")
    );
    assert_eq!(get(&format!("{}boot/{OTHER_MAC}/amd64/kernel", server.url)).status, 404);
    server.wait_for_event("offered", MAC);
    for why in ["Talos needs 64-bit", "add arm64 to --arch", "Raspberry Pi's bootloader"] {
        server.wait_for_event("refused", why);
    }
    server.wait_for_event("unknown", "--mac 52:54:00:00:00:02");
    assert_eq!(server.event_names(OTHER_MAC), "unknown");
}

#[test]
fn a_raspberry_pi_with_another_mac_is_known_by_its_guid() {
    if !is_isolated() {
        return;
    }
    let sandbox = sandbox();
    let server = Server::without_project(&sandbox, "--any --arch amd64,arm64");
    let exchange = |mac, arch, start: &[u8]| {
        DhcpRequest::firmware(mac, arch).with(97, [&[0], start, &[9; 12]].concat()).try_exchange()
    };
    for (mac, start) in [("02:00:00:00:00:04", b"RPi4"), ("02:00:00:00:00:05", b"RPi5")] {
        assert!(exchange(mac, 0, start).is_none(), "{mac}");
        assert!(
            server.wait_for_event("refused", mac).to_string().contains("Raspberry Pi's bootloader")
        );
    }
    assert!(
        exchange(MAC, 11, b"RPi4").is_some(),
        "a Pi that runs UEFI is an ordinary arm64 machine"
    );
    assert!(exchange(OTHER_MAC, 0, b"RPix").is_some());
}

#[test]
fn static_dhcp_gives_only_listed_addresses() {
    if !is_isolated() {
        return;
    }
    let (sandbox, own) = (sandbox(), Ipv4Addr::new(127, 0, 0, 21));
    let _server = Server::without_project(&sandbox, &format!("--dhcp static --mac {MAC}={own}"));
    let firmware = DhcpRequest::firmware(MAC, 7);
    let offer = firmware.exchange();
    assert_eq!(
        (offer.kind(), offer.lease, &offer.options[&1][..]),
        (OFFER, own, &[255, 0, 0, 0][..])
    );
    assert!(!offer.options.contains_key(&60), "that would send it to port 4011");
    let ack = firmware.clone().requesting(own).with(54, SERVER.octets()).exchange();
    assert_eq!((ack.kind(), ack.lease, ack.file), (ACK, own, offer.file));
    assert_eq!(firmware.clone().requesting([127, 0, 0, 22].into()).exchange().kind(), NAK);
    assert!(firmware.requesting(own).with(54, [127, 0, 0, 2]).try_exchange().is_none());
    assert_eq!(DhcpRequest::firmware(MAC, 16).exchange().options[&60], b"HTTPClient");

    let talos = DhcpRequest::new(DISCOVER, MAC).exchange();
    assert_eq!((talos.lease, talos.file.as_str()), (own, ""));
    assert!(DhcpRequest::new(DISCOVER, OTHER_MAC).try_exchange().is_none());
    assert_eq!(netboot(MAC).argument("ip"), Some("127.0.0.21:::255.0.0.0::enx525400000001:off"));
}

#[test]
fn with_dhcp_off_every_name_for_the_router_can_be_fetched() {
    if !is_isolated() {
        return;
    }
    let sandbox = sandbox();
    let _routers = std::net::UdpSocket::bind("0.0.0.0:67").unwrap();
    let server = Server::without_project(&sandbox, "--any --arch amd64,arm64 --dhcp off");
    let router = server.wait_for_event("listening", "")["router"].clone();
    insta::assert_snapshot!(text(&router));
    for (name, loader) in [
        ("amd64/undionly.kpxe", "undionly.kpxe"),
        ("amd64/snponly.efi", "snponly.efi"),
        ("arm64/snponly.efi", "arm64/snponly.efi"),
    ] {
        assert!(
            tftp(SERVER, &format!("ipxe/{name}")).unwrap()
                == sandbox.read(&format!("ipxe/{loader}"))
        );
    }
    assert_eq!(
        tftp(SERVER, "ipxe/amd64/autoexec.ipxe").unwrap(),
        get(&format!("{}boot.ipxe", server.url)).ok()
    );
}

#[test]
fn a_secure_boot_image_is_served_as_its_uki() {
    if !is_isolated() {
        return;
    }
    let sandbox = sandbox();
    let server = Server::without_project(&sandbox, "--any --secureboot");
    let uki = asset(&sandbox, "metal-amd64-secureboot-uki.efi");
    for arch in [7, 16] {
        assert!(DhcpRequest::firmware(MAC, arch).exchange().fetch() == uki);
    }
    let booted = run_script(&DhcpRequest::ipxe(MAC, 7).exchange().fetch());
    assert!(booted.files == [uki]);
    // In Secure Boot's setup mode, the arguments that iPXE passes replace the UKI's own command
    // line. So they must be complete.
    assert_eq!(booted.argument("talos.platform"), Some("metal"));
    assert!(DhcpRequest::ipxe(MAC, 0).try_exchange().is_none());
    server.wait_for_event("refused", "switch it from BIOS to UEFI");
}

#[test]
fn a_second_signal_ends_it_even_if_nobody_reads_its_log() {
    if !is_isolated() {
        return;
    }
    let sandbox = sandbox();
    let mut server = sandbox.start("serve --interface lo --any --talos v1.12.6 --ipxe-dir ipxe");
    wait_until("it listens", || std::net::TcpStream::connect((super::SERVER, 8480)).is_ok());
    let waiting_in = format!("/proc/{}/wchan", server.pid());
    wait_until("it is stuck on its full stderr", || {
        for _ in 0..50 {
            let [a, b, c, d] = fastrand::u32(..).to_be_bytes();
            DhcpRequest::firmware(&format!("02:00:{a:02x}:{b:02x}:{c:02x}:{d:02x}"), 7).broadcast();
        }
        std::fs::read_to_string(&waiting_in).unwrap().contains("pipe_w")
    });
    // Keep sending signals, because two that arrive together may be merged into one.
    wait_until("it ends", || {
        server.signal(rustix::process::Signal::TERM);
        server.has_ended()
    });
    server.finish().exits(143);
}
