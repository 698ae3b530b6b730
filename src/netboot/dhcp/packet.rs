//! Parses and encodes DHCP messages. A bad option does not hide the other options, and no length
//! field can cause a panic.

use std::net::{Ipv4Addr, SocketAddrV4};

use dhcproto::Encodable;
use dhcproto::v4::{
    DhcpOption, Flags, HType, Message, MessageType, Opcode, OptionCode, UnknownOption, borrowed,
};

use crate::model::{Mac, MachineUuid};
use crate::netboot::ports::Port;

const CLIENT_PORT: u16 = 68;
const MAX_HOSTNAME_BYTES: usize = 64;
/// Some ROMs and relays drop anything shorter.
const SHORTEST_MESSAGE: usize = 300;
/// The size of the `file` field, including its closing zero.
const FILE_FIELD: usize = 128;

pub struct Request {
    pub kind: MessageType,
    pub mac: Mac,
    /// The address that the client already uses.
    pub own_address: Option<Ipv4Addr>,
    relay: Option<Ipv4Addr>,
    transaction: u32,
    flags: Flags,
    options: Vec<(OptionCode, Vec<u8>)>,
}

pub struct Reply {
    pub kind: MessageType,
    pub server: Ipv4Addr,
    pub lease: Option<Ipv4Addr>,
    pub file: Option<String>,
    pub options: Vec<(OptionCode, Vec<u8>)>,
}

fn unless_zero(address: Ipv4Addr) -> Option<Ipv4Addr> {
    (!address.is_unspecified()).then_some(address)
}

impl Request {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let message = borrowed::Message::new(bytes).ok()?;
        if (message.opcode(), message.htype(), message.hlen())
            != (Opcode::BootRequest, HType::Eth, 6)
        {
            return None;
        }
        let options: Vec<_> =
            message.opts().map(|option| (option.code(), option.data().to_vec())).collect();
        let kind = options.iter().find(|(code, _)| *code == OptionCode::MessageType)?.1.first()?;
        Some(Self {
            kind: (*kind).into(),
            mac: Mac::from(*message.chaddr().first_chunk()?),
            own_address: unless_zero(message.ciaddr()),
            relay: unless_zero(message.giaddr()),
            transaction: message.xid(),
            flags: message.flags(),
            options,
        })
    }

    /// The option's data, which is empty if the option is missing.
    pub fn option(&self, code: impl Into<OptionCode>) -> &[u8] {
        let code = code.into();
        self.options.iter().find(|(own, _)| *own == code).map_or(&[], |(_, data)| data)
    }

    fn address(&self, code: OptionCode) -> Option<Ipv4Addr> {
        unless_zero(<[u8; 4]>::try_from(self.option(code)).ok()?.into())
    }

    pub fn uuid(&self) -> Option<MachineUuid> {
        let guid = self.option(OptionCode::ClientMachineIdentifier).strip_prefix(&[0])?;
        MachineUuid::from_firmware(guid.try_into().ok()?)
    }

    pub fn hostname(&self) -> Option<String> {
        let name = self.option(OptionCode::Hostname);
        (1..=MAX_HOSTNAME_BYTES).contains(&name.len()).then(|| String::from_utf8_lossy(name).into())
    }

    pub fn wanted_address(&self) -> Option<Ipv4Addr> {
        self.address(OptionCode::RequestedIpAddress).or(self.own_address)
    }

    pub fn chosen_server(&self) -> Option<Ipv4Addr> {
        self.address(OptionCode::ServerIdentifier)
    }
}

impl Reply {
    pub fn new(kind: MessageType, server: Ipv4Addr) -> Self {
        Self { kind, server, lease: None, file: None, options: Vec::new() }
    }

    /// Where to send the reply. A client without an address does not answer ARP, so only a
    /// broadcast reaches it.
    pub fn destination(&self, request: &Request) -> SocketAddrV4 {
        let own = request.own_address.filter(|_| self.kind == MessageType::Ack);
        match request.relay {
            Some(relay) => SocketAddrV4::new(relay, Port::Dhcp.number()),
            None => SocketAddrV4::new(own.unwrap_or(Ipv4Addr::BROADCAST), CLIENT_PORT),
        }
    }

    pub fn encode(&self, request: &Request) -> Vec<u8> {
        let or_zero = |address: Option<Ipv4Addr>| address.unwrap_or(Ipv4Addr::UNSPECIFIED);
        let own = request.own_address.filter(|_| self.kind == MessageType::Ack);
        let mut message = Message::new_with_id(
            request.transaction,
            or_zero(own),
            or_zero(self.lease),
            or_zero(self.file.as_ref().map(|_| self.server)),
            or_zero(request.relay),
            &request.mac.octets(),
        );
        // If the client has no address, set the broadcast flag, because a relay could not reach the
        // client otherwise.
        let is_broadcast = self.lease.or(own).is_none();
        message.set_opcode(Opcode::BootReply);
        message.set_flags(if is_broadcast { request.flags.set_broadcast() } else { request.flags });
        if let Some(file) = self.file.as_ref().filter(|file| file.len() < FILE_FIELD) {
            message.set_fname_str(file);
        }
        let options = message.opts_mut();
        options.insert(DhcpOption::MessageType(self.kind));
        options.insert(DhcpOption::ServerIdentifier(self.server));
        let echoed = [OptionCode::ClientMachineIdentifier, OptionCode::RelayAgentInformation]
            .map(|code| (code, request.option(code).to_vec()));
        for (code, data) in self.options.iter().cloned().chain(echoed) {
            if (1..=255).contains(&data.len()) {
                options.insert(DhcpOption::Unknown(UnknownOption::new(code, data)));
            }
        }
        let mut bytes = message.to_vec().unwrap_or_default();
        bytes.resize(bytes.len().max(SHORTEST_MESSAGE), 0);
        bytes
    }
}
