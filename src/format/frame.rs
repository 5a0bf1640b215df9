//! A frame: one put or one batch, behind a header of 32 bytes.
//!
//! The body is an optional source mark, then the payloads back to back, then the end offset of
//! each payload but the last. So a single message is stored with nothing around it.

use std::ops::Range;

use byteorder::{ByteOrder, LE, ReadBytesExt};

use super::position::{Id, MAX_INDEX, Place, Position, SegmentNumber, Timestamp};
use super::{Feature, Rejected, require};

pub(crate) const HEADER_BYTES: usize = 32;
pub(crate) const MAX_BODY_BYTES: usize = 1 << 30;
pub(crate) const MAX_MESSAGES: u32 = 1 << 20;
pub(crate) const MAX_SOURCE_BYTES: usize = u8::MAX as usize;

/// Not valid UTF-8, so that text seldom looks like the start of a frame.
pub(crate) const MAGIC: [u8; 2] = [0xF7, 0xD1];

const HAS_MARK: u16 = 1;
const END_BYTES: usize = 4;

// Where each field of the header starts.
const FLAGS: usize = 2;
const BODY_LEN: usize = 4;
const FIRST_INDEX: usize = 8;
const COUNT: usize = 12;
const TIME: usize = 16;
const BODY_CHECKSUM: usize = 24;
const HEADER_CHECKSUM: usize = 28;

/// How far a named producer has come.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SourceMark {
    pub source: String,
    pub mark: u64,
}

impl SourceMark {
    pub fn encoded_len(source: &str) -> usize {
        1 + source.len() + 8
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        out.push(self.source.len() as u8);
        out.extend(self.source.as_bytes());
        out.extend(self.mark.to_le_bytes());
    }

    pub(super) fn decode(bytes: &mut &[u8]) -> Result<Self, Rejected> {
        let len = bytes.read_u8()?.into();
        let source = bytes.split_off(..len).ok_or(Rejected::Unsound)?;
        let source = str::from_utf8(source).map_err(|_| Rejected::Unsound)?.to_owned();
        Ok(Self { source, mark: bytes.read_u64::<LE>()? })
    }
}

/// Collects the messages of one frame.
pub(crate) struct Builder {
    /// Empty until the first message tells how much to allocate.
    bytes: Vec<u8>,
    mark: Option<SourceMark>,
    ends: Vec<u8>,
    count: u32,
    expected_count: usize,
}

impl Builder {
    pub fn new(mark: Option<SourceMark>, expected_count: usize) -> Self {
        Self { bytes: Vec::new(), mark, ends: Vec::new(), count: 0, expected_count }
    }

    /// Adds a message, unless it would take the frame past its limits.
    #[must_use]
    pub fn push(&mut self, message: &[u8]) -> bool {
        if self.count == 0 {
            let guess = (message.len() + END_BYTES).saturating_mul(self.expected_count);
            self.begin(guess.min(1 << 20));
        }
        if !self.has_room_for(message.len()) {
            return false;
        }
        if self.count > 0 {
            self.ends.extend(((self.bytes.len() - self.payloads_at()) as u32).to_le_bytes());
        }
        self.bytes.extend_from_slice(message);
        self.count += 1;
        true
    }

    pub(super) fn has_room_for(&self, len: usize) -> bool {
        let table_bytes = self.count as usize * END_BYTES;
        let body_bytes = self.bytes.len() - HEADER_BYTES + table_bytes + len;
        self.count < MAX_MESSAGES && body_bytes <= MAX_BODY_BYTES
    }

    fn payloads_at(&self) -> usize {
        HEADER_BYTES + self.mark.as_ref().map_or(0, |mark| SourceMark::encoded_len(&mark.source))
    }

    fn begin(&mut self, capacity: usize) {
        self.bytes = Vec::with_capacity(self.payloads_at() + capacity);
        self.bytes.extend([0; HEADER_BYTES]);
        if let Some(mark) = &self.mark {
            mark.encode(&mut self.bytes);
        }
    }

    pub fn finish(mut self) -> Draft {
        if self.count == 0 {
            self.begin(0);
        }
        let Self { mut bytes, mark, ends, count, .. } = self;
        bytes.extend_from_slice(&ends);
        let (header, body) = bytes.split_at_mut(HEADER_BYTES);
        header[..FLAGS].copy_from_slice(&MAGIC);
        LE::write_u16(&mut header[FLAGS..], if mark.is_some() { HAS_MARK } else { 0 });
        LE::write_u32(&mut header[BODY_LEN..], body.len() as u32);
        LE::write_u32(&mut header[COUNT..], count);
        LE::write_u32(&mut header[BODY_CHECKSUM..], crc32fast::hash(body));
        Draft { bytes, mark, count }
    }
}

/// A frame that lacks only its position and time, so that the costly part of encoding needs no lock.
pub(crate) struct Draft {
    bytes: Vec<u8>,
    mark: Option<SourceMark>,
    count: u32,
}

impl Draft {
    pub fn len(&self) -> u64 {
        self.bytes.len() as u64
    }

    pub fn count(&self) -> u32 {
        self.count
    }

    pub fn mark(&self) -> Option<&SourceMark> {
        self.mark.as_ref()
    }

    /// Where the frame would end if it began at `start`.
    pub fn end(&self, start: Place) -> Place {
        Place { offset: start.offset + self.len(), index: start.index + self.count }
    }

    /// The frame's bytes, valid at `position` and nowhere else.
    pub fn stamp(&mut self, position: Position, time: Timestamp) -> &[u8] {
        LE::write_u32(&mut self.bytes[FIRST_INDEX..], position.place.index);
        LE::write_u64(&mut self.bytes[TIME..], time.millis());
        let checksum = header_checksum(position.segment, position.place.offset, &self.bytes);
        LE::write_u32(&mut self.bytes[HEADER_CHECKSUM..], checksum);
        &self.bytes
    }
}

/// Covers the frame's location too, so that a copy of a frame is no frame.
pub(crate) fn header_checksum(segment: SegmentNumber, offset: u64, header: &[u8]) -> u32 {
    let mut bytes = [0; 16 + HEADER_CHECKSUM];
    LE::write_u64(&mut bytes, segment.get());
    LE::write_u64(&mut bytes[8..], offset);
    bytes[16..].copy_from_slice(&header[..HEADER_CHECKSUM]);
    crc32fast::hash(&bytes)
}

/// A frame header that has passed its checksum.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Header {
    pub segment: SegmentNumber,
    pub start: Place,
    pub end: Place,
    pub time: Timestamp,
    flags: u16,
    body_checksum: u32,
}

impl Header {
    /// Decodes the header that `bytes` start with, which were read at `offset` in `segment`.
    #[inline]
    pub fn decode(segment: SegmentNumber, offset: u64, bytes: &[u8]) -> Option<Self> {
        let bytes: &[u8; HEADER_BYTES] = bytes.first_chunk()?;
        let field = |at: usize| LE::read_u32(&bytes[at..]);
        let (body_len, index, count) = (field(BODY_LEN), field(FIRST_INDEX), field(COUNT));
        let sound = bytes.starts_with(&MAGIC)
            && body_len as usize <= MAX_BODY_BYTES
            && count <= MAX_MESSAGES
            && index <= MAX_INDEX - count
            && field(HEADER_CHECKSUM) == header_checksum(segment, offset, bytes);
        sound.then(|| Self {
            segment,
            start: Place { offset, index },
            end: Place {
                offset: offset + HEADER_BYTES as u64 + u64::from(body_len),
                index: index + count,
            },
            time: Timestamp::from_millis(LE::read_u64(&bytes[TIME..])),
            flags: LE::read_u16(&bytes[FLAGS..]),
            body_checksum: field(BODY_CHECKSUM),
        })
    }

    /// Where the body lies in the file.
    pub fn body(&self) -> Range<u64> {
        self.start.offset + HEADER_BYTES as u64..self.end.offset
    }

    pub fn count(&self) -> usize {
        (self.end.index - self.start.index) as usize
    }

    pub fn holds(&self, id: Id) -> bool {
        id.segment() == self.segment && (self.start.index..self.end.index).contains(&id.index())
    }
}

/// A frame that has passed every check.
#[derive(Debug)]
pub(crate) struct Frame {
    pub header: Header,
    body: Vec<u8>,
    /// Where the payloads lie in the body. The table of their ends follows them.
    payloads: Range<usize>,
}

impl Frame {
    #[inline]
    pub fn decode(header: Header, body: Vec<u8>) -> Result<Self, Rejected> {
        require(crc32fast::hash(&body) == header.body_checksum)?;
        if header.flags & !HAS_MARK != 0 {
            return Err(Rejected::Unknown(Feature::Flags(header.flags)));
        }
        let mut rest = &body[..];
        if header.flags == HAS_MARK {
            SourceMark::decode(&mut rest)?;
        }
        let table_bytes = header.count().saturating_sub(1) * END_BYTES;
        let payload_bytes = rest.len().checked_sub(table_bytes).ok_or(Rejected::Unsound)?;
        let ends = rest[payload_bytes..].chunks_exact(END_BYTES).map(LE::read_u32);
        require(ends.chain([payload_bytes as u32]).is_sorted())?;
        let payloads_at = body.len() - rest.len();
        Ok(Self { header, body, payloads: payloads_at..payloads_at + payload_bytes })
    }

    pub fn mark(&self) -> Option<SourceMark> {
        SourceMark::decode(&mut &self.body[..self.payloads.start]).ok()
    }

    /// The payload of a message that the frame [holds](Header::holds).
    #[inline]
    pub fn payload(&self, id: Id) -> &[u8] {
        let (payloads, table) = self.body[self.payloads.start..].split_at(self.payloads.len());
        let end_of = |nth: usize| match table.get(nth * END_BYTES..(nth + 1) * END_BYTES) {
            Some(end) => LE::read_u32(end) as usize,
            None => payloads.len(),
        };
        let nth = (id.index() - self.header.start.index) as usize;
        &payloads[nth.checked_sub(1).map_or(0, end_of)..end_of(nth)]
    }

    /// Like [`payload`](Self::payload), but a message that is alone in its frame is not copied.
    #[inline]
    pub fn into_payload(mut self, id: Id) -> Vec<u8> {
        if self.header.count() > 1 {
            return self.payload(id).to_vec();
        }
        self.body.drain(..self.payloads.start);
        self.body
    }
}
