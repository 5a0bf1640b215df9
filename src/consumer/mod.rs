//! One consumer: its cursor, its unacked messages and its waiting getters, under its own lock. It
//! only reads the log.
//!
//! | File | Job |
//! |---|---|
//! | `backlog` | Decides which message comes next, and books how each one leaves. |
//! | `cursor`, `unacked`, `flow`, `cache` | The parts of the backlog. They do no I/O. |
//! | `handout`, `report` | What the backlog gives to getters, and to checkpoints. |
//! | `reader` | Reads messages into the cache. |
//! | `suspects` | Finds the message that kills the process. |
//! | `set` | All consumers of a queue. |

mod backlog;
mod cache;
mod cursor;
mod epochs;
mod flow;
mod handout;
mod in_order;
mod losses;
mod reader;
mod report;
mod set;
pub(crate) mod suspects;
mod unacked;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use crossbeam_channel::Sender;

pub(crate) use self::backlog::Backlog;
pub(crate) use self::epochs::Older;
pub(crate) use self::handout::{Candidate, Next, Return, Taken};
use self::losses::LossLog;
pub(crate) use self::losses::Reason;
pub(crate) use self::reader::Reader;
pub(crate) use self::set::Consumers;
use self::suspects::Suspects;
pub(crate) use self::unacked::Location;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::format::position::Id;
use crate::format::settings::DEFAULT_CONSUMER;
use crate::log::{Log, Subscription};
use crate::recovery::ConsumerBacklog;
use crate::sync::{Guard, Job, Latch, Mutex, Rank, Ticket, WaitList};

/// What the handles of one consumer, and its deliveries, share.
pub(crate) struct ConsumerCore {
    name: String,
    context: Arc<Context>,
    pub getters: Arc<WaitList>,
    pub reader: Mutex<Reader>,
    /// A copy of the status, which `Queue` reads at each get.
    is_removed: AtomicBool,
    state: Mutex<ConsumerState>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Status {
    Open,
    Removed,
    Closed,
}

pub(crate) struct ConsumerState {
    pub backlog: Backlog,
    pub status: Status,
    /// Opens when the read in progress has been applied.
    pub read: Option<Arc<Latch>>,
    pub offer: Option<Offer>,
    /// The getter that wakes when the next retry is due, and that uptime. The others sleep on.
    pub alarm: Option<(Ticket, Duration)>,
    /// Messages handed out since a getter last had to wait.
    pub gets_since_wait: u64,
    pub dead_letters: Option<Box<DeadLetters>>,
    loss_log: LossLog,
}

/// The next message is on offer to a channel, so other gets must not take it.
pub(crate) struct Offer {
    /// Asks the channel to withdraw it.
    pub recall: Sender<()>,
    pub ended: Arc<Latch>,
}

pub(crate) struct DeadLetters {
    /// Moves the dead messages to their queue.
    pub mover: Arc<Job>,
    pub suspects: Suspects,
}

impl ConsumerState {
    #[inline]
    pub fn check_open(&self) -> Result<()> {
        if self.status == Status::Open { Ok(()) } else { Err(Error::Closed) }
    }

    /// It does not wait for the channel's thread.
    pub fn recall_offer(&self) {
        // If the channel is full, the offer has been recalled already.
        self.offer.iter().for_each(|offer| _ = offer.recall.try_send(()));
    }

    /// The uptime at which a message comes due, if no waiting getter would notice that.
    pub fn unwatched_due(&self, now: impl FnOnce() -> Duration) -> Option<Duration> {
        let due = self.backlog.next_due()?;
        let is_watched =
            |(_, alarm)| alarm <= due.saturating_add(Duration::from_millis(1)) && now() < alarm;
        (!self.alarm.is_some_and(is_watched)).then_some(due)
    }
}

impl ConsumerCore {
    pub fn new(context: &Arc<Context>, log: &Arc<Log>, found: &ConsumerBacklog) -> Arc<Self> {
        let getters = WaitList::new(context.directory.runtime());
        let state = ConsumerState {
            backlog: Backlog::new(context, log, Subscription::new(&getters), found),
            status: Status::Open,
            read: None,
            offer: None,
            alarm: None,
            gets_since_wait: 0,
            dead_letters: None,
            loss_log: LossLog::default(),
        };
        Arc::new(Self {
            name: found.name.clone(),
            context: context.clone(),
            getters,
            reader: Mutex::new(Rank::Reader, Reader::new(context, log)),
            is_removed: AtomicBool::new(false),
            state: Mutex::new(Rank::Consumer, state),
        })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    #[inline]
    pub fn is_removed(&self) -> bool {
        self.is_removed.load(Relaxed)
    }

    /// For a look. A change goes through [`change`](Self::change) or [`unlock`](Self::unlock).
    #[inline]
    pub fn lock(&self) -> Guard<'_, ConsumerState> {
        self.state.lock()
    }

    /// Looks at the backlog with everything that the log has published.
    pub fn view<R>(&self, view: impl FnOnce(&mut Backlog) -> R) -> R {
        let backlog = &mut self.lock().backlog;
        backlog.catch_up();
        view(backlog)
    }

    #[inline]
    pub fn change<R>(&self, change: impl FnOnce(&mut ConsumerState) -> R) -> R {
        let mut state = self.lock();
        let result = change(&mut state);
        self.unlock(state, true);
        result
    }

    /// Every change ends here, so that nobody has to remember whom to wake. A getter that is about
    /// to wait has found nothing that another one could use, and does not `wake_getter`.
    #[inline]
    pub fn unlock(&self, mut state: Guard<ConsumerState>, wake_getter: bool) {
        let has_changed = std::mem::take(&mut state.backlog.has_changed);
        let has_waiters = !self.getters.is_empty() || !self.context.putters.is_empty();
        match has_waiters || state.loss_log.is_behind(state.backlog.counters.losses) {
            true => self.unlock_and_notify(state, wake_getter),
            false => drop(state),
        }
        if has_changed {
            self.context.timers.note_change();
        }
    }

    fn unlock_and_notify(&self, mut state: Guard<ConsumerState>, wake_getter: bool) {
        let (context, runtime) = (&self.context, self.context.directory.runtime());
        let wake_getter = wake_getter
            && !self.getters.is_empty()
            && (state.backlog.has_next() || state.unwatched_due(|| runtime.uptime()).is_some());
        let backlog = &state.backlog;
        let has_room =
            !context.putters.is_empty() && backlog.released.iter().any(|&s| !backlog.needs(s));
        let losses = backlog.counters.losses;
        let removals = state.loss_log.take(losses, false, || runtime.uptime());
        drop(state);

        if wake_getter {
            self.getters.wake_first();
        }
        if has_room {
            context.putters.wake_first();
        }
        if let Some(removals) = removals {
            log::warn!("{self}: {removals}");
        }
    }

    /// Acks messages that were handed out in `epoch`.
    #[inline]
    pub fn ack(&self, epoch: u64, ids: impl IntoIterator<Item = Id>) -> Result<()> {
        self.settle(epoch, ids.into_iter().map(|id| (id, ())), |backlog, id, ()| backlog.ack(id))
    }

    /// Takes messages back that were handed out in `epoch`. `false` if that is a rejection, and
    /// there is no dead-letter queue.
    pub fn take_back(
        &self,
        epoch: u64,
        messages: impl IntoIterator<Item = (Id, Option<Location>)>,
        why: Return,
    ) -> Result<bool> {
        self.settle(epoch, messages, |backlog, id, location| backlog.take_back(id, location, why))?;
        let state = self.lock();
        if state.backlog.is_paused() {
            state.recall_offer();
        }
        let has_dead_letters = state.dead_letters.is_some();
        drop(state);
        self.move_dead_letters();
        Ok(has_dead_letters)
    }

    #[inline]
    fn settle<T>(
        &self,
        epoch: u64,
        messages: impl IntoIterator<Item = (Id, T)>,
        mut settle: impl FnMut(&mut Backlog, Id, T),
    ) -> Result<()> {
        self.context.directory.check_process()?;
        let mut state = self.lock();
        match state.status {
            Status::Open => {}
            Status::Removed => return Ok(()),
            Status::Closed => return Err(Error::Closed),
        }
        let ConsumerState { backlog, dead_letters, .. } = &mut *state;
        let mut was_suspect = false;
        for (id, detail) in messages {
            was_suspect |= dead_letters.as_mut().is_some_and(|it| it.suspects.settle(id));
            if backlog.epochs.is_valid(epoch, id) {
                settle(backlog, id, detail);
            }
        }
        self.unlock(state, true);
        if was_suspect {
            suspects::write_note(self);
        }
        Ok(())
    }

    /// Starts the mover, if a message waits for it.
    pub fn move_dead_letters(&self) {
        let state = self.lock();
        let Backlog { unacked, flow, .. } = &state.backlog;
        let has_work = !unacked.dead().is_empty() && !flow.is_dead_letter_queue_full;
        let mover = state.dead_letters.as_ref().filter(|_| has_work).map(|it| it.mover.clone());
        drop(state);
        if let Some(Err(error)) = mover.map(|mover| mover.run_within(Duration::ZERO)) {
            log::debug!("{self}: dead letters wait until a thread can be started: {error}");
        }
    }

    /// From now on, messages that fail so often are moved by `mover`. A second call keeps the
    /// suspects of the first.
    pub fn set_dead_letters(
        &self,
        mover: Arc<Job>,
        register: impl FnOnce() -> Suspects,
        max_failures: u32,
    ) -> Result<()> {
        let is_first = self.lock().dead_letters.is_none();
        let suspects = is_first.then(register);
        let replaced = self.change(|state| {
            state.check_open()?;
            state.backlog.max_failures = Some(max_failures);
            state.backlog.unacked.mark_dead_from(max_failures);
            let (old_mover, old_suspects) =
                state.dead_letters.take().map(|it| (it.mover, it.suspects)).unzip();
            state.dead_letters =
                old_suspects.or(suspects).map(|suspects| Box::new(DeadLetters { mover, suspects }));
            Ok::<_, Error>(old_mover)
        })?;
        replaced.inspect(|replaced| replaced.cancel());
        self.move_dead_letters();
        Ok(())
    }

    /// Ends all gets, and wakes those that wait.
    pub fn end(&self, status: Status) {
        let mut state = self.lock();
        state.status = status;
        if status == Status::Removed {
            state.backlog.detach();
        }
        self.is_removed.store(status == Status::Removed, Relaxed);
        state.recall_offer();
        let dead_letters = state.dead_letters.take();
        drop(state);
        dead_letters.inspect(|dead_letters| dead_letters.mover.cancel());
        self.getters.wake_all();
    }

    /// Gives back the memory of the caches, and logs the losses that are not yet logged.
    pub fn go_idle(&self) {
        let mut state = self.lock();
        if state.offer.is_none() || state.status != Status::Open {
            state.backlog.free_caches();
        }
        let losses = state.backlog.counters.losses;
        let removals =
            state.loss_log.take(losses, true, || self.context.directory.runtime().uptime());
        drop(state);
        removals.inspect(|removals| log::warn!("{self}: {removals}"));
    }
}

/// Names the consumer in log lines.
impl fmt::Display for ConsumerCore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.name {
            DEFAULT_CONSUMER => write!(f, "{}", self.context.directory),
            name => write!(f, "consumer {name:?} of {}", self.context.directory),
        }
    }
}
