//! The unacked messages of a snapshot.

use std::fmt;
use std::ops::Range;

use super::{Options, Snapshot};
use crate::error::Result;
use crate::format::chunk::Chunk;
use crate::format::names::FileName;
use crate::format::position::Id;
use crate::format::scanner::Scanner;
use crate::format::search;
use crate::format::segment_file::Segment;
use crate::message::Message;
use crate::recovery::ConsumerBacklog;
use crate::sys::{Access, File};

impl Snapshot {
    /// Reads the unacked messages in order of id, holding only a few in memory at a time.
    ///
    /// There are fewer than [`depth`](Self::depth) if some are corrupted, which
    /// [`verify`](Self::verify) reports, or if a running owner has removed them meanwhile.
    /// [`Messages::unreadable`] tells the two apart. If a key is missing, the first item is
    /// [`Error::Key`](crate::Error::Key).
    pub fn messages(&self) -> Messages<'_> {
        let segments = &self.found.segments;
        Messages {
            snapshot: self,
            is_checked: false,
            segments,
            scan: None,
            chunk: Chunk::default(),
            next: 0,
            tally: None,
            shortfalls: Vec::new(),
        }
    }

    /// Returns whether a block of a segment has failed to read so far. If that happened while the
    /// snapshot was taken, the [`depth`](Self::depth) may leave out the messages in that block.
    pub fn has_unreadable_blocks(&self) -> Result<bool> {
        for segment in &self.found.segments {
            let name = FileName::Segment(segment.number());
            let file = self.directory.open_if_present(name, Access::Read)?;
            if file.is_some_and(|file| file.is_unreadable(&(0..u64::MAX))) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// A scanner for the part of a segment that holds its unacked messages.
    fn scan_unacked(&self, segment: &Segment) -> Result<Option<(File, Scanner)>> {
        let (number, rest) = (segment.number(), self.backlog.rest_in(segment));
        let Some((file, now)) = self.open(segment)? else { return Ok(None) };
        let mut span = now.whole_file();
        // In a compacted segment the stored offsets are only hints.
        if !now.layout.is_compacted {
            span.start = match self.backlog.pending_in(number).first() {
                Some(first) => search::by_index(&file, number, span.clone(), first.id.index())?,
                None => rest.next,
            };
            span.end = if rest.messages > 0 { segment.summary.end } else { span.end };
        }
        Ok(Some((file, Scanner::new(number, span))))
    }
}

/// The iterator from [`Snapshot::messages`]. It ends after an error.
#[must_use = "an iterator does nothing unless it is consumed"]
pub struct Messages<'a> {
    snapshot: &'a Snapshot,
    is_checked: bool,
    /// The segments that are still to be opened.
    segments: &'a [Segment],
    scan: Option<(File, Scanner)>,
    chunk: Chunk,
    /// The first of the chunk's messages that is still to be looked at.
    next: usize,
    /// That of the segment that is being read.
    tally: Option<Tally>,
    /// Those of the earlier segments that gave fewer messages than they should.
    shortfalls: Vec<Tally>,
}

/// What one segment has yet to give.
struct Tally {
    segment: Segment,
    /// How many of its unacked messages have not been read.
    outstanding: u64,
    /// The indexes that were passed over. Those of acked messages are among them.
    gaps: Vec<Range<u32>>,
    next_index: u32,
}

impl Tally {
    fn new(segment: &Segment, backlog: &ConsumerBacklog) -> Self {
        let removed = backlog.removed.iter().filter(|id| id.segment() == segment.number()).count();
        let unread = u64::from(backlog.rest_in(segment).messages).saturating_sub(removed as u64);
        let outstanding = unread + backlog.pending_in(segment.number()).len() as u64;
        Self { segment: *segment, outstanding, gaps: Vec::new(), next_index: 0 }
    }

    /// A segment that has been compacted since the snapshot may hold later puts too.
    fn is_in_snapshot(&self, id: Id, backlog: &ConsumerBacklog) -> bool {
        match id.index() < self.segment.summary.end.index {
            true => backlog.is_unacked(id),
            // A segment that was not counted has an empty summary.
            false => backlog.find_pending(id).is_some(),
        }
    }

    fn count(&mut self, id: Id) {
        self.pass_over_to(id.index());
        self.next_index = id.index() + 1;
        self.outstanding = self.outstanding.saturating_sub(1);
    }

    fn pass_over_to(&mut self, index: u32) {
        if self.next_index < index {
            self.gaps.push(self.next_index..index);
        }
    }

    /// How many of the messages that were passed over are wanted.
    fn count_passed_over(&self, is_wanted: impl Fn(Id) -> bool) -> u64 {
        let ids = self.gaps.iter().cloned().flatten().map(|index| self.segment.number().id(index));
        // In a compacted segment, some indexes have no message.
        self.outstanding.min(ids.filter(|&id| is_wanted(id)).count() as u64)
    }
}

impl Messages<'_> {
    /// Returns how many messages the iteration has left out so far, although they are still unacked.
    /// They are corrupted, lie on unreadable blocks, or have lost their file since the snapshot.
    ///
    /// If any were left out, it takes a second snapshot. So those that a running owner has acked
    /// meanwhile do not count.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # diskq::Queue::open(&dir, "events")?.put("hello")?;
    /// let snapshot = diskq::inspect::snapshot(&dir, "events")?;
    /// let mut messages = snapshot.messages();
    /// let copy = messages.by_ref().collect::<Result<Vec<_>, _>>()?;
    /// assert_eq!((copy.len(), messages.unreadable()?), (1, 0));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn unreadable(&self) -> Result<u64> {
        let Snapshot { backlog, directory, .. } = self.snapshot;
        // Behind a compaction's gap, only the count at a segment's end can show a loss.
        let current = self.tally.iter().filter(|it| !it.segment.has_gap_before(it.next_index));
        let tallies = self.shortfalls.iter().chain(current);
        if tallies.clone().all(|tally| tally.count_passed_over(|id| backlog.is_unacked(id)) == 0) {
            return Ok(0);
        }
        let options = match backlog.name.as_str() {
            "" => Options::new(),
            name => Options::new().consumer(name),
        };
        let now = Snapshot::take(directory, &options, None)?;
        let is_wanted = |id| backlog.is_unacked(id) && now.backlog.is_unacked(id);
        let still_wanted: u64 = tallies.map(|tally| tally.count_passed_over(is_wanted)).sum();
        Ok(still_wanted.max(now.missing().saturating_sub(self.snapshot.missing())))
    }

    fn end_segment(&mut self) {
        self.scan = None;
        let Some(mut tally) = self.tally.take() else { return };
        if tally.outstanding > 0 {
            tally.pass_over_to(tally.segment.summary.end.index);
            self.shortfalls.push(tally);
        }
    }

    fn try_next(&mut self) -> Result<Option<Message>> {
        let Snapshot { backlog, keys, .. } = self.snapshot;
        if !std::mem::replace(&mut self.is_checked, true) {
            self.snapshot.check_readable()?;
        }
        loop {
            if let Some(entry) = self.chunk.entries.get(self.next).cloned() {
                self.next += 1;
                if let Some(tally) = &mut self.tally
                    && tally.is_in_snapshot(entry.id, backlog)
                {
                    tally.count(entry.id);
                    let payload = match self.next == self.chunk.entries.len() {
                        true => std::mem::take(&mut self.chunk).into_payload(&entry),
                        false => self.chunk.payload(&entry).to_vec(),
                    };
                    return Ok(Some(Message { id: entry.id, time: entry.time, payload }));
                }
            } else if let Some((file, scanner)) = &mut self.scan
                && let Some(chunk) = Chunk::read(scanner, file, keys)?
            {
                (self.chunk, self.next) = (chunk, 0);
            } else {
                self.end_segment();
                let Some(segment) = self.segments.split_off_first() else { return Ok(None) };
                if backlog.needs(segment) {
                    self.tally = Some(Tally::new(segment, backlog));
                    self.scan = self.snapshot.scan_unacked(segment)?;
                }
            }
        }
    }
}

impl Iterator for Messages<'_> {
    type Item = Result<Message>;

    fn next(&mut self) -> Option<Self::Item> {
        self.try_next().inspect_err(|_| (self.segments, self.scan) = (&[], None)).transpose()
    }
}

impl fmt::Debug for Messages<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Messages").field("snapshot", self.snapshot).finish_non_exhaustive()
    }
}
