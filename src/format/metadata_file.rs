//! The metadata file: two slots, written in place in turn, so that a torn write spares the last
//! checkpoint and a full disk has room for the next.
//!
//! Slot 0 has the even pages and slot 1 the odd ones. So the file grows and shrinks at its end,
//! and neither slot ever moves. A checkpoint writes only the pages of its slot that have changed.

use std::ops::Range;

use crate::error::Result;
use crate::format::envelope;
use crate::format::metadata::{self, Metadata};
use crate::format::names::FileName;
use crate::sys::logger;
use crate::sys::{Access, Directory, File};

pub(super) const PAGE_BYTES: usize = 4096;
const MAX_SLOT_BYTES: u64 = 1 << 30;

/// The length of a file whose slots each hold `slot_bytes`.
pub(crate) const fn len_for(slot_bytes: usize) -> u64 {
    2 * slot_bytes.next_multiple_of(PAGE_BYTES) as u64
}

/// What each slot of a file of this length holds.
pub(crate) fn slot_bytes(len: u64) -> usize {
    (len / 2).min(MAX_SLOT_BYTES) as usize / PAGE_BYTES * PAGE_BYTES
}

/// The newest checkpoint in a metadata file.
pub(crate) struct Stored {
    pub metadata: Metadata,
    pub generation: u64,
    /// The other slot is valid too. If it is not, it may have held a later checkpoint.
    pub is_certain: bool,
    /// The other slot is valid, and has the same format and settings.
    pub slots_agree: bool,
}

pub(crate) struct MetadataFile {
    /// `None` until there is room to create it.
    file: Option<File>,
    is_name_synced: bool,
    len: u64,
    /// Of the last checkpoint known to be on the disk. Its lowest bit is its slot.
    generation: u64,
    /// The last checkpoint that was encoded, in whole pages, and where its records lie.
    pages: Vec<u8>,
    records: Range<usize>,
    /// For each slot, which of those pages are known to be on the disk.
    is_on_disk: [Vec<bool>; 2],
}

impl MetadataFile {
    /// Opens and locks the file, if there is one: for an owner with [`Access::Write`], and otherwise
    /// to keep owners out.
    pub fn open_locked(directory: &Directory, access: Access) -> Result<Option<File>> {
        let file = directory.open_if_present(FileName::Metadata, access)?;
        file.map(|file| file.locked(access)).transpose()
    }

    /// Reads the file, if there is one. With [`Access::Write`], syncs it first.
    pub fn read(
        directory: &Directory,
        file: Option<File>,
        access: Access,
    ) -> Result<(Self, Option<Stored>)> {
        let (mut len, mut stored) = (0, None);
        if let Some(file) = &file {
            if access == Access::Write {
                directory.sync_and_drop_cache(file, 0)?;
            }
            len = file.len()?;
            stored = read_newest(file)?;
        }
        let generation = stored.as_ref().map_or(u64::MAX, |stored| stored.generation);
        let (pages, records, is_on_disk) = Default::default();
        let is_name_synced = file.is_some();
        Ok((Self { is_name_synced, file, len, generation, pages, records, is_on_disk }, stored))
    }

    /// Never less than the file's true length.
    pub fn len(&self) -> u64 {
        self.len
    }

    /// Takes the space for a file of `len` bytes, or leaves the file as it was.
    pub fn grow(&mut self, directory: &Directory, len: u64) -> Result<()> {
        let old_len = self.len;
        let file = created(&mut self.file, directory)?;
        let grown = file.write_zeros(old_len..len, PAGE_BYTES as u64).and_then(|()| file.sync());
        if grown.is_ok() {
            self.len = len;
        } else if let Err(error) = file.truncate(old_len) {
            logger::warn!("{directory}: {error}");
            self.len = len;
        }
        grown
    }

    /// Gives back the space past `len`, which neither slot may be using.
    pub fn shrink(&mut self, directory: &Directory, len: u64) -> Result<()> {
        created(&mut self.file, directory)?.truncate(len)?;
        self.len = len;
        created(&mut self.file, directory)?.sync()
    }

    /// Writes and syncs a checkpoint, unless it says the same as the last one and `is_forced` is
    /// off. After a failure the next call takes the same slot and writes all of it, so it is safe to
    /// sync again.
    pub fn store(
        &mut self,
        directory: &Directory,
        metadata: &Metadata,
        head_bytes: usize,
        is_forced: bool,
    ) -> Result<()> {
        let generation = self.generation.wrapping_add(1);
        let slot = (generation % 2) as usize;
        let mut pages = metadata.encode(generation, head_bytes, &self.pages[self.records.clone()]);
        let records = head_bytes..pages.len();
        // Whole pages, because writing part of an unreadable block fails.
        pages.resize(pages.len().next_multiple_of(PAGE_BYTES), 0);
        debug_assert!(len_for(pages.len()) <= self.len, "a checkpoint always fits its slot");

        let is_last_on_disk = self.is_on_disk[1 - slot].first() == Some(&true);
        let is_same = self.pages.get(Metadata::STAMP_BYTES..) == pages.get(Metadata::STAMP_BYTES..);
        if is_last_on_disk && is_same && records == self.records && !is_forced {
            return Ok(());
        }
        for is_on_disk in &mut self.is_on_disk {
            let old = self.pages.chunks(PAGE_BYTES).zip(&*is_on_disk);
            let kept = old.zip(pages.chunks(PAGE_BYTES)).map(|((old, &is), new)| is && old == new);
            *is_on_disk = kept.collect();
        }
        (self.pages, self.records) = (pages, records);

        let is_on_disk = std::mem::take(&mut self.is_on_disk[slot]);
        let file = created(&mut self.file, directory)?;
        for (nth, page) in self.pages.chunks(PAGE_BYTES).enumerate() {
            if is_on_disk.get(nth) != Some(&true) {
                file.write(page, page_offset(slot as u64, nth))?;
            }
        }
        file.sync()?;
        if !self.is_name_synced {
            directory.sync()?;
            self.is_name_synced = true;
        }
        self.is_on_disk[slot] = vec![true; self.pages.len() / PAGE_BYTES];
        self.generation = generation;
        Ok(())
    }

    /// If somebody has deleted the file, forgets it, so that it is created again. `true` if so.
    pub fn forget_if_deleted(&mut self, directory: &Directory) -> Result<bool> {
        let is_deleted = self.file.as_ref().map_or(Ok(false), |file| directory.has_lost(file))?;
        if is_deleted {
            (self.file, self.is_name_synced, self.len) = (None, false, 0);
            self.is_on_disk = Default::default();
        }
        Ok(is_deleted)
    }
}

fn created<'a>(file: &'a mut Option<File>, directory: &Directory) -> Result<&'a File> {
    let open = match file.take() {
        Some(open) => open,
        None => directory.create_file(FileName::Metadata)?.locked(Access::Write)?,
    };
    Ok(file.insert(open))
}

fn page_offset(slot: u64, page: usize) -> u64 {
    (2 * page as u64 + slot) * PAGE_BYTES as u64
}

fn read_newest(file: &File) -> Result<Option<Stored>> {
    let (even, odd) = (read_slot(file, 0)?, read_slot(file, 1)?);
    let is_certain = even.is_some() && odd.is_some();
    let slots_agree = even
        .as_ref()
        .zip(odd.as_ref())
        .is_some_and(|((a, _), (b, _))| (a.version, &a.settings) == (b.version, &b.settings));
    let newest = even.into_iter().chain(odd).reduce(|even, odd| {
        // Generations wrap, so that no stored value can outrank all that follow it.
        if odd.1.wrapping_sub(even.1).cast_signed() > 0 { odd } else { even }
    });
    Ok(newest.map(|(metadata, generation)| Stored {
        metadata,
        generation,
        is_certain,
        slots_agree,
    }))
}

fn read_slot(file: &File, slot: u64) -> Result<Option<(Metadata, u64)>> {
    let mut bytes = Vec::new();
    for page in 0.. {
        let offset = page_offset(slot, page);
        let more = file.read(offset..offset + PAGE_BYTES as u64)?;
        bytes.extend_from_slice(&more);
        let wanted = envelope::claimed_len(metadata::MAGIC, &bytes).unwrap_or(0);
        if bytes.len() >= wanted || more.len() < PAGE_BYTES {
            break;
        }
    }
    let decoded = file.accept(Metadata::decode(&bytes))?;
    Ok(decoded.filter(|(_, generation)| generation % 2 == slot))
}
