//! Finds where in the log a seek, or the expiry of messages, ends. Callers hold the lock on the
//! queue's [`Files`](crate::upkeep::Files), so no segment is replaced or removed meanwhile.

use super::Log;
use crate::error::Result;
use crate::format::frame::Frame;
use crate::format::position::{Id, Place, Timestamp};
use crate::format::scanner::{NARROW_WINDOW_BYTES, Scanner};
use crate::format::search;
use crate::format::segment::Summary;
use crate::format::segment_file::{Remainder, Segment};
use crate::sys::File;

/// The message with the lowest id that meets both bounds.
#[derive(Clone, Copy, Default)]
pub(crate) struct Target {
    pub id: Id,
    pub time: Timestamp,
}

impl Log {
    /// The segment of the first message at the target, and what lies from there on in that segment.
    pub fn locate(&self, target: Target) -> Result<(Summary, Remainder)> {
        let (table, from) = (self.table(), target.id.segment());
        // Every segment from the target on will be unread, so each needs its count. Later segments
        // tell nothing of its times, since the clock may have been set back.
        let uncounted = Vec::from_iter(table.range(from..).filter(|it| !it.is_counted).copied());
        drop(table);
        for segment in uncounted {
            self.count(segment)?;
        }

        let table = self.table();
        let reaches = |segment: &&Segment| {
            let Summary { messages, last_time, .. } = segment.summary;
            messages > 0
                && segment.summary.end_position().id() > target.id
                && last_time >= target.time
        };
        let Some(segment) = table.range(from..).find(reaches).copied() else {
            // No message lies at or after the target, so the cursor goes to the end. If there is no
            // segment, it goes to segment 0, which no future segment precedes.
            return Ok(table.newest().map_or_else(<_>::default, |it| (it.summary, it.none())));
        };
        drop(table);
        Ok((segment.summary, self.locate_in(&segment, target)?))
    }

    /// Finds the summary of a segment that no file describes. If its file is gone, it is empty.
    pub fn count(&self, mut segment: Segment) -> Result<()> {
        if let Some(file) = self.open_for_reading(segment.number())? {
            segment.scan(&file)?;
        }
        self.table().insert(Segment { is_counted: true, ..segment });
        Ok(())
    }

    /// The time of the last valid frame of a segment, which need not be counted.
    pub fn last_time_in(&self, segment: &Segment) -> Result<Timestamp> {
        let (number, mut last) = (segment.number(), Timestamp::default());
        if let Some(file) = self.open_for_reading(number)? {
            search::partition_point(&file, number, segment.whole_file(), |frame| {
                last = frame.last_time();
                true
            })?;
        }
        Ok(last)
    }

    /// The first valid frame of a segment from this place on.
    pub fn frame_from(&self, segment: &Segment, from: Place) -> Result<Option<Frame>> {
        let Some(file) = self.open_for_reading(segment.number())? else { return Ok(None) };
        first_frame(&file, segment, from)
    }

    pub fn locate_in(&self, segment: &Segment, target: Target) -> Result<Remainder> {
        let (number, summary) = (segment.number(), segment.summary);
        let index = if target.id.segment() == number { target.id.index() } else { 0 };
        if index == 0 && summary.first_time >= target.time {
            return Ok(segment.all());
        }
        let Some(file) = self.open_for_reading(number)? else {
            // Somebody has deleted it. The reader will count its messages as lost.
            let (next, time) = (Place { index, ..segment.start() }, summary.first_time);
            return Ok(Remainder { next, time, messages: segment.count_from(next, None)? });
        };
        let is_before =
            |frame: &Frame| frame.header.end.index <= index || frame.last_time() < target.time;
        let start =
            search::partition_point(&file, number, segment.start()..summary.end, is_before)?;
        let frame = first_frame(&file, segment, start)?;
        // If corruption comes first, the reader finds it there and counts it.
        let first = frame.filter(|frame| frame.header.start.offset == start.offset);
        let (index, time) = first
            .and_then(|frame| frame.first_from(index, target.time))
            .unwrap_or((start.index.max(index), summary.first_time));
        let next = Place { index, ..start };
        Ok(Remainder { next, time, messages: segment.count_from(next, Some(&file))? })
    }

    /// Whether the log holds a message with this id.
    pub fn holds(&self, id: Id) -> Result<bool> {
        let number = id.segment();
        let Some(segment) = self.table().get(number).copied() else { return Ok(false) };
        if !segment.has_gap_before(id.index() + 1) {
            return Ok(true);
        }
        let Some(file) = self.open_for_reading(number)? else { return Ok(false) };
        segment.holds(&file, id.index())
    }
}

fn first_frame(file: &File, segment: &Segment, from: Place) -> Result<Option<Frame>> {
    let scanner = Scanner::new(segment.number(), from..segment.summary.end);
    scanner.with_window(NARROW_WINDOW_BYTES).next(file)
}
