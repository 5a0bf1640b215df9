//! What a checkpoint records.

use byteorder::{LE, ReadBytesExt};

use super::frame::SourceMark;
use super::position::{Id, MAX_OFFSET, Place, Position, SegmentNumber, Timestamp};
use super::segment::Summary;
use super::{Feature, Rejected, envelope, require};

pub(crate) const MAGIC: &envelope::Magic = b"diskqMET";
pub(crate) const MAX_SOURCES: usize = 1024;

/// The encoded length without marks and pending messages.
pub(crate) const FIXED_BYTES: usize = envelope::PREFIX_BYTES + 64 + 2 * Summary::BYTES;

const CLEAN: u16 = 1;

/// A message below the read position that is not acked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Pending {
    pub id: Id,
    /// Of its frame.
    pub offset: u64,
    pub time: Timestamp,
    pub attempts: u32,
}

impl Pending {
    pub fn position(&self) -> Position {
        let place = Place { offset: self.offset, index: self.id.index() };
        Position { segment: self.id.segment(), place }
    }

    /// Stores the differences from `last`: one byte within a batch, and about three otherwise.
    fn encode(&self, last: &Self, out: &mut Vec<u8>) {
        let last = last.as_base_for(self.id);
        let has_new_frame = (self.offset, self.time) != (last.offset, last.time);
        let has_new_attempts = self.attempts != last.attempts;
        let flags = u128::from(has_new_frame) << 1 | u128::from(has_new_attempts);
        write_varint(out, u128::from(self.id.0 - last.id.0) << 2 | flags);
        if has_new_frame {
            write_difference(out, self.offset, last.offset);
            write_difference(out, self.time.millis(), last.time.millis());
        }
        if has_new_attempts {
            write_varint(out, self.attempts.into());
        }
    }

    fn decode(last: &Self, bytes: &mut &[u8]) -> Result<Self, Rejected> {
        let tagged = read_varint(bytes)?;
        let id = Id(narrow((tagged >> 2) + u128::from(last.id.0))?);
        let mut pending = Self { id, ..last.as_base_for(id) };
        if tagged & 2 != 0 {
            pending.offset = read_difference(bytes, pending.offset)?;
            pending.time = Timestamp::from_millis(read_difference(bytes, pending.time.millis())?);
        }
        if tagged & 1 != 0 {
            pending.attempts = narrow(read_varint(bytes)?)?;
        }
        require(pending.offset <= MAX_OFFSET)?;
        Ok(pending)
    }

    /// What the first of a list is stored relative to.
    fn origin() -> Self {
        Self { attempts: 1, ..Self::default() }
    }

    /// Offsets start again in each segment.
    fn as_base_for(&self, next: Id) -> Self {
        let offset = if next.segment() == self.id.segment() { self.offset } else { 0 };
        Self { offset, ..*self }
    }
}

/// The queue as of one checkpoint. It describes only data that was synced by then.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Metadata {
    pub uid: u128,
    /// Nothing has been written past `write`, nor will be until a checkpoint unsets this.
    pub clean: bool,
    /// The first message that was never handed out.
    pub read: Position,
    /// No later than that message's time.
    pub read_time: Timestamp,
    /// The segment that takes writes. Its end is the write position.
    pub write: Summary,
    /// The newest earlier segment with an unacked message: perhaps no header describes it yet.
    pub sealed: Option<Summary>,
    /// At least this many messages lie from `read` to the start of `write`'s segment. If fewer
    /// are found, files have gone missing.
    pub sealed_unread: u64,
    pub marks: Vec<SourceMark>,
    /// In order of id.
    pub pending: Vec<Pending>,
}

impl Metadata {
    pub fn encode(&self, generation: u64) -> Vec<u8> {
        let mut body = Vec::new();
        body.extend(generation.to_le_bytes());
        body.extend(self.uid.to_le_bytes());
        body.extend(if self.clean { CLEAN } else { 0 }.to_le_bytes());
        body.extend(self.read.segment.get().to_le_bytes());
        self.read.place.encode(&mut body);
        body.extend(self.read_time.millis().to_le_bytes());
        self.write.encode(&mut body);
        self.sealed.unwrap_or_default().encode(&mut body);
        body.extend(self.sealed_unread.to_le_bytes());
        body.extend((self.marks.len() as u16).to_le_bytes());
        self.marks.iter().for_each(|mark| mark.encode(&mut body));
        encode_pending(&self.pending, usize::MAX, &mut body);
        envelope::wrap(MAGIC, &body)
    }

    /// The metadata in `bytes`, and its generation.
    pub fn decode(bytes: &[u8]) -> Result<(Self, u64), Rejected> {
        let body = &mut envelope::unwrap(MAGIC, bytes)?;
        let generation = body.read_u64::<LE>()?;
        let uid = body.read_u128::<LE>()?;
        let flags = body.read_u16::<LE>()?;
        if flags & !CLEAN != 0 {
            return Err(Rejected::Unknown(Feature::Flags(flags)));
        }
        let mut metadata = Self {
            uid,
            clean: flags == CLEAN,
            read: Position { segment: SegmentNumber::decode(body)?, place: Place::decode(body)? },
            read_time: Timestamp::from_millis(body.read_u64::<LE>()?),
            write: Summary::decode(body)?,
            sealed: Summary::decode_optional(body)?,
            sealed_unread: body.read_u64::<LE>()?,
            marks: Vec::new(),
            pending: Vec::new(),
        };
        for _ in 0..body.read_u16::<LE>()? {
            metadata.marks.push(SourceMark::decode(body)?);
        }
        let mut last = Pending::origin();
        while !body.is_empty() {
            last = Pending::decode(&last, body)?;
            metadata.pending.push(last);
        }
        require(metadata.is_consistent())?;
        Ok((metadata, generation))
    }

    fn is_consistent(&self) -> bool {
        let Self { read, write, .. } = self;
        let ids = self.pending.iter().map(|pending| pending.id).chain([read.id()]);
        ids.is_sorted_by(|earlier, later| earlier < later)
            && read.segment <= write.segment
            && (read.segment < write.segment || read.place.is_within(write.end))
            && write.unbroken == write.end
            && self.sealed.is_none_or(|sealed| sealed.segment < write.segment)
            && self.sealed_unread <= write.segment.id(0).0 - read.segment.id(0).0
            && self.marks.len() <= MAX_SOURCES
    }

    /// The encoded length of the pending messages.
    pub fn pending_bytes(&self) -> usize {
        let mut bytes = Vec::new();
        encode_pending(&self.pending, usize::MAX, &mut bytes);
        bytes.len()
    }

    /// A form whose pending messages fit in `room` bytes. It forgets the attempts, and moves the
    /// read position back to the first pending message that still does not fit.
    ///
    /// Without attempts, what is left of a list never takes more room than the list did. So the
    /// read position never goes behind a stored one, and no stored ack is undone.
    pub fn abridged(&self, room: usize) -> Self {
        let mut short = self.clone();
        short.pending.iter_mut().for_each(|pending| pending.attempts = 1);
        let kept = encode_pending(&short.pending, room, &mut Vec::new());
        if let Some(first_left_out) = short.pending.get(kept) {
            (short.read, short.read_time) = (first_left_out.position(), first_left_out.time);
            short.pending.truncate(kept);
        }
        short
    }
}

/// Encodes until `out` is longer than `limit`, and returns how many messages lie within it.
fn encode_pending(list: &[Pending], limit: usize, out: &mut Vec<u8>) -> usize {
    let mut last = &Pending::origin();
    for (nth, pending) in list.iter().enumerate() {
        pending.encode(last, out);
        if out.len() > limit {
            return nth;
        }
        last = pending;
    }
    list.len()
}

/// LEB128: seven bits a byte, lowest first.
fn write_varint(out: &mut Vec<u8>, mut value: u128) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

fn read_varint(bytes: &mut &[u8]) -> Result<u128, Rejected> {
    let mut value = 0;
    for shift in (0..70).step_by(7) {
        let byte = bytes.read_u8()?;
        value |= u128::from(byte & 0x7F) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
    }
    Err(Rejected::Unsound)
}

/// The magnitude, with the sign in the lowest bit.
fn write_difference(out: &mut Vec<u8>, value: u64, base: u64) {
    write_varint(out, u128::from(value.abs_diff(base)) << 1 | u128::from(value < base));
}

fn read_difference(bytes: &mut &[u8], base: u64) -> Result<u64, Rejected> {
    let signed = read_varint(bytes)?;
    let magnitude = narrow(signed >> 1)?;
    let value =
        if signed & 1 == 1 { base.checked_sub(magnitude) } else { base.checked_add(magnitude) };
    value.ok_or(Rejected::Unsound)
}

fn narrow<T: TryFrom<u128>>(value: u128) -> Result<T, Rejected> {
    value.try_into().map_err(|_| Rejected::Unsound)
}
