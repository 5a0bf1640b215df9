//! Decides which message of a backlog comes next, and holds it. It does no I/O.

use std::sync::Arc;
use std::time::Duration;

use super::backlog::Backlog;
use super::states::{Record, State};
use super::suspects::Admission;
use crate::format::chunk::Spot;
use crate::format::position::{Id, Timestamp};
use crate::message::Message;
use crate::sys::Now;

const REASON_OF_SUSPECT: &str = "the process ended again and again while it held the message";

/// What a get would find now.
pub(crate) enum Next {
    Ready(Candidate),
    OnDisk,
    /// The next message needs a record, and the metadata has to grow for that.
    NeedsRoom,
    /// A message is ready, but a suspect has to be held alone first.
    BehindSuspect,
    Nothing,
}

/// The next message, while it is cached.
#[derive(Clone, Copy)]
pub(crate) struct Candidate {
    pub record: Record,
    pub len: usize,
    is_unread: bool,
    is_suspect: bool,
}

/// A message that is held.
pub(crate) struct Taken {
    pub message: Message,
    pub spot: Option<Spot>,
    pub attempts: u32,
    pub failures: u32,
}

impl Backlog {
    /// Whether a get might find anything, or its end.
    pub fn has_next(&mut self) -> bool {
        if self.cursor.unread() == 0 || self.must_wait_for_ack() {
            self.catch_up();
        }
        let has_message = match self.states.ready().is_empty() {
            true => self.cursor.unread() > 0 && !self.must_wait_for_ack(),
            false => self.states.held() < self.log.config.max_in_flight,
        };
        (has_message && !self.is_paused()) || self.is_drained()
    }

    /// Finds the lowest ready message, or else the first unread one. With `now`, it removes the
    /// expired messages before that.
    #[inline(always)]
    pub fn next(&mut self, now: Option<&Now>) -> Next {
        self.revive_stranded();
        loop {
            let mut candidate = match self.states.ready().first() {
                Some(_) if self.states.held() >= self.log.config.max_in_flight => {
                    return Next::Nothing;
                }
                Some(&id) => {
                    let Some(candidate) = self.cached_ready(id) else { return Next::OnDisk };
                    candidate
                }
                None => match self.first_unread() {
                    Next::Ready(candidate) => candidate,
                    other => return other,
                },
            };
            if self.is_expired(&candidate.record, now) {
                self.discard_expired(&candidate);
                continue;
            }
            let Some(dead_letters) = &mut self.dead_letters else { return Next::Ready(candidate) };
            let (held, max_failures) = (self.states.held(), dead_letters.max_failures);
            match dead_letters.suspects.admit(
                &candidate.record,
                held,
                max_failures,
                &self.log.clock,
            ) {
                Admission::Free => {}
                Admission::Alone => candidate.is_suspect = true,
                Admission::Wait => return Next::BehindSuspect,
                Admission::Dead { crashes } => {
                    self.bury_suspect(candidate, crashes);
                    continue;
                }
            }
            return Next::Ready(candidate);
        }
    }

    fn cached_ready(&self, id: Id) -> Option<Candidate> {
        let ((record, _), entry) = (self.states.returned(id)?, self.cache.entry(id)?);
        let record = Record { time: entry.time, ..record };
        Some(Candidate { record, len: entry.payload.len(), is_unread: false, is_suspect: false })
    }

    #[inline(always)]
    fn first_unread(&mut self) -> Next {
        loop {
            if self.cursor.unread() == 0 || self.must_wait_for_ack() {
                self.catch_up();
            }
            if self.cursor.unread() == 0 || self.is_at_max_in_flight() {
                return Next::Nothing;
            }
            let Some(entry) = self.cache.first_unread() else { return Next::OnDisk };
            let (id, time, len) = (entry.id, entry.time, entry.payload.len());
            if self.removed.first() == Some(&id) {
                self.pass_unread();
            } else if self.lacks_room() {
                return if self.room.is_growth_pointless { Next::Nothing } else { Next::NeedsRoom };
            } else {
                let record = Record { id, time, len: Some(len as u32), ..Record::default() };
                return Next::Ready(Candidate { record, len, is_unread: true, is_suspect: false });
            }
        }
    }

    #[inline]
    fn is_expired(&self, record: &Record, now: Option<&Now>) -> bool {
        self.time_to_expiry(record.id, record.time, now) == Some(Duration::ZERO)
    }

    #[inline]
    pub fn time_to_expiry(&self, id: Id, time: Timestamp, now: Option<&Now>) -> Option<Duration> {
        let (now, max_age) = now.zip(self.log.config.max_age)?;
        Some(now.time_to_age(max_age, time, || self.log.table().get(id.segment())?.clock_origin))
    }

    fn discard_expired(&mut self, candidate: &Candidate) {
        if candidate.is_unread {
            self.pass_unread();
            self.counters.losses.expired += 1;
        } else {
            self.expire(candidate.record.id);
        }
    }

    pub(super) fn expire(&mut self, id: Id) {
        self.counters.losses.expired += u64::from(self.forget(id));
    }

    #[cold]
    fn bury_suspect(&mut self, candidate: Candidate, crashes: u32) {
        let id = candidate.record.id;
        self.take(candidate);
        self.states.give_back(id, None, crashes, |_| State::Dead);
        if let Some(dead_letters) = &mut self.dead_letters {
            dead_letters.suspects.failed(id);
            dead_letters.reasons.insert(id, Arc::new(REASON_OF_SUSPECT.into()));
        }
        self.note_death();
    }

    pub fn copy(&self, Candidate { record, .. }: Candidate) -> Option<Message> {
        let payload = self.cache.payload(record.id)?.to_vec();
        Some(Message { id: record.id, time: record.time, payload })
    }

    /// Whether a batch with this message must have no other, so that one bad message cannot take a
    /// whole batch to the dead-letter queue.
    #[inline]
    pub fn goes_alone(&self, candidate: &Candidate) -> bool {
        let is_last_try = |max_failures| candidate.record.failures >= max_failures - 1;
        candidate.is_suspect
            || self.dead_letters.as_ref().is_some_and(|it| is_last_try(it.max_failures))
    }

    /// Holds the next message. Its attempt is not yet counted.
    #[inline(always)]
    pub fn take(
        &mut self,
        Candidate { record, len, is_unread, is_suspect }: Candidate,
    ) -> Option<Taken> {
        let Record { id, time, failures, .. } = record;
        let (payload, spot) = if is_unread {
            debug_assert!(!self.lacks_room(), "a message is handed out only if its record fits");
            self.states.hold_first(record);
            self.pass_unread()?
        } else {
            self.states.hold(id);
            self.states.learn(id, time, len as u32, None);
            self.cache.take_again(id)?
        };
        self.room.peak_held = self.room.peak_held.max(self.states.held());
        if let Some(dead_letters) = &mut self.dead_letters {
            dead_letters.hold(id, is_suspect);
            self.must_wake_upkeep |= is_suspect;
        }
        Some(Taken { message: Message { id, time, payload }, spot, attempts: 0, failures })
    }

    /// A message that was taken now reaches its getter.
    #[inline]
    pub fn count_attempt(&mut self, taken: &mut Taken) {
        taken.attempts = self.states.count_attempt(taken.message.id).unwrap_or(1);
        self.counters.redeliveries += u64::from(taken.attempts > 1);
        self.has_changed = true;
        if let Some(dead_letters) = &self.dead_letters {
            self.must_note |= !dead_letters.suspects.is_noted(taken.message.id);
        }
    }
}
