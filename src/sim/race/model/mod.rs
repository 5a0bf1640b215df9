//! The promises of `docs/durability.md`, for calls that overlap.
//!
//! A call takes effect at some instant between its beginning and its end. So the model notes what
//! may be true when a call begins, and what must be true when it ends. A result is held only
//! against what was certain before its call began, and has not been in doubt since.

mod changes;
mod gets;
mod listings;
mod puts;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

pub(super) use self::gets::{Handout, Settlement};
pub(super) use self::listings::Reopened;
use self::puts::{Fate, Put};
use super::threads::Threads;
use super::{CONSUMERS, Event, Race};
use crate::sim::disk::Events;
use crate::{Error, WhenFull};

/// No retry waits longer.
pub(super) const LONGEST_WAIT: Duration = Duration::from_millis(2500);

/// `DropOldest` drops no message that has fewer bytes behind it. It is a small part of any cap.
const SAFE_FROM_DROPS_BYTES: u64 = 3 << 10;

/// Messages are numbered as their puts begin. Each payload starts with that number.
type Key = usize;

/// Moments are in the order of their ticks, and no two have the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Moment {
    tick: u64,
    uptime: Duration,
}

/// A change that is made once, such as `close`.
#[derive(Clone, Copy, Default)]
struct Change {
    has_begun: bool,
    ended: Option<Moment>,
}

pub(super) struct Model {
    race: Race,
    threads: Arc<Threads>,
    boot_time: SystemTime,
    ticks: u64,
    pub events: BTreeMap<Event, u64>,

    puts: Vec<Put>,
    /// Each message's put, and its length.
    messages: Vec<(usize, u32)>,
    keys_by_id: BTreeMap<u64, Key>,
    /// About how much all puts have written.
    put_bytes: u64,
    /// The same, with at least a page for each, and for each open.
    pub counted_put_bytes: u64,
    /// The most that the inspections have had to read.
    pub inspected_bytes: u64,
    last_mark: u64,
    consumers: Vec<ConsumerModel>,
    pub session: Session,
}

/// What an open starts afresh.
#[derive(Default)]
pub(super) struct Session {
    first_put: usize,
    /// The uptime at which a call last began or ended.
    pub last_call: Duration,
    clears_in_progress: u32,
    finish: Change,
    close: Change,
    is_closed_cleanly: bool,
    /// The uptime at which `finish` was first called, or at which the disk first failed a call.
    may_finish_since: Option<Duration>,
    has_io_failed: bool,
    /// An fsync has failed, and may have lost what it should have written.
    has_lost_pages: bool,
    /// Every waiting call has been woken for no reason, so none may return.
    pub is_probing: bool,
}

#[derive(Default)]
struct ConsumerModel {
    entries: Vec<Entry>,
    removal: Change,
    /// When the last seek ended, or `None` while one is in progress.
    steady_since: Option<Moment>,
    /// A `seek` or a `remove` is in progress. They do not overlap.
    is_being_changed: bool,
    depth_at_open: u64,
    acks_begun: u64,
    /// By when each get in progress began: its limit, and those of the gets that it has overlapped.
    gets: BTreeMap<Moment, (usize, usize)>,
    back_offs_in_progress: u32,
    paused_until: Duration,
    /// When a channel was last dropped.
    channel_dropped: Moment,
    /// Channels that are giving back messages which nobody has seen.
    channels_being_dropped: u32,
    /// A get has said that a finished queue has no more messages.
    is_drained: bool,
}

/// One message, as one consumer sees it.
#[derive(Clone, Default)]
struct Entry {
    /// When the last call began that may have removed it.
    doubted: Option<Moment>,
    gone: Option<Moment>,
    durably_gone: Option<Moment>,
    /// From when a get has to find it, once it is stored. `None` while that is unknown.
    ready: Option<Moment>,
    not_before: Duration,
    /// A clean close keeps `not_before`.
    is_wait_stored: bool,
    is_held: bool,
    /// When the last seek began that is known to have started it afresh.
    restarted: Moment,
    delivered: Moment,
    /// The least that the engine has counted, now and at the last checkpoint.
    attempts: u32,
    durable_attempts: u32,
    are_attempts_exact: bool,
    /// It has been told to wait, so it may do that again after a restart.
    may_be_scheduled: bool,
    /// The most that the engine has counted.
    failures: u32,
    is_rejected: bool,
}

impl Model {
    pub fn new(race: &Race, threads: &Arc<Threads>, boot_time: SystemTime) -> Self {
        Self {
            race: race.clone(),
            threads: threads.clone(),
            boot_time,
            ticks: 0,
            events: BTreeMap::new(),
            puts: Vec::new(),
            messages: Vec::new(),
            keys_by_id: BTreeMap::new(),
            put_bytes: 0,
            counted_put_bytes: 0,
            inspected_bytes: 0,
            last_mark: 0,
            consumers: (0..race.consumers).map(|_| ConsumerModel::default()).collect(),
            session: Session::default(),
        }
    }

    pub fn wall_clock(&self) -> SystemTime {
        self.boot_time + self.threads.now()
    }

    pub fn count(&mut self, event: Event, times: u64) {
        *self.events.entry(event).or_default() += times;
    }

    pub fn note_faults(&mut self, events: &Events) {
        if events.has_failed {
            self.session.has_io_failed = true;
            self.session.may_finish_since.get_or_insert(self.threads.now());
        }
        self.session.has_lost_pages |= events.has_dropped_segment_pages;
    }

    pub fn is_removed(&self, consumer: usize) -> bool {
        self.consumers[consumer].removal.has_begun
    }

    /// Notes that a call begins or ends.
    pub fn record(&mut self, event: fmt::Arguments) -> Moment {
        self.threads.note(event);
        assert!(!self.session.is_probing, "P10: a wake-up was lost, and only then: {event}");
        self.session.last_call = self.threads.now();
        self.now()
    }

    /// Like any call, this may give the next checkpoint something to act on.
    #[cfg(feature = "async")]
    pub fn cancel_call(&mut self) {
        self.threads.note(format_args!("cancels its call"));
        self.session.last_call = self.threads.now();
        self.count(Event::CancelledCall, 1);
    }

    fn now(&mut self) -> Moment {
        self.ticks += 1;
        Moment { tick: self.ticks, uptime: self.threads.now() }
    }

    fn keys(&self) -> std::ops::Range<Key> {
        0..self.messages.len()
    }

    fn put_of(&self, key: Key) -> &Put {
        &self.puts[self.messages[key].0]
    }

    fn id_of(&self, key: Key) -> Option<u64> {
        let put = self.put_of(key);
        Some(put.first_id? + (key - put.keys.start) as u64)
    }

    fn describe(&self, consumer: usize, key: Key) -> String {
        format!("message {key} with the id {:?}, for {}", self.id_of(key), CONSUMERS[consumer])
    }

    /// Whether `clear`, retention or a failed fsync may have removed a put's messages.
    fn may_be_discarded(&self, put: &Put) -> bool {
        // A message's time is rounded down to the millisecond.
        let age = || self.threads.now() - put.began.uptime + Duration::from_millis(1);
        let drops = self.race.cap.is_some() && self.race.when_full == WhenFull::DropOldest;
        put.may_be_cleared
            || (self.session.has_lost_pages && !put.is_durable)
            || (drops && self.put_bytes - put.bytes_before > SAFE_FROM_DROPS_BYTES)
            || self.race.max_age.is_some_and(|max_age| age() >= max_age)
    }

    fn may_be_dead(&self, consumer: usize, key: Key) -> bool {
        let entry = &self.consumers[consumer].entries[key];
        consumer == 0 && self.race.max_failures.is_some_and(|max| entry.failures >= max)
    }

    /// Whether a message was stored before `since`, and can have left only as a dead letter.
    fn is_owed(&self, consumer: usize, key: Key, since: Moment) -> bool {
        let (put, consumer) = (self.put_of(key), &self.consumers[consumer]);
        consumer.entries[key].doubted.is_none()
            && matches!(put.fate, Fate::Stored(stored) if stored < since)
            && !consumer.removal.has_begun
            && !self.may_be_discarded(put)
    }

    /// Whether a message has been in a consumer's backlog from `since` until now.
    fn must_be_there(&self, consumer: usize, key: Key, since: Moment) -> bool {
        self.is_owed(consumer, key, since) && !self.may_be_dead(consumer, key)
    }

    /// Whether a message can be in a backlog at `since`, if it left that at `gone`.
    fn may_be_there(&self, key: Key, gone: Option<Moment>, since: Moment) -> bool {
        let put = self.put_of(key);
        !matches!(put.fate, Fate::Absent | Fate::Repeat(_))
            && gone.into_iter().chain(put.cleared).all(|gone| gone > since)
    }

    /// Whether no seek has been in progress from `since` until now.
    pub fn is_steady(&self, consumer: usize, since: Moment) -> bool {
        self.consumers[consumer].steady_since.is_some_and(|steady| steady < since)
    }

    /// A call fails only if the disk has, or if it meets a closed queue.
    fn check_error(&mut self, error: &Error, consumer: Option<usize>) {
        match error {
            Error::Io { .. } if self.session.has_io_failed => {
                return self.count(Event::FailedCall, 1);
            }
            Error::SyncFailed { .. } if self.session.has_io_failed => {
                return self.count(Event::FailedSync, 1);
            }
            _ => {}
        }
        let is_removed = consumer.is_some_and(|it| self.consumers[it].removal.has_begun);
        let is_closed = self.session.close.has_begun || is_removed;
        assert!(matches!(error, Error::Closed) && is_closed, "P8: a call fails with: {error}");
    }
}

impl Change {
    fn ended_before(self, moment: Moment) -> bool {
        self.ended.is_some_and(|ended| ended < moment)
    }
}
