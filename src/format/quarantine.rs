//! The `.bad` files: copies of the corrupted bytes that the reader skipped.

use std::collections::BTreeMap;

use crate::error::Result;
use crate::format::names::FileName;
use crate::format::position::SegmentNumber;
use crate::sys::Directory;

/// The most that a queue's `.bad` files hold together.
pub(crate) const MAX_BYTES: u64 = 256 << 10;
const MAX_FILES: usize = 16;

#[derive(Default)]
pub(crate) struct Quarantine {
    /// Never less than the true lengths.
    lens: BTreeMap<SegmentNumber, u64>,
}

impl Quarantine {
    /// Measures the `.bad` files among `files`. One that cannot be measured counts as empty until
    /// it is next written or removed.
    pub fn measure(directory: &Directory, files: &[FileName]) -> Self {
        let mut lens = BTreeMap::new();
        for &name in files {
            if let FileName::Bad(segment) = name {
                let failed = |error: &_| directory.housekeeping_failed(error, log::Level::Warn);
                let stat = directory.stat(name).inspect_err(failed).ok().flatten();
                lens.insert(segment, stat.map_or(0, |stat| stat.len));
            }
        }
        Self { lens }
    }

    pub fn bytes(&self) -> u64 {
        self.lens.values().sum()
    }

    /// Appends as much of `bytes` to `segment`'s file as the limits allow. Older files are removed.
    pub fn keep(
        &mut self,
        directory: &Directory,
        segment: SegmentNumber,
        bytes: &[u8],
    ) -> Result<()> {
        let offset = self.lens.get(&segment).copied().unwrap_or(0);
        let len = MAX_BYTES.saturating_sub(offset).min(bytes.len() as u64);
        while self.bytes() + len > MAX_BYTES || self.lens.len() >= MAX_FILES {
            match self.lens.keys().find(|&&other| other != segment) {
                Some(&oldest) => self.remove(directory, oldest)?,
                None => break,
            }
        }
        let file = directory.open_or_create(FileName::Bad(segment))?;
        self.lens.insert(segment, offset + len);
        file.write(&bytes[..len as usize], offset)
    }

    /// Removes the files of the segments up to `last`. One that cannot be removed does not keep the
    /// others.
    pub fn remove_through(&mut self, directory: &Directory, last: SegmentNumber) -> Result<()> {
        let segments: Vec<_> = self.lens.range(..=last).map(|(&segment, _)| segment).collect();
        let mut result = Ok(());
        for segment in segments {
            result = result.and(self.remove(directory, segment));
        }
        result
    }

    fn remove(&mut self, directory: &Directory, segment: SegmentNumber) -> Result<()> {
        directory.remove(FileName::Bad(segment))?;
        self.lens.remove(&segment);
        Ok(())
    }
}
