//! Writing a disk with holes where it is zero.

use std::io::{self, Read};

use super::check_size;
use crate::error::IoContext;
use crate::files::Draft;
use crate::interrupt;

const PAGE: usize = 4096;
const BUFFER: usize = 256 << 10;
static ZEROS: [u8; PAGE] = [0; PAGE];

/// An empty file to unpack into, or none to only check the data. Threads may share it.
pub struct Sink<'a>(pub Option<&'a Draft>);

pub fn is_zero(bytes: &[u8]) -> bool {
    bytes.chunks(PAGE).all(|page| page == &ZEROS[..page.len()])
}

impl Sink<'_> {
    pub fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        interrupt::check()?;
        check_size(offset + bytes.len() as u64)?;
        let Some(draft) = self.0 else { return Ok(()) };
        let mut done = 0;
        while done < bytes.len() {
            let run = |from: usize, zero: bool| -> usize {
                let pages = bytes[from..].chunks(PAGE);
                pages.take_while(|page| is_zero(page) == zero).map(<[u8]>::len).sum()
            };
            let start = done + run(done, true);
            done = start + run(start, false);
            draft.write_at(offset + start as u64, &bytes[start..done])?;
        }
        Ok(())
    }

    /// Writes all of `input` from `offset` on, and returns where it ended.
    pub fn fill(&self, input: &mut (impl Read + ?Sized), mut offset: u64) -> io::Result<u64> {
        let mut buffer = vec![0; BUFFER];
        loop {
            // Whole buffers keep our pages in step with the file system's.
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

    /// Gives the file its length, which a final hole would not.
    pub fn finish(&self, size: u64) -> io::Result<()> {
        check_size(size)?;
        let Some(draft) = self.0 else { return Ok(()) };
        Ok(draft.file.set_len(size).cannot("write", &draft.path)?)
    }
}
