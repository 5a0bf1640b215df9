//! Which messages must, may and must not come out. It knows nothing of files.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::{Duration, SystemTime};

use super::delivery::{DeliveryState, Fate};
use super::fault::Crash;

/// Messages are numbered in the order of their puts, and each payload starts with its number.
pub(super) type Serial = usize;

/// A payload this long holds its number, and is unlike any other bytes in the files.
pub(super) const MIN_PAYLOAD_BYTES: usize = 12;

/// What a fault has done to a message's frame. The queue delivers such a message from its cache, or
/// counts it as damaged. Until then it is part of the depth.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Harm {
    /// A sync failed while the frame was unsynced. The next open shows whether it survived.
    DroppedPages,
    /// The queue removed its segment ahead of the checkpoint. A power cut may bring the file back.
    RemovedEarly,
    /// The frame is corrupt or truncated.
    Corrupt,
    /// Its segment is removed, or truncated to no frame at all.
    Missing,
}

#[derive(Debug)]
pub(super) struct Entry {
    pub payload: Vec<u8>,
    /// The messages of its put.
    pub batch: Range<Serial>,
    time: SystemTime,
    /// The uptime of its put.
    put_at: Duration,
    pub id: Option<u64>,
    pub harm: Option<Harm>,
    /// Its frame is known to be synced.
    is_synced: bool,
    /// A checkpoint is known to cover its frame.
    pub is_recorded: bool,
    /// An open salvaged it from a tail that may have had gaps, so its id does not tell how many
    /// messages precede it.
    may_follow_gap: bool,
    pub state: DeliveryState,
}

impl Entry {
    /// Whether the queue may still hold it, and may be unable to read it.
    fn is_harmed(&self) -> bool {
        self.harm.is_some() && self.state.now != Fate::Never
    }
}

#[derive(Default)]
pub(super) struct Model {
    pub entries: Vec<Entry>,
    /// Every id that was given out under the present uid.
    pub ids: BTreeMap<u64, Serial>,
    /// Frames that no checkpoint covers may have been lost from between others.
    tail_may_have_gaps: bool,
}

impl Model {
    /// Enters a put whose outcome is not yet known.
    pub fn begin_put(
        &mut self,
        lens: &[usize],
        time: SystemTime,
        put_at: Duration,
    ) -> Range<Serial> {
        let batch = self.entries.len()..self.entries.len() + lens.len();
        for (serial, &len) in batch.clone().zip(lens) {
            let mut payload = vec![0; len];
            fastrand::Rng::with_seed(serial as u64).fill(&mut payload);
            payload[..4].copy_from_slice(&(serial as u32).to_le_bytes());
            self.entries.push(Entry {
                payload,
                batch: batch.clone(),
                time,
                put_at,
                id: None,
                harm: None,
                is_synced: false,
                is_recorded: false,
                may_follow_gap: false,
                state: DeliveryState::new(),
            });
        }
        batch
    }

    /// P2: the put returned `Ok`.
    pub fn accept(&mut self, batch: Range<Serial>, ids: Range<u64>) {
        assert_eq!(batch.len() as u64, ids.end - ids.start, "a put gave too few or too many ids");
        for (serial, id) in batch.zip(ids) {
            self.name(serial, id);
            self.entries[serial].state.accept();
        }
    }

    /// P2: the put returned `Err`, or was a replay.
    pub fn refuse(&mut self, batch: Range<Serial>) {
        self.entries[batch].iter_mut().for_each(|entry| entry.state.refuse());
    }

    /// P2: all but the newest `unsynced` puts are on the disk.
    pub fn sync_puts(&mut self, unsynced: usize) {
        let accepted = self.entries.iter_mut().rev().filter(|entry| entry.id.is_some());
        for entry in accepted.skip(unsynced) {
            entry.is_synced = true;
            entry.state.sync_put();
        }
    }

    /// P5: a checkpoint has succeeded, so no crash undoes what has happened so far.
    pub fn sync(&mut self) {
        for entry in &mut self.entries {
            entry.harm.take_if(|harm| *harm == Harm::DroppedPages);
            (entry.is_synced, entry.is_recorded) = (true, true);
            entry.state.sync();
        }
        self.tail_may_have_gaps = false;
    }

    pub fn crash(&mut self, crash: Crash) {
        self.entries.iter_mut().for_each(|entry| entry.state.crash(crash));
        self.tail_may_have_gaps |= crash == Crash::PowerCut;
    }

    /// A failed sync takes what a power cut would, while the process lives on.
    pub fn drop_pages(&mut self) {
        for entry in self.entries.iter_mut().filter(|entry| !entry.is_synced) {
            entry.harm.get_or_insert(Harm::DroppedPages);
        }
        self.tail_may_have_gaps = true;
    }

    /// P3: damage costs the messages of the frames that it touches, and no others.
    pub fn harm(&mut self, serials: Range<Serial>, harm: Harm) {
        for entry in &mut self.entries[serials] {
            entry.harm = entry.harm.max(Some(harm));
        }
    }

    /// Damage has struck, or may have struck, a frame that no checkpoint covers.
    pub fn damage_tail(&mut self) {
        self.tail_may_have_gaps = true;
    }

    /// P8: losing the metadata costs duplicates, never messages.
    pub fn forget_acks(&mut self) {
        for entry in self.entries.iter_mut().filter(|entry| entry.id.is_some()) {
            entry.is_recorded = false;
            self.tail_may_have_gaps |= entry.harm.is_some() || entry.may_follow_gap;
            match entry.harm {
                Some(Harm::Missing) => entry.state.doubt(),
                _ => entry.state.forget_ack(),
            }
        }
    }

    /// The states of the messages that `filter` picks, oldest first.
    pub fn states(
        &mut self,
        filter: impl Fn(&Entry) -> bool,
    ) -> impl Iterator<Item = &mut DeliveryState> {
        self.entries.iter_mut().filter(move |entry| filter(entry)).map(|entry| &mut entry.state)
    }

    /// P3: the queue counts so many of its oldest messages as dropped or cleared.
    pub fn remove_oldest(&mut self, count: u64) {
        remove_first(self.states(|_| true), count);
    }

    /// An open may have dropped so many of the oldest messages, after it wrote off harmed ones.
    pub fn doubt_oldest(&mut self, mut count: u64) {
        for entry in &mut self.entries {
            if count > 0 {
                count -= u64::from(entry.state.now == Fate::Must && entry.harm.is_none());
                entry.state.doubt();
            }
        }
    }

    /// P3: messages from before `cutoff` may go. If the wall clock has been set back, so may those
    /// that were really put before the uptime `put_cutoff`.
    pub fn expire(&mut self, cutoff: SystemTime, put_cutoff: Duration) {
        self.states(|entry| entry.time < cutoff || entry.put_at < put_cutoff)
            .for_each(DeliveryState::doubt);
    }

    /// P3: the reader has counted so many more messages as damaged. It meets them in order.
    pub fn count_damaged(&mut self, count: u64, uptime: Duration) {
        let is_candidate = |entry: &Entry| entry.is_harmed() && entry.state.busy_until <= uptime;
        let most = self.count(is_candidate).end;
        assert!(count <= most, "P3: {count} messages count as damaged, but faults touched {most}");
        remove_first(self.states(is_candidate), count);
    }

    /// P7: the reader has reached `reached`, or else the end, so the damage before it is counted.
    pub fn check_damage_is_counted(&self, reached: Option<Serial>, uptime: Duration) {
        let passed = &self.entries[..reached.unwrap_or(self.entries.len())];
        let uncounted = passed.iter().position(|entry| {
            // Among gaps, a loss shows only when the segment ends short of its count.
            let may_come_later = entry.may_follow_gap && reached.is_some();
            entry.harm.is_some() && entry.state.is_due(uptime) && !may_come_later
        });
        assert_eq!(uncounted, None, "P7: the reader passed a damaged message without counting it");
    }

    /// P4 and P6: finds the put that a message came from.
    pub fn identify(&mut self, id: u64, time: SystemTime, payload: &[u8]) -> Serial {
        let serial = payload.first_chunk().map_or(usize::MAX, |&n| u32::from_le_bytes(n) as usize);
        let entry = self.entries.get(serial).filter(|entry| entry.payload == payload);
        let entry = entry.expect("P4: bytes came out that were not put");
        assert_ne!(entry.state.now, Fate::Never, "P2, P5: message {serial} came out, but must not");
        assert_eq!(entry.time, time, "P6: message {serial} has a new time");
        self.name(serial, id);
        serial
    }

    fn name(&mut self, serial: Serial, id: u64) {
        let known = *self.entries[serial].id.get_or_insert(id);
        assert_eq!(known, id, "P6: message {serial} has a new id");
        assert_eq!(*self.ids.entry(id).or_insert(serial), serial, "P6: id {id} is given twice");
        let later = self.ids.range(id..).nth(1);
        assert!(later.is_none_or(|(_, &later)| later > serial), "P1: id {id} is out of order");
    }

    /// P1: the oldest message that a get at `uptime` must not pass over.
    pub fn first_due(&self, uptime: Duration) -> Option<Serial> {
        self.entries.iter().position(|entry| entry.harm.is_none() && entry.state.is_due(uptime))
    }

    pub fn hand_out(&mut self, serial: Serial, attempts: u32, uptime: Duration) {
        let due = self.first_due(uptime);
        assert!(due.is_none_or(|due| due >= serial), "P1, P3: message {due:?} is passed over");
        self.entries[serial].state.hand_out(attempts, uptime);
    }

    /// The next open may leave out harmed messages without counting them.
    pub fn doubt_harmed(&mut self) {
        self.states(|entry| entry.harm > Some(Harm::DroppedPages)).for_each(DeliveryState::doubt);
    }

    /// Settles the doubts about sound messages by what an `open` has found. Returns the messages
    /// lost with their puts.
    pub fn settle(&mut self, present: &BTreeSet<Serial>) -> Vec<Serial> {
        let mut lost = Vec::new();
        for (serial, entry) in self.entries.iter_mut().enumerate() {
            let may_be_torn = entry.harm.take_if(|harm| *harm == Harm::DroppedPages).is_some();
            entry.harm.take_if(|harm| *harm == Harm::RemovedEarly && present.contains(&serial));
            entry.may_follow_gap |= self.tail_may_have_gaps && !entry.is_recorded;
            entry.is_synced = true;
            let state = &mut entry.state;
            if entry.harm.is_some() {
                assert!(!present.contains(&serial), "P4: damaged message {serial} passes as sound");
                // Such damage cannot be told from what a power cut leaves.
                if !entry.is_recorded {
                    state.doubt();
                }
                continue;
            }
            if present.contains(&serial) {
                state.now = Fate::Must;
            } else if state.now != Fate::Never {
                assert!(state.now == Fate::May || may_be_torn, "P2, P3: message {serial} is lost");
                if !state.is_excused {
                    let is_whole = present.range(entry.batch.clone()).next().is_none();
                    assert!(is_whole, "P2: message {serial} is lost from its batch");
                    lost.push(serial);
                }
                state.leave();
            }
            state.sync();
        }
        lost
    }

    /// P3 and P7: an `open` has counted `damaged` messages, and its depth includes `unreadable` ones.
    pub fn settle_harmed(&mut self, damaged: u64, unreadable: u64) {
        let is_missing = |entry: &Entry| entry.harm == Some(Harm::Missing);
        let (harmed, missing) = (self.count(Entry::is_harmed), self.count(is_missing));
        assert!(
            damaged >= missing.start
                && (harmed.start..=harmed.end).contains(&(damaged + unreadable)),
            "P3, P7: open counts {damaged} as damaged and keeps {unreadable} unreadable, but \
             faults touched {harmed:?}, of which {missing:?} are missing",
        );
        self.states(is_missing).for_each(DeliveryState::leave);
        let corrupt = self.count(Entry::is_harmed);
        assert!(unreadable <= corrupt.end, "P7: the depth includes missing messages");
        for state in self.states(Entry::is_harmed) {
            if unreadable == 0 {
                state.leave();
            } else if unreadable == corrupt.end {
                state.now = Fate::Must;
            } else if damaged > missing.start {
                state.doubt();
            }
        }
    }

    /// The least and the most that the queue may hold of the messages that `filter` picks.
    pub fn count(&self, filter: impl Fn(&Entry) -> bool) -> Range<u64> {
        self.entries.iter().filter(|entry| filter(entry)).fold(0..0, |range, entry| {
            let fate = entry.state.now;
            range.start + u64::from(fate == Fate::Must)..range.end + u64::from(fate != Fate::Never)
        })
    }

    /// P7: the least and the most that the depth may be.
    pub fn depth(&self) -> Range<u64> {
        self.count(|_| true)
    }

    /// The time of the oldest message, unless it is harmed.
    pub fn oldest(&self) -> Option<SystemTime> {
        let oldest = self.entries.iter().find(|entry| entry.state.now == Fate::Must);
        oldest.filter(|entry| entry.harm.is_none()).map(|entry| entry.time)
    }
}

/// The first `count` that the queue holds of these messages have left.
fn remove_first<'a>(states: impl Iterator<Item = &'a mut DeliveryState>, count: u64) {
    // So many are gone for certain. Where some were in doubt, the count may have reached further.
    let (mut certain, mut possible) = (count, count);
    for state in states.filter(|state| state.now != Fate::Never) {
        if possible == 0 {
            break;
        }
        possible -= u64::from(state.now == Fate::Must);
        if certain > 0 {
            state.leave()
        } else {
            state.doubt()
        }
        certain = certain.saturating_sub(1);
    }
}
