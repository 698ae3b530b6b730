//! TFTP messages (RFC 1350), with the options of RFC 2347, 2348, 2349 and 7440.

const READ: u16 = 1;
const WRITE: u16 = 2;
const DATA: u16 = 3;
const ACK: u16 = 4;
const ERROR: u16 = 5;
const OPTION_ACK: u16 = 6;

const PLAIN_BLOCK: usize = 512;
/// A block of this size fills an Ethernet frame. Firmware does not reassemble IP fragments.
const LARGEST_BLOCK: usize = 1468;
const LARGEST_WINDOW: usize = 16;

#[derive(Debug, PartialEq)]
pub struct ReadRequest {
    pub name: String,
    block: Option<usize>,
    window: Option<usize>,
    asks_size: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ErrorCode {
    NotFound,
    ReadOnly,
    NotBinary,
}

pub enum ClientPacket {
    Ack(u16),
    Error,
}

fn split(bytes: &[u8]) -> Option<(u16, &[u8])> {
    bytes.split_first_chunk().map(|(number, rest)| (u16::from_be_bytes(*number), rest))
}

impl ReadRequest {
    /// Returns None for a packet that gets no answer.
    pub fn parse(bytes: &[u8]) -> Option<Result<Self, ErrorCode>> {
        let mut fields = match split(bytes)? {
            (READ, rest) => rest.split(|&byte| byte == 0),
            (WRITE, _) => return Some(Err(ErrorCode::ReadOnly)),
            _ => return None,
        };
        let (name, mode) = (fields.next()?, fields.next()?);
        if !mode.eq_ignore_ascii_case(b"octet") {
            return Some(Err(ErrorCode::NotBinary));
        }
        // Some ROMs append the DHCP end option, 0xFF, to the file name.
        let name = String::from_utf8_lossy(name.strip_suffix(b"\xff").unwrap_or(name));
        let name = name.trim_start_matches('/').into();
        let mut read = Self { name, block: None, window: None, asks_size: false };
        while let Some((option, value)) = fields.next().zip(fields.next()) {
            let number = str::from_utf8(value).ok().and_then(|text| text.parse::<usize>().ok());
            match (&option.to_ascii_lowercase()[..], number) {
                (b"blksize", Some(size @ 8..)) => read.block = Some(size.min(LARGEST_BLOCK)),
                (b"windowsize", Some(size @ 1..)) => read.window = Some(size.min(LARGEST_WINDOW)),
                (b"tsize", _) => read.asks_size = true,
                _ => {}
            }
        }
        Some(Ok(read))
    }

    pub fn block(&self) -> usize {
        self.block.unwrap_or(PLAIN_BLOCK)
    }

    pub fn window(&self) -> usize {
        self.window.unwrap_or(1)
    }

    /// The packet that acknowledges the request's options. None if the request has no option that
    /// we know.
    pub fn option_ack(&self, size: u64) -> Option<Vec<u8>> {
        let options = [
            self.asks_size.then(|| format!("tsize\0{size}\0")),
            self.block.map(|block| format!("blksize\0{block}\0")),
            self.window.map(|window| format!("windowsize\0{window}\0")),
        ];
        let text: String = options.into_iter().flatten().collect();
        (!text.is_empty()).then(|| [&OPTION_ACK.to_be_bytes(), text.as_bytes()].concat())
    }
}

impl ErrorCode {
    pub fn encode(self) -> Vec<u8> {
        let (code, text): (u16, _) = match self {
            Self::NotFound => (1, "no such file\0"),
            Self::ReadOnly => (2, "read-only\0"),
            Self::NotBinary => (4, "use octet mode\0"),
        };
        [&ERROR.to_be_bytes(), &code.to_be_bytes(), text.as_bytes()].concat()
    }
}

impl ClientPacket {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        match split(bytes)? {
            (ACK, rest) => Some(Self::Ack(split(rest)?.0)),
            (ERROR, _) => Some(Self::Error),
            _ => None,
        }
    }
}

/// Writes a data packet. Block numbers wrap around to 0, which firmware expects for a file as large
/// as a UKI.
pub fn data(packet: &mut Vec<u8>, block: u64, bytes: &[u8]) {
    packet.clear();
    packet.extend(DATA.to_be_bytes());
    packet.extend((block as u16).to_be_bytes());
    packet.extend_from_slice(bytes);
}
