//! Appending one frame, which is one write under the append lock.

use std::ops::Range;
use std::sync::Arc;

use super::Log;
use super::marks::Marks;
use super::roll::Pause;
use super::table::Subscribers;
use super::writer::{Phase, Writer};
use crate::config::Durability;
use crate::error::{Error, Result};
use crate::files::scanner::PREALLOCATION_UNIT_BYTES;
use crate::format::builder::EncodedFrame;
use crate::format::position::Timestamp;
use crate::format::segment::{Header, Summary};
use crate::quota::Growth;
use crate::sync::{Guard, Latch};

const MAX_PREALLOCATION_BYTES: u64 = 256 << 10;
/// For a longer frame, writing its place twice costs more than preallocation saves.
const MAX_PREALLOCATED_FRAME_BYTES: u64 = 32 << 10;

/// With more than this for each fsync, few of them would stay within one page.
const MAX_TRICKLE_BYTES: u64 = 1 << 10;

/// So many new bytes start a checkpoint ahead of the timer, so that an open after a crash has
/// little to scan.
const EARLY_CHECKPOINT_BYTES: u64 = 8 << 20;
/// Smaller segments fill too quickly for the next one to be created in the background.
const MIN_SEGMENT_BYTES_FOR_SPARE: u64 = 1 << 20;

/// The append lock, held by one put.
pub(crate) struct Appender<'a> {
    log: &'a Arc<Log>,
    writer: Guard<'a, Writer>,
    /// Read under the lock, so that times are in the order of ids.
    time: Timestamp,
    clock_origin: Option<i64>,
    /// How long the active segment's file will be. `None` if the frame needs a new segment.
    file_bytes: Option<u64>,
}

/// Slow work that must come before an append.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Prerequisite {
    /// Without this, a power cut that erased the whole tail would look like a clean close, and the
    /// ids in that tail would be given out again.
    UnsetCleanFlag,
    /// The previous segment is not synced yet. If a power cut took its end and left this frame's
    /// mark, a replay would skip the lost messages.
    SyncBeforeMark,
    Roll,
}

/// What a put has done, and what is left to do.
pub(crate) struct Appended {
    /// `None` if the put repeats an earlier one.
    pub ids: Option<Range<u64>>,
    /// The put may return only once the log is [synced](Log::commit) up to here.
    pub commit_to: Option<u64>,
    pub wants_spare: bool,
}

pub(crate) enum AppendLock<'a> {
    Held(Appender<'a>),
    /// The latch opens when appends go on.
    Paused(Arc<Latch>),
}

impl Log {
    #[inline]
    pub fn lock_for_append(self: &Arc<Self>) -> Result<AppendLock<'_>> {
        let writer = self.writer.lock();
        writer.check()?;
        if writer.phase != Phase::Open {
            return Err(Error::Closed);
        }
        if let Some((_, resumed)) = &writer.pauses {
            return Ok(AppendLock::Paused(resumed.clone()));
        }
        let (time, clock_origin) = match self.tracks_ages.then(|| self.context.now()) {
            Some(now) => (now.wall, Some(now.clock_origin())),
            None => (self.context.directory.now(), None),
        };
        Ok(AppendLock::Held(Appender { log: self, writer, time, clock_origin, file_bytes: None }))
    }

    /// Makes what `summary` covers readable.
    #[inline]
    pub(super) fn publish(&self, writer: &mut Writer, summary: Summary) -> Subscribers {
        let since = writer.unpublished_since.unwrap_or(summary.last_time);
        let is_all = summary.messages == writer.written.summary.messages;
        writer.unpublished_since = (!is_all).then_some(since.max(summary.last_time));
        let file_bytes = writer.active.as_ref().map_or(0, |active| active.segment.file_bytes);
        let mut table = self.table();
        let readers = table.publish(summary, file_bytes, since);
        if writer.is_complete() { readers.and(table.complete()) } else { readers }
    }
}

impl Appender<'_> {
    pub fn marks(&self) -> &Marks {
        &self.writer.marks
    }

    /// Finds a segment for `frame`, switching to the spare one if the active one is full. Returns by
    /// how many bytes the frame will make the log grow.
    #[inline]
    pub fn place(&mut self, frame: &EncodedFrame) -> u64 {
        let (clock, roll_bytes) =
            ((self.time, self.clock_origin), self.log.context.config.roll_bytes());
        if self.writer.active_for(frame, clock, roll_bytes).is_none() {
            self.log.switch_to_spare(&mut self.writer);
        }
        let Some(active) = self.writer.active_for(frame, clock, roll_bytes) else {
            let header_bytes = Header::len_with(self.writer.settings.as_ref());
            return header_bytes.saturating_sub(self.log.table().next_header_bytes()) + frame.len();
        };
        let old = active.segment.file_bytes;
        self.file_bytes
            .insert(old.max(frame.end(self.writer.written.summary.end).offset))
            .abs_diff(old)
    }

    #[inline]
    pub fn prerequisite(&self, frame: &EncodedFrame) -> Option<Prerequisite> {
        if !self.writer.is_marked_unclean {
            Some(Prerequisite::UnsetCleanFlag)
        } else if self.file_bytes.is_none() {
            Some(Prerequisite::Roll)
        } else if frame.mark().is_some() && self.writer.unsynced_previous.is_some() {
            Some(Prerequisite::SyncBeforeMark)
        } else {
            None
        }
    }

    /// Plans to write zeros behind the frame, so that later fsyncs need not record a new length,
    /// and so that mapped appends have their space before they need it.
    /// `has_room` is asked whether the log may grow by so many bytes in all.
    ///
    /// The zeros never more than double a segment, because those that a crash leaves stay until
    /// the segment is drained.
    #[inline]
    pub fn preallocate(&mut self, frame: &EncodedFrame, has_room: impl FnOnce(u64) -> bool) {
        let (Some(active), Some(end)) = (&self.writer.active, self.file_bytes) else { return };
        let config = &self.log.context.config;
        let is_worthwhile = (config.durability == Durability::Synced || self.writer.is_mapping_on)
            && end > active.segment.file_bytes
            && frame.len() <= MAX_PREALLOCATED_FRAME_BYTES
            && active.can_preallocate;
        if is_worthwhile {
            let wanted = end + end.min(MAX_PREALLOCATION_BYTES);
            let allowed = config.roll_bytes() / PREALLOCATION_UNIT_BYTES * PREALLOCATION_UNIT_BYTES;
            let len = wanted.next_multiple_of(PREALLOCATION_UNIT_BYTES).min(allowed).max(end);
            if has_room(len - active.segment.file_bytes) {
                self.file_bytes = Some(len);
            }
        }
    }

    /// Counts the planned growth in the segment table before it is written, as a cap needs.
    pub fn reserve(&self) {
        match self.file_bytes {
            Some(bytes) => {
                self.log.table().set_file_bytes(self.writer.written.summary.segment, bytes)
            }
            None => self.log.reserve_header(&self.writer),
        }
    }

    /// Fills the rest of the last page with zeros, if only a trickle awaits the next fsync. That page
    /// is written anyway, and the next few fsyncs then have no new length to journal.
    pub fn pad_last_page(mut self) -> Result<()> {
        let (log, Writer { active, written, synced, .. }) = (self.log, &mut *self.writer);
        let Some(active) = active.as_mut().filter(|active| active.can_preallocate) else {
            return Ok(());
        };
        let end = active.segment.file_bytes;
        let padded = end.next_multiple_of(PREALLOCATION_UNIT_BYTES);
        let is_trickle = (1..=MAX_TRICKLE_BYTES).contains(&(written.bytes - synced.bytes));
        let quota = log.context.quota.lock();
        let has_room = quota.excess(log.table().size(), Growth::bytes(padded - end)) == 0;
        if !is_trickle || !has_room || padded > log.context.config.roll_bytes() {
            return Ok(());
        }
        active.segment.file_bytes = padded;
        log.table().set_file_bytes(written.summary.segment, padded);
        drop(quota);
        active
            .file
            .write_zeros(end..padded, PREALLOCATION_UNIT_BYTES)
            .inspect_err(|_| active.can_preallocate = false)
    }

    /// Ends a put that has nothing to write. If it repeats an earlier one, that may still be
    /// waiting for its fsync.
    pub fn skip(mut self, is_repeat: bool) -> Appended {
        let next = self.writer.written.summary.end_position().id().0;
        self.writer.skipped_puts += u64::from(is_repeat);
        let commit_to = self.commit_to().filter(|_| is_repeat);
        Appended { ids: (!is_repeat).then_some(next..next), commit_to, wants_spare: false }
    }

    /// Writes a frame that has been placed, and has no prerequisite left. After an error, appends
    /// stay paused until the caller has [removed](super::Roller::undo_write) what was written.
    #[inline]
    pub fn write(mut self, frame: &mut EncodedFrame) -> Result<Appended, (Error, Pause)> {
        let (log, context) = (self.log, &self.log.context);
        let position = self.writer.written.summary.end_position();
        let preallocated = match self.write_at_end(frame) {
            Ok(preallocated) => preallocated,
            Err(error) => {
                self.reserve();
                self.writer.has_torn_write = true;
                return Err((error, self.pause()));
            }
        };
        self.writer.appended(frame, self.time);
        let readers = match context.config.durability {
            Durability::Flushed => {
                let written = self.writer.written.summary;
                log.publish(&mut self.writer, written)
            }
            Durability::Synced => {
                self.reserve();
                Subscribers::default()
            }
        };
        let commit_to = self.commit_to();
        let completes_group = commit_to.is_some() && self.writer.group.join();
        let (wants_checkpoint, wants_spare) = (self.wants_checkpoint(), self.wants_spare());
        drop(self);

        readers.wake();
        if completes_group {
            log.leaders.wake_first();
        }
        match wants_checkpoint {
            true => context.timers.checkpoint_now(),
            false => context.timers.note_change(),
        }
        // The zeros only make later calls cheaper, so the put stands without them.
        if let Err(error) = preallocated {
            log::info!("{}: {error}", context.directory);
        }
        let first = position.id().0;
        Ok(Appended { ids: Some(first..first + u64::from(frame.count())), commit_to, wants_spare })
    }

    /// The inner result is that of the preallocation.
    #[inline]
    fn write_at_end(&mut self, frame: &mut EncodedFrame) -> Result<Result<()>> {
        let position = self.writer.written.summary.end_position();
        let Writer { active, mapping, is_mapping_on, written, synced, .. } = &mut *self.writer;
        let (Some(active), Some(file_bytes)) = (active, self.file_bytes) else {
            return Err(Error::Closed);
        };
        if let Some(origin) = self.clock_origin
            && active.segment.clock_origin.is_none_or(|known| origin < known)
        {
            active.segment.clock_origin = Some(origin);
            self.log
                .table()
                .update(position.segment, |segment| segment.clock_origin = Some(origin));
        }
        let old_file_bytes = std::mem::replace(&mut active.segment.file_bytes, file_bytes);
        let (end, bytes) = (frame.end(position.place).offset, frame.stamp(position, self.time));
        if mapping.as_mut().is_some_and(|mapping| mapping.write_at(bytes, position.place.offset)) {
            return Ok(Ok(()));
        }
        active.file.write(bytes, position.place.offset)?;

        let zeros = end.max(old_file_bytes)..file_bytes;
        if zeros.is_empty() {
            return Ok(Ok(()));
        }
        let is_busy = written.bytes - synced.bytes >= MAX_PREALLOCATION_BYTES;
        let step = if is_busy { 2 * MAX_PREALLOCATION_BYTES } else { PREALLOCATION_UNIT_BYTES };
        let mut preallocated = active.file.write_zeros(zeros.clone(), step);
        if *is_mapping_on && preallocated.is_ok() {
            *mapping = None;
            preallocated = active.file.map(zeros).map(|pages| *mapping = Some(pages));
        }
        active.can_preallocate = preallocated.is_ok();
        Ok(preallocated)
    }

    #[inline]
    fn commit_to(&self) -> Option<u64> {
        let (config, Writer { written, synced, .. }) = (&self.log.context.config, &*self.writer);
        let must_sync = config.durability == Durability::Synced
            || config.sync_every.is_some_and(|every| written.sequence - synced.sequence >= every);
        must_sync.then_some(written.sequence)
    }

    #[inline]
    fn wants_checkpoint(&mut self) -> bool {
        let Writer { written, bytes_at_early_checkpoint: last, .. } = &mut *self.writer;
        let is_due = written.bytes - *last >= EARLY_CHECKPOINT_BYTES;
        *last = if is_due { written.bytes } else { *last };
        is_due
    }

    /// Under `Synced` every put waits for an fsync anyway.
    #[inline]
    fn wants_spare(&mut self) -> bool {
        let config = &self.log.context.config;
        !self.writer.has_asked_for_spare
            && self.writer.written.summary.end.offset > config.roll_bytes() / 8
            && config.roll_bytes() >= MIN_SEGMENT_BYTES_FOR_SPARE
            && config.durability == Durability::Flushed
            && !std::mem::replace(&mut self.writer.has_asked_for_spare, true)
    }

    /// Pauses appends, and lets go of the lock.
    pub fn pause(mut self) -> Pause {
        Pause::new(self.log, &mut self.writer)
    }
}
