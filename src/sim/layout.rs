//! What the model knows of the files. It is taken from `docs/format.md` and shares no code with the
//! engine, so that a mistake there does not repeat itself here.

use std::ops::Range;

use byteorder::{ByteOrder, LE};

use super::disk::QUEUE;

/// No header is shorter than this, in any format.
pub(super) const MIN_HEADER_BYTES: u64 = 96;
/// That of a segment which is not compacted, with every consumer that a story can have.
pub(super) const MAX_HEADER_BYTES: u64 = 127;
pub(super) const FRAME_HEADER_BYTES: usize = 32;
/// The smallest metadata file, and the step by which it grows: one page for each slot.
pub(super) const METADATA_BYTES: u64 = 2 * PAGE_BYTES as u64;

const PAGE_BYTES: usize = 4096;
pub(super) const ENVELOPE_BYTES: usize = 20;
pub(super) const FRAME_MAGIC: [u8; 2] = [0xF7, 0xD1];
/// The key's fingerprint and the nonce before a ciphertext, and the tag behind it.
pub(super) const CIPHER_PREFIX_BYTES: usize = 32;
pub(super) const CIPHER_TAG_BYTES: usize = 16;

const HAS_MARK: u16 = 1;
const ENCRYPTED: u16 = 2;
const PACKED: u16 = 4;

/// A segment's number.
pub(super) type Segment = u64;

pub(super) fn segment_of(id: u64) -> Segment {
    id >> 24
}

pub(super) fn segment_name(segment: Segment) -> String {
    format!("{QUEUE}.diskq.{segment:06}.dat")
}

/// `None` if the file is not a segment.
pub(super) fn segment_named(name: &str) -> Option<Segment> {
    name.strip_prefix(QUEUE)?.strip_prefix(".diskq.")?.strip_suffix(".dat")?.parse().ok()
}

pub(super) fn in_flight_name() -> String {
    format!("{QUEUE}.diskq.inflight")
}

pub(super) fn compacting_name() -> String {
    format!("{QUEUE}.diskq.compacting")
}

pub(super) fn metadata_name() -> String {
    format!("{QUEUE}.diskq.meta")
}

/// The size of one put.
#[derive(Clone, Copy, Debug)]
pub(super) struct Frame {
    pub bytes: u64,
    pub messages: u64,
}

impl Frame {
    pub const EMPTY: Self = Self { bytes: 0, messages: 0 };

    pub fn new(source: Option<&str>, lens: &[usize], is_encrypted: bool) -> Self {
        let mark = source.map_or(0, |source| 1 + source.len() + 8);
        let cipher = if is_encrypted { CIPHER_PREFIX_BYTES + CIPHER_TAG_BYTES } else { 0 };
        let body = mark + cipher + lens.iter().sum::<usize>() + 4 * lens.len().saturating_sub(1);
        Self { bytes: (FRAME_HEADER_BYTES + body) as u64, messages: lens.len() as u64 }
    }
}

/// A sound frame in a segment.
pub(super) struct StoredFrame {
    pub bytes: Range<usize>,
    pub ids: Vec<u64>,
    /// Where its encrypted content starts, if it has any.
    pub cipher_at: Option<usize>,
    pub is_packed: bool,
}

/// The sound frames of a segment, wherever they lie.
pub(super) fn frames(segment: Segment, file: &[u8]) -> Vec<StoredFrame> {
    let (mut frames, mut at) = (Vec::new(), 0);
    while at < file.len() {
        let frame = frame_at(segment, file, at);
        at = frame.as_ref().map_or(at + 1, |frame| frame.bytes.end);
        frames.extend(frame);
    }
    frames
}

fn frame_at(segment: Segment, file: &[u8], at: usize) -> Option<StoredFrame> {
    let header = file.get(at..at + FRAME_HEADER_BYTES).filter(|it| it[..2] == FRAME_MAGIC)?;
    let field = |at: usize| LE::read_u32(&header[at..]);
    (field(28) == frame_header_checksum(segment, at, header)).then_some(())?;
    let body = file[at + FRAME_HEADER_BYTES..].get(..field(4) as usize)?;
    (field(24) == crc32fast::hash(body)).then_some(())?;

    let (flags, end) = (LE::read_u16(&header[2..]), at + FRAME_HEADER_BYTES + body.len());
    let mark_bytes = if flags & HAS_MARK == 0 { 0 } else { 9 + usize::from(*body.first()?) };
    let mut rest = body.get(mark_bytes..)?;
    let mut next = (segment << 24) + u64::from(field(8));
    let mut ids = Vec::new();
    if flags & PACKED == 0 {
        ids.extend((next..).take(body.len().min(field(12) as usize)));
    } else {
        let messages = LE::read_u32(&rest.split_off(..12)?[4..]).min(1 << 16) as usize;
        while ids.len() < messages {
            let [gap, len, _time] = [(); 3].map(|()| varint(&mut rest));
            next = next.checked_add(gap?).filter(|&id| segment_of(id) == segment)?;
            let len = len.filter(|&len| len <= (messages - ids.len()) as u64)?;
            ids.extend(next..next + len);
            next += len;
        }
    }
    let cipher_at = (flags & ENCRYPTED != 0).then_some(end - rest.len());
    Some(StoredFrame { bytes: at..end, ids, cipher_at, is_packed: flags & PACKED != 0 })
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let len = bytes.iter().position(|&byte| byte < 0x80)? + 1;
    Some(bytes.split_off(..len)?.iter().rfold(0, |value, byte| value << 7 | u64::from(byte & 0x7F)))
}

pub(super) fn frame_header_checksum(segment: Segment, at: usize, header: &[u8]) -> u32 {
    let location = [segment, at as u64].map(u64::to_le_bytes);
    crc32fast::hash(&[location.as_flattened(), &header[..28]].concat())
}

/// The length of a segment's header, if it is sound.
pub(super) fn header_bytes(segment: &[u8]) -> Option<usize> {
    has_sound_header(segment).then(|| ENVELOPE_BYTES + LE::read_u32(&segment[12..]) as usize)
}

pub(super) fn has_sound_header(segment: &[u8]) -> bool {
    is_sound_envelope(b"diskqDAT", segment)
}

pub(super) fn is_bare_header(segment: &[u8]) -> bool {
    has_sound_header(segment) && !has_sound_header(&segment[..segment.len() - 1])
}

/// Whether both checkpoints are sound. One that is longer than a page does not count.
pub(super) fn has_two_checkpoints(metadata: &[u8]) -> bool {
    let pages = metadata.chunks(PAGE_BYTES).take(2);
    pages.filter(|page| is_sound_envelope(b"diskqMET", page)).count() == 2
}

fn is_sound_envelope(magic: &[u8], bytes: &[u8]) -> bool {
    let Some((prefix, rest)) = bytes.split_at_checked(ENVELOPE_BYTES) else { return false };
    let Some(body) = rest.get(..LE::read_u32(&prefix[12..]) as usize) else { return false };
    let checksum = crc32fast::hash(&[&prefix[..16], body].concat());
    prefix.starts_with(magic) && checksum == LE::read_u32(&prefix[16..])
}
