//! DHCP, TFTP and HTTP clients that behave like firmware and iPXE. They are written from the RFCs,
//! and share no code with the server.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream, UdpSocket};
use std::time::Duration;

/// This variable is set for a test that runs in its own network namespace.
pub const INSIDE: &str = "TALOSIMG_TEST_INSIDE";
pub const DISCOVER: u8 = 1;
pub const OFFER: u8 = 2;
pub const REQUEST: u8 = 3;
pub const ACK: u8 = 5;
pub const NAK: u8 = 6;
const TIMEOUT: Duration = Duration::from_secs(20);
/// How long to wait before concluding that no reply will come. Loopback is fast enough for this to
/// be short.
const NO_REPLY_TIMEOUT: Duration = Duration::from_millis(700);

#[derive(Clone)]
pub struct DhcpRequest {
    link: &'static str,
    mac: Vec<u8>,
    options: BTreeMap<u8, Vec<u8>>,
}

#[derive(Debug)]
pub struct DhcpReply {
    pub lease: Ipv4Addr,
    pub next_server: Ipv4Addr,
    pub file: String,
    pub options: BTreeMap<u8, Vec<u8>>,
}

impl DhcpRequest {
    /// A request from an operating system, which has no PXE options.
    pub fn new(kind: u8, mac: &str) -> Self {
        let mac = mac.split(':').map(|byte| u8::from_str_radix(byte, 16).unwrap()).collect();
        Self { link: "lo", mac, options: [(53, vec![kind])].into() }
    }

    pub fn firmware(mac: &str, arch: u16) -> Self {
        let class = if matches!(arch, 15..=19 | 24) { "HTTPClient" } else { "PXEClient" };
        let request =
            Self::new(DISCOVER, mac).with(60, format!("{class}:Arch:{arch:05}:UNDI:003016"));
        request.with(93, arch.to_be_bytes()).with(97, [&[0][..], &[7; 16]].concat())
    }

    /// A request from an iPXE that supports HTTP, bzImage and EFI.
    pub fn ipxe(mac: &str, arch: u16) -> Self {
        Self::firmware(mac, arch).with(77, "iPXE").with(175, [0x13, 1, 1, 0x18, 1, 1, 0x24, 1, 1])
    }

    pub fn with(mut self, code: u8, data: impl AsRef<[u8]>) -> Self {
        self.options.insert(code, data.as_ref().into());
        self
    }

    pub fn requesting(self, address: Ipv4Addr) -> Self {
        self.with(53, [REQUEST]).with(50, address.octets())
    }

    pub fn bytes(&self) -> Vec<u8> {
        let mut bytes = vec![1, 1, 6, 0, 9, 8, 7, self.mac[5]];
        bytes.resize(28, 0);
        bytes.extend(&self.mac);
        bytes.resize(236, 0);
        bytes.extend([99, 130, 83, 99]);
        for (code, data) in &self.options {
            bytes.extend([&[*code, data.len() as u8], &data[..]].concat());
        }
        [bytes, vec![255]].concat()
    }

    /// Broadcasts the request. Panics unless the test is in its own network namespace, so that no
    /// DHCP packet reaches a real network.
    pub fn broadcast(&self) -> UdpSocket {
        assert!(std::env::var_os(INSIDE).is_some(), "DHCP outside a test's own namespace");
        let socket =
            socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::DGRAM, None).unwrap();
        socket.set_reuse_address(true).unwrap();
        #[cfg(target_os = "linux")]
        socket.bind_device(Some(self.link.as_bytes())).unwrap();
        socket.bind(&SocketAddr::from(([0; 4], 68)).into()).unwrap();
        let socket = UdpSocket::from(socket);
        socket.set_broadcast(true).unwrap();
        socket.send_to(&self.bytes(), "255.255.255.255:67").unwrap();
        socket
    }

    #[track_caller]
    pub fn exchange(&self) -> DhcpReply {
        self.read_reply(&self.broadcast(), TIMEOUT).expect("no DHCP answer")
    }

    pub fn try_exchange(&self) -> Option<DhcpReply> {
        self.read_reply(&self.broadcast(), NO_REPLY_TIMEOUT)
    }

    /// Sends the second request that firmware makes after an offer from a DHCP proxy.
    pub fn exchange_on_port_4011(&self, server: Ipv4Addr) -> DhcpReply {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket.send_to(&self.clone().with(53, [REQUEST]).bytes(), (server, 4011)).unwrap();
        self.read_reply(&socket, TIMEOUT).expect("no answer on port 4011")
    }

    fn read_reply(&self, socket: &UdpSocket, timeout: Duration) -> Option<DhcpReply> {
        socket.set_read_timeout(Some(timeout)).unwrap();
        let mut bytes = [0; 1500];
        let mut size = 0;
        while bytes[28..34] != self.mac {
            size = socket.recv(&mut bytes).ok()?;
        }
        assert!(size >= 300 && bytes[0] == 2 && bytes[4..8] == self.bytes()[4..8]);
        let (mut options, mut rest) = (BTreeMap::new(), &bytes[240..size]);
        while let [code @ 1..=254, length, data @ ..] = rest {
            let (data, more) = data.split_at(usize::from(*length));
            assert!(options.insert(*code, data.to_vec()).is_none());
            rest = more;
        }
        assert_eq!(rest[0], 255);
        let address = |at: usize| Ipv4Addr::from(*bytes[at..].first_chunk::<4>().unwrap());
        let file = bytes[108..236].split(|&byte| byte == 0).next().unwrap();
        let file = String::from_utf8(file.into()).unwrap();
        Some(DhcpReply { lease: address(16), next_server: address(20), file, options })
    }
}

impl DhcpReply {
    pub fn kind(&self) -> u8 {
        self.options[&53][0]
    }

    /// Downloads the boot file: by HTTP if its name is an HTTP URL, and otherwise by TFTP.
    #[track_caller]
    pub fn fetch(&self) -> Vec<u8> {
        let name =
            self.file.strip_prefix(&format!("tftp://{}/", self.next_server)).unwrap_or(&self.file);
        if name.starts_with("http://") {
            get(name).ok()
        } else {
            tftp(self.next_server, name).unwrap()
        }
    }
}

pub fn tftp_socket(server: Ipv4Addr, request: &[u8]) -> UdpSocket {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.set_read_timeout(Some(TIMEOUT)).unwrap();
    socket.send_to(request, (server, 69)).unwrap();
    socket
}

pub fn receive(socket: &UdpSocket) -> (Vec<u8>, SocketAddr) {
    let mut packet = [0; 2000];
    let (size, peer) = socket.recv_from(&mut packet).unwrap();
    (packet[..size].into(), peer)
}

/// Downloads a file without TFTP options. The error is the server's error code.
pub fn tftp(server: Ipv4Addr, name: &str) -> Result<Vec<u8>, u8> {
    let socket = tftp_socket(server, format!("\0\x01{name}\0octet\0").as_bytes());
    let mut file = Vec::new();
    loop {
        let (packet, peer) = receive(&socket);
        if packet[1] == 5 {
            return Err(packet[3]);
        }
        socket.send_to(&[0, 4, packet[2], packet[3]], peer).unwrap();
        if usize::from(u16::from_be_bytes([packet[2], packet[3]])) == file.len() / 512 + 1 {
            file.extend(&packet[4..]);
            if packet.len() < 516 {
                return Ok(file);
            }
        }
    }
}

pub struct HttpResponse {
    pub status: u16,
    pub head: String,
    pub body: Vec<u8>,
}

impl HttpResponse {
    #[track_caller]
    pub fn ok(self) -> Vec<u8> {
        assert_eq!(self.status, 200);
        self.body
    }

    #[track_caller]
    pub fn text(self) -> String {
        String::from_utf8(self.ok()).unwrap()
    }
}

/// Sends an HTTP request. The path is sent unchanged, even if it contains `..`.
pub fn request(method: &str, url: &str, headers: &str) -> HttpResponse {
    let (host, path) = url.strip_prefix("http://").unwrap().split_once('/').unwrap();
    let mut stream = TcpStream::connect(host).unwrap();
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    let head =
        format!("{method} /{path} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n{headers}\r\n");
    stream.write_all(head.as_bytes()).unwrap();
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).unwrap();
    let end = bytes.windows(4).position(|window| window == b"\r\n\r\n").unwrap() + 4;
    let head = String::from_utf8(bytes[..end].into()).unwrap();
    HttpResponse { status: head[9..12].parse().unwrap(), head, body: bytes[end..].into() }
}

pub fn get(url: &str) -> HttpResponse {
    request("GET", url, "")
}

/// The files and kernel arguments that an iPXE script boots.
pub struct BootPayload {
    pub files: Vec<Vec<u8>>,
    pub arguments: Vec<String>,
}

impl BootPayload {
    pub fn argument(&self, key: &str) -> Option<&str> {
        self.arguments.iter().find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
    }

    /// The static address in the `ip=` argument, if there is one.
    pub fn address(&self) -> Option<Ipv4Addr> {
        Some(self.argument("ip")?.split(':').next().unwrap().parse().unwrap())
    }
}

#[track_caller]
pub fn run_script(script: &[u8]) -> BootPayload {
    let mut payload = BootPayload { files: Vec::new(), arguments: Vec::new() };
    for line in str::from_utf8(script).unwrap().strip_prefix("#!ipxe\n").unwrap().lines() {
        let command = line.split(" || ").next().unwrap();
        match command.split(' ').collect::<Vec<_>>()[..] {
            ["kernel" | "initrd", url, ref arguments @ ..] => {
                payload.files.push(get(url).ok());
                payload.arguments.extend(arguments.iter().map(ToString::to_string));
            }
            ["boot"] => return payload,
            ["imgfree"] => {}
            _ => panic!("the script has {line:?}"),
        }
    }
    panic!("the script boots nothing");
}

/// Boots like a UEFI machine, from its first broadcast up to the kernel.
#[track_caller]
pub fn netboot(mac: &str) -> BootPayload {
    DhcpRequest::firmware(mac, 7).exchange().fetch();
    run_script(&DhcpRequest::ipxe(mac, 7).exchange().fetch())
}

/// Boots like a VM whose ROM is iPXE. Returns None if no server answers.
pub fn try_netboot(link: &'static str, mac: &str) -> Option<BootPayload> {
    DhcpRequest { link, ..DhcpRequest::ipxe(mac, 7) }
        .try_exchange()
        .map(|offer| run_script(&offer.fetch()))
}
