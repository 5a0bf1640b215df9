//! Takes messages until a batch is complete. A single get is a batch of one.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use smallvec::SmallVec;

use super::get::{Action, Found, Getter, Locked, Purpose, Step};
use super::{Backlog, ConsumerCore, Location, Remarks, Return, Taken};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::format::position::Id;
use crate::sys::{Caller, Countdown, Now, logger};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Limits {
    pub messages: usize,
    pub bytes: usize,
    /// For more messages, from the first.
    pub linger: Duration,
    /// For the first message.
    pub timeout: Duration,
}

impl Limits {
    pub const fn one(timeout: Duration) -> Self {
        Self { messages: 1, bytes: usize::MAX, linger: Duration::ZERO, timeout }
    }
}

/// Messages that have been handed out, and the consumer's epoch at the time.
#[derive(Default)]
pub(crate) struct Handed<'a> {
    pub messages: SmallVec<[Taken; 1]>,
    pub epoch: u64,
    /// If this is set, and the consumer's getters are woken, the get ends with `Closed`.
    pub is_unwanted: Option<&'a AtomicBool>,
}

/// A batch that is being gathered. Its attempts count only once it is complete, and if it is
/// dropped before that, it consumes nothing.
struct Gather<'a, 'b> {
    consumer: &'a ConsumerCore,
    limits: Limits,
    purpose: Purpose,
    timeout: Countdown,
    linger: Countdown,
    taken: &'a mut Handed<'b>,
    is_complete: bool,
    bytes: usize,
    /// How many messages had been discarded as of the last step.
    discarded: u64,
    needs_note: bool,
}

impl Gather<'_, '_> {
    #[inline]
    fn step(&mut self, locked: &mut Locked) -> Result<Step<()>> {
        if self.taken.is_unwanted.is_some_and(|is_unwanted| is_unwanted.load(Relaxed)) {
            return Err(Error::Closed);
        }
        self.forget_discarded(&mut locked.state.backlog, locked.now.as_ref());
        let Limits { messages, bytes, .. } = self.limits;
        while self.taken.messages.is_empty()
            || (self.taken.messages.len() < messages && self.bytes < bytes)
        {
            let is_first = self.taken.messages.is_empty();
            let timeout = match locked.next(self.purpose)? {
                Found::Message(next) if matches!(self.purpose, Purpose::TakeBefore(end) if next.record.id >= end) =>
                {
                    break;
                }
                Found::Message(next) => {
                    let state = &mut *locked.state;
                    let goes_alone = state.backlog.goes_alone(&next);
                    if !is_first && (goes_alone || self.bytes + next.len > bytes) {
                        break;
                    }
                    if let Some(taken) = state.backlog.take(next) {
                        self.taken.messages.push(taken);
                    }
                    self.bytes += next.len;
                    state.gets_since_wait += 1;
                    if goes_alone {
                        break;
                    }
                    continue;
                }
                Found::After(action) => return Ok(Step::Do(action)),
                _ if is_first => &mut self.timeout,
                Found::Nothing if !locked.state.backlog.has_no_more_to_read() => &mut self.linger,
                // Nothing more can come, or not until this batch has been settled.
                Found::Nothing | Found::BehindSuspect => break,
            };
            match timeout.remaining(self.consumer.log.directory.runtime()) {
                Some(remaining) => return Ok(Step::Do(Action::Wait(remaining))),
                None => break,
            }
        }
        self.complete(&mut locked.state.backlog);
        Ok(Step::Done(()))
    }

    /// Messages may have expired, been discarded or been sought past since they were taken.
    #[inline]
    fn forget_discarded(&mut self, backlog: &mut Backlog, now: Option<&Now>) {
        let epoch = std::mem::replace(&mut self.taken.epoch, backlog.epochs.current());
        if now.is_some() {
            for Taken { message, .. } in &self.taken.messages {
                let is_expired =
                    backlog.time_to_expiry(message.id, message.time, now) == Some(Duration::ZERO);
                if is_expired && backlog.epochs.is_valid(epoch, message.id) {
                    backlog.expire(message.id);
                }
            }
        }
        let discarded = backlog.counters.losses.total();
        let has_changed = std::mem::replace(&mut self.discarded, discarded) != discarded
            || epoch != self.taken.epoch;
        if has_changed && !self.taken.messages.is_empty() {
            let is_held =
                |id| backlog.epochs.is_valid(epoch, id) && backlog.states.state(id).is_some();
            self.taken.messages.retain(|taken| is_held(taken.message.id));
            self.bytes = self.taken.messages.iter().map(|taken| taken.message.len()).sum();
        }
    }

    #[inline]
    fn complete(&mut self, backlog: &mut Backlog) {
        for taken in &mut self.taken.messages {
            backlog.count_attempt(taken);
        }
        self.needs_note = backlog.dead_letters.is_some() && !self.taken.messages.is_empty();
    }

    /// After a failed read, hands out what it has. The next get tries the same read again.
    fn end_early(&mut self, error: Error) -> Result<()> {
        if self.taken.messages.is_empty() || matches!(error, Error::Closed) {
            return Err(error);
        }
        let now = self.consumer.log.clock.now();
        self.consumer.change(|state| {
            self.forget_discarded(&mut state.backlog, Some(&now));
            self.complete(&mut state.backlog);
        });
        if self.taken.messages.is_empty() {
            return Err(error);
        }
        logger::warn!("{}: a batch ends early: {error}", self.consumer);
        Ok(())
    }
}

impl Drop for Gather<'_, '_> {
    #[inline]
    fn drop(&mut self) {
        if !self.is_complete && !self.taken.messages.is_empty() {
            let locate = |Taken { message, spot, .. }: &Taken| {
                let location = spot.map(|spot| Location::new(spot, message));
                (message.id, Remarks { location, reason: None })
            };
            let messages = Vec::from_iter(self.taken.messages.iter().map(locate));
            // After `close` they come back at the next open.
            _ = self.consumer.take_back(self.taken.epoch, messages, Return::Untried);
        }
    }
}

/// Hands out messages into `handed`, which must be empty, until one of `limits` is reached.
/// Returning them instead would copy them once for each layer of futures.
#[inline]
pub(crate) fn get(
    engine: &Arc<Engine>,
    consumer: &Arc<ConsumerCore>,
    limits: Limits,
    caller: Caller,
    handed: &mut Handed<'_>,
) -> impl Future<Output = Result<()>> {
    gather(engine, consumer, limits, Purpose::Take, caller, handed)
}

/// Like [`get`], but it stops at the message with the id `end`, and ignores a pause.
pub(crate) async fn get_before(
    engine: &Arc<Engine>,
    consumer: &Arc<ConsumerCore>,
    limits: Limits,
    end: Id,
    handed: &mut Handed<'_>,
) -> Result<()> {
    gather(engine, consumer, limits, Purpose::TakeBefore(end), Caller::Thread, handed).await
}

#[inline]
pub(super) async fn gather(
    engine: &Arc<Engine>,
    consumer: &Arc<ConsumerCore>,
    limits: Limits,
    purpose: Purpose,
    caller: Caller,
    taken: &mut Handed<'_>,
) -> Result<()> {
    // A batch that holds every message in flight would linger in vain.
    let messages = limits.messages.min(consumer.log.config.max_in_flight);
    let mut gather = Gather {
        consumer,
        limits: Limits { messages, ..limits },
        purpose,
        timeout: Countdown::new(limits.timeout),
        linger: Countdown::new(limits.linger),
        taken,
        is_complete: false,
        bytes: 0,
        discarded: 0,
        needs_note: false,
    };
    let gathered = Getter::new(engine, consumer, caller).run(|locked| gather.step(locked)).await;
    gathered.or_else(|error| gather.end_early(error))?;
    if gather.needs_note {
        consumer.notes.write(consumer);
    }
    gather.is_complete = true;
    Ok(())
}
