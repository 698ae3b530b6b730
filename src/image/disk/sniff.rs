//! What a file is, by its first bytes. Names lie: Proxmox users keep xz files called `.img`.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::{Packing, TAR_MAGIC, check_size};
use crate::error::{Error, IoContext, Result};

/// Far enough in to see an ISO's signature.
const HEAD_BYTES: u64 = 33 << 10;
const QCOW2_EXTERNAL_DATA: u64 = 1 << 2;

/// Anything here would otherwise pass for a raw disk, and then fail to boot.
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

pub fn packing_of(head: &[u8]) -> Packing {
    match head {
        [0xFD, b'7', b'z', b'X', b'Z', 0, ..] => Packing::Xz,
        [0x28, 0xB5, 0x2F, 0xFD, ..] | [0x50..=0x5F, 0x2A, 0x4D, 0x18, ..] => Packing::Zstd,
        [0x1F, 0x8B, 8, ..] => Packing::Gzip,
        _ => Packing::None,
    }
}

/// A proxy's or captive portal's answer.
pub fn is_web_page(head: &[u8]) -> bool {
    let starts_with = |tag: &[u8]| {
        head.trim_ascii_start()
            .get(..tag.len())
            .is_some_and(|start| start.eq_ignore_ascii_case(tag))
    };
    starts_with(b"<!doctype html") || starts_with(b"<html")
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
        None if packing_of(head) != Packing::None => "compressed twice",
        None => return Ok(DiskFormat::Raw),
    };
    Err(Error::input(format!("it is {other}, not a disk that talosimg reads"))
        .hint("use a raw or qcow2 disk, plain or as xz, zst, gz or tar.gz"))
}

/// qemu-img would copy any file that the header names into the image.
fn check_qcow2(head: &[u8]) -> Result<()> {
    let field = |at: usize, bytes: usize| {
        let field = head.get(at..at + bytes).ok_or_else(|| Error::input("its qcow2 header is cut"));
        field.map(|field| field.iter().fold(0, |value, &byte| value << 8 | u64::from(byte)))
    };
    let refusal = if field(8, 8)? != 0 {
        "has a backing file"
    } else if field(4, 4)? >= 3 && field(72, 8)? & QCOW2_EXTERNAL_DATA != 0 {
        "has an external data file"
    } else if field(32, 4)? != 0 {
        "is encrypted"
    } else {
        return check_size(field(24, 8)?);
    };
    Err(Error::input(format!("this qcow2 {refusal}"))
        .hint("if you trust it, make it self-contained with `qemu-img convert -O qcow2`"))
}
