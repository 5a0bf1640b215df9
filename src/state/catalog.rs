//! The segments on the disk, and how far the reader has come in them.

use std::collections::BTreeMap;
use std::ops::Range;

use super::retention::Usage;
use crate::files::survey::Found;
use crate::format::frame;
use crate::format::metadata::Pending;
use crate::format::position::{Place, Position, SegmentNumber, Timestamp};
use crate::format::segment::{HEADER_BYTES, START, Summary};

struct Segment {
    /// What getters may see. Under `Synced` it leaves out the frames that await their sync.
    summary: Summary,
    /// Written or reserved, so never less than the file's length.
    file_bytes: u64,
    /// The first unread message, and no later than its time.
    next: Place,
    next_time: Timestamp,
    /// Messages never handed out.
    unread: u32,
    /// Messages handed out and not acked.
    pending: u32,
}

impl Segment {
    fn has_unacked(&self) -> bool {
        self.unread > 0 || self.pending > 0
    }
}

/// What the reader stepped over that was not just the leavings of a power cut.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Damage {
    pub segment: SegmentNumber,
    pub bytes: Range<u64>,
    pub messages: u32,
}

#[derive(Default)]
pub(crate) struct Catalog {
    segments: BTreeMap<SegmentNumber, Segment>,
    /// The oldest segment with an unread message.
    reading: Option<SegmentNumber>,
    unread: u64,
    file_bytes: u64,
    /// A segment has lost its last unacked message since this was last asked.
    has_drained_one: bool,
}

impl Catalog {
    pub fn new(found: &[Found], pending: &[Pending]) -> Self {
        let mut catalog = Self::default();
        for &Found { summary, file_bytes, next, next_time, unread, .. } in found {
            let segment = Segment { summary, file_bytes, next, next_time, unread, pending: 0 };
            catalog.segments.insert(summary.segment, segment);
            catalog.unread += u64::from(unread);
            catalog.file_bytes = catalog.file_bytes.saturating_add(file_bytes);
        }
        for message in pending {
            catalog.change(message.id.segment(), |segment| {
                segment.pending += 1;
                segment.summary.last_time = segment.summary.last_time.max(message.time);
            });
        }
        catalog.find_reading(SegmentNumber::default());
        catalog
    }

    pub fn unread(&self) -> u64 {
        self.unread
    }

    /// The unread messages in the segments before `number`.
    pub fn unread_before(&self, number: SegmentNumber) -> u64 {
        self.segments.range(..number).map(|(_, segment)| u64::from(segment.unread)).sum()
    }

    pub fn file_bytes(&self) -> u64 {
        self.file_bytes
    }

    pub fn file_bytes_of(&self, number: SegmentNumber) -> u64 {
        self.segments.get(&number).map_or(0, |segment| segment.file_bytes)
    }

    pub fn summary(&self, number: SegmentNumber) -> Option<Summary> {
        Some(self.segments.get(&number)?.summary)
    }

    /// The newest segment before `number` that holds an unacked message.
    pub fn predecessor(&self, number: SegmentNumber) -> Option<Summary> {
        let mut earlier = self.segments.range(..number).rev().map(|(_, segment)| segment);
        earlier.find(|s| s.has_unacked()).map(|s| s.summary).filter(|summary| summary.messages > 0)
    }

    /// The first unread message, and no later than its time.
    pub fn read_position(&self) -> Option<(Position, Timestamp)> {
        let number = self.reading?;
        let segment = self.segments.get(&number)?;
        Some((Position { segment: number, place: segment.next }, segment.next_time))
    }

    pub fn usage(&self) -> Vec<Usage> {
        let usage = |(&number, segment): (_, &Segment)| Usage {
            segment: number,
            bytes: segment.file_bytes,
            has_unacked: segment.has_unacked(),
            last_time: segment.summary.last_time,
        };
        self.segments.iter().map(usage).collect()
    }

    pub fn take_has_drained_one(&mut self) -> bool {
        std::mem::take(&mut self.has_drained_one)
    }

    /// Enters a segment that holds its header alone: a new one, or one that was cut back.
    pub fn insert_empty(&mut self, number: SegmentNumber) {
        self.remove(number);
        let (summary, next_time) = (Summary::empty(number), Timestamp::default());
        let segment =
            Segment { summary, file_bytes: 0, next: START, next_time, unread: 0, pending: 0 };
        self.segments.insert(number, segment);
        self.set_file_bytes(number, HEADER_BYTES);
    }

    /// Forgets a segment that has no unacked message.
    pub fn remove(&mut self, number: SegmentNumber) {
        self.set_file_bytes(number, 0);
        self.segments.remove(&number);
    }

    pub fn set_file_bytes(&mut self, number: SegmentNumber, bytes: u64) {
        if let Some(segment) = self.segments.get_mut(&number) {
            self.file_bytes = self.file_bytes.saturating_sub(segment.file_bytes) + bytes;
            segment.file_bytes = bytes;
        }
    }

    /// Shows getters the active segment up to the end of `summary`, and returns how many messages
    /// that adds. None of them is older than `since`.
    pub fn publish(&mut self, summary: Summary, since: Timestamp) -> u32 {
        let mut added = 0;
        self.change(summary.segment, |segment| {
            if segment.unread == 0 {
                (segment.next, segment.next_time) = (segment.summary.end, since);
            }
            added = summary.messages - segment.summary.messages;
            segment.unread += added;
            segment.summary = summary;
        });
        added
    }

    /// Notes that `frame` holds the first unread message.
    #[inline]
    pub fn look_at(&mut self, frame: &frame::Header) {
        self.change(frame.segment, |segment| {
            (segment.next.offset, segment.next_time) = (frame.start.offset, frame.time);
        });
    }

    /// Moves the reader past `frame`, which stands at the read position and holds no message.
    pub fn pass(&mut self, frame: &frame::Header) {
        self.change(frame.segment, |segment| segment.next = frame.end);
    }

    /// Makes the first unread message, which `frame` holds, pending.
    #[inline]
    pub fn hand_out(&mut self, frame: &frame::Header) {
        self.change(frame.segment, |segment| {
            segment.next.index += 1;
            if segment.next.index == frame.end.index {
                segment.next = frame.end;
            }
            segment.unread -= 1;
            segment.pending += 1;
        });
    }

    /// Notes that a pending message has left.
    #[inline]
    pub fn release(&mut self, number: SegmentNumber) {
        self.change(number, |segment| segment.pending -= 1);
    }

    /// Moves the reader on to `place`, and writes off the messages that it passes.
    pub fn skip_to(&mut self, number: SegmentNumber, place: Place) -> Option<Damage> {
        let mut damage = None;
        self.change(number, |segment| {
            let (from, Summary { unbroken, end, .. }) = (segment.next, segment.summary);
            // Past the unbroken part an index may never have been stored, so a loss there shows
            // only when the segment ends short of its count.
            let passed = place.index.min(unbroken.index).saturating_sub(from.index);
            let messages = if place == end { segment.unread } else { passed.min(segment.unread) };
            if messages > 0 || from.offset < place.offset.min(unbroken.offset) {
                damage =
                    Some(Damage { segment: number, bytes: from.offset..place.offset, messages });
            }
            segment.unread -= messages;
            segment.next = Place { index: place.index.max(from.index), ..place };
        });
        damage
    }

    /// Writes off a segment's unacked messages, and returns how many there were.
    pub fn discard(&mut self, number: SegmentNumber) -> u64 {
        let mut discarded = 0;
        self.change(number, |segment| {
            discarded = u64::from(segment.unread) + u64::from(segment.pending);
            (segment.unread, segment.pending) = (0, 0);
        });
        discarded
    }

    /// Every change to a segment's counts goes through here, which keeps the totals true.
    fn change(&mut self, number: SegmentNumber, change: impl FnOnce(&mut Segment)) {
        let Some(segment) = self.segments.get_mut(&number) else { return };
        let unread_before = segment.unread;
        change(segment);
        self.unread = self.unread - u64::from(unread_before) + u64::from(segment.unread);
        self.has_drained_one |= !segment.has_unacked();
        if segment.unread > 0 {
            self.reading = self.reading.or(Some(number));
        } else if self.reading == Some(number) {
            self.find_reading(number);
        }
    }

    fn find_reading(&mut self, from: SegmentNumber) {
        let mut later = self.segments.range(from..);
        self.reading = later.find(|(_, segment)| segment.unread > 0).map(|(&number, _)| number);
    }
}
