//! Finds the frames in a segment. The reader, recovery and `inspect` all read through this.

use std::ops::Range;

use crate::error::Result;
use crate::format::frame::{self, Frame, Header};
use crate::format::position::{Place, SegmentNumber};
use crate::storage::File;

/// How much is read at a time.
pub(crate) const WINDOW_BYTES: u64 = 32 << 10;

/// Walks a segment, stepping over whatever is not a frame.
///
/// A frame exists only if both checksums pass, it ends within the file and the limit, and its
/// messages come after those already seen.
pub(crate) struct Scanner {
    segment: SegmentNumber,
    /// The next offset to look at, and the lowest index that is still to come.
    next: Place,
    limit: Place,
    window: Vec<u8>,
    window_offset: u64,
}

impl Scanner {
    pub fn new(segment: SegmentNumber, span: Range<Place>) -> Self {
        Self { segment, next: span.start, limit: span.end, window: Vec::new(), window_offset: 0 }
    }

    /// The next frame in `file`. The caller sees a gap by where that frame starts.
    ///
    /// The time is linear in the bytes passed: each is tried once as the start of a header, and
    /// is checksummed as part of at most one body.
    pub fn next(&mut self, file: &File) -> Result<Option<Frame>> {
        loop {
            if self.unseen().len() < frame::HEADER_BYTES {
                self.slide(file)?;
                if self.unseen().len() < frame::HEADER_BYTES {
                    return Ok(None);
                }
            }
            let Some(header) = self.header() else {
                let rest = &self.unseen()[1..];
                let distance = rest.iter().position(|&byte| byte == frame::MAGIC[0]);
                self.next.offset += 1 + distance.unwrap_or(rest.len()) as u64;
                continue;
            };
            let body = match self.body_in_window(&header) {
                Some(body) => body,
                None if header.end.offset <= file.len()? => file.read(header.body())?,
                // The file was cut inside this frame.
                None => return Ok(None),
            };
            if let Some(frame) = file.accept(Frame::decode(header, body))? {
                self.next = header.end;
                return Ok(Some(frame));
            }
            // The body is torn or damaged, but the header vouches for where it ends.
            self.next.offset = header.end.offset;
        }
    }

    /// The frame right behind the last one, if it has been read already and nothing is amiss.
    #[inline]
    pub fn next_in_window(&mut self) -> Option<Frame> {
        let header = self.header().filter(|header| header.start == self.next)?;
        let frame = Frame::decode(header, self.body_in_window(&header)?).ok()?;
        self.next = header.end;
        Some(frame)
    }

    #[inline]
    fn header(&self) -> Option<Header> {
        Header::decode(self.segment, self.next.offset, self.unseen()).filter(|header| {
            // A scan may start in the middle of a batch.
            let is_new =
                header.start.index >= self.next.index || header.end.index > self.next.index;
            is_new && header.end.is_within(self.limit)
        })
    }

    #[inline]
    fn body_in_window(&self, header: &Header) -> Option<Vec<u8>> {
        let len = (header.end.offset - header.start.offset) as usize;
        Some(self.unseen().get(frame::HEADER_BYTES..len)?.to_vec())
    }

    /// The part of the window from the next offset on.
    fn unseen(&self) -> &[u8] {
        let seen = usize::try_from(self.next.offset - self.window_offset).unwrap_or(usize::MAX);
        self.window.get(seen..).unwrap_or_default()
    }

    fn slide(&mut self, file: &File) -> Result<()> {
        let start = self.next.offset;
        self.window = file.read(start..self.limit.offset.min(start + WINDOW_BYTES))?;
        self.window_offset = start;
        Ok(())
    }
}

/// The unit in which the writer lays zeros ahead of itself.
pub(crate) const ZEROS_UNIT_BYTES: u64 = 4096;

/// Which of the bytes behind a segment's last frame are torn. Zeros laid ahead are not.
pub(crate) fn torn_tail(file: &File, tail: Range<u64>) -> Result<Range<u64>> {
    let mut end = tail.end;
    while end > tail.start {
        let start = end.saturating_sub(WINDOW_BYTES).max(tail.start);
        if let Some(last) = file.read(start..end)?.iter().rposition(|&byte| byte != 0) {
            let has_zeros_ahead = tail.end.is_multiple_of(ZEROS_UNIT_BYTES);
            return Ok(if has_zeros_ahead { tail.start..start + last as u64 + 1 } else { tail });
        }
        end = start;
    }
    Ok(tail.start..tail.start)
}
