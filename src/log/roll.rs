//! The slow work on the end of the log: creating, trimming and sealing segments. Callers hold the
//! lock on the queue's [`Files`](crate::upkeep::Files), and most have paused appends.
//!
//! A segment's header and name are synced before any of its ids is given out, so that no power cut
//! can make its number look unused. Under load the next segment is created in the background, and
//! a put only switches to it. Otherwise the leader pauses appends and rolls.

use std::io;

use super::Log;
use super::cap::Cap;
use super::writer::{OpenSegment, Writer};
use crate::config::Durability;
use crate::error::{Error, Result};
use crate::format::envelope::Version;
use crate::format::names::FileName;
use crate::format::position::SegmentNumber;
use crate::format::segment::{Header, Summary};
use crate::format::segment_file::{Layout, Segment};
use crate::format::settings::Settings;
use crate::sys::{is_media_error, logger};

/// Smaller segments fill too quickly for the next one to be created in the background.
const MIN_SEGMENT_BYTES_FOR_SPARE: u64 = 1 << 20;

impl Log {
    pub fn set_paused(&self, is_paused: bool) {
        let mut writer = self.writer.lock();
        writer.is_paused = is_paused;
        self.unlock(writer);
    }

    /// Moves the writes to a new segment, whose header has been reserved.
    fn roll(&self) -> Result<()> {
        self.check_identity()?;
        // A new header describes the old segment, so that must be on the disk first.
        self.trim_and_sync()?;
        let mut writer = self.writer.lock();
        if writer.active.is_some() {
            writer.seal();
        }
        drop(writer);
        self.create_spare()?;
        self.switch_to_spare(&mut self.writer.lock());
        Ok(())
    }

    /// If another file has just taken the room, this does nothing, and the put's next verdict says so.
    pub(super) fn roll_for_put(&self) -> Result<()> {
        let has_room = self.table().cap.reserve_header(Cap::excess);
        if has_room {
            self.roll()?;
            // The old segment may go now, even if the put is cancelled or fails.
            self.upkeep.note_change();
        }
        Ok(())
    }

    /// Rolls, unless the cap or the disk has no room for a header. `true` if it did. The header may
    /// take from the room that puts leave free.
    pub fn try_roll(&self) -> Result<bool> {
        let has_room = self.table().cap.reserve_header(Cap::overrun_with_metadata);
        match has_room.then(|| self.roll()) {
            Some(Err(error)) if error.is_no_space() => Ok(false),
            rolled => rolled.transpose().map(|rolled| rolled.is_some()),
        }
    }

    /// Rolls even if the header takes the queue further over its cap.
    pub fn roll_beyond_cap(&self) -> Result<()> {
        self.table().cap.reserve_header(|_, _| 0);
        self.roll()
    }

    /// The metadata holds the summary of only the newest sealed segment. After a crash the one before
    /// it may have no other record, and every open would have to scan it. A new header then takes it.
    pub fn roll_if_undescribed(&self) -> Result<()> {
        let active = self.written().segment;
        let older = self.table().predecessors(active).nth(1).copied();
        match older {
            Some(older) if !older.is_described => self.try_roll().map(drop),
            _ => Ok(()),
        }
    }

    /// Makes the next put start a new segment if a write would fail in the same way again. `true` if
    /// the file has only reached the longest that the system allows, so that a new one may do.
    pub(super) fn leave_segment_after(&self, error: &Error) -> bool {
        let Writer { active: Some(active), written, .. } = &mut *self.writer.lock() else {
            return false;
        };
        let is_too_long = error.kind() == io::ErrorKind::FileTooLarge
            && written.summary.end != active.segment.start();
        active.must_roll |= is_too_long || is_media_error(error);
        is_too_long
    }

    /// Makes the next put start a new segment if this is the active one, which has a bad block.
    pub fn stop_appending_to(&self, segment: SegmentNumber) {
        if let Some(active) = &mut self.writer.lock().active {
            active.must_roll |= active.segment.number() == segment;
        }
    }

    /// Makes the active segment end with its last frame, on the disk too.
    pub fn trim_and_sync(&self) -> Result<()> {
        let mut writer = self.writer.lock();
        debug_assert!(writer.is_paused);
        writer.mapping = None;
        let Summary { segment, end, .. } = writer.written.summary;
        let untrimmed =
            writer.active.clone().filter(|active| active.segment.file_bytes > end.offset);
        drop(writer);
        let Some(OpenSegment { file, .. }) = untrimmed else { return self.sync() };

        let fsync = self.fsync.lock();
        self.check()?;
        file.truncate(end.offset).or_else(|error| {
            // It fails on a bad block, where the write that is being undone failed too.
            if is_media_error(&error) && file.len()? == end.offset { Ok(()) } else { Err(error) }
        })?;
        let mut writer = self.writer.lock();
        if let Some(active) = &mut writer.active {
            active.segment.file_bytes = end.offset;
        }
        self.table().set_file_bytes(segment, end.offset);
        drop(writer);
        self.fsync(&fsync)
    }

    /// From now on checkpoints and new headers have these settings, and no frame is appended
    /// behind an older header.
    pub fn set_settings(&self, settings: Settings) {
        self.discard_spare();
        let mut writer = self.writer.lock();
        self.table().cap.set_settings(&settings);
        writer.settings = settings;
        if let Some(active) = &mut writer.active {
            active.must_roll = true;
        }
    }

    /// Removes a segment that was created, or half created, and never used.
    pub fn discard_spare(&self) {
        if let Some(number) = self.take_unused_segment() {
            match self.directory.remove(FileName::Segment(number)) {
                Ok(()) => self.table().cap.release_header(),
                Err(error) => {
                    self.writer.lock().unfinished = Some(number);
                    self.directory.housekeeping_failed(&error, log::Level::Warn);
                }
            }
        }
    }

    /// The segment that was created, or half created, and never written. The caller removes it.
    pub fn take_unused_segment(&self) -> Option<SegmentNumber> {
        let Writer { spare, unfinished, .. } = &mut *self.writer.lock();
        spare.take().map(|spare| spare.segment.number()).or(unfinished.take())
    }

    /// Any put that still has no answer has not been synced, and never will be.
    pub fn close_files(&self) {
        self.leader.stop();
        let mut writer = self.writer.lock();
        (writer.active, writer.spare, writer.unsynced_previous) = (None, None, None);
        writer.mapping = None;
        let path = self.directory.path().into();
        let source = io::Error::other("the queue was closed without an fsync");
        writer.line.fail_all(&Error::SyncFailed { operation: "sync", path, source });
        self.unlock(writer);
    }

    /// Seals the active segment so that its file can be reclaimed, provided that it still ends at
    /// `drained` and is synced.
    pub fn seal_drained(&self, drained: Summary) -> bool {
        let mut writer = self.writer.lock();
        let is_untouched = writer.written.summary == drained && writer.is_synced();
        let is_sound = writer.failure.is_none() && writer.line.torn.is_none();
        let may_seal = is_untouched && is_sound && writer.active.is_some();
        if may_seal {
            writer.seal();
        }
        may_seal
    }

    /// Once the active segment is longer than this, the next one is created in the background. Under
    /// `Synced` every put waits for an fsync anyway.
    #[inline]
    pub fn spare_offset(&self) -> Option<u64> {
        let roll_bytes = self.roll_bytes();
        (self.config.durability == Durability::Flushed && roll_bytes >= MIN_SEGMENT_BYTES_FOR_SPARE)
            .then_some(roll_bytes / 8)
    }

    /// Creates the next segment while puts go on, if the cap has room for its header, and the active one
    /// is long enough or `is_ending`. It tries once for each segment. If it fails, the put that needs the
    /// segment tries again, and returns the error.
    pub fn prepare_spare(&self, is_ending: bool) {
        if let Err(error) = self.try_prepare_spare(is_ending) {
            logger::debug!("{}: the next segment is not prepared: {error}", self.directory);
        }
    }

    fn try_prepare_spare(&self, is_ending: bool) -> Result<()> {
        let mut writer = self.writer.lock();
        let end = writer.written.summary.end.offset;
        let is_time = self.spare_offset().is_some_and(|offset| is_ending || end > offset);
        let has_puts = writer.written.bytes > 0 && writer.check_takes_puts().is_ok();
        if !is_time || !has_puts || std::mem::replace(&mut writer.has_tried_spare, true) {
            return Ok(());
        }
        let is_previous_synced = writer.unsynced_previous.is_none();
        drop(writer);
        // The new header describes the previous segment.
        if !is_previous_synced {
            self.sync()?;
        }
        let has_room = self.table().cap.reserve_header(Cap::excess);
        if has_room { self.create_spare() } else { Ok(()) }
    }

    fn create_spare(&self) -> Result<()> {
        let Some(header) = self.next_header() else { return Ok(()) };
        let (directory, name) = (&self.directory, FileName::Segment(header.segment));
        if header.segment == SegmentNumber::LAST {
            let cause = io::Error::other("the segment numbers are used up");
            return Err(Error::io("create", &directory.path_of(name), cause));
        }
        let unfinished = self.writer.lock().unfinished;
        if let Some(number) = unfinished {
            directory.remove(FileName::Segment(number))?;
            self.writer.lock().unfinished = None;
        }
        let file =
            directory.create_file(name).or_else(|error| self.check_identity().and(Err(error)))?;
        self.writer.lock().unfinished = Some(header.segment);
        let bytes = header.encode();
        file.write(&bytes, 0)?;
        file.sync()?;
        directory.sync()?;

        let key = header.settings.key;
        let layout = Layout { header_bytes: bytes.len() as u64, key, ..Layout::default() };
        let mut writer = self.writer.lock();
        writer.unfinished = None;
        writer.spare = Some(OpenSegment::new(file, Segment::empty(header.segment, layout)));
        if let Some(described) = header.predecessor {
            self.table().update(described.segment, |segment| segment.is_described = true);
        }
        Ok(())
    }

    /// `None` if the next segment exists already.
    fn next_header(&self) -> Option<Header> {
        let writer = self.writer.lock();
        if writer.spare.is_some() {
            return None;
        }
        let active = writer.written.summary.segment;
        // A header that is written ahead of time cannot describe the segment right before it. So
        // the older of the last two comes first, and the metadata describes the newer.
        let table = self.table();
        let mut earlier = table.predecessors(writer.synced.summary.segment);
        let (newer, older) = (earlier.next(), earlier.next());
        let predecessor = older.filter(|older| !older.is_described).or(newer);
        Some(Header {
            uid: self.uid,
            segment: if writer.active.is_some() { active.next() } else { active },
            predecessor: predecessor.map(|segment| segment.summary),
            settings: writer.settings.clone(),
            compacted: None,
            version: Version::Three,
        })
    }

    pub(super) fn switch_to_spare(&self, writer: &mut Writer) {
        if let Some(active) = writer.switch_to_spare() {
            let mut table = self.table();
            table.cap.release_header();
            table.insert(active.segment);
            table.set_active_file(active.segment.number(), &active.file);
        }
    }
}
