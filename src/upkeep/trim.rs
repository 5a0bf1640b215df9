//! Makes segments shorter without removing them: those that a crash has left with preallocated zeros,
//! and those from under a larger cap, of which only the oldest messages are to be dropped.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Files;
use super::candidates::{Keep, Running};
use super::retention::Boundary;
use crate::consumer::Reason;
use crate::error::Result;
use crate::format::names::FileName;
use crate::format::position::{Id, SegmentNumber};
use crate::format::scanner::{self, PREALLOCATION_UNIT_BYTES};
use crate::format::search;
use crate::format::segment_file::Segment;
use crate::log::{Growth, Target};
use crate::recovery::Recovered;
use crate::sys::{Access, Latch};

impl Files<'_> {
    /// Cuts the zeros off the segments that will never be written again.
    pub fn trim_zeros(&mut self) {
        let (log, active) = (&self.engine.log, self.engine.log.written().segment);
        let has_tail = |segment: &&Segment| {
            segment.summary.messages > 0
                && segment.file_bytes > segment.summary.end.offset
                && segment.file_bytes.is_multiple_of(PREALLOCATION_UNIT_BYTES)
        };
        let segments = Vec::from_iter(log.table().range(..active).filter(has_tail).copied());
        for segment in segments {
            if let Err(error) = self.trim_zeros_of(&segment) {
                log.directory.housekeeping_failed(&error, log::Level::Warn);
            }
        }
    }

    fn trim_zeros_of(&self, segment: &Segment) -> Result<()> {
        let log = &self.engine.log;
        let file = log.directory.open(FileName::Segment(segment.number()), Access::Write)?;
        let tail = segment.summary.end.offset..segment.file_bytes;
        let torn = scanner::torn_tail(&file, tail.clone())?;
        // An unreadable block reads as zeros too, and stays for `verify` to find.
        if torn.end < tail.end && !file.is_unreadable(&tail) {
            file.truncate(torn.end)?;
            log.table().set_file_bytes(segment.number(), torn.end);
            file.sync()?;
        }
        Ok(())
    }

    /// Marks the segments that take more than a quarter of the cap. One that is a single put may have
    /// been written under this cap, unless the queue is over it. If it is, an eighth is enough until
    /// `open` has [settled](Self::settle_oversized) that.
    pub fn find_oversized(&mut self, found: &Recovered) {
        let Some(cap) = self.engine.log.config.max_disk_bytes else { return };
        let mut table = self.engine.log.table();
        let is_over_cap = table.cap.overrun(Growth::default()) > 0;
        let longest = if is_over_cap { cap / 8 } else { cap / 4 };
        for Segment { summary, .. } in
            found.segments.iter().filter(|it| it.summary.end.offset > longest)
        {
            let first_frame = found.heads.get(&summary.segment).and_then(|head| head.first_frame);
            let is_one_put = first_frame.is_none_or(|frame| frame.end.offset >= summary.end.offset);
            table.update(summary.segment, |segment| {
                segment.is_oversized = is_over_cap || !is_one_put
            });
        }
    }

    /// Once the queue is below its cap, only a quarter of it is worth a copy that passes it again.
    pub(super) fn settle_oversized(&mut self) {
        let Some(cap) = self.engine.log.config.max_disk_bytes else { return };
        let mut table = self.engine.log.table();
        let is_short = |it: &&Segment| it.is_oversized && it.summary.end.offset <= cap / 4;
        for number in Vec::from_iter(table.range(..).filter(is_short).map(Segment::number)) {
            table.update(number, |segment| segment.is_oversized = false);
        }
    }

    /// Before a drop, starts to rewrite an oversized segment with all that is needed of it, if it has
    /// acked messages or can be compressed. It looks at the one that is `next` to lose messages, and at
    /// the two that no other compaction takes: the one that is being read, and the newest.
    pub(super) fn shrink_oversized(
        &mut self,
        next: Option<SegmentNumber>,
    ) -> Result<Option<Arc<Latch>>> {
        let log = &self.engine.log;
        let newest = log.table().newest().map(Segment::number);
        for number in [next, Some(self.state.retention.passed), newest].into_iter().flatten() {
            let Some(keep) = self.needed_of_oversized(number) else { continue };
            if newest == Some(number) {
                self.pause_appends();
                match log.roll_beyond_cap() {
                    Err(error) if error.is_no_space() => return Ok(None),
                    rolled => rolled?,
                }
            }
            let segment = log.table().get(number).copied();
            return Ok(segment.map(|segment| self.start(Running::new(segment, keep))));
        }
        Ok(None)
    }

    /// `None` unless the segment is oversized, and worth a copy that drops nothing.
    fn needed_of_oversized(&self, number: SegmentNumber) -> Option<Keep> {
        let log = &self.engine.log;
        let segment = *log.table().get(number).filter(|segment| segment.is_oversized)?;
        if self.state.candidates.unshrinkable.contains(&number)
            || self.is_compaction_delayed(number)
        {
            return None;
        }
        let (stored, mut ids) = (segment.summary.messages, BTreeSet::new());
        let (mut first_unread, mut unread) = (segment.summary.end_position().id(), 0);
        for (pending, reading) in self.engine.each_backlog(|backlog| {
            let pending = backlog.states().in_segment(number).map(|record| record.id);
            (Vec::from_iter(pending), backlog.unread_from())
        }) {
            ids.extend(pending);
            if let Some((first, rest)) = reading.filter(|&(first, _)| first < first_unread) {
                (first_unread, unread) = (first, if first < number.id(0) { stored } else { rest });
            }
        }
        let ids = Vec::from_iter(ids.range(..first_unread).copied());
        let acked = stored.saturating_sub(unread + ids.len() as u32);
        let is_worthwhile = match segment.layout.is_compacted {
            true => acked > stored / 8,
            false => acked > 0 || (log.config.compresses && !segment.is_incompressible),
        };
        is_worthwhile.then_some(Keep::Needed { ids, first_unread })
    }

    /// Drops the messages in about the first `bytes` of an oversized segment, and starts to rewrite it
    /// without them. `None` if none would be left, so that it is to be dropped whole after all.
    pub(super) fn drop_start_of(
        &mut self,
        segment: &Segment,
        bytes: u64,
    ) -> Result<Option<Arc<Latch>>> {
        let (log, number) = (&self.engine.log, segment.number());
        if log.table().newest().map(Segment::number) == Some(number) {
            self.pause_appends();
            log.roll_beyond_cap()?;
        }
        let Some(segment) = log.table().get(number).copied() else { return Ok(None) };
        let Some(first_kept) = self.first_behind(&segment, bytes)? else { return Ok(None) };
        let target = Target { id: first_kept.max(log.table().floor()), ..Target::default() };
        let rest = log.locate_in(&segment, target)?;
        if rest.messages == 0 || rest.messages >= segment.summary.messages {
            return Ok(None);
        }
        let boundary = Boundary::before(&segment, rest, rest.time);
        self.discard(boundary, Reason::Dropped);
        Ok(Some(self.start(Running::new(
            segment,
            Keep::From { first: boundary.floor, messages: rest.messages },
        ))))
    }

    /// The first message that lies wholly behind the first `bytes` of a segment. Within a frame, the
    /// messages are taken to be equally long.
    fn first_behind(&self, segment: &Segment, bytes: u64) -> Result<Option<Id>> {
        let (number, span) = (segment.number(), segment.start()..segment.summary.end);
        let Some(file) = self.engine.log.open_for_reading(number)? else { return Ok(None) };
        let cut = span.start.offset + bytes;
        let from = search::partition_point(&file, number, span, |it| it.header.end.offset < cut)?;
        Ok(self.engine.log.frame_from(segment, from)?.map(|frame| {
            let (start, end) = (frame.header.start, frame.header.end);
            let indexes = u64::from(end.index - start.index) * cut.saturating_sub(start.offset);
            number.id(start.index + indexes.div_ceil(end.offset - start.offset) as u32)
        }))
    }
}
