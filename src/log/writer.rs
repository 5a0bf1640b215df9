//! The end of the log: the active segment, how far it is written, and how far it is synced.
//!
//! This is the state behind the append lock. It does no I/O.

use std::sync::Arc;
use std::time::Duration;

use super::line::Line;
use super::marks::Marks;
use super::table::Subscribers;
use crate::error::{Error, Result};
use crate::format::builder::EncodedFrame;
use crate::format::position::{MAX_INDEX, Place, SegmentNumber, Timestamp};
use crate::format::segment::Summary;
use crate::format::segment_file::Segment;
use crate::format::settings::Settings;
use crate::sys::{Due, File, Mapping};

/// The clocks may drift apart by this much before it counts as a step of the wall clock.
const CLOCK_TOLERANCE_MILLIS: u64 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Open,
    /// No more puts. Gets wait for the retries that are due up to this time.
    Finished(Due),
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
    /// The segment that a failed roll has left. None of its ids was given out.
    pub unfinished: Option<SegmentNumber>,
    pub written: Watermark,
    pub synced: Watermark,
    /// No later than the time of the first message that is written and not yet published.
    pub unpublished_since: Option<Timestamp>,
    pub marks: Marks,
    /// For new headers and checkpoints.
    pub settings: Settings,

    pub phase: Phase,
    /// The stored metadata has its clean flag unset, which must come before any append.
    pub is_marked_unclean: bool,
    /// The holder of the lock on the queue's files keeps the line from being written.
    pub is_paused: bool,
    /// The `SyncFailed` that has ended all writing.
    pub failure: Option<Error>,

    pub line: Line,
    /// To be woken once the lock has been released.
    pub readers: Subscribers,
    /// `written.bytes` when the upkeep last looked.
    pub bytes_at_last_look: u64,
    pub has_tried_spare: bool,
}

impl Writer {
    pub fn new(
        write: Summary,
        active: Option<OpenSegment>,
        marks: Marks,
        settings: Settings,
    ) -> Self {
        let start = Watermark { summary: write, ..Watermark::default() };
        Self {
            active,
            spare: None,
            unsynced_previous: None,
            mapping: None,
            unfinished: None,
            written: start,
            synced: start,
            unpublished_since: None,
            marks,
            settings,
            phase: Phase::Open,
            is_marked_unclean: false,
            is_paused: false,
            failure: None,
            line: Line::default(),
            readers: Subscribers::default(),
            bytes_at_last_look: 0,
            has_tried_spare: false,
        }
    }

    #[inline]
    pub fn check(&self) -> Result<()> {
        self.failure.as_ref().map_or(Ok(()), |failure| Err(failure.duplicate()))
    }

    #[inline]
    pub fn check_takes_puts(&self) -> Result<()> {
        self.check()?;
        if matches!(self.phase, Phase::Open) { Ok(()) } else { Err(Error::Closed) }
    }

    /// Whether a leader would have anything to do.
    pub fn has_work(&self) -> bool {
        self.line.needs_fsync() || (self.line.has_writes() && !self.is_paused)
    }

    pub fn is_synced(&self) -> bool {
        self.synced.sequence == self.written.sequence && self.unsynced_previous.is_none()
    }

    /// The time of the phase, if every message that there will ever be has been published. A close
    /// does not count, or a lingering batch could be handed out just before its ack becomes impossible.
    pub fn completion(&self) -> Option<Due> {
        let Phase::Finished(last_due) = self.phase else { return None };
        (self.unpublished_since.is_none() || self.failure.is_some()).then_some(last_due)
    }

    /// The active segment, if `frame` belongs in it at `start`.
    #[inline]
    pub fn active_for(
        &self,
        frame: &EncodedFrame,
        start: Place,
        (time, clock_origin): (Timestamp, Option<i64>),
        roll_bytes: u64,
    ) -> Option<&OpenSegment> {
        let (active, written) = (self.active.as_ref()?, &self.written.summary);
        let end = frame.end(start);
        // A frame that is longer than a segment gets one of its own.
        let fits = end.offset <= roll_bytes || start == active.segment.start();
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
        debug_assert!(self.is_synced() && self.active.is_some());
        let next = Summary::uncreated(self.written.summary.segment.next());
        (self.active, self.written.summary, self.synced.summary) = (None, next, next);
        self.mapping = None;
    }

    /// The active segment need not be synced, but the one before it must be.
    pub fn can_switch_to_spare(&self) -> bool {
        self.spare.is_some() && self.unsynced_previous.is_none()
    }

    /// Moves the writes to the spare segment, and returns it.
    pub fn switch_to_spare(&mut self) -> Option<&OpenSegment> {
        let spare = self.spare.take_if(|_| self.unsynced_previous.is_none())?;
        let (first, last) = (spare.segment.summary, self.written.summary);
        debug_assert!(first.segment >= last.segment);
        self.unsynced_previous = self.active.replace(spare).map(|previous| (previous, last));
        if self.unsynced_previous.is_none() {
            self.synced.summary = first;
        }
        (self.written.summary, self.has_tried_spare, self.mapping) = (first, false, None);
        self.active.as_ref()
    }

    /// What an fsync that starts now will cover.
    pub fn begin_sync(&mut self) -> Watermark {
        self.marks.begin_sync();
        self.written
    }

    pub fn end_sync(&mut self, covered: Watermark, took: Duration) {
        debug_assert!(self.synced.sequence <= covered.sequence, "one fsync runs at a time");
        self.marks.end_sync();
        self.unsynced_previous.take_if(|(_, previous)| previous.segment < covered.summary.segment);
        self.synced = covered;
        self.line.synced(covered.sequence, took);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_finish_tells_the_consumers_that_the_log_is_complete() {
        let (marks, due) = (Marks::new(&[].into()), Due::from(Timestamp::from_millis(1)));
        let mut writer = Writer::new(Summary::default(), None, marks, Settings::default());
        let completions = [Phase::Open, Phase::Finished(due), Phase::Closed].map(|phase| {
            writer.phase = phase;
            writer.completion()
        });
        assert_eq!(completions, [None, Some(due), None]);
    }
}
