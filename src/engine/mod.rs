//! A running queue: it joins the state to the files, and says who may do I/O when.

mod checkpoint;
pub(crate) mod gate;
mod get;
mod monitor;
pub(crate) mod operation;
mod put;
mod reader;
mod recovery;
mod shutdown;
mod worker;
mod writer;

use std::sync::{Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

pub(crate) use self::checkpoint::SyncAll;
use self::gate::Gate;
pub(crate) use self::get::{Gather, Limits, Offer, Taken};
use self::monitor::Monitor;
pub(crate) use self::put::Put;
use self::worker::Worker;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::files::metadata_file::MetadataFile;
use crate::files::quarantine::Quarantine;
use crate::format::position::{Id, Timestamp};
use crate::stats::{Recovery, Stats};
use crate::storage::{Directory, Lock};

pub(crate) struct Engine {
    this: Weak<Self>,
    config: Config,
    directory: Directory,
    uid: u128,
    recovery: Recovery,
    worker: Worker,

    // The lock order is the order of these fields. Against it, a gate is only tried, never waited
    // for. The monitor is never held across I/O.
    lock: Mutex<Ownership>,
    /// Writing to the active segment, and replacing it.
    writer: Gate,
    /// Reading segments. No putter takes it.
    reader: Gate,
    /// Storing the metadata, and removing files.
    checkpointer: Gate,
    /// `None` once closed.
    metadata: Mutex<Option<MetadataFile>>,
    /// Syncing the active segment.
    syncer: Gate,
    quarantine: Mutex<Quarantine>,
    monitor: Monitor,
}

enum Ownership {
    /// With the lock on the queue's files.
    Held(Lock),
    /// With what went wrong on the way out.
    Released(Option<Error>),
}

impl Engine {
    pub fn directory(&self) -> &Directory {
        &self.directory
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn uid(&self) -> u128 {
        self.uid
    }

    pub fn recovery(&self) -> Recovery {
        self.recovery.clone()
    }

    pub fn depth(&self) -> u64 {
        self.view(|state| state.backlog.depth())
    }

    pub fn stats(&self) -> Stats {
        self.view(|state| state.stats())
    }

    pub fn source_mark(&self, source: &str) -> Option<u64> {
        self.view(|state| state.source_mark(source))
    }

    pub fn ack(&self, ids: impl IntoIterator<Item = Id>) -> Result<()> {
        self.update(|state| {
            state.check_open()?;
            ids.into_iter().for_each(|id| state.backlog.ack(id));
            state.schedule.change();
            Ok(())
        })
    }

    /// Takes held messages back, to be handed out again after `delay`.
    pub fn retry(&self, ids: impl IntoIterator<Item = Id>, delay: Duration) {
        let due = (!delay.is_zero()).then(|| self.uptime().saturating_add(delay));
        self.update_front(|state| ids.into_iter().for_each(|id| state.take_back(id, due)));
    }

    fn expire_segments(&self, now: Timestamp) {
        let is_due = || self.view(|state| state.time_to_expiry(now)) == Some(Duration::ZERO);
        if self.config.max_age.is_some() && is_due() {
            self.update_front(|state| state.expire_segments(now));
        }
    }

    fn now(&self) -> Timestamp {
        self.directory.storage().wall_clock().into()
    }

    fn uptime(&self) -> Duration {
        self.directory.storage().uptime()
    }

    /// Returns the first error among `results`, and logs the others.
    fn first_error(&self, results: impl IntoIterator<Item = Result<()>>) -> Result<()> {
        let mut errors = results.into_iter().filter_map(Result::err);
        let first = errors.next();
        errors.for_each(|error| log::warn!("{}: {error}", self.directory));
        first.map_or(Ok(()), Err)
    }
}

/// No user code runs under the monitor, so a panic elsewhere leaves the state whole, and need not
/// spread to every other thread.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
