//! Reads what formats 1 and 2 store differently from format 3. Nothing writes them any more.
//!
//! # Format 2
//!
//! Its envelopes have the version 2. Its segments are those of format 3, except that no frame has flag bit 4.
//!
//! A checkpoint has the generation, the uid, the flags, the two summaries, the marks, the settings, the
//! floor and the horizon, in that order. Then each consumer has these fields:
//!
//! | Bytes | Field |
//! |---|---|
//! | 36 | A cursor without its last field |
//! | 2, 4 | The numbers of removed and of pending messages |
//! | 8 each | The removed ids, in rising order |
//! | varies | The pending messages, by rising id |
//!
//! Each pending message is stored relative to the one before it, and the first relative to a message with
//! 1 attempt and every other field 0. It starts with a varint of 8 × the increase in id, plus the flags
//! below. The fields of the flags that are set follow in this order, and the other fields are unchanged.
//! A difference is a varint of 2 × the magnitude, plus 1 if it is negative.
//!
//! | Flag | Fields |
//! |---|---|
//! | 2 | The difference in its frame's offset, which is ignored, and the difference in its time |
//! | 1 | Its attempts, as a varint |
//! | 4 | Its failures, as a varint, and the difference in its due time |
//!
//! After the consumer's name, an in-flight note has the number of ranges and of crash counts in 1 byte
//! each. Then it has the first and the last id of each range in 8 bytes each, and then the crash counts.
//!
//! # Format 1
//!
//! Its envelopes have the version 1. It has one consumer called `default`, no `retain_acked`, and no key.
//! A segment's header has 96 bytes, and ends before the settings. Frames have only flag bit 0.
//!
//! A checkpoint has the generation, the uid, the flags, the read position and its time, the two summaries,
//! the number of unread messages before the active segment, and the marks. Pending messages fill the rest.
//! They are those of format 2, except that the increase in id is multiplied by 4, and there is no flag 4.

use std::borrow::Cow;

use byteorder::{LE, ReadBytesExt};

use super::envelope::Version;
use super::in_flight::IdSet;
use super::metadata::Metadata;
use super::position::{Id, Timestamp};
use super::records::{Pending, Progress};
use super::settings::Settings;
use super::{Rejected, require, varint};

/// The part of a segment header's body that every format has.
const COMMON_HEADER_BYTES: usize = 76;

/// A header of format 1 lacks the settings and the flags, and means their defaults.
pub(super) fn complete_header(version: Version, body: &[u8]) -> Cow<'_, [u8]> {
    let (Version::One, Some(common)) = (version, body.get(..COMMON_HEADER_BYTES)) else {
        return body.into();
    };
    let mut body = common.to_vec();
    Settings::default().encode(&mut body);
    body.extend([0; 2]);
    body.into()
}

/// Decodes a checkpoint from behind its generation.
pub(super) fn decode_metadata(version: Version, body: &mut &[u8]) -> Result<Metadata, Rejected> {
    let mut metadata = Metadata { version, ..Metadata::default() };
    metadata.decode_identity(body)?;
    if version == Version::One {
        let mut only = Progress::decode_read(body)?;
        metadata.decode_summaries(body)?;
        only.sealed_unread = body.read_u64::<LE>()?;
        metadata.decode_marks(body)?;
        let mut list = PendingList::new(version);
        while !body.is_empty() {
            list.decode_next(body, &mut only)?;
        }
        metadata.consumers.push(only);
        return Ok(metadata);
    }
    metadata.decode_summaries(body)?;
    metadata.decode_marks(body)?;
    metadata.settings = Settings::decode(body)?;
    metadata.decode_boundaries(body)?;
    for _ in &metadata.settings.consumers {
        let mut progress = Progress::decode_read(body)?;
        progress.sealed_unread = body.read_u64::<LE>()?;
        let (removed, pending) = (body.read_u16::<LE>()?, body.read_u32::<LE>()?);
        for _ in 0..removed {
            progress.removed.push(Id(body.read_u64::<LE>()?));
        }
        let mut list = PendingList::new(version);
        for _ in 0..pending {
            list.decode_next(body, &mut progress)?;
        }
        metadata.consumers.push(progress);
    }
    Ok(metadata)
}

/// Each pending message is stored as its differences from the one before it.
struct PendingList {
    version: Version,
    last: Pending,
    time: u64,
}

impl PendingList {
    fn new(version: Version) -> Self {
        Self { version, last: Pending { attempts: 1, ..Pending::default() }, time: 0 }
    }

    fn decode_next(&mut self, bytes: &mut &[u8], into: &mut Progress) -> Result<(), Rejected> {
        let Self { version, last, time } = self;
        let tagged: u128 = varint::read(bytes)?;
        let flag_bits = if *version == Version::One { 2 } else { 3 };
        last.id = Id(varint::narrow((tagged >> flag_bits) + u128::from(last.id.0))?);
        if tagged & 2 != 0 {
            let _frame_offset: u128 = varint::read(bytes)?;
            *time = read_difference(bytes, *time)?;
        }
        if tagged & 1 != 0 {
            last.attempts = varint::read(bytes)?;
        }
        if *version == Version::Two && tagged & 4 != 0 {
            last.failures = varint::read(bytes)?;
            last.due = Timestamp::from_millis(read_difference(bytes, last.due.millis())?);
        }
        if into.pending.is_empty() {
            into.pending_time = Timestamp::from_millis(*time);
        }
        into.pending.push(*last);
        Ok(())
    }
}

/// The magnitude, with the sign in the lowest bit.
fn read_difference(bytes: &mut &[u8], base: u64) -> Result<u64, Rejected> {
    let signed: u128 = varint::read(bytes)?;
    let magnitude = varint::narrow(signed >> 1)?;
    let value =
        if signed & 1 == 1 { base.checked_sub(magnitude) } else { base.checked_add(magnitude) };
    value.ok_or(Rejected::Unsound)
}

/// Decodes the suspects of an in-flight note of format 2, and returns its number of crash counts.
pub(super) fn decode_suspects(body: &mut &[u8], ids: &mut IdSet) -> Result<u8, Rejected> {
    let (ranges, crash_counts) = (body.read_u8()?, body.read_u8()?);
    for _ in 0..ranges {
        let (first, last) = (Id(body.read_u64::<LE>()?), Id(body.read_u64::<LE>()?));
        require(first <= last)?;
        ids.insert_range(first, last);
    }
    Ok(crash_counts)
}
