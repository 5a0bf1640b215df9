//! What puts may return, and whether a message that comes out is one that went in.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use super::{Entry, Key, Model, Moment};
use crate::sim::race::Event;
use crate::sim::race::quiet::LEAST_PUT_BYTES;
use crate::{Durability, Error, Result, WhenFull};

/// A generous guess at what a frame takes beside its payloads.
const FRAME_BYTES: u64 = 128;
const KEY_BYTES: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    /// It is in progress, or was cancelled or cut short by a crash.
    Unknown,
    /// From when that is known.
    Stored(Moment),
    /// It stored nothing, because its source had this mark or a later one.
    Repeat(Moment),
    Absent,
}

pub(super) struct Put {
    pub keys: Range<Key>,
    pub mark: Option<u64>,
    pub began: Moment,
    pub bytes_before: u64,
    /// The highest id that was known when it began.
    highest_id: Option<u64>,
    pub fate: Fate,
    pub is_durable: bool,
    pub first_id: Option<u64>,
    /// The time of its messages, as an uptime.
    pub time: Option<Duration>,
    pub may_be_cleared: bool,
    pub cleared: Option<Moment>,
    /// The logger makes it, so it does not wait for room.
    is_logged: bool,
    /// When it returned without storing anything.
    refused: Option<Moment>,
}

/// It compresses well, and no two messages have the same.
fn payload(key: Key, len: u32) -> Vec<u8> {
    let mut payload = vec![key as u8; KEY_BYTES + len as usize];
    payload[..KEY_BYTES].copy_from_slice(&(key as u32).to_le_bytes());
    payload
}

impl Model {
    /// A mark for `put_from`. A repeat may race with the put that it repeats.
    pub fn choose_mark(&mut self, is_repeat: bool) -> u64 {
        let is_used = |put: &Put| put.mark == Some(self.last_mark);
        let may_repeat = self.puts[self.session.first_put..].iter().any(is_used);
        self.last_mark += u64::from(!(is_repeat && may_repeat));
        self.last_mark
    }

    /// Returns the number of the put, and its payloads.
    pub fn begin_put(&mut self, lens: &[u32], mark: Option<u64>) -> (usize, Vec<Vec<u8>>) {
        let (number, first) = (self.puts.len(), self.messages.len());
        let keys = first..first + lens.len();
        let began = self.record(format_args!("puts {keys:?} of {lens:?} bytes, mark {mark:?}"));
        self.messages.extend(lens.iter().map(|&len| (number, len)));
        for consumer in &mut self.consumers {
            let entry = Entry {
                doubted: consumer.steady_since.is_none().then_some(began),
                ready: Some(began),
                are_attempts_exact: true,
                ..Entry::default()
            };
            consumer.entries.resize(keys.end, entry);
        }
        // The puts in progress may be stored behind this one.
        let is_open = |put: &&Put| put.fate == Fate::Unknown;
        let oldest_open = self.puts[self.session.first_put..].iter().find(is_open);
        self.puts.push(Put {
            keys: keys.clone(),
            mark,
            began,
            bytes_before: oldest_open.map_or(self.put_bytes, |put| put.bytes_before),
            highest_id: self.keys_by_id.keys().next_back().copied(),
            fate: Fate::Unknown,
            is_durable: false,
            first_id: None,
            time: None,
            may_be_cleared: self.session.clears_in_progress > 0,
            cleared: None,
            is_logged: false,
            refused: None,
        });
        let bytes = FRAME_BYTES + lens.iter().map(|&len| u64::from(len)).sum::<u64>();
        self.put_bytes += bytes;
        self.counted_put_bytes += bytes.max(LEAST_PUT_BYTES);
        (number, keys.zip(lens).map(|(key, &len)| payload(key, len)).collect())
    }

    pub fn note_logged(&mut self, number: usize) {
        self.puts[number].is_logged = true;
        self.count(Event::LoggedPut, 1);
    }

    /// The other puts of the same source that may have failed or been cancelled while this one was
    /// in line behind them.
    fn failed_ahead_of(&self, number: usize) -> impl Iterator<Item = &Put> {
        let Put { mark, began, .. } = self.puts[number];
        let puts = self.puts.iter().enumerate().skip(self.session.first_put);
        let others =
            puts.filter(move |&(other, put)| other != number && mark.and(put.mark).is_some());
        others
            .map(|(_, put)| put)
            .filter(move |put| put.fate == Fate::Unknown || put.refused > Some(began))
    }

    pub fn end_put(&mut self, number: usize, result: &Result<Option<Range<u64>>>) {
        let Put { keys, began, mark, fate, .. } = &self.puts[number];
        let (keys, began, mark, fate) = (keys.clone(), *began, *mark, *fate);
        // A put that waits for room may have become a repeat, and finds that out in its turn.
        self.session.is_probing &= !matches!(result, Ok(None));
        let now = self.record(format_args!("the put of {keys:?} returns {result:?}"));
        let ends = [self.session.finish, self.session.close];
        if let Ok(Some(ids)) = result {
            assert!(!ends.iter().any(|end| end.ended_before(began)), "P2: a put follows the end");
            assert_eq!(ids.end - ids.start, keys.len() as u64, "P2: a batch is all or nothing");
            self.learn_id(number, ids.start);
            self.learn_stored(number, now);
            for consumer in 0..self.consumers.len() {
                if self.consumers[consumer].is_drained {
                    self.check_drained(consumer, keys.clone());
                }
            }
            return;
        }

        if let Err(error @ Error::SyncFailed { .. }) = result {
            return self.check_error(error, None);
        }
        let is_unseen = fate == Fate::Unknown && self.puts[number].first_id.is_none();
        assert!(is_unseen, "P2: a put was delivered, and returns {result:?}");
        (self.puts[number].fate, self.puts[number].refused) = (Fate::Absent, Some(now));
        match (result, self.race.when_full) {
            (Ok(_), _) => {
                let covers = |put: &Put| {
                    matches!(put.fate, Fate::Unknown | Fate::Stored(_)) && put.mark >= mark
                };
                assert!(self.puts.iter().any(covers), "P3: a put with a new mark is skipped");
                self.puts[number].fate = Fate::Repeat(now);
                self.puts[number].is_durable = self.race.durability == Durability::Synced;
            }
            (Err(Error::Full), WhenFull::Block | WhenFull::BlockFor(_))
                if self.puts[number].is_logged => {}
            (Err(error @ Error::Io { .. }), _) if error.to_string().ends_with("was cancelled") => {
                let may_follow = self.failed_ahead_of(number).any(|put| put.fate == Fate::Unknown);
                assert!(may_follow, "P2: a put fails, though none of its source was cancelled");
            }
            (Err(Error::Full), WhenFull::Reject) => self.count(Event::RefusedPut, 1),
            (Err(Error::Full), WhenFull::BlockFor(timeout)) => {
                let first =
                    self.failed_ahead_of(number).map(|put| put.began).fold(began, Moment::min);
                assert!(now.uptime - first.uptime >= timeout, "P2: a put gives up early");
                self.count(Event::RefusedPut, 1);
            }
            (Err(Error::Closed), _) if self.session.finish.has_begun => {}
            (Err(error), _) => self.check_error(error, None),
        }
    }

    /// Under `Synced`, a put neither returns nor is delivered before its fsync.
    pub(super) fn learn_stored(&mut self, number: usize, now: Moment) {
        let put = &mut self.puts[number];
        if put.fate == Fate::Unknown {
            put.fate = Fate::Stored(now);
        }
        put.is_durable |= self.race.durability == Durability::Synced;
    }

    fn learn_id(&mut self, number: usize, first_id: u64) {
        let put = &mut self.puts[number];
        if let Some(known) = put.first_id.replace(first_id) {
            return assert_eq!(first_id, known, "P6: the ids of {:?} have changed", put.keys);
        }
        let (keys, mark) = (put.keys.clone(), put.mark);
        assert!(Some(first_id) > put.highest_id, "P1: {keys:?} get a lower id than an earlier put");
        for (id, key) in (first_id..).zip(keys.clone()) {
            assert_eq!(self.keys_by_id.insert(id, key), None, "P6: the id {id} is given twice");
        }
        for other in self.puts.iter().filter(|other| mark.and(other.mark).is_some()) {
            let by_id = other.first_id.map(|id| id.cmp(&first_id));
            let is_in_order = by_id.is_none_or(|by_id| by_id == other.mark.cmp(&mark));
            assert!(is_in_order, "P2: {keys:?} are stored though their mark is not new");
        }
    }

    /// Checks a message that has come out of the queue, and returns its key.
    pub(super) fn identify(&mut self, id: u64, time: SystemTime, bytes: &[u8]) -> Key {
        let key = self.key_of(bytes);
        let number = self.messages[key].0;
        self.learn_id(number, id - (key - self.puts[number].keys.start) as u64);

        let time = time.duration_since(self.boot_time).expect("P6: a time is before its put");
        let is_in_time = self.time_range(key).contains(&time);
        assert!(is_in_time, "P6: message {key} has the time {time:?}");
        self.puts[number].time = Some(time);
        key
    }

    pub(super) fn key_of(&self, bytes: &[u8]) -> Key {
        let key = bytes.first_chunk().map_or(Key::MAX, |&key| u32::from_le_bytes(key) as Key);
        let was_put = self.messages.get(key).is_some_and(|&(_, len)| bytes == payload(key, len));
        assert!(was_put, "P4: a message of {} bytes was never put", bytes.len());
        let is_refused = matches!(self.put_of(key).fate, Fate::Absent | Fate::Repeat(_));
        assert!(!is_refused, "P2: message {key} comes out, though its put stored nothing");
        key
    }

    /// The times that a message may have.
    pub(super) fn time_range(&self, key: Key) -> std::ops::RangeInclusive<Duration> {
        let put = self.put_of(key);
        let earliest = Duration::from_millis(put.began.uptime.as_millis() as u64);
        match (put.time, put.fate) {
            (Some(time), _) => time..=time,
            (None, Fate::Stored(stored)) => earliest..=stored.uptime,
            (None, _) => earliest..=Duration::MAX,
        }
    }
}
