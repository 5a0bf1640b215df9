//! Finds a frame by its ids or times, where no offset is known.
//!
//! Ids and times rise within a segment, and a scan can start at any offset. So a binary search
//! over the offsets reads only a few frames.

use std::ops::Range;

use super::scanner::{NARROW_WINDOW_BYTES, Scanner};
use crate::error::Result;
use crate::format::frame::Frame;
use crate::format::position::{Place, SegmentNumber};
use crate::sys::File;

/// The end of the last valid frame in `span` that `is_before` the one that is sought, or else the
/// start of `span`. A scan from there finds that frame first.
pub(crate) fn partition_point(
    file: &File,
    segment: SegmentNumber,
    span: Range<Place>,
    mut is_before: impl FnMut(&Frame) -> bool,
) -> Result<Place> {
    bisect(segment, span, |scanner, high| {
        Ok(scanner.next_before(file, high)?.filter(&mut is_before).map(|frame| frame.header.end))
    })
}

/// Where to scan from for the message with this index, or for the first one after it. The headers
/// tell that, so the bodies of the batches on the way are not read.
pub(crate) fn by_index(
    file: &File,
    segment: SegmentNumber,
    span: Range<Place>,
    index: u32,
) -> Result<Place> {
    bisect(segment, span, |scanner, high| {
        let end = scanner.next_header_before(file, high)?.map(|header| header.end);
        Ok(end.filter(|end| end.index <= index))
    })
}

/// `probe` looks at a scanner's first frame before an offset. It returns that frame's end if the one
/// that is sought comes later.
fn bisect(
    segment: SegmentNumber,
    span: Range<Place>,
    mut probe: impl FnMut(&mut Scanner, u64) -> Result<Option<Place>>,
) -> Result<Place> {
    // No frame that starts from `high` on is before.
    let (mut low, mut high) = (span.start, span.end.offset);
    while low.offset < high {
        let middle = Place { offset: low.offset + (high - low.offset) / 2, ..low };
        let mut scanner = Scanner::new(segment, middle..span.end).with_window(NARROW_WINDOW_BYTES);
        match probe(&mut scanner, high)? {
            Some(end) => low = end,
            None => high = middle.offset,
        }
    }
    Ok(low)
}
