//! Reads tar archives as streams.

use std::cell::Cell;
use std::io::{self, Read};

use super::{Sink, damaged};
use crate::error::Error;

/// Limits one entry's headers. The tar crate reads long names and sparse maps into memory, however
/// long they claim to be.
const MAX_HEADER_BYTES: u64 = 8 << 20;

/// Calls `visit` with the name and contents of each file, then reads `input` to its end so that
/// a decoder behind it checks its checksum.
pub fn for_each_file(
    input: impl Read,
    mut visit: impl FnMut(&str, &mut dyn Read) -> io::Result<()>,
) -> io::Result<()> {
    let allowance = Cell::new(MAX_HEADER_BYTES);
    let mut archive = tar::Archive::new(Limited { input, allowance: &allowance });
    for entry in archive.entries()? {
        let mut entry = entry?;
        let kind = entry.header().entry_type();
        if kind.is_file() || kind.is_gnu_sparse() {
            let mut extensions = entry.pax_extensions()?.into_iter().flatten().flatten();
            if extensions.any(|extension| extension.key_bytes().starts_with(b"GNU.sparse.")) {
                let error = Error::input("the archive stores its holes in PAX format");
                return Err(error.hint("make it with `tar --format=gnu`, or unpack it").into());
            }
            let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
            allowance.set(u64::MAX);
            let size = entry.size();
            let mut contents = entry.take(size);
            visit(name.trim_start_matches("./"), &mut contents)?;
            io::copy(&mut contents, &mut io::sink())?;
            if contents.limit() > 0 {
                return Err(damaged("the archive ends inside a file"));
            }
        }
        allowance.set(MAX_HEADER_BYTES);
    }
    io::copy(&mut archive.into_inner(), &mut io::sink()).map(drop)
}

/// Unpacks the archive's one file and returns its size.
pub(super) fn unpack_disk(input: impl Read, sink: &Sink) -> io::Result<u64> {
    let refuse = |message| Error::input(message).hint("it must hold one file, such as disk.raw");
    let mut size = None;
    for_each_file(input, |name, contents| {
        let is_macos_metadata = name.rsplit('/').next().is_some_and(|name| name.starts_with("._"));
        match size {
            _ if is_macos_metadata => {}
            None => size = Some(sink.fill(contents, 0)?),
            Some(_) => return Err(refuse("the archive holds several files").into()),
        }
        Ok(())
    })?;
    Ok(size.ok_or_else(|| refuse("the archive holds no file"))?)
}

struct Limited<'a, R> {
    input: R,
    allowance: &'a Cell<u64>,
}

impl<R: Read> Read for Limited<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        let left = self.allowance.get().checked_sub(count as u64);
        self.allowance.set(left.ok_or_else(|| damaged("a tar header is larger than 8 MiB"))?);
        Ok(count)
    }
}
