//! Opens the server's sockets. Each is bound to the chosen network interface.

use std::fmt;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};

use if_addrs::IfAddr;
use ipnet::Ipv4Net;
use socket2::{Domain, Socket, Type};
use tokio::net::{TcpListener, UdpSocket};

use crate::error::{self, Error, Result};
use crate::project::{DhcpMode, ServeSpec};
use crate::suggest;

const HTTP_PORT: u16 = 8480;
const TFTP_PORT: u16 = 69;
const BACKLOG: i32 = 1024;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Port {
    Dhcp,
    /// The port on which firmware asks again after a proxy's offer.
    Pxe,
}

impl Port {
    pub fn number(self) -> u16 {
        match self {
            Self::Dhcp => 67,
            Self::Pxe => 4011,
        }
    }
}

/// Where machines find the server.
#[derive(Clone, PartialEq)]
pub struct Endpoint {
    pub interface: String,
    /// The address that the server advertises to machines.
    pub address: Ipv4Addr,
    /// The interface's own address and subnet.
    pub subnet: Ipv4Net,
    pub http_port: u16,
    pub dhcp: DhcpMode,
    pub status: Option<SocketAddr>,
}

pub struct Ports {
    pub endpoint: Endpoint,
    pub(super) http: TcpListener,
    pub(super) tftp: Option<UdpSocket>,
    pub(super) dhcp: Vec<(Port, UdpSocket)>,
    pub(super) status: Option<TcpListener>,
}

impl Ports {
    /// A server for nocloud alone needs only the HTTP port, and so no privileges. It also needs the
    /// DHCP port if it hands out addresses.
    pub fn bind(mut endpoint: Endpoint, boots_machines: bool) -> Result<Self> {
        let dhcp_ports = match endpoint.dhcp {
            DhcpMode::Proxy if boots_machines => vec![Port::Dhcp, Port::Pxe],
            DhcpMode::Static => vec![Port::Dhcp],
            _ => {
                endpoint.dhcp = DhcpMode::Off;
                Vec::new()
            }
        };
        let dhcp = error::all(dhcp_ports.into_iter().map(|port| {
            // Only a socket on the wildcard address receives broadcasts.
            let socket = endpoint.udp(Ipv4Addr::UNSPECIFIED, port.number());
            socket
                .map(|socket| (port, socket))
                .map_err(|cause| bind_error("UDP", port.number(), &cause))
        }));
        let tftp = boots_machines.then(|| endpoint.own_udp(TFTP_PORT)).transpose();
        let tftp = tftp.map_err(|cause| bind_error("UDP", TFTP_PORT, &cause));
        let http = endpoint.listen().map_err(|cause| bind_error("TCP", endpoint.http_port, &cause));
        let status = endpoint.status.map(listen_for_status).transpose();
        let ((dhcp, tftp), (http, status)) =
            error::both(error::both(dhcp, tftp), error::both(http, status))?;
        endpoint.status = status.as_ref().and_then(|listener| listener.local_addr().ok());
        endpoint.http_port = http.local_addr().map_err(Error::failed)?.port();
        Ok(Self { endpoint, http, tftp, dhcp, status })
    }
}

/// This socket is not bound to the machines' interface, because the page is for people elsewhere.
fn listen_for_status(address: SocketAddr) -> Result<TcpListener> {
    let listen = || {
        let listener = std::net::TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        TcpListener::from_std(listener)
    };
    listen().map_err(|cause| {
        Error::input(format!("cannot serve the status page at {address}: {cause}"))
            .hint("give --status or `serve.status` an address of this host, and a free port that is not the boot server's own HTTP port")
    })
}

fn bind_error(protocol: &str, port: u16, cause: &io::Error) -> Error {
    let error = Error::input(format!("cannot listen on {protocol} port {port}: {cause}"));
    let finder = format!(
        "`sudo ss -lnp{} sport = :{port}` shows which program uses the port",
        if protocol == "TCP" { 't' } else { 'u' }
    );
    match cause.kind() {
        ErrorKind::PermissionDenied => {
            let program = std::env::current_exe().unwrap_or("talosimg".into());
            error.hint(format_args!(
                "run it with sudo, or allow it once: sudo setcap \
                 cap_net_bind_service,cap_net_raw=ep {}",
                program.display()
            ))
        }
        ErrorKind::AddrInUse if protocol == "TCP" => error
            .hint(format_args!("{finder}; or choose another with --http-port or `serve.httpPort`")),
        ErrorKind::AddrInUse if port == Port::Dhcp.number() => error.hint(format_args!(
            "{finder}; if that is the LAN's DHCP server, use `--dhcp off`, which prints what to \
             set on it"
        )),
        ErrorKind::AddrInUse => {
            error.hint(format_args!("{finder}; stop that program, or serve from another host"))
        }
        _ => error,
    }
}

impl Endpoint {
    pub fn new(spec: &ServeSpec) -> Result<Self> {
        let all = if_addrs::get_if_addrs().map_err(|cause| {
            Error::failed(format!("cannot list the network interfaces: {cause}"))
        })?;
        let with_ipv4 = all.into_iter().filter_map(|interface| match interface.addr {
            IfAddr::V4(own) => Some((interface.name, Ipv4Net::new(own.ip, own.prefixlen).ok()?)),
            IfAddr::V6(_) => None,
        });
        let with_ipv4: Vec<(String, Ipv4Net)> = with_ipv4.collect();
        let choice = |typed| suggest::choice(typed, with_ipv4.iter().map(|(name, _)| name));
        let Some(interface) = &spec.interface else {
            return Err(Error::input(
                "the server needs its interface, from --interface or `serve.interface`",
            )
            .hint(choice("")));
        };
        let own = with_ipv4.iter().filter(|(name, _)| name == interface).map(|(_, own)| *own);
        let holds_advertised = |own: &Ipv4Net| spec.advertise.is_some_and(|ip| own.contains(&ip));
        let subnet =
            own.clone().find(holds_advertised).or(own.clone().next()).ok_or_else(|| {
                Error::input(format!("there is no interface `{interface}` with an IPv4 address"))
                    .hint(choice(interface))
            })?;
        let address = spec.advertise.unwrap_or(subnet.addr());
        if address.is_unspecified() || address.is_broadcast() || address.is_multicast() {
            return Err(Error::input(format!("machines cannot reach the server at {address}"))
                .hint(format!("advertise an address of this host, such as {}", subnet.addr())));
        }
        Ok(Self {
            interface: interface.clone(),
            address,
            subnet,
            http_port: spec.http_port.unwrap_or(HTTP_PORT),
            dhcp: spec.dhcp.unwrap_or_default(),
            status: spec.status.map(|address| address.0),
        })
    }

    pub fn url(&self, name: &str) -> String {
        format!("http://{}:{}/{name}", self.address, self.http_port)
    }

    fn socket(&self, kind: Type) -> io::Result<Socket> {
        let socket = Socket::new(Domain::IPV4, kind, None)?;
        #[cfg(target_os = "linux")]
        socket.bind_device(Some(self.interface.as_bytes()))?;
        #[cfg(not(target_os = "linux"))]
        {
            let own = if_addrs::get_if_addrs()?.into_iter().find(|own| own.name == self.interface);
            let index = own.and_then(|own| std::num::NonZero::new(own.index?));
            socket.bind_device_by_index_v4(Some(index.ok_or(ErrorKind::NotFound)?))?;
        }
        socket.set_nonblocking(true)?;
        Ok(socket)
    }

    /// Binds to the advertised address. If this host does not have that address, as behind NAT, it
    /// binds to the wildcard address.
    fn bind_own<T>(&self, bind: impl Fn(Ipv4Addr) -> io::Result<T>) -> io::Result<T> {
        bind(self.address).or_else(|cause| match cause.kind() {
            ErrorKind::AddrNotAvailable => bind(Ipv4Addr::UNSPECIFIED),
            _ => Err(cause),
        })
    }

    fn udp(&self, address: Ipv4Addr, port: u16) -> io::Result<UdpSocket> {
        let socket = self.socket(Type::DGRAM)?;
        socket.set_broadcast(address.is_unspecified() && port == Port::Dhcp.number())?;
        socket.bind(&SocketAddrV4::new(address, port).into())?;
        UdpSocket::from_std(socket.into())
    }

    pub(super) fn own_udp(&self, port: u16) -> io::Result<UdpSocket> {
        self.bind_own(|address| self.udp(address, port))
    }

    fn listen(&self) -> io::Result<TcpListener> {
        self.bind_own(|address| {
            let socket = self.socket(Type::STREAM)?;
            socket.set_reuse_address(true)?;
            socket.bind(&SocketAddr::from((address, self.http_port)).into())?;
            socket.listen(BACKLOG)?;
            TcpListener::from_std(socket.into())
        })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let dhcp = match self.dhcp {
            DhcpMode::Proxy => "proxy",
            DhcpMode::Static => "static",
            DhcpMode::Off => "no",
        };
        write!(f, "serving on {} at {}, with {dhcp} DHCP", self.interface, self.url(""))?;
        self.status.iter().try_for_each(|status| write!(f, "; status at http://{status}/"))
    }
}
