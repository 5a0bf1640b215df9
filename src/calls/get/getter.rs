//! The loop of every get: lock the consumer and take a step, then unlock it and do whatever that
//! step needs first, such as a read or a wait.

use std::sync::Arc;
use std::time::Duration;

use crate::age::Now;
use crate::calls::Parts;
use crate::consumer::suspects::Admission;
use crate::consumer::{Candidate, ConsumerCore, ConsumerState, Next};
use crate::error::{Error, Result};
use crate::sync::{Caller, Latch, Waiter};

/// Behind a fast putter, waking a getter for each message would cost that putter more than its
/// writes. So after this many gets without a wait, a getter sleeps briefly instead of waiting.
const GETS_BEFORE_SLEEP: u64 = 8;
const SLEEP: Duration = Duration::from_micros(100);
/// How often a get that waits for a suspect checks whether that has been settled.
const SUSPECT_POLL: Duration = Duration::from_millis(5);

/// The result of one step under the consumer's lock.
pub(super) enum Step<T> {
    Done(T),
    Do(Action),
}

/// What a getter does without the lock, before its next step. Its timeout limits only `Wait`.
pub(super) enum Action {
    Read(ReadInProgress),
    /// Wait for another getter's read, or for a channel to withdraw its offer.
    Follow(Arc<Latch>),
    /// Grow the metadata file for so many scheduled messages.
    SecureRoom(usize),
    /// Wait at most so long for a message.
    Wait(Duration),
    Sleep(Duration),
    Retry,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Take,
    Peek,
    /// A receiver is waiting for the message that a channel has offered.
    Accept,
}

pub(super) enum Found {
    /// With whether it is a suspect, which has to be alone in flight.
    Message(Candidate, bool),
    /// There may be one after this action.
    After(Action),
    Nothing,
}

/// A consumer whose lock is held, for one step.
pub(super) struct Locked<'a> {
    pub parts: &'a Parts,
    consumer: &'a Arc<ConsumerCore>,
    pub state: &'a mut ConsumerState,
    /// Present under `max_age`.
    pub now: Option<Now>,
    /// Present while the queue has suspects. It was counted just before the lock was taken.
    pub is_nothing_in_flight: Option<bool>,
    /// A message is ready, but has to wait until a suspect has been alone in flight.
    waits_for_suspect: bool,
}

impl Locked<'_> {
    #[inline(always)]
    pub fn next(&mut self, purpose: Purpose) -> Result<Found> {
        let state = &mut *self.state;
        if let (Some(offer), Purpose::Take) = (&state.offer, purpose) {
            state.recall_offer();
            return Ok(Found::After(Action::Follow(offer.ended.clone())));
        }
        if state.backlog.is_paused() && purpose != Purpose::Accept {
            state.backlog.catch_up();
            return if state.backlog.is_drained() {
                Err(Error::Closed)
            } else {
                Ok(Found::Nothing)
            };
        }
        Ok(match (state.backlog.next(self.now.as_ref()), self.is_nothing_in_flight) {
            (Next::Ready(next), Some(is_alone)) if purpose != Purpose::Peek => {
                self.admit(next, is_alone, purpose)
            }
            (Next::Ready(next), _) => Found::Message(next, false),
            (Next::OnDisk, _) => Found::After(self.read()),
            (Next::NeedsRoom(messages), _) => Found::After(Action::SecureRoom(messages)),
            (Next::Nothing, _) if state.backlog.is_drained() => return Err(Error::Closed),
            (Next::Nothing, _) => Found::Nothing,
        })
    }

    fn read(&mut self) -> Action {
        if let Some(done) = &self.state.read {
            return Action::Follow(done.clone());
        }
        self.state.read = Some(Arc::default());
        Action::Read(ReadInProgress(self.consumer.clone()))
    }

    /// Applies the rules for [suspects](crate::consumer::suspects) to the next message.
    #[cold]
    fn admit(&mut self, next: Candidate, is_nothing_in_flight: bool, purpose: Purpose) -> Found {
        match self.parts.isolation.admit(self.consumer, self.state, &next, is_nothing_in_flight) {
            Admission::Free => Found::Message(next, false),
            Admission::Alone => Found::Message(next, true),
            Admission::AskAgain => Found::After(Action::Retry),
            Admission::Wait if purpose == Purpose::Accept => Found::Message(next, false),
            Admission::Wait => {
                self.waits_for_suspect = true;
                Found::Nothing
            }
            Admission::Dead => {
                let ConsumerState { dead_letters, backlog, .. } = self.state;
                backlog.take(next);
                dead_letters.iter().for_each(|it| it.suspects.mark_dead(next.message.id, backlog));
                Found::After(Action::Retry)
            }
        }
    }
}

/// A call that may wait for a consumer's next message.
pub(super) struct Getter<'a> {
    parts: &'a Arc<Parts>,
    consumer: &'a Arc<ConsumerCore>,
    caller: Caller,
    /// Its place among the waiting getters, once it has had to wait.
    waiter: Option<Waiter>,
}

impl<'a> Getter<'a> {
    #[inline]
    pub fn new(parts: &'a Arc<Parts>, consumer: &'a Arc<ConsumerCore>, caller: Caller) -> Self {
        Self { parts, consumer, caller, waiter: None }
    }

    /// Calls `step` until it is done, and does what it asks for in between.
    #[inline]
    pub async fn run<T>(
        &mut self,
        mut step: impl FnMut(&mut Locked) -> Result<Step<T>>,
    ) -> Result<T> {
        loop {
            match self.step_under_lock(&mut step)? {
                Step::Done(output) => return Ok(output),
                // Boxed, so that the future of a get that finds its message stays small.
                Step::Do(action) => Box::pin(self.perform(action)).await?,
            }
        }
    }

    #[inline]
    fn step_under_lock<T>(
        &mut self,
        step: &mut impl FnMut(&mut Locked) -> Result<Step<T>>,
    ) -> Result<Step<T>> {
        let (parts, consumer) = (&**self.parts, self.consumer);
        parts.context.directory.check_process()?;
        let now = parts.context.config.max_age.map(|_| parts.context.now());
        now.inspect(|now| parts.retention.expire(now));
        let is_nothing_in_flight =
            parts.isolation.is_active().then(|| parts.consumers.in_flight() == 0);

        let mut state = consumer.lock();
        state.check_open()?;
        state.backlog.release_due();
        let mut locked = Locked {
            parts,
            consumer,
            state: &mut state,
            now,
            is_nothing_in_flight,
            waits_for_suspect: false,
        };
        let mut result = step(&mut locked);
        match &result {
            Ok(Step::Done(_)) => self.stop_waiting(&mut state),
            Ok(Step::Do(Action::Wait(timeout))) => {
                let timeout =
                    if locked.waits_for_suspect { SUSPECT_POLL.min(*timeout) } else { *timeout };
                result = Ok(Step::Do(self.prepare_wait(timeout, &mut state)));
            }
            _ => {}
        }
        consumer.unlock(state, matches!(result, Ok(Step::Done(_))));
        result
    }

    fn prepare_wait(&mut self, timeout: Duration, state: &mut ConsumerState) -> Action {
        if std::mem::take(&mut state.gets_since_wait) >= GETS_BEFORE_SLEEP && self.waiter.is_none()
        {
            return Action::Sleep(timeout.min(SLEEP));
        }
        let Some(ticket) = self.waiter.as_ref().map(Waiter::ticket) else {
            // A put does not take the consumer's lock, so one may have come since the step.
            self.waiter = Some(self.consumer.getters.join(self.caller));
            return Action::Retry;
        };
        // One of the waiting getters wakes when the next retry is due.
        let uptime = || self.parts.context.directory.runtime().uptime();
        state.alarm.take_if(|(keeper, _)| *keeper == ticket);
        let Some(due) = state.unwatched_due(uptime) else { return Action::Wait(timeout) };
        state.alarm = Some((ticket, due));
        Action::Wait(timeout.min(due.saturating_sub(uptime())))
    }

    async fn perform(&self, action: Action) -> Result<()> {
        let (context, caller) = (&self.parts.context, self.caller);
        let runtime = context.directory.runtime();
        match (action, &self.waiter) {
            (Action::Read(read), _) => {
                runtime.run(caller, move || read.0.reader.lock().read_next(&read.0)).await?;
            }
            (Action::Follow(latch), _) => latch.wait(runtime, caller).await,
            (Action::SecureRoom(messages), _) => {
                let (parts, consumer) = (self.parts.clone(), self.consumer.clone());
                let secure = move || parts.checkpointer.lock().secure_room(&consumer, messages);
                runtime.run(caller, secure).await?;
            }
            (Action::Sleep(time), _) => runtime.pause(caller, time).await,
            (Action::Wait(timeout), Some(waiter)) => {
                waiter.wait(timeout).await.map_err(|cause| context.no_thread(cause))?;
            }
            (Action::Wait(_) | Action::Retry, _) => self.consumer.move_dead_letters(),
        }
        Ok(())
    }

    #[inline]
    fn stop_waiting(&mut self, state: &mut ConsumerState) {
        if let Some(waiter) = self.waiter.take() {
            state.alarm.take_if(|(keeper, _)| *keeper == waiter.ticket());
        }
    }
}

/// A getter that fails or is cancelled passes its wake-up on.
impl Drop for Getter<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.waiter.is_some() {
            self.consumer.change(|state| self.stop_waiting(state));
        }
    }
}

/// Other getters wait for this read, instead of making the same one.
pub(super) struct ReadInProgress(Arc<ConsumerCore>);

impl Drop for ReadInProgress {
    fn drop(&mut self) {
        let done = self.0.lock().read.take();
        done.inspect(|done| done.open());
    }
}
