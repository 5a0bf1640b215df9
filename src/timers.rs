//! When a queue's background work is due.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use crate::storage::Directory;
use crate::sync::{Job, Mutex, Rank, Runtime};

/// A queue that has had no call for this long gives back the memory of its caches.
const IDLE_AFTER: Duration = Duration::from_secs(1);

pub(crate) struct Timers {
    job: Job,
    runtime: Arc<Runtime>,
    queue: String,
    sync_interval: Duration,
    /// The timers already cover any further change, so that a busy queue's calls only read this.
    is_armed: AtomicBool,
    /// No thread could be started for the job.
    lacks_thread: AtomicBool,
    deadlines: Mutex<Deadlines>,
}

/// Uptimes.
#[derive(Default)]
struct Deadlines {
    checkpoint: Option<Duration>,
    idle: Option<Duration>,
    is_closed: bool,
}

/// What the job has to do now.
pub(crate) struct Due {
    pub checkpoint: bool,
    pub is_idle: bool,
}

impl Timers {
    pub fn new(directory: &Directory, sync_interval: Duration, job: Job) -> Self {
        Self {
            job,
            runtime: directory.runtime().clone(),
            queue: directory.to_string(),
            sync_interval,
            is_armed: AtomicBool::new(false),
            lacks_thread: AtomicBool::new(false),
            deadlines: Mutex::new(Rank::Leaf, Deadlines::default()),
        }
    }

    /// Asks for a checkpoint within the sync interval. Call it after the change has been made: a
    /// checkpoint disarms before it takes the lock that the change was made under, so it either
    /// sees the change, or this call sees that it has disarmed.
    #[inline]
    pub fn note_change(&self) {
        if !self.is_armed.load(Relaxed) {
            self.checkpoint_within(self.sync_interval);
        }
    }

    pub fn checkpoint_now(&self) {
        self.checkpoint_within(Duration::ZERO);
    }

    #[cold]
    fn checkpoint_within(&self, delay: Duration) {
        let now = self.runtime.uptime();
        let (mut deadlines, due) = (self.deadlines.lock(), now.saturating_add(delay));
        deadlines.checkpoint = Some(deadlines.checkpoint.map_or(due, |earlier| earlier.min(due)));
        deadlines.idle = Some(now + IDLE_AFTER);
        self.is_armed.store(true, Relaxed);
        drop(deadlines);
        self.arm(None);
    }

    /// A checkpoint begins, and will record every change so far.
    pub fn begin_checkpoint(&self) {
        let mut deadlines = self.deadlines.lock();
        deadlines.checkpoint = None;
        self.is_armed.store(false, Relaxed);
    }

    pub fn take_due(&self) -> Due {
        let now = self.runtime.uptime();
        let mut deadlines = self.deadlines.lock();
        let mut is_idle = deadlines.idle.take_if(|idle| *idle <= now).is_some();
        // While it is armed, calls leave no trace. Disarming shows whether any more come.
        if is_idle && self.is_armed.swap(false, Relaxed) {
            (deadlines.idle, is_idle) = (Some(now + IDLE_AFTER), false);
        }
        Due { checkpoint: deadlines.checkpoint.take_if(|due| *due <= now).is_some(), is_idle }
    }

    /// Makes the job run when the next timer is due, and also within `delay`.
    pub fn arm(&self, delay: Option<Duration>) {
        let now = self.runtime.uptime();
        let deadlines = self.deadlines.lock();
        let delays = [deadlines.checkpoint, deadlines.idle].into_iter().flatten();
        let delay = delays.map(|due| due.saturating_sub(now)).chain(delay).min();
        let Some(delay) = delay.filter(|_| !deadlines.is_closed) else { return };
        let started = self.job.run_within(delay);
        let lacked_thread = self.lacks_thread.swap(started.is_err(), Relaxed);
        if let Err(error) = started {
            // So that the next call tries again.
            self.is_armed.store(false, Relaxed);
            drop(deadlines);
            if !lacked_thread {
                let queue = &self.queue;
                log::error!(
                    "{queue}: cannot start a thread, so puts sync until one starts: {error}"
                );
            }
        }
    }

    /// Tries again to start a thread, if that has failed.
    #[inline]
    pub fn retry_thread(&self) {
        if self.lacks_thread.load(Relaxed) {
            self.arm(None);
        }
    }

    /// Whether nobody would sync a put in time if it were the last one.
    #[inline]
    pub fn must_puts_sync(&self) -> bool {
        self.lacks_thread.load(Relaxed) && self.sync_interval < Duration::MAX
    }

    /// Whether a checkpoint is due, and there is no thread to make it.
    #[inline]
    pub fn is_overdue(&self) -> bool {
        self.lacks_thread.load(Relaxed) && {
            let (due, now) = (self.deadlines.lock().checkpoint, self.runtime.uptime());
            due.is_some_and(|due| due <= now)
        }
    }

    pub fn close(&self) {
        self.deadlines.lock().is_closed = true;
        self.job.cancel();
    }
}
