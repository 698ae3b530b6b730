//! Small files with the same structure as the Factory's. They follow the formats' specifications
//! and Talos's imager. None of them boots.

use serde_json::json;
use sha2::{Digest, Sha256};

use super::disk::{self, random_bytes, sha256};

/// The size of each ISO, kernel and UKI.
pub const FILE_BYTES: usize = 200_000;
const PE_START: usize = 0x80;
const PE_OPTIONAL: usize = PE_START + 24;
const PE_SIGNATURE_ENTRY: usize = PE_OPTIONAL + 144;
const PE_HEADERS: usize = 0x400;
const SIGNATURE_BYTES: usize = 320;

fn put(file: &mut [u8], at: usize, bytes: &[u8]) {
    file[at..at + bytes.len()].copy_from_slice(bytes);
}

fn put_u32(file: &mut [u8], at: usize, value: usize) {
    put(file, at, &(value as u32).to_le_bytes());
}

pub fn iso(seed: &str) -> Vec<u8> {
    let (mut iso, blocks) = (random_bytes(seed, FILE_BYTES), (FILE_BYTES / 2048) as u32);
    iso[..19 * 2048].fill(0);
    put(&mut iso, 16 * 2048, b"\x01CD001\x01");
    put(&mut iso, 16 * 2048 + 80, &[blocks.to_le_bytes(), blocks.to_be_bytes()].concat());
    put(&mut iso, 16 * 2048 + 128, &[0, 8, 8, 0]);
    put(&mut iso, 17 * 2048, b"\x00CD001\x01EL TORITO SPECIFICATION");
    put(&mut iso, 18 * 2048, b"\xFFCD001\x01");
    iso
}

/// A PE program of `length` bytes. Its last section fills the space that the others leave.
fn program(seed: &str, arch: &str, sections: &[&str], length: usize) -> Vec<u8> {
    let mut file = random_bytes(seed, length);
    file[..PE_HEADERS].fill(0);
    put(&mut file, 0, b"MZ");
    put_u32(&mut file, 0x3C, PE_START);
    put(&mut file, PE_START, if arch == "arm64" { b"PE\0\0\x64\xAA" } else { b"PE\0\0\x64\x86" });
    (file[PE_START + 6], file[PE_START + 20]) = (sections.len() as u8, 160);
    put(&mut file, PE_OPTIONAL, &[0x0B, 0x02]);
    put_u32(&mut file, PE_OPTIONAL + 60, PE_HEADERS);
    put_u32(&mut file, PE_OPTIONAL + 108, 6);
    for (index, name) in sections.iter().enumerate() {
        let (header, offset) = (PE_OPTIONAL + 160 + 40 * index, PE_HEADERS + 512 * index);
        put(&mut file, header, name.as_bytes());
        let is_last = index + 1 == sections.len();
        put_u32(&mut file, header + 16, if is_last { length - offset } else { 512 });
        put_u32(&mut file, header + 20, offset);
    }
    file
}

/// On arm64, a self-extracting kernel has a different header than a plain one.
pub fn kernel(seed: &str, arch: &str, unpacks_itself: bool, length: usize) -> Vec<u8> {
    let mut file = program(seed, arch, &[".text", ".data"], length);
    match arch {
        "arm64" if unpacks_itself => put(&mut file, 4, b"zimg"),
        "arm64" => put(&mut file, 0x38, b"ARM\x64"),
        _ => {
            file[0x1F1] = 1;
            put_u32(&mut file, 0x1F4, (length - 1024) / 16);
            put(&mut file, 0x1FE, b"\x55\xAA\xEB\x6AHdrS");
        }
    }
    file
}

/// A signed UKI gets only the part of a signature that holds the Authenticode digest.
pub fn uki(seed: &str, arch: &str, is_signed: bool) -> Vec<u8> {
    let sections = [".text", ".osrel", ".cmdline", ".initrd", ".linux"];
    if !is_signed {
        return program(seed, arch, &sections, FILE_BYTES);
    }
    let mut file = program(seed, arch, &sections, FILE_BYTES - SIGNATURE_BYTES);
    let (checksum, entry) = (PE_OPTIONAL + 64, PE_SIGNATURE_ENTRY);
    let covered = [&file[..checksum], &file[checksum + 4..entry], &file[entry + 8..]].concat();
    put_u32(&mut file, entry, FILE_BYTES - SIGNATURE_BYTES);
    put_u32(&mut file, entry + 4, SIGNATURE_BYTES);
    file.extend((SIGNATURE_BYTES as u32).to_le_bytes());
    file.extend(b"\x00\x02\x02\x00\x30\x31\x30\x0D\x06\x09\x60\x86\x48\x01\x65\x03\x04\x02\x01");
    file.extend([&[5, 0, 4, 32][..], &Sha256::digest(covered)].concat());
    file.resize(FILE_BYTES, 0);
    file
}

/// Writes the format of `cpio -H newc`.
pub fn cpio(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = Vec::new();
    for (name, contents) in files.iter().chain([&("TRAILER!!!", &[][..])]) {
        let fields = [0, 0o100_644, 0, 0, 1, 0, contents.len(), 0, 0, 0, 0, name.len() + 1, 0];
        let fields = fields.map(|field| format!("{field:08X}")).concat();
        for part in [format!("070701{fields}{name}\0").as_bytes(), contents] {
            archive.extend(part);
            archive.resize(archive.len().next_multiple_of(4), 0);
        }
    }
    archive.resize(archive.len().next_multiple_of(512), 0);
    archive
}

/// Three concatenated archives: the microcode, Talos, and the extensions.
pub fn initramfs(seed: &str, compress: fn(&[u8]) -> Vec<u8>) -> Vec<u8> {
    [
        cpio(&[("kernel/x86/microcode/GenuineIntel.bin", &random_bytes(seed, 1001))]),
        compress(&cpio(&[("init", b"ELF"), ("rootfs.sqsh", &random_bytes(seed, 50_000))])),
        compress(&cpio(&[
            ("0.sqsh", &random_bytes(seed, 2000)),
            ("extensions.yaml", b"layers: []\n"),
        ])),
    ]
    .concat()
}

pub fn ova(raw: &[u8]) -> Vec<u8> {
    let (ovf, vmdk) = (b"<?xml version=\"1.0\"?><Envelope/>", [b"KDMV", &*disk::gz(raw)].concat());
    let manifest =
        format!("SHA256(disk.vmdk)= {}\nSHA256(disk.ovf)= {}\n", sha256(&vmdk), sha256(ovf));
    disk::tar(&[("disk.ovf", ovf), ("disk.mf", manifest.as_bytes()), ("disk.vmdk", &vmdk)])
}

/// A container image in the tar layout that go-containerregistry writes.
pub fn installer(seed: &str, arch: &str) -> Vec<u8> {
    let layer = disk::tar(&[("usr/install/vmlinuz.efi", &random_bytes(seed, FILE_BYTES))]);
    let rootfs = json!({"type": "layers", "diff_ids": [format!("sha256:{}", sha256(&layer))]});
    let config = json!({"architecture": arch, "os": "linux", "rootfs": rootfs}).to_string();
    let layer = disk::gz(&layer);
    let (config_name, layer_name) =
        (format!("sha256:{}", sha256(&config)), format!("{}.tar.gz", sha256(&layer)));
    let manifest = json!([{"Config": config_name, "RepoTags": null, "Layers": [layer_name]}]);
    disk::tar(&[
        (&config_name, config.as_bytes()),
        (&layer_name, &layer),
        ("manifest.json", manifest.to_string().as_bytes()),
    ])
}
