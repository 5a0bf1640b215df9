//! What a checkpoint records of one consumer: its read position, and a record for each exception.
//!
//! Records have one length, whatever their state. So the room for a known number of them is known.

use byteorder::{ByteOrder, LE, ReadBytesExt};

use super::metadata_file::PAGE_BYTES;
use super::position::{Id, Place, Position, SegmentNumber, Timestamp};
use super::{Rejected, require};

/// How many unread messages a consumer can have removed.
pub(crate) const MAX_REMOVED: usize = 1024;
pub(crate) const RECORD_BYTES: usize = 20;

/// A record stores attempts and failures up to this number.
const MAX_COUNT: u32 = (1 << COUNT_BITS) - 1;
const COUNT_BITS: u32 = 20;

// The states, as the upper bits of a record's last byte. The consumer is in the lower five.
const PENDING: u8 = 0;
const DEAD: u8 = 1;
const REMOVED: u8 = 2;
const CONSUMER_BITS: u32 = 5;

type Record = [u8; RECORD_BYTES];

/// A message below the read position that is not acked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Pending {
    pub id: Id,
    pub attempts: u32,
    pub failures: u32,
    /// When a waiting message is ready again; zero for any other.
    pub due: Timestamp,
    pub is_dead: bool,
}

impl Pending {
    pub fn due(&self) -> Option<Timestamp> {
        Some(self.due).filter(|&due| due != Timestamp::default())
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
    /// Messages from `read` on that are not to be handed out. Both lists are in order of id.
    pub removed: Vec<Id>,
    pub pending: Vec<Pending>,
    /// No later than the time of the first pending message.
    pub pending_time: Timestamp,
}

impl Progress {
    /// The encoded length without the records.
    pub const FIXED_BYTES: usize = 44;

    /// The first message that may be unacked.
    pub fn oldest(&self) -> Id {
        self.pending.first().map_or(self.read.id(), |first| first.id)
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        out.extend(self.read.segment.get().to_le_bytes());
        self.read.place.encode(out);
        let numbers = [self.read_time.millis(), self.sealed_unread, self.pending_time.millis()];
        out.extend(numbers.map(u64::to_le_bytes).as_flattened());
    }

    pub(super) fn decode(bytes: &mut &[u8]) -> Result<Self, Rejected> {
        let mut progress = Self::decode_read(bytes)?;
        progress.sealed_unread = bytes.read_u64::<LE>()?;
        progress.pending_time = Timestamp::from_millis(bytes.read_u64::<LE>()?);
        Ok(progress)
    }

    pub(super) fn decode_read(bytes: &mut &[u8]) -> Result<Self, Rejected> {
        let read =
            Position { segment: SegmentNumber::decode(bytes)?, place: Place::decode(bytes)? };
        let read_time = Timestamp::from_millis(bytes.read_u64::<LE>()?);
        Ok(Self { read, read_time, ..Self::default() })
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

    fn records(&self) -> usize {
        self.pending.len() + self.removed.len()
    }

    /// The place of a message among its records, which count the pending ones first.
    fn find(&self, id: Id) -> Option<usize> {
        let pending = self.pending.binary_search_by_key(&id, |pending| pending.id).ok();
        pending.or_else(|| Some(self.pending.len() + self.removed.binary_search(&id).ok()?))
    }

    fn record(&self, consumer: usize, nth: usize) -> Record {
        let (message, state) = match self.pending.get(nth) {
            Some(&pending) => (pending, if pending.is_dead { DEAD } else { PENDING }),
            None => {
                (Pending { id: self.removed[nth - self.pending.len()], ..<_>::default() }, REMOVED)
            }
        };
        let [attempts, failures] =
            [message.attempts, message.failures].map(|count| u64::from(count.min(MAX_COUNT)));
        let mut record = [0; RECORD_BYTES];
        LE::write_u64(&mut record, message.id.0);
        LE::write_u48(&mut record[8..], message.due.millis());
        LE::write_uint(&mut record[14..], failures << COUNT_BITS | attempts, 5);
        record[19] = state << CONSUMER_BITS | consumer as u8;
        record
    }
}

fn consumer_and_id(record: &Record) -> (usize, Id) {
    (usize::from(record[19] % (1 << CONSUMER_BITS)), Id(LE::read_u64(record)))
}

/// Appends the records of all consumers to `out`. Those that `previous` has too keep their places
/// as far as possible, so that few pages change from one checkpoint to the next.
pub(super) fn encode(consumers: &[Progress], previous: &[u8], out: &mut Vec<u8>) {
    let total: usize = consumers.iter().map(Progress::records).sum();
    let start = out.len();
    // With room for the caller to fill the last page, so that a large table is never copied.
    out.reserve_exact(total * RECORD_BYTES + PAGE_BYTES);
    out.resize(start + total * RECORD_BYTES, 0);
    let table = out[start..].as_chunks_mut().0;

    let mut is_placed: Vec<_> = consumers.iter().map(|it| vec![false; it.records()]).collect();
    let mut previous = previous.as_chunks().0.iter().map(consumer_and_id);
    let mut gaps = Vec::new();
    for place in table {
        let same = |(consumer, id)| Some((consumer, Progress::find(consumers.get(consumer)?, id)?));
        match previous.next().and_then(same) {
            Some((consumer, nth)) => {
                *place = consumers[consumer].record(consumer, nth);
                is_placed[consumer][nth] = true;
            }
            None => gaps.push(place),
        }
    }
    let mut gaps = gaps.into_iter();
    for (consumer, progress) in consumers.iter().enumerate() {
        let unplaced = (0..progress.records()).filter(|&nth| !is_placed[consumer][nth]);
        for (nth, place) in unplaced.zip(&mut gaps) {
            *place = progress.record(consumer, nth);
        }
    }
}

pub(super) fn decode(consumers: &mut [Progress], bytes: &[u8]) -> Result<(), Rejected> {
    let (records, rest) = bytes.as_chunks();
    require(rest.is_empty())?;
    for record in records {
        let (consumer, id) = consumer_and_id(record);
        let progress = consumers.get_mut(consumer).ok_or(Rejected::Unsound)?;
        let counts = LE::read_uint(&record[14..], 5);
        let (attempts, failures) = (counts as u32 & MAX_COUNT, (counts >> COUNT_BITS) as u32);
        let due = Timestamp::from_millis(LE::read_u48(&record[8..]));
        match record[19] >> CONSUMER_BITS {
            REMOVED => progress.removed.push(id),
            state @ (PENDING | DEAD) => progress.pending.push(Pending {
                id,
                attempts,
                failures,
                due,
                is_dead: state == DEAD,
            }),
            _ => return Err(Rejected::Unsound),
        }
    }
    for progress in consumers {
        progress.removed.sort_unstable();
        progress.pending.sort_unstable_by_key(|pending| pending.id);
    }
    Ok(())
}
