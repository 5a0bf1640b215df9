//! The `.bad` files: copies of the damaged bytes that the reader stepped over.

use std::collections::BTreeMap;

use crate::error::Result;
use crate::format::names::FileName;
use crate::format::position::SegmentNumber;
use crate::storage::{Access, Directory};

/// The most that a queue's `.bad` files hold together.
pub(crate) const MAX_BYTES: u64 = 256 << 10;
const MAX_FILES: usize = 16;

#[derive(Default)]
pub(crate) struct Quarantine {
    /// Never less than the true lengths.
    lens: BTreeMap<SegmentNumber, u64>,
}

impl Quarantine {
    /// Takes stock of the `.bad` files among `files`.
    pub fn survey(directory: &Directory, files: &[FileName]) -> Result<Self> {
        let mut lens = BTreeMap::new();
        for &name in files {
            if let FileName::Bad(segment) = name
                && let Some(file) = directory.open_if_present(name, Access::Read)?
            {
                lens.insert(segment, file.len()?);
            }
        }
        Ok(Self { lens })
    }

    pub fn bytes(&self) -> u64 {
        self.lens.values().sum()
    }

    /// Appends as much of `bytes` to `segment`'s file as the limits allow. Older files give way.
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
        let name = FileName::Bad(segment);
        let file = match directory.open_if_present(name, Access::Write)? {
            Some(file) => file,
            None => directory.open(name, Access::CreateNew)?,
        };
        self.lens.insert(segment, offset + len);
        file.write(&bytes[..len as usize], offset)
    }

    pub fn remove_all(&mut self, directory: &Directory) -> Result<()> {
        while let Some((&segment, _)) = self.lens.first_key_value() {
            self.remove(directory, segment)?;
        }
        Ok(())
    }

    fn remove(&mut self, directory: &Directory, segment: SegmentNumber) -> Result<()> {
        directory.remove(FileName::Bad(segment))?;
        self.lens.remove(&segment);
        Ok(())
    }
}
