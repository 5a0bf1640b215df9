//! Finds the frames in a segment. The reader, recovery and `inspect` all read through this.

use std::ops::Range;

use crate::error::Result;
use crate::format::frame::{self, Frame, Header};
use crate::format::position::{Place, SegmentNumber};
use crate::storage::File;

/// How much is read at a time.
pub(crate) const WINDOW_BYTES: u64 = 32 << 10;
/// The same for a reader that is likely to go on for long.
const WIDE_WINDOW_BYTES: u64 = 256 << 10;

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
    window_bytes: u64,
}

impl Scanner {
    pub fn new(segment: SegmentNumber, span: Range<Place>) -> Self {
        let Range { start: next, end: limit } = span;
        Self {
            segment,
            next,
            limit,
            window: Vec::new(),
            window_offset: 0,
            window_bytes: WINDOW_BYTES,
        }
    }

    /// Spends memory to save calls.
    pub fn widen(&mut self) {
        self.window_bytes = WIDE_WINDOW_BYTES;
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
        self.window = file.read(start..self.limit.offset.min(start + self.window_bytes))?;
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

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::format::frame::Builder;
    use crate::format::names::FileName;
    use crate::format::position::{Position, Timestamp};
    use crate::storage::{Access, Directory, Os};

    fn file_of(bytes: &[u8]) -> (tempfile::TempDir, File) {
        let dir = tempfile::tempdir().unwrap();
        let directory = Directory::new(Arc::new(Os), dir.path(), "q").unwrap();
        let file = directory.open(FileName::Metadata, Access::CreateNew).unwrap();
        file.write(bytes, 0).unwrap();
        (dir, file)
    }

    fn with_frame(mut bytes: Vec<u8>, index: u32, message: &[u8]) -> Vec<u8> {
        let mut builder = Builder::new(None, 1);
        assert!(builder.push(message));
        let place = Place { offset: bytes.len() as u64, index };
        let position = Position { place, ..Position::default() };
        bytes.extend(builder.finish().stamp(position, Timestamp::default()));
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
            std::iter::from_fn(|| scanner.next_in_window()).count() as u64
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
    fn zeros_that_were_laid_ahead_are_not_torn() {
        let mut bytes = vec![0; 3 * WINDOW_BYTES as usize];
        bytes[..150].fill(1);
        let ((_dir, file), len) = (file_of(&bytes), bytes.len() as u64);
        assert_eq!(torn_tail(&file, 100..len).unwrap(), 100..150);
        assert_eq!(torn_tail(&file, 100..len - 1).unwrap(), 100..len - 1);
        assert_eq!(torn_tail(&file, 150..len - 1).unwrap(), 150..150);
    }
}
