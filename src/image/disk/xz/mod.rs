//! Unpacks xz about as fast as it can be read.
//!
//! The Factory's xz is a series of independent 1 MiB blocks, and each block's header gives its
//! sizes. Nineteen blocks in twenty hold only zeros, and compress to the same few bytes.
//!
//! So this module splits the input into blocks as it arrives. A block that equals a known all-zero
//! block becomes a hole without being decoded. The other blocks are decoded in parallel. A block
//! that has no sizes, or is too large to buffer, is decoded as a stream.

mod block;
mod frame;

use std::io::{self, BufRead};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Mutex};
use std::thread;

use self::block::{BUFFER, BlockDecoder};
use self::frame::{BlockHeader, Index, Sizes, StreamHeader};
use super::{Sink, check_size, damaged};

const MAX_WORKERS: usize = 4;
/// The largest block that is buffered. Together with the number of workers and the length of their
/// queue, it limits the memory that blocks take.
const MAX_BUFFERED_BLOCK: u64 = 2 << 20;
/// Only a block this small is likely to be all zeros.
const MAX_ZERO_BLOCK: usize = 16 << 10;

struct Block {
    stream: StreamHeader,
    bytes: Vec<u8>,
    sizes: Sizes,
    offset: u64,
}

impl Block {
    /// Decodes the block into `sink`, and returns whether it was all zeros.
    fn decode(&self, sink: &Sink, buffer: &mut [u8]) -> io::Result<bool> {
        let mut decoder = BlockDecoder::new(self.stream, sink, self.offset, buffer)?;
        decoder.feed(&self.bytes)?;
        decoder.finish(self.sizes)
    }
}

/// Returns the unpacked size.
pub fn unpack(input: &mut dyn BufRead, sink: &Sink) -> io::Result<u64> {
    let workers = thread::available_parallelism().map_or(1, usize::from).min(MAX_WORKERS);
    let (queue, blocks) = sync_channel(workers);
    let blocks = Arc::new(Mutex::new(blocks));
    let failure = Mutex::new(None);
    let framed = thread::scope(|scope| {
        for blocks in vec![blocks; workers] {
            let failure = &failure;
            thread::Builder::new().spawn_scoped(scope, move || {
                if let (Err(error), Ok(mut failure)) = (work(&blocks, sink), failure.lock()) {
                    failure.get_or_insert(error);
                }
            })?;
        }
        let buffer = vec![0; BUFFER];
        Framer { input, sink, queue, failure: &failure, buffer, zero_block: None, offset: 0 }.run()
    });
    failure.into_inner().ok().flatten().map_or(framed, Err)
}

fn work(blocks: &Mutex<Receiver<Block>>, sink: &Sink) -> io::Result<()> {
    let mut buffer = vec![0; BUFFER];
    while let Some(block) = blocks.lock().ok().and_then(|blocks| blocks.recv().ok()) {
        block.decode(sink, &mut buffer)?;
    }
    Ok(())
}

struct Framer<'a> {
    input: &'a mut dyn BufRead,
    sink: &'a Sink<'a>,
    queue: SyncSender<Block>,
    failure: &'a Mutex<Option<io::Error>>,
    buffer: Vec<u8>,
    /// The last block that was decoded, checked and found to be all zeros.
    zero_block: Option<Block>,
    offset: u64,
}

impl Framer<'_> {
    fn run(mut self) -> io::Result<u64> {
        loop {
            self.stream()?;
            if !frame::skip_padding(self.input)? {
                return Ok(self.offset);
            }
        }
    }

    fn stream(&mut self) -> io::Result<()> {
        let stream = StreamHeader::read(self.input)?;
        let mut index = Index::default();
        while let Some(header) = BlockHeader::read(self.input, stream)? {
            let sizes = match header.sizes {
                Some(sizes) if sizes.unpadded <= MAX_BUFFERED_BLOCK => {
                    check_size(self.offset.saturating_add(sizes.unpacked))?;
                    self.buffered_block(stream, header.bytes, sizes).map(|()| sizes)?
                }
                _ => self.streamed_block(stream, header.bytes)?,
            };
            index.push(sizes)?;
            self.offset += sizes.unpacked;
        }
        let (expected, mut found) = (index.ending(stream), Vec::new());
        frame::append(self.input, expected.len() as u64, &mut found)?;
        (found == expected).then_some(()).ok_or_else(|| damaged("bad xz index"))
    }

    fn buffered_block(
        &mut self,
        stream: StreamHeader,
        header: Vec<u8>,
        sizes: Sizes,
    ) -> io::Result<()> {
        let mut bytes = header;
        frame::append(
            self.input,
            sizes.unpadded.next_multiple_of(4) - bytes.len() as u64,
            &mut bytes,
        )?;
        let block = Block { stream, bytes, sizes, offset: self.offset };
        if block.bytes.len() > MAX_ZERO_BLOCK {
            let is_healthy = self.failure.lock().is_ok_and(|failure| failure.is_none());
            if !is_healthy || self.queue.send(block).is_err() {
                return Err(damaged("an earlier xz block failed"));
            }
            return Ok(());
        }
        let is_repeat = |zero: &Block| zero.stream == stream && zero.bytes == block.bytes;
        if !self.zero_block.as_ref().is_some_and(is_repeat)
            && block.decode(self.sink, &mut self.buffer)?
        {
            self.zero_block = Some(block);
        }
        Ok(())
    }

    fn streamed_block(&mut self, stream: StreamHeader, header: Vec<u8>) -> io::Result<Sizes> {
        let mut decoder = BlockDecoder::new(stream, self.sink, self.offset, &mut self.buffer)?;
        let (mut bytes, mut length, mut more) = (header, 0, true);
        while more {
            more = frame::read_chunk(self.input, &mut bytes)?;
            decoder.feed(&bytes)?;
            length += bytes.len() as u64;
            bytes.clear();
        }
        let padding = length.next_multiple_of(4) - length;
        frame::append(self.input, padding + stream.check_bytes(), &mut bytes)?;
        decoder.feed(&bytes)?;
        let sizes = Sizes { unpadded: length + stream.check_bytes(), unpacked: decoder.unpacked() };
        decoder.finish(sizes).map(|_| sizes)
    }
}

#[cfg(test)]
mod tests;
