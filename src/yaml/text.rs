//! Bytes to text, for files saved by any editor or shell.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::error::{Error, IoContext, Result};

const MAX_FILE_BYTES: u64 = 4 << 20;

pub fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .cannot("read", path)
        .map_err(Error::into_input)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        let message = format!("{} is larger than the limit of 4 MiB", path.display());
        return Err(Error::input(message).hint("check that this is the file you meant"));
    }
    decode(&bytes).map_err(|error| error.context(path.display()))
}

pub(super) fn decode(bytes: &[u8]) -> Result<String> {
    let text = match bytes {
        [0xFF, 0xFE, ..] | [1..=0x7F, 0, ..] => utf16(bytes, u16::from_le_bytes)?,
        [0xFE, 0xFF, ..] | [0, 1..=0x7F, ..] => utf16(bytes, u16::from_be_bytes)?,
        _ => String::from_utf8(bytes.to_vec()).map_err(|cause| {
            let valid = &bytes[..cause.utf8_error().valid_up_to()];
            let line = valid.iter().filter(|&&byte| byte == b'\n').count() + 1;
            not_text(format!("line {line} is not valid UTF-8"))
        })?,
    };
    if text.contains('\0') {
        return Err(not_text("this is not a text file".into()));
    }
    Ok(text.trim_start_matches('\u{FEFF}').replace("\r\n", "\n").replace('\r', "\n"))
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String> {
    let (pairs, odd_byte) = bytes.as_chunks();
    char::decode_utf16(pairs.iter().copied().map(unit))
        .collect::<Result<String, _>>()
        .ok()
        .filter(|_| odd_byte.is_empty())
        .ok_or_else(|| not_text("this is not valid UTF-16".into()))
}

fn not_text(message: String) -> Error {
    Error::input(message).hint("save the file as UTF-8")
}
