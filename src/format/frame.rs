//! A frame: one put or one batch, behind a header of 32 bytes. This module decodes frames.
//!
//! The body is an optional source mark and then the content: the payloads back to back, and the
//! end offset of each payload but the last. So a single message is stored with nothing around it.
//! The content may be [encrypted](super::encryption) or [packed](super::packed).

use std::ops::Range;

use byteorder::{ByteOrder, LE, ReadBytesExt};

use super::encryption::{self, KeyId, Keys};
use super::packed::Table;
use super::position::{Id, MAX_INDEX, Place, SegmentNumber, Timestamp};
use super::{Feature, Rejected, read_name, require, write_name};

pub(crate) const HEADER_BYTES: usize = 32;
pub(crate) const MAX_BODY_BYTES: usize = 1 << 30;
/// By how much encryption and packing may take a body past [`MAX_BODY_BYTES`].
const MAX_WRAPPING_BYTES: usize = 256;
pub(crate) const MAX_MESSAGES: u32 = 1 << 20;
pub(crate) const MAX_SOURCE_BYTES: usize = u8::MAX as usize;

/// Not valid UTF-8, so that text seldom looks like the start of a frame.
pub(crate) const MAGIC: [u8; 2] = [0xF7, 0xD1];

pub(super) const HAS_MARK: u16 = 1;
pub(super) const ENCRYPTED: u16 = 2;
pub(super) const PACKED: u16 = 4;
pub(super) const COMPRESSED: u16 = 8;
/// Everything before this frame in its segment had been synced when it was written.
pub(super) const FOLLOWS_SYNC: u16 = 16;
pub(crate) const END_BYTES: usize = 4;

// Where each field of the header starts.
pub(super) const FLAGS: usize = 2;
pub(super) const BODY_LEN: usize = 4;
pub(super) const FIRST_INDEX: usize = 8;
pub(super) const COUNT: usize = 12;
pub(super) const TIME: usize = 16;
pub(super) const BODY_CHECKSUM: usize = 24;
pub(super) const HEADER_CHECKSUM: usize = 28;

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
        write_name(out, &self.source);
        out.extend(self.mark.to_le_bytes());
    }

    pub(super) fn decode(bytes: &mut &[u8]) -> Result<Self, Rejected> {
        Ok(Self { source: read_name(bytes)?, mark: bytes.read_u64::<LE>()? })
    }
}

/// Covers the frame's location too, so that a copy of a frame elsewhere is not valid.
#[inline]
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
    /// Of its first message.
    pub time: Timestamp,
    flags: u16,
    body_checksum: u32,
}

impl Header {
    /// Decodes the header that `bytes` start with, which were read at `offset` in `segment`.
    #[inline(always)]
    pub fn decode(segment: SegmentNumber, offset: u64, bytes: &[u8]) -> Option<Self> {
        let bytes: &[u8; HEADER_BYTES] = bytes.first_chunk()?;
        let field = |at: usize| LE::read_u32(&bytes[at..]);
        let (body_len, index, count) = (field(BODY_LEN), field(FIRST_INDEX), field(COUNT));
        let flags = LE::read_u16(&bytes[FLAGS..]);
        let wrapping = if flags & (ENCRYPTED | PACKED) == 0 { 0 } else { MAX_WRAPPING_BYTES };
        let is_valid = bytes.starts_with(&MAGIC)
            && body_len as usize <= MAX_BODY_BYTES + wrapping
            && count <= MAX_MESSAGES
            && index <= MAX_INDEX - count
            && field(HEADER_CHECKSUM) == header_checksum(segment, offset, bytes);
        is_valid.then(|| Self {
            segment,
            start: Place { offset, index },
            end: Place {
                offset: offset + HEADER_BYTES as u64 + u64::from(body_len),
                index: index + count,
            },
            time: Timestamp::from_millis(LE::read_u64(&bytes[TIME..])),
            flags,
            body_checksum: field(BODY_CHECKSUM),
        })
    }

    /// Where the body lies in the file.
    pub fn body(&self) -> Range<u64> {
        self.start.offset + HEADER_BYTES as u64..self.end.offset
    }

    /// Whether the payloads lie in the file as they were put.
    fn is_plain(&self) -> bool {
        self.flags & (ENCRYPTED | PACKED) == 0
    }

    pub fn is_compressed(&self) -> bool {
        self.flags & COMPRESSED != 0
    }

    pub(super) fn follows_sync(&self) -> bool {
        self.flags & FOLLOWS_SYNC != 0
    }

    fn count(&self) -> usize {
        (self.end.index - self.start.index) as usize
    }
}

/// A message, and where its payload lies in some buffer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Entry {
    pub id: Id,
    pub time: Timestamp,
    pub frame_offset: u64,
    pub payload: Range<u32>,
    /// How far before the payload its frame's encrypted content starts, or zero.
    pub cipher_distance: u32,
}

impl Entry {
    pub fn place(&self) -> Place {
        Place { offset: self.frame_offset, index: self.id.index() }
    }
}

/// A frame that has passed every check that needs no key. It does not own its body.
#[derive(Debug)]
pub(crate) struct Frame {
    pub header: Header,
    pub mark: Option<SourceMark>,
    pub table: Option<Box<Table>>,
    pub key: Option<KeyId>,
    /// Where the content starts in the body.
    content_at: usize,
}

impl Frame {
    #[inline(always)]
    pub fn decode(header: Header, body: &[u8]) -> Result<Self, Rejected> {
        require(crc32fast::hash(body) == header.body_checksum)?;
        let has = |flag| header.flags & flag != 0;
        if has(!(HAS_MARK | ENCRYPTED | PACKED | COMPRESSED | FOLLOWS_SYNC)) {
            return Err(Rejected::Unknown(Feature::Flags(header.flags)));
        }
        require(has(PACKED) || !has(COMPRESSED))?;
        let content = &mut &body[..];
        let mark = has(HAS_MARK).then(|| SourceMark::decode(content)).transpose()?;
        let table =
            has(PACKED).then(|| Table::decode(&header, content).map(Box::new)).transpose()?;
        let key = has(ENCRYPTED).then(|| KeyId::of(content)).transpose()?;
        if header.is_plain() {
            _ = split_payloads(header.count(), content)?;
        }
        Ok(Self { header, mark, table, key, content_at: body.len() - content.len() })
    }

    /// The indexes of its messages.
    pub fn indexes(&self) -> impl Iterator<Item = u32> {
        self.runs().flat_map(|(indexes, _)| indexes)
    }

    /// Its messages, in groups with consecutive indexes and one time.
    fn runs(&self) -> impl Iterator<Item = (Range<u32>, Timestamp)> {
        let Header { start, end, time, .. } = self.header;
        let whole = self.table.is_none().then_some((start.index..end.index, time));
        self.table.iter().flat_map(|table| table.runs()).chain(whole)
    }

    /// The index and the time of its first message from `index` on that is not older than `time`.
    pub fn first_from(&self, index: u32, time: Timestamp) -> Option<(u32, Timestamp)> {
        let (indexes, time) =
            self.runs().find(|run| run.0.end > index.max(run.0.start) && run.1 >= time)?;
        Some((indexes.start.max(index), time))
    }

    pub fn last_time(&self) -> Timestamp {
        let last_run = self.table.as_ref().and_then(|table| table.runs().next_back());
        last_run.map_or(self.header.time, |(_, time)| time)
    }

    /// Lists the messages of a frame whose body is `bytes[body]`, and decrypts it there. The payloads
    /// of a compressed frame are appended to `unpacked`, and any others stay in `bytes`. After an
    /// error, `entries` is unchanged.
    #[inline(always)]
    pub fn list(
        &self,
        bytes: &mut [u8],
        body: Range<usize>,
        keys: &Keys,
        unpacked: &mut Vec<u8>,
        entries: &mut Vec<Entry>,
    ) -> Result<(), Rejected> {
        let stored = body.start + self.content_at..body.end;
        if self.header.is_plain() {
            return self.list_payloads(&bytes[stored.clone()], stored.start, entries);
        }
        let content = match self.key {
            Some(_) => encryption::open(keys, bytes, stored.clone())?,
            None => stored.clone(),
        };
        let (at, content) = (content.start, &bytes[content]);
        let first = entries.len();
        match &self.table {
            Some(table) => table.list(&self.header, content, at, unpacked, entries)?,
            None => self.list_payloads(content, at, entries)?,
        }
        if self.key.is_some() && !self.header.is_compressed() {
            for entry in &mut entries[first..] {
                entry.cipher_distance = entry.payload.start - stored.start as u32;
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn list_payloads(
        &self,
        content: &[u8],
        at: usize,
        entries: &mut Vec<Entry>,
    ) -> Result<(), Rejected> {
        let Header { segment, start: first, end, time, .. } = self.header;
        let mut start = at as u32;
        for (index, len) in
            (first.index..end.index).zip(split_payloads(self.header.count(), content)?)
        {
            let payload = start..at as u32 + len;
            start = payload.end;
            entries.push(Entry {
                id: segment.id(index),
                time,
                frame_offset: first.offset,
                payload,
                cipher_distance: 0,
            });
        }
        Ok(())
    }
}

/// Where each of the `count` payloads in `content` ends.
#[inline(always)]
fn split_payloads(count: usize, content: &[u8]) -> Result<impl Iterator<Item = u32>, Rejected> {
    let table_bytes = count.saturating_sub(1) * END_BYTES;
    let payload_bytes = content.len().checked_sub(table_bytes).ok_or(Rejected::Unsound)?;
    let ends = content[payload_bytes..].chunks_exact(END_BYTES).map(LE::read_u32);
    let ends = ends.chain([payload_bytes as u32]);
    require(count <= 1 || ends.clone().is_sorted())?;
    Ok(ends)
}
