//! The slow work on the end of the log: creating, trimming and sealing segments.
//!
//! A segment's header and name are synced before any of its ids is given out, so that no power cut
//! can make its number look unused. Under load the next segment is created in the background, and
//! a put only switches to it. Otherwise a put pauses appends and rolls.

use std::io;
use std::sync::Arc;

use super::Log;
use super::writer::{OpenSegment, Writer};
use crate::error::{Error, Result};
use crate::files::segment_file::{Layout, Segment};
use crate::format::names::FileName;
use crate::format::position::SegmentNumber;
use crate::format::segment::{Header, Summary};
use crate::format::settings::Settings;
use crate::quota::{Growth, LogSize, Quota};
use crate::sync::Guard;

/// Keeps puts from appending until it is dropped. It is no lock, so it can go to another thread
/// with the work that it is for.
pub(crate) struct Pause(Arc<Log>);

impl Pause {
    pub(super) fn new(log: &Arc<Log>, writer: &mut Writer) -> Self {
        writer.pauses.get_or_insert_default().0 += 1;
        Self(log.clone())
    }

    /// Waits for others who are working on the end of the log.
    pub fn roller(&self) -> Roller<'_> {
        Roller { log: &self.0, unfinished: self.0.roll.lock() }
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        let ended = self.0.writer.lock().pauses.take_if(|(count, _)| {
            *count -= 1;
            *count == 0
        });
        ended.inspect(|(_, resumed)| resumed.open());
    }
}

/// The roll lock, held while appends are paused. Nobody else changes the end of the log meanwhile.
pub(crate) struct Roller<'a> {
    log: &'a Log,
    unfinished: Guard<'a, Option<SegmentNumber>>,
}

impl Roller<'_> {
    /// Moves the writes to a new segment.
    pub fn roll(&mut self) -> Result<()> {
        let log = self.log;
        log.check_identity()?;
        // A new header describes the old segment, so that must be on the disk first.
        self.trim_and_sync()?;
        let mut writer = log.writer.lock();
        if writer.active.is_some() {
            writer.seal();
        }
        drop(writer);
        log.create_spare(&mut self.unfinished)?;
        log.switch_to_spare(&mut log.writer.lock());
        Ok(())
    }

    /// Rolls, unless the cap or the disk has no room for a header. `true` if it did. The header may
    /// take from the room that the cap keeps free for acks and compaction.
    pub fn try_roll(&mut self) -> Result<bool> {
        match self.log.try_reserve_header(Quota::overrun_after).then(|| self.roll()) {
            Some(Err(error)) if error.is_no_space() => Ok(false),
            rolled => rolled.transpose().map(|rolled| rolled.is_some()),
        }
    }

    /// The metadata holds the summary of only the newest sealed segment. After a crash the one before
    /// it may have no other record, and every open would have to scan it. A new header then takes it.
    pub fn roll_if_undescribed(&mut self) -> Result<()> {
        let active = self.log.written().segment;
        let older = self.log.table().predecessors(active).nth(1).copied();
        match older {
            Some(older) if !older.is_described => self.try_roll().map(drop),
            _ => Ok(()),
        }
    }

    /// Makes sure that no part of a failed write is ever delivered. Returns its error, unless the
    /// file has only reached the longest that the system allows, and a new one may take the frame.
    pub fn undo_write(&mut self, error: Error) -> Result<()> {
        let mut writer = self.log.writer.lock();
        let end = writer.written.summary.end;
        let mut may_retry = false;
        if let Some(active) = &mut writer.active {
            may_retry =
                error.kind() == io::ErrorKind::FileTooLarge && end != active.segment.start();
            // Appending to a bad block would fail again.
            active.must_roll |= may_retry || crate::storage::is_media_error(&error);
        }
        drop(writer);
        if let Err(failure) = self.trim_and_sync().or_else(|cause| self.log.fail(cause)) {
            log::error!("{}: {error}", self.log.context.directory);
            return Err(failure);
        }
        if may_retry { Ok(()) } else { Err(error) }
    }

    /// Makes the active segment end with its last frame, on the disk too.
    pub fn trim_and_sync(&mut self) -> Result<()> {
        let log = self.log;
        let mut writer = log.writer.lock();
        writer.mapping = None;
        let Summary { segment, end, .. } = writer.written.summary;
        let untrimmed =
            writer.active.clone().filter(|active| active.segment.file_bytes > end.offset);
        drop(writer);
        let Some(OpenSegment { file, .. }) = untrimmed else { return log.sync() };

        let fsync = log.fsync.lock();
        log.check()?;
        file.truncate(end.offset).or_else(|error| {
            // It fails on a bad block, where the write that is being undone failed too.
            if crate::storage::is_media_error(&error) && file.len()? == end.offset {
                Ok(())
            } else {
                Err(error)
            }
        })?;
        let mut writer = log.writer.lock();
        writer.active.iter_mut().for_each(|active| active.segment.file_bytes = end.offset);
        writer.has_torn_write = false;
        log.table().set_file_bytes(segment, end.offset);
        drop(writer);
        log.fsync(&fsync)
    }

    /// From now on checkpoints and new headers have these settings, and no frame is appended
    /// behind an older header.
    pub fn set_settings(&mut self, settings: Settings) {
        self.discard_spare();
        let mut writer = self.log.writer.lock();
        self.log.context.quota.lock().set_settings(Some(&settings));
        writer.settings = Some(settings);
        writer.active.iter_mut().for_each(|active| active.must_roll = true);
    }

    pub fn forget_source(&mut self, source: &str) {
        self.log.writer.lock().marks.forget(source);
    }

    /// Removes a segment that was created, or half created, and never used.
    pub fn discard_spare(&mut self) {
        let directory = &self.log.context.directory;
        if let Some(number) = self.take_unused_segment() {
            match directory.remove(FileName::Segment(number)) {
                Ok(()) => self.log.table().set_next_header_bytes(0),
                Err(error) => {
                    *self.unfinished = Some(number);
                    directory.housekeeping_failed(&error, log::Level::Warn);
                }
            }
        }
    }

    /// The segment that was created, or half created, and never written. The caller removes it.
    pub fn take_unused_segment(&mut self) -> Option<SegmentNumber> {
        let spare = self.log.writer.lock().spare.take();
        spare.map(|spare| spare.segment.number()).or(self.unfinished.take())
    }

    pub fn close_files(&mut self) {
        let mut writer = self.log.writer.lock();
        (writer.active, writer.spare, writer.unsynced_previous) = (None, None, None);
        writer.mapping = None;
    }
}

impl Log {
    pub fn pause(self: &Arc<Self>) -> Pause {
        Pause::new(self, &mut self.writer.lock())
    }

    /// Seals the active segment so that its file can be reclaimed, provided that it still ends at
    /// `drained`, is synced, and nobody else is working on it.
    pub fn seal_drained(&self, drained: Summary, roller: Option<&Roller>) -> bool {
        let mut writer = self.writer.lock();
        let is_untouched = writer.written.summary == drained && writer.is_synced();
        let is_free = writer.pauses.is_none() || roller.is_some();
        let is_sound = writer.failure.is_none() && !writer.has_torn_write;
        let may_seal = is_untouched && is_free && is_sound && writer.active.is_some();
        if may_seal {
            writer.seal();
        }
        may_seal
    }

    /// Creates the next segment while puts go on, unless the cap has no room for its header.
    pub fn prepare_spare(&self) -> Result<()> {
        let mut unfinished = self.roll.lock();
        self.check_open()?;
        // The new header describes the previous segment.
        if self.writer.lock().unsynced_previous.is_some() {
            self.sync()?;
        }
        if self.try_reserve_header(Quota::excess) {
            self.create_spare(&mut unfinished)
        } else {
            Ok(())
        }
    }

    fn try_reserve_header(&self, excess: fn(&Quota, LogSize, Growth) -> u64) -> bool {
        let (writer, quota) = (self.writer.lock(), self.context.quota.lock());
        let growth = Growth::bytes(Header::len_with(writer.settings.as_ref()));
        let has_room = excess(&quota, self.table().size(), growth) == 0;
        if has_room {
            self.reserve_header(&writer);
        }
        has_room
    }

    pub(super) fn reserve_header(&self, writer: &Writer) {
        let mut table = self.table();
        let bytes = table.next_header_bytes().max(Header::len_with(writer.settings.as_ref()));
        table.set_next_header_bytes(bytes);
    }

    /// `unfinished` is the segment that an earlier attempt has left. None of its ids was given out.
    fn create_spare(&self, unfinished: &mut Option<SegmentNumber>) -> Result<()> {
        let Some(header) = self.next_header() else { return Ok(()) };
        let (directory, name) = (&self.context.directory, FileName::Segment(header.segment));
        if header.segment == SegmentNumber::LAST {
            let cause = io::Error::other("the segment numbers are used up");
            return Err(Error::io("create", &directory.path_of(name), cause));
        }
        if let Some(number) = *unfinished {
            directory.remove(FileName::Segment(number))?;
            *unfinished = None;
        }
        let file =
            directory.create_file(name).or_else(|error| self.check_identity().and(Err(error)))?;
        *unfinished = Some(header.segment);
        let bytes = header.encode();
        file.write(&bytes, 0)?;
        file.sync()?;
        directory.sync()?;
        *unfinished = None;

        let key = header.settings.and_then(|settings| settings.key);
        let layout = Layout { header_bytes: bytes.len() as u64, key, ..Layout::default() };
        let mut writer = self.writer.lock();
        writer.spare = Some(OpenSegment::new(file, Segment::empty(header.segment, layout)));
        if let Some(described) = header.predecessor {
            self.table().update(described.segment, |segment| segment.is_described = true);
        }
        Ok(())
    }

    /// `None` if the next segment exists already.
    fn next_header(&self) -> Option<Header> {
        let writer = self.writer.lock();
        writer.spare.is_none().then(|| self.reserve_header(&writer))?;
        let active = writer.written.summary.segment;
        // A header that is written ahead of time cannot describe the segment right before it. So
        // the older of the last two comes first, and the metadata describes the newer.
        let table = self.table();
        let mut earlier = table.predecessors(writer.synced.summary.segment);
        let (newer, older) = (earlier.next(), earlier.next());
        let predecessor = older.filter(|older| !older.is_described).or(newer);
        Some(Header {
            uid: self.context.uid,
            segment: if writer.active.is_some() { active.next() } else { active },
            predecessor: predecessor.map(|segment| segment.summary),
            settings: writer.settings.clone(),
            compacted: None,
        })
    }

    pub(super) fn switch_to_spare(&self, writer: &mut Writer) {
        if let Some(segment) = writer.switch_to_spare() {
            let mut table = self.table();
            table.set_next_header_bytes(0);
            table.insert(segment);
            writer
                .active
                .iter()
                .for_each(|active| table.set_active_file(segment.number(), &active.file));
        }
    }
}
