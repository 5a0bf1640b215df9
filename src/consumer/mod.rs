//! One consumer: its cursor, its unacked messages and its waiting getters, under its own lock. It
//! only reads the log.
//!
//! | File | Job |
//! |---|---|
//! | `handle` | The public type. |
//! | `get`, `gather`, `offer` | The loop of every get, and its steps for one message, a batch and a channel. |
//! | `backlog`, `write_off`, `next` | Book each ack and return, book each other way to leave, and decide which message comes next. |
//! | `cursor`, `states`, `cache`, `epochs`, `losses` | The parts of the backlog. They do no I/O. |
//! | `dead_letters`, `suspects` | The parts that only a consumer with dead letters has. |
//! | `report` | What the backlog gives to checkpoints and to `stats`. |
//! | `reader`, `reread` | Read unread messages, and those that have come back. |
//! | `seek` | `seek` and `remove`. |

mod backlog;
mod cache;
mod cursor;
mod dead_letters;
mod epochs;
mod gather;
mod get;
mod handle;
mod in_order;
mod losses;
mod next;
mod offer;
mod reader;
mod report;
mod reread;
mod seek;
mod states;
mod suspects;
mod write_off;

use std::cell::LazyCell;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use crossbeam_channel::Sender;

pub(crate) use self::backlog::{Backlog, Remarks, Return};
pub(crate) use self::dead_letters::{FailureReason, MoveEnd};
pub(crate) use self::gather::{Limits, get_batch};
pub(crate) use self::get::Purpose;
#[cfg(feature = "async")]
pub(crate) use self::get::get_async;
pub use self::handle::Consumer;
use self::losses::LossLog;
pub(crate) use self::losses::Reason;
pub(crate) use self::next::Taken;
pub(crate) use self::offer::offer;
pub(crate) use self::reread::{Location, read_again};
pub(crate) use self::seek::move_cursor_back;
pub use self::seek::{Seek, Sought};
pub(crate) use self::states::Record;
pub(crate) use self::suspects::Notes;
use crate::error::{Error, Result};
use crate::format::position::Id;
use crate::format::settings::DEFAULT_CONSUMER;
use crate::log::{Log, Subscription};
use crate::recovery::ConsumerBacklog;
use crate::sys::{Guard, Job, Lane, Latch, Mutex, Rank, WaitList, logger};

/// What the handles of one consumer, and its deliveries, share.
pub(crate) struct ConsumerCore {
    name: String,
    pub log: Arc<Log>,
    notes: Arc<Notes>,
    pub getters: Arc<WaitList>,
    /// Wakes a getter when a wait is over, so that no getter has to keep the time for others.
    alarm: Job,
    /// Does the I/O of async gets.
    lane: Lane,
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
    read: Option<Arc<Latch>>,
    offer: Option<Offer>,
    /// Messages handed out since a getter last had to wait.
    gets_since_wait: u64,
    loss_log: LossLog,
}

/// The next message is on offer to a channel, so other gets must not take it.
struct Offer {
    /// Asks the channel to withdraw it.
    recall: Sender<()>,
    ended: Arc<Latch>,
}

impl ConsumerState {
    #[inline]
    pub fn check_open(&self) -> Result<()> {
        if self.status == Status::Open { Ok(()) } else { Err(Error::Closed) }
    }

    /// It does not wait for the channel's thread.
    pub fn recall_offer(&self) {
        if let Some(offer) = &self.offer {
            // If the channel is full, the offer has been recalled already.
            _ = offer.recall.try_send(());
        }
    }
}

impl ConsumerCore {
    pub fn new(log: &Arc<Log>, notes: &Arc<Notes>, found: &ConsumerBacklog) -> Arc<Self> {
        let runtime = log.directory.runtime();
        let getters = WaitList::new(runtime);
        let state = ConsumerState {
            backlog: Backlog::new(log, Subscription::new(&getters), found),
            status: Status::Open,
            read: None,
            offer: None,
            gets_since_wait: 0,
            loss_log: LossLog::default(),
        };
        Arc::new_cyclic(|consumer| Self {
            name: found.name.clone(),
            log: log.clone(),
            notes: notes.clone(),
            getters,
            alarm: Job::on(runtime, consumer, Self::on_alarm),
            lane: Lane::new(runtime),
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

    /// Looks at the backlog with everything that the log has published. It wakes nobody, so `view` may
    /// change only the bookkeeping that no getter waits for.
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
    #[inline(always)]
    fn unlock(&self, mut state: Guard<ConsumerState>, wake_getter: bool) {
        let has_changed = std::mem::take(&mut state.backlog.has_changed);
        let has_waiters = !self.getters.is_empty() || self.log.lacks_room();
        let has_news = state.backlog.must_wake_upkeep
            || state.loss_log.is_behind(state.backlog.counters.losses);
        match has_waiters || has_news {
            true => self.unlock_and_notify(state, wake_getter),
            false => drop(state),
        }
        if has_changed {
            self.log.upkeep.note_change();
        }
    }

    /// Messages may have been handed out. They are noted before they reach their getter.
    #[inline(always)]
    fn unlock_after_get(&self, mut state: Guard<ConsumerState>) {
        let must_note = std::mem::take(&mut state.backlog.must_note);
        self.unlock(state, true);
        if must_note {
            self.notes.write(self);
        }
    }

    fn unlock_and_notify(&self, mut state: Guard<ConsumerState>, wake_getter: bool) {
        let ConsumerState { backlog, loss_log, status, .. } = &mut *state;
        let has_getters = !self.getters.is_empty() && *status == Status::Open;
        let may_wake = wake_getter && has_getters;
        let wake_getter = may_wake && backlog.has_next();
        // Any of the getters may be a batch that lingers for a message which can no longer come.
        let wake_all = may_wake && backlog.has_no_more_to_read();
        let time_to_next = has_getters.then(|| backlog.time_to_next()).flatten();
        let has_room =
            self.log.lacks_room() && backlog.released.iter().any(|&it| !backlog.needs(it));
        let wake_upkeep = std::mem::take(&mut backlog.must_wake_upkeep) || has_room;
        if let Some(removals) =
            loss_log.take(backlog.counters.losses, false, || self.log.clock.uptime())
        {
            logger::warn!("{self}: {}", removals.describe(self.log.config.space_limits()));
        }
        drop(state);

        if wake_all {
            self.getters.wake_all();
        } else if wake_getter {
            self.getters.wake_first();
        }
        if let Some(delay) = time_to_next {
            self.alarm.run_within(delay);
        }
        if wake_upkeep {
            self.log.upkeep.wake();
        }
    }

    fn on_alarm(&self) -> Option<Duration> {
        self.change(|ConsumerState { backlog, .. }| {
            backlog.release_due();
            if let Some(dead_letters) = &mut backlog.dead_letters {
                dead_letters.suspects.check_deadline(self.log.clock.uptime());
            }
        });
        None
    }

    /// Acks messages that were handed out in `epoch`.
    #[inline]
    pub fn ack(&self, epoch: u64, ids: impl IntoIterator<Item = Id>) -> Result<()> {
        let messages = ids.into_iter().map(|id| (id, ()));
        self.settle(epoch, messages, |backlog, id, ()| backlog.ack(id)).map(drop)
    }

    /// Takes messages back that were handed out in `epoch`. Returns whether there is a dead-letter
    /// queue.
    pub fn take_back(
        &self,
        epoch: u64,
        messages: impl IntoIterator<Item = (Id, Remarks)>,
        why: Return,
    ) -> Result<bool> {
        let now = LazyCell::new(|| self.log.clock.due_now());
        self.settle(epoch, messages, |backlog, id, remarks| {
            backlog.give_back(id, remarks, why, || *now);
        })
    }

    #[inline]
    fn settle<T>(
        &self,
        epoch: u64,
        messages: impl IntoIterator<Item = (Id, T)>,
        mut settle: impl FnMut(&mut Backlog, Id, T),
    ) -> Result<bool> {
        self.log.directory.check_process()?;
        let mut state = self.lock();
        match state.status {
            Status::Open => {}
            Status::Removed => return Ok(false),
            Status::Closed => return Err(Error::Closed),
        }
        for (id, detail) in messages {
            if state.backlog.epochs.is_valid(epoch, id) {
                settle(&mut state.backlog, id, detail);
            }
        }
        if state.backlog.is_paused() {
            state.recall_offer();
        }
        let dead_letters = state.backlog.dead_letters.as_ref();
        let is_note_unjust = dead_letters.map(|it| it.suspects.is_note_unjust());
        self.unlock(state, true);
        if is_note_unjust == Some(true) {
            self.notes.write(self);
        }
        Ok(is_note_unjust.is_some())
    }

    /// A checkpoint is stored, in which `oldest` is the first message that may be unacked.
    pub fn end_checkpoint(&self, oldest: Id) {
        let is_note_unjust = self.change(|ConsumerState { backlog, .. }| {
            backlog.room.is_growth_pointless = false;
            let suspects = &mut backlog.dead_letters.as_mut()?.suspects;
            suspects.end_checkpoint(oldest);
            Some(suspects.is_note_unjust())
        });
        if is_note_unjust == Some(true) {
            self.notes.write(self);
        }
    }

    /// Ends all gets, and wakes those that wait.
    pub fn end(&self, status: Status) {
        let mut state = self.lock();
        state.status = status;
        if status == Status::Removed {
            state.backlog.detach();
        }
        state.backlog.room.peak_held = 0;
        self.is_removed.store(status == Status::Removed, Relaxed);
        state.recall_offer();
        drop(state);
        self.alarm.stop();
        self.getters.wake_all();
        if status == Status::Removed {
            // A later consumer of this name must not find what this one held.
            self.notes.write(self);
        }
    }

    /// Gives back the memory of the caches, and logs the losses that are not yet logged.
    /// Returns whether it has kept a batch, which goes once it has been idle for long.
    pub fn go_idle(&self, is_long_idle: bool) -> bool {
        let ConsumerState { backlog, loss_log, status, offer, .. } = &mut *self.lock();
        let mut has_kept_batch = false;
        match (status, offer) {
            (Status::Open, Some(_)) => {}
            (Status::Open, None) if !is_long_idle => {
                backlog.cache.shrink();
                has_kept_batch = backlog.cache.first_unread().is_some();
            }
            _ => backlog.cache = <_>::default(),
        }
        backlog.states.shrink_to_fit();
        if let Some(removals) =
            loss_log.take(backlog.counters.losses, true, || self.log.clock.uptime())
        {
            logger::warn!("{self}: {}", removals.describe(self.log.config.space_limits()));
        }
        has_kept_batch
    }
}

/// Names the consumer in log lines.
impl fmt::Display for ConsumerCore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.name {
            DEFAULT_CONSUMER => write!(f, "{}", self.log.directory),
            name => write!(f, "consumer {name:?} of {}", self.log.directory),
        }
    }
}
