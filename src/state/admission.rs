//! Decides what a put must do next, and books what it has done.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::budget::{Growth, Ticket};
use super::tail::{CleanFlag, Progress};
use super::{Goal, State};
use crate::config::Durability;
use crate::error::{Error, Result};
use crate::files::metadata_file;
use crate::files::scanner::ZEROS_UNIT_BYTES;
use crate::format::frame::{Draft, SourceMark};
use crate::format::metadata::{FIXED_BYTES, MAX_SOURCES};
use crate::format::position::{MAX_INDEX, Position, Timestamp};
use crate::format::segment::{HEADER_BYTES, Summary};
use crate::storage::File;

/// By how much the marks' share of a metadata slot grows at a time.
pub(crate) const MARKS_STEP_BYTES: usize = 4096;

const MAX_ZEROS_AHEAD_BYTES: u64 = 256 << 10;
/// For a longer frame, writing its place twice costs more than its sync saves.
const MAX_FRAME_OVER_ZEROS_BYTES: u64 = 32 << 10;

pub(crate) enum Admission {
    /// Write the frame. Its bytes are reserved.
    Write(Slot),
    /// Its source has been here before, so there is nothing to write.
    Replay,
    /// It has neither a message nor a mark, so there is nothing to write.
    Empty,
    /// Do this, then ask again.
    Prepare(Preparation),
    /// There is no room under the cap for this, and nothing may go.
    Full(Growth),
}

pub(crate) struct Slot {
    pub file: Arc<File>,
    pub position: Position,
    /// To be filled with zeros, so that later syncs need not change the file's length.
    pub zeros: Range<u64>,
}

/// Slow work that must come before a write.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Preparation {
    MakeRoom(Growth),
    UnsetCleanFlag,
    GrowMarks,
    Roll,
}

impl State {
    /// The caller holds the writer's gate, and keeps it until it has done what the answer says.
    pub fn admit(
        &mut self,
        draft: &Draft,
        time: Timestamp,
        ticket: Option<Ticket>,
    ) -> Result<Admission> {
        self.check_puttable()?;
        let mut growth = Growth { messages: draft.count().into(), ..Growth::default() };
        match draft.mark() {
            Some(SourceMark { source, mark }) => match self.marks.written(source) {
                Some(last) if *mark <= last => return Ok(Admission::Replay),
                None if self.marks.len() >= MAX_SOURCES => {
                    return Err(Error::invalid(format!(
                        "cannot add the source {source:?}: a queue keeps at most {MAX_SOURCES}"
                    )));
                }
                _ if self.marks.has_room_for(source) => {}
                _ => growth.metadata = metadata_file::len_for(MARKS_STEP_BYTES),
            },
            None if draft.count() == 0 => return Ok(Admission::Empty),
            None => {}
        }
        self.check_fits_cap(draft, growth)?;

        let written = self.tail.written();
        let end = draft.end(written.end).offset;
        let file_bytes = self.backlog.catalog.file_bytes_of(written.segment);
        let file = self.tail.file().filter(|_| self.fits_active(draft, time));
        growth.data = match file {
            Some(_) => end.saturating_sub(file_bytes),
            None => HEADER_BYTES - self.budget.header_bytes + draft.len(),
        };

        // An empty queue is never full, even if the first in line is a task that nobody polls.
        let wanted = match self.backlog.depth() {
            0 => growth,
            _ => self.budget.with_first_in_line(growth, ticket),
        };

        let preparation = if self.excess(wanted) > 0 {
            if !self.can_free_space(Goal::Room(wanted), time) {
                return Ok(Admission::Full(growth));
            }
            Preparation::MakeRoom(wanted)
        } else if self.tail.clean_flag != CleanFlag::Unset {
            self.tail.clean_flag = CleanFlag::Unsetting;
            Preparation::UnsetCleanFlag
        } else if growth.metadata > 0 {
            Preparation::GrowMarks
        } else if let Some(file) = file {
            let zeros = end..self.zeros_end(draft, end, file_bytes);
            self.backlog.catalog.set_file_bytes(written.segment, zeros.end.max(file_bytes));
            return Ok(Admission::Write(Slot { file, position: written.end_position(), zeros }));
        } else {
            self.budget.header_bytes = HEADER_BYTES;
            Preparation::Roll
        };
        Ok(Admission::Prepare(preparation))
    }

    fn check_fits_cap(&self, draft: &Draft, growth: Growth) -> Result<()> {
        let Some(cap) = self.config.max_disk_bytes else { return Ok(()) };
        // The newest segment's header stays until its successor exists.
        let taken = self.metadata_len(growth.messages) + growth.metadata + 2 * HEADER_BYTES;
        let limit = cap.saturating_sub(taken);
        if draft.len() <= limit {
            return Ok(());
        }
        let len = draft.len();
        let reason = format!("a frame of {len} bytes: max_disk_bytes has room for {limit} at most");
        Err(Error::MessageSize { reason })
    }

    fn fits_active(&self, draft: &Draft, time: Timestamp) -> bool {
        let written = self.tail.written();
        let end = draft.end(written.end);
        // A frame that is longer than a segment gets one of its own.
        (end.offset <= self.config.roll_bytes() || written.end.offset == HEADER_BYTES)
            && end.index <= MAX_INDEX
            // Where the clock steps back a new segment starts, so that its first and last time
            // bound all those between.
            && time >= written.last_time
    }

    /// How far to lay zeros behind a frame that ends at `end`. They never more than double a
    /// segment, because those that a crash leaves stay until it is drained.
    fn zeros_end(&self, draft: &Draft, end: u64, file_bytes: u64) -> u64 {
        let is_worthwhile = self.config.durability == Durability::Synced
            && end > file_bytes
            && draft.len() <= MAX_FRAME_OVER_ZEROS_BYTES
            && !self.tail.has_failed_zeros;
        if !is_worthwhile {
            return end;
        }
        let wanted = (end + end.min(MAX_ZEROS_AHEAD_BYTES)).next_multiple_of(ZEROS_UNIT_BYTES);
        let allowed = self.config.roll_bytes() / ZEROS_UNIT_BYTES * ZEROS_UNIT_BYTES;
        let zeros_end = wanted.min(allowed).max(end);
        let growth = Growth { data: zeros_end - file_bytes, ..Growth::default() };
        if self.excess(growth) == 0 { zeros_end } else { end }
    }

    /// The length of a metadata file with no pending messages.
    pub fn metadata_floor(&self) -> u64 {
        self.metadata_len(0)
    }

    /// The length to keep free for the metadata file of a queue this deep.
    fn metadata_len(&self, depth: u64) -> u64 {
        let pending = self.budget.pending_reserve(depth.min(self.config.max_in_flight as u64));
        metadata_file::len_for(FIXED_BYTES + self.marks.room_bytes() + pending)
    }

    /// By how much the files would pass the cap after `growth`, with the metadata at that length.
    pub(super) fn excess(&self, growth: Growth) -> u64 {
        if self.config.max_disk_bytes.is_none() {
            return 0;
        }
        let depth = self.backlog.depth() + self.unpublished() + growth.messages;
        let reserve = self.metadata_len(depth).saturating_sub(self.budget.metadata_bytes);
        let bytes = growth.data + growth.metadata + reserve;
        self.budget.overrun(self.backlog.catalog.file_bytes(), bytes)
    }

    /// The messages that getters cannot see yet.
    fn unpublished(&self) -> u64 {
        let unsynced = self.tail.written().messages - self.tail.synced().messages;
        self.unpublished_since.map_or(0, |_| unsynced.into())
    }

    /// Books a frame that has been written to its [`Slot`].
    pub fn appended(&mut self, draft: &Draft, time: Timestamp) {
        self.tail.append(draft, time);
        if let Some(mark) = draft.mark() {
            self.marks.advance(mark);
        }
        if draft.count() > 0 {
            self.unpublished_since.get_or_insert(time);
        }
        if self.config.durability == Durability::Flushed {
            self.publish(self.tail.written());
        }
        self.schedule.wrote(draft.len());
    }

    /// What must be synced before a put that has just been admitted may return, if anything.
    pub fn owed_sync(&self) -> Option<Position> {
        let is_owed = self.config.durability == Durability::Synced
            || self.config.sync_every.is_some_and(|every| self.tail.unsynced_puts() >= every);
        is_owed.then(|| self.tail.written().end_position())
    }

    /// The active segment's file has been made, and its header and name are synced.
    pub fn created(&mut self, file: File) {
        self.backlog.catalog.insert_empty(self.tail.segment());
        self.budget.header_bytes = 0;
        self.tail.start(file);
        self.schedule.change();
    }

    /// The active segment's file has been cut back to its last frame.
    pub fn trimmed(&mut self) {
        let written = self.tail.written();
        self.backlog.catalog.set_file_bytes(written.segment, written.end.offset);
    }

    /// Whether the active segment's file may be longer than its frames.
    pub fn needs_trim(&self) -> bool {
        let written = self.tail.written();
        self.backlog.catalog.file_bytes_of(written.segment) > written.end.offset
    }

    /// What a sync that starts now will cover.
    pub fn begin_sync(&mut self) -> Progress {
        self.group.begin_sync();
        self.marks.begin_sync();
        self.tail.begin_sync()
    }

    pub fn end_sync(&mut self, covered: Progress, took: Duration) {
        self.group.end_sync(took);
        self.marks.end_sync();
        self.tail.end_sync(covered);
        if self.config.durability == Durability::Synced {
            self.publish(covered.summary);
        }
    }

    fn publish(&mut self, summary: Summary) {
        let since = self.unpublished_since.unwrap_or(summary.last_time);
        self.puts += u64::from(self.backlog.catalog.publish(summary, since));
        let is_all = summary.messages == self.tail.written().messages;
        self.unpublished_since = (!is_all).then_some(since.max(summary.last_time));
    }
}
