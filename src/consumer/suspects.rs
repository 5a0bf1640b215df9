//! Finds the message that kills the process, for consumers with dead letters.
//!
//! Such a consumer notes what is in flight with an unsynced write before each hand-out. After a
//! crash those messages are suspects, and each is handed out while nothing else in the queue is in
//! flight. Only a crash during that counts against it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use super::backlog::Backlog;
use super::handout::Candidate;
use super::unacked::MessageState;
use super::{ConsumerCore, ConsumerState};
use crate::context::Context;
use crate::error::Result;
use crate::format::in_flight::{MAX_CRASH_COUNTS, MAX_RANGES, Note, SLOT_BYTES};
use crate::format::names::FileName;
use crate::format::position::Id;
use crate::format::progress::Pending;
use crate::format::settings::MAX_CONSUMERS;
use crate::log::Log;
use crate::quota::Account;
use crate::storage::File;
use crate::sync::{Mutex, Rank};

/// A kill may strike any message by chance, so fewer crashes than this make no dead letter.
const MIN_CRASHES: u32 = 3;
/// Gets wait no longer for a suspect, and a suspect no longer for them.
const MAX_WAIT: Duration = Duration::from_secs(60);

/// What the consumers of one queue share: the file of notes, and whose suspect may be in flight.
pub(crate) struct Isolation {
    context: Arc<Context>,
    file: Mutex<NoteFile>,
    /// How many consumers have suspects.
    active: AtomicUsize,
    turn: Mutex<Option<Turn>>,
}

#[derive(Default)]
struct NoteFile {
    file: Option<File>,
    /// The slot of each consumer that has one, and its last note.
    slots: BTreeMap<String, (u64, Note)>,
    is_failing: bool,
}

struct Turn {
    consumer: String,
    /// An uptime.
    since: Duration,
    /// The suspect, once it is in flight.
    out: Option<Id>,
}

/// Whether the next message may be handed out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Admission {
    Free,
    Alone,
    /// The caller has just claimed the turn, and must count what is in flight again.
    AskAgain,
    Wait,
    /// It has killed the process too often.
    Dead,
}

impl Isolation {
    pub fn new(context: &Arc<Context>) -> Arc<Self> {
        Arc::new(Self {
            context: context.clone(),
            file: Mutex::new(Rank::InFlightFile, NoteFile::default()),
            active: AtomicUsize::new(0),
            turn: Mutex::new(Rank::Leaf, None),
        })
    }

    #[inline]
    pub fn is_active(&self) -> bool {
        self.active.load(Relaxed) > 0
    }

    /// The suspects that the last crash left to this consumer.
    pub fn register(self: &Arc<Self>, log: &Log, consumer: &str) -> Suspects {
        let mut file = self.file.lock();
        if let Err(error) = self.take_slot(&mut file, log, consumer) {
            self.context.directory.housekeeping_failed(&error, log::Level::Warn);
        }
        let note = file.slots.get_mut(consumer).map(|(_, note)| std::mem::take(note));
        let note =
            Note { uid: self.context.uid, consumer: consumer.into(), ..note.unwrap_or_default() };
        self.active.fetch_add(usize::from(!note.ranges.is_empty()), Relaxed);
        Suspects { isolation: self.clone(), note, alone: None }
    }

    fn take_slot(&self, notes: &mut NoteFile, log: &Log, consumer: &str) -> Result<()> {
        if notes.file.is_none() {
            let file = self.context.directory.open_or_create(FileName::InFlight)?;
            let bytes = file.read(0..MAX_CONSUMERS as u64 * SLOT_BYTES)?;
            let stored = (0..).zip(bytes.chunks(SLOT_BYTES as usize).map(Note::decode));
            let stored = stored.filter_map(|(slot, note)| Some((slot, note.ok()?)));
            let ours = stored.filter(|(_, note)| note.uid == self.context.uid);
            notes.slots = ours.map(|(slot, note)| (note.consumer.clone(), (slot, note))).collect();
            notes.file = Some(file);
        }
        let is_free = |slot: &u64| notes.slots.values().all(|(taken, _)| taken != slot);
        if !notes.slots.contains_key(consumer)
            && let Some(slot) = (0..MAX_CONSUMERS as u64).find(is_free)
        {
            notes.slots.insert(consumer.into(), (slot, Note::default()));
        }
        let len = notes.slots.get(consumer).map_or(0, |(slot, _)| (slot + 1) * SLOT_BYTES);
        if !log.reserve(Account::InFlight, len) {
            notes.slots.remove(consumer);
            log::warn!(
                "{}: the cap leaves no room to note what is in flight",
                self.context.directory
            );
        }
        Ok(())
    }

    /// After a clean close nothing is a suspect.
    pub fn close(&self, is_clean: bool) {
        let context = &self.context;
        if self.file.lock().file.take().is_some() && is_clean {
            match context.directory.remove(FileName::InFlight) {
                Ok(()) => context.quota.lock().set(Account::InFlight, 0),
                Err(error) => context.directory.housekeeping_failed(&error, log::Level::Warn),
            }
        }
    }

    /// `is_nothing_in_flight` is about the whole queue, just before the consumer was locked.
    pub fn admit(
        &self,
        consumer: &ConsumerCore,
        state: &mut ConsumerState,
        next: &Candidate,
        is_nothing_in_flight: bool,
    ) -> Admission {
        let (id, backlog) = (next.message.id, &state.backlog);
        let suspects = state.dead_letters.as_mut().map(|it| &mut it.suspects);
        let crashes = suspects.and_then(|suspects| suspects.crashes_of(id, backlog));
        let failures = next.message.failures.saturating_add(crashes.unwrap_or(0));
        if crashes >= Some(MIN_CRASHES) && Some(failures) >= backlog.max_failures {
            return Admission::Dead;
        }

        let now = self.context.directory.runtime().uptime();
        let mut turn = self.turn.lock();
        let is_ours = |turn: &Turn| turn.consumer == consumer.name() && turn.out.is_none();
        let expired = turn.take_if(|turn| now - turn.since >= MAX_WAIT);
        match (&*turn, crashes) {
            (Some(turn), _) if !is_ours(turn) => Admission::Wait,
            (Some(_), Some(_)) if is_nothing_in_flight && backlog.unacked.in_flight() == 0 => {
                Admission::Alone
            }
            (Some(_), Some(_)) => Admission::Wait,
            (None, Some(_)) if !expired.as_ref().is_some_and(is_ours) => {
                *turn = Some(Turn { consumer: consumer.name().into(), since: now, out: None });
                Admission::AskAgain
            }
            _ => {
                *turn = None;
                Admission::Free
            }
        }
    }
}

/// One consumer's suspects.
pub(crate) struct Suspects {
    isolation: Arc<Isolation>,
    /// Without what is in flight now.
    note: Note,
    alone: Option<Id>,
}

impl Suspects {
    /// How often the process has died with this message alone in flight. `None` if it is no suspect.
    fn crashes_of(&mut self, id: Id, backlog: &Backlog) -> Option<u32> {
        let first_unread = backlog.cursor.first_unread().map(|(first, _)| first.id());
        let alone = self.alone;
        self.update(|note| {
            note.ranges.retain(|range| {
                first_unread.is_some_and(|first| first <= *range.end())
                    || alone.is_some_and(|alone| range.contains(&alone))
                    || backlog.unacked.ready().range(range.clone()).next().is_some()
            });
        });
        let crashes = self.note.crashes.get(&id).copied().unwrap_or(0);
        self.note.ranges.iter().any(|range| range.contains(&id)).then_some(crashes)
    }

    /// A suspect has been taken, with [`Admission::Alone`].
    pub fn isolate(&mut self, id: Id) {
        let (consumer, since) =
            (self.note.consumer.clone(), self.isolation.context.directory.runtime().uptime());
        *self.isolation.turn.lock() = Some(Turn { consumer, since, out: Some(id) });
        self.alone = Some(id);
        // With the acks before it recorded, the next start tries it first. Otherwise a process that
        // is killed again and again at about the same point would blame whatever lies there.
        self.isolation.context.timers.checkpoint_now();
    }

    /// A message has left flight. `true` if that ends a suspicion.
    #[inline]
    pub fn settle(&mut self, id: Id) -> bool {
        if self.alone.take_if(|alone| *alone == id).is_some() {
            let is_this =
                |turn: &mut Turn| turn.consumer == self.note.consumer && turn.out == Some(id);
            self.isolation.turn.lock().take_if(is_this);
        }
        // A panic drops the delivery, and may end the process before a checkpoint has that failure.
        !std::thread::panicking() && self.clear(id)
    }

    /// `true` if the message was a suspect.
    #[inline]
    pub fn clear(&mut self, id: Id) -> bool {
        let was_suspect = self.note.ranges.iter().any(|range| range.contains(&id));
        if was_suspect {
            self.update(|note| note.remove(id));
        }
        was_suspect
    }

    /// Makes a suspect that has been taken, with [`Admission::Dead`], a dead letter. It
    /// stays in the note, since a crash may undo the ack that follows its move.
    pub fn mark_dead(&self, id: Id, backlog: &mut Backlog) {
        if let Some(message) = backlog.unacked.remove(id) {
            let crashes = self.note.crashes.get(&id).copied().unwrap_or(0);
            let failures = message.failures.saturating_add(crashes);
            backlog.unacked.insert(Pending { failures, ..message }, None, MessageState::Dead);
            backlog.has_changed = true;
        }
    }

    fn update(&mut self, update: impl FnOnce(&mut Note)) {
        let had_suspects = !self.note.ranges.is_empty();
        update(&mut self.note);
        if had_suspects && self.note.ranges.is_empty() {
            self.isolation.active.fetch_sub(1, Relaxed);
        }
    }

    /// What the next open should find if the process died now.
    fn note_now(&self, backlog: &Backlog) -> Note {
        let mut note = self.note.clone();
        note.ranges.extend(backlog.unacked.in_flight_ranges(MAX_RANGES / 2));
        note.ranges.extend(self.note.crashes.keys().map(|&id| id..=id));
        if let Some(id) = self.alone.filter(|_| self.isolation.turn.lock().is_some()) {
            if note.crashes.len() == MAX_CRASH_COUNTS && !note.crashes.contains_key(&id) {
                note.crashes.pop_first();
            }
            *note.crashes.entry(id).or_default() += 1;
        }
        note.merge_ranges();
        note
    }
}

impl Drop for Suspects {
    fn drop(&mut self) {
        self.update(|note| note.ranges.clear());
        self.isolation.turn.lock().take_if(|turn| turn.consumer == self.note.consumer);
    }
}

/// Notes what the consumer has in flight, if it has dead letters. A failure only weakens the search.
pub(crate) fn write_note(consumer: &ConsumerCore) {
    let isolation = consumer.lock().dead_letters.as_ref().map(|it| it.suspects.isolation.clone());
    let Some(isolation) = isolation else { return };
    // Under the file's lock, so that an older note never overwrites a newer one.
    let notes = &mut *isolation.file.lock();
    let state = consumer.lock();
    let note = state.dead_letters.as_ref().map(|it| it.suspects.note_now(&state.backlog));
    drop(state);
    let (Some(note), Some(file), Some((slot, _))) =
        (note, &notes.file, notes.slots.get(consumer.name()))
    else {
        return;
    };
    let written = file.write(&note.encode(), slot * SLOT_BYTES);
    if let Err(error) = &written {
        let level = if notes.is_failing { log::Level::Debug } else { log::Level::Warn };
        isolation.context.directory.housekeeping_failed(error, level);
    }
    notes.is_failing = written.is_err();
}
