//! A segment's header, and the summary by which a segment is known without reading it.

use byteorder::{LE, ReadBytesExt};

use super::envelope::{self, Version};
use super::frame::Frame;
use super::position::{Place, Position, SegmentNumber, Timestamp};
use super::settings::Settings;
use super::{Feature, Rejected, legacy, require};

pub(crate) const MAGIC: &envelope::Magic = b"diskqDAT";
/// The length of a header in format 1. Later ones are longer.
pub(crate) const MIN_HEADER_BYTES: u64 = 96;
/// In any version.
pub(crate) const MAX_HEADER_BYTES: u64 = 64 << 10;

const COMPACTED: u16 = 1;
const COMPRESSED: u16 = 2;

/// What a segment holds. It is stored in a later segment's header or in the metadata. Only a
/// compacted segment has its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Summary {
    pub segment: SegmentNumber,
    /// Up to this offset the frames once lay back to back, so a gap is corruption. Up to this index
    /// every message was stored. A power cut may have left gaps from here to `end`.
    pub unbroken: Place,
    /// The end of the last frame.
    pub end: Place,
    /// Equal to `end.index`, unless a power cut or a compaction left gaps.
    pub messages: u32,
    /// The times of the first and the last message. Times never fall within a segment.
    pub first_time: Timestamp,
    pub last_time: Timestamp,
}

impl Summary {
    pub const BYTES: usize = 52;

    /// Of a segment that has its header and no frame.
    pub fn empty(segment: SegmentNumber, header_bytes: u64) -> Self {
        let start = Place { offset: header_bytes, index: 0 };
        Self { segment, unbroken: start, end: start, ..Self::default() }
    }

    /// Of a segment whose file has not been created yet.
    pub fn uncreated(segment: SegmentNumber) -> Self {
        Self { segment, ..Self::default() }
    }

    pub fn is_created(&self) -> bool {
        self.end.offset != 0
    }

    pub fn end_position(&self) -> Position {
        Position { segment: self.segment, place: self.end }
    }

    /// Adds the frame of one put, which lies from `start` to `end`.
    #[inline]
    pub fn extend(&mut self, start: Place, end: Place, time: Timestamp) {
        if start == self.unbroken {
            self.unbroken = end;
        }
        self.count(end.index - start.index, time, time);
        self.end = end;
    }

    /// Adds a packed frame. Its indexes may have gaps, so only the offset stays unbroken.
    pub fn extend_packed(&mut self, end: Place, messages: u32, times: [Timestamp; 2]) {
        self.count(messages, times[0], times[1]);
        (self.unbroken.offset, self.end) = (end.offset, end);
    }

    #[inline]
    fn count(&mut self, messages: u32, first_time: Timestamp, last_time: Timestamp) {
        if messages > 0 {
            if self.messages == 0 {
                self.first_time = first_time;
            }
            self.last_time = last_time;
            self.messages += messages;
        }
    }

    /// Adds a frame that a scan has found, less any messages that are counted already.
    pub fn extend_to(&mut self, frame: &Frame) {
        let (header, first) = (&frame.header, frame.header.start.index.max(self.end.index));
        // No power cut explains a gap before this frame, so the messages that it held count.
        if header.follows_sync() && header.start.index >= self.end.index {
            self.count(header.start.index - self.messages, header.time, header.time);
            self.unbroken = header.start;
        }
        match &frame.table {
            None => self.extend(Place { index: first, ..header.start }, header.end, header.time),
            Some(table) => {
                // Messages in corrupted frames count, so that the reader can report their loss.
                let stored = (table.stored_before + table.messages).min(header.end.index);
                let messages = stored.saturating_sub(self.messages);
                self.extend_packed(header.end, messages, [header.time, frame.last_time()]);
            }
        }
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
        require(end == Place::default() || unbroken.offset >= MIN_HEADER_BYTES)?;
        Ok(summary)
    }

    /// "None" is stored as zeros, which read as a segment that was never created.
    pub(super) fn decode_optional(bytes: &mut &[u8]) -> Result<Option<Self>, Rejected> {
        Ok(Some(Self::decode(bytes)?).filter(Self::is_created))
    }
}

/// What the header of a compacted segment adds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Compacted {
    /// It overrides what other files say, since they describe the file that this one replaced.
    pub summary: Summary,
    /// The lengths of the stored payloads before compression, added up.
    pub original_bytes: u64,
    /// Whether a frame is compressed.
    pub is_compressed: bool,
}

/// The start of every segment. No frame depends on it, so its loss costs no message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Header {
    pub uid: u128,
    pub segment: SegmentNumber,
    /// An earlier segment, which was complete and synced when this one was created.
    pub predecessor: Option<Summary>,
    pub settings: Settings,
    pub compacted: Option<Compacted>,
    /// The format that it was read in.
    pub version: Version,
}

impl Header {
    /// The length of the header of a segment that is not compacted.
    pub fn len_with(settings: &Settings) -> u64 {
        MIN_HEADER_BYTES + 2 + settings.encoded_len() as u64
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut body = Vec::new();
        body.extend(self.uid.to_le_bytes());
        body.extend(self.segment.get().to_le_bytes());
        self.predecessor.unwrap_or_default().encode(&mut body);
        self.settings.encode(&mut body);
        match self.compacted {
            None => body.extend(0_u16.to_le_bytes()),
            Some(Compacted { summary, original_bytes, is_compressed }) => {
                body.extend((COMPACTED | if is_compressed { COMPRESSED } else { 0 }).to_le_bytes());
                summary.encode(&mut body);
                body.extend(original_bytes.to_le_bytes());
            }
        }
        envelope::wrap(MAGIC, &body)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Rejected> {
        let (version, body) = envelope::unwrap(MAGIC, bytes)?;
        let body = &mut &*legacy::complete_header(version, body);
        let (uid, segment) = (body.read_u128::<LE>()?, SegmentNumber::decode(body)?);
        let predecessor = Summary::decode_optional(body)?;
        require(predecessor.is_none_or(|summary| summary.segment < segment))?;
        let settings = Settings::decode(body)?;
        let flags = body.read_u16::<LE>()?;
        if flags & !(COMPACTED | COMPRESSED) != 0 {
            return Err(Rejected::Unknown(Feature::Flags(flags)));
        }
        let mut compacted = None;
        if flags & COMPACTED != 0 {
            let (summary, original_bytes) = (Summary::decode(body)?, body.read_u64::<LE>()?);
            require(summary.segment == segment && summary.is_created())?;
            let is_compressed = flags & COMPRESSED != 0;
            compacted = Some(Compacted { summary, original_bytes, is_compressed });
        }
        Ok(Self { uid, segment, predecessor, settings, compacted, version })
    }
}
