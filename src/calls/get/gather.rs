//! Takes messages until a batch is complete. A single get is a batch of one.

use std::sync::Arc;

use super::getter::{Action, Found, Getter, Locked, Purpose, Step};
use super::{Handed, Limits};
use crate::calls::Parts;
use crate::consumer::{ConsumerCore, ConsumerState, Return, suspects};
use crate::error::{Error, Result};
use crate::sync::{Caller, Countdown};

/// A batch that is being gathered. Its attempts count only once it is complete, and if it is
/// dropped before that, it consumes nothing.
struct Gather<'a> {
    consumer: &'a ConsumerCore,
    limits: Limits,
    purpose: Purpose,
    timeout: Countdown,
    linger: Countdown,
    taken: &'a mut Handed,
    is_complete: bool,
    bytes: usize,
    /// How many messages had been discarded as of the last step.
    discarded: u64,
    needs_note: bool,
}

impl Gather<'_> {
    #[inline]
    fn step(&mut self, locked: &mut Locked) -> Result<Step<()>> {
        self.forget_discarded(locked.state);
        let Limits { messages, bytes, .. } = self.limits;
        while self.taken.messages.is_empty()
            || (self.taken.messages.len() < messages && self.bytes < bytes)
        {
            let is_first = self.taken.messages.is_empty();
            match locked.next(self.purpose)? {
                Found::Message(next, is_suspect) => {
                    // One bad message must not take a whole batch to the dead-letter queue.
                    let goes_alone = is_suspect || locked.state.backlog.is_last_try(&next);
                    if !is_first && (goes_alone || self.bytes + next.len > bytes) {
                        break;
                    }
                    let state = &mut *locked.state;
                    if let Some(taken) = state.backlog.take(next) {
                        self.taken.messages.push(taken);
                    }
                    (self.bytes, state.gets_since_wait) =
                        (self.bytes + next.len, state.gets_since_wait + 1);
                    if let Some(dead_letters) = state.dead_letters.as_mut().filter(|_| is_suspect) {
                        dead_letters.suspects.isolate(next.message.id);
                    }
                    if goes_alone {
                        break;
                    }
                }
                Found::After(action) => return Ok(Step::Do(action)),
                Found::Nothing => {
                    let runtime = locked.parts.context.directory.runtime();
                    // A suspect may be waiting for this batch to leave flight.
                    let timeout = match is_first {
                        true => self.timeout.remaining(runtime),
                        false
                            if locked.state.backlog.has_no_more_to_read()
                                || locked.is_nothing_in_flight.is_some() =>
                        {
                            None
                        }
                        false => self.linger.remaining(runtime),
                    };
                    let Some(timeout) = timeout else { break };
                    return Ok(Step::Do(Action::Wait(timeout)));
                }
            }
        }
        self.complete(locked.state);
        Ok(Step::Done(()))
    }

    /// `clear`, retention or a seek may have removed messages since they were taken.
    #[inline]
    fn forget_discarded(&mut self, ConsumerState { backlog, .. }: &ConsumerState) {
        let discarded = backlog.counters.losses.total();
        let epoch = std::mem::replace(&mut self.taken.epoch, backlog.epochs.current());
        let has_sought = epoch != self.taken.epoch;
        if (std::mem::replace(&mut self.discarded, discarded) != discarded || has_sought)
            && !self.taken.messages.is_empty()
        {
            let is_held = |id| backlog.epochs.is_valid(epoch, id) && backlog.unacked().contains(id);
            self.taken.messages.retain(|taken| is_held(taken.message.id));
            self.bytes = self.taken.messages.iter().map(|taken| taken.message.len()).sum();
        }
    }

    #[inline]
    fn complete(&mut self, state: &mut ConsumerState) {
        self.taken.messages.iter_mut().for_each(|taken| state.backlog.count_attempt(taken));
        self.needs_note = state.dead_letters.is_some() && !self.taken.messages.is_empty();
    }

    /// After a failed read, hands out what it has. The next get tries the same read again.
    fn end_early(&mut self, error: Error) -> Result<()> {
        if self.taken.messages.is_empty() || matches!(error, Error::Closed) {
            return Err(error);
        }
        self.consumer.change(|state| {
            self.forget_discarded(state);
            self.complete(state);
        });
        if self.taken.messages.is_empty() {
            return Err(error);
        }
        log::warn!("{}: a batch ends early: {error}", self.consumer);
        Ok(())
    }
}

impl Drop for Gather<'_> {
    #[inline]
    fn drop(&mut self) {
        if !self.is_complete && !self.taken.messages.is_empty() {
            let messages = self.taken.messages.iter().map(|taken| (taken.message.id, None));
            // After `close` they come back at the next open.
            _ = self.consumer.take_back(self.taken.epoch, messages, Return::Untried);
        }
    }
}

#[inline]
pub(super) async fn gather(
    parts: &Arc<Parts>,
    consumer: &Arc<ConsumerCore>,
    limits: Limits,
    purpose: Purpose,
    caller: Caller,
    taken: &mut Handed,
) -> Result<()> {
    let mut gather = Gather {
        consumer,
        // A batch that holds every message in flight would linger in vain.
        limits: Limits {
            messages: limits.messages.min(parts.context.config.max_in_flight),
            ..limits
        },
        purpose,
        timeout: Countdown::new(limits.timeout),
        linger: Countdown::new(limits.linger),
        taken,
        is_complete: false,
        bytes: 0,
        discarded: 0,
        needs_note: false,
    };
    let gathered = Getter::new(parts, consumer, caller).run(|locked| gather.step(locked)).await;
    gathered.or_else(|error| gather.end_early(error))?;
    if gather.needs_note {
        suspects::write_note(consumer);
    }
    gather.is_complete = true;
    Ok(())
}
