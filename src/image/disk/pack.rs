//! Compresses a raw disk locally, into the formats that otherwise come compressed from the Factory.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use liblzma::stream::{Check, MtStreamBuilder};
use liblzma::write::XzEncoder;

use crate::error::{IoContext, Result};
use crate::files::StagedFile;
use crate::interrupt;
use crate::model::Format;
use crate::progress::Task;

const XZ_THREADS: usize = 4;

/// Compresses `raw` as raw.xz, raw.zst or tar.gz. Any other format gives raw.gz.
pub fn pack(raw: &StagedFile, format: Format, packed: &StagedFile, task: &Task) -> Result<()> {
    let file = File::open(&raw.path).cannot("read", &raw.path)?;
    let size = file.metadata().cannot("read", &raw.path)?.len();
    task.transfer("compressing", Some(size));
    let disk = BufReader::with_capacity(1 << 20, ProgressReader { file, task, position: 0 });
    encode(disk, size, format, &packed.file).cannot("write", &packed.path)
}

fn encode(mut disk: impl Read, size: u64, format: Format, out: impl Write) -> io::Result<()> {
    match format {
        Format::RawXz => {
            // These are the Factory's settings. They give the blocks that our decoder unpacks
            // fastest.
            let threads = std::thread::available_parallelism()?.get().min(XZ_THREADS) as u32;
            let stream =
                MtStreamBuilder::new().preset(0).check(Check::Crc64).threads(threads).encoder()?;
            let mut encoder = XzEncoder::new_stream(out, stream);
            io::copy(&mut disk, &mut encoder)?;
            encoder.finish().map(drop)
        }
        Format::RawZst => {
            let mut encoder = zstd::Encoder::new(out, zstd::DEFAULT_COMPRESSION_LEVEL)?;
            encoder.include_checksum(true)?;
            io::copy(&mut disk, &mut encoder)?;
            encoder.finish().map(drop)
        }
        Format::TarGz => {
            // Google Cloud accepts only a GNU tar whose file is called `disk.raw`.
            let mut header = tar::Header::new_gnu();
            header.set_entry_type(tar::EntryType::Regular);
            header.set_size(size);
            header.set_mode(0o644);
            header.set_uid(0);
            header.set_gid(0);
            let mut archive = tar::Builder::new(GzEncoder::new(out, Compression::new(2)));
            archive.append_data(&mut header, "disk.raw", disk)?;
            archive.into_inner()?.finish().map(drop)
        }
        _ => {
            let mut encoder = GzEncoder::new(out, Compression::new(2));
            io::copy(&mut disk, &mut encoder)?;
            encoder.finish().map(drop)
        }
    }
}

struct ProgressReader<'a> {
    file: File,
    task: &'a Task,
    position: u64,
}

impl Read for ProgressReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        interrupt::check()?;
        let count = self.file.read(buffer)?;
        self.position += count as u64;
        self.task.reach(self.position);
        Ok(count)
    }
}
