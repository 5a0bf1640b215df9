//! The end of the log: the active segment, how far it is written, and how far it is synced.
//!
//! This is the state behind the append lock. It does no I/O.

use std::sync::Arc;
use std::time::Duration;

use super::group::Group;
use super::marks::Marks;
use crate::error::{Error, Result};
use crate::files::segment_file::Segment;
use crate::format::builder::EncodedFrame;
use crate::format::position::{MAX_INDEX, Timestamp};
use crate::format::segment::Summary;
use crate::format::settings::Settings;
use crate::storage::{File, Mapping};
use crate::sync::Latch;

/// The clocks may drift apart by this much before it counts as a step of the wall clock.
const CLOCK_TOLERANCE_MILLIS: u64 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    Open,
    /// No more puts.
    Finished,
    Closed,
}

/// How far the log had come at some moment.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Watermark {
    pub summary: Summary,
    /// Messages since open, with a frame that holds none counted as one.
    pub sequence: u64,
    /// Bytes since open.
    pub bytes: u64,
}

/// A segment that is open for writing.
#[derive(Clone)]
pub(super) struct OpenSegment {
    pub file: Arc<File>,
    /// As of when it was opened, but for `file_bytes` and `clock_origin`.
    pub segment: Segment,
    /// It takes no more frames, because its header is outdated or a write has hit a bad block.
    pub must_roll: bool,
    pub can_preallocate: bool,
}

impl OpenSegment {
    pub fn new(file: File, segment: Segment) -> Self {
        Self { file: Arc::new(file), segment, must_roll: false, can_preallocate: true }
    }
}

pub(super) struct Writer {
    /// `None` until a put needs the segment that `written` names.
    pub active: Option<OpenSegment>,
    /// The next segment, if it has been created ahead of time.
    pub spare: Option<OpenSegment>,
    /// The segment before the active one, with its final summary, until it is synced.
    pub unsynced_previous: Option<(OpenSegment, Summary)>,
    /// The zeros behind the active segment's last frame, under mapped appends.
    pub mapping: Option<Box<dyn Mapping>>,
    pub is_mapping_on: bool,
    pub written: Watermark,
    pub synced: Watermark,
    /// No later than the time of the first message that is written and not yet published.
    pub unpublished_since: Option<Timestamp>,
    pub marks: Marks,
    /// For new headers and checkpoints. `None` in format 1.
    pub settings: Option<Settings>,

    pub phase: Phase,
    /// The stored metadata has its clean flag unset, which must come before any append.
    pub is_marked_unclean: bool,
    /// Part of a failed write may lie behind the last frame.
    pub has_torn_write: bool,
    /// The `SyncFailed` that has ended all writing.
    pub failure: Option<Error>,
    /// How many callers keep appends paused, and the latch that opens when none does.
    pub pauses: Option<(usize, Arc<Latch>)>,

    /// Opens when the leader of the group commit in progress is done.
    pub leader: Option<Arc<Latch>>,
    pub group: Group,
    pub syncs: u64,
    pub skipped_puts: u64,
    /// `written.bytes` when a checkpoint was last asked for ahead of the timer.
    pub bytes_at_early_checkpoint: u64,
    pub has_asked_for_spare: bool,
}

impl Writer {
    pub fn new(
        write: Summary,
        active: Option<OpenSegment>,
        marks: Marks,
        settings: Option<Settings>,
    ) -> Self {
        let start = Watermark { summary: write, ..Watermark::default() };
        Self {
            active,
            spare: None,
            unsynced_previous: None,
            mapping: None,
            is_mapping_on: false,
            written: start,
            synced: start,
            unpublished_since: None,
            marks,
            settings,
            phase: Phase::Open,
            is_marked_unclean: false,
            has_torn_write: false,
            failure: None,
            pauses: None,
            leader: None,
            group: Group::default(),
            syncs: 0,
            skipped_puts: 0,
            bytes_at_early_checkpoint: 0,
            has_asked_for_spare: false,
        }
    }

    #[inline]
    pub fn check(&self) -> Result<()> {
        self.failure.as_ref().map_or(Ok(()), |failure| Err(failure.duplicate()))
    }

    pub fn is_synced(&self) -> bool {
        self.synced.sequence == self.written.sequence && self.unsynced_previous.is_none()
    }

    /// Whether every message that there will ever be has been published. A close does not count,
    /// or a lingering batch could be handed out just before its ack becomes impossible.
    pub fn is_complete(&self) -> bool {
        self.phase == Phase::Finished
            && (self.unpublished_since.is_none() || self.failure.is_some())
    }

    /// The active segment, if `frame` belongs in it.
    #[inline]
    pub fn active_for(
        &self,
        frame: &EncodedFrame,
        (time, clock_origin): (Timestamp, Option<i64>),
        roll_bytes: u64,
    ) -> Option<&OpenSegment> {
        let (active, written) = (self.active.as_ref()?, &self.written.summary);
        let end = frame.end(written.end);
        // A frame that is longer than a segment gets one of its own.
        let fits = end.offset <= roll_bytes || written.end == active.segment.start();
        // A new segment starts where the clock steps back, so that a segment's first and last time
        // bound all those between. If ages matter, it also starts where the clock steps forward.
        let origins = clock_origin.zip(active.segment.clock_origin);
        let is_same_clock = time >= written.last_time
            && origins.is_none_or(|(now, then)| now.abs_diff(then) <= CLOCK_TOLERANCE_MILLIS);
        (fits && end.index <= MAX_INDEX && is_same_clock && !active.must_roll).then_some(active)
    }

    #[inline]
    pub fn appended(&mut self, frame: &EncodedFrame, time: Timestamp) {
        let start = self.written.summary.end;
        self.written.summary.extend(start, frame.end(start), time);
        self.written.sequence += u64::from(frame.count().max(1));
        self.written.bytes += frame.len();
        if let Some(mark) = frame.mark() {
            self.marks.advance(mark);
        }
        if frame.count() > 0 {
            self.unpublished_since.get_or_insert(time);
        }
    }

    /// Ends the active segment, which must be synced. It is never written again.
    pub fn seal(&mut self) {
        debug_assert!(self.is_synced() && !self.has_torn_write && self.active.is_some());
        let next = Summary::uncreated(self.written.summary.segment.next());
        (self.active, self.written.summary, self.synced.summary) = (None, next, next);
        self.mapping = None;
    }

    /// Moves the writes to the spare segment, and returns it. The active segment need not be
    /// synced, but the one before it must be.
    pub fn switch_to_spare(&mut self) -> Option<Segment> {
        let spare = self.spare.take_if(|_| self.unsynced_previous.is_none())?;
        let (segment, last) = (spare.segment, self.written.summary);
        debug_assert!(segment.number() >= last.segment && !self.has_torn_write);
        self.unsynced_previous = self.active.replace(spare).map(|previous| (previous, last));
        if self.unsynced_previous.is_none() {
            self.synced.summary = segment.summary;
        }
        (self.written.summary, self.has_asked_for_spare) = (segment.summary, false);
        self.mapping = None;
        Some(segment)
    }

    /// What an fsync that starts now will cover.
    pub fn begin_sync(&mut self) -> Watermark {
        self.group.begin_sync();
        self.marks.begin_sync();
        self.written
    }

    pub fn end_sync(&mut self, covered: Watermark, took: Duration) {
        debug_assert!(self.synced.sequence <= covered.sequence, "one fsync runs at a time");
        self.group.end_sync(took);
        self.marks.end_sync();
        self.unsynced_previous.take_if(|(_, previous)| previous.segment < covered.summary.segment);
        self.synced = covered;
        self.syncs += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_finish_tells_the_consumers_that_the_log_is_complete() {
        let mut writer = Writer::new(Summary::default(), None, Marks::new(&[].into()), None);
        for phase in [Phase::Open, Phase::Finished, Phase::Closed] {
            writer.phase = phase;
            assert_eq!(writer.is_complete(), phase == Phase::Finished);
        }
    }
}
