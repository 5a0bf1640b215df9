//! Which messages must, may and must not come out. It knows nothing of files.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::{Duration, SystemTime};

use super::fault::Crash;

/// Messages are numbered in the order of their puts, and each payload starts with its number.
pub(super) type Serial = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    Must,
    May,
    Never,
}

#[derive(Debug)]
pub(super) struct Entry {
    pub payload: Vec<u8>,
    /// The messages of its put.
    pub batch: Range<Serial>,
    time: SystemTime,
    id: Option<u64>,
    pub now: Fate,
    after_kill: Fate,
    after_power_cut: Fate,
    /// It has a reason to be gone that is not the loss of its put.
    is_excused: bool,
    /// The uptime before which it is held or retrying.
    pub busy_until: Duration,
    /// How often it has been handed out: as of the last sync, at least, and at most.
    attempts: [u32; 3],
}

impl Entry {
    /// From now on it may be there or not.
    pub fn doubt(&mut self) {
        self.is_excused = true;
        for fate in [&mut self.now, &mut self.after_kill, &mut self.after_power_cut] {
            *fate = if *fate == Fate::Never { Fate::Never } else { Fate::May };
        }
    }

    /// It is gone, but a crash may bring it back.
    pub fn leave(&mut self) {
        self.doubt();
        self.now = Fate::Never;
    }
}

#[derive(Default)]
pub(super) struct Model {
    pub entries: Vec<Entry>,
    /// Every id that was given out under the present uid.
    pub ids: BTreeMap<u64, Serial>,
}

impl Model {
    /// Enters a put whose outcome is not yet known.
    pub fn begin_put(&mut self, lens: &[usize], time: SystemTime) -> Range<Serial> {
        let batch = self.entries.len()..self.entries.len() + lens.len();
        for (serial, &len) in batch.clone().zip(lens) {
            let mut payload = vec![0; len.max(12)];
            fastrand::Rng::with_seed(serial as u64).fill(&mut payload);
            payload[..4].copy_from_slice(&(serial as u32).to_le_bytes());
            self.entries.push(Entry {
                payload,
                batch: batch.clone(),
                time,
                id: None,
                now: Fate::May,
                after_kill: Fate::May,
                after_power_cut: Fate::May,
                is_excused: false,
                busy_until: Duration::ZERO,
                attempts: [0; 3],
            });
        }
        batch
    }

    /// P2: the put returned `Ok`.
    pub fn accept(&mut self, batch: Range<Serial>, ids: Range<u64>) {
        assert_eq!(batch.len() as u64, ids.end - ids.start, "a put gave too few or too many ids");
        for (serial, id) in batch.zip(ids) {
            self.name(serial, id);
            (self.entries[serial].now, self.entries[serial].after_kill) = (Fate::Must, Fate::Must);
        }
    }

    /// P2: the put returned `Err`, or was a replay.
    pub fn refuse(&mut self, batch: Range<Serial>) {
        for entry in &mut self.entries[batch] {
            entry.leave();
            (entry.after_kill, entry.after_power_cut) = (Fate::Never, Fate::Never);
        }
    }

    /// P2: all but the newest `unsynced` puts are on the disk.
    pub fn sync_puts(&mut self, unsynced: usize) {
        let accepted = self.entries.iter_mut().rev().filter(|entry| entry.id.is_some());
        for entry in accepted.skip(unsynced).filter(|entry| entry.now == Fate::Must) {
            entry.after_power_cut = Fate::Must;
        }
    }

    /// P5: no crash undoes what has happened so far.
    pub fn sync(&mut self) {
        for entry in &mut self.entries {
            (entry.after_kill, entry.after_power_cut) = (entry.now, entry.now);
            entry.attempts[0] = entry.attempts[1];
        }
    }

    pub fn crash(&mut self, crash: Crash) {
        for entry in &mut self.entries {
            entry.now = if crash == Crash::Kill { entry.after_kill } else { entry.after_power_cut };
            entry.after_kill = entry.now;
            (entry.busy_until, entry.attempts[1]) = (Duration::ZERO, entry.attempts[0]);
        }
    }

    /// A failed sync takes what a power cut would, while the process lives on.
    pub fn drop_pages(&mut self) {
        for entry in self.entries.iter_mut().filter(|entry| entry.after_power_cut == Fate::May) {
            entry.after_kill = Fate::May;
            entry.now = if entry.now == Fate::Never { Fate::Never } else { Fate::May };
        }
    }

    /// P8: losing the metadata costs duplicates, never messages.
    pub fn forget_acks(&mut self) {
        for entry in self.entries.iter_mut().filter(|entry| entry.id.is_some()) {
            for fate in [&mut entry.now, &mut entry.after_kill, &mut entry.after_power_cut] {
                *fate = if *fate == Fate::Never { Fate::May } else { *fate };
            }
            entry.attempts[..2].fill(0);
        }
    }

    /// P3: the queue counts so many of its oldest messages as dropped or cleared.
    pub fn remove_oldest(&mut self, count: usize) {
        self.doubt_oldest(count);
        let possible = self.entries.iter_mut().filter(|entry| entry.now != Fate::Never);
        possible.take(count).for_each(Entry::leave);
    }

    /// So many of the oldest messages may have been dropped.
    pub fn doubt_oldest(&mut self, mut count: usize) {
        for entry in &mut self.entries {
            if count > 0 {
                count -= usize::from(entry.now == Fate::Must);
                entry.doubt();
            }
        }
    }

    /// P3: messages older than `cutoff` may go.
    pub fn expire(&mut self, cutoff: SystemTime) {
        self.entries.iter_mut().filter(|entry| entry.time < cutoff).for_each(Entry::doubt);
    }

    /// P4 and P6: finds the put that a message came from.
    pub fn identify(&mut self, id: u64, time: SystemTime, payload: &[u8]) -> Serial {
        let serial = payload.first_chunk().map_or(usize::MAX, |&n| u32::from_le_bytes(n) as usize);
        let entry = self.entries.get(serial).filter(|entry| entry.payload == payload);
        let entry = entry.expect("P4: bytes came out that were not put");
        assert_ne!(entry.now, Fate::Never, "P2, P5: message {serial} came out, but must not");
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
        self.entries.iter().position(|entry| entry.now == Fate::Must && entry.busy_until <= uptime)
    }

    pub fn hand_out(&mut self, serial: Serial, attempts: u32, uptime: Duration) {
        let due = self.first_due(uptime);
        assert!(due.is_none_or(|due| due >= serial), "P1, P3: message {due:?} is passed over");
        let entry = &mut self.entries[serial];
        assert!(entry.busy_until <= uptime, "message {serial} is held or retrying");
        let [synced, least, most] = entry.attempts;
        assert!((least + 1..=most + 1).contains(&attempts), "{attempts} attempts of {entry:?}");
        (entry.busy_until, entry.attempts) =
            (Duration::MAX, [synced, attempts, most.max(attempts)]);
    }

    /// Settles every doubt by what an `open` has found. Returns the messages lost with their puts.
    pub fn settle(&mut self, present: &BTreeSet<Serial>) -> Vec<Serial> {
        let mut lost = Vec::new();
        for (serial, entry) in self.entries.iter_mut().enumerate() {
            if present.contains(&serial) {
                entry.now = Fate::Must;
            } else if entry.now != Fate::Never {
                assert_ne!(entry.now, Fate::Must, "P2, P3: message {serial} is lost");
                if !entry.is_excused {
                    let is_whole = present.range(entry.batch.clone()).next().is_none();
                    assert!(is_whole, "P2: message {serial} is lost from its batch");
                    lost.push(serial);
                }
                entry.leave();
            }
        }
        self.sync();
        lost
    }

    /// P7: the least and the most that the depth may be.
    pub fn depth(&self) -> Range<u64> {
        let count = |fate| self.entries.iter().filter(|entry| entry.now == fate).count() as u64;
        count(Fate::Must)..count(Fate::Must) + count(Fate::May)
    }

    pub fn oldest(&self) -> Option<SystemTime> {
        self.entries.iter().find(|entry| entry.now == Fate::Must).map(|entry| entry.time)
    }
}
