//! Encodes frames. [`frame`](super::frame) describes them.

use byteorder::{ByteOrder, LE};

use super::Rejected;
use super::encryption::{self, Sealer};
use super::frame::{
    BODY_CHECKSUM, BODY_LEN, COUNT, ENCRYPTED, END_BYTES, FIRST_INDEX, FLAGS, FOLLOWS_SYNC,
    HAS_MARK, HEADER_BYTES, HEADER_CHECKSUM, MAGIC, MAX_BODY_BYTES, MAX_MESSAGES, SourceMark, TIME,
    header_checksum,
};
use super::position::{Place, Position, Timestamp};

/// Collects the messages of one put.
pub(crate) struct Builder<'a> {
    /// Empty until the first message tells how much to allocate.
    bytes: Vec<u8>,
    mark: Option<SourceMark>,
    sealer: Option<Sealer<'a>>,
    ends: Vec<u8>,
    count: u32,
    expected_count: usize,
}

impl<'a> Builder<'a> {
    #[inline]
    pub fn new(
        mark: Option<SourceMark>,
        sealer: Option<Sealer<'a>>,
        expected_count: usize,
    ) -> Self {
        Self { bytes: Vec::new(), mark, sealer, ends: Vec::new(), count: 0, expected_count }
    }

    /// Adds a message, unless it would take the frame past its limits.
    #[must_use]
    #[inline(always)]
    pub fn push(&mut self, message: &[u8]) -> bool {
        if self.count == 0 {
            let guess = (message.len() + END_BYTES).saturating_mul(self.expected_count);
            self.begin(guess.min(1 << 20).max(message.len().min(MAX_BODY_BYTES)));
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
        let body_bytes = self.bytes.len() - HEADER_BYTES - self.prefix_bytes() + table_bytes + len;
        self.count < MAX_MESSAGES && body_bytes <= MAX_BODY_BYTES
    }

    fn prefix_bytes(&self) -> usize {
        if self.sealer.is_some() { encryption::PREFIX_BYTES } else { 0 }
    }

    fn payloads_at(&self) -> usize {
        let mark_bytes = self.mark.as_ref().map_or(0, |mark| SourceMark::encoded_len(&mark.source));
        HEADER_BYTES + mark_bytes + self.prefix_bytes()
    }

    #[inline(always)]
    fn begin(&mut self, capacity: usize) {
        self.bytes = Vec::with_capacity(self.payloads_at() + capacity + encryption::TAG_BYTES);
        self.bytes.extend([0; HEADER_BYTES]);
        if let Some(mark) = &self.mark {
            mark.encode(&mut self.bytes);
        }
        self.bytes.resize(self.payloads_at(), 0);
    }

    /// It fails only if the sealer lacks its key.
    #[inline(always)]
    pub fn finish(mut self) -> Result<EncodedFrame, Rejected> {
        if self.count == 0 {
            self.begin(0);
        }
        let content_at = self.payloads_at() - self.prefix_bytes();
        let Self { mut bytes, mark, sealer, ends, count, .. } = self;
        bytes.extend_from_slice(&ends);
        let mut flags = if mark.is_some() { HAS_MARK } else { 0 };
        if let Some(sealer) = sealer {
            sealer.seal(&mut bytes, content_at)?;
            flags |= ENCRYPTED;
        }
        Ok(EncodedFrame::new(bytes, flags, count, mark))
    }
}

/// A frame that lacks only its position and time, so that the costly part of encoding needs no lock.
pub(crate) struct EncodedFrame {
    bytes: Vec<u8>,
    mark: Option<Box<SourceMark>>,
    count: u32,
}

impl EncodedFrame {
    /// `bytes` are room for the header, and the body.
    #[inline]
    pub(super) fn new(
        mut bytes: Vec<u8>,
        flags: u16,
        count: u32,
        mark: Option<SourceMark>,
    ) -> Self {
        let (header, body) = bytes.split_at_mut(HEADER_BYTES);
        header[..FLAGS].copy_from_slice(&MAGIC);
        LE::write_u16(&mut header[FLAGS..], flags);
        LE::write_u32(&mut header[BODY_LEN..], body.len() as u32);
        LE::write_u32(&mut header[COUNT..], count);
        LE::write_u32(&mut header[BODY_CHECKSUM..], crc32fast::hash(body));
        Self { bytes, mark: mark.map(Box::new), count }
    }

    pub fn len(&self) -> u64 {
        self.bytes.len() as u64
    }

    pub fn count(&self) -> u32 {
        self.count
    }

    pub fn mark(&self) -> Option<&SourceMark> {
        self.mark.as_deref()
    }

    /// Where the frame would end if it began at `start`.
    pub fn end(&self, start: Place) -> Place {
        Place { offset: start.offset + self.len(), index: start.index + self.count }
    }

    /// Says whether everything before the frame has been synced. Call it before the stamp.
    #[inline]
    pub fn set_follows_sync(&mut self, follows_sync: bool) {
        let others = LE::read_u16(&self.bytes[FLAGS..]) & !FOLLOWS_SYNC;
        LE::write_u16(
            &mut self.bytes[FLAGS..],
            others | if follows_sync { FOLLOWS_SYNC } else { 0 },
        );
    }

    /// The frame's bytes, valid at `position` and nowhere else.
    #[inline]
    pub fn stamp(&mut self, position: Position, time: Timestamp) -> &[u8] {
        LE::write_u32(&mut self.bytes[FIRST_INDEX..], position.place.index);
        LE::write_u64(&mut self.bytes[TIME..], time.millis());
        let checksum = header_checksum(position.segment, position.place.offset, &self.bytes);
        LE::write_u32(&mut self.bytes[HEADER_CHECKSUM..], checksum);
        &self.bytes
    }
}
