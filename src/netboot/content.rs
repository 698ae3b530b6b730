//! The bytes that the server sends for a name.

use std::borrow::Cow;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;

#[derive(Clone)]
pub enum Content {
    Memory(Bytes),
    /// An open file and its size. Because it is open, it stays readable if the cache is pruned.
    File(Arc<File>, u64),
}

impl Content {
    pub fn size(&self) -> u64 {
        match self {
            Self::Memory(bytes) => bytes.len() as u64,
            Self::File(_, size) => *size,
        }
    }

    /// Reads `length` bytes from `offset`. The result is shorter only at the end of the content.
    pub fn read(&self, offset: u64, length: usize) -> io::Result<Cow<'_, [u8]>> {
        let offset = offset.min(self.size());
        let length = (self.size() - offset).min(length as u64) as usize;
        match self {
            Self::Memory(bytes) => Ok(bytes[offset as usize..][..length].into()),
            Self::File(file, _) => {
                let mut chunk = vec![0; length];
                file.read_exact_at(&mut chunk, offset).map(|()| chunk.into())
            }
        }
    }
}

impl From<String> for Content {
    fn from(text: String) -> Self {
        Self::Memory(text.into())
    }
}
