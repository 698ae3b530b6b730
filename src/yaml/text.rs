//! Bytes to text, for files saved by any editor or shell.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use rlsp_yaml_parser::encoding::{self, EncodingError};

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

/// Decodes the encodings that the YAML specification allows, with or without a byte order mark.
pub(super) fn decode(bytes: &[u8]) -> Result<String> {
    let text = encoding::decode(bytes).map_err(|cause| match (cause, str::from_utf8(bytes)) {
        (EncodingError::InvalidBytes, Err(invalid)) => {
            let line = bytes[..invalid.valid_up_to()].split(|&byte| byte == b'\n').count();
            not_text(format!("line {line} is not valid UTF-8"))
        }
        _ => not_text("this is not valid UTF-16".into()),
    })?;
    if text.contains('\0') {
        return Err(not_text("this is not a text file".into()));
    }
    // The decoder removes one byte order mark, and a file that was converted twice has two.
    Ok(encoding::normalize_line_breaks(text.trim_start_matches('\u{FEFF}').into()))
}

fn not_text(message: String) -> Error {
    Error::input(message).hint("save the file as UTF-8")
}
