//! Finds the frames in a segment. Gets, recovery, compaction and `inspect` all read through this.

use std::ops::Range;

use crate::error::Result;
use crate::format::frame::{self, Frame, Header};
use crate::format::position::{Place, SegmentNumber};
use crate::sys::File;

/// How much is read at a time, by default.
pub(crate) const WINDOW_BYTES: u64 = 32 << 10;
/// The same for a reader that is likely to go on for long.
pub(crate) const WIDE_WINDOW_BYTES: u64 = 256 << 10;
/// The same for a reader that wants one frame.
pub(crate) const NARROW_WINDOW_BYTES: u64 = 4 << 10;

/// Walks a segment, skipping whatever is not a frame.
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
    window_bytes: u64,
}

impl Scanner {
    pub fn new(segment: SegmentNumber, span: Range<Place>) -> Self {
        let Range { start: next, end: limit } = span;
        let (window, window_offset) = (Vec::new(), next.offset);
        Self { segment, next, limit, window, window_offset, window_bytes: WINDOW_BYTES }
    }

    pub fn with_window(self, window_bytes: u64) -> Self {
        Self { window_bytes, ..self }
    }

    /// The next frame in `file`, whose body is then in the window. The caller sees a gap by where
    /// that frame starts.
    ///
    /// The time is linear in the bytes passed: each is tried once as the start of a header, and
    /// is checksummed as part of at most one body.
    pub fn next(&mut self, file: &File) -> Result<Option<Frame>> {
        self.next_before(file, u64::MAX)
    }

    /// Like [`next`](Self::next), but the frame must start before `offset`.
    pub fn next_before(&mut self, file: &File, offset: u64) -> Result<Option<Frame>> {
        while let Some(header) = self.next_header_before(file, offset)? {
            // The file may have been truncated inside this frame. A long one is then not read.
            let is_long = header.end.offset - header.start.offset > self.window_bytes;
            if (is_long && header.end.offset > file.len()?)
                || !self.read_to(file, header.end.offset)?
            {
                return Ok(None);
            }
            if let Some(frame) =
                file.accept(Frame::decode(header, &self.window[self.body(&header)]))?
            {
                self.next = header.end;
                return Ok(Some(frame));
            }
            // The body is torn or corrupted, but the header says where it ends.
            self.next.offset = header.end.offset;
        }
        Ok(None)
    }

    /// Moves to the next valid header that starts before `offset`, and does not read its body.
    #[inline]
    pub fn next_header_before(&mut self, file: &File, offset: u64) -> Result<Option<Header>> {
        while self.next.offset < offset
            && self.read_to(file, self.next.offset + frame::HEADER_BYTES as u64)?
        {
            if let Some(header) = self.header() {
                return Ok(Some(header));
            }
            let rest = &self.unseen()[1..];
            let distance = rest.iter().position(|&byte| byte == frame::MAGIC[0]);
            self.next.offset += 1 + distance.unwrap_or(rest.len()) as u64;
        }
        Ok(None)
    }

    /// The frame right behind the last one, if it is in the window, is valid and is `wanted`.
    #[inline(always)]
    pub fn next_in_window(&mut self, wanted: impl FnOnce(&Header) -> bool) -> Option<Frame> {
        let header = self.header().filter(|header| header.start == self.next && wanted(header))?;
        let frame = Frame::decode(header, self.window.get(self.body(&header))?).ok()?;
        self.next = header.end;
        Some(frame)
    }

    pub fn window(&mut self) -> &mut [u8] {
        &mut self.window
    }

    /// Where the body of the frame that was last returned lies in the window.
    #[inline]
    pub fn body(&self, header: &Header) -> Range<usize> {
        let in_window = |offset| (offset - self.window_offset) as usize;
        in_window(header.body().start)..in_window(header.end.offset)
    }

    /// The window and its offset in the file. The scan goes on at `next`, and reads from there again.
    pub fn take_window(&mut self, next: Place) -> (Vec<u8>, u64) {
        self.next = next;
        (std::mem::take(&mut self.window), self.window_offset)
    }

    #[inline(always)]
    fn header(&self) -> Option<Header> {
        Header::decode(self.segment, self.next.offset, self.unseen()).filter(|header| {
            // A scan may start in the middle of a batch.
            let is_new =
                header.start.index >= self.next.index || header.end.index > self.next.index;
            is_new && header.end.is_within(self.limit)
        })
    }

    /// The part of the window from the next offset on.
    #[inline]
    fn unseen(&self) -> &[u8] {
        let seen = usize::try_from(self.next.offset - self.window_offset).unwrap_or(usize::MAX);
        self.window.get(seen..).unwrap_or_default()
    }

    /// Makes the window hold the bytes from the next offset to `needed`. `false` if the file or
    /// the limit ends first.
    fn read_to(&mut self, file: &File, needed: u64) -> Result<bool> {
        let (start, kept) = (self.next.offset, self.unseen().len());
        if start + kept as u64 >= needed || needed > self.limit.offset {
            return Ok(needed <= self.limit.offset);
        }
        self.window.drain(..self.window.len() - kept);
        self.window_offset = start;
        let end = self.limit.offset.min(start + self.window_bytes).max(needed);
        file.read_ahead(&mut self.window, start + kept as u64..end, needed)?;
        Ok(start + self.window.len() as u64 >= needed)
    }
}

/// The unit in which the writer preallocates a segment with zeros.
pub(crate) const PREALLOCATION_UNIT_BYTES: u64 = 4096;

/// Which of the bytes behind a segment's last frame are torn. Preallocated zeros are not.
pub(crate) fn torn_tail(file: &File, tail: Range<u64>) -> Result<Range<u64>> {
    let mut end = tail.end;
    while end > tail.start {
        let start = end.saturating_sub(WINDOW_BYTES).max(tail.start);
        if let Some(last) = file.read(start..end)?.iter().rposition(|&byte| byte != 0) {
            let is_preallocated = tail.end.is_multiple_of(PREALLOCATION_UNIT_BYTES);
            return Ok(if is_preallocated { tail.start..start + last as u64 + 1 } else { tail });
        }
        end = start;
    }
    Ok(tail.start..tail.start)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::format::builder::Builder;
    use crate::format::names::FileName;
    use crate::format::position::{Position, Timestamp};
    use crate::sys::{Directory, Os};

    fn file_of(bytes: &[u8]) -> (tempfile::TempDir, File) {
        let dir = tempfile::tempdir().unwrap();
        let directory = Directory::new(Arc::new(Os), dir.path(), "q").unwrap();
        let file = directory.create_file(FileName::Metadata).unwrap();
        file.write(bytes, 0).unwrap();
        (dir, file)
    }

    fn with_frame(mut bytes: Vec<u8>, index: u32, message: &[u8]) -> Vec<u8> {
        let mut builder = Builder::new(None, None, 1);
        assert!(builder.push(message));
        let place = Place { offset: bytes.len() as u64, index };
        let position = Position { place, ..Position::default() };
        bytes.extend(builder.finish().unwrap().stamp(position, Timestamp::default()));
        bytes
    }

    /// Appends a frame of one empty message for each of `indexes`.
    fn with_frames(bytes: Vec<u8>, indexes: impl IntoIterator<Item = u32>) -> Vec<u8> {
        indexes.into_iter().fold(bytes, |bytes, index| with_frame(bytes, index, b""))
    }

    fn scanner(limit: Place) -> Scanner {
        Scanner::new(SegmentNumber::default(), Place::default()..limit)
    }

    fn indexes(bytes: &[u8], limit: Place) -> Vec<u32> {
        let ((_dir, file), mut scanner) = (file_of(bytes), scanner(limit));
        let frames = std::iter::from_fn(|| scanner.next(&file).unwrap());
        frames.map(|frame| frame.header.start.index).collect()
    }

    #[test]
    fn a_last_frame_behind_garbage_is_found_wherever_the_window_ends() {
        for garbage in (0..3).chain(WINDOW_BYTES as usize - 34..WINDOW_BYTES as usize + 2) {
            for byte in [0, frame::MAGIC[0]] {
                assert_eq!(indexes(&with_frames(vec![byte; garbage], [5]), Place::UNBOUNDED), [5]);
            }
        }
    }

    #[test]
    fn a_frame_counts_only_if_it_is_new_and_within_the_limit() {
        let bytes = with_frames(Vec::new(), [0, 0, 3, 2, 9, 4]);
        assert_eq!(indexes(&bytes, Place::UNBOUNDED), [0, 3, 9]);
        assert_eq!(indexes(&bytes, Place { index: 9, ..Place::UNBOUNDED }), [0, 3, 4]);
    }

    #[test]
    fn frames_come_from_memory_up_to_a_gap_or_the_end_of_the_window() {
        let in_window = |bytes: Vec<u8>| {
            let ((_dir, file), mut scanner) = (file_of(&bytes), scanner(Place::UNBOUNDED));
            scanner.next(&file).unwrap();
            scanner.next(&file).unwrap();
            std::iter::from_fn(|| scanner.next_in_window(|_| true)).count() as u64
        };
        assert_eq!(in_window(with_frames(Vec::new(), [0, 1, 2, 3, 5, 6])), 2);
        assert_eq!(in_window(with_frames(Vec::new(), 0..5000)), WINDOW_BYTES / 32 - 2);
    }

    #[test]
    fn a_body_that_passes_the_end_of_the_file_is_not_read() {
        let (_dir, file) = file_of(&with_frame(Vec::new(), 0, &[1; 100])[..131]);
        let mut scanner = scanner(Place::UNBOUNDED);
        assert!(scanner.next(&file).unwrap().is_none());
        assert_eq!(scanner.next, Place::default());
    }

    #[test]
    fn preallocated_zeros_are_not_torn() {
        let mut bytes = vec![0; 3 * WINDOW_BYTES as usize];
        bytes[..150].fill(1);
        let ((_dir, file), len) = (file_of(&bytes), bytes.len() as u64);
        assert_eq!(torn_tail(&file, 100..len).unwrap(), 100..150);
        assert_eq!(torn_tail(&file, 100..len - 1).unwrap(), 100..len - 1);
        assert_eq!(torn_tail(&file, 150..len - 1).unwrap(), 150..150);
    }
}
