//! A segment's header, and the summary by which a segment is known without reading it.

use byteorder::{LE, ReadBytesExt};

use super::position::{Place, Position, SegmentNumber, Timestamp};
use super::{Rejected, envelope, frame, require};

pub(crate) const MAGIC: &envelope::Magic = b"diskqDAT";
pub(crate) const HEADER_BYTES: u64 = 96;
/// In any version.
pub(crate) const MAX_HEADER_BYTES: u64 = 64 << 10;

/// Where a segment's first frame goes.
pub(crate) const START: Place = Place { offset: HEADER_BYTES, index: 0 };

/// What a segment holds. It is stored elsewhere: in a later segment's header, or in the metadata.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Summary {
    pub segment: SegmentNumber,
    /// Up to here the frames once lay back to back, so a gap is damage. A power cut may have
    /// left gaps from here to `end`.
    pub unbroken: Place,
    /// The end of the last frame.
    pub end: Place,
    /// Equal to `end.index`, unless a power cut left gaps.
    pub messages: u32,
    /// The times of the first and the last message. Times never fall within a segment.
    pub first_time: Timestamp,
    pub last_time: Timestamp,
}

impl Summary {
    pub const BYTES: usize = 52;

    /// Of a segment that has its header and no frame.
    pub fn empty(segment: SegmentNumber) -> Self {
        Self { segment, unbroken: START, end: START, ..Self::default() }
    }

    /// Of a segment whose file has not been made yet.
    pub fn uncreated(segment: SegmentNumber) -> Self {
        Self { segment, ..Self::default() }
    }

    pub fn is_created(&self) -> bool {
        self.end.offset != 0
    }

    pub fn end_position(&self) -> Position {
        Position { segment: self.segment, place: self.end }
    }

    /// Takes in the frame that lies from `start` to `end`.
    pub fn extend(&mut self, start: Place, end: Place, time: Timestamp) {
        if start == self.unbroken {
            self.unbroken = end;
        }
        if end.index > start.index {
            if self.messages == 0 {
                self.first_time = time;
            }
            self.last_time = time;
            self.messages += end.index - start.index;
        }
        self.end = end;
    }

    /// Takes in a frame that a scan has found, less any messages that are counted already.
    pub fn extend_to(&mut self, frame: &frame::Header) {
        let start = Place { index: frame.start.index.max(self.end.index), ..frame.start };
        self.extend(start, frame.end, frame.time);
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        out.extend(self.segment.get().to_le_bytes());
        self.unbroken.encode(out);
        self.end.encode(out);
        out.extend(self.messages.to_le_bytes());
        out.extend(self.first_time.millis().to_le_bytes());
        out.extend(self.last_time.millis().to_le_bytes());
    }

    pub(super) fn decode(bytes: &mut &[u8]) -> Result<Self, Rejected> {
        let summary = Self {
            segment: SegmentNumber::decode(bytes)?,
            unbroken: Place::decode(bytes)?,
            end: Place::decode(bytes)?,
            messages: bytes.read_u32::<LE>()?,
            first_time: Timestamp::from_millis(bytes.read_u64::<LE>()?),
            last_time: Timestamp::from_millis(bytes.read_u64::<LE>()?),
        };
        let Self { unbroken, end, messages, .. } = summary;
        require(unbroken.is_within(end) && (unbroken.index..=end.index).contains(&messages))?;
        require(end == Place::default() || START.is_within(unbroken))?;
        Ok(summary)
    }

    /// "None" is stored as zeros, which read as a segment that was never created.
    pub(super) fn decode_optional(bytes: &mut &[u8]) -> Result<Option<Self>, Rejected> {
        Ok(Some(Self::decode(bytes)?).filter(Self::is_created))
    }
}

/// The start of every segment. No frame depends on it, so its loss costs no message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Header {
    pub uid: u128,
    pub segment: SegmentNumber,
    /// The newest segment that held an unacked message when this one was made.
    pub predecessor: Option<Summary>,
}

impl Header {
    pub fn encode(&self) -> Vec<u8> {
        let mut body = Vec::new();
        body.extend(self.uid.to_le_bytes());
        body.extend(self.segment.get().to_le_bytes());
        self.predecessor.unwrap_or_default().encode(&mut body);
        envelope::wrap(MAGIC, &body)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Rejected> {
        let body = &mut envelope::unwrap(MAGIC, bytes)?;
        let header = Self {
            uid: body.read_u128::<LE>()?,
            segment: SegmentNumber::decode(body)?,
            predecessor: Summary::decode_optional(body)?,
        };
        require(header.predecessor.is_none_or(|summary| summary.segment < header.segment))?;
        Ok(header)
    }
}
