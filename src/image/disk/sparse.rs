//! Writes a disk as a sparse file, with holes where it is zero.

use std::io::{self, Read};
use std::sync::Mutex;

use super::check_size;
use super::sniff::HEAD_BYTES;
use crate::error::IoContext;
use crate::files::StagedFile;
use crate::interrupt;

const PAGE: usize = 4096;
const BUFFER: usize = 256 << 10;
static ZEROS: [u8; PAGE] = [0; PAGE];

/// Receives unpacked data. It writes the data to an empty file, or only inspects it if there is no
/// file. Threads may share it.
pub struct Sink<'a> {
    staged: Option<&'a StagedFile>,
    summary: Mutex<DiskSummary>,
}

/// The facts that identify a disk's format. They are collected even if the disk is not written to a
/// file.
#[derive(Clone, Default)]
pub struct DiskSummary {
    pub head: Vec<u8>,
    pub size: u64,
    pub has_vhd_footer: bool,
}

impl DiskSummary {
    /// Takes note of one write. Writes may come in any order, and runs of zeros may be left out.
    fn record(&mut self, offset: u64, bytes: &[u8]) {
        let end = offset + bytes.len() as u64;
        if end > self.size {
            self.size = end;
            let footer = bytes.last_chunk::<512>();
            self.has_vhd_footer = footer.is_some_and(|footer| footer.starts_with(b"conectix"));
        }
        self.head.resize(self.size.min(HEAD_BYTES) as usize, 0);
        if offset < HEAD_BYTES {
            let room = &mut self.head[offset as usize..];
            let count = room.len().min(bytes.len());
            room[..count].copy_from_slice(&bytes[..count]);
        }
    }
}

pub fn is_zero(bytes: &[u8]) -> bool {
    bytes.chunks(PAGE).all(|page| page == &ZEROS[..page.len()])
}

impl<'a> Sink<'a> {
    pub fn new(staged: Option<&'a StagedFile>) -> Self {
        Self { staged, summary: Mutex::default() }
    }

    pub fn summary(&self) -> DiskSummary {
        self.summary.lock().map(|summary| summary.clone()).unwrap_or_default()
    }

    fn note(&self, offset: u64, bytes: &[u8]) {
        self.summary.lock().map(|mut summary| summary.record(offset, bytes)).ok();
    }

    pub fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        interrupt::check()?;
        check_size(offset + bytes.len() as u64)?;
        self.note(offset, bytes);
        let Some(staged) = self.staged else { return Ok(()) };
        let mut done = 0;
        while done < bytes.len() {
            let run = |from: usize, zero: bool| -> usize {
                let pages = bytes[from..].chunks(PAGE);
                pages.take_while(|page| is_zero(page) == zero).map(<[u8]>::len).sum()
            };
            let start = done + run(done, true);
            done = start + run(start, false);
            staged.write_at(offset + start as u64, &bytes[start..done])?;
        }
        Ok(())
    }

    /// Writes all of `input` from `offset` on, and returns where it ended.
    pub fn fill(&self, input: &mut (impl Read + ?Sized), mut offset: u64) -> io::Result<u64> {
        let mut buffer = vec![0; BUFFER];
        loop {
            // Fill the whole buffer, so that our pages stay aligned with the file system's.
            let mut filled = 0;
            while filled < BUFFER
                && let count @ 1.. = input.read(&mut buffer[filled..])?
            {
                filled += count;
            }
            self.write_at(offset, &buffer[..filled])?;
            offset += filled as u64;
            if filled < BUFFER {
                return Ok(offset);
            }
        }
    }

    /// Sets the file's length. A hole at the end would otherwise leave the file too short.
    pub fn finish(&self, size: u64) -> io::Result<()> {
        check_size(size)?;
        self.note(size, &[]);
        let Some(staged) = self.staged else { return Ok(()) };
        Ok(staged.file.set_len(size).cannot("write", &staged.path)?)
    }
}
