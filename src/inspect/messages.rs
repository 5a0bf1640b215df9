//! The unacked messages of a snapshot.

use std::fmt;

use super::Snapshot;
use crate::error::Result;
use crate::format::chunk::Chunk;
use crate::format::scanner::Scanner;
use crate::format::segment_file::Segment;
use crate::format::search;
use crate::message::Message;
use crate::sys::File;

impl Snapshot {
    /// Reads the unacked messages in order of id, holding only a few in memory at a time.
    ///
    /// There are fewer than [`depth`](Self::depth) if some are corrupted, which
    /// [`verify`](Self::verify) reports, or if a running owner has removed them meanwhile. If a key
    /// is missing, the first item is [`Error::Key`](crate::Error::Key).
    pub fn messages(&self) -> Messages<'_> {
        let segments = &self.found.segments;
        Messages {
            snapshot: self,
            is_checked: false,
            segments,
            scan: None,
            chunk: Chunk::default(),
            next: 0,
        }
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
}

impl Messages<'_> {
    fn try_next(&mut self) -> Result<Option<Message>> {
        let Snapshot { backlog, keys, found, .. } = self.snapshot;
        if !std::mem::replace(&mut self.is_checked, true) {
            self.snapshot.check_readable()?;
        }
        let end = found.segments.last().map(|newest| newest.summary.end_position().id());
        let end = end.unwrap_or_default().max(found.recorded.id());
        loop {
            if let Some(entry) = self.chunk.entries.get(self.next).cloned() {
                self.next += 1;
                // A segment that has been compacted since may hold later puts too.
                if backlog.is_unacked(entry.id) && entry.id < end {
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
                self.scan = None;
                let Some(segment) = self.segments.split_off_first() else { return Ok(None) };
                if backlog.needs(segment) {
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
