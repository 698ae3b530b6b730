//! Which TFTP requests and options the server accepts. The `tftpd` crate reads and writes the packets.

use tftpd::{ErrorCode, OptionType, Packet, TransferOption};

const PLAIN_BLOCK: u64 = 512;
/// A block of this size fills an Ethernet frame. Firmware does not reassemble IP fragments.
const LARGEST_BLOCK: u64 = 1468;
const LARGEST_WINDOW: u64 = 16;

pub struct ReadRequest {
    pub name: String,
    /// Those that the server grants, with the values that it grants.
    options: Vec<TransferOption>,
}

pub fn refusal(code: ErrorCode, message: &str) -> Packet {
    Packet::Error { code, msg: message.into() }
}

/// Some ROMs append the DHCP end option, 0xFF, to the file name, and some pad the request with zeros.
fn deserialize_request(bytes: &[u8]) -> Option<Packet> {
    let (opcode, rest) = bytes.split_first_chunk::<2>()?;
    let fields =
        rest.split(|&byte| byte == 0).map(|field| field.strip_suffix(b"\xff").unwrap_or(field));
    let fields = Vec::from_iter(fields.take_while(|field| !field.is_empty()));
    let packet = |count: usize| [opcode, &fields.get(..count)?.join(&0)[..], &[0]].concat().into();
    // If an option is malformed, the request is served as if it had none.
    let attempts: [Option<Vec<u8>>; 2] = [packet(fields.len() / 2 * 2), packet(2)];
    attempts.into_iter().flatten().find_map(|bytes| Packet::deserialize(&bytes).ok())
}

impl ReadRequest {
    /// Returns None for a packet that gets no answer. The error is the answer to send.
    pub fn parse(bytes: &[u8]) -> Option<Result<Self, Packet>> {
        let grant = |TransferOption { option, value }| {
            let value = match (option, value) {
                (OptionType::BlockSize, 8..) => value.min(LARGEST_BLOCK),
                (OptionType::WindowSize, 1..) => value.min(LARGEST_WINDOW),
                (OptionType::TransferSize, _) => 0,
                _ => return None,
            };
            Some(TransferOption { option, value })
        };
        match deserialize_request(bytes)? {
            Packet::Rrq { mode, .. } if !mode.eq_ignore_ascii_case("octet") => {
                Some(Err(refusal(ErrorCode::IllegalOperation, "use octet mode")))
            }
            Packet::Rrq { filename, options, .. } => Some(Ok(Self {
                name: filename.trim_start_matches('/').into(),
                options: options.into_iter().filter_map(grant).collect(),
            })),
            Packet::Wrq { .. } => Some(Err(refusal(ErrorCode::AccessViolation, "read-only"))),
            _ => None,
        }
    }

    fn granted(&self, option: OptionType) -> Option<TransferOption> {
        self.options.iter().rfind(|own| own.option == option).copied()
    }

    pub fn block(&self) -> usize {
        self.granted(OptionType::BlockSize).map_or(PLAIN_BLOCK, |own| own.value) as usize
    }

    pub fn window(&self) -> usize {
        self.granted(OptionType::WindowSize).map_or(1, |own| own.value) as usize
    }

    /// The packet that acknowledges the request's options. None if the server grants none.
    pub fn option_ack(&self, size: u64) -> Option<Packet> {
        let size =
            self.granted(OptionType::TransferSize).map(|own| TransferOption { value: size, ..own });
        let options =
            [size, self.granted(OptionType::BlockSize), self.granted(OptionType::WindowSize)];
        (!self.options.is_empty()).then(|| Packet::Oack(options.into_iter().flatten().collect()))
    }
}
