//! An open file whose reads and writes are whole, and whose errors name it.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use super::unreadable::{BLOCK_BYTES, BadBlocks, is_media_error};
use super::{Access, FileId, Mapping, RawFile};
use crate::error::{Error, Result};
use crate::format::Rejected;
use crate::sys::logger;

pub(crate) struct File {
    raw: Box<dyn RawFile>,
    path: PathBuf,
    bad_blocks: BadBlocks,
    id: OnceLock<FileId>,
    is_locked: bool,
}

impl File {
    pub(super) fn new(raw: Box<dyn RawFile>, path: PathBuf, bad_blocks: BadBlocks) -> Self {
        Self { raw, path, bad_blocks, id: OnceLock::new(), is_locked: false }
    }

    /// Holds the file's [lock](RawFile::try_lock) until it is dropped.
    pub fn locked(mut self, access: Access) -> Result<Self> {
        self.is_locked = self.call("lock", |raw| raw.try_lock(access))?;
        if self.is_locked { Ok(self) } else { Err(Error::Locked { path: self.path.clone() }) }
    }

    pub(super) fn id(&self) -> Result<FileId> {
        if let Some(&id) = self.id.get() {
            return Ok(id);
        }
        let id = self.call("stat", |raw| raw.id())?;
        Ok(*self.id.get_or_init(|| id))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The bytes in `range`; fewer only where the file ends first.
    pub fn read(&self, range: Range<u64>) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.read_ahead(&mut bytes, range.clone(), range.end).map(|()| bytes)
    }

    /// Appends the bytes in `range` to `bytes`. It stops early where the file ends, and at an
    /// unreadable block from the offset `needed` on.
    pub fn read_ahead(&self, bytes: &mut Vec<u8>, range: Range<u64>, needed: u64) -> Result<()> {
        let (old_len, len) = (bytes.len(), range.end.saturating_sub(range.start) as usize);
        bytes
            .try_reserve_exact(len)
            .map_err(|cause| Error::io("read", &self.path, cause.into()))?;
        bytes.resize(old_len + len, 0);
        let filled = self.fill(&mut bytes[old_len..], range.start, needed);
        bytes.truncate(old_len + *filled.as_ref().unwrap_or(&0));
        filled.map(drop)
    }

    fn fill(&self, buffer: &mut [u8], start: u64, needed: u64) -> Result<usize> {
        let end = start + buffer.len() as u64;
        let (mut offset, mut is_narrowed) = (start, false);
        while offset < end {
            // After a failure, one block at a time shows which blocks are at fault.
            let until = if is_narrowed { (offset + 1).next_multiple_of(BLOCK_BYTES) } else { end };
            let rest = &mut buffer[(offset - start) as usize..];
            let wanted = &mut rest[..(until.min(end) - offset) as usize];
            let read = if is_narrowed { Self::read_block } else { Self::read_some };
            match read(self, wanted, offset) {
                Ok(0) => break,
                Ok(count) => {
                    self.bad_blocks.succeeded(self, offset..offset + count as u64);
                    offset += count as u64;
                }
                Err(error) if !is_media_error(&error) => return Err(error),
                Err(_) if !is_narrowed => is_narrowed = true,
                Err(_) if offset >= needed => break,
                Err(error) => {
                    let skipped_to = self.bad_blocks.skip(self, offset..end, error)?;
                    rest[..(skipped_to - offset) as usize].fill(0);
                    offset = skipped_to;
                }
            }
        }
        Ok((offset - start) as usize)
    }

    /// Reads within one block, so that an error is that block's own.
    pub(super) fn read_block(&self, buffer: &mut [u8], offset: u64) -> Result<usize> {
        match self.read_some(buffer, offset) {
            Err(error) if is_media_error(&error) => {
                match self.call("drop the cached pages of", |raw| raw.read_blocks_singly(offset)) {
                    Ok(()) => self.read_some(buffer, offset),
                    Err(advice) if advice.kind() == io::ErrorKind::Unsupported => Err(error),
                    Err(advice) => Err(advice),
                }
            }
            read => read,
        }
    }

    fn read_some(&self, buffer: &mut [u8], offset: u64) -> Result<usize> {
        self.call("read", |raw| raw.read_at(buffer, offset))
    }

    /// Whether some of these bytes were found to be unreadable.
    pub fn is_unreadable(&self, bytes: &Range<u64>) -> bool {
        self.bad_blocks.has_failed(self, bytes)
    }

    #[inline]
    pub fn write(&self, mut bytes: &[u8], mut offset: u64) -> Result<()> {
        while !bytes.is_empty() {
            let count = self.call("write", |raw| match raw.write_at(bytes, offset)? {
                0 => Err(io::ErrorKind::WriteZero.into()),
                count => Ok(count),
            })?;
            bytes = &bytes[count..];
            offset += count as u64;
        }
        Ok(())
    }

    /// Writes real zeros, which take their space now, unlike the hole that `set_len` leaves.
    ///
    /// Linux caches them in pages as large as the writes, and later syncs each page whole. So large
    /// writes suit only a file that will be filled quickly.
    pub fn write_zeros(&self, range: Range<u64>, bytes_per_write: u64) -> Result<()> {
        let zeros = vec![0; bytes_per_write.min(range.end.saturating_sub(range.start)) as usize];
        range.clone().step_by(bytes_per_write as usize).try_for_each(|offset| {
            self.write(&zeros[..(range.end - offset).min(bytes_per_write) as usize], offset)
        })
    }

    pub fn map(&self, bytes: Range<u64>) -> Result<Box<dyn Mapping>> {
        self.call("map", |raw| raw.map(bytes.clone()))
    }

    pub fn len(&self) -> Result<u64> {
        self.call("stat", |raw| raw.len())
    }

    pub(super) fn is_deleted(&self) -> Result<bool> {
        self.call("stat", |raw| raw.is_deleted())
    }

    pub fn truncate(&self, len: u64) -> Result<()> {
        self.call("truncate", |raw| raw.set_len(len))
    }

    /// As [`RawFile::allocate_exactly`].
    pub fn allocate_exactly(&self, bytes: Range<u64>) -> Result<()> {
        self.call("allocate space for", |raw| raw.allocate_exactly(bytes.clone()))
    }

    pub fn sync(&self) -> Result<()> {
        self.call("sync", |raw| raw.sync())
    }

    pub(super) fn drop_cache(&self, offset: u64) -> Result<()> {
        self.call("drop the cached pages of", |raw| raw.drop_cache(offset))
    }

    /// Turns a decoder's verdict on this file's bytes into a value, `None` for corruption, or an
    /// error.
    pub fn accept<T>(&self, decoded: Result<T, Rejected>) -> Result<Option<T>> {
        decoded.map(Some).or_else(|rejected| rejected.into_error(&self.path).map_or(Ok(None), Err))
    }

    #[inline]
    fn call<T>(
        &self,
        operation: &'static str,
        mut call: impl FnMut(&dyn RawFile) -> io::Result<T>,
    ) -> Result<T> {
        with_context(operation, &self.path, || call(&*self.raw))
    }
}

impl Drop for File {
    /// Closing is not enough, because a forked child shares the lock until its exec. For the same
    /// reason that child must leave the lock alone.
    fn drop(&mut self) {
        if self.is_locked
            && !self.bad_blocks.runtime.is_forked()
            && let Err(error) = self.call("unlock", |raw| raw.unlock())
        {
            logger::warn!("{error}");
        }
    }
}

/// Repeats `call` while it is interrupted, and names the operation and the path in its error.
#[inline]
pub(super) fn with_context<T>(
    operation: &'static str,
    path: &Path,
    mut call: impl FnMut() -> io::Result<T>,
) -> Result<T> {
    loop {
        match call() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result.map_err(|error| Error::io(operation, path, error)),
        }
    }
}
