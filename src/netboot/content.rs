//! The bytes behind a served name.

use std::borrow::Cow;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;

#[derive(Clone)]
pub enum Content {
    Memory(Bytes),
    /// With its size. Being open, it outlives a pruning of the cache.
    File(Arc<File>, u64),
}

impl Content {
    pub fn size(&self) -> u64 {
        match self {
            Self::Memory(bytes) => bytes.len() as u64,
            Self::File(_, size) => *size,
        }
    }

    /// Shorter only at the end.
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
