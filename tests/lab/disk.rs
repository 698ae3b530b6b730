//! Small disk images that are sparse like Talos's, and functions that compress them as the Factory
//! does.

use std::io::Write;

use liblzma::stream::{Check, MtStreamBuilder};
use sha2::{Digest, Sha256};

pub const DISK_BYTES: usize = 8 << 20;
const CLUSTER: usize = 64 << 10;

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn random_bytes(seed: &str, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(u64::from_str_radix(&sha256(seed)[..16], 16).unwrap())
        .fill(&mut bytes);
    bytes
}

/// A disk of mostly zeros. It has two stretches of incompressible data, and ends in zeros.
pub fn raw(seed: &str) -> Vec<u8> {
    let mut disk = vec![0; DISK_BYTES];
    disk[70_000..370_000].copy_from_slice(&random_bytes(seed, 300_000));
    disk[5_200_000..5_300_000].copy_from_slice(&random_bytes(seed, 100_000));
    disk
}

/// Compresses as `xz -0 -T0` does.
pub fn xz(bytes: &[u8]) -> Vec<u8> {
    let stream = MtStreamBuilder::new().preset(0).check(Check::Crc64).encoder().unwrap();
    let mut encoder = liblzma::write::XzEncoder::new_stream(Vec::new(), stream);
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn zst(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
    encoder.include_checksum(true).unwrap();
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn gz(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// Builds a tar archive. It writes the file names unchanged, even unsafe ones that the tar crate
/// would refuse.
pub fn tar(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, contents) in files {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_size(contents.len() as u64);
        header.set_cksum();
        archive.append(&header, *contents).unwrap();
    }
    archive.into_inner().unwrap()
}

/// Builds a valid qcow2 from a disk of up to 512 MiB, so that tests do not need qemu-img for that.
pub fn qcow2(disk: &[u8]) -> Vec<u8> {
    const COPIED: u64 = 1 << 63;
    let [refcount_table, refcounts, l1, l2] = [1, 2, 3, 4].map(|cluster| cluster * CLUSTER);
    let mut image = vec![0; 5 * CLUSTER];
    let put = |image: &mut Vec<u8>, at: usize, bytes: usize, value: u64| {
        image[at..at + bytes].copy_from_slice(&value.to_be_bytes()[8 - bytes..]);
    };
    for (at, bytes, value) in [
        (0, 4, 0x5146_49FB),
        (4, 4, 3),
        (20, 4, CLUSTER.ilog2().into()),
        (24, 8, disk.len() as u64),
        (36, 4, 1),
        (40, 8, l1 as u64),
        (48, 8, refcount_table as u64),
        (56, 4, 1),
        (96, 4, 4),
        (100, 4, 104),
        (refcount_table, 8, refcounts as u64),
        (l1, 8, l2 as u64 | COPIED),
    ] {
        put(&mut image, at, bytes, value);
    }
    for (index, cluster) in disk.chunks(CLUSTER).enumerate() {
        if *cluster != [0; CLUSTER] {
            let offset = image.len() as u64;
            put(&mut image, l2 + 8 * index, 8, offset | COPIED);
            image.extend_from_slice(cluster);
        }
    }
    for cluster in 0..image.len() / CLUSTER {
        put(&mut image, refcounts + 2 * cluster, 2, 1);
    }
    image
}
