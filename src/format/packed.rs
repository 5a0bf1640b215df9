//! The frames that compaction writes. Each holds messages of many puts, with their own ids and
//! times, and may leave some ids out.
//!
//! The body is a table of the ids and times, which can be read without a key, and then the content:
//! the length of each payload, and the payloads. The content may be compressed, and then encrypted.

use std::borrow::Cow;
use std::ops::Range;

use byteorder::{LE, ReadBytesExt};

use super::builder::EncodedFrame;
use super::encryption::{self, Sealer};
use super::frame::{
    COMPRESSED, ENCRYPTED, Entry, HEADER_BYTES, Header, MAX_BODY_BYTES, MAX_MESSAGES, PACKED,
};
use super::position::{MAX_INDEX, Timestamp};
use super::{Rejected, require, varint};

/// The most content that a frame holds before compression, unless it has only one message.
pub(crate) const MAX_CONTENT_BYTES: usize = 64 << 10;
/// The longest frame that is not compressed, unless it has only one message. Corruption costs a frame.
const MAX_PLAIN_FRAME_BYTES: usize = 4096;
/// The most that a run takes in the table, and that a frame takes beside its runs and its content.
const MAX_RUN_BYTES: usize = 14;
const WRAPPING_BYTES: usize = HEADER_BYTES + 12 + encryption::PREFIX_BYTES + encryption::TAG_BYTES;
/// The most that a payload's length takes.
const MAX_LEN_BYTES: usize = 5;

/// Messages with consecutive indexes and one time.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Run {
    indexes: Range<u32>,
    time: Timestamp,
}

#[derive(Debug)]
pub(crate) struct Table {
    /// How many messages the segment stores before this frame. After a gap in the file, this tells
    /// how many were lost, as opposed to left out.
    pub stored_before: u32,
    pub messages: u32,
    /// The length of the content before compression.
    content_bytes: usize,
    runs: Vec<Run>,
}

impl Table {
    pub(super) fn decode(header: &Header, body: &mut &[u8]) -> Result<Self, Rejected> {
        let (stored_before, messages) = (body.read_u32::<LE>()?, body.read_u32::<LE>()?);
        let content_bytes = body.read_u32::<LE>()? as usize;
        let limit = if messages == 1 { MAX_BODY_BYTES + MAX_LEN_BYTES } else { MAX_CONTENT_BYTES };
        require((1..=content_bytes).contains(&(messages as usize)) && content_bytes <= limit)?;
        require(stored_before <= header.start.index)?;

        let (mut runs, mut left) = (Vec::new(), messages);
        let (mut index, mut time) = (header.start.index, header.time);
        while left > 0 {
            let (gap, len): (u32, u32) = (varint::read(body)?, varint::read(body)?);
            require(
                gap <= MAX_INDEX && (1..=left).contains(&len) && (gap == 0 || !runs.is_empty()),
            )?;
            time = Timestamp::from_millis(time.millis().saturating_add(varint::read(body)?));
            runs.push(Run { indexes: index + gap..index + gap + len, time });
            (index, left) = (index + gap + len, left - len);
            require(index <= header.end.index)?;
        }
        require(index == header.end.index)?;
        Ok(Self { stored_before, messages, content_bytes, runs })
    }

    pub(super) fn runs(&self) -> impl DoubleEndedIterator<Item = (Range<u32>, Timestamp)> {
        self.runs.iter().map(|run| (run.indexes.clone(), run.time))
    }

    /// Lists the messages in `content`, which lies at the offset `at` of its buffer. If it is
    /// compressed, they are appended to `unpacked` instead.
    pub(super) fn list(
        &self,
        header: &Header,
        content: &[u8],
        at: usize,
        unpacked: &mut Vec<u8>,
        entries: &mut Vec<Entry>,
    ) -> Result<(), Rejected> {
        let (content, at) = if header.is_compressed() {
            let at = unpacked.len();
            zstd_codec::decompress(content, self.content_bytes, unpacked)?;
            (&unpacked[at..], at)
        } else {
            (content, at)
        };
        require(content.len() == self.content_bytes)?;

        let rest = &mut &content[..];
        let lens: Vec<u32> =
            (0..self.messages).map(|_| varint::read(rest)).collect::<Result<_, _>>()?;
        require(lens.iter().map(|&len| u64::from(len)).sum::<u64>() == rest.len() as u64)?;
        let mut end = (at + content.len() - rest.len()) as u32;
        let messages =
            self.runs().flat_map(|(indexes, time)| indexes.map(move |index| (index, time)));
        entries.extend(messages.zip(lens).map(|((index, time), len)| {
            end += len;
            let (id, frame_offset) = (header.segment.id(index), header.start.offset);
            Entry { id, time, frame_offset, payload: end - len..end, cipher_distance: 0 }
        }));
        Ok(())
    }
}

/// Collects the messages of one packed frame, in order.
#[derive(Default)]
pub(crate) struct Packer {
    runs: Vec<Run>,
    lens: Vec<u8>,
    payloads: Vec<u8>,
    messages: u32,
}

/// A packed frame, and what to [stamp](EncodedFrame::stamp) it with.
pub(crate) struct Packed {
    pub frame: EncodedFrame,
    pub first_index: u32,
    pub first_time: Timestamp,
    pub messages: u32,
    pub is_compressed: bool,
}

impl Packer {
    pub fn has_room_for(&self, index: u32, len: usize, compresses: bool) -> bool {
        let content_bytes = self.lens.len() + self.payloads.len() + MAX_LEN_BYTES + len;
        let frame_bytes = WRAPPING_BYTES + (self.runs.len() + 1) * MAX_RUN_BYTES + content_bytes;
        let fits = match compresses {
            true => content_bytes <= MAX_CONTENT_BYTES,
            false => frame_bytes <= MAX_PLAIN_FRAME_BYTES,
        };
        self.runs.first().is_none_or(|first| fits && index - first.indexes.start < MAX_MESSAGES)
    }

    /// Whether no other message can join it.
    pub fn is_full(&self) -> bool {
        self.payloads.len() >= MAX_CONTENT_BYTES
    }

    /// Indexes must rise, and times must not fall.
    pub fn push(&mut self, index: u32, time: Timestamp, payload: Cow<[u8]>) {
        match self.runs.last_mut() {
            Some(run) if (run.indexes.end, run.time) == (index, time) => run.indexes.end += 1,
            _ => self.runs.push(Run { indexes: index..index + 1, time }),
        }
        varint::write(&mut self.lens, payload.len() as u64);
        match payload {
            Cow::Owned(payload) if self.payloads.is_empty() => self.payloads = payload,
            payload => self.payloads.extend_from_slice(&payload),
        }
        self.messages += 1;
    }

    /// `None` if there is no message. Content that does not shrink is left uncompressed.
    pub fn finish(
        self,
        stored_before: u32,
        compresses: bool,
        sealer: Option<Sealer>,
    ) -> Result<Option<Packed>, Rejected> {
        let Self { runs, lens, payloads: mut content, messages } = self;
        let Some(Run { indexes, time: first_time }) = runs.first().cloned() else {
            return Ok(None);
        };
        prepend(&mut content, &lens);

        let mut bytes = vec![0; HEADER_BYTES];
        bytes.extend(
            [stored_before, messages, content.len() as u32].map(u32::to_le_bytes).as_flattened(),
        );
        let (mut index, mut time) = (indexes.start, first_time);
        for run in runs {
            varint::write(&mut bytes, run.indexes.start - index);
            varint::write(&mut bytes, run.indexes.end - run.indexes.start);
            varint::write(&mut bytes, run.time.millis().saturating_sub(time.millis()));
            (index, time) = (run.indexes.end, run.time.max(time));
        }

        let (mut flags, content_at) = (PACKED, bytes.len());
        if compresses && zstd_codec::compress(&mut content)? {
            flags |= COMPRESSED;
        }
        bytes.resize(content_at + sealer.map_or(0, |_| encryption::PREFIX_BYTES), 0);
        prepend(&mut content, &bytes);
        let mut bytes = content;
        if let Some(sealer) = sealer {
            sealer.seal(&mut bytes, content_at)?;
            flags |= ENCRYPTED;
        }
        let frame = EncodedFrame::new(bytes, flags, index - indexes.start, None);
        Ok(Some(Packed {
            frame,
            first_index: indexes.start,
            first_time,
            messages,
            is_compressed: flags & COMPRESSED != 0,
        }))
    }
}

/// A long message is never copied whole, so that it takes its size in memory only once.
fn prepend(bytes: &mut Vec<u8>, prefix: &[u8]) {
    bytes.reserve_exact(prefix.len() + encryption::TAG_BYTES);
    bytes.splice(..0, prefix.iter().copied());
}

#[cfg(feature = "compression")]
mod zstd_codec {
    use std::io::{self, Cursor, Write};

    use zstd::zstd_safe::DCtx;

    use super::{Rejected, require};

    const LEVEL: i32 = 3;
    /// Longer content is compressed only if its start shrinks.
    const SAMPLE_BYTES: usize = 1 << 20;
    /// At best, four bytes stand for a block of 128 KiB.
    const MAX_RATIO: usize = 32 << 10;

    /// Compresses `content` in place. `false` if it is left as it was, because it does not shrink.
    pub fn compress(content: &mut Vec<u8>) -> Result<bool, Rejected> {
        // The encoder writes to memory, so it can fail only for the lack of that.
        let no_memory = |_| Rejected::NoMemory;
        let sample = &content[..content.len().min(SAMPLE_BYTES)];
        let compressed = zstd::bulk::compress(sample, LEVEL).map_err(no_memory)?;
        if compressed.len() >= sample.len() {
            return Ok(false);
        }
        if sample.len() == content.len() {
            *content = compressed;
        } else {
            compress_long(content).map_err(no_memory)?;
        }
        Ok(true)
    }

    /// The output overwrites the input that the encoder has already taken.
    fn compress_long(content: &mut Vec<u8>) -> io::Result<()> {
        let mut encoder = zstd::Encoder::new(Vec::new(), LEVEL)?;
        let mut written = 0;
        for start in (0..content.len()).step_by(SAMPLE_BYTES) {
            let end = content.len().min(start + SAMPLE_BYTES);
            encoder.write_all(&content[start..end])?;
            let output = encoder.get_mut();
            let len = output.len().min(end - written);
            content[written..written + len].copy_from_slice(&output[..len]);
            output.drain(..len);
            written += len;
        }
        let rest = encoder.finish()?;
        content.truncate(written);
        content.reserve_exact(rest.len());
        content.extend(rest);
        Ok(())
    }

    /// All memory is taken first, so that any error of the decoder means corruption.
    pub fn decompress(content: &[u8], len: usize, out: &mut Vec<u8>) -> Result<(), Rejected> {
        require(len / MAX_RATIO <= content.len())?;
        out.try_reserve(len)?;
        let mut decoder = DCtx::try_create().ok_or(Rejected::NoMemory)?;
        let start = out.len() as u64;
        let mut out = Cursor::new(out);
        out.set_position(start);
        decoder.decompress(&mut out, content).map(drop).map_err(|_| Rejected::Unsound)
    }
}

#[cfg(not(feature = "compression"))]
mod zstd_codec {
    use crate::format::{Feature, Rejected};

    pub fn compress(_: &mut Vec<u8>) -> Result<bool, Rejected> {
        Ok(false)
    }

    pub fn decompress(_: &[u8], _: usize, _: &mut Vec<u8>) -> Result<(), Rejected> {
        Err(Rejected::Unknown(Feature::Compression))
    }
}
