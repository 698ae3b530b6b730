//! Decodes one xz block by passing it to liblzma as a stream of its own. That way liblzma checks
//! the block exactly as it would inside the whole file.

use std::io;

use liblzma::stream::{self, Action, Status, Stream};

use super::frame::{Index, Sizes, StreamHeader};
use crate::image::disk::sparse::is_zero;
use crate::image::disk::{MAX_XZ_BYTES, Sink, damaged, decoder_limit};

/// Small enough to stay in the processor's cache between decoding and writing.
pub const BUFFER: usize = 256 << 10;

pub struct BlockDecoder<'a> {
    decoder: Stream,
    stream: StreamHeader,
    sink: &'a Sink<'a>,
    offset: u64,
    buffer: &'a mut [u8],
    filled: usize,
    only_zeros: bool,
}

impl<'a> BlockDecoder<'a> {
    pub fn new(
        stream: StreamHeader,
        sink: &'a Sink,
        offset: u64,
        buffer: &'a mut [u8],
    ) -> io::Result<Self> {
        let flags = stream::TELL_UNSUPPORTED_CHECK;
        let decoder = Stream::new_stream_decoder(MAX_XZ_BYTES, flags).map_err(explain)?;
        let mut this = Self { decoder, stream, sink, offset, buffer, filled: 0, only_zeros: true };
        this.feed(&stream.0)?;
        Ok(this)
    }

    /// Returns whether the stream has ended.
    pub fn feed(&mut self, mut bytes: &[u8]) -> io::Result<bool> {
        while !bytes.is_empty() {
            let before = (self.decoder.total_in(), self.decoder.total_out());
            let room = &mut self.buffer[self.filled..];
            let status = self.decoder.process(bytes, room, Action::Run).map_err(explain)?;
            let consumed = (self.decoder.total_in() - before.0) as usize;
            let produced = (self.decoder.total_out() - before.1) as usize;
            bytes = &bytes[consumed..];
            self.filled += produced;
            if self.filled == self.buffer.len() {
                self.flush()?;
            }
            match status {
                Status::StreamEnd if bytes.is_empty() => return Ok(true),
                _ if consumed + produced == 0 => return Err(damaged("corrupt xz block")),
                _ => {}
            }
        }
        Ok(false)
    }

    pub fn unpacked(&self) -> u64 {
        self.decoder.total_out()
    }

    /// Checks that the block ended and had these sizes. Returns whether it was all zeros.
    pub fn finish(mut self, sizes: Sizes) -> io::Result<bool> {
        let mut index = Index::default();
        index.push(sizes)?;
        if !self.feed(&index.ending(self.stream))? {
            return Err(damaged("corrupt xz block"));
        }
        self.flush().map(|()| self.only_zeros)
    }

    fn flush(&mut self) -> io::Result<()> {
        let bytes = &self.buffer[..self.filled];
        self.only_zeros = self.only_zeros && is_zero(bytes);
        self.sink.write_at(self.offset, bytes)?;
        self.offset += self.filled as u64;
        self.filled = 0;
        Ok(())
    }
}

fn explain(error: stream::Error) -> io::Error {
    match error {
        stream::Error::MemLimit => decoder_limit(),
        stream::Error::Data => damaged("corrupt xz block"),
        other => damaged(&format!("xz: {other}")),
    }
}
