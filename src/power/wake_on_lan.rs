//! Sends Wake-on-LAN's magic packet.

use std::net::{Ipv4Addr, SocketAddrV4, UdpSocket};

use crate::error::{Error, Result};
use crate::model::Mac;

const PORT: u16 = 9;
/// Nothing confirms the packet, so it is repeated.
const COPIES: usize = 3;

pub struct WakeOnLan {
    address: SocketAddrV4,
    macs: Vec<Mac>,
}

pub fn parse_address(text: &str) -> Result<SocketAddrV4> {
    text.parse().or_else(|_| text.parse().map(|ip| SocketAddrV4::new(ip, PORT))).map_err(|_| {
        Error::input(format!("`{text}` is not a broadcast address like 192.0.2.255"))
            .hint("leave `address` out to use the LAN of `serve.interface`")
    })
}

impl WakeOnLan {
    pub fn new(address: Option<&str>, broadcast: Ipv4Addr, macs: &[Mac]) -> Result<Self> {
        let address = address.map_or(Ok(SocketAddrV4::new(broadcast, PORT)), parse_address)?;
        Ok(Self { address, macs: macs.into() })
    }

    pub fn wake(&self) -> Result<()> {
        let send = || {
            let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
            socket.set_broadcast(true)?;
            self.macs.repeat(COPIES).iter().try_for_each(|mac| {
                let packet = [vec![0xff; 6], mac.octets().repeat(16)].concat();
                socket.send_to(&packet, self.address).map(drop)
            })
        };
        send().map_err(|cause| Error::failed(format!("cannot send to {}: {cause}", self.address)))
    }
}
