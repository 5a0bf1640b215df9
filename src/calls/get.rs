//! The one get path. Single gets, batches, `peek` and the channel all wait for the next message in
//! the same way, and differ in what they do with it.

use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::Sender;
use smallvec::SmallVec;

use super::Parts;
use crate::age::Now;
use crate::consumer::suspects::{self, Verdict};
use crate::consumer::{Candidate, ConsumerCore, Next, Offer, Return, State, Taken};
use crate::error::{Error, Result};
use crate::message::Message;
use crate::sync::{Caller, Countdown, FOREVER, Latch, Waiter};

/// Behind a fast putter, being woken for each message would cost that putter more than its writes.
/// So the first wait after so many messages is a short sleep that nobody has to end.
const LONG_STREAK: u64 = 8;
const NAP: Duration = Duration::from_micros(100);
/// How often a get looks whether another consumer's suspect has been settled.
const ISOLATION_POLL: Duration = Duration::from_millis(5);

/// Streams and channels wait this long after an error, which the next get would probably meet too.
pub(crate) const ERROR_PAUSE: Duration = Duration::from_millis(100);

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
pub(crate) struct Handed {
    pub messages: SmallVec<[Taken; 1]>,
    pub epoch: u32,
}

/// What a getter does after a look at the consumer.
enum Step<T> {
    Done(T),
    Blocked(Obstacle),
    /// Wait at most so long for a message.
    Wait(Duration),
}

/// What stands between a getter and a message that may be there. No timeout applies to these.
enum Obstacle {
    OnDisk,
    /// Another caller's read, or a channel's offer.
    Behind(Arc<Latch>),
    NeedsRoom(usize),
    LookAgain,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Take,
    Peek,
    /// A receiver is waiting for the message that a channel has offered.
    Accept,
}

/// One look at a consumer, under its lock.
struct Look<'a> {
    parts: &'a Parts,
    consumer: &'a ConsumerCore,
    state: &'a mut State,
    /// Present under `max_age`.
    now: Option<Now>,
    /// Present while there are suspects: whether nothing in the queue was in flight just before.
    is_quiet: Option<bool>,
    /// A message is ready, but has to wait for a suspect, or is one.
    is_held_back: bool,
}

enum Found {
    /// With whether it is a suspect, which has to be alone in flight.
    Message(Candidate, bool),
    Blocked(Obstacle),
    Nothing,
}

impl Look<'_> {
    #[inline]
    fn next(&mut self, purpose: Purpose) -> Result<Found> {
        let state = &mut *self.state;
        if let (Some(offer), Purpose::Take) = (&state.offer, purpose) {
            state.recall_offer();
            return Ok(Found::Blocked(Obstacle::Behind(offer.ended.clone())));
        }
        if state.backlog.is_paused() && purpose != Purpose::Accept {
            state.backlog.catch_up();
            return if state.backlog.is_drained() {
                Err(Error::Closed)
            } else {
                Ok(Found::Nothing)
            };
        }
        let candidate = match state.backlog.next(self.now.as_ref()) {
            Next::Ready(candidate) => candidate,
            Next::OnDisk => return Ok(Found::Blocked(Obstacle::OnDisk)),
            Next::NeedsRoom(messages) => return Ok(Found::Blocked(Obstacle::NeedsRoom(messages))),
            Next::Nothing if state.backlog.is_drained() => return Err(Error::Closed),
            Next::Nothing => return Ok(Found::Nothing),
        };
        let Some(is_quiet) = self.is_quiet.filter(|_| purpose != Purpose::Peek) else {
            return Ok(Found::Message(candidate, false));
        };
        Ok(match self.parts.isolation.judge(self.consumer, state, &candidate, is_quiet) {
            Verdict::Free => Found::Message(candidate, false),
            Verdict::Alone => Found::Message(candidate, true),
            Verdict::AskAgain => Found::Blocked(Obstacle::LookAgain),
            Verdict::Wait if purpose == Purpose::Accept => Found::Message(candidate, false),
            Verdict::Wait => {
                self.is_held_back = true;
                Found::Nothing
            }
            Verdict::Dead => {
                state.backlog.take(candidate);
                let State { dead_letters, backlog, .. } = state;
                dead_letters
                    .iter()
                    .for_each(|it| it.suspects.convict(candidate.message.id, backlog));
                Found::Blocked(Obstacle::LookAgain)
            }
        })
    }
}

/// A call that may wait for a consumer's next message.
struct Getter<'a> {
    parts: &'a Arc<Parts>,
    consumer: &'a Arc<ConsumerCore>,
    caller: Caller,
    /// Its place among the waiting getters, once it has had to wait.
    waiter: Option<Waiter>,
}

/// What a getter does once it has let go of the lock.
enum Action {
    Read(ReadInProgress),
    Behind(Arc<Latch>),
    SecureRoom(usize),
    Nap(Duration),
    Wait(Duration),
    LookAgain,
}

impl<'a> Getter<'a> {
    #[inline]
    fn new(parts: &'a Arc<Parts>, consumer: &'a Arc<ConsumerCore>, caller: Caller) -> Self {
        Self { parts, consumer, caller, waiter: None }
    }

    /// Calls `step` until it is done, and does what it asks for in between.
    #[inline]
    async fn run<T>(&mut self, mut step: impl FnMut(&mut Look) -> Result<Step<T>>) -> Result<T> {
        loop {
            match self.look(&mut step)? {
                Ok(output) => return Ok(output),
                // Boxed, so that the future of a get that finds its message stays small.
                Err(action) => Box::pin(self.perform(action)).await?,
            }
        }
    }

    #[inline]
    fn look<T>(
        &mut self,
        step: &mut impl FnMut(&mut Look) -> Result<Step<T>>,
    ) -> Result<Result<T, Action>> {
        let (parts, consumer) = (&**self.parts, &**self.consumer);
        let now = parts.context.config.max_age.map(|_| parts.context.now());
        now.inspect(|now| parts.retention.expire(now));
        let is_quiet = parts.isolation.is_active().then(|| parts.consumers.in_flight() == 0);

        let mut state = consumer.lock();
        state.check_open()?;
        state.backlog.release_due();
        let mut look =
            Look { parts, consumer, state: &mut state, now, is_quiet, is_held_back: false };
        let (step, is_held_back) = (step(&mut look), look.is_held_back);
        let next = step.map(|step| match step {
            Step::Done(output) => {
                self.leave_line(&mut state);
                Ok(output)
            }
            Step::Blocked(obstacle) => Err(self.overcome(obstacle, &mut state)),
            Step::Wait(timeout) if is_held_back => {
                Err(self.wait(timeout.min(ISOLATION_POLL), &mut state))
            }
            Step::Wait(timeout) => Err(self.wait(timeout, &mut state)),
        });
        consumer.unlock(state, matches!(next, Ok(Ok(_))));
        next
    }

    fn overcome(&self, obstacle: Obstacle, state: &mut State) -> Action {
        match (obstacle, &state.read) {
            (Obstacle::OnDisk, Some(done)) => Action::Behind(done.clone()),
            (Obstacle::OnDisk, None) => {
                state.read = Some(Arc::default());
                Action::Read(ReadInProgress(self.consumer.clone()))
            }
            (Obstacle::Behind(latch), _) => Action::Behind(latch),
            (Obstacle::NeedsRoom(messages), _) => Action::SecureRoom(messages),
            (Obstacle::LookAgain, _) => Action::LookAgain,
        }
    }

    fn wait(&mut self, timeout: Duration, state: &mut State) -> Action {
        if std::mem::take(&mut state.streak) >= LONG_STREAK && self.waiter.is_none() {
            return Action::Nap(timeout.min(NAP));
        }
        let Some(ticket) = self.waiter.as_ref().map(Waiter::ticket) else {
            // A put does not take this lock, so one may have come since the look.
            self.waiter = Some(self.consumer.getters.join(self.caller));
            return Action::LookAgain;
        };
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
            (Action::Behind(latch), _) => latch.wait(runtime, caller).await,
            (Action::SecureRoom(messages), _) => {
                let (parts, consumer) = (self.parts.clone(), self.consumer.clone());
                let secure = move || parts.checkpointer.lock().secure_room(&consumer, messages);
                runtime.run(caller, secure).await?;
            }
            (Action::Nap(time), _) => runtime.pause(caller, time).await,
            (Action::Wait(timeout), Some(waiter)) => {
                waiter.wait(timeout).await.map_err(|cause| context.no_thread(cause))?;
            }
            (Action::Wait(_) | Action::LookAgain, _) => self.consumer.move_dead_letters(),
        }
        Ok(())
    }

    #[inline]
    fn leave_line(&mut self, state: &mut State) {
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
            self.consumer.change(|state| self.leave_line(state));
        }
    }
}

/// Other getters wait for this read, instead of making the same one.
struct ReadInProgress(Arc<ConsumerCore>);

impl Drop for ReadInProgress {
    fn drop(&mut self) {
        let done = self.0.lock().read.take();
        done.inspect(|done| done.open());
    }
}

/// A batch that is being gathered. Its attempts count only once it is complete, and if it is
/// dropped before that, it consumes nothing.
struct Gather<'a> {
    consumer: &'a ConsumerCore,
    limits: Limits,
    purpose: Purpose,
    timeout: Countdown,
    linger: Countdown,
    taken: Handed,
    bytes: usize,
    /// How many messages had been discarded as of the last look.
    discarded: u64,
    needs_note: bool,
}

impl Gather<'_> {
    #[inline]
    fn step(&mut self, look: &mut Look) -> Result<Step<()>> {
        self.forget_discarded(look.state);
        let Limits { messages, bytes, .. } = self.limits;
        while self.taken.messages.is_empty()
            || (self.taken.messages.len() < messages && self.bytes < bytes)
        {
            let is_first = self.taken.messages.is_empty();
            match look.next(self.purpose)? {
                Found::Message(next, is_suspect) => {
                    // One bad message must not take a whole batch to the dead-letter queue.
                    let goes_alone = is_suspect || look.state.backlog.is_last_try(&next);
                    if !is_first && (goes_alone || self.bytes + next.len > bytes) {
                        break;
                    }
                    let state = &mut *look.state;
                    self.taken.messages.extend(state.backlog.take(next));
                    (self.bytes, state.streak) = (self.bytes + next.len, state.streak + 1);
                    if let Some(dead_letters) = state.dead_letters.as_mut().filter(|_| is_suspect) {
                        dead_letters.suspects.isolate(next.message.id);
                    }
                    if goes_alone {
                        break;
                    }
                }
                Found::Blocked(obstacle) => return Ok(Step::Blocked(obstacle)),
                Found::Nothing => {
                    let runtime = look.parts.context.directory.runtime();
                    // A suspect may be waiting for this batch to leave flight.
                    let timeout = match is_first {
                        true => self.timeout.remaining(runtime),
                        false
                            if look.state.backlog.has_no_more_to_read()
                                || look.is_quiet.is_some() =>
                        {
                            None
                        }
                        false => self.linger.remaining(runtime),
                    };
                    let Some(timeout) = timeout else { break };
                    return Ok(Step::Wait(timeout));
                }
            }
        }
        self.complete(look.state);
        Ok(Step::Done(()))
    }

    /// `clear`, retention or a seek may have removed messages since they were taken.
    #[inline]
    fn forget_discarded(&mut self, State { backlog, .. }: &State) {
        let discarded = backlog.counters.losses.total();
        let has_sought = std::mem::replace(&mut self.taken.epoch, backlog.epoch) != backlog.epoch;
        if (std::mem::replace(&mut self.discarded, discarded) != discarded || has_sought)
            && !self.taken.messages.is_empty()
        {
            self.taken
                .messages
                .retain(|taken| !has_sought && backlog.unacked().contains(taken.message.id));
            self.bytes = self.taken.messages.iter().map(|taken| taken.message.len()).sum();
        }
    }

    #[inline]
    fn complete(&mut self, state: &mut State) {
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
        if !self.taken.messages.is_empty() {
            let messages = self.taken.messages.iter().map(|taken| (taken.message.id, None));
            // After `close` they come back at the next open.
            _ = self.consumer.take_back(self.taken.epoch, messages, Return::Untried);
        }
    }
}

/// Hands out messages until one of `limits` is reached.
#[inline]
pub(crate) fn get<'a>(
    parts: &'a Arc<Parts>,
    consumer: &'a Arc<ConsumerCore>,
    limits: Limits,
    caller: Caller,
) -> impl Future<Output = Result<Handed>> {
    gather(parts, consumer, limits, Purpose::Take, caller)
}

#[inline]
async fn gather(
    parts: &Arc<Parts>,
    consumer: &Arc<ConsumerCore>,
    limits: Limits,
    purpose: Purpose,
    caller: Caller,
) -> Result<Handed> {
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
        taken: Handed::default(),
        bytes: 0,
        discarded: 0,
        needs_note: false,
    };
    let gathered = Getter::new(parts, consumer, caller).run(|look| gather.step(look)).await;
    gathered.or_else(|error| gather.end_early(error))?;
    if gather.needs_note {
        suspects::write_note(consumer);
    }
    Ok(std::mem::take(&mut gather.taken))
}

pub(crate) async fn peek(
    parts: &Arc<Parts>,
    consumer: &Arc<ConsumerCore>,
) -> Result<Option<Message>> {
    let step = |look: &mut Look| {
        Ok(match look.next(Purpose::Peek)? {
            Found::Message(next, _) => Step::Done(look.state.backlog.copy(next)),
            Found::Blocked(obstacle) => Step::Blocked(obstacle),
            Found::Nothing => Step::Done(None),
        })
    };
    Getter::new(parts, consumer, Caller::Thread).run(step).await
}

/// A promise that no other get takes the next message, so that a channel can wait for a receiver
/// before it takes the message itself. A get that needs it signals a recall, and waits until this
/// is dropped. Nothing else waits for it.
pub(crate) struct Offered<'a> {
    parts: &'a Arc<Parts>,
    consumer: &'a Arc<ConsumerCore>,
    copy: Option<Taken>,
    /// After this the message has expired.
    pub valid_for: Duration,
}

/// Waits until there is a message to offer.
pub(crate) async fn offer<'a>(
    parts: &'a Arc<Parts>,
    consumer: &'a Arc<ConsumerCore>,
    recall: &Sender<()>,
) -> Result<Offered<'a>> {
    let step = |look: &mut Look| {
        Ok(match look.next(Purpose::Take)? {
            Found::Message(next, _) => {
                look.state.offer = Some(Offer { recall: recall.clone(), ended: Arc::default() });
                let (backlog, attempts) =
                    (&look.state.backlog, next.message.attempts.saturating_add(1));
                let copy =
                    backlog.copy(next).map(|message| Taken { message, offset: None, attempts });
                let valid_for =
                    backlog.time_to_expiry(next.message, look.now.as_ref()).unwrap_or(FOREVER);
                Step::Done(Offered { parts, consumer, copy, valid_for })
            }
            Found::Blocked(obstacle) => Step::Blocked(obstacle),
            Found::Nothing => Step::Wait(FOREVER),
        })
    };
    Getter::new(parts, consumer, Caller::Thread).run(step).await
}

impl Offered<'_> {
    /// Takes whatever is next by now. If everything has been discarded since the receiver came, it
    /// gets the message that it was offered, as if that had been in flight by then.
    pub async fn accept(mut self) -> Result<Handed> {
        let limits = Limits::one(Duration::ZERO);
        let mut handed =
            gather(self.parts, self.consumer, limits, Purpose::Accept, Caller::Thread).await?;
        if handed.messages.is_empty() {
            handed.messages.extend(self.copy.take());
            // Settling it has no effect.
            handed.epoch = handed.epoch.wrapping_sub(1);
        }
        Ok(handed)
    }
}

impl Drop for Offered<'_> {
    fn drop(&mut self) {
        let offer = self.consumer.change(|state| state.offer.take());
        offer.inspect(|offer| offer.ended.open());
    }
}
