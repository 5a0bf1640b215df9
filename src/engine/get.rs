//! The one get path. Single gets, batches, `peek` and the channel all wait for the front message
//! in the same way, and differ in what they do with it.

use std::time::Duration;

use crossbeam_channel::Sender;
use event_listener::Event;

use super::Engine;
use super::operation::{Chore, Countdown, FOREVER, Operation, Step};
use crate::error::Result;
use crate::format::position::Timestamp;
use crate::message::Message;
use crate::state::State;
use crate::state::backlog::{Fetch, Front, Next};
use crate::state::losses::Losses;

const LONG_RUN: u64 = 8;
const NAP: Duration = Duration::from_micros(100);

/// A message that has been handed out, and how often that has happened.
pub(crate) type Taken = (Message, u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Limits {
    pub messages: usize,
    pub bytes: usize,
    /// For more messages, from the first.
    pub linger: Duration,
    /// For the first message.
    pub timeout: Duration,
}

/// Hands out a batch.
pub(crate) struct Gather<'a> {
    engine: &'a Engine,
    limits: Limits,
    timeout: Countdown,
    linger: Countdown,
    /// Their attempts count only once the batch is complete.
    taken: Vec<Message>,
    bytes: usize,
    /// As of the last step, to notice when some of `taken` may have been removed.
    losses: Losses,
}

impl<'a> Gather<'a> {
    pub fn new(engine: &'a Engine, limits: Limits) -> Self {
        // A batch that holds every message in flight would linger in vain.
        let limits =
            Limits { messages: limits.messages.min(engine.config.max_in_flight), ..limits };
        let (timeout, linger) = (Countdown::new(limits.timeout), Countdown::new(limits.linger));
        Self {
            engine,
            limits,
            timeout,
            linger,
            taken: Vec::new(),
            bytes: 0,
            losses: Losses::default(),
        }
    }

    fn gather(&mut self, state: &mut State) -> Result<Step<Vec<Taken>>> {
        let engine = self.engine;
        state.check_open()?;
        let cutoff = engine.catch_up(state);
        if std::mem::replace(&mut self.losses, state.losses()) != self.losses {
            self.taken.retain(|message| state.backlog.is_pending(message.id));
            self.bytes = self.taken.iter().map(|message| message.len()).sum();
        }
        while self.taken.is_empty()
            || (self.taken.len() < self.limits.messages && self.bytes < self.limits.bytes)
        {
            match state.front(cutoff)? {
                Front::InMemory(next) => {
                    if self.bytes + next.len > self.limits.bytes && !self.taken.is_empty() {
                        break;
                    }
                    self.bytes += next.len;
                    self.taken.extend(state.take(next));
                }
                Front::OnDisk(fetch) => return Ok(engine.fetch(fetch)),
                Front::Nothing => {
                    let patience = match self.taken.is_empty() {
                        true => self.timeout.remaining(engine),
                        false if state.has_no_more_to_read() => None,
                        false => self.linger.remaining(engine),
                    };
                    let Some(patience) = patience else { break };
                    return Ok(engine.await_front(state, patience));
                }
            }
        }
        Ok(Step::Done(self.deliver(state)))
    }

    fn deliver(&mut self, state: &mut State) -> Vec<Taken> {
        self.taken.drain(..).filter_map(|message| state.deliver(message)).collect()
    }
}

impl Operation for Gather<'_> {
    type Output = Vec<Taken>;

    fn step(&mut self, chore: Result<()>) -> Result<Step<Vec<Taken>>> {
        let engine = self.engine;
        let Err(error) = chore else { return engine.update_front(|state| self.gather(state)) };
        let batch = engine.update(|state| self.deliver(state));
        if batch.is_empty() {
            return Err(error);
        }
        // The next get tries the same read, and returns the error if it is still there.
        log::warn!("{}: a batch ends early: {error}", engine.directory);
        Ok(Step::Done(batch))
    }
}

/// A get that is cancelled, or that ends in `Closed`, consumes nothing.
impl Drop for Gather<'_> {
    fn drop(&mut self) {
        if !self.taken.is_empty() {
            self.engine.retry(self.taken.iter().map(|message| message.id), Duration::ZERO);
        }
    }
}

/// Brings the front message into memory, and calls `look` while it is there.
struct Look<'a, F> {
    engine: &'a Engine,
    timeout: Countdown,
    look: F,
}

impl<T, F: Fn(&mut State, Next) -> Option<T>> Operation for Look<'_, F> {
    type Output = Option<T>;

    #[inline]
    fn step(&mut self, chore: Result<()>) -> Result<Step<Option<T>>> {
        chore?;
        let engine = self.engine;
        engine.update_front(|state| {
            state.check_open()?;
            let cutoff = engine.catch_up(state);
            Ok(match state.front(cutoff)? {
                Front::InMemory(next) => Step::Done((self.look)(state, next)),
                Front::OnDisk(fetch) => engine.fetch(fetch),
                Front::Nothing => match self.timeout.remaining(engine) {
                    Some(patience) => engine.await_front(state, patience),
                    None => Step::Done(None),
                },
            })
        })
    }
}

/// A promise that the front stays as it is, so that a channel can wait for a receiver before it
/// takes the message. Others who need the front signal a recall, and wait until this ends.
pub(crate) struct Offer<'a> {
    engine: Option<&'a Engine>,
    next: Option<Next>,
    /// After this a retry may be ready, or the message expired.
    pub valid_for: Duration,
}

impl Offer<'_> {
    pub fn accept(mut self) -> Option<Taken> {
        self.engine.take()?.end_offer(|state| state.hand_out(self.next?))
    }
}

impl Drop for Offer<'_> {
    fn drop(&mut self) {
        if let Some(engine) = self.engine {
            engine.end_offer(|_| ());
        }
    }
}

impl Engine {
    /// Hands out one message, or none if none is ready within `timeout`.
    pub fn get(&self, timeout: Duration) -> impl Operation<Output = Option<Taken>> {
        Look { engine: self, timeout: Countdown::new(timeout), look: State::hand_out }
    }

    pub fn peek(&self) -> Result<Option<Message>> {
        let look = |state: &mut State, next| state.backlog.copy(next);
        self.run(Look { engine: self, timeout: Countdown::new(Duration::ZERO), look })
    }

    /// Waits until there is a message to offer.
    pub fn offer_message(&self, recall: &Sender<()>) -> Result<Offer<'_>> {
        loop {
            let offered = self.begin_offer(recall, |state| {
                state.check_open().ok()?;
                let cutoff = self.catch_up(state);
                let Ok(Front::InMemory(next)) = state.front(cutoff) else { return None };
                let expiry =
                    self.config.max_age.map_or(FOREVER, |_| next.time().time_to_pass(cutoff));
                Some((next, expiry.min(self.time_to_retry(state))))
            });
            if let Some((next, valid_for)) = offered {
                return Ok(Offer { engine: Some(self), next: Some(next), valid_for });
            }
            let look = |_: &mut State, _| Some(());
            self.run(Look { engine: self, timeout: Countdown::new(FOREVER), look })?;
        }
    }

    /// An offer of no message, which is still recalled by `close`. `None` if that has come.
    pub fn offer_nothing(&self, recall: &Sender<()>) -> Option<Offer<'_>> {
        self.begin_offer(recall, |state| state.check_open().ok())?;
        Some(Offer { engine: Some(self), next: None, valid_for: FOREVER })
    }

    /// Does what the passing of time calls for, and returns the time before which messages have
    /// expired. Reads a clock only if something depends on it.
    #[inline]
    fn catch_up(&self, state: &mut State) -> Timestamp {
        if state.backlog.next_retry().is_some() {
            state.backlog.ready_retries(self.uptime());
        }
        if self.config.max_age.is_none() {
            return Timestamp::default();
        }
        let now = self.now();
        state.expire_segments(now);
        state.cutoff(now)
    }

    fn time_to_retry(&self, state: &State) -> Duration {
        state.backlog.next_retry().map_or(FOREVER, |due| due.saturating_sub(self.uptime()))
    }

    /// Called with the state locked and the queue open, so that `close` waits for the read.
    fn fetch<T>(&self, fetch: Fetch) -> Step<T> {
        Step::through(&self.reader, Chore::Read(fetch))
    }

    fn await_front<T>(&self, state: &mut State, patience: Duration) -> Step<T> {
        let patience = patience.min(self.time_to_retry(state));
        // Behind a fast putter, being woken for each message would cost that putter more than its
        // writes. So the first wait after a run of messages is a nap that nobody has to end.
        if state.end_run() >= LONG_RUN {
            return Step::Wait(Event::new().listen(), patience.min(NAP));
        }
        Step::Wait(self.monitor.listen_as_getter(state), patience)
    }
}
