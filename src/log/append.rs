//! Appending frames under the append lock: what stands in their way, and the one write of a group.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::Log;
use super::cap::{Growth, MARKS_STEP_BYTES};
use super::line::{Put, Shortage, Torn};
use super::put::Syncing;
use super::writer::Writer;
use crate::config::Durability;
use crate::error::{Error, Result};
use crate::format::builder::EncodedFrame;
use crate::format::frame::SourceMark;
use crate::format::metadata::MAX_SOURCES;
use crate::format::metadata_file;
use crate::format::position::{Place, Position, Timestamp};
use crate::format::scanner::PREALLOCATION_UNIT_BYTES;
use crate::sys::{FOREVER, logger};

/// Frames are copied together only up to this length.
const MAX_GROUP_BYTES: u64 = 256 << 10;
const MAX_PREALLOCATION_BYTES: u64 = 256 << 10;
/// For a longer write, writing its place twice costs more than preallocation saves.
const MAX_PREALLOCATED_WRITE_BYTES: u64 = 32 << 10;
/// With more than this for each fsync, few of them would stay within one page.
const MAX_TRICKLE_BYTES: u64 = 1 << 10;
/// So many new bytes call for a checkpoint ahead of the timer, so that an open after a crash has
/// little to scan.
const EARLY_CHECKPOINT_BYTES: u64 = 8 << 20;

/// Slow work that must come before a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Preparation {
    /// Without this, a power cut that erased the whole tail would look like a clean close, and the
    /// ids in that tail would be given out again.
    UnsetCleanFlag,
    Roll,
    /// The previous segment is not synced yet. If a power cut took its end and left this frame's
    /// mark, a replay would skip the lost messages.
    SyncBeforeMark,
    /// The metadata has no room for the mark of a new source.
    GrowMarks,
}

/// Why the line cannot be written further.
pub(super) enum Obstacle {
    /// A write has failed, and has to be undone.
    Torn,
    /// For the put with this ticket.
    Prepare(u64, Preparation),
    NoRoom(Shortage),
}

/// What can be done with one frame.
enum Verdict {
    Append,
    /// It has nothing to write, or it repeats an earlier put.
    Skip {
        is_repeat: bool,
    },
    Refuse(Box<Error>),
    Prepare(Preparation),
    NoRoom(Growth),
}

/// The frames of one write.
struct Group {
    /// Read under the lock, so that times are in the order of ids.
    time: Timestamp,
    clock_origin: Option<i64>,
    start: Position,
    end: Place,
}

impl Group {
    fn bytes(&self) -> u64 {
        self.end.offset - self.start.place.offset
    }

    fn messages(&self) -> u64 {
        (self.end.index - self.start.place.index).into()
    }
}

impl Log {
    /// Writes a frame at once, if it waits for no fsync and nothing is in its way. `None` otherwise.
    #[inline]
    pub(super) fn write_in_place(
        &self,
        writer: &mut Writer,
        frame: &mut EncodedFrame,
        syncing: Syncing,
    ) -> Result<Option<Range<u64>>> {
        let sequence = writer.written.sequence + u64::from(frame.count().max(1));
        let must_join_line = match syncing {
            Syncing::ByOptions => {
                self.must_sync(writer, sequence) || !writer.line.is_nobody_ahead()
            }
            // Behind puts that wait only for an fsync, it would wait for that too.
            Syncing::ByCaller => writer.line.is_held_up(),
        };
        if must_join_line || writer.is_paused {
            return Ok(None);
        }
        let mut group = self.empty_group(writer);
        let Verdict::Append = self.judge(writer, &group, frame, None) else { return Ok(None) };
        group.end = frame.end(group.end);
        let Some(file_bytes) = self.reserve(writer, &group) else { return Ok(None) };
        self.append(writer, &group, file_bytes, &mut [frame])?;
        let first = group.start.id().0;
        Ok(Some(first..first + group.messages()))
    }

    /// Writes the puts in line, until none is left or the next one cannot be written.
    pub(super) fn write_line(&self, writer: &mut Writer) -> Option<Obstacle> {
        while !writer.is_paused && writer.line.has_writes() {
            if writer.line.torn.is_some() {
                return Some(Obstacle::Torn);
            }
            let (first, group) = (writer.line.waiting.front()?, self.empty_group(writer));
            let ticket = first.ticket;
            match self.judge(writer, &group, &first.frame, None) {
                Verdict::Append => self.write_group(writer, group),
                Verdict::Skip { is_repeat } => self.skip_first(writer, is_repeat),
                Verdict::Refuse(error) => _ = writer.line.fail(ticket, &error),
                Verdict::Prepare(Preparation::Roll) if writer.can_switch_to_spare() => {
                    self.switch_to_spare(writer);
                }
                verdict => return obstacle(first, verdict),
            }
        }
        None
    }

    pub(super) fn first_obstacle(&self) -> Option<Obstacle> {
        let writer = self.writer.lock();
        let first = writer.line.waiting.front()?;
        obstacle(first, self.judge(&writer, &self.empty_group(&writer), &first.frame, None))
    }

    #[inline]
    fn empty_group(&self, writer: &Writer) -> Group {
        let (time, clock_origin) = match self.tracks_ages.then(|| self.clock.now()) {
            Some(now) => (now.wall, Some(now.clock_origin())),
            None => (self.directory.now(), None),
        };
        let start = writer.written.summary.end_position();
        Group { time, clock_origin, start, end: start.place }
    }

    /// Decides what to do with a frame that would follow `group`. `mark_in_group` is the last mark of
    /// its source there.
    #[inline]
    fn judge(
        &self,
        writer: &Writer,
        group: &Group,
        frame: &EncodedFrame,
        mark_in_group: Option<u64>,
    ) -> Verdict {
        let mut needs_marks_room = false;
        match frame.mark() {
            Some(SourceMark { source, mark }) => {
                match mark_in_group.or(writer.marks.written(source)) {
                    Some(last) if *mark <= last => return Verdict::Skip { is_repeat: true },
                    Some(_) => {}
                    None if writer.marks.len() >= MAX_SOURCES => return too_many_sources(source),
                    None => {
                        let bytes = writer.marks.encoded_bytes() + SourceMark::encoded_len(source);
                        needs_marks_room = !self.table().cap.has_room_for_marks(bytes);
                    }
                }
            }
            None if frame.count() == 0 => return Verdict::Skip { is_repeat: false },
            None => {}
        }

        let clock = (group.time, group.clock_origin);
        let active = writer.active_for(frame, group.end, clock, self.roll_bytes());
        if self.config.has_space_limit() {
            let cap = &self.table().cap;
            let for_marks =
                if needs_marks_room { metadata_file::len_for(MARKS_STEP_BYTES) } else { 0 };
            let messages = u64::from(frame.count());
            if let Err(error) = cap.check_can_ever_fit(frame.len(), for_marks, messages) {
                return Verdict::Refuse(Box::new(error));
            }
            let for_log = match active {
                Some(active) => {
                    frame.end(group.end).offset.saturating_sub(active.segment.file_bytes)
                }
                None => cap.unreserved_header_bytes() + frame.len(),
            };
            let growth =
                Growth { bytes: for_log + for_marks, messages: group.messages() + messages };
            if cap.excess(growth) > 0 {
                return Verdict::NoRoom(growth);
            }
        }

        Verdict::Prepare(if !writer.is_marked_unclean {
            Preparation::UnsetCleanFlag
        } else if active.is_none() {
            Preparation::Roll
        } else if frame.mark().is_some() && writer.unsynced_previous.is_some() {
            Preparation::SyncBeforeMark
        } else if needs_marks_room {
            Preparation::GrowMarks
        } else {
            return Verdict::Append;
        })
    }

    /// If the put repeats an earlier one, that may still be waiting for its fsync.
    fn skip_first(&self, writer: &mut Writer, is_repeat: bool) {
        let Some(put) = writer.line.waiting.pop_front() else { return };
        let (next, sequence) =
            (writer.written.summary.end_position().id().0, writer.written.sequence);
        let waits =
            is_repeat && sequence > writer.synced.sequence && self.must_sync(writer, sequence);
        self.gauges.skipped_puts.fetch_add(is_repeat.into(), Relaxed);
        writer.line.finish(put, (!is_repeat).then_some(next..next), waits.then_some(sequence));
    }

    /// Writes the first put in line, and as many of the next ones as can go with it.
    fn write_group(&self, writer: &mut Writer, mut group: Group) {
        let (waiting, mut len) = (&writer.line.waiting, 0);
        for Put { frame, .. } in waiting {
            if len > 0 && !self.may_follow(writer, &group, len, frame) {
                break;
            }
            (group.end, len) = (frame.end(group.end), len + 1);
        }
        // If another file has just taken the room, the next verdict says so.
        let Some(file_bytes) = self.reserve(writer, &group) else { return };

        let mut puts = Vec::from_iter(writer.line.waiting.drain(..len));
        let mut frames = Vec::from_iter(puts.iter_mut().map(|put| &mut put.frame));
        let (mut id, mut sequence) = (group.start.id().0, writer.written.sequence);
        if let Err(error) = self.append(writer, &group, file_bytes, &mut frames) {
            writer.line.torn = Some(Torn { puts, error });
            return;
        }
        for put in puts {
            let count = u64::from(put.frame.count());
            (id, sequence) = (id + count, sequence + count.max(1));
            let needs_fsync = self.must_sync(writer, sequence);
            writer.line.finish(put, Some(id - count..id), needs_fsync.then_some(sequence));
        }
    }

    /// Whether `frame` can join a group of the first `len` puts in line.
    fn may_follow(&self, writer: &Writer, group: &Group, len: usize, frame: &EncodedFrame) -> bool {
        let mut mark_in_group = None;
        if let Some(SourceMark { source, .. }) = frame.mark() {
            // A new source goes first, so that a group adds at most one.
            if writer.marks.written(source).is_none() {
                return false;
            }
            let mut marks = writer.line.waiting.range(..len).filter_map(|put| put.frame.mark());
            mark_in_group = marks.rfind(|it| it.source == *source).map(|it| it.mark);
        }
        group.bytes() + frame.len() <= MAX_GROUP_BYTES
            && matches!(self.judge(writer, group, frame, mark_in_group), Verdict::Append)
    }

    /// Whether a put that brings the log to `sequence` has to wait for an fsync.
    #[inline]
    fn must_sync(&self, writer: &Writer, sequence: u64) -> bool {
        self.config.durability == Durability::Synced
            || self
                .config
                .sync_every
                .is_some_and(|every| sequence - writer.synced.sequence >= every)
    }

    /// Counts a group's bytes before they are written, and returns how long the file will be. `None`
    /// if the cap has no room.
    ///
    /// It may add zeros behind the group, so that later fsyncs need not record a new length, and so
    /// that mapped appends have their space before they need it. They never more than double a file.
    #[inline]
    fn reserve(&self, writer: &Writer, group: &Group) -> Option<u64> {
        let active = writer.active.as_ref()?;
        let (old, end) = (active.segment.file_bytes, group.end.offset);
        let is_synced = self.config.durability == Durability::Synced;
        if end <= old {
            return Some(old);
        }
        let mut wanted = end;
        if (is_synced || self.is_mapping_on)
            && group.bytes() <= MAX_PREALLOCATED_WRITE_BYTES
            && active.can_preallocate
        {
            let allowed = self.roll_bytes() / PREALLOCATION_UNIT_BYTES * PREALLOCATION_UNIT_BYTES;
            wanted = end + end.min(MAX_PREALLOCATION_BYTES);
            wanted = wanted.next_multiple_of(PREALLOCATION_UNIT_BYTES).min(allowed).max(end);
        }
        // Publishing counts the bytes too, which is soon enough without a limit.
        if !is_synced && !self.config.has_space_limit() {
            return Some(wanted);
        }
        let mut table = self.table();
        if table.cap.floor.as_mut().is_some_and(|floor| floor.must_measure_for(wanted - old)) {
            drop(table);
            if let Err(error) = self.measure_space() {
                self.directory.housekeeping_failed(&error, log::Level::Warn);
            }
            table = self.table();
        }
        let growth = |len| Growth { bytes: len - old, messages: group.messages() };
        // Other queues may be writing zeros into the same room above the floor.
        let has_room_for_zeros = wanted > end
            && table.cap.below_floor(Growth::bytes(16 * (wanted - old))) == 0
            && table.cap.excess(growth(wanted)) == 0;
        let len = match has_room_for_zeros {
            true => wanted,
            false => (table.cap.excess(growth(end)) == 0).then_some(end)?,
        };
        table.set_file_bytes(group.start.segment, len);
        let allocation = table.cap.exact_allocation(old..len, self.roll_bytes());
        drop(table);
        // If the disk is full, the write says so.
        if let Some(bytes) = allocation
            && let Err(error) = active.file.allocate_exactly(bytes)
        {
            logger::debug!("{}: {error}", self.directory);
        }
        Some(len)
    }

    /// After an error, part of the group may lie behind the last frame.
    #[inline]
    fn append(
        &self,
        writer: &mut Writer,
        group: &Group,
        file_bytes: u64,
        frames: &mut [&mut EncodedFrame],
    ) -> Result<()> {
        frames[0].set_follows_sync(writer.written.sequence == writer.synced.sequence);
        let written = match frames {
            [only] => self.write(writer, group, only.stamp(group.start, group.time), file_bytes),
            _ => self.write(writer, group, &concatenate(group, frames), file_bytes),
        };
        if let Err(error) = written {
            self.table().set_file_bytes(group.start.segment, file_bytes);
            return Err(error);
        }

        let bytes_before = writer.written.bytes;
        for frame in frames {
            writer.appended(frame, group.time);
        }
        self.gauges.unsynced_bytes.store(writer.written.bytes - writer.synced.bytes, Relaxed);
        if self.config.durability == Durability::Flushed {
            self.publish(writer, writer.written.summary);
        }
        self.upkeep.note_change();
        let span = group.start.place.offset..group.end.offset;
        if bytes_before / EARLY_CHECKPOINT_BYTES < writer.written.bytes / EARLY_CHECKPOINT_BYTES
            || self.spare_offset().is_some_and(|offset| span.contains(&offset))
        {
            self.upkeep.wake();
        }
        Ok(())
    }

    #[inline]
    fn write(
        &self,
        writer: &mut Writer,
        group: &Group,
        bytes: &[u8],
        file_bytes: u64,
    ) -> Result<()> {
        let Writer { active: Some(active), mapping, written, synced, .. } = writer else {
            return Err(Error::Closed);
        };
        if let Some(origin) = group.clock_origin
            && active.segment.clock_origin.is_none_or(|known| origin < known)
        {
            active.segment.clock_origin = Some(origin);
            self.table().update(group.start.segment, |segment| segment.clock_origin = Some(origin));
        }
        let old_file_bytes = std::mem::replace(&mut active.segment.file_bytes, file_bytes);
        let offset = group.start.place.offset;
        if mapping.as_mut().is_some_and(|mapping| mapping.write_at(bytes, offset)) {
            return Ok(());
        }
        active.file.write(bytes, offset)?;

        let zeros = group.end.offset.max(old_file_bytes)..file_bytes;
        if zeros.is_empty() {
            return Ok(());
        }
        let is_busy = written.bytes - synced.bytes >= MAX_PREALLOCATION_BYTES;
        let step = if is_busy { 2 * MAX_PREALLOCATION_BYTES } else { PREALLOCATION_UNIT_BYTES };
        let mut preallocated = active.file.write_zeros(zeros.clone(), step);
        if self.is_mapping_on && preallocated.is_ok() {
            *mapping = None;
            preallocated = active.file.map(zeros).map(|pages| *mapping = Some(pages));
        }
        // The zeros only make later calls cheaper, so the frames stand without them.
        if let Err(error) = preallocated {
            active.can_preallocate = false;
            logger::info!("{}: {error}", self.directory);
        }
        Ok(())
    }

    /// Whether so much has been written since the last call that a checkpoint should not wait.
    pub fn take_has_written_much(&self) -> bool {
        let Writer { written, bytes_at_last_look, .. } = &mut *self.writer.lock();
        let before = std::mem::replace(bytes_at_last_look, written.bytes);
        before / EARLY_CHECKPOINT_BYTES < written.bytes / EARLY_CHECKPOINT_BYTES
    }

    /// Fills the rest of the last page with zeros, if only a trickle awaits the next fsync. That page
    /// is written anyway, and the next few fsyncs then have no new length to journal.
    pub fn pad_last_page(&self) -> Result<()> {
        let mut writer = self.writer.lock();
        let may_write = writer.check_takes_puts().is_ok() && writer.line.torn.is_none();
        let Writer { active: Some(active), written, synced, .. } = &mut *writer else {
            return Ok(());
        };
        let end = active.segment.file_bytes;
        let padded = end.next_multiple_of(PREALLOCATION_UNIT_BYTES);
        let is_trickle = (1..=MAX_TRICKLE_BYTES).contains(&(written.bytes - synced.bytes));
        let mut table = self.table();
        let has_room =
            padded <= self.roll_bytes() && table.cap.excess(Growth::bytes(padded - end)) == 0;
        if !(may_write && active.can_preallocate && is_trickle && has_room) {
            return Ok(());
        }
        active.segment.file_bytes = padded;
        table.set_file_bytes(written.summary.segment, padded);
        drop(table);
        let padding = active.file.write_zeros(end..padded, PREALLOCATION_UNIT_BYTES);
        active.can_preallocate = padding.is_ok();
        padding
    }
}

fn concatenate(group: &Group, frames: &mut [&mut EncodedFrame]) -> Vec<u8> {
    let (mut bytes, mut position) = (Vec::with_capacity(group.bytes() as usize), group.start);
    for frame in frames {
        bytes.extend_from_slice(frame.stamp(position, group.time));
        position.place = frame.end(position.place);
    }
    bytes
}

fn obstacle(&Put { ticket, deadline, .. }: &Put, verdict: Verdict) -> Option<Obstacle> {
    match verdict {
        Verdict::Prepare(preparation) => Some(Obstacle::Prepare(ticket, preparation)),
        Verdict::NoRoom(growth) => {
            Some(Obstacle::NoRoom(Shortage { ticket, growth, waits_for_ever: deadline == FOREVER }))
        }
        Verdict::Append | Verdict::Skip { .. } | Verdict::Refuse(_) => None,
    }
}

#[cold]
fn too_many_sources(source: &str) -> Verdict {
    let reason = format!("cannot add the source {source:?}: a queue keeps at most {MAX_SOURCES}");
    Verdict::Refuse(Box::new(Error::invalid(reason)))
}
