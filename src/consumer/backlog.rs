//! One consumer's unacked messages: which there are, and how each one is acked or comes back. It does
//! no I/O.
//!
//! A message is unread until it is first handed out. From then until its ack it has a record, in
//! [`States`]. It is handed out only if the metadata has room for that record.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::cache::{Cache, Payload};
use super::cursor::Cursor;
use super::dead_letters::{DeadLetters, FailureReason};
use super::epochs::Epochs;
use super::losses::Losses;
use super::reread::Location;
use super::states::{State, States};
use crate::format::position::{Id, SegmentNumber, Timestamp};
use crate::format::segment_file::Remainder;
use crate::log::{Log, MIN_RECORDS, Subscription};
use crate::recovery::ConsumerBacklog;
use crate::sys::Due;

/// The wall clock may be set while a getter waits for a retry.
const WALL_CLOCK_POLL: Duration = Duration::from_secs(1);

/// Why a held message comes back.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Return {
    /// Nobody has tried it, so this is no failure.
    Untried,
    /// The sink is down, which is no failure of the message. The consumer pauses for so long.
    BackOff(Duration),
    Nack,
    Dropped,
    RetryAt(Due),
    Reject,
    /// A redrive passes over it, which is no failure.
    Aside,
}

/// What the holder of a message knows of it when it comes back.
pub(crate) struct Remarks {
    pub location: Option<Location>,
    pub reason: Option<FailureReason>,
}

/// For how many records the metadata has room.
#[derive(Default)]
pub(crate) struct Room {
    pub records: usize,
    /// The room at which the metadata last could not grow.
    pub stuck_at: Option<usize>,
    /// That was after the last checkpoint, so it is not yet tried again.
    pub is_growth_pointless: bool,
    /// The most messages that were held at once since the last checkpoint.
    pub peak_held: usize,
}

#[derive(Default)]
pub(crate) struct Counters {
    pub acks: u64,
    pub redeliveries: u64,
    pub dead_lettered: u64,
    pub skipped: u64,
    pub rewound: u64,
    pub losses: Losses,
}

pub(crate) struct Backlog {
    pub(super) log: Arc<Log>,
    subscription: Arc<Subscription>,
    pub(super) cursor: Cursor,
    pub(super) states: States,
    pub(super) cache: Cache,
    /// Unread messages that are to be skipped. Each has a record too.
    pub(super) removed: BTreeSet<Id>,
    pub room: Room,
    pub dead_letters: Option<Box<DeadLetters>>,
    /// An uptime.
    pub(super) paused_until: Option<Duration>,
    /// See [`SegmentTable::last_due`](crate::log::SegmentTable::last_due).
    last_due: Option<Due>,
    /// Its consumer has been removed, so the log keeps nothing for it.
    is_detached: bool,
    pub counters: Counters,
    pub epochs: Epochs,
    /// Segments behind the cursor that this consumer may have stopped needing.
    pub(super) released: BTreeSet<SegmentNumber>,
    /// A checkpoint has something to record, or a cache has been filled.
    pub(super) has_changed: bool,
    /// The upkeep has something to do that should not wait for its next tick.
    pub(super) must_wake_upkeep: bool,
    /// The in-flight file lacks a message that is being handed out.
    pub(super) must_note: bool,
}

impl Backlog {
    pub(super) fn new(
        log: &Arc<Log>,
        subscription: Arc<Subscription>,
        found: &ConsumerBacklog,
    ) -> Self {
        let cursor = Cursor::new(&log.table(), found.summary, found.rest);
        let losses = Losses { damaged: found.missing.messages, ..Losses::default() };
        let mut backlog = Self {
            log: log.clone(),
            subscription,
            cursor,
            states: States::default(),
            cache: Cache::default(),
            removed: found.removed.iter().copied().collect(),
            room: Room { records: MIN_RECORDS, ..Room::default() },
            dead_letters: None,
            paused_until: None,
            last_due: None,
            is_detached: false,
            counters: Counters { losses, ..Counters::default() },
            epochs: Epochs::default(),
            released: BTreeSet::new(),
            has_changed: false,
            must_wake_upkeep: false,
            must_note: false,
        };
        for pending in &found.pending {
            backlog.states.restore(pending, found.time_of(pending));
        }
        backlog.catch_up();
        backlog.pass_removed();
        backlog
    }

    /// Takes in what the log has published. At the end of the log, asks to be woken by the next put.
    pub fn catch_up(&mut self) {
        if self.is_detached {
            return;
        }
        let (segment, mut table) = (self.cursor.segment(), self.log.table());
        self.cursor.catch_up(&table, self.subscription.take_first_time());
        self.last_due = table.last_due();
        if self.cursor.unread() == 0 {
            table.subscribe(&self.subscription);
        }
        if self.cursor.segment() != segment {
            self.released.insert(segment);
            self.must_wake_upkeep |= self.log.lacks_room();
        }
    }

    // The next few are as of the last catch-up.

    pub fn depth(&self) -> u64 {
        self.unread() + self.states.len() as u64
    }

    pub(super) fn unread(&self) -> u64 {
        self.cursor.unread().saturating_sub(self.removed.len() as u64)
    }

    #[inline]
    pub fn records(&self) -> usize {
        self.states.len() + self.removed.len()
    }

    /// Whether every message that there will ever be has been handed out once.
    pub fn has_no_more_to_read(&self) -> bool {
        self.last_due.is_some() && self.cursor.unread() == 0
    }

    /// Whether gets have ended. They do not wait for late retries, for dead letters that cannot be
    /// moved now, or for the unread messages that those hold up.
    pub fn is_drained(&self) -> bool {
        self.last_due.is_some()
            && (self.cursor.unread() == 0 || self.must_wait_for_ack())
            && self.states.held() + self.states.aside() == 0
            && self.states.ready().is_empty()
            && self.states.next_due().is_none_or(|due| Some(due) > self.last_due)
            && (self.states.dead().is_empty()
                || !self.dead_letters.as_ref().is_some_and(|it| it.is_moving()))
    }

    /// The segment of the first unread message.
    pub fn reading(&self) -> Option<SegmentNumber> {
        self.cursor.first_unread().map(|(position, _)| position.segment)
    }

    /// The first unread message, and how many are unread in its segment.
    pub fn unread_from(&self) -> Option<(Id, u32)> {
        self.cursor.first_unread().map(|(first, _)| (first.id(), self.cursor.rest().messages))
    }

    /// Whether it has read a part of `segment`, and the rest is unread.
    pub fn is_inside(&self, segment: SegmentNumber) -> bool {
        self.cursor
            .first_unread()
            .is_some_and(|(first, _)| first.segment == segment && first.place.index > 0)
    }

    /// The oldest unacked message, and no later than its time.
    pub fn oldest(&self) -> Option<(Id, Timestamp)> {
        let unread = self.cursor.first_unread().filter(|_| self.unread() > 0);
        let pending = self.states.first_from(Id(0)).map(|record| (record.id, record.time));
        pending.or(unread.map(|(first, time)| (first.id(), time)))
    }

    pub fn needs(&self, segment: SegmentNumber) -> bool {
        let has_messages =
            || self.log.table().get(segment).is_some_and(|it| it.summary.messages > 0);
        let is_unread = self.reading().is_some_and(|reading| reading <= segment) && has_messages();
        is_unread || self.states.in_segment(segment).next().is_some()
    }

    pub fn states(&self) -> &States {
        &self.states
    }

    pub fn take_released(&mut self) -> BTreeSet<SegmentNumber> {
        std::mem::take(&mut self.released)
    }

    /// Ends the waits that are over. It reads a clock only if there are any.
    #[inline]
    pub fn release_due(&mut self) {
        if self.paused_until.is_some() {
            self.paused_until.take_if(|until| *until <= self.log.clock.uptime());
        }
        if self.states.next_due().is_some() {
            self.states.release_due(self.log.clock.due_now());
        }
    }

    /// How long until time alone may give a getter something.
    pub fn time_to_next(&self) -> Option<Duration> {
        let clock = &self.log.clock;
        let retry =
            self.states.next_due().map(|due| due.since(clock.due_now()).min(WALL_CLOCK_POLL));
        let suspects = self.dead_letters.as_ref().and_then(|it| it.suspects.deadline());
        let uptime = self.paused_until.into_iter().chain(suspects).min();
        retry.into_iter().chain(uptime.map(|it| it.saturating_sub(clock.uptime()))).min()
    }

    pub fn retry_now(&mut self) {
        self.states.release_all();
        (self.paused_until, self.has_changed) = (None, true);
    }

    pub fn end_aside(&mut self, ids: &[Id]) {
        ids.iter().for_each(|&id| self.states.end_aside(id));
    }

    /// Without a dead-letter queue, the dead messages are handed out again.
    #[inline(always)]
    pub(super) fn revive_stranded(&mut self) {
        if self.dead_letters.is_none() && !self.states.dead().is_empty() {
            self.states.revive_dead();
        }
    }

    /// Whether a get would find a message below `end` ready or unread.
    pub fn has_any_to_take_before(&mut self, end: Id) -> bool {
        self.release_due();
        self.revive_stranded();
        let unread = self.cursor.first_unread().filter(|_| self.unread() > 0);
        let first = self.states.ready().first().copied().or(unread.map(|(first, _)| first.id()));
        first.is_some_and(|first| first < end)
    }

    pub fn is_paused(&self) -> bool {
        self.paused_until.is_some()
    }

    /// Messages that are neither held nor ready count against `max_in_flight` only beyond
    /// `max_scheduled`.
    #[inline]
    pub(super) fn is_at_max_in_flight(&self) -> bool {
        let (config, len) = (&self.log.config, self.states.len());
        len >= config.max_in_flight && {
            let parked = self.states.waiting() + self.states.dead().len() + self.states.aside();
            len - parked.min(config.max_scheduled) >= config.max_in_flight
        }
    }

    #[inline]
    pub(super) fn lacks_room(&self) -> bool {
        self.records() >= self.room.records
    }

    pub(super) fn must_wait_for_ack(&self) -> bool {
        self.is_at_max_in_flight() || (self.lacks_room() && self.room.is_growth_pointless)
    }

    /// Whether unread messages have had to wait for an ack, and still may.
    pub fn is_stalled(&self) -> bool {
        let is_stuck = self.lacks_room() && self.room.stuck_at == Some(self.room.records);
        self.unread() > 0 && (self.is_at_max_in_flight() || is_stuck)
    }

    #[inline(always)]
    pub(super) fn pass_unread(&mut self) -> Option<Payload> {
        let (payload, next) = self.cache.pop_unread()?;
        let time = self.cache.first_unread().map_or(self.cursor.rest().time, |entry| entry.time);
        self.cursor.pass(1);
        self.cursor.look_at(next, time);
        self.cursor_moved();
        Some(payload)
    }

    /// Tidies up behind the cursor. Returns how many removed messages it has passed.
    #[inline]
    pub(super) fn cursor_moved(&mut self) -> u64 {
        let passed = self.forget_passed();
        self.pass_removed();
        passed
    }

    /// Passes the rest of a segment without reading it, if all of that is removed.
    #[inline]
    pub(super) fn pass_removed(&mut self) {
        while let Remainder { messages: messages @ 1.., time, .. } = self.cursor.rest()
            && messages as usize <= self.removed.len()
            && self.removed.range(..self.cursor.segment().next().id(0)).count() >= messages as usize
        {
            self.cursor.pass(messages);
            self.cursor.look_at(self.cursor.limit(), time);
            self.forget_passed();
        }
    }

    #[inline]
    fn forget_passed(&mut self) -> u64 {
        self.has_changed = true;
        if self.cursor.rest().messages == 0 {
            self.cache.drop_ahead();
            self.released.insert(self.cursor.segment());
            self.catch_up();
        }
        let mut passed = 0;
        while let Some(&id) = self.removed.first()
            && self.cursor.first_unread().is_none_or(|(first, _)| id < first.id())
        {
            passed += u64::from(self.removed.remove(&id));
        }
        passed
    }

    #[inline]
    pub fn ack(&mut self, id: Id) {
        self.counters.acks += u64::from(self.forget(id));
    }

    /// Takes a held message back. The messages of a batch share one `now`, so that they return together.
    pub fn give_back(&mut self, id: Id, remarks: Remarks, why: Return, now: impl Fn() -> Due) {
        let Remarks { location, reason } = remarks;
        if let Return::BackOff(delay) = why {
            let until = self.log.clock.uptime().saturating_add(delay);
            self.paused_until = self.paused_until.max(Some(until));
        }
        let is_failure = !matches!(why, Return::Untried | Return::BackOff(_) | Return::Aside);
        let max_failures = self.dead_letters.as_ref().map(|it| it.max_failures);
        let next = |failures| match (why, max_failures) {
            (Return::Aside, _) => State::Aside,
            (Return::Reject, Some(_)) => State::Dead,
            (_, Some(max_failures)) if is_failure && failures >= max_failures => State::Dead,
            (Return::Dropped, Some(_)) => State::Waiting(now().after(wait_after(failures))),
            (Return::RetryAt(due), _) if due > now() => State::Waiting(due),
            _ => State::Ready,
        };
        let state = self.states.give_back(id, location, is_failure.into(), next);
        if let Some(dead_letters) = &mut self.dead_letters {
            match is_failure && state.is_some() {
                true => dead_letters.suspects.failed(id),
                false => dead_letters.suspects.clear(id),
            }
            if let (Some(State::Dead), Some(reason)) = (state, reason) {
                dead_letters.reasons.insert(id, reason);
            }
        }
        self.has_changed = true;
        if state == Some(State::Dead) {
            self.note_death();
        }
    }

    /// Takes a message's record away, and stops suspecting it. `false` if it had left already.
    #[inline]
    pub(super) fn forget(&mut self, id: Id) -> bool {
        let was_pending = self.remove_record(id);
        if let (true, Some(dead_letters)) = (was_pending, &mut self.dead_letters) {
            dead_letters.suspects.clear(id);
        }
        was_pending
    }

    #[inline(always)]
    pub(super) fn remove_record(&mut self, id: Id) -> bool {
        if self.states.remove(id).is_none() {
            return false;
        }
        self.has_changed = true;
        if self.reading().is_none_or(|reading| id.segment() < reading) {
            self.released.insert(id.segment());
        }
        if let Some(dead_letters) = &mut self.dead_letters {
            dead_letters.reasons.remove(&id);
        }
        true
    }

    /// The least room that keeps every record, and in which removed messages leave one for a get.
    pub fn least_room(&self) -> usize {
        self.records().max(self.removed.len() + 1).max(MIN_RECORDS)
    }

    /// If the records do not fit in their room, the first message that has to do without one.
    pub fn first_without_room(&self) -> Option<Id> {
        let ids = self.states.stored().map(|pending| pending.id);
        let first = ids.chain(self.removed.iter().copied()).nth(self.room.records - 1);
        first.filter(|_| self.least_room() > self.room.records)
    }

    /// Gives up every message, now and in future.
    pub(super) fn detach(&mut self) {
        self.counters.losses.cleared += self.depth();
        self.cursor.detach();
        (self.states, self.removed, self.cache) = Default::default();
        if let Some(dead_letters) = &mut self.dead_letters {
            dead_letters.suspects = <_>::default();
        }
        self.is_detached = true;
    }
}

/// With dead letters, a dropped delivery waits, so that a short outage does not use up its tries.
fn wait_after(failures: u32) -> Duration {
    Duration::from_secs(2_u64.saturating_pow(failures.saturating_sub(1)).min(60))
}
