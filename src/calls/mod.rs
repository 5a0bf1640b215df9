//! The calls on an open queue, a file for each. They hold no state of their own: each takes the
//! parts that it needs from [`Parts`], and locks them in the order of [`Rank`](crate::sync::Rank).

pub(crate) mod background;
pub(crate) mod close;
pub(crate) mod dead_letters;
pub(crate) mod get;
pub(crate) mod maintain;
pub(crate) mod open;
pub(crate) mod put;
mod room;
pub(crate) mod seek;

use std::sync::Arc;

use crate::checkpoint::Checkpointer;
use crate::compaction::Compactor;
use crate::consumer::suspects::Isolation;
use crate::consumer::{ConsumerCore, Consumers};
use crate::context::Context;
use crate::log::Log;
use crate::retention::Retention;
use crate::stats::{Recovery, Stats};
use crate::sync::Mutex;

/// The parts of an open queue. Each owns its data and its lock.
pub(crate) struct Parts {
    pub context: Arc<Context>,
    pub recovery: Recovery,
    pub log: Arc<Log>,
    pub consumers: Arc<Consumers>,
    retention: Arc<Retention>,
    checkpointer: Arc<Checkpointer>,
    compactor: Compactor,
    isolation: Arc<Isolation>,
    jobs: background::Jobs,
    movers: dead_letters::Movers,
    lifecycle: Mutex<close::Lifecycle>,
}

impl Parts {
    #[cfg(feature = "async")]
    pub fn has_dead_letters(&self) -> bool {
        self.consumers.all().iter().any(|consumer| consumer.lock().dead_letters.is_some())
    }

    pub fn stats(&self, consumer: &ConsumerCore) -> Stats {
        // Somebody who only watches the queue also brings its background work back.
        self.context.timers.retry_thread();
        let (log, of_consumer) = (self.log.stats(), consumer.lock().backlog.stats());
        let quota = self.context.quota.lock();
        Stats {
            disk_bytes: quota.used(self.log.table().size()),
            unsynced_bytes: log.unsynced_bytes,
            syncs: log.syncs,
            sync_failed: log.has_failed,
            mapped_appends: log.is_mapping_on,
            skipped_puts: log.skipped_puts,
            checkpoint_errors: self.checkpointer.errors(),
            housekeeping_errors: self.context.directory.housekeeping_errors(),
            compactions: self.compactor.compactions(),
            ..of_consumer
        }
    }
}
