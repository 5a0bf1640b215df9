//! What the model knows of the files. It is taken from `docs/format.md` and shares no code with the
//! engine, so that a mistake there does not repeat itself here.

use byteorder::{ByteOrder, LE};

use super::disk::QUEUE;

pub(super) const SEGMENT_HEADER_BYTES: u64 = 96;
pub(super) const FRAME_HEADER_BYTES: usize = 32;
/// The smallest metadata file, and the step by which it grows: one page for each slot.
pub(super) const METADATA_BYTES: u64 = 2 * PAGE_BYTES as u64;

const PAGE_BYTES: usize = 4096;
const ENVELOPE_BYTES: usize = 20;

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
    pub fn new(source: Option<&str>, lens: &[usize]) -> Self {
        let mark = source.map_or(0, |source| 1 + source.len() + 8);
        let body = mark + lens.iter().sum::<usize>() + table_bytes(lens.len());
        Self { bytes: (FRAME_HEADER_BYTES + body) as u64, messages: lens.len() as u64 }
    }
}

/// The bytes that follow the last payload in a frame of so many messages.
pub(super) fn table_bytes(messages: usize) -> usize {
    4 * messages.saturating_sub(1)
}

pub(super) fn has_sound_header(segment: &[u8]) -> bool {
    is_sound_envelope(b"diskqDAT", segment)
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
