//! TFTP and HTTP: real clients, odd requests and floods.

use std::io::{Read, Write};
use std::net::{TcpStream, UdpSocket};

use super::{MAC, SERVER, Server, asset, is_in_namespace, is_isolated, sandbox};
use crate::lab::images;
use crate::lab::pxe::{DhcpRequest, get, netboot, receive, request, tftp, tftp_socket};
use crate::sandbox::installed;

const FOLDER: &str = "boot/52-54-00-00-00-01/amd64";

#[test]
fn real_tftp_clients_get_whole_files() {
    if !installed(&["atftp", "curl"]) || !is_isolated() {
        return;
    }
    let sandbox = sandbox();
    // With a block size of 8, this length makes the 16-bit block number wrap and the last block
    // empty.
    let kernel = images::kernel("kernel", "amd64", false, 8 * 70_000);
    sandbox.factory.state().files.insert("kernel-amd64".into(), kernel.clone());
    let _server = Server::without_project(&sandbox, "--any");
    let atftp = |options: &str| format!("atftp {options} -g -r {FOLDER}/kernel -l got 127.0.0.1");
    for command in [
        atftp(""),
        atftp("--option 'blksize 8' --option 'windowsize 7'"),
        atftp("--option 'blksize 60000' --option 'windowsize 100' --option 'tsize 0'"),
        format!("curl -s -o got tftp://127.0.0.1/{FOLDER}/kernel"),
    ] {
        sandbox.shell(&format!("rm -f got; {command}")).succeeds();
        assert!(sandbox.read("got") == kernel, "{command}");
    }
}

#[test]
fn tftp_negotiates_resends_and_never_writes() {
    if !is_isolated() {
        return;
    }
    let sandbox = sandbox();
    let _server = Server::without_project(&sandbox, "--any");
    let read = format!(
        "\0\x01/{FOLDER}/kernel\0OCTET\0tsize\x000\0BLKSIZE\x009000\0windowsize\x003\0new\x001\0"
    );
    let socket = tftp_socket(SERVER, read.as_bytes());
    let (option_ack, peer) = receive(&socket);
    assert_eq!(option_ack, b"\0\x06tsize\x00200000\0blksize\x001468\0windowsize\x003\0");
    let window_after = |block: u8| {
        socket.send_to(&[0, 4, 0, block], peer).unwrap();
        [(); 3].map(|()| receive(&socket).0[3])
    };
    assert_eq!(window_after(0), [1, 2, 3]);
    assert_eq!(window_after(1), [2, 3, 4], "it goes on from the gap");
    assert_eq!(window_after(1), [2, 3, 4], "it sends again what is not acknowledged");

    let refusal =
        |request: String| receive(&tftp_socket(SERVER, request.as_bytes())).0[..4].to_vec();
    assert_eq!(refusal(format!("\0\x02{FOLDER}/kernel\0octet\0")), [0, 5, 0, 2]);
    assert_eq!(refusal(format!("\0\x01{FOLDER}/kernel\0netascii\0")), [0, 5, 0, 4]);
    for name in
        ["autoexec.ipxe", "ipxe/snponly.efi", "../../etc/passwd", "/etc/passwd", "n/a/meta-data"]
    {
        assert_eq!(tftp(SERVER, name), Err(1), "{name}");
    }
}

#[test]
fn http_does_head_ranges_and_several_requests_on_a_connection() {
    if !is_isolated() {
        return;
    }
    let sandbox = sandbox();
    let server = Server::without_project(&sandbox, "--any");
    let (url, kernel) = (format!("{}{FOLDER}/kernel", server.url), asset(&sandbox, "kernel-amd64"));
    let head = request("HEAD", &format!("{}{FOLDER}/snponly.efi", server.url), "");
    assert!(
        head.head.contains("Content-Length: 20070\r\n") && head.head.contains("application/efi")
    );
    assert!(head.ok().is_empty());
    for (range, part) in [
        ("5-9", 5..10),
        ("199990-", 199_990..200_000),
        ("-3", 199_997..200_000),
        ("7-999999", 7..200_000),
    ] {
        let page = request("GET", &url, &format!("Range: bytes={range}\r\n"));
        assert!(page.head.contains(&format!(
            "Content-Range: bytes {}-{}/200000\r\n",
            part.start,
            part.end - 1
        )));
        assert!((page.status, &page.body[..]) == (206, &kernel[part]), "{range}");
    }
    assert_eq!(request("GET", &url, "Range: bytes=200000-\r\n").status, 416);
    assert!(request("GET", &url, "Range: bytes=1-2,5-6\r\n").ok() == kernel);
    assert_eq!(request("PUT", &url, "").status, 405);
    for path in [
        "",
        "etc/passwd",
        "../../etc/passwd",
        "boot",
        &format!("{FOLDER}/kernel/"),
        &format!("{FOLDER}/%2e%2e"),
    ] {
        assert_eq!(get(&format!("{}{path}", server.url)).status, 404, "{path}");
    }

    let mut stream = TcpStream::connect((SERVER, 8480)).unwrap();
    write!(
        stream,
        "HEAD /{FOLDER}/kernel HTTP/1.1\r\n\r\nGET /{FOLDER}/kernel?x=1 HTTP/1.0\r\n\r\n"
    )
    .unwrap();
    let mut both = Vec::new();
    stream.read_to_end(&mut both).unwrap();
    assert_eq!(String::from_utf8_lossy(&both).matches("HTTP/1.1 200 OK").count(), 2);
    assert!(both.ends_with(&kernel));
    assert_eq!(server.event_names(MAC), "", "a HEAD is no download");
}

#[test]
fn nothing_is_served_on_another_interface() {
    let two_interfaces = "ip link set lo up; ip link add lan type veth peer name far; \
        ip addr add 192.0.2.1/24 dev lan; ip link set lan up; ip link set far up; \"$@\"";
    if !is_in_namespace(two_interfaces) {
        return;
    }
    let sandbox = sandbox();
    let server = Server::start(&sandbox, "--interface lan --any --talos v1.12.6 --ipxe-dir ipxe");
    assert_eq!(get(&format!("{}boot.ipxe", server.url)).status, 200);
    assert!(DhcpRequest::firmware(MAC, 7).try_exchange().is_none());
    assert!(TcpStream::connect((SERVER, 8480)).is_err());
    let socket = UdpSocket::bind((SERVER, 0)).unwrap();
    socket.connect((SERVER, 69)).unwrap();
    socket.send(b"\0\x01boot.ipxe\0octet\0").unwrap();
    assert_eq!(socket.recv(&mut [0; 9]).unwrap_err().kind(), std::io::ErrorKind::ConnectionRefused);
}

#[test]
fn a_flood_neither_grows_the_servers_memory_nor_blocks_a_boot() {
    if !is_isolated() {
        return;
    }
    let sandbox = sandbox();
    let server = Server::without_project(&sandbox, "--any");
    let status =
        || std::fs::read_to_string(format!("/proc/{}/status", server.process.pid())).unwrap();
    let kilobytes = || -> u64 {
        status()
            .split("RssAnon:")
            .nth(1)
            .unwrap()
            .split_whitespace()
            .next()
            .unwrap()
            .parse()
            .unwrap()
    };
    let flood = |round: u8| {
        for number in 0..10_000u16 {
            let [high, low] = number.to_be_bytes();
            DhcpRequest::firmware(&format!("02:00:00:{round:02x}:{high:02x}:{low:02x}"), 7)
                .exchange();
        }
        for _ in 0..1000 {
            tftp_socket(SERVER, format!("\0\x01{FOLDER}/kernel\0octet\0").as_bytes());
        }
        (0..700).map(|_| TcpStream::connect((SERVER, 8480)).unwrap()).collect::<Vec<_>>()
    };
    drop(flood(0));
    let baseline = kilobytes();
    drop(flood(1));
    let idle_connections = flood(2);
    assert_eq!(get(&DhcpRequest::ipxe(MAC, 7).exchange().file).status, 200);
    let open = std::fs::read_dir(format!("/proc/{}/fd", server.process.pid())).unwrap().count();
    assert!(open < 800, "{open} files are open");
    assert!(kilobytes() < baseline + 2048, "it grew from {baseline} to {} kB", kilobytes());
    drop(idle_connections);
    crate::sandbox::wait_until("the abandoned transfers end", || {
        std::fs::read_dir(format!("/proc/{}/fd", server.process.pid())).unwrap().count() < 50
    });
    assert_eq!(netboot(MAC).files.len(), 2);
}

/// The reading client times out long before the server's deadline for stalled clients. So the test
/// passes only if the server drops a stalled client early.
#[test]
fn clients_that_never_read_make_room_for_one_that_does() {
    if !is_isolated() {
        return;
    }
    let sandbox = sandbox();
    // The kernel is larger than a connection's buffers, so a client that does not read stalls its
    // download.
    let kernel = images::kernel("long", "amd64", false, 8 << 20);
    sandbox.factory.state().files.insert("kernel-amd64".into(), kernel.clone());
    let server = Server::without_project(&sandbox, "--any");
    let stall = |_| {
        let mut stream = TcpStream::connect((SERVER, 8480)).unwrap();
        stream.write_all(format!("GET /{FOLDER}/kernel HTTP/1.1\r\n\r\n").as_bytes()).unwrap();
        stream.peek(&mut [0]).unwrap();
        stream
    };
    let _stalled = Vec::from_iter((0..512).map(stall));
    assert!(get(&format!("{}{FOLDER}/kernel", server.url)).ok() == kernel);
}
