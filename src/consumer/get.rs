//! The loop of every get: lock the consumer and take a step, then unlock it and do whatever that
//! step needs first, such as a read or a wait. Single gets, batches, `peek` and channels differ only
//! in their steps.

use std::sync::Arc;
use std::time::Duration;

use super::next::{Candidate, Next, Taken};
use super::{ConsumerCore, ConsumerState, reader};
use crate::delivery::Delivery;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::format::position::Id;
use crate::message::Message;
use crate::sys::{self, Caller, Countdown, Latch, Now, Waiter, block_on};

/// Behind a fast putter, waking a getter for each message would cost that putter more than its
/// writes. So after this many gets without a wait, a getter sleeps briefly instead of waiting.
const GETS_BEFORE_SLEEP: u64 = 8;
const SLEEP: Duration = Duration::from_micros(100);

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
    /// Make room in the metadata for more records.
    Grow,
    /// Wait at most so long for a message.
    Wait(Duration),
    Sleep(Duration),
    Retry,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Take,
    Peek,
    /// A receiver is waiting for the message that a channel has offered.
    Accept,
    /// A redrive takes the messages below this id, even during a pause.
    TakeBefore(Id),
}

pub(super) enum Found {
    Message(Candidate),
    /// There may be one after this action.
    After(Action),
    /// There is one, but not until the consumer holds nothing.
    BehindSuspect,
    Nothing,
}

/// A consumer whose lock is held, for one step.
pub(super) struct Locked<'a> {
    consumer: &'a Arc<ConsumerCore>,
    pub state: &'a mut ConsumerState,
    /// Present under `max_age`.
    pub now: Option<Now>,
}

impl Locked<'_> {
    #[inline(always)]
    pub fn next(&mut self, purpose: Purpose) -> Result<Found> {
        let state = &mut *self.state;
        if let (Some(offer), Purpose::Take | Purpose::TakeBefore(_)) = (&state.offer, purpose) {
            state.recall_offer();
            return Ok(Found::After(Action::Follow(offer.ended.clone())));
        }
        let next = if state.backlog.is_paused() && matches!(purpose, Purpose::Take | Purpose::Peek)
        {
            state.backlog.catch_up();
            Next::Nothing
        } else {
            state.backlog.next(self.now.as_ref())
        };
        Ok(match next {
            Next::Ready(candidate) => Found::Message(candidate),
            Next::OnDisk => Found::After(self.read()),
            Next::NeedsRoom => Found::After(Action::Grow),
            Next::BehindSuspect => Found::BehindSuspect,
            Next::Nothing if state.backlog.is_drained() => return Err(Error::Closed),
            Next::Nothing => Found::Nothing,
        })
    }

    #[inline(always)]
    pub fn take(&mut self, next: Candidate) -> Option<Taken> {
        self.state.gets_since_wait += 1;
        self.state.backlog.take(next)
    }

    fn read(&mut self) -> Action {
        if let Some(done) = &self.state.read {
            return Action::Follow(done.clone());
        }
        self.state.read = Some(Arc::default());
        Action::Read(ReadInProgress(self.consumer.clone()))
    }
}

/// A call that may wait for a consumer's next message.
pub(super) struct Getter<'a> {
    engine: &'a Arc<Engine>,
    consumer: &'a Arc<ConsumerCore>,
    caller: Caller,
    /// Its place among the waiting getters, once it has had to wait.
    waiter: Option<Waiter>,
}

impl<'a> Getter<'a> {
    #[inline]
    pub fn new(engine: &'a Arc<Engine>, consumer: &'a Arc<ConsumerCore>, caller: Caller) -> Self {
        Self { engine, consumer, caller, waiter: None }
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

    /// The same for a thread. A future would keep the step's state in memory instead of in registers.
    #[inline(always)]
    pub fn block<T>(&mut self, mut step: impl FnMut(&mut Locked) -> Result<Step<T>>) -> Result<T> {
        loop {
            match self.step_under_lock(&mut step)? {
                Step::Done(output) => return Ok(output),
                Step::Do(action) => block_on(self.perform(action))?,
            }
        }
    }

    #[inline(always)]
    fn step_under_lock<T>(
        &mut self,
        step: &mut impl FnMut(&mut Locked) -> Result<Step<T>>,
    ) -> Result<Step<T>> {
        let (consumer, log) = (self.consumer, &self.consumer.log);
        log.directory.check_process()?;
        let now = log.config.max_age.map(|_| log.clock.now());
        let mut state = consumer.lock();
        state.check_open()?;
        state.backlog.release_due();
        match step(&mut Locked { consumer, state: &mut state, now }) {
            Ok(Step::Done(output)) => {
                self.waiter = None;
                consumer.unlock_after_get(state);
                Ok(Step::Done(output))
            }
            Ok(Step::Do(Action::Wait(timeout))) => {
                let action = self.prepare_wait(timeout, &mut state);
                consumer.unlock(state, false);
                Ok(Step::Do(action))
            }
            other => {
                consumer.unlock(state, false);
                other
            }
        }
    }

    fn prepare_wait(&mut self, timeout: Duration, state: &mut ConsumerState) -> Action {
        let was_busy = std::mem::take(&mut state.gets_since_wait) >= GETS_BEFORE_SLEEP;
        match self.waiter {
            Some(_) => Action::Wait(timeout),
            None if was_busy => Action::Sleep(timeout.min(SLEEP)),
            None => {
                // A put does not take the consumer's lock, so one may have come since the step.
                self.waiter = Some(self.consumer.getters.join(self.caller));
                Action::Retry
            }
        }
    }

    async fn perform(&self, action: Action) -> Result<()> {
        let (lane, caller) = (&self.consumer.lane, self.caller);
        let runtime = self.consumer.log.directory.runtime();
        match (action, &self.waiter) {
            (Action::Read(read), _) => {
                let engine = self.engine.clone();
                lane.run(caller, move || reader::read_next(&engine, &read.0)).await?;
            }
            (Action::Follow(latch), _) => latch.wait(runtime, caller).await,
            (Action::Grow, _) => {
                let (engine, consumer) = (self.engine.clone(), self.consumer.clone());
                let grow = move || engine.files().grow_room(&consumer, 1);
                if let Some(compaction) = lane.run(caller, grow).await? {
                    compaction.wait(runtime, caller).await;
                }
            }
            (Action::Sleep(time), _) => sys::sleep(runtime, caller, time).await,
            (Action::Wait(timeout), Some(waiter)) => waiter.wait(timeout).await,
            (Action::Wait(_) | Action::Retry, _) => {}
        }
        Ok(())
    }
}

/// A getter that fails or is cancelled passes its wake-up on.
impl Drop for Getter<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.waiter.is_some() {
            self.consumer.change(|_| self.waiter = None);
        }
    }
}

/// Other getters wait for this read, instead of making the same one.
pub(super) struct ReadInProgress(Arc<ConsumerCore>);

impl Drop for ReadInProgress {
    fn drop(&mut self) {
        let done = self.0.lock().read.take();
        if let Some(done) = done {
            done.open();
        }
    }
}

/// The step of a get of one message. It gives `None` if there is none within `timeout`.
#[inline(always)]
pub(super) fn one(
    timeout: Duration,
    purpose: Purpose,
) -> impl FnMut(&mut Locked) -> Result<Step<Option<Delivery>>> {
    let mut timeout = Countdown::new(timeout);
    #[inline(always)]
    move |locked| {
        Ok(match locked.next(purpose)? {
            Found::Message(next) => {
                let Some(mut taken) = locked.take(next) else { return Ok(Step::Do(Action::Retry)) };
                let backlog = &mut locked.state.backlog;
                backlog.count_attempt(&mut taken);
                Step::Done(Some(Delivery::new(locked.consumer, backlog.epochs.current(), taken)))
            }
            Found::After(action) => Step::Do(action),
            Found::BehindSuspect | Found::Nothing => {
                let remaining = timeout.remaining(locked.consumer.log.directory.runtime());
                remaining.map_or(Step::Done(None), |time| Step::Do(Action::Wait(time)))
            }
        })
    }
}

#[cfg(feature = "async")]
pub(crate) async fn get_async(
    engine: &Arc<Engine>,
    consumer: &Arc<ConsumerCore>,
) -> Result<Delivery> {
    let step = one(sys::FOREVER, Purpose::Take);
    Getter::new(engine, consumer, Caller::Task).run(step).await?.ok_or(Error::Closed)
}

pub(super) fn peek(engine: &Arc<Engine>, consumer: &Arc<ConsumerCore>) -> Result<Option<Message>> {
    let step = |locked: &mut Locked| {
        Ok(match locked.next(Purpose::Peek)? {
            Found::Message(next) => Step::Done(locked.state.backlog.copy(next)),
            Found::After(action) => Step::Do(action),
            Found::BehindSuspect | Found::Nothing => Step::Done(None),
        })
    };
    Getter::new(engine, consumer, Caller::Thread).block(step)
}
