//! One consumer's unacked messages: which there are, which comes next, and how each one leaves.
//!
//! A message is unread until it is first handed out, and then in the unacked set until its ack.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::cache::Cache;
use super::cursor::Cursor;
use super::epochs::{Epochs, Older};
use super::flow::FlowControl;
use super::handout::{Candidate, Next, Return, Taken};
use super::losses::{Losses, Reason};
use super::unacked::{Location, MessageState, Unacked};
use crate::age::Now;
use crate::context::Context;
use crate::files::segment_file::Remainder;
use crate::format::position::{Id, SegmentNumber, Timestamp};
use crate::format::progress::Pending;
use crate::format::segment::Summary;
use crate::log::{Log, Subscription};
use crate::message::Message;
use crate::recovery::ConsumerBacklog;

/// The wall clock may be set while a getter waits for a scheduled message.
const WALL_CLOCK_POLL: Duration = Duration::from_secs(1);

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
    context: Arc<Context>,
    pub(super) log: Arc<Log>,
    subscription: Arc<Subscription>,
    pub(super) cursor: Cursor,
    pub(super) unacked: Unacked,
    pub(super) cache: Cache,
    /// Unread messages that are to be skipped.
    removed: BTreeSet<Id>,
    pub flow: FlowControl,
    /// Set if the consumer has dead letters.
    pub(super) max_failures: Option<u32>,
    /// An uptime.
    paused_until: Option<Duration>,
    /// The log will get no more messages, and the cursor has seen them all.
    is_log_complete: bool,
    /// Its consumer has been removed, so the log keeps nothing for it.
    is_detached: bool,
    pub counters: Counters,
    pub epochs: Epochs,
    /// Segments behind the cursor that this consumer may have stopped needing.
    pub(super) released: BTreeSet<SegmentNumber>,
    /// A checkpoint has something to record, or a cache has been filled.
    pub(super) has_changed: bool,
}

impl Backlog {
    pub(super) fn new(
        context: &Arc<Context>,
        log: &Arc<Log>,
        subscription: Arc<Subscription>,
        found: &ConsumerBacklog,
    ) -> Self {
        let cursor = Cursor::new(&log.table(), found.summary, found.rest);
        let losses = Losses { damaged: found.missing.messages, ..Losses::default() };
        let mut backlog = Self {
            context: context.clone(),
            log: log.clone(),
            subscription,
            cursor,
            unacked: Unacked::new(&found.pending),
            cache: Cache::default(),
            removed: found.removed.iter().copied().collect(),
            flow: FlowControl::new(&context.config),
            max_failures: None,
            paused_until: None,
            is_log_complete: false,
            is_detached: false,
            counters: Counters { losses, ..Counters::default() },
            epochs: Epochs::default(),
            released: BTreeSet::new(),
            has_changed: false,
        };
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
        self.is_log_complete = table.is_complete();
        if self.cursor.unread() == 0 {
            table.subscribe(&self.subscription);
        }
        if self.cursor.segment() != segment {
            self.released.insert(segment);
        }
    }

    // The next few are as of the last catch-up.

    pub fn depth(&self) -> u64 {
        self.unread() + self.unacked.len() as u64
    }

    pub(super) fn unread(&self) -> u64 {
        self.cursor.unread().saturating_sub(self.removed.len() as u64)
    }

    /// Whether every message that there will ever be has been handed out once.
    pub fn has_no_more_to_read(&self) -> bool {
        self.is_log_complete && self.cursor.unread() == 0
    }

    /// Whether gets have ended. They do not wait for parked messages.
    pub fn is_drained(&self) -> bool {
        self.has_no_more_to_read() && self.unacked.len() == self.flow.parked(&self.unacked)
    }

    /// The segment of the first unread message.
    pub fn reading(&self) -> Option<SegmentNumber> {
        self.cursor.first_unread().map(|(position, _)| position.segment)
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
        let pending = self.unacked.first_from(Id(0)).map(|message| (message.id, message.time));
        pending.or(unread.map(|(first, time)| (first.id(), time)))
    }

    pub fn needs(&self, segment: SegmentNumber) -> bool {
        let has_messages =
            || self.log.table().get(segment).is_some_and(|it| it.summary.messages > 0);
        let is_unread = self.reading().is_some_and(|reading| reading <= segment) && has_messages();
        is_unread || self.unacked.has_any_in(segment)
    }

    pub fn unacked(&self) -> &Unacked {
        &self.unacked
    }

    pub fn take_released(&mut self) -> BTreeSet<SegmentNumber> {
        std::mem::take(&mut self.released)
    }

    /// Makes the messages ready whose wait is over. It reads a clock only if one is waiting.
    #[inline]
    pub fn release_due(&mut self) {
        if self.unacked.next_retry().is_some() || self.paused_until.is_some() {
            let now = self.context.directory.runtime().uptime();
            self.paused_until.take_if(|until| *until <= now);
            while let Some((_, id)) = self.unacked.next_retry().filter(|&(due, _)| due <= now) {
                self.unacked.set_state(id, MessageState::Ready);
            }
        }
        if self.unacked.next_scheduled().is_some() {
            let now = self.context.directory.now();
            while let Some((_, id)) = self.unacked.next_scheduled().filter(|&(due, _)| due <= now)
                && self.flow.may_release_scheduled(&self.unacked)
            {
                self.unacked.set_state(id, MessageState::Ready);
            }
        }
    }

    /// The uptime at which [`release_due`](Self::release_due) next has work.
    pub fn next_due(&self) -> Option<Duration> {
        let directory = &self.context.directory;
        let scheduled = self.unacked.next_scheduled();
        let scheduled = scheduled.filter(|_| self.flow.may_release_scheduled(&self.unacked));
        let scheduled = scheduled.map(|(due, _)| {
            directory.runtime().uptime() + due.since(directory.now()).min(WALL_CLOCK_POLL)
        });
        let retry = self.unacked.next_retry().map(|(due, _)| due);
        self.paused_until.or(retry.into_iter().chain(scheduled).min())
    }

    pub fn is_paused(&self) -> bool {
        self.paused_until.is_some()
    }

    /// Whether a get would find anything, or its end.
    pub fn has_next(&mut self) -> bool {
        if self.cursor.unread() == 0 {
            self.catch_up();
        }
        let may_read = self.flow.may_hand_out_unread(&self.unacked)
            || self.flow.wants_secured(&self.unacked).is_some();
        let has_message =
            !self.unacked.ready().is_empty() || (self.cursor.unread() > 0 && may_read);
        (has_message && !self.is_paused()) || self.is_drained()
    }

    /// Finds the lowest ready message, or else the first unread one. With `now`, it removes the
    /// expired messages before that.
    #[inline(always)]
    pub fn next(&mut self, now: Option<&Now>) -> Next {
        while let Some((message, _)) = self.first_ready() {
            if !self.is_expired(message, now) {
                let candidate =
                    |payload: &[u8]| Candidate { message, len: payload.len(), is_unread: false };
                return self
                    .cache
                    .payload(message.id)
                    .map(candidate)
                    .map_or(Next::OnDisk, Next::Ready);
            }
            self.counters.losses.expired += u64::from(self.forget(message.id));
        }
        loop {
            if self.cursor.unread() == 0 {
                self.catch_up();
                if self.cursor.unread() == 0 {
                    return Next::Nothing;
                }
            }
            if !self.flow.may_hand_out_unread(&self.unacked) {
                return self
                    .flow
                    .wants_secured(&self.unacked)
                    .map_or(Next::Nothing, Next::NeedsRoom);
            }
            let Some(entry) = self.cache.first_unread() else { return Next::OnDisk };
            let (id, offset, time, len) =
                (entry.id, entry.frame_offset, entry.time, entry.payload.len());
            let message = Pending { id, offset, time, ..Pending::default() };
            if self.removed.first() != Some(&id) {
                if !self.is_expired(message, now) {
                    return Next::Ready(Candidate { message, len, is_unread: true });
                }
                self.counters.losses.expired += 1;
            }
            self.pass_unread();
        }
    }

    #[inline]
    pub(super) fn first_ready(&self) -> Option<(Pending, Option<Location>)> {
        self.unacked.returned(*self.unacked.ready().first()?)
    }

    #[inline]
    fn is_expired(&self, message: Pending, now: Option<&Now>) -> bool {
        self.time_to_expiry(message, now) == Some(Duration::ZERO)
    }

    #[inline]
    pub fn time_to_expiry(&self, message: Pending, now: Option<&Now>) -> Option<Duration> {
        let (now, max_age) = now.zip(self.context.config.max_age)?;
        let clock_origin = || self.log.table().get(message.id.segment())?.clock_origin;
        Some(crate::age::time_to_exceed(now.age_of(message.time, clock_origin), max_age))
    }

    pub fn copy(&self, Candidate { message, .. }: Candidate) -> Option<Message> {
        let payload = self.cache.payload(message.id)?.to_vec();
        Some(Message { id: message.id, time: message.time, payload })
    }

    /// Puts the next message in flight. Its attempt is not yet counted.
    #[inline(always)]
    pub fn take(&mut self, Candidate { message, is_unread, .. }: Candidate) -> Option<Taken> {
        let Pending { id, time, .. } = message;
        let (payload, offset) = if is_unread {
            self.unacked.push_first_delivery(message);
            self.pass_unread()?
        } else {
            self.unacked.set_state(id, MessageState::InFlight);
            self.cache.take_again(id)?
        };
        Some(Taken { message: Message { id, time, payload }, offset, attempts: 0 })
    }

    /// A message that was taken now reaches its getter.
    #[inline]
    pub fn count_attempt(&mut self, taken: &mut Taken) {
        taken.attempts = self.unacked.count_attempt(taken.message.id).unwrap_or(1);
        self.counters.redeliveries += u64::from(taken.attempts > 1);
        self.has_changed = true;
    }

    #[inline(always)]
    fn pass_unread(&mut self) -> Option<super::cache::Payload> {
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
    fn pass_removed(&mut self) {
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

    /// A dead message is synced in the dead-letter queue.
    pub fn ack_dead_letter(&mut self, id: Id) {
        self.ack(id);
        self.counters.dead_lettered += 1;
        // Until a checkpoint has this ack, each crash repeats the dead letter.
        self.context.timers.checkpoint_now();
    }

    /// The dead-letter queue cannot take this message, so it gets another try.
    pub fn retry_dead(&mut self, id: Id) {
        self.unacked.set_state(id, MessageState::Ready);
    }

    /// Takes the messages below `floor` out of the unacked set, and returns their number.
    fn forget_below(&mut self, floor: Id) -> u64 {
        let mut forgotten = 0;
        while let Some(message) = self.unacked.first_from(Id(0)).filter(|first| first.id < floor) {
            forgotten += u64::from(self.forget(message.id));
        }
        forgotten
    }

    /// Takes a message out of the unacked set. `false` if it had left already.
    #[inline]
    pub(super) fn forget(&mut self, id: Id) -> bool {
        let was_there = self.unacked.remove(id).is_some();
        self.has_changed |= was_there;
        if was_there && self.reading().is_none_or(|reading| id.segment() < reading) {
            self.released.insert(id.segment());
        }
        was_there
    }

    /// Takes a message back from flight.
    pub fn take_back(&mut self, id: Id, location: Option<Location>, why: Return) {
        let after = |delay| self.context.directory.runtime().uptime().saturating_add(delay);
        if let Return::BackOff(delay) = why {
            self.paused_until = self.paused_until.max(Some(after(delay)));
        }
        let Some(mut message) = self.unacked.remove(id) else { return };
        let (is_failure, state) = match why {
            Return::Untried | Return::BackOff(_) => (false, MessageState::Ready),
            Return::RetryAfter(Duration::ZERO) | Return::Reject => (true, MessageState::Ready),
            Return::RetryAfter(delay) => (true, MessageState::retrying_until(after(delay))),
            Return::RetryAt(due) => {
                (true, MessageState::Scheduled(due.max(Timestamp::from_millis(1))))
            }
        };
        message.failures = message.failures.saturating_add(is_failure.into());
        if let (Return::Reject, Some(max_failures)) = (why, self.max_failures) {
            message.failures = message.failures.max(max_failures);
        }
        let is_dead = is_failure && self.max_failures.is_some_and(|max| message.failures >= max);
        self.unacked.insert(message, location, if is_dead { MessageState::Dead } else { state });
        self.has_changed = true;
    }

    /// Whether one more failure makes this message a dead letter.
    #[inline]
    pub fn is_last_try(&self, candidate: &Candidate) -> bool {
        self.max_failures.is_some_and(|max| candidate.message.failures >= max - 1)
    }

    /// Writes off the messages below `floor`, which is the end of `last`. Returns their number.
    pub fn discard_through(&mut self, last: &Summary, floor: Id, reason: Reason) -> u64 {
        self.catch_up();
        let unread = self.cursor.discard_through(&self.log.table(), last);
        let mut discarded = self.forget_below(floor);
        if unread > 0 {
            self.cache.drop_ahead();
            discarded += unread.saturating_sub(self.cursor_moved());
        }
        self.counters.losses.count(reason, discarded);
        self.has_changed |= discarded > 0;
        discarded
    }

    /// Starts the messages from `rest` in the segment of `summary` on afresh.
    pub fn seek(&mut self, summary: Summary, rest: Remainder, older: Older) {
        let table = self.log.table();
        self.cursor.catch_up(&table, Timestamp::default());
        let target = Cursor::new(&table, summary, rest);
        drop(table);
        let first = target.first_unread().map_or(Id(u64::MAX), |(position, _)| position.id());
        let mut kept = self.depth();
        let is_forward = target.unread() <= self.cursor.unread();
        let restarted = if older == Older::Keep { first } else { Id(0) };

        if older == Older::Discard {
            let removed = self.removed.range(..first).count() as u64;
            let unread = self.cursor.unread().saturating_sub(target.unread());
            let skipped = self.forget_below(first) + unread.saturating_sub(removed);
            self.counters.skipped += skipped;
            kept = kept.saturating_sub(skipped);
        }
        while let Some(message) = self.unacked.first_from(restarted) {
            self.unacked.remove(message.id);
        }
        self.removed.retain(|&id| id < restarted);
        if older == Older::Discard || !is_forward {
            (self.cursor, self.cache) = (target, Cache::default());
        }
        self.epochs.begin(restarted);
        self.paused_until = None;
        self.counters.rewound += self.depth().saturating_sub(kept);
        self.cursor_moved();
    }

    /// Whether a message with this id, if it is stored, is unread and not removed.
    pub fn is_unread(&self, id: Id) -> bool {
        self.cursor.first_unread().is_some_and(|(first, _)| first.id() <= id)
            && !self.removed.contains(&id)
    }

    pub fn is_first_unread(&self, id: Id) -> bool {
        self.cache.first_unread().is_some_and(|entry| entry.id == id)
    }

    pub fn removed(&self) -> &BTreeSet<Id> {
        &self.removed
    }

    /// Removes a message that is stored. `false` if it is acked.
    pub fn remove(&mut self, id: Id) -> bool {
        let was_unacked = self.forget(id) || (self.is_unread(id) && self.removed.insert(id));
        self.counters.losses.cleared += u64::from(was_unacked);
        self.has_changed = true;
        while self.cache.first_unread().is_some_and(|entry| self.removed.first() == Some(&entry.id))
        {
            self.pass_unread();
        }
        self.pass_removed();
        was_unacked
    }

    /// Gives up every message, now and in future.
    pub(super) fn detach(&mut self) {
        self.counters.losses.cleared += self.depth();
        self.cursor.detach();
        (self.unacked, self.removed, self.is_detached) =
            (Unacked::default(), BTreeSet::new(), true);
        self.free_caches();
    }

    /// Gives back the memory of the caches.
    pub fn free_caches(&mut self) {
        self.cache = Cache::default();
        self.unacked.shrink_to_fit();
    }
}
