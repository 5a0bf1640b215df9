//! The unacked messages of a snapshot.

use std::fmt;
use std::ops::Range;

use super::Snapshot;
use crate::error::Result;
use crate::files::scanner::Scanner;
use crate::files::survey::Found;
use crate::format::frame::Frame;
use crate::format::names::FileName;
use crate::format::position::{Id, Place};
use crate::message::Message;
use crate::storage::{Access, File};

impl Snapshot {
    /// Reads the unacked messages, in order of id and a frame at a time.
    ///
    /// Fewer than [`depth`](Self::depth) come if some are damaged, which [`verify`](Self::verify)
    /// tells, or if a running owner has removed their segment meanwhile.
    pub fn messages(&self) -> Messages<'_> {
        Messages { snapshot: self, segments: &self.survey.segments, scan: None, frame: None }
    }

    /// The part of a segment that holds its unacked messages.
    fn unacked_span(&self, found: &Found) -> Option<Range<Place>> {
        let pending = self.pending_in(found.summary.segment);
        let start = pending.first().map_or(found.next, |first| first.position().place);
        let end = match found.unread {
            0 => Place { offset: found.file_bytes, ..Place::UNBOUNDED },
            _ => found.summary.end,
        };
        (found.unread > 0 || !pending.is_empty()).then_some(start..end)
    }

    pub(super) fn is_unacked(&self, found: &Found, id: Id) -> bool {
        (found.unread > 0 && id.index() >= found.next.index)
            || self.survey.pending.binary_search_by_key(&id, |pending| pending.id).is_ok()
    }
}

/// The iterator from [`Snapshot::messages`]. It ends after an error.
#[must_use = "an iterator does nothing unless it is consumed"]
pub struct Messages<'a> {
    snapshot: &'a Snapshot,
    /// Those that are still to be opened.
    segments: &'a [Found],
    scan: Option<(&'a Found, File, Scanner)>,
    /// With the indexes that are still to be looked at.
    frame: Option<(&'a Found, Frame, Range<u32>)>,
}

impl Messages<'_> {
    fn try_next(&mut self) -> Result<Option<Message>> {
        loop {
            if let Some((found, frame, indexes)) = &mut self.frame {
                let mut ids = indexes.map(|index| frame.header.segment.id(index));
                if let Some(id) = ids.find(|&id| self.snapshot.is_unacked(found, id)) {
                    let payload = frame.payload(id).to_vec();
                    return Ok(Some(Message { id, time: frame.header.time, payload }));
                }
            }
            if let Some((found, file, scanner)) = &mut self.scan
                && let Some(frame) = scanner.next(file)?
            {
                let indexes = frame.header.start.index..frame.header.end.index;
                self.frame = Some((found, frame, indexes));
                continue;
            }
            (self.scan, self.frame) = (None, None);
            let Some(found) = self.segments.split_off_first() else { return Ok(None) };
            let (directory, segment) = (&self.snapshot.directory, found.summary.segment);
            if let Some(span) = self.snapshot.unacked_span(found) {
                let file = directory.open_if_present(FileName::Segment(segment), Access::Read)?;
                self.scan = file.map(|file| (found, file, Scanner::new(segment, span)));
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
