//! When a queue's background work is due.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use crate::storage::Directory;
use crate::sync::{Job, Mutex, Rank, Runtime};

/// A queue that has had no call for this long gives back the memory of its caches.
const IDLE_AFTER: Duration = Duration::from_secs(1);

pub(crate) struct Schedule {
    job: Job,
    runtime: Arc<Runtime>,
    queue: String,
    sync_interval: Duration,
    /// The timers already cover any further change, so that a busy queue's calls only read this.
    is_armed: AtomicBool,
    /// No thread could be started for the job.
    lacks_thread: AtomicBool,
    timers: Mutex<Timers>,
}

/// Uptimes.
#[derive(Default)]
struct Timers {
    checkpoint: Option<Duration>,
    idle: Option<Duration>,
    is_closed: bool,
}

/// What the job has to do now.
pub(crate) struct Due {
    pub checkpoint: bool,
    pub is_idle: bool,
}

impl Schedule {
    pub fn new(directory: &Directory, sync_interval: Duration, job: Job) -> Self {
        Self {
            job,
            runtime: directory.runtime().clone(),
            queue: directory.to_string(),
            sync_interval,
            is_armed: AtomicBool::new(false),
            lacks_thread: AtomicBool::new(false),
            timers: Mutex::new(Rank::Leaf, Timers::default()),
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
        let (mut timers, due) = (self.timers.lock(), now.saturating_add(delay));
        timers.checkpoint = Some(timers.checkpoint.map_or(due, |earlier| earlier.min(due)));
        timers.idle = Some(now + IDLE_AFTER);
        self.is_armed.store(true, Relaxed);
        drop(timers);
        self.arm(None);
    }

    /// A checkpoint begins, and will record every change so far.
    pub fn begin_checkpoint(&self) {
        let mut timers = self.timers.lock();
        timers.checkpoint = None;
        self.is_armed.store(false, Relaxed);
    }

    pub fn take_due(&self) -> Due {
        let now = self.runtime.uptime();
        let mut timers = self.timers.lock();
        let mut is_idle = timers.idle.take_if(|idle| *idle <= now).is_some();
        // While it is armed, calls leave no trace. Disarming shows whether any more come.
        if is_idle && self.is_armed.swap(false, Relaxed) {
            (timers.idle, is_idle) = (Some(now + IDLE_AFTER), false);
        }
        Due { checkpoint: timers.checkpoint.take_if(|due| *due <= now).is_some(), is_idle }
    }

    /// Makes the job run when the next timer is due, and also within `delay`.
    pub fn arm(&self, delay: Option<Duration>) {
        let now = self.runtime.uptime();
        let timers = self.timers.lock();
        let delays = [timers.checkpoint, timers.idle].into_iter().flatten();
        let delay = delays.map(|due| due.saturating_sub(now)).chain(delay).min();
        let Some(delay) = delay.filter(|_| !timers.is_closed) else { return };
        let started = self.job.run_within(delay);
        let lacked_thread = self.lacks_thread.swap(started.is_err(), Relaxed);
        if let Err(error) = started {
            // So that the next call tries again.
            self.is_armed.store(false, Relaxed);
            drop(timers);
            if !lacked_thread {
                let queue = &self.queue;
                log::error!(
                    "{queue}: cannot start a thread, so puts sync until one starts: {error}"
                );
            }
        }
    }

    /// Tries again to start a thread, if that has failed. `true` if a checkpoint is due and there
    /// is still none to make it.
    #[inline]
    pub fn is_stranded(&self) -> bool {
        self.lacks_thread.load(Relaxed) && {
            self.arm(None);
            let (due, now) = (self.timers.lock().checkpoint, self.runtime.uptime());
            self.lacks_thread.load(Relaxed) && due.is_some_and(|due| due <= now)
        }
    }

    pub fn close(&self) {
        self.timers.lock().is_closed = true;
        self.job.cancel();
    }
}
