//! When the upkeep runs: soon after any change, or at once when it is woken.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use crate::config::Config;
use crate::sys::{Job, Mutex, Rank, Runtime};

/// A queue that has had no call for this long gives back the memory of its caches.
const IDLE_AFTER: Duration = Duration::from_secs(1);
/// A large batch that is partly handed out is kept for this much longer, since it is read only whole.
const LONG_IDLE_AFTER: Duration = Duration::from_secs(30);

pub(crate) struct Wakeup {
    job: Job,
    runtime: Arc<Runtime>,
    sync_interval: Duration,
    /// The upkeep sees each change within this time.
    tick: Duration,
    /// A run is on its way that will see any further change, so a busy queue's calls only read this.
    has_noted: AtomicBool,
    deadlines: Mutex<Deadlines>,
}

/// Uptimes.
#[derive(Default)]
struct Deadlines {
    checkpoint: Option<Duration>,
    idle: Option<Duration>,
    long_idle: Option<Duration>,
}

pub(super) struct Activity {
    pub is_idle: bool,
    pub is_long_idle: bool,
}

impl Wakeup {
    pub fn new(runtime: &Arc<Runtime>, config: &Config, job: Job) -> Self {
        Self {
            job,
            runtime: runtime.clone(),
            sync_interval: config.sync_interval,
            tick: IDLE_AFTER.min(config.sync_interval).min(config.max_age.unwrap_or(IDLE_AFTER)),
            has_noted: AtomicBool::new(false),
            deadlines: Mutex::new(Rank::Leaf, Deadlines::default()),
        }
    }

    /// Call it after the change has been made. The upkeep resets the note before it takes the lock
    /// that the change was made under, so either it sees the change, or this call sees the reset.
    #[inline]
    pub fn note_change(&self) {
        if !self.has_noted.load(Relaxed) {
            self.note_first_change();
        }
    }

    #[cold]
    fn note_first_change(&self) {
        let (now, mut deadlines) = (self.runtime.uptime(), self.deadlines.lock());
        deadlines.checkpoint.get_or_insert(now.saturating_add(self.sync_interval));
        self.has_noted.store(true, Relaxed);
        drop(deadlines);
        self.job.run_within(self.tick);
    }

    pub fn wake(&self) {
        self.wake_within(Duration::ZERO);
    }

    pub fn wake_within(&self, delay: Duration) {
        self.job.run_within(delay);
    }

    pub fn stop_and_wait(&self) {
        self.job.stop_and_wait();
    }

    /// While the note is set, calls leave no trace, so the last one may have come just now.
    fn reset_note(&self, deadlines: &mut Deadlines, now: Duration) {
        if self.has_noted.swap(false, Relaxed) {
            deadlines.idle = Some(now + IDLE_AFTER);
            deadlines.long_idle = None;
        }
    }

    pub(super) fn begin_run(&self) -> Activity {
        let (now, mut deadlines) = (self.runtime.uptime(), self.deadlines.lock());
        self.reset_note(&mut deadlines, now);
        let is_long_idle = deadlines.long_idle.take_if(|idle| *idle <= now).is_some();
        let is_idle = deadlines.idle.take_if(|idle| *idle <= now).is_some();
        Activity { is_idle: is_idle || is_long_idle, is_long_idle }
    }

    /// An idle consumer has kept a batch in memory.
    pub(super) fn await_long_idle(&self) {
        let now = self.runtime.uptime();
        self.deadlines.lock().long_idle = Some(now + LONG_IDLE_AFTER);
    }

    /// A checkpoint begins, and will record every change so far.
    pub(super) fn begin_checkpoint(&self) {
        let (now, mut deadlines) = (self.runtime.uptime(), self.deadlines.lock());
        self.reset_note(&mut deadlines, now);
        deadlines.checkpoint = None;
    }

    pub(super) fn is_checkpoint_due(&self) -> bool {
        let now = self.runtime.uptime();
        self.deadlines.lock().checkpoint.is_some_and(|due| due <= now)
    }

    pub(super) fn time_to_next(&self) -> Option<Duration> {
        let (now, deadlines) = (self.runtime.uptime(), self.deadlines.lock());
        let next = [deadlines.checkpoint, deadlines.idle, deadlines.long_idle]
            .into_iter()
            .flatten()
            .min()?;
        (next < Duration::MAX).then(|| next.saturating_sub(now))
    }
}
