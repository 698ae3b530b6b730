//! Checks an initramfs, which is a series of cpio archives, each plain or compressed.
//!
//! Talos puts uncompressed microcode first, then its own archive, then the extensions. The last two
//! use xz before Talos 1.8, and zstd since.

use std::io::{self, BufRead, BufReader, Read};

use flate2::bufread::GzDecoder;

use super::{require, skip};
use crate::image::disk::{self, damaged};

const NOT_AN_INITRAMFS: &str = "it is not an initramfs";
const CPIO_HEADER: usize = 110;
const CPIO_TRAILER: &[u8] = b"TRAILER!!!\0";
const MAX_NAME_BYTES: u64 = 4096;

pub fn check(input: &mut dyn BufRead) -> io::Result<()> {
    require(after_padding(input)?.is_some(), NOT_AN_INITRAMFS)?;
    while let Some(first) = after_padding(input)? {
        match first {
            0x28 => check_unpacked(disk::zstd_decoder(&mut *input)?.single_frame())?,
            0xFD => check_unpacked(disk::xz_decoder(&mut *input)?)?,
            0x1F => check_unpacked(GzDecoder::new(&mut *input))?,
            _ => check_archive(input)?,
        }
    }
    Ok(())
}

/// Checks the archives in a compressed part. It reads to the part's end, where the decoder verifies
/// its checksum.
fn check_unpacked(decoder: impl Read) -> io::Result<()> {
    let input = &mut BufReader::with_capacity(128 << 10, decoder);
    check_archive(input)?;
    while after_padding(input)?.is_some() {
        check_archive(input)?;
    }
    Ok(())
}

/// Skips zeros, and returns the next byte without consuming it.
fn after_padding(input: &mut dyn BufRead) -> io::Result<Option<u8>> {
    loop {
        let buffer = input.fill_buf()?;
        match buffer.iter().take_while(|&&byte| byte == 0).count() {
            0 => return Ok(buffer.first().copied()),
            zeros => input.consume(zeros),
        }
    }
}

/// Checks one archive in the "newc" format, up to its trailer.
fn check_archive(input: &mut dyn Read) -> io::Result<()> {
    loop {
        let mut header = [0; CPIO_HEADER];
        let (magic, fields) = header.split_at_mut(6);
        input.read_exact(magic)?;
        require(matches!(&*magic, b"070701" | b"070702"), NOT_AN_INITRAMFS)?;
        input.read_exact(fields)?;
        let field = |index: usize| {
            let digits = str::from_utf8(&fields[8 * index..][..8]).ok();
            digits
                .and_then(|hex| u64::from_str_radix(hex, 16).ok())
                .ok_or_else(|| damaged(NOT_AN_INITRAMFS))
        };
        let (file_bytes, name_bytes) = (field(6)?, field(11)?);
        require(name_bytes <= MAX_NAME_BYTES, NOT_AN_INITRAMFS)?;
        let mut name =
            vec![0; (CPIO_HEADER + name_bytes as usize).next_multiple_of(4) - CPIO_HEADER];
        input.read_exact(&mut name)?;
        if name.starts_with(CPIO_TRAILER) {
            return Ok(());
        }
        skip(input, file_bytes.next_multiple_of(4))?;
    }
}
