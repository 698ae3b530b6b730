//! Recognises, unpacks and compresses disk files.
//!
//! In this module a plain `io::Error` means that the data is damaged. For any other failure, the
//! `io::Error` wraps one of our own errors.

pub mod archive;
mod pack;
mod sniff;
mod sparse;
mod xz;

use std::io::{self, BufRead, Read};

use flate2::bufread::MultiGzDecoder;
use liblzma::bufread::XzDecoder;
use liblzma::stream::Stream;

pub use self::pack::pack;
pub use self::sniff::{
    DiskFormat, check_raw, compression_of, disk_format, is_truncated, is_web_page, qcow2_size,
    read_head,
};
pub use self::sparse::{DiskSummary, Sink};

/// This is about sixty times the size of a Talos disk.
const MAX_DISK_BYTES: u64 = 256 << 30;
/// This is enough for the dictionary of `xz -9` and the window of `zstd --long`.
const MAX_DECODER_BYTES: u64 = 128 << 20;
/// liblzma counts its own state, of some 64 KiB, along with the dictionary.
const MAX_XZ_BYTES: u64 = MAX_DECODER_BYTES + (1 << 20);
pub const TAR_MAGIC: std::ops::Range<usize> = 257..262;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    None,
    Xz,
    Zstd,
    /// A disk, or a tar archive with the disk as its one file.
    Gzip,
}

/// Decodes all of `input` into `sink`, checking every checksum on the way.
pub fn unpack(compression: Compression, input: &mut dyn BufRead, sink: &Sink) -> io::Result<()> {
    let size = match compression {
        Compression::None => sink.fill(input, 0)?,
        Compression::Xz => xz::unpack(input, sink)?,
        Compression::Zstd => sink.fill(&mut zstd_decoder(input)?, 0).map_err(name_zstd_limit)?,
        Compression::Gzip => {
            let mut decoded = MultiGzDecoder::new(input);
            let mut head = Vec::new();
            decoded.by_ref().take(512).read_to_end(&mut head)?;
            let is_tar = head.get(TAR_MAGIC) == Some(b"ustar");
            let mut whole = head.chain(decoded);
            if is_tar { archive::unpack_disk(whole, sink)? } else { sink.fill(&mut whole, 0)? }
        }
    };
    sink.finish(size)
}

pub fn zstd_decoder<R: BufRead>(input: R) -> io::Result<zstd::Decoder<'static, R>> {
    let mut decoder = zstd::Decoder::with_buffer(input)?;
    decoder.window_log_max(MAX_DECODER_BYTES.ilog2())?;
    Ok(decoder)
}

/// Returns a decoder that reads one xz stream, and leaves whatever follows it in `input`.
pub fn xz_decoder<R: BufRead>(input: R) -> io::Result<XzDecoder<R>> {
    Ok(XzDecoder::new_stream(input, Stream::new_stream_decoder(MAX_XZ_BYTES, 0)?))
}

/// The zstd crate reports its errors only as text.
fn name_zstd_limit(error: io::Error) -> io::Error {
    if error.to_string().contains("too much memory") { decoder_limit() } else { error }
}

fn decoder_limit() -> io::Error {
    crate::error::Error::input("unpacking it would exceed the limit of 128 MiB of decoder memory")
        .hint("compress it with a smaller dictionary, or unpack it yourself")
        .into()
}

fn check_size(bytes: u64) -> crate::error::Result<()> {
    if bytes <= MAX_DISK_BYTES {
        return Ok(());
    }
    Err(crate::error::Error::input("the unpacked disk is larger than the limit of 256 GiB")
        .hint("start from a smaller disk, and grow it with --size"))
}

pub fn damaged(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what)
}
