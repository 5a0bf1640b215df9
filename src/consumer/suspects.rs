//! Finds the message that kills the process, for consumers with dead letters.
//!
//! Such a consumer makes an unsynced note before it hands messages out. It names what is held, and what has
//! failed since the last checkpoint. After a crash those messages are suspects, and each is handed out
//! while the consumer holds nothing else. Only a crash during that counts against it.
//!
//! A write for each message would take most of a fast consumer's time. So its notes also name the next few
//! messages. That can make more suspects, but blames none of them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use super::ConsumerCore;
use super::states::Record;
use crate::error::Result;
use crate::format::in_flight::{IdSet, MAX_CRASH_COUNTS, Note, SLOT_BYTES};
use crate::format::names::FileName;
use crate::format::position::Id;
use crate::format::settings::MAX_CONSUMERS;
use crate::log::{Account, Log};
use crate::sys::{Clock, File, Mutex, Rank, logger};

/// A kill may strike any message by chance, so fewer crashes than this make no dead letter.
const MIN_CRASHES: u32 = 3;
/// A consumer's suspects hold it up for no longer than this in all.
const MAX_WAIT: Duration = Duration::from_secs(60);
/// A consumer is fast once so many notes have each come within this time of the last.
const QUICK_NOTES: u32 = 64;
const QUICK_GAP: Duration = Duration::from_millis(1);
/// How many unread messages the note of a fast consumer names.
const NOTED_AHEAD: u32 = 32;

/// Whether the next message may be handed out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Admission {
    Free,
    Alone,
    Wait,
    /// It has killed the process too often.
    Dead {
        crashes: u32,
    },
}

/// One consumer's suspects. It does no I/O.
#[derive(Default)]
pub(crate) struct Suspects {
    /// Those of the last crash that have not been tried since.
    untried: IdSet,
    /// How often the process has died with each of these held alone.
    crashes: BTreeMap<Id, u32>,
    /// The suspect that is held alone.
    alone: Option<Id>,
    /// The uptime at which suspects stop holding up the consumer. The first one sets it.
    deadline: Option<Duration>,

    /// What a crash would make suspects now.
    noted: IdSet,
    /// What that crash would count against: the suspect that is held alone, and those that have
    /// failed alone since the last checkpoint.
    blamed: BTreeSet<Id>,
    /// The failures that no checkpoint has recorded, and whether the one in progress has each.
    unrecorded: BTreeMap<Id, bool>,
    /// The note on the disk blames or suspects more than it should.
    is_note_unjust: bool,
    /// The note on the disk names these too. They were unread when it was made.
    noted_ahead: Range<Id>,
    /// The uptime of the last note, and how many in a row have come quickly.
    last_note: Duration,
    quick_notes: u32,
}

impl Suspects {
    fn new(Note { crashes, suspects, .. }: Note) -> Self {
        Self { untried: suspects.clone(), noted: suspects, crashes, ..Self::default() }
    }

    /// The deadline, while a suspect may be holding up a get.
    pub(super) fn deadline(&self) -> Option<Duration> {
        self.deadline.filter(|_| self.alone.is_some() || !self.untried.is_empty())
    }

    /// `held` is how many messages the consumer holds.
    #[inline]
    pub(super) fn admit(
        &mut self,
        next: &Record,
        held: usize,
        max_failures: u32,
        clock: &Clock,
    ) -> Admission {
        // The crash that made it a suspect counts only if the message is known to have failed.
        if let Some(&crashes) =
            self.crashes.get(&next.id).filter(|_| !self.blamed.contains(&next.id))
            && crashes.saturating_add(next.failures.min(1)) >= MIN_CRASHES
            && next.failures.saturating_add(crashes) >= max_failures
        {
            return Admission::Dead { crashes };
        }
        let is_suspect = self.untried.contains(next.id);
        if !is_suspect && self.alone.is_none() {
            return Admission::Free;
        }
        let now = clock.uptime();
        self.deadline.get_or_insert(now + MAX_WAIT);
        match self.check_deadline(now) {
            false => Admission::Free,
            true if held == 0 => Admission::Alone,
            true => Admission::Wait,
        }
    }

    /// Gives up the search if its time is over. `true` if it goes on.
    pub(super) fn check_deadline(&mut self, now: Duration) -> bool {
        let goes_on = self.deadline.is_none_or(|deadline| now < deadline);
        if !goes_on {
            self.untried = IdSet::default();
            if let Some(id) = self.alone.take() {
                self.blamed.remove(&id);
            }
        }
        goes_on
    }

    #[inline]
    pub(super) fn hold(&mut self, id: Id, is_alone: bool) {
        self.noted.insert_range(id, id);
        self.unrecorded.remove(&id);
        if is_alone {
            self.alone = Some(id);
            self.blamed.insert(id);
        }
    }

    /// A held message has failed. The process may end before a checkpoint has that, so it stays noted.
    pub(super) fn failed(&mut self, id: Id) {
        self.alone.take_if(|alone| *alone == id);
        self.untried.remove(id);
        self.unrecorded.insert(id, false);
    }

    /// A message has left, or has come back without a failure.
    #[inline]
    pub(super) fn clear(&mut self, id: Id) {
        self.alone.take_if(|alone| *alone == id);
        self.noted.remove(id);
        self.unrecorded.remove(&id);
        self.is_note_unjust |= self.untried.remove(id) | self.blamed.remove(&id);
        self.crashes.remove(&id);
    }

    /// `oldest` is the first message that may be unacked.
    pub(super) fn begin_checkpoint(&mut self, oldest: Id) {
        self.untried.forget_below(oldest);
        for is_in_checkpoint in self.unrecorded.values_mut() {
            *is_in_checkpoint = true;
        }
    }

    /// The checkpoint is stored.
    pub(super) fn end_checkpoint(&mut self, oldest: Id) {
        let recorded = self.unrecorded.iter().filter(|&(_, &is_in_checkpoint)| is_in_checkpoint);
        for id in Vec::from_iter(recorded.map(|(&id, _)| id)) {
            // One that has failed alone stays noted. If it became an ordinary message, the next
            // crash would only make it a suspect again, and would count nothing.
            if self.blamed.remove(&id) {
                self.unrecorded.remove(&id);
            } else {
                self.clear(id);
            }
            self.is_note_unjust = true;
        }
        // A consumer that has stopped must not leave suspects that it never held.
        self.is_note_unjust |= !self.noted_ahead.is_empty();
        self.noted.forget_below(oldest);
        self.crashes = self.crashes.split_off(&oldest);
    }

    pub(super) fn is_note_unjust(&self) -> bool {
        self.is_note_unjust
    }

    /// Whether the note on the disk already says all that a crash should know of a held message.
    #[inline]
    pub(super) fn is_noted(&self, id: Id) -> bool {
        self.alone.is_none() && self.noted_ahead.contains(&id)
    }

    /// Which of the `unread` messages a note that is made `now` should name.
    fn ahead(&mut self, now: Duration, unread: Option<(Id, u32)>) -> Range<Id> {
        let is_quick = now - std::mem::replace(&mut self.last_note, now) < QUICK_GAP;
        self.quick_notes = if is_quick { self.quick_notes.saturating_add(1) } else { 0 };
        let unread = unread.filter(|_| self.quick_notes >= QUICK_NOTES && self.alone.is_none());
        let (first, count) = unread.unwrap_or_default();
        first..Id(first.0 + u64::from(count.min(NOTED_AHEAD)))
    }

    /// What the next open should find if the process died now.
    fn encode_note(&mut self, uid: u128, consumer: &str, ahead: &Range<Id>) -> Vec<u8> {
        (self.is_note_unjust, self.noted_ahead) = (false, Range::default());
        let mut suspects = self.noted.clone();
        if !ahead.is_empty() {
            suspects.insert_range(ahead.start, Id(ahead.end.0 - 1));
        }
        let mut crashes = self.crashes.clone();
        for &id in &self.blamed {
            *crashes.entry(id).or_default() += 1;
        }
        let mut crashes = Vec::from_iter(crashes);
        crashes.sort_by_key(|&(id, count)| (Some(id) != self.alone, std::cmp::Reverse(count)));
        crashes.truncate(MAX_CRASH_COUNTS);
        Note::encode(uid, consumer, &crashes, &suspects)
    }
}

/// The file of notes, in which each consumer with dead letters has a slot.
pub(crate) struct Notes(Mutex<NoteFile>);

#[derive(Default)]
struct NoteFile {
    file: Option<File>,
    /// The slot of each consumer that has one, and the note that was found there.
    slots: BTreeMap<String, (u64, Note)>,
    is_failing: bool,
}

impl Default for Notes {
    fn default() -> Self {
        Self(Mutex::new(Rank::Append, NoteFile::default()))
    }
}

impl Notes {
    /// The suspects that the last crash left to this consumer.
    pub fn register(&self, log: &Log, consumer: &str) -> Suspects {
        let consumers = log.settings().consumers;
        let mut notes = self.0.lock();
        if let Err(error) = notes.take_slot(log, consumer, &consumers) {
            log.directory.housekeeping_failed(&error, log::Level::Warn);
        }
        let note = notes.slots.get_mut(consumer).map(|(_, note)| std::mem::take(note));
        Suspects::new(note.unwrap_or_default())
    }

    /// Notes the consumer's suspects, if it has dead letters. A failure only weakens the search.
    pub(super) fn write(&self, consumer: &ConsumerCore) {
        // Under the file's lock, so that an older note never overwrites a newer one.
        let (log, notes) = (&consumer.log, &mut *self.0.lock());
        let mut state = consumer.lock();
        let unread = state.backlog.unread_from();
        let Some(dead_letters) = &mut state.backlog.dead_letters else { return };
        let ahead = dead_letters.suspects.ahead(log.clock.uptime(), unread);
        let note = dead_letters.suspects.encode_note(log.uid, consumer.name(), &ahead);
        drop(state);
        let (Some(file), Some((slot, _))) = (&notes.file, notes.slots.get(consumer.name())) else {
            return;
        };
        let written = file.write(&note, slot * SLOT_BYTES);
        if let Err(error) = &written {
            let level = if notes.is_failing { log::Level::Debug } else { log::Level::Warn };
            log.directory.housekeeping_failed(error, level);
        }
        notes.is_failing = written.is_err();
        if written.is_ok()
            && !ahead.is_empty()
            && let Some(dead_letters) = &mut consumer.lock().backlog.dead_letters
        {
            dead_letters.suspects.noted_ahead = ahead;
        }
    }

    /// After a clean close nothing is a suspect.
    pub fn close(&self, log: &Log, is_clean: bool) {
        if self.0.lock().file.take().is_some() && is_clean {
            match log.directory.remove(FileName::InFlight) {
                Ok(()) => log.table().cap.set(Account::InFlight, 0),
                Err(error) => log.directory.housekeeping_failed(&error, log::Level::Warn),
            }
        }
    }
}

impl NoteFile {
    fn take_slot(&mut self, log: &Log, consumer: &str, consumers: &[String]) -> Result<()> {
        if self.file.is_none() {
            let file = log.directory.open_or_create(FileName::InFlight)?;
            let bytes = file.read(0..MAX_CONSUMERS as u64 * SLOT_BYTES)?;
            let stored = (0..).zip(bytes.chunks(SLOT_BYTES as usize).map(Note::decode));
            let stored = stored.filter_map(|(slot, note)| Some((slot, note.ok()?)));
            let ours = stored.filter(|(_, note)| note.uid == log.uid);
            self.slots = ours.map(|(slot, note)| (note.consumer.clone(), (slot, note))).collect();
            self.file = Some(file);
        }
        // A consumer that has been removed gives up its slot when there is no other.
        if self.slots.len() == MAX_CONSUMERS
            && !self.slots.contains_key(consumer)
            && let Some(gone) = self.slots.keys().find(|name| !consumers.contains(name)).cloned()
        {
            self.slots.remove(&gone);
        }
        let is_free = |slot: &u64| self.slots.values().all(|(taken, _)| taken != slot);
        if !self.slots.contains_key(consumer)
            && let Some(slot) = (0..MAX_CONSUMERS as u64).find(is_free)
        {
            self.slots.insert(consumer.into(), (slot, Note::default()));
        }
        let len = self.slots.get(consumer).map_or(0, |(slot, _)| (slot + 1) * SLOT_BYTES);
        if !log.table().cap.reserve(Account::InFlight, len) {
            self.slots.remove(consumer);
            logger::warn!("{}: the cap leaves no room to note what is in flight", log.directory);
        }
        Ok(())
    }
}
