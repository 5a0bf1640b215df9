//! An open file whose reads and writes are whole, and whose errors name it.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::RawFile;
use crate::error::{Error, Result};
use crate::format::Rejected;

pub(crate) struct File {
    raw: Box<dyn RawFile>,
    path: PathBuf,
}

impl File {
    pub(super) fn new(raw: Box<dyn RawFile>, path: PathBuf) -> Self {
        Self { raw, path }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The bytes in `range`; fewer only where the file ends first.
    pub fn read(&self, range: Range<u64>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; range.end.saturating_sub(range.start) as usize];
        let mut filled = 0;
        while filled < bytes.len() {
            let offset = range.start + filled as u64;
            match self.call("read", |raw| raw.read_at(&mut bytes[filled..], offset))? {
                0 => break,
                count => filled += count,
            }
        }
        bytes.truncate(filled);
        Ok(bytes)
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
    pub fn write_zeros(&self, range: Range<u64>) -> Result<()> {
        // A page at a time, or Linux caches the range in large pages and later syncs each whole.
        static ZEROS: [u8; 4096] = [0; 4096];
        range.clone().step_by(ZEROS.len()).try_for_each(|offset| {
            let len = (range.end - offset).min(ZEROS.len() as u64);
            self.write(&ZEROS[..len as usize], offset)
        })
    }

    pub fn len(&self) -> Result<u64> {
        self.call("stat", |raw| raw.len())
    }

    pub fn cut(&self, len: u64) -> Result<()> {
        self.call("cut", |raw| raw.set_len(len))
    }

    pub fn sync(&self) -> Result<()> {
        self.call("sync", |raw| raw.sync())
    }

    /// Makes what will be read from `offset` on the same as what is on the disk. A killed process
    /// leaves pages that are not yet written, and a failed sync leaves pages that never will be.
    pub fn settle(&self, offset: u64) -> Result<()> {
        self.sync()?;
        self.call("drop the cached pages of", |raw| raw.drop_cache(offset))
    }

    /// Sorts a decoder's verdict on this file's bytes: a value, nothing sound, or an error.
    pub fn accept<T>(&self, decoded: Result<T, Rejected>) -> Result<Option<T>> {
        match decoded {
            Ok(value) => Ok(Some(value)),
            Err(Rejected::Unsound) => Ok(None),
            Err(Rejected::Unknown(feature)) => Err(Error::UnsupportedFormat {
                path: self.path.clone(),
                feature: feature.to_string(),
            }),
        }
    }

    fn call<T>(
        &self,
        operation: &'static str,
        mut call: impl FnMut(&dyn RawFile) -> io::Result<T>,
    ) -> Result<T> {
        with_context(operation, &self.path, || call(&*self.raw))
    }
}

/// Repeats `call` while it is interrupted, and names the operation and the path in its error.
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
