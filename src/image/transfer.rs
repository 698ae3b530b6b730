//! Hashes, copies and unpacks a file in one pass over its bytes.

use std::fs::File;
use std::io::{self, BufRead, Read};
use std::path::Path;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread;

use bytes::{Buf, Bytes};
use sha2::{Digest as _, Sha256};

use crate::error::{Error, IoContext, Result};
use crate::files::StagedFile;
use crate::http::{Download, Failure};
use crate::model::Fingerprint;
use crate::progress::Task;
use crate::{interrupt, process};

const FILE_CHUNK: u64 = 256 << 10;
const QUEUED_CHUNKS: usize = 16;

pub enum TransferError {
    Network(Failure),
    /// The bytes arrived, but are not a valid file.
    Damaged(String),
    Fatal(Error),
}

impl From<Error> for TransferError {
    fn from(error: Error) -> Self {
        Self::Fatal(error)
    }
}

pub enum ByteSource<'a> {
    Network(Box<Download>),
    File(File, &'a Path),
}

impl<'a> ByteSource<'a> {
    pub fn open(path: &'a Path) -> Result<Self> {
        Ok(Self::File(File::open(path).cannot("read", path)?, path))
    }

    pub fn size(&self) -> Option<u64> {
        match self {
            Self::Network(download) => download.size(),
            Self::File(file, _) => file.metadata().ok().map(|metadata| metadata.len()),
        }
    }

    /// Returns the next chunk, which is empty at the end of the input.
    fn next(&mut self) -> Result<Bytes, TransferError> {
        interrupt::check()?;
        match self {
            Self::Network(download) => loop {
                match process::wait(interrupt::abortable(download.chunk()))? {
                    Ok(Some(chunk)) if chunk.is_empty() => {}
                    next => {
                        return next.map(Option::unwrap_or_default).map_err(TransferError::Network);
                    }
                }
            },
            Self::File(file, path) => {
                let mut chunk = Vec::with_capacity(FILE_CHUNK as usize);
                file.take(FILE_CHUNK).read_to_end(&mut chunk).cannot("read", path)?;
                Ok(chunk.into())
            }
        }
    }
}

/// Reads all of `input` and passes it to `consume`. Meanwhile another thread hashes the bytes and
/// writes them to `copies`. A plain I/O error from `consume` means that the bytes are damaged.
pub fn run(
    input: ByteSource,
    copies: &[&StagedFile],
    task: &Task,
    consume: impl FnOnce(&mut dyn BufRead) -> io::Result<()>,
) -> Result<Fingerprint, TransferError> {
    run_boxed(input, copies, task, Box::new(consume))
}

type Consumer<'a> = Box<dyn FnOnce(&mut dyn BufRead) -> io::Result<()> + 'a>;

/// This function is not generic, so the thread code is compiled once for all callers.
fn run_boxed(
    input: ByteSource,
    copies: &[&StagedFile],
    task: &Task,
    consume: Consumer,
) -> Result<Fingerprint, TransferError> {
    let (sender, chunks) = sync_channel(QUEUED_CHUNKS);
    thread::scope(|scope| {
        let no_thread = || Error::failed("a worker thread failed");
        let recorder = thread::Builder::new().spawn_scoped(scope, || record(chunks, copies));
        let recorder = recorder.map_err(|_| no_thread())?;
        let mut reader =
            Reader { input, sender, task, chunk: Bytes::new(), position: 0, fault: None };
        let consumed = consume(&mut reader).and_then(|()| reader.skip_rest());
        let Reader { sender, fault, .. } = reader;
        drop(sender);
        let fingerprint = recorder.join().map_err(|_| no_thread())??;
        match (fault, consumed) {
            (Some(fault), _) => Err(fault),
            (None, Ok(())) => Ok(fingerprint),
            (None, Err(error)) => Err(match Error::from_io(&error) {
                Some(ours) => TransferError::Fatal(ours),
                None if error.kind() == io::ErrorKind::UnexpectedEof => {
                    TransferError::Damaged("it ends too early".into())
                }
                None => TransferError::Damaged(error.to_string()),
            }),
        }
    })
}

fn record(chunks: Receiver<Bytes>, copies: &[&StagedFile]) -> Result<Fingerprint> {
    let (mut hasher, mut size) = (Sha256::new(), 0);
    for chunk in chunks {
        hasher.update(&chunk);
        for copy in copies {
            copy.write_at(size, &chunk)?;
        }
        size += chunk.len() as u64;
    }
    Ok(Fingerprint { sha256: hasher.into(), size })
}

struct Reader<'a> {
    input: ByteSource<'a>,
    sender: SyncSender<Bytes>,
    task: &'a Task,
    chunk: Bytes,
    position: u64,
    /// The input's own error. It is kept here because decoders rewrite the errors that pass through
    /// them.
    fault: Option<TransferError>,
}

impl Reader<'_> {
    fn skip_rest(&mut self) -> io::Result<()> {
        while !self.fill_buf()?.is_empty() {
            self.chunk.clear();
        }
        Ok(())
    }
}

impl BufRead for Reader<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.chunk.is_empty() {
            self.chunk = self.input.next().map_err(|fault| {
                self.fault.get_or_insert(fault);
                io::ErrorKind::BrokenPipe
            })?;
            self.sender.send(self.chunk.clone()).map_err(|_| io::ErrorKind::BrokenPipe)?;
            self.position += self.chunk.len() as u64;
            self.task.reach(self.position);
        }
        Ok(&self.chunk)
    }

    fn consume(&mut self, count: usize) {
        self.chunk.advance(count);
    }
}

impl Read for Reader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}
