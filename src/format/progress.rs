//! What a checkpoint records of one consumer.

use byteorder::{LE, ReadBytesExt};

use super::envelope::Version;
use super::position::{Id, MAX_OFFSET, Place, Position, SegmentNumber, Timestamp};
use super::{Rejected, require, varint};

/// How many unread messages a consumer can have removed.
pub(crate) const MAX_REMOVED: usize = 1024;

/// A message below the read position that is not acked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Pending {
    pub id: Id,
    /// Of its frame. In a compacted segment it is only a hint.
    pub offset: u64,
    pub time: Timestamp,
    pub attempts: u32,
    /// Stored only in format 2.
    pub failures: u32,
    /// When a scheduled message is ready again; zero for any other. Stored only in format 2.
    pub due: Timestamp,
}

impl Pending {
    pub fn position(&self) -> Position {
        let place = Place { offset: self.offset, index: self.id.index() };
        Position { segment: self.id.segment(), place }
    }

    pub fn due(&self) -> Option<Timestamp> {
        Some(self.due).filter(|&due| due != Timestamp::default())
    }

    /// Stores the differences from `last`: one byte within a batch, and about three otherwise.
    fn encode(&self, last: &Self, version: Version, out: &mut Vec<u8>) {
        let last = last.as_base_for(self.id);
        let has_new_frame = (self.offset, self.time) != (last.offset, last.time);
        let has_new_attempts = self.attempts != last.attempts;
        let has_new_retry =
            version == Version::Two && (self.failures, self.due) != (last.failures, last.due);
        let flags = [has_new_attempts, has_new_frame, has_new_retry].map(u128::from);
        let step = u128::from(self.id.0 - last.id.0) << flag_bits(version);
        varint::write(out, step | flags[2] << 2 | flags[1] << 1 | flags[0]);
        if has_new_frame {
            varint::write_difference(out, self.offset, last.offset);
            varint::write_difference(out, self.time.millis(), last.time.millis());
        }
        if has_new_attempts {
            varint::write(out, self.attempts);
        }
        if has_new_retry {
            varint::write(out, self.failures);
            varint::write_difference(out, self.due.millis(), last.due.millis());
        }
    }

    fn decode(last: &Self, version: Version, bytes: &mut &[u8]) -> Result<Self, Rejected> {
        let tagged: u128 = varint::read(bytes)?;
        let id = Id(varint::narrow((tagged >> flag_bits(version)) + u128::from(last.id.0))?);
        let mut pending = Self { id, ..last.as_base_for(id) };
        let time_after = |base: Timestamp, bytes: &mut &[u8]| {
            varint::read_difference(bytes, base.millis()).map(Timestamp::from_millis)
        };
        if tagged & 2 != 0 {
            pending.offset = varint::read_difference(bytes, pending.offset)?;
            pending.time = time_after(pending.time, bytes)?;
        }
        if tagged & 1 != 0 {
            pending.attempts = varint::read(bytes)?;
        }
        if version == Version::Two && tagged & 4 != 0 {
            pending.failures = varint::read(bytes)?;
            pending.due = time_after(pending.due, bytes)?;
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

fn flag_bits(version: Version) -> u32 {
    if version == Version::One { 2 } else { 3 }
}

/// Pending messages in order of id, encoded as format 2 stores them. A checkpoint of many scheduled
/// messages then takes a quarter of the memory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct PendingList {
    bytes: Vec<u8>,
    len: usize,
    last: Option<Pending>,
}

impl PendingList {
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn iter(&self) -> impl Iterator<Item = Pending> {
        let (mut bytes, mut last) = (&self.bytes[..], Pending::origin());
        (0..self.len).map_while(move |_| {
            last = Pending::decode(&last, Version::Two, &mut bytes).ok()?;
            Some(last)
        })
    }

    fn last(&self) -> Pending {
        self.last.unwrap_or_else(Pending::origin)
    }

    fn push(&mut self, pending: Pending) {
        pending.encode(&self.last(), Version::Two, &mut self.bytes);
        (self.len, self.last) = (self.len + 1, Some(pending));
    }
}

impl FromIterator<Pending> for PendingList {
    fn from_iter<I: IntoIterator<Item = Pending>>(messages: I) -> Self {
        let mut list = Self::default();
        messages.into_iter().for_each(|pending| list.push(pending));
        list
    }
}

/// How far one consumer has come.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Progress {
    /// The first message that was never handed out.
    pub read: Position,
    /// No later than that message's time.
    pub read_time: Timestamp,
    /// At least this many messages lie from `read` to the start of the active segment. If fewer
    /// are found, files have gone missing.
    pub sealed_unread: u64,
    /// Messages from `read` on that are not to be handed out, in order. Stored only in format 2.
    pub removed: Vec<Id>,
    pub pending: PendingList,
}

impl Progress {
    /// The encoded length in format 2, without the removed and the pending messages.
    pub const FIXED_BYTES: usize = 42;

    pub(super) fn encode_read(&self, out: &mut Vec<u8>) {
        out.extend(self.read.segment.get().to_le_bytes());
        self.read.place.encode(out);
        out.extend(self.read_time.millis().to_le_bytes());
    }

    pub(super) fn decode_read(bytes: &mut &[u8]) -> Result<Self, Rejected> {
        let read =
            Position { segment: SegmentNumber::decode(bytes)?, place: Place::decode(bytes)? };
        let read_time = Timestamp::from_millis(bytes.read_u64::<LE>()?);
        Ok(Self { read, read_time, ..Self::default() })
    }

    /// In format 2. Format 1 spreads the fields over the metadata.
    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        self.encode_read(out);
        out.extend(self.sealed_unread.to_le_bytes());
        out.extend((self.removed.len() as u16).to_le_bytes());
        out.extend((self.pending.len as u32).to_le_bytes());
        self.removed.iter().for_each(|id| out.extend(id.0.to_le_bytes()));
        out.extend(&self.pending.bytes);
    }

    pub(super) fn decode(bytes: &mut &[u8]) -> Result<Self, Rejected> {
        let mut progress = Self::decode_read(bytes)?;
        progress.sealed_unread = bytes.read_u64::<LE>()?;
        let (removed, pending) = (bytes.read_u16::<LE>()?, bytes.read_u32::<LE>()?);
        for _ in 0..removed {
            progress.removed.push(Id(bytes.read_u64::<LE>()?));
        }
        (0..pending).try_for_each(|_| progress.decode_one_pending(Version::Two, bytes))?;
        Ok(progress)
    }

    pub(super) fn decode_one_pending(
        &mut self,
        version: Version,
        bytes: &mut &[u8],
    ) -> Result<(), Rejected> {
        self.pending.push(Pending::decode(&self.pending.last(), version, bytes)?);
        Ok(())
    }

    /// Encodes until `out` is longer than `limit`, and returns how many messages lie within it.
    pub(super) fn encode_pending(
        &self,
        version: Version,
        limit: usize,
        out: &mut Vec<u8>,
    ) -> usize {
        let mut last = Pending::origin();
        for (nth, pending) in self.pending.iter().enumerate() {
            pending.encode(&last, version, out);
            if out.len() > limit {
                return nth;
            }
            last = pending;
        }
        self.pending.len
    }

    /// The encoded length of the pending messages.
    pub(super) fn pending_bytes(&self, version: Version) -> usize {
        let mut bytes = Vec::new();
        self.encode_pending(version, usize::MAX, &mut bytes);
        bytes.len()
    }

    /// Keeps only so many pending messages, and moves the read position back to the next one.
    pub(super) fn keep_pending(&mut self, count: usize) {
        let first_left_out = self.pending.iter().nth(count);
        if let Some(first_left_out) = first_left_out {
            (self.read, self.read_time) = (first_left_out.position(), first_left_out.time);
            self.pending = self.pending.iter().take(count).collect();
        }
    }

    pub(super) fn is_consistent(&self, write: Position) -> bool {
        let read = self.read;
        let ids = self.pending.iter().map(|pending| pending.id).chain([read.id()]);
        ids.is_sorted_by(|earlier, later| earlier < later)
            && read.segment <= write.segment
            && (read.segment < write.segment || read.place.is_within(write.place))
            && self.sealed_unread <= write.segment.id(0).0 - read.segment.id(0).0
            && self.removed.len() <= MAX_REMOVED
            && self.removed.is_sorted_by(|earlier, later| earlier < later)
            && self.removed.iter().all(|id| (read.id()..write.id()).contains(id))
    }
}
