//! How far a consumer has read, and how many messages lie ahead of it.

use std::ops::Range;

use crate::format::chunk::Chunk;
use crate::format::position::{Place, Position, SegmentNumber, Timestamp};
use crate::format::segment::Summary;
use crate::format::segment_file::{Remainder, Segment};
use crate::log::SegmentTable;

/// Bytes that the reader skipped, and that a power cut does not explain.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Corruption {
    pub segment: SegmentNumber,
    pub bytes: Range<u64>,
    pub messages: u64,
}

/// The cursor works on its own copy of the counts, and [catches up](Self::catch_up) with the
/// segment table only when it has to. So most gets do not touch that table.
#[derive(Clone, Debug, Default)]
pub(crate) struct Cursor {
    /// The segment that it is in, as last seen.
    summary: Summary,
    /// What is unread in that segment.
    rest: Remainder,
    /// What is unread in all segments.
    unread: u64,
    /// [`SegmentTable::published`], as last seen.
    published: u64,
}

impl Cursor {
    /// A cursor at `rest` in the segment of `summary`, with all later segments unread.
    pub fn new(table: &SegmentTable, summary: Summary, rest: Remainder) -> Self {
        let later = table.range(summary.segment.next()..);
        let unread =
            later.fold(u64::from(rest.messages), |sum, s| sum + u64::from(s.summary.messages));
        // What has been appended to this segment since `summary` is counted here, and added to
        // `rest` by the first catch-up.
        let stored = table.get(summary.segment).map_or(0, |segment| segment.summary.messages);
        let unread = unread + u64::from(stored.saturating_sub(summary.messages));
        let mut cursor = Self { summary, rest, unread, published: table.published() };
        cursor.catch_up(table, Timestamp::default());
        cursor
    }

    pub fn unread(&self) -> u64 {
        self.unread
    }

    pub fn published(&self) -> u64 {
        self.published
    }

    pub fn segment(&self) -> SegmentNumber {
        self.summary.segment
    }

    /// What is unread in the present segment.
    pub fn rest(&self) -> Remainder {
        self.rest
    }

    /// How far the present segment may be read.
    pub fn limit(&self) -> Place {
        self.summary.end
    }

    /// The first unread message, and no later than its time.
    pub fn first_unread(&self) -> Option<(Position, Timestamp)> {
        let position = Position { segment: self.segment(), place: self.rest.next };
        (self.rest.messages > 0).then_some((position, self.rest.time))
    }

    /// The unread messages in the segments before `number`.
    pub fn unread_before(&self, table: &SegmentTable, number: SegmentNumber) -> u64 {
        if self.segment() >= number {
            return 0;
        }
        self.unread - table.range(number..).map(|s| u64::from(s.summary.messages)).sum::<u64>()
    }

    /// Takes in what has been published, and moves on to the first segment with an unread message.
    /// No new message is older than `since`.
    pub fn catch_up(&mut self, table: &SegmentTable, since: Timestamp) {
        self.unread += table.published() - self.published;
        self.published = table.published();
        if let Some(segment) = table.get(self.segment()) {
            // Compaction lowers the count, but only by messages that are behind every cursor.
            let added = segment.summary.messages.saturating_sub(self.summary.messages);
            if self.rest.messages == 0 && added > 0 {
                self.rest.next = self.summary.end.max(segment.start());
                self.rest.time = since.max(self.summary.last_time).max(segment.summary.first_time);
            }
            self.rest.messages += added;
            self.summary = segment.summary;
        }
        if self.rest.messages == 0 && self.unread > 0 {
            let next = table.range(self.segment().next()..).find(|s| s.summary.messages > 0);
            debug_assert!(next.is_some(), "a segment is removed only once every cursor is past it");
            (self.summary, self.rest, self.unread) = match next {
                Some(segment) => (segment.summary, segment.all(), self.unread),
                None => (self.summary, self.rest, 0),
            };
        }
        debug_assert!(u64::from(self.rest.messages) <= self.unread);
    }

    /// The first unread message is at `next`, and was put no earlier than `time`.
    #[inline]
    pub fn look_at(&mut self, next: Place, time: Timestamp) {
        (self.rest.next, self.rest.time) = (next, time);
    }

    /// Leaves nothing unread. It must not catch up afterwards.
    pub fn detach(&mut self) {
        (self.rest, self.unread) = (Remainder::default(), 0);
    }

    /// Passes so many messages of the present segment.
    #[inline]
    pub fn pass(&mut self, messages: u32) {
        self.rest.messages -= messages;
        self.unread -= u64::from(messages);
    }

    /// Moves on to what a read from `from` to `limit` has found, and writes off the messages before
    /// it. The first unread message in the chunk is its `nth`.
    pub fn skip_to(
        &mut self,
        segment: &Segment,
        Range { start: from, end: limit }: Range<Place>,
        found: Option<(&Chunk, usize)>,
    ) -> Option<Corruption> {
        let Summary { unbroken, end, messages: stored, .. } = self.summary;
        let place = found.map_or(limit, |(chunk, _)| chunk.start);
        let packed = found.and_then(|(chunk, nth)| Some(chunk.stored_before? + nth as u32));
        let lost = match packed.filter(|_| segment.layout.is_compacted) {
            Some(passed) => self.rest.messages.saturating_sub(stored.saturating_sub(passed)),
            None if found.is_none() && limit == end => self.rest.messages,
            // Past the unbroken part an index may never have been stored, so a loss there shows
            // only when the segment ends short of its count.
            None => place.index.min(unbroken.index).saturating_sub(self.rest.next.index),
        };
        let lost = lost.min(self.rest.messages);
        self.pass(lost);
        self.rest.next = Place { index: place.index.max(self.rest.next.index), ..place };
        let is_corrupt = lost > 0 || from.offset < place.offset.min(unbroken.offset);
        let bytes = from.offset..place.offset;
        is_corrupt.then_some(Corruption { segment: self.segment(), bytes, messages: lost.into() })
    }

    /// Passes every message up to the end of `last`, and returns how many that were.
    pub fn discard_through(&mut self, table: &SegmentTable, last: &Summary) -> u64 {
        self.catch_up(table, Timestamp::default());
        let before = self.unread;
        while self.unread > 0 && self.segment() < last.segment {
            self.pass(self.rest.messages);
            self.catch_up(table, Timestamp::default());
        }
        let kept = self.summary.messages.saturating_sub(last.messages);
        // Across a gap in the indexes, it has to move although it passes no message.
        let is_before = self.rest.messages > 0 && self.rest.next.index < last.end.index;
        if self.segment() == last.segment && (kept < self.rest.messages || is_before) {
            self.pass(self.rest.messages.saturating_sub(kept));
            self.look_at(last.end, last.last_time);
            self.catch_up(table, Timestamp::default());
        }
        before - self.unread
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::segment_file::Layout;
    use crate::log::Cap;

    /// Its messages take 100 bytes each, and the `nth` was put at the time `nth`.
    fn segment(number: u64, messages: u32) -> Segment {
        let layout = Layout { header_bytes: 100, ..Layout::default() };
        let mut segment = Segment::empty(SegmentNumber::new(number).unwrap(), layout);
        for nth in 0..messages {
            segment.summary.extend(place(nth), place(nth + 1), Timestamp::from_millis(nth.into()));
        }
        segment
    }

    fn place(index: u32) -> Place {
        Place { offset: 100 + 100 * u64::from(index), index }
    }

    fn at_start(counts: &[u32]) -> (SegmentTable, Cursor) {
        let cap = Cap::new(&<_>::default(), &<_>::default(), 0);
        let table = SegmentTable::new((0..).zip(counts).map(|(n, &m)| segment(n, m)), cap);
        let first = segment(0, counts[0]);
        let cursor = Cursor::new(&table, first.summary, first.all());
        (table, cursor)
    }

    #[test]
    fn it_passes_empty_segments_and_follows_what_is_published() {
        let (mut table, mut cursor) = at_start(&[2, 0, 1]);
        for (messages, segment) in [(2, 2), (1, 2)] {
            cursor.pass(messages);
            cursor.catch_up(&table, Timestamp::default());
            assert_eq!(cursor.segment().get(), segment);
        }
        assert_eq!((cursor.unread(), cursor.first_unread()), (0, None));

        let since = Timestamp::from_millis(1);
        table.publish(segment(2, 4).summary, 500, since, &mut <_>::default());
        cursor.catch_up(&table, since);
        assert_eq!(cursor.rest(), Remainder { next: place(1), time: since, messages: 3 });
    }

    #[test]
    fn a_discard_spares_what_was_appended_after_its_decision() {
        let (table, mut cursor) = at_start(&[3, 5]);
        assert_eq!(cursor.discard_through(&table, &segment(1, 2).summary), 5);
        assert_eq!((cursor.unread(), cursor.rest().next), (3, place(2)));
        assert_eq!(cursor.discard_through(&table, &segment(1, 1).summary), 0);
    }

    #[test]
    fn a_read_that_finds_nothing_writes_off_only_what_it_covered() {
        let (_, mut cursor) = at_start(&[5]);
        let corruption = cursor.skip_to(&segment(0, 5), place(0)..place(3), None).unwrap();
        assert_eq!((corruption.messages, corruption.bytes, cursor.unread()), (3, 100..400, 2));
    }
}
