//! Everything that a running queue knows, and every decision that it makes. No I/O, no clock and
//! no locking: the engine brings those.

pub(crate) mod admission;
pub(crate) mod backlog;
pub(crate) mod budget;
pub(crate) mod catalog;
mod group;
mod ledger;
pub(crate) mod losses;
mod marks;
mod pending;
pub(crate) mod retention;
pub(crate) mod schedule;
mod snapshot;
pub(crate) mod tail;

use std::time::Duration;

use self::backlog::{Backlog, Front, Next};
use self::budget::{Budget, Growth};
use self::group::Group;
use self::losses::{LossLog, Losses, Removals};
use self::marks::Marks;
use self::schedule::Schedule;
pub(crate) use self::snapshot::Goal;
use self::tail::Tail;
use crate::config::{Config, Durability};
use crate::error::{Error, Result};
use crate::files::survey::Survey;
use crate::format::position::{Id, Timestamp};
use crate::message::Message;
use crate::stats::Stats;
use crate::storage::File;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    Open,
    /// No more puts.
    Finished,
    Closed,
}

/// Who sleeps, or who must be woken.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Sleepers {
    pub getters: bool,
    pub putters: bool,
    pub syncer: bool,
    pub worker: bool,
}

pub(crate) struct State {
    config: Config,
    phase: Phase,
    pub backlog: Backlog,
    pub tail: Tail,
    pub group: Group,
    pub marks: Marks,
    pub budget: Budget,
    pub schedule: Schedule,
    pub sleepers: Sleepers,
    /// Something has changed that sleepers should look at, and that no count shows.
    has_news: bool,
    /// No later than the time of the first message that getters cannot see yet, if there is one.
    unpublished_since: Option<Timestamp>,
    /// Messages handed out since a getter last had to wait.
    run: u64,
    puts: u64,
    checkpoint_errors: u64,
    loss_log: LossLog,
}

impl State {
    pub fn new(config: Config, survey: &Survey, active: Option<File>, budget: Budget) -> Self {
        Self {
            config,
            phase: Phase::Open,
            backlog: Backlog::new(survey, config.max_in_flight),
            tail: Tail::new(survey.active, active),
            group: Group::default(),
            marks: Marks::new(&survey.marks),
            budget,
            schedule: Schedule::new(config.sync_interval),
            sleepers: Sleepers::default(),
            has_news: false,
            unpublished_since: None,
            run: 0,
            puts: 0,
            checkpoint_errors: 0,
            loss_log: LossLog::default(),
        }
    }

    pub fn is_closed(&self) -> bool {
        self.phase == Phase::Closed
    }

    pub fn enter(&mut self, phase: Phase) {
        self.phase = self.phase.max(phase);
        self.announce();
    }

    pub fn check_open(&self) -> Result<()> {
        if self.is_closed() { Err(Error::Closed) } else { Ok(()) }
    }

    pub fn check_puttable(&self) -> Result<()> {
        self.tail.check()?;
        if self.phase == Phase::Open { Ok(()) } else { Err(Error::Closed) }
    }

    /// Whether every message that there will ever be has left.
    fn is_drained(&self) -> bool {
        self.has_no_more_to_read() && self.backlog.depth() == 0
    }

    /// Whether every message that there will ever be has been handed out once.
    pub fn has_no_more_to_read(&self) -> bool {
        self.phase != Phase::Open
            && self.backlog.catalog.unread() == 0
            && (self.unpublished_since.is_none() || self.tail.has_failed())
    }

    /// Finds the next message, and expires those before it that are older than `cutoff`.
    #[inline]
    pub fn front(&mut self, cutoff: Timestamp) -> Result<Front> {
        let expired = self.losses().expired;
        let front = self.backlog.front(cutoff);
        if self.losses().expired != expired {
            self.schedule.change();
        }
        match front {
            Front::Nothing if self.is_drained() => Err(Error::Closed),
            front => Ok(front),
        }
    }

    /// Holds what [`front`](Self::front) has found for a getter.
    #[inline]
    pub fn take(&mut self, next: Next) -> Option<Message> {
        self.run += 1;
        self.backlog.take(next)
    }

    /// A message that was taken now reaches its getter. Returns it with its attempts, unless it
    /// has been removed meanwhile.
    #[inline]
    pub fn deliver(&mut self, message: Message) -> Option<(Message, u32)> {
        self.schedule.change();
        let attempts = self.backlog.count_attempt(message.id)?;
        Some((message, attempts))
    }

    /// Both at once.
    #[inline]
    pub fn hand_out(&mut self, next: Next) -> Option<(Message, u32)> {
        self.take(next).and_then(|message| self.deliver(message))
    }

    /// A getter has to wait. Returns how many messages were handed out since the last one had to.
    pub fn end_run(&mut self) -> u64 {
        std::mem::take(&mut self.run)
    }

    /// Takes a held message back, to be ready at once or at the uptime `due`.
    pub fn take_back(&mut self, id: Id, due: Option<Duration>) {
        self.backlog.take_back(id, due);
        self.has_news |= due.is_some();
    }

    /// The last mark of `source` whose put has the durability that the options ask for.
    pub fn source_mark(&self, source: &str) -> Option<u64> {
        match self.config.durability {
            Durability::Flushed => self.marks.written(source),
            Durability::Synced => self.marks.synced(source),
        }
    }

    /// Books the metadata file at `len` bytes, if the cap has room.
    pub fn reserve_metadata(&mut self, len: u64) -> bool {
        let growth = len.saturating_sub(self.budget.metadata_bytes);
        // Without its smallest metadata, a backlog that is over the cap could never drain.
        let has_room = len <= self.metadata_floor()
            || self.budget.overrun(self.backlog.catalog.file_bytes(), growth) == 0;
        self.budget.metadata_bytes += if has_room { growth } else { 0 };
        has_room
    }

    /// Books `bytes` more for the `.bad` files, if the cap has room.
    pub fn reserve_quarantine(&mut self, bytes: u64) -> bool {
        let has_room = self.excess(Growth { data: bytes, ..Growth::default() }) == 0;
        self.budget.quarantine_bytes += if has_room { bytes } else { 0 };
        has_room
    }

    pub fn count_checkpoint_error(&mut self) {
        self.checkpoint_errors += 1;
    }

    pub fn losses(&self) -> Losses {
        self.backlog.losses
    }

    pub fn take_unlogged_removals(&mut self, now: impl FnOnce() -> Duration) -> Option<Removals> {
        let is_last = self.is_closed() || !self.schedule.has_worker();
        self.loss_log.take(self.losses(), is_last, now)
    }

    /// Makes every sleeping getter and putter look again.
    pub fn announce(&mut self) {
        self.has_news = true;
    }

    /// Whether there may be someone to wake or something to log. It is asked after every change,
    /// so none is forgotten.
    #[inline]
    pub fn needs_attention(&self) -> bool {
        let Sleepers { getters, putters, syncer, worker } = self.sleepers;
        getters
            || putters
            || (syncer && self.group.is_complete())
            || (worker && self.has_work_now())
            || self.schedule.needs_worker()
            || self.loss_log.is_behind(self.losses())
    }

    fn has_work_now(&self) -> bool {
        self.is_closed() || self.schedule.is_urgent()
    }

    /// Which sleepers have something to do.
    pub fn take_wakeups(&mut self) -> Sleepers {
        let has_news = std::mem::take(&mut self.has_news);
        let has_room = self.backlog.catalog.take_has_drained_one();
        let Sleepers { getters, putters, syncer, worker } = self.sleepers;
        let wake = Sleepers {
            getters: getters && (has_news || self.backlog.has_front() || self.is_drained()),
            putters: putters && (has_news || has_room),
            syncer: syncer && self.group.is_complete(),
            worker: worker && self.has_work_now(),
        };
        self.sleepers = Sleepers {
            getters: getters && !wake.getters,
            putters: putters && !wake.putters,
            syncer: syncer && !wake.syncer,
            worker: worker && !wake.worker,
        };
        wake
    }

    pub fn stats(&self) -> Stats {
        let Backlog { catalog, ledger, acks, redeliveries, losses, .. } = &self.backlog;
        Stats {
            depth: self.backlog.depth(),
            in_flight: ledger.held() as u64,
            retrying: ledger.retrying() as u64,
            pending: ledger.len() as u64,
            disk_bytes: self.budget.used(catalog.file_bytes()),
            unsynced_bytes: self.tail.unsynced_bytes(),
            oldest: self.backlog.oldest().map(|(_, time)| time.into()),
            puts: self.puts,
            acks: *acks,
            redeliveries: *redeliveries,
            dropped: losses.dropped,
            expired: losses.expired,
            damaged: losses.damaged,
            cleared: losses.cleared,
            syncs: self.tail.syncs(),
            sync_failed: self.tail.has_failed(),
            checkpoint_errors: self.checkpoint_errors,
        }
    }
}
