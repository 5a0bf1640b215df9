//! An open queue: its log, its consumers, its files and its jobs. The handles share one of these.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use crate::close::Ending;
use crate::consumer::{Backlog, ConsumerCore, Notes};
use crate::error::{Error, Result};
use crate::log::{Log, Prepared, put};
use crate::recovery::Recovered;
use crate::stats::{Recovery, Stats};
use crate::sys::{Job, Lane, Mutex, Rank};
use crate::upkeep::mover::{self, Routes};
use crate::upkeep::{self, FileState, Files, compaction};

pub(crate) struct Engine {
    pub log: Arc<Log>,
    pub recovery: Recovery,
    /// Sorted by name, and never empty.
    consumers: Mutex<Arc<[Arc<ConsumerCore>]>>,
    pub notes: Arc<Notes>,
    pub routes: Routes,
    files: Mutex<FileState>,
    pub ending: Ending,

    // The upkeep starts these two.
    pub compaction: Job,
    pub mover: Job,
    /// Does the I/O of an async `sync` or `close`.
    #[cfg_attr(not(feature = "async"), allow(dead_code))]
    pub lane: Lane,

    /// Checkpoints are numbered from 1 as they begin.
    pub checkpoints_begun: AtomicU64,
    pub checkpoint_errors: AtomicU64,
    pub compactions: AtomicU64,
}

impl Engine {
    pub fn new(
        log: Prepared,
        found: &Recovered,
        recovery: Recovery,
        files: FileState,
    ) -> Arc<Self> {
        let runtime = &log.directory.runtime().clone();
        Arc::new_cyclic(|engine: &Weak<Self>| {
            let leader = Job::on(runtime, engine, put::lead_on_pool);
            let upkeep = Job::on(runtime, engine, upkeep::run);
            let (log, notes) = (Arc::new(Log::new(log, found, upkeep, leader)), Arc::default());
            let consumers = found.consumers.iter().map(|it| ConsumerCore::new(&log, &notes, it));
            Self {
                consumers: Mutex::new(Rank::Leaf, consumers.collect()),
                log,
                recovery,
                notes,
                routes: Routes::default(),
                files: Mutex::new(Rank::Files, files),
                ending: Ending::default(),
                compaction: Job::on(runtime, engine, compaction::run),
                mover: Job::on(runtime, engine, mover::run),
                lane: Lane::new(runtime),
                checkpoints_begun: AtomicU64::new(0),
                checkpoint_errors: AtomicU64::new(0),
                compactions: AtomicU64::new(0),
            }
        })
    }

    /// Waits for the lock on the queue's files.
    pub fn files(&self) -> Files<'_> {
        Files::new(self, self.files.lock())
    }

    pub fn consumers(&self) -> Arc<[Arc<ConsumerCore>]> {
        self.consumers.lock().clone()
    }

    pub fn consumer_names(&self) -> Vec<String> {
        self.consumers().iter().map(|consumer| consumer.name().to_owned()).collect()
    }

    pub fn consumer(&self, name: &str) -> Result<Arc<ConsumerCore>> {
        let found = self.consumers().iter().find(|consumer| consumer.name() == name).cloned();
        found.ok_or_else(|| Error::unknown_consumer(name, &self.consumer_names()))
    }

    /// The caller holds the lock on the files.
    pub fn forget_consumer(&self, name: &str) {
        let mut all = self.consumers.lock();
        *all = all.iter().filter(|consumer| consumer.name() != name).cloned().collect();
    }

    /// Looks at each consumer's backlog in turn.
    pub fn each_backlog<R>(
        &self,
        mut view: impl FnMut(&mut Backlog) -> R,
    ) -> impl Iterator<Item = R> {
        let consumers = self.consumers();
        (0..consumers.len()).map(move |nth| consumers[nth].view(&mut view))
    }

    /// It takes no lock that is held across I/O.
    pub fn stats(&self, consumer: &ConsumerCore) -> Stats {
        // A getter that waits for one of these retries has set an alarm for the same time.
        let of_consumer = consumer.view(|backlog| {
            backlog.release_due();
            backlog.stats()
        });
        self.log.stats(Stats {
            checkpoint_errors: self.checkpoint_errors.load(SeqCst),
            compactions: self.compactions.load(SeqCst),
            ..of_consumer
        })
    }
}
