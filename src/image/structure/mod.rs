//! Checks that a download has the structure of its file type, and matches any digests that it
//! contains.
//!
//! Each check reads its file once, as a stream. As in `disk`, a plain `io::Error` means that the
//! data is damaged.

mod archives;
mod initramfs;
mod pe;

use std::io::{self, BufRead, Read};

use super::disk::{self, Compression, Sink, damaged};
use crate::files::StagedFile;
use crate::model::Arch;

/// This is enough to include an ISO's volume descriptor, and all headers of a PE file.
const HEAD_BYTES: u64 = 64 << 10;
const ISO_DESCRIPTOR: usize = 16 * 2048;
const SECTOR: u64 = 512;
/// A disk's first partition starts at this offset, so no disk is smaller.
const SMALLEST_DISK: u64 = 1 << 20;
/// Every image is megabytes long, so a pin of fewer bytes than this cannot be a pin of an image.
const SMALLEST_IMAGE: u64 = 32 << 10;

/// What one of the Factory's files holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FileKind {
    Disk(DiskKind, Compression),
    Iso,
    Kernel(Arch),
    Initramfs,
    CommandLine,
    Uki(Arch),
    Ova,
    Installer,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DiskKind {
    Raw,
    Qcow2,
    Vhd,
}

impl FileKind {
    /// Tells the kind from the Factory's name for the file.
    pub fn of(file: &str) -> Self {
        let arch = if file.contains("-arm64") { Arch::Arm64 } else { Arch::Amd64 };
        let endings = Vec::from_iter(file.split('.').skip(1));
        let compression = match endings.last() {
            Some(&"xz") => Compression::Xz,
            Some(&"zst") => Compression::Zstd,
            Some(&"gz") => Compression::Gzip,
            _ => Compression::None,
        };
        match endings[..] {
            _ if file.starts_with("kernel-") => Self::Kernel(arch),
            _ if file.starts_with("initramfs-") => Self::Initramfs,
            _ if file.starts_with("cmdline-") => Self::CommandLine,
            ["iso"] => Self::Iso,
            ["efi"] => Self::Uki(arch),
            ["ova"] => Self::Ova,
            ["tar"] => Self::Installer,
            ["qcow2", ..] => Self::Disk(DiskKind::Qcow2, compression),
            ["vhd", ..] => Self::Disk(DiskKind::Vhd, compression),
            _ => Self::Disk(DiskKind::Raw, compression),
        }
    }

    pub fn is_too_small(self, bytes: u64) -> bool {
        self != Self::CommandLine && bytes < SMALLEST_IMAGE
    }

    /// Reads the file and checks it. A disk is also unpacked into `unpacked`, if there is one.
    pub fn check(self, input: &mut dyn BufRead, unpacked: Option<&StagedFile>) -> io::Result<()> {
        let mut head = Vec::new();
        input.take(HEAD_BYTES).read_to_end(&mut head)?;
        // The checks below would refuse these two cases too, but with a less helpful message.
        require(!head.is_empty(), "it is empty")?;
        require(!disk::is_web_page(&head), "it is a web page")?;
        let whole = &mut head.as_slice().chain(input);
        match self {
            Self::Disk(kind, compression) => {
                let matches_name = disk::compression_of(&head) == compression;
                require(matches_name, "it is not compressed as its name says")?;
                check_disk(kind, compression, whole, &Sink::new(unpacked))
            }
            Self::Iso => check_iso(&head, whole),
            Self::Kernel(arch) => pe::check_kernel(&head, whole, arch),
            Self::Initramfs => initramfs::check(whole),
            Self::CommandLine => check_command_line(&head),
            Self::Uki(arch) => pe::check_uki(&head, whole, arch),
            Self::Ova => archives::check_ova(&head, whole),
            Self::Installer => archives::check_installer(&head, whole),
        }
    }
}

/// Checks that the file holds the right kind of disk. The compression's checksums already show that
/// no byte is damaged.
fn check_disk(
    kind: DiskKind,
    compression: Compression,
    input: &mut dyn BufRead,
    sink: &Sink,
) -> io::Result<()> {
    disk::unpack(compression, input, sink)?;
    let disk::DiskSummary { head, size, has_vhd_footer } = sink.summary();
    let format = disk::disk_format(&head).ok();
    match kind {
        DiskKind::Qcow2 => {
            require(format == Some(disk::DiskFormat::Qcow2), "it does not hold a qcow2 disk")
        }
        DiskKind::Vhd => require(has_vhd_footer, "it does not hold a vhd disk"),
        // The disk need not have a partition table, because a board's overlay may overwrite any
        // sector.
        DiskKind::Raw => {
            let is_sectors = size >= SMALLEST_DISK && size % SECTOR == 0;
            let is_raw = format == Some(disk::DiskFormat::Raw) && !has_vhd_footer;
            require(is_sectors && is_raw, "it does not hold a raw disk")?;
            require(
                !disk::is_truncated(&head, size),
                "its disk is shorter than its partition table says",
            )
        }
    }
}

fn check_iso(head: &[u8], whole: &mut dyn Read) -> io::Result<()> {
    require(has_at(head, ISO_DESCRIPTOR, b"\x01CD001"), "it is not an ISO image")?;
    let blocks = number(head, ISO_DESCRIPTOR + 80, 4)?;
    let block_size = number(head, ISO_DESCRIPTOR + 128, 2)?;
    skip(whole, blocks * block_size)
}

/// Looks for either of two arguments that Talos does not boot without. No other argument is
/// certain, because a schematic can remove any.
fn check_command_line(head: &[u8]) -> io::Result<()> {
    let is_talos = |word: &str| word.starts_with("talos.platform=") || word == "slab_nomerge";
    let text = str::from_utf8(head).ok().filter(|_| (head.len() as u64) < HEAD_BYTES);
    let line = text.and_then(|text| text.lines().next()).unwrap_or_default();
    let starts_as_one = line.starts_with(|first: char| first.is_ascii_alphabetic());
    require(starts_as_one && line.split(' ').any(is_talos), "it is not a Talos command line")
}

fn require(condition: bool, message: &str) -> io::Result<()> {
    if condition { Ok(()) } else { Err(damaged(message)) }
}

fn has_at(bytes: &[u8], at: usize, magic: &[u8]) -> bool {
    bytes.get(at..).is_some_and(|rest| rest.starts_with(magic))
}

/// Reads a little-endian field of a header.
fn number(head: &[u8], at: usize, bytes: usize) -> io::Result<u64> {
    let field = head.get(at..at + bytes).ok_or(io::ErrorKind::UnexpectedEof)?;
    Ok(field.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte)))
}

/// Skips that many bytes, and fails if the input has fewer.
fn skip(input: &mut dyn Read, bytes: u64) -> io::Result<()> {
    match io::copy(&mut input.take(bytes), &mut io::sink())? == bytes {
        true => Ok(()),
        false => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}

/// Adds the rest of `input` to `hasher`, and returns how many bytes that was.
fn hash(input: &mut dyn Read, hasher: &mut sha2::Sha256) -> io::Result<u64> {
    let (mut buffer, mut length) = (vec![0; 64 << 10], 0);
    while let count @ 1.. = input.read(&mut buffer)? {
        sha2::Digest::update(hasher, &buffer[..count]);
        length += count as u64;
    }
    Ok(length)
}
