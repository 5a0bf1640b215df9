//! What is known of a segment's file, and how to find that out from the file itself.

use std::ops::Range;

use super::scanner::{NARROW_WINDOW_BYTES, Scanner};
use super::search;
use crate::error::Result;
use crate::format::encryption::KeyId;
use crate::format::metadata::Horizon;
use crate::format::position::{Place, SegmentNumber, Timestamp};
use crate::format::segment::{self, Header, MAX_HEADER_BYTES, MIN_HEADER_BYTES, Summary};
use crate::format::{envelope, frame};
use crate::sys::File;

/// How a segment's frames are stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Layout {
    /// Where the first frame starts.
    pub header_bytes: u64,
    pub key: Option<KeyId>,
    /// Its frames are packed. Offsets that are stored elsewhere are only hints.
    pub is_compacted: bool,
    pub is_compressed: bool,
}

/// A segment on the disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Segment {
    pub summary: Summary,
    pub layout: Layout,
    /// Written or reserved, so never less than the file's length.
    pub file_bytes: u64,
    /// `false` if no file describes the segment and nobody has had a reason to scan it. Its summary
    /// is then empty.
    pub is_counted: bool,
    /// `false` if its header is corrupted, or was never finished.
    pub has_header: bool,
    /// A later segment's header holds its summary.
    pub is_described: bool,
    /// What the wall clock showed at uptime zero, by the puts of this open queue.
    pub clock_origin: Option<i64>,
    /// How often this open queue has compacted it.
    pub rewrites: u32,
    /// This open queue has found that it does not shrink.
    pub is_incompressible: bool,
    /// It was written under a larger cap, and is too large a part of this one to be dropped whole.
    pub is_oversized: bool,
}

/// Where a consumer goes on in a segment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Remainder {
    pub next: Place,
    /// No later than the time of the message there.
    pub time: Timestamp,
    pub messages: u32,
}

impl Segment {
    pub fn new(summary: Summary, layout: Layout, file_bytes: u64) -> Self {
        Self {
            summary,
            layout,
            file_bytes,
            is_counted: true,
            has_header: true,
            is_described: false,
            clock_origin: None,
            rewrites: 0,
            is_incompressible: false,
            is_oversized: false,
        }
    }

    pub fn empty(number: SegmentNumber, layout: Layout) -> Self {
        Self::new(Summary::empty(number, layout.header_bytes), layout, layout.header_bytes)
    }

    pub fn number(&self) -> SegmentNumber {
        self.summary.segment
    }

    pub fn start(&self) -> Place {
        Place { offset: self.layout.header_bytes, index: 0 }
    }

    pub fn has_frames(&self) -> bool {
        self.file_bytes > self.layout.header_bytes
    }

    /// Where any of its frames can lie.
    pub fn whole_file(&self) -> Range<Place> {
        self.start()..Place { offset: self.file_bytes, ..Place::UNBOUNDED }
    }

    pub fn all(&self) -> Remainder {
        let Summary { first_time: time, messages, .. } = self.summary;
        Remainder { next: self.start(), time, messages }
    }

    pub fn none(&self) -> Remainder {
        Remainder { next: self.summary.end, time: self.summary.last_time, messages: 0 }
    }

    /// How far the removal of its messages reaches. `now` stands in for a time that is unknown.
    pub fn horizon(&self, now: Timestamp) -> Horizon {
        match self.is_counted {
            true => Horizon::behind(&self.summary),
            false => Horizon { id: self.number().next().id(0), time: now },
        }
    }

    /// Counts the frames by reading them all.
    pub fn scan(&mut self, file: &File) -> Result<()> {
        let empty = Summary::empty(self.number(), self.layout.header_bytes);
        (self.summary, self.is_counted) = (scan(file, empty, Place::UNBOUNDED)?, true);
        Ok(())
    }

    /// Whether [`count_from`](Self::count_from) has to read the file for this index.
    pub fn has_gap_before(&self, index: u32) -> bool {
        index > self.summary.unbroken.index
    }

    /// How many messages lie from `next` on. `file` is needed only behind a
    /// [gap](Self::has_gap_before), where an index does not tell how many follow it.
    pub fn count_from(&self, next: Place, file: Option<&File>) -> Result<u32> {
        let Self { summary, .. } = *self;
        let Some(file) = file.filter(|_| self.has_gap_before(next.index)) else {
            return Ok(summary.messages.saturating_sub(next.index));
        };
        if !self.layout.is_compacted {
            let rest = Summary { end: next, ..Summary::uncreated(summary.segment) };
            return Ok(scan(file, rest, summary.end)?.messages.min(summary.messages));
        }
        let start = Place { index: next.index, ..self.find(file, next.index)? };
        let frame = Scanner::new(summary.segment, start..summary.end).next(file)?;
        let passed = frame.and_then(|frame| {
            let in_frame = frame.indexes().take_while(|&index| index < next.index).count();
            Some(frame.table?.stored_before + in_frame as u32)
        });
        Ok(passed.map_or(0, |passed| summary.messages.saturating_sub(passed)))
    }

    /// Whether an intact frame holds the message with this index.
    pub fn holds(&self, file: &File, index: u32) -> Result<bool> {
        let span = self.find(file, index)?..self.summary.end;
        let frame =
            Scanner::new(self.number(), span).with_window(NARROW_WINDOW_BYTES).next(file)?;
        Ok(frame.is_some_and(|frame| frame.indexes().any(|found| found == index)))
    }

    /// Where to scan from for the message with this index.
    pub fn find(&self, file: &File, index: u32) -> Result<Place> {
        search::by_index(file, self.number(), self.start()..self.summary.end, index)
    }
}

/// Extends `summary` by the frames from its end to `limit`.
fn scan(file: &File, mut summary: Summary, limit: Place) -> Result<Summary> {
    let mut scanner = Scanner::new(summary.segment, summary.end..limit);
    while let Some(frame) = scanner.next(file)? {
        summary.extend_to(&frame);
    }
    Ok(summary)
}

/// What a segment's length and first bytes tell.
#[derive(Clone)]
pub(crate) struct Head {
    pub file_bytes: u64,
    /// `None` if it is corrupted.
    pub header: Option<Header>,
    pub layout: Layout,
    /// The header of its first frame, if that is sound.
    pub first_frame: Option<frame::Header>,
}

impl Head {
    pub fn read(file: &File, segment: SegmentNumber) -> Result<Self> {
        let file_bytes = file.len()?;
        // A later version's header may be longer, and must not pass for a corrupted one.
        let mut bytes = file.read(0..MIN_HEADER_BYTES)?;
        let claimed = envelope::claimed_len(segment::MAGIC, &bytes).map_or(0, |len| len as u64);
        if claimed <= MAX_HEADER_BYTES {
            let end = claimed.max(MIN_HEADER_BYTES);
            file.read_ahead(&mut bytes, MIN_HEADER_BYTES..end + frame::HEADER_BYTES as u64, end)?;
        }
        let header = file.accept(Header::decode(&bytes))?;
        let layout = match &header {
            Some(Header { settings, compacted, .. }) => Layout {
                header_bytes: claimed,
                key: settings.key,
                is_compacted: compacted.is_some(),
                is_compressed: compacted.is_some_and(|compacted| compacted.is_compressed),
            },
            None => layout_of_first_frame(file, segment, file_bytes)?,
        };
        let rest = bytes.get(layout.header_bytes as usize..).unwrap_or_default();
        let first_frame = frame::Header::decode(segment, layout.header_bytes, rest);
        Ok(Self { file_bytes, header, layout, first_frame })
    }

    pub fn has_frames(&self) -> bool {
        self.file_bytes > self.layout.header_bytes
    }

    /// The summary that a compacted segment has of itself.
    pub fn own_summary(&self) -> Option<Summary> {
        Some(self.header.as_ref()?.compacted?.summary)
    }
}

fn layout_of_first_frame(file: &File, segment: SegmentNumber, file_bytes: u64) -> Result<Layout> {
    let mut layout = Layout { header_bytes: MIN_HEADER_BYTES, ..Layout::default() };
    let span = Place { offset: MIN_HEADER_BYTES, index: 0 }..Place {
        offset: file_bytes,
        ..Place::UNBOUNDED
    };
    if let Some(frame) = Scanner::new(segment, span).with_window(NARROW_WINDOW_BYTES).next(file)? {
        let stored_before = frame.table.as_ref().map(|table| table.stored_before);
        if stored_before.unwrap_or(frame.header.start.index) == 0 {
            layout.header_bytes = frame.header.start.offset;
        }
        (layout.key, layout.is_compacted) = (frame.key, frame.table.is_some());
        layout.is_compressed = frame.header.is_compressed();
    } else if is_only_header(file, file_bytes)? {
        layout.header_bytes = layout.header_bytes.max(file_bytes);
    }
    Ok(layout)
}

/// Whether a file without a sound header or frame is the remains of a header, and of nothing else.
fn is_only_header(file: &File, file_bytes: u64) -> Result<bool> {
    /// Longer than any header that has been written so far.
    const LONGEST_BYTES: u64 = 2400;
    if file_bytes > LONGEST_BYTES {
        return Ok(false);
    }
    let rest = file.read(MIN_HEADER_BYTES..file_bytes)?;
    let has_frame_start = rest.windows(frame::MAGIC.len()).any(|bytes| bytes == frame::MAGIC);
    Ok(!has_frame_start && (rest.len() < frame::HEADER_BYTES || rest.iter().any(|&byte| byte != 0)))
}
