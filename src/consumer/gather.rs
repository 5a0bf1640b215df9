//! Takes messages until a batch is complete.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use super::get::{Action, Found, Getter, Locked, Purpose, Step};
use super::{Backlog, ConsumerCore, Location, Remarks, Return, Taken};
use crate::delivery::Delivery;
use crate::engine::Engine;
use crate::error::{Error, Result};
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

/// A batch that is being gathered. Its attempts count only once it is complete, and if it is
/// dropped before that, it consumes nothing.
struct Gather<'a> {
    consumer: &'a ConsumerCore,
    limits: Limits,
    purpose: Purpose,
    timeout: Countdown,
    linger: Countdown,
    is_unwanted: Option<&'a AtomicBool>,
    taken: Vec<Taken>,
    /// The consumer's epoch as of the last step.
    epoch: u64,
    bytes: usize,
    /// How many messages had been discarded as of the last step.
    discarded: u64,
}

impl Gather<'_> {
    fn step(&mut self, locked: &mut Locked) -> Result<Step<()>> {
        if self.is_unwanted.is_some_and(|is_unwanted| is_unwanted.load(Relaxed)) {
            return Err(Error::Closed);
        }
        self.forget_discarded(&mut locked.state.backlog, locked.now.as_ref());
        let Limits { messages, bytes, .. } = self.limits;
        while self.taken.is_empty() || (self.taken.len() < messages && self.bytes < bytes) {
            let is_first = self.taken.is_empty();
            let timeout = match locked.next(self.purpose)? {
                Found::Message(next) if matches!(self.purpose, Purpose::TakeBefore(end) if next.record.id >= end) =>
                {
                    break;
                }
                Found::Message(next) => {
                    let goes_alone = locked.state.backlog.goes_alone(&next);
                    if !is_first && (goes_alone || self.bytes + next.len > bytes) {
                        break;
                    }
                    self.taken.extend(locked.take(next));
                    self.bytes += next.len;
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
    fn forget_discarded(&mut self, backlog: &mut Backlog, now: Option<&Now>) {
        let epoch = std::mem::replace(&mut self.epoch, backlog.epochs.current());
        if now.is_some() {
            for Taken { message, .. } in &self.taken {
                let is_expired =
                    backlog.time_to_expiry(message.id, message.time, now) == Some(Duration::ZERO);
                if is_expired && backlog.epochs.is_valid(epoch, message.id) {
                    backlog.expire(message.id);
                }
            }
        }
        let discarded = backlog.counters.losses.total();
        let has_changed =
            std::mem::replace(&mut self.discarded, discarded) != discarded || epoch != self.epoch;
        if has_changed && !self.taken.is_empty() {
            let is_held =
                |id| backlog.epochs.is_valid(epoch, id) && backlog.states.state(id).is_some();
            self.taken.retain(|taken| is_held(taken.message.id));
            self.bytes = self.taken.iter().map(|taken| taken.message.len()).sum();
        }
    }

    fn complete(&mut self, backlog: &mut Backlog) {
        for taken in &mut self.taken {
            backlog.count_attempt(taken);
        }
    }

    /// After a failed read, hands out what it has. The next get tries the same read again.
    fn end_early(&mut self, error: Error) -> Result<()> {
        if self.taken.is_empty() || matches!(error, Error::Closed) {
            return Err(error);
        }
        let now = self.consumer.log.clock.now();
        let mut state = self.consumer.lock();
        self.forget_discarded(&mut state.backlog, Some(&now));
        self.complete(&mut state.backlog);
        self.consumer.unlock_after_get(state);
        if self.taken.is_empty() {
            return Err(error);
        }
        logger::warn!("{}: a batch ends early: {error}", self.consumer);
        Ok(())
    }
}

impl Drop for Gather<'_> {
    fn drop(&mut self) {
        if !self.taken.is_empty() {
            let locate = |Taken { message, spot, .. }: &Taken| {
                let location = spot.map(|spot| Location::new(spot, message));
                (message.id, Remarks { location, reason: None })
            };
            let messages = Vec::from_iter(self.taken.iter().map(locate));
            // After `close` they come back at the next open.
            _ = self.consumer.take_back(self.epoch, messages, Return::Untried);
        }
    }
}

/// Hands out messages until one of `limits` is reached. If `is_unwanted` is set, and the consumer's
/// getters are woken, it ends with `Closed`.
pub(crate) async fn get_batch(
    engine: &Arc<Engine>,
    consumer: &Arc<ConsumerCore>,
    limits: Limits,
    purpose: Purpose,
    caller: Caller,
    is_unwanted: Option<&AtomicBool>,
) -> Result<Vec<Delivery>> {
    // A batch that holds every message in flight would linger in vain.
    let messages = limits.messages.min(consumer.log.config.max_in_flight);
    let mut gather = Gather {
        consumer,
        limits: Limits { messages, ..limits },
        purpose,
        timeout: Countdown::new(limits.timeout),
        linger: Countdown::new(limits.linger),
        is_unwanted,
        taken: Vec::new(),
        epoch: 0,
        bytes: 0,
        discarded: 0,
    };
    let gathered = Getter::new(engine, consumer, caller).run(|locked| gather.step(locked)).await;
    gathered.or_else(|error| gather.end_early(error))?;
    Ok(gather.taken.drain(..).map(|taken| Delivery::new(consumer, gather.epoch, taken)).collect())
}
