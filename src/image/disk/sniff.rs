//! Recognises a file by its first bytes. Its name is not reliable: Proxmox users, for example, keep
//! xz files called `.img`.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::{Compression, TAR_MAGIC, check_size};
use crate::error::{Error, IoContext, Result};

/// This is enough to include an ISO's signature.
pub const HEAD_BYTES: u64 = 33 << 10;
const QCOW2_EXTERNAL_DATA: u64 = 1 << 2;

/// The offset, magic bytes and name of each format that is refused. Such a file would otherwise be
/// taken for a raw disk, and then fail to boot.
const NOT_DISKS: [(usize, &[u8], &str); 11] = [
    (0, b"KDMV", "a VMDK file"),
    (0, b"# Disk DescriptorFile", "a VMDK descriptor"),
    (0, b"vhdxfile", "a VHDX file"),
    (0, b"conectix", "a VHD file"),
    (64, b"\x7F\x10\xDA\xBE", "a VDI file"),
    (0, b"QED\0", "a QED file"),
    (0, b"BZh", "a bzip2 file"),
    (0, b"PK\x03\x04", "a zip archive"),
    (0, b"\x04\x22\x4D\x18", "an lz4 file"),
    (TAR_MAGIC.start, b"ustar", "a tar archive or OVA"),
    (32769, b"CD001", "an ISO image"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiskFormat {
    Raw,
    Qcow2,
}

pub fn read_head(path: &Path) -> Result<Vec<u8>> {
    let mut head = Vec::new();
    let read = File::open(path).and_then(|file| file.take(HEAD_BYTES).read_to_end(&mut head));
    read.cannot("read", path).map(|_| head)
}

pub fn compression_of(head: &[u8]) -> Compression {
    match head {
        [0xFD, b'7', b'z', b'X', b'Z', 0, ..] => Compression::Xz,
        [0x28, 0xB5, 0x2F, 0xFD, ..] | [0x50..=0x5F, 0x2A, 0x4D, 0x18, ..] => Compression::Zstd,
        [0x1F, 0x8B, 8, ..] => Compression::Gzip,
        _ => Compression::None,
    }
}

/// Whether the file is HTML, XML or JSON, as a proxy or a captive portal sends.
pub fn is_web_page(head: &[u8]) -> bool {
    let start = &head[..head.len().min(64)];
    let is_text = start.iter().all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace());
    is_text && matches!(start.trim_ascii_start(), [b'<' | b'{', ..])
}

/// Refuses a raw disk that ends with a VHD footer, or that is truncated.
pub fn check_raw(disk: &File, head: &[u8]) -> Result<()> {
    let size = disk.metadata().map_err(Error::failed)?.len();
    let mut footer = [0; 8];
    if disk.read_exact_at(&mut footer, size.saturating_sub(512)).is_ok() && footer == *b"conectix" {
        return Err(not_a_disk("a VHD file"));
    }
    if is_truncated(head, size) {
        return Err(Error::input("it is shorter than its partition table says")
            .hint("download or copy it again"));
    }
    Ok(())
}

/// Whether a raw disk of this size ends before its partition table's backup.
pub fn is_truncated(head: &[u8], size: u64) -> bool {
    [512, 4096].into_iter().any(|sector| {
        let backup_table = (head.get(sector..).filter(|header| header.starts_with(b"EFI PART")))
            .and_then(|header| header.get(32..)?.first_chunk())
            .map(|&number| u64::from_le_bytes(number));
        backup_table.is_some_and(|number| number >= size / sector as u64)
    })
}

fn not_a_disk(kind: &str) -> Error {
    Error::input(format!("it is {kind}, not a disk that talosimg reads"))
        .hint("use a raw or qcow2 disk, plain or as xz, zst, gz or tar.gz")
}

/// The format of an unpacked disk, if it is one that is safe to use.
pub fn disk_format(head: &[u8]) -> Result<DiskFormat> {
    if head.starts_with(b"QFI\xFB") {
        return check_qcow2(head).map(|()| DiskFormat::Qcow2);
    }
    let matches = |at: usize, magic| head.get(at..).is_some_and(|rest| rest.starts_with(magic));
    let other = match NOT_DISKS.iter().find(|(at, magic, _)| matches(*at, magic)) {
        Some((_, _, kind)) => kind,
        None if head.is_empty() => "empty",
        None if is_web_page(head) => "a web page",
        None if compression_of(head) != Compression::None => "compressed twice",
        None => return Ok(DiskFormat::Raw),
    };
    Err(not_a_disk(other))
}

/// Refuses a qcow2 that is encrypted, too large, or refers to another file. qemu-img would copy any
/// file that the header names into the image.
fn check_qcow2(head: &[u8]) -> Result<()> {
    let field = |at, bytes| qcow2_field(head, at, bytes);
    let refusal = if field(8, 8)? != 0 {
        "has a backing file"
    } else if field(4, 4)? >= 3 && field(72, 8)? & QCOW2_EXTERNAL_DATA != 0 {
        "has an external data file"
    } else if field(32, 4)? != 0 {
        "is encrypted"
    } else {
        return check_size(qcow2_size(head)?);
    };
    Err(Error::input(format!("this qcow2 {refusal}"))
        .hint("if you trust it, make it self-contained with `qemu-img convert -O qcow2`"))
}

/// The virtual size of a qcow2.
pub fn qcow2_size(head: &[u8]) -> Result<u64> {
    qcow2_field(head, 24, 8)
}

fn qcow2_field(head: &[u8], at: usize, bytes: usize) -> Result<u64> {
    let field =
        head.get(at..at + bytes).ok_or_else(|| Error::input("its qcow2 header is truncated"))?;
    Ok(field.iter().fold(0, |value, &byte| value << 8 | u64::from(byte)))
}
