//! Reads a text file in any encoding that an editor or a shell usually saves.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use encoding_rs::{UTF_8, UTF_16BE, UTF_16LE};

use crate::error::{Error, IoContext, Result};

const MAX_FILE_BYTES: u64 = 4 << 20;

pub fn read_text(path: &Path) -> Result<String> {
    crate::watch::note_read(path);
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

/// The YAML files directly in a folder, in the order of their names. Hidden files are left out,
/// because SOPS and editors keep their own there.
pub fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    crate::watch::note_read(folder);
    let entries = std::fs::read_dir(folder).and_then(Iterator::collect::<std::io::Result<Vec<_>>>);
    let entries = entries.cannot("list", folder).map_err(Error::into_input)?;
    let mut files = Vec::from_iter(entries.iter().map(|entry| entry.path()).filter(|path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        (name.ends_with(".yaml") || name.ends_with(".yml"))
            && !name.starts_with('.')
            && !path.is_dir()
    }));
    files.sort();
    Ok(files)
}

/// Decodes UTF-8 or UTF-16, and turns every line break into `\n`.
pub(super) fn decode(bytes: &[u8]) -> Result<String> {
    // The decoder follows a byte order mark if there is one. Without one, YAML tells UTF-16 by the
    // zero byte of its first character.
    let fallback = match bytes {
        [1..=0x7F, 0, ..] => UTF_16LE,
        [0, 1..=0x7F, ..] => UTF_16BE,
        _ => UTF_8,
    };
    let (text, encoding, is_malformed) = fallback.decode(bytes);
    if is_malformed && encoding == UTF_8 {
        let valid = &bytes[..encoding_rs::Encoding::utf8_valid_up_to(bytes)];
        let line = valid.split(|&byte| byte == b'\n').count();
        return Err(not_text(format!("line {line} is not valid UTF-8")));
    }
    if is_malformed {
        return Err(not_text("this is not valid UTF-16".into()));
    }
    if text.contains('\0') {
        return Err(not_text("this is not a text file".into()));
    }
    // The decoder removes one byte order mark, and a file that was converted twice has two.
    Ok(text.trim_start_matches('\u{FEFF}').replace("\r\n", "\n").replace('\r', "\n"))
}

fn not_text(message: String) -> Error {
    Error::input(message).hint("save the file as UTF-8")
}
