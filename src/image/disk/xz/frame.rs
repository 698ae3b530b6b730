//! Parses just enough of the xz container to find where each block ends, and to know which bytes
//! must follow the last block.

use std::io::{self, BufRead, Read};

use crate::error::Error;
use crate::image::disk::damaged;

const MAGIC: &[u8] = b"\xFD7zXZ\0";
/// Limits the index that is held in memory. The largest disk has a sixteenth as many blocks.
const MAX_BLOCKS: u64 = 4 << 20;

#[derive(Clone, Copy, PartialEq)]
pub struct StreamHeader(pub [u8; 12]);

impl StreamHeader {
    pub fn read(input: &mut dyn BufRead) -> io::Result<Self> {
        let mut bytes = [0; 12];
        input.read_exact(&mut bytes)?;
        let header = Self(bytes);
        let is_valid = bytes.starts_with(MAGIC)
            && matches!(header.flags(), [0, 0..=15])
            && bytes[8..] == crc32(&header.flags());
        is_valid.then_some(header).ok_or_else(|| damaged("bad xz header"))
    }

    fn flags(&self) -> [u8; 2] {
        [self.0[6], self.0[7]]
    }

    pub fn check_bytes(&self) -> u64 {
        match self.0[7] {
            0 => 0,
            kind => 4 << ((kind - 1) / 3),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Sizes {
    /// The size of the header, data and check. The padding before the check does not count.
    pub unpadded: u64,
    pub unpacked: u64,
}

pub struct BlockHeader {
    pub bytes: Vec<u8>,
    /// Known only if the header carries both sizes.
    pub sizes: Option<Sizes>,
}

impl BlockHeader {
    /// Returns `None` if the index comes next, and leaves the index unread.
    pub fn read(input: &mut dyn BufRead, stream: StreamHeader) -> io::Result<Option<Self>> {
        let length = match input.fill_buf()?.first() {
            None => return Err(io::ErrorKind::UnexpectedEof.into()),
            Some(0) => return Ok(None),
            Some(&words) => (usize::from(words) + 1) * 4,
        };
        let mut bytes = vec![0; length];
        input.read_exact(&mut bytes)?;
        let (fields, checksum) = bytes.split_at(length - 4);
        if checksum != crc32(fields) {
            return Err(damaged("bad xz block header"));
        }
        let sizes = || {
            let mut rest = &fields[2..];
            let (packed, unpacked) = (read_varint(&mut rest)?, read_varint(&mut rest)?);
            Some(Sizes { unpadded: length as u64 + packed + stream.check_bytes(), unpacked })
        };
        let sizes = if fields[1] & 0xC0 == 0xC0 { sizes() } else { None };
        Ok(Some(Self { bytes, sizes }))
    }
}

/// Appends one LZMA2 chunk to `out`, and returns false if it was the closing one.
pub fn read_chunk(input: &mut dyn BufRead, out: &mut Vec<u8>) -> io::Result<bool> {
    let start = out.len();
    append(input, 1, out)?;
    let (header_bytes, size_at) = match out[start] {
        0 => return Ok(false),
        1 | 2 => (2, 1),
        0x80..0xC0 => (4, 3),
        0xC0.. => (5, 3),
        _ => return Err(damaged("bad LZMA2 chunk")),
    };
    append(input, header_bytes, out)?;
    let size = u16::from_be_bytes([out[start + size_at], out[start + size_at + 1]]);
    append(input, u64::from(size) + 1, out).map(|()| true)
}

pub fn append(input: &mut dyn BufRead, count: u64, out: &mut Vec<u8>) -> io::Result<()> {
    let end = out.len() + count as usize;
    out.reserve(count as usize);
    while out.len() < end {
        let available = input.fill_buf()?;
        if available.is_empty() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let taken = available.len().min(end - out.len());
        out.extend_from_slice(&available[..taken]);
        input.consume(taken);
    }
    Ok(())
}

/// Skips the zeros that may follow a stream, and returns whether another stream comes.
pub fn skip_padding(input: &mut dyn BufRead) -> io::Result<bool> {
    while input.fill_buf()?.first() == Some(&0) {
        let mut word = [0; 4];
        input.take(4).read_exact(&mut word)?;
        if word != [0; 4] {
            return Err(damaged("junk after the xz stream"));
        }
    }
    Ok(!input.fill_buf()?.is_empty())
}

/// The sizes of a stream's blocks. They determine every byte of the stream's index and footer.
#[derive(Default)]
pub struct Index {
    count: u64,
    records: Vec<u8>,
}

impl Index {
    pub fn push(&mut self, sizes: Sizes) -> io::Result<()> {
        self.count += 1;
        write_varint(sizes.unpadded, &mut self.records);
        write_varint(sizes.unpacked, &mut self.records);
        if self.count > MAX_BLOCKS {
            return Err(Error::input("the xz file has more than the limit of 4 Mi blocks").into());
        }
        Ok(())
    }

    /// Returns the bytes of the index and the footer.
    pub fn ending(&self, stream: StreamHeader) -> Vec<u8> {
        let mut bytes = vec![0];
        write_varint(self.count, &mut bytes);
        bytes.extend_from_slice(&self.records);
        bytes.resize(bytes.len().next_multiple_of(4), 0);
        bytes.extend(crc32(&bytes));
        let words = (bytes.len() / 4 - 1) as u32;
        let footer = [&words.to_le_bytes()[..], &stream.flags()].concat();
        [&bytes, &crc32(&footer)[..], &footer, b"YZ"].concat()
    }
}

fn crc32(bytes: &[u8]) -> [u8; 4] {
    crc32fast::hash(bytes).to_le_bytes()
}

fn read_varint(bytes: &mut &[u8]) -> Option<u64> {
    let length = bytes.iter().take(9).position(|byte| byte & 0x80 == 0)? + 1;
    let digits = bytes.split_off(..length)?;
    Some(digits.iter().rev().fold(0, |number, byte| number << 7 | u64::from(byte & 0x7F)))
}

fn write_varint(mut number: u64, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}
