//! Which messages a queue must, may and must not hold. It knows nothing of files.
//!
//! This file has what is true of a stored message, and [`Backlog`] is one consumer's view of it.

mod backlog;
mod replay;
mod settings;
mod tries;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::{Duration, SystemTime};

pub(super) use self::backlog::{Backlog, Finder};
pub(super) use self::settings::{NAMES, Name, Settings, StoredSettings};
pub(super) use self::tries::{Moment, Return, Tries};
use super::delivery::{DeliveryState, Fate};
use super::fault::Crash;
use crate::Message;
use crate::format::position::Timestamp;

/// Messages are numbered in the order of their puts, and each payload starts with its number.
pub(super) type Serial = usize;

/// A payload this long holds its number, and is unlike any other bytes in the files.
pub(super) const MIN_PAYLOAD_BYTES: usize = 12;

/// Whether a time is before 2020, and so comes from a clock that was not yet set.
pub(super) fn is_unset(time: SystemTime) -> bool {
    time < SystemTime::UNIX_EPOCH + Duration::from_secs(1_577_836_800)
}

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

/// The circumstances of a put.
#[derive(Clone, Copy)]
pub(super) struct Put {
    pub time: SystemTime,
    pub uptime: Duration,
    pub is_compressible: bool,
    pub is_encrypted: bool,
}

#[derive(Debug)]
pub(super) struct Entry {
    pub payload: Vec<u8>,
    pub is_encrypted: bool,
    /// The messages of its put.
    pub batch: Range<Serial>,
    pub time: SystemTime,
    uptime: Duration,
    /// The wall clock has stepped back behind a message, so this one may age on the monotonic clock.
    may_age_by_uptime: bool,
    pub id: Option<u64>,
    pub harm: Option<Harm>,
    /// Its frame is known to be synced.
    is_synced: bool,
    /// A checkpoint is known to cover its frame.
    pub is_recorded: bool,
    /// A power cut or a failed sync may have taken its frame, and it has not been seen since.
    may_be_lost: bool,
    /// An open salvaged it from a tail that may have had gaps, so its id does not tell how many
    /// messages precede it.
    may_follow_gap: bool,
    /// A consumer has removed it, and keeps its segment until it has read that far.
    pub may_be_removed_unread: bool,
    /// Whether a seek would find it: its state with a consumer that never acks, but keeps no file.
    pub stored: DeliveryState,
    /// Also with the names that the queue does not have, since older files may bring them back.
    pub states: [DeliveryState; NAMES.len()],
}

impl Entry {
    pub fn all_states(&mut self) -> impl Iterator<Item = &mut DeliveryState> {
        self.states.iter_mut().chain([&mut self.stored])
    }

    /// Whether any of `consumers` holds it.
    pub fn fate(&self, consumers: &[Name]) -> Fate {
        consumers.iter().map(|&name| self.states[name].now).max().unwrap_or(Fate::Never)
    }

    /// The most that the queue may have taken its age for.
    fn age(&self, moment: &Moment) -> Duration {
        let by_uptime = moment.uptime - self.uptime;
        let by_wall_clock = moment.wall_clock.duration_since(self.time).unwrap_or_default();
        match (is_unset(self.time), self.may_age_by_uptime) {
            (true, _) => by_uptime,
            (false, true) => by_uptime.max(by_wall_clock),
            (false, false) => by_wall_clock,
        }
    }

    /// It has been read from synced files.
    fn note_found(&mut self) {
        self.stored.restart_as(Fate::Must);
        self.may_be_lost = false;
    }
}

#[derive(Default)]
pub(super) struct Model {
    pub entries: Vec<Entry>,
    /// Every id that was given out under the present uid.
    pub ids: BTreeMap<u64, Serial>,
    /// Those of the open queue, or of the last attempt to open it.
    pub settings: Settings,
    /// An open has had to guess the times of the removed messages, because a checkpoint was lost.
    pub has_guessed_horizon: bool,
    pub has_clock_gone_back: bool,
    /// Frames that no checkpoint covers may have been lost from between others.
    tail_may_have_gaps: bool,
}

impl Model {
    pub fn of(&mut self, name: Name) -> Backlog<'_> {
        Backlog { model: self, name }
    }

    /// Enters a put whose outcome is not yet known.
    pub fn begin_put(&mut self, lens: &[usize], put: Put) -> Range<Serial> {
        let batch = self.entries.len()..self.entries.len() + lens.len();
        for (serial, &len) in batch.clone().zip(lens) {
            let mut payload = vec![serial as u8; len];
            let random_bytes = if put.is_compressible { MIN_PAYLOAD_BYTES } else { len };
            fastrand::Rng::with_seed(serial as u64).fill(&mut payload[..random_bytes]);
            payload[..4].copy_from_slice(&(serial as u32).to_le_bytes());
            self.entries.push(Entry {
                payload,
                is_encrypted: put.is_encrypted,
                batch: batch.clone(),
                time: put.time,
                uptime: put.uptime,
                may_age_by_uptime: false,
                id: None,
                harm: None,
                is_synced: false,
                is_recorded: false,
                may_be_lost: true,
                may_follow_gap: false,
                may_be_removed_unread: false,
                stored: DeliveryState::new(),
                states: std::array::from_fn(|_| DeliveryState::new()),
            });
        }
        batch
    }

    /// The put has had to wait, and takes its time from when it got its turn.
    pub fn delay_put(&mut self, batch: Range<Serial>, delay: Duration) {
        for entry in &mut self.entries[batch] {
            (entry.time, entry.uptime) = (entry.time + delay, entry.uptime + delay);
        }
    }

    /// P2: the put returned `Ok`.
    pub fn accept(&mut self, batch: Range<Serial>, ids: Range<u64>) {
        assert_eq!(batch.len() as u64, ids.end - ids.start, "a put gave too few or too many ids");
        for (serial, id) in batch.zip(ids) {
            self.name(serial, id);
            self.entries[serial].may_be_lost = false;
            self.entries[serial].all_states().for_each(DeliveryState::accept);
        }
    }

    /// P2: the put returned `Err`, or was a replay.
    pub fn refuse(&mut self, batch: Range<Serial>) {
        self.entries[batch].iter_mut().flat_map(Entry::all_states).for_each(DeliveryState::refuse);
    }

    /// P2: all but the newest `unsynced` puts are on the disk.
    pub fn sync_puts(&mut self, unsynced: usize) {
        let accepted = self.entries.iter_mut().rev().filter(|entry| entry.id.is_some());
        for entry in accepted.skip(unsynced) {
            entry.is_synced = true;
            entry.all_states().for_each(DeliveryState::sync_put);
        }
    }

    /// P5: a checkpoint has succeeded, so no crash undoes what has happened so far.
    pub fn sync(&mut self) {
        for entry in &mut self.entries {
            entry.harm.take_if(|harm| *harm == Harm::DroppedPages);
            (entry.is_synced, entry.is_recorded) = (true, true);
            entry.all_states().for_each(DeliveryState::sync);
        }
        self.tail_may_have_gaps = false;
    }

    pub fn crash(&mut self, crash: Crash) {
        for entry in &mut self.entries {
            entry.may_be_lost |= crash == Crash::PowerCut && !entry.is_synced;
            entry.all_states().for_each(|state| state.crash(crash));
        }
        self.tail_may_have_gaps |= crash == Crash::PowerCut;
    }

    /// A failed sync takes what a power cut would, while the process lives on.
    pub fn drop_pages(&mut self) {
        for entry in self.entries.iter_mut().filter(|entry| !entry.is_synced) {
            entry.harm.get_or_insert(Harm::DroppedPages);
            entry.may_be_lost = true;
        }
        self.tail_may_have_gaps = true;
    }

    /// P3: damage costs the messages of the frames that it touches, and no others.
    pub fn harm(&mut self, serials: impl IntoIterator<Item = Serial>, harm: Harm) {
        for serial in serials {
            self.entries[serial].harm = self.entries[serial].harm.max(Some(harm));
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
                Some(Harm::Missing) => entry.all_states().for_each(DeliveryState::doubt),
                _ => entry.all_states().for_each(DeliveryState::forget_ack),
            }
        }
    }

    /// Every state of the messages that `filter` picks.
    pub fn states(
        &mut self,
        filter: impl Fn(&Entry) -> bool,
    ) -> impl Iterator<Item = &mut DeliveryState> {
        self.entries.iter_mut().filter(move |entry| filter(entry)).flat_map(Entry::all_states)
    }

    /// The wall clock has been set from `old` to `time`.
    pub fn set_clock(&mut self, old: SystemTime, time: SystemTime) {
        self.has_clock_gone_back |= time < old;
        let (jump, has_gone_back) =
            (time.duration_since(old).unwrap_or_default(), self.has_clock_gone_back);
        self.states(|_| true).for_each(|state| state.tries.jump(jump, has_gone_back));
        // A segment ages by its newest message, so the older ones are affected too.
        let newest = self.entries.iter().rposition(|entry| entry.time > time);
        let affected = &mut self.entries[..newest.map_or(0, |newest| newest + 1)];
        affected.iter_mut().for_each(|entry| entry.may_age_by_uptime = true);
    }

    /// P3: messages older than `max_age` may go. One without a true time is as old as any later one.
    pub fn expire(&mut self, max_age: Duration, moment: &Moment) {
        let is_too_old = |entry: &Entry| entry.age(moment) > max_age;
        let newest = self.entries.iter().rposition(is_too_old).unwrap_or(0);
        self.states(|entry| {
            is_too_old(entry) || (is_unset(entry.time) && entry.batch.end <= newest)
        })
        .for_each(DeliveryState::doubt);
    }

    /// What no consumer needs may be removed, unless `retain_acked` keeps it and space is not short.
    pub fn release(&mut self, is_short_of_space: bool, moment: &Moment) {
        let Settings { consumers, retain_acked } = &self.settings;
        let retains = !is_short_of_space && !retain_acked.is_zero();
        for entry in self.entries.iter_mut().filter(|entry| entry.fate(consumers) != Fate::Must) {
            if !retains || entry.age(moment) > *retain_acked {
                entry.stored.doubt();
            }
            let others = (0..NAMES.len()).filter(|name| !consumers.contains(name));
            others.for_each(|name| entry.states[name].doubt());
        }
    }

    /// An open finds the settings `stored`, and changes them to `new`.
    pub fn change_settings(&mut self, stored: &Settings, new: Settings) {
        let is_replaced = stored.is_replaced_by(&new);
        for entry in &mut self.entries {
            let mut first = match is_replaced {
                true => entry.states[stored.consumers[0]].clone(),
                false => DeliveryState::union(stored.consumers.iter().map(|&it| &entry.states[it])),
            };
            // A new consumer does not count what the others have found missing.
            if entry.harm.is_some() && !is_replaced {
                first.doubt();
            }
            let added = new.consumers.iter().filter(|name| !stored.consumers.contains(name));
            added.for_each(|&name| entry.states[name] = first.clone());
        }
        self.settings = new;
    }

    /// The put that `payload` came from.
    pub fn find(&self, payload: &[u8]) -> Option<Serial> {
        let serial = u32::from_le_bytes(*payload.first_chunk()?) as usize;
        (self.entries.get(serial)?.payload == payload).then_some(serial)
    }

    /// P4 and P6: finds the put that a message came from.
    pub fn identify(&mut self, id: u64, time: SystemTime, payload: &[u8]) -> Serial {
        let serial = self.find(payload).expect("P4: bytes came out that were not put");
        let to_the_millisecond = SystemTime::from(Timestamp::from(self.entries[serial].time));
        assert_eq!(to_the_millisecond, time, "P6: message {serial} has a new time");
        self.name(serial, id);
        serial
    }

    pub fn identify_all(&mut self, messages: &[Message]) -> BTreeSet<Serial> {
        messages.iter().map(|it| self.identify(it.id(), it.enqueued_at(), it)).collect()
    }

    fn name(&mut self, serial: Serial, id: u64) {
        let known = *self.entries[serial].id.get_or_insert(id);
        assert_eq!(known, id, "P6: message {serial} has a new id");
        assert_eq!(*self.ids.entry(id).or_insert(serial), serial, "P6: id {id} is given twice");
        let later = self.ids.range(id..).nth(1);
        assert!(later.is_none_or(|(_, &later)| later > serial), "P1: id {id} is out of order");
    }

    /// The next open may leave out harmed messages without counting them.
    pub fn doubt_harmed(&mut self) {
        self.states(|entry| entry.harm > Some(Harm::DroppedPages)).for_each(DeliveryState::doubt);
    }

    /// The files hold these messages, so a power cut has undone any early removal of them.
    fn note_returned(&mut self, present: &BTreeSet<Serial>) {
        for &serial in present {
            self.entries[serial].harm.take_if(|harm| *harm == Harm::RemovedEarly);
        }
    }

    /// Settles the doubts about sound messages by what an `open` has found for each consumer.
    /// Returns the messages lost with their puts.
    pub fn settle(&mut self, backlogs: &BTreeMap<Name, BTreeSet<Serial>>) -> Vec<Serial> {
        backlogs.values().for_each(|present| self.note_returned(present));
        let settle = |(&name, present)| self.of(name).settle(present);
        let lost: Vec<_> = backlogs.iter().flat_map(settle).collect();
        for (serial, entry) in self.entries.iter_mut().enumerate() {
            if entry.harm.take_if(|harm| *harm == Harm::DroppedPages).is_some() {
                entry.stored.doubt();
            }
            entry.may_follow_gap |= self.tail_may_have_gaps && !entry.is_recorded;
            entry.is_synced = true;
            if backlogs.values().any(|present| present.contains(&serial)) {
                entry.note_found();
            }
        }
        lost.iter().for_each(|&serial| self.refuse(serial..serial + 1));
        lost
    }

    /// The least and the most that some consumer may hold of the messages that `filter` picks.
    pub fn count(&self, filter: impl Fn(&Entry) -> bool) -> Range<u64> {
        let picked = self.entries.iter().filter(|entry| filter(entry));
        tally(picked.map(|entry| entry.fate(&self.settings.consumers)))
    }
}

/// How many of these messages must be there, and how many may.
fn tally(fates: impl Iterator<Item = Fate>) -> Range<u64> {
    fates.fold(0..0, |range, fate| {
        range.start + u64::from(fate == Fate::Must)..range.end + u64::from(fate != Fate::Never)
    })
}
