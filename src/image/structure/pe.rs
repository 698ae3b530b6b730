//! Checks a Linux kernel or a UKI. Both are PE files, the executable format of UEFI.

use std::io::{self, Read};
use std::ops::Range;

use sha2::{Digest as _, Sha256};

use super::{has_at, hash, number, require, skip};
use crate::model::{Arch, Digest};

const SECTION_HEADER: usize = 40;
const MAX_SIGNATURE_BYTES: u64 = 1 << 20;
/// The DER bytes for "SHA-256 with no parameters", followed by the header of a 32-byte string. The
/// first such string in a signature is the file's digest.
const DIGEST_PREFIX: &[u8] = b"\x06\x09\x60\x86\x48\x01\x65\x03\x04\x02\x01\x05\x00\x04\x20";

pub fn check_kernel(head: &[u8], whole: &mut dyn Read, arch: Arch) -> io::Result<()> {
    let is_linux = match arch {
        Arch::Amd64 => has_at(head, 0x202, b"HdrS"),
        // Newer kernels decompress themselves, and have a different header.
        Arch::Arm64 => has_at(head, 0x38, b"ARM\x64") || has_at(head, 4, b"zimg"),
    };
    require(is_linux, &format!("it is not a Linux kernel for {arch}"))?;
    match (PeFile::parse(head), arch) {
        (Some(file), _) => file.check(head, whole),
        // Without a PE header, only an x86 kernel states its length. It gives the setup code in
        // sectors, and the rest in 16-byte paragraphs.
        (None, Arch::Amd64) => {
            let (setup, system) = (number(head, 0x1F1, 1)?, number(head, 0x1F4, 4)?);
            skip(whole, (setup + 1) * 512 + system.saturating_sub(1) * 16)
        }
        (None, Arch::Arm64) => Ok(()),
    }
}

pub fn check_uki(head: &[u8], whole: &mut dyn Read, arch: Arch) -> io::Result<()> {
    let machine = match arch {
        Arch::Amd64 => 0x8664,
        Arch::Arm64 => 0xAA64,
    };
    match PeFile::parse(head).filter(|file| file.machine == machine && file.has_linux) {
        Some(file) => file.check(head, whole),
        None => require(false, &format!("it is not a UKI for {arch}")),
    }
}

/// What the headers of a 64-bit PE file say.
struct PeFile {
    machine: u64,
    has_linux: bool,
    /// The byte ranges of the headers and of each section, in file order.
    parts: Vec<Range<u64>>,
    signature: Option<Range<u64>>,
    /// The two header fields that a signature cannot cover: the checksum, and the signature's own
    /// location.
    unsigned_fields: [Range<usize>; 2],
}

impl PeFile {
    fn parse(head: &[u8]) -> Option<Self> {
        let field = |at, bytes| number(head, at, bytes).ok();
        let start = field(0x3C, 4)? as usize;
        if !(has_at(head, 0, b"MZ") && has_at(head, start, b"PE\0\0")) {
            return None;
        }
        let optional = start + 24;
        let table = optional + field(start + 20, 2)? as usize;
        let (mut parts, mut has_linux) = (Vec::new(), false);
        parts.push(0..field(optional + 60, 4)?);
        for index in 0..field(start + 6, 2)? as usize {
            let section = table + index * SECTION_HEADER;
            let (size, offset) = (field(section + 16, 4)?, field(section + 20, 4)?);
            parts.extend((size > 0).then_some(offset..offset + size));
            has_linux |= has_at(head, section, b".linux\0");
        }
        parts.sort_by_key(|part| part.start);
        // The fifth entry of the data directory is the signature's.
        let entry = optional + 112 + 4 * 8;
        let (offset, size) = (field(entry, 4)?, field(entry + 4, 4)?);
        let is_signed = entry + 8 <= table && field(optional + 108, 4)? >= 5 && size > 0;
        Some(Self {
            machine: field(start + 4, 2)?,
            has_linux,
            parts,
            signature: is_signed.then_some(offset..offset + size),
            unsigned_fields: [optional + 64..optional + 68, entry..entry + 8],
        })
    }

    /// Checks that the file is complete. If it is signed, also checks that it matches the digest in
    /// its signature. The firmware decides whether to trust the signer.
    fn check(&self, head: &[u8], whole: &mut dyn Read) -> io::Result<()> {
        let end = self.parts.iter().chain(&self.signature).map(|part| part.end).max().unwrap_or(0);
        let [checksum, entry] = &self.unsigned_fields;
        // The digest covers the parts in order. They can be hashed as one stream only if there are
        // no gaps between them.
        let has_no_gap = self.parts.windows(2).all(|pair| pair[0].end == pair[1].start);
        let is_last = |range: &&Range<u64>| range.end == end && range.start >= entry.end as u64;
        let Some(range) = self.signature.as_ref().filter(is_last).filter(|_| has_no_gap) else {
            return skip(whole, end);
        };
        let mut hasher = Sha256::new_with_prefix(&head[..checksum.start]);
        hasher.update(&head[checksum.end..entry.start]);
        skip(whole, entry.end as u64)?;
        hash(&mut whole.take(range.start - entry.end as u64), &mut hasher)?;

        let size = range.end - range.start;
        let mut signature = vec![0; size.min(MAX_SIGNATURE_BYTES) as usize];
        whole.read_exact(&mut signature)?;
        skip(whole, size - signature.len() as u64)?;
        let mut windows = signature.windows(DIGEST_PREFIX.len() + 32);
        let signed = windows.find_map(|window| window.strip_prefix(DIGEST_PREFIX));
        let found = Digest::from(hasher).bytes();
        require(
            signed.is_none_or(|signed| signed == found),
            "it does not match the digest in its signature",
        )
    }
}
